/* Walks a file or a tree of the source, and does to its files what an operator asks for. */
#pragma once

#include "mount/mount.h"

#define WALK_SKIP 1 /* from visit: not into this directory */

struct walk {
    struct mount *mount;
    /* Sees directories and regular files. A negative result ends the walk. */
    int (*visit)(struct walk *walk, struct node *node);
    bool wants_attributes;
    bool has_left_out;
    char path[PATH_MAX]; /* of the node that is visited */
};

/* Starts at walk->path. It visits all whose path fits there, and then fails if any did not. */
int walk_tree(struct walk *walk);

/* Opens a file for a moment, and gives act's result. A file that has gone gives 0. */
int with_file(struct node *node, int (*act)(struct vmio_file *handle, void *context),
              void *context);

/* Loads a range into free memory, giving way to the mount's users. Gives -ENOBUFS when none is
 * left. */
int warm_gently(struct vmio_file *handle, struct page_range range);
