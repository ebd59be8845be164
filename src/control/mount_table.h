/* The kernel's table of mounts. Looking there never touches a mount, which may be dead or stalled.
 */
#pragma once

#include <limits.h>
#include <sys/types.h>

#include "util/base.h"

struct mount_entry {
    char point[PATH_MAX];
    char root[PATH_MAX]; /* the directory of the file system that is mounted there */
    dev_t device;
    uid_t owner;
    bool is_vmio;
};

/* Makes a path absolute, and resolves its symbolic links. */
int canonical_path(const char *path, char canonical[PATH_MAX]);

/* The mount that holds a canonical path. */
int find_mount(const char *canonical, struct mount_entry *entry);
