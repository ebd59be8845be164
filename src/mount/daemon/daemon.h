/* A mount's process, from its start to its exit. */
#pragma once

#include "options/options.h"

struct mount;

/* ---- daemon.c ---- */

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

/* Writes and syncs everything, the kernel's dirty pages included. */
int mount_sync(struct mount *mount);

/* ---- forced_unmount.c ---- */

/* mount_sync, which gives -ETIMEDOUT when the source makes no progress. */
int mount_sync_or_give_up(struct mount *mount);

/* From now on, the process exits when the source makes no progress. It hangs up on socket first. */
int exit_when_stalled(struct mount *mount, int socket);

/* ---- failures.c ---- */

/* A failure_report for the log. */
void log_failure(void *context, const char *path, int error, uint64_t unwritten_bytes);

/* Logs each file once. Returns whether it should be called again soon. */
bool log_new_failures(struct mount *mount);

/* ---- guard.c ---- */

/* Starts a process that ends the session when the daemon dies. */
int guard_start(const struct mount *mount);

/* ---- housekeeping.c: the last two may be called under any lock ---- */

int housekeeping_start(struct mount *mount);
void housekeeping_wake(void);        /* there may be inodes to prune, or open files to poll */
void housekeeping_plan_chores(void); /* they are done in a second or less */
