/*
 * What the front ends may do with names and attributes. These calls take the cache's lock
 * themselves, unless they say otherwise, and give the errno that the source gave. A node whose name
 * in the source now leads elsewhere gives -ESTALE.
 */
#pragma once

#include <limits.h>

#include "file/api.h"

/* All the trees of a cache. Guarded by its lock. */
struct meta {
    struct files *files;
    struct list trees;
    struct list protected, probation; /* directories with entries, least recently used first */
    uint64_t protected_bytes, kept_bytes;
    uint64_t loaded_bytes; /* ever */
};

/* A file or directory that someone refers to. Guarded by the cache's lock. */
struct node {
    struct treap link;      /* in the tree's nodes, by id, until it is deleted */
    struct treap name_link; /* in the tree's bound nodes, while is_bound */
    struct vmio_tree *tree; /* constant */
    struct node *parent;    /* with name, one way to reach it; NULL if we know none */
    char *name;
    struct alias *aliases;       /* its other names, where numbers are weak */
    struct directory *directory; /* constant; NULL unless it is one */
    struct backing *kept_open;   /* a descriptor of it that outlives its name, or NULL */
    uint64_t number;             /* the source's, when it was last seen */
    uint32_t fingerprint;        /* see identity.c */
    uint32_t confirmed_at;       /* the number was, on the tree's count of moves */
    uint32_t moved_at;           /* we renamed it, likewise */
    uint32_t generation;         /* constant; differs from that of earlier nodes at this address */
    uint32_t refs, open_count;
    uint16_t type; /* constant */
    uint16_t volume;
    bool is_deleted;
    bool is_bound;          /* to its name */
    bool was_linked;        /* by us, so the source's kernel may have an inode for each name */
    bool is_open_elsewhere; /* the observer has a descriptor of it other than held */
};

/* Hears of changes that others make in the source, on the tree's thread and without the lock. */
struct tree_observer {
    size_t node_bytes; /* of its own struct, which begins with a node and starts zeroed */
    void *context;
    /* The name may now lead to something else, or to nothing. */
    void (*name_changed)(void *context, struct node *directory, const char *name);
    /* Its attributes or its contents may have changed. If was_written, its times need not tell. */
    void (*node_changed)(void *context, struct node *node, bool was_written);
    /* The user has no more inotify "watches" or "instances". Called on any thread, and again. */
    void (*limit_reached)(void *context, const char *resource);
    /* tree_release_idle will have work. Called on any thread, with the lock. */
    void (*mount_entered)(void *context);
};

struct node_attributes {
    struct stat st;
    int64_t birth_ns; /* 0 if unknown */
    const struct volume *volume;
    uint64_t valid_ns; /* how long a copy may be trusted; NEVER if the observer will hear */
};

/* ---- tree.c ---- */

void meta_init(struct meta *meta, struct files *files);

/* Closes every tree. */
void meta_stop(struct meta *meta);

/* Called with the lock: see struct reclaim_ops. */
bool meta_evict(struct meta *meta, uint32_t idle_loads);

/* observer may be NULL. The coherence in options is replaced by the one that is used. */
int tree_open(struct meta *meta, const char *path, struct options *options,
              const struct tree_observer *observer, struct vmio_tree **result);
void tree_close(struct vmio_tree *tree);

struct cache *tree_cache(const struct vmio_tree *tree);
struct node *tree_root(struct vmio_tree *tree);
bool tree_is_remote(const struct vmio_tree *tree);

/* ---- volume.c ---- */

/* Whether the source is the root of a mount. */
bool tree_is_mount_point(const struct vmio_tree *tree);

/*
 * Lets go of the file systems within the source that have not been used since the last call, so
 * that they can be unmounted. Returns whether another call has work. Called with the lock.
 */
bool tree_release_idle(struct vmio_tree *tree);

/* Whether another node shows the same file, and may write it: see identity.c. Needs the lock. */
bool node_is_mirror(const struct node *node);

/* ---- reconnect.c ---- */

/* Rises each time that the source is found again. */
unsigned tree_generation(const struct vmio_tree *tree);

/* If the source has died, looks for it at its path. Returns whether it is alive now. */
bool tree_reconnect(struct vmio_tree *tree);

/* ---- node.c: all but the last are called with the lock ---- */

void node_get(struct node *node);
void node_put(struct node *node);

/* Between these the node has a descriptor, so it can be used when it has lost its name. */
void node_keep_open(struct node *node, struct backing *descriptor);
void node_allow_close(struct node *node); /* sleeps */

/* Whether the observer hears of changes to it, or there are none to hear of. */
bool node_is_watched(const struct node *node);

struct node *tree_find_node(const struct vmio_tree *tree, uint64_t id);

/* Writes the path from the root, without a leading slash. Gives -ESTALE or -ENAMETOOLONG. */
int node_path(const struct node *node, char *buf, size_t size);

/* node_put for a caller without the lock. */
void node_release(struct node *node);

/* ---- identity.c: called with the lock ---- */

/* The device and inode number by which the engine knows the node's data. */
struct stat node_record(const struct node *node);
bool node_has_handle(const struct node *node, const struct vmio_file *handle);

/* The inode number to show. All the names of a file with hard links have one. */
uint64_t node_shown_number(const struct node *node, const struct node_attributes *attrs);

/* The node that is bound to a name, without a word to the source; or NULL. */
struct node *node_bound_to(const struct node *directory, const char *name);

/* ---- descriptor.c ---- */

/* node_keep_open, by a descriptor that can only be used to look at it. */
int node_keep_path_open(struct node *node);

/* ---- directory.c ---- */

/* Keeps a directory's entries from eviction, while all such take at most half of what they may. */
void node_keep(struct node *node, bool is_kept);

/* ---- describe.c ---- */

/* Both are called with the lock, and must keep it. */
struct tree_describer {
    void *context;
    void (*directory)(void *context, const char *path, bool has_attributes);
    void (*file)(void *context, const char *path, const struct stat *st);
};

void tree_describe(struct vmio_tree *tree, const struct tree_describer *describer);

/* ---- lookup.c ---- */

/* If child is not NULL, it receives a reference. answer->valid_ns is set on -ENOENT too. */
int tree_lookup(struct node *directory, const char *name, struct node_attributes *attrs,
                struct node **child);

int node_stat(struct node *node, struct node_attributes *attrs);

/* Forgets the node's attributes. */
void node_invalidate(struct node *node);
void node_invalidate_locked(struct node *node);

/* Forgets that a name does not exist. */
void node_invalidate_absence(struct node *directory, const char *name);

/* ---- path.c: no symbolic link is followed, and the node comes with a reference ---- */

int tree_resolve(struct vmio_tree *tree, const char *path, struct node **node);

/* name receives the last part of the path, or "." if that is the directory itself. */
int tree_resolve_parent(struct vmio_tree *tree, const char *path, struct node **parent,
                        char name[NAME_MAX + 1]);

/* ---- extras.c ---- */

ssize_t node_readlink(struct node *node, char *buf, size_t size);
ssize_t node_getxattr(struct node *node, const char *name, void *buf, size_t size);
ssize_t node_listxattr(struct node *node, char *buf, size_t size);

/* ---- listing.c ---- */

#define LISTING_START 2 /* lower positions are free for "." and ".." */

struct listed {
    uint64_t position;
    uint64_t number;     /* to show */
    bool has_attributes; /* otherwise st has the device, the inode and the type; ask tree_lookup */
    struct stat st;
    char name[NAME_MAX + 1];
};

/* Returns up to max entries that come after a position, and 0 at the end. */
int tree_list(struct node *directory, uint64_t after, bool wants_attributes, struct listed *out,
              int max);

/* ---- change.c ---- */

/* Makes anything but an open file. target is for a symbolic link. */
int tree_make(struct node *directory, const char *name, mode_t mode, dev_t device,
              const char *target);
int tree_link(struct node *node, struct node *directory, const char *name);
int tree_remove(struct node *directory, const char *name, bool is_directory);
int tree_rename(struct node *from, const char *from_name, struct node *to, const char *to_name,
                unsigned flags);

/* request names the file in directory; its dirfd is ignored. */
int tree_open_file(struct node *directory, struct open_request request, struct vmio_file **handle);

/* The same with O_TMPFILE. The node comes with a reference and a hold. */
int tree_open_anonymous(struct node *directory, struct open_request request, struct node **node,
                        struct vmio_file **handle);

/* ---- offline.c: none of these asks a remote source ---- */

/* Whether it has unwritten data, or is a directory above such a file. Called with the lock. */
bool node_leads_to_unwritten(const struct node *node);

/* The node at a path, with a reference, if it leads to unwritten data; or NULL. */
struct node *tree_find_unwritten(struct vmio_tree *tree, const char *path);

/* These need a file that is open or has unwritten data. It is opened for reading. */
int node_stat_cached(struct node *node, struct node_attributes *attrs);
int node_open_cached(struct node *node, struct vmio_file **handle);

/* ---- inode.c ---- */

int node_open_file(struct node *node, int flags, uid_t user, struct vmio_file **handle);

/* One of the requests of ioctl_iflags(2) and ioctl_xfs_fsgetxattr(2). */
int node_file_attributes(struct node *node, unsigned long request, bool changes, void *argument);

int node_chmod(struct node *node, mode_t mode);
int node_chown(struct node *node, uid_t uid, gid_t gid);
int node_set_times(struct node *node, const struct timespec times[2]);

/* A value of NULL removes the attribute. */
int node_setxattr(struct node *node, const char *name, const void *value, size_t size, int flags);

int node_sync_directory(struct node *node, bool data_only);

struct statvfs;
int node_statvfs(struct node *node, struct statvfs *st);
