/* A mount's process, from its start to its exit. */
#pragma once

#include "options/options.h"

struct mount_plan {
    const char *source, *mountpoint; /* canonical */
    struct options options;
    const char *fuse_options;
    bool is_synchronous, syncs_directories;
};

/*
 * Mounts, calls on_mounted, and serves until the mount ends and everything is written. Returns only
 * if it could not mount; otherwise it exits the process.
 */
int daemon_run(struct mount_plan *plan, void (*on_mounted)(void));
