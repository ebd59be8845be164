/*
 * What a front end may do with names and attributes. These calls take the cache's lock
 * themselves, and give the errno that the source gave. A node whose name
 * in the source now leads elsewhere gives -ESTALE.
 */
#pragma once

#include <limits.h>

#include "file/api.h"
#include "options/options.h"

struct node; /* a file or directory that someone refers to */

/* Hears of changes that others make in the source, or that a refresh finds, without the lock. */
struct tree_observer {
    size_t private_bytes; /* see node_private */
    void *context;
    /* The name may now lead to something else, or to nothing. */
    void (*name_changed)(void *context, struct node *directory, const char *name);
    /* Its attributes or its contents may have changed. If was_written, its times need not tell. */
    void (*node_changed)(void *context, struct node *node, bool was_written);
    /* The user has no more inotify "watches" or "instances". Called on any thread, and again. */
    void (*limit_reached)(void *context, const char *resource);

    /* These two are called on any thread, with the lock, so they must not call the engine. */
    void (*chores_due)(void *context); /* to release, to refill or to store something */
    bool (*reclaim_nodes)(
        void *context); /* memory is short; returns whether any will be released */

    bool hides_source; /* its path will lead elsewhere, so it cannot be opened later */
};

struct node_attributes {
    struct stat st;
    int64_t birth_ns; /* 0 if unknown */
    const struct volume *volume;
    uint64_t valid_ns; /* how long a copy may be trusted; NEVER: until the observer hears */
};

/* ---- tree.c ---- */

void tree_close(struct vmio_tree *tree);

struct node *tree_root(struct vmio_tree *tree);
bool tree_is_remote(const struct vmio_tree *tree);

/* ---- identity/volume.c ---- */

/* Whether the source is the root of a mount. */
bool tree_is_mount_point(const struct vmio_tree *tree);

/*
 * Lets go of the file systems within the source that have not been used since the last call, so
 * that they can be unmounted. Returns whether another call has work.
 */
bool tree_release_idle(struct vmio_tree *tree);

/* ---- reconnect.c ---- */

/* Rises each time that the source is found again. */
unsigned tree_generation(const struct vmio_tree *tree);

/* If the source has died, looks for it at its path. Returns whether it is alive now. */
bool tree_reconnect(struct vmio_tree *tree);

/* ---- node_access.c: only node_allow_close can wait for the source, or for memory ---- */

/* The observer's own bytes beside each node, which start as zeros; and the way back. */
void *node_private(const struct node *node);
struct node *node_of_private(const void *bytes);

/* These three are constant. */
uint64_t node_id(const struct node *node);
uint32_t node_generation(const struct node *node); /* differs from earlier nodes' at this address */
mode_t node_type(const struct node *node);

struct node_state {
    uint32_t references;
    uint64_t expired_at; /* of a directory: rises each time that its listing loses our trust */
    bool has_name, has_descriptor, is_deleted;
    bool is_watched; /* the observer hears of changes to it, or there are none to hear of */
    bool is_mirror;  /* another node shows the same file, and may write it: see identity.c */
};

struct node_state node_state(const struct node *node);

void node_retain(struct node *node);
void node_release(struct node *node);

/* Gives a reference, or NULL. If name is not NULL, it receives the node's name there. */
struct node *node_parent(const struct node *node, char name[NAME_MAX + 1]);

/* Both write the path from the root, without a leading slash. They give -ESTALE or -ENAMETOOLONG.
 */
int node_path(const struct node *node, char *buf, size_t size);
int tree_path_of_id(struct vmio_tree *tree, uint64_t id, char *buf, size_t size);

/* Between these the node has the handle's descriptor, so it is of use when it has lost its name. */
void node_keep_open(struct node *node, const struct vmio_file *handle);
void node_allow_close(struct node *node);

/* Whether the observer has it open otherwise than between those two. */
void node_set_open_elsewhere(struct node *node, bool is_open);

bool node_has_handle(const struct node *node, const struct vmio_file *handle);

/* The inode number to show. All the names of a file with hard links have one. */
uint64_t node_shown_number(const struct node *node, const struct node_attributes *attrs);

/* ---- descriptor.c ---- */

/* node_keep_open, by a descriptor that can only be used to look at it. */
int node_keep_path_open(struct node *node);

/* ---- directory/directory.c ---- */

/* Keeps a directory's entries from eviction, while all such take at most half of what they may. */
void node_keep(struct node *node, bool is_kept);

/* ---- directory/refill.c ---- */

/*
 * Fetches what changes have taken from kept directories, and from those that a mount without its
 * source would need. Returns whether another call has work.
 */
bool tree_refill_kept(struct vmio_tree *tree, bool wants_xattrs);

/* ---- stored/store.c ---- */

/* Puts the listings that are due into the tier. Returns whether another call has work. */
bool tree_store_listings(struct vmio_tree *tree);

/* Puts all of them there, so that they last through a crash. */
void tree_flush_listings(struct vmio_tree *tree);

/* ---- describe.c ---- */

/* Both are called with the lock, so they must not call the engine. The pages are ascending. */
struct tree_describer {
    void *context;
    void (*directory)(void *context, const char *path, bool has_attributes);
    void (*file)(void *context, const char *path, const uint64_t *pages, size_t count);
};

void tree_describe(struct vmio_tree *tree, const struct tree_describer *describer);

/* ---- directory/lookup.c ---- */

/* If child is not NULL, it receives a reference. attrs->valid_ns is set on -ENOENT too. */
int tree_lookup(struct node *directory, const char *name, struct node_attributes *attrs,
                struct node **child);

int node_stat(struct node *node, struct node_attributes *attrs);

/* Forgets the node's attributes. */
void node_invalidate(struct node *node);

/* Forgets that a name does not exist. */
void node_invalidate_absence(struct node *directory, const char *name);

/* ---- path.c: no symbolic link is followed, and the node comes with a reference ---- */

int tree_resolve(struct vmio_tree *tree, const char *path, struct node **node);

/* name receives the last part of the path, or "." if that is the directory itself. */
int tree_resolve_parent(struct vmio_tree *tree, const char *path, struct node **parent,
                        char name[NAME_MAX + 1]);

/* ---- directory/extras.c ---- */

ssize_t node_readlink(struct node *node, char *buf, size_t size);
ssize_t node_getxattr(struct node *node, const char *name, void *buf, size_t size);
ssize_t node_listxattr(struct node *node, char *buf, size_t size);

/* ---- directory/listing.c ---- */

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

/* ---- name_calls.c ---- */

/* Makes anything but an open file. target is for a symbolic link. */
int tree_make(struct node *directory, const char *name, mode_t mode, dev_t device,
              const char *target);
int tree_link(struct node *node, struct node *directory, const char *name);
int tree_remove(struct node *directory, const char *name, bool is_directory);
int tree_rename(struct node *from, const char *from_name, struct node *to, const char *to_name,
                unsigned flags);

/* request names the file in directory; its dirfd is ignored. */
int tree_open_file(struct node *directory, struct open_request request, struct vmio_file **handle);

/* The same with O_TMPFILE. The node comes with a reference, and kept open. */
int tree_open_anonymous(struct node *directory, struct open_request request, struct node **node,
                        struct vmio_file **handle);

/* ---- in_use.c: none of these asks a remote source ---- */

/* Whether it is open for writing, or has data that is not yet synced. */
bool node_is_being_written(const struct node *node);

/* Whether it has unwritten data, or is a directory above such a file. */
bool node_leads_to_unwritten(const struct node *node);

/* The node at a path from here, with a reference, if it leads to unwritten data; or NULL. */
struct node *node_find_unwritten(struct node *directory, const char *path);

/* These need a file that is open or has unwritten data. It is opened for reading. */
int node_stat_cached(struct node *node, struct node_attributes *attrs);
int node_open_cached(struct node *node, struct vmio_file **handle);

/* ---- node_calls.c ---- */

int node_open_file(struct node *node, int flags, uid_t user, struct vmio_file **handle);

/* The same, but -ESTALE if others have taken its name, even while we have it open. */
int node_open_named(struct node *node, int flags, uid_t user, struct vmio_file **handle);

/* One of the requests of ioctl_iflags(2) and ioctl_xfs_fsgetxattr(2). */
int node_file_attributes(struct node *node, unsigned long request, bool changes, void *argument);

int node_chmod(struct node *node, mode_t mode);
int node_chown(struct node *node, uid_t uid, gid_t gid);
int node_set_times(struct node *node, const struct timespec times[2]);

/* A value of NULL removes the attribute. */
int node_setxattr(struct node *node, const char *name, const void *value, size_t size, int flags);

int node_sync_directory(struct node *node, bool data_only);

/* ---- space.c ---- */

struct statvfs;
int node_statvfs(struct node *node, struct statvfs *st);

/* ---- lazy_open.c ---- */

/*
 * node_open_file for reading, which under open.check=off does without the source if it can. A read
 * that misses then gives -ESTALE if the file has changed. held_stamp is that of the version whose
 * data the caller has cached itself, or 0.
 */
int node_open_for_reading(struct node *node, uint64_t held_stamp, uid_t user,
                          struct vmio_file **handle);

/* Whether the handle's file still has this stamp, as far as the source's own cache knows. */
bool node_has_stamp(struct node *node, struct vmio_file *handle, uint64_t stamp);

/*
 * For a file whose readers must not go on to its new version. The node gives -ESTALE from now on,
 * and its name gets another. Nobody may be writing it through us.
 */
void node_supersede(struct node *node);

/* ---- refresh.c ---- */

/* Asks the source again about all that is cached at and below a path, and tells the observer. */
int tree_refresh(struct vmio_tree *tree, const char *path);

/* If it is shorter than before, the observer hears of every node. */
void tree_set_ttl(struct vmio_tree *tree, uint64_t ttl_ns);
