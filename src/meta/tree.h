/*
 * Inside a tree. Everything here is guarded by the cache's lock unless marked (c), constant, and
 * each function needs the lock.
 *
 * The source is asked without the lock, so an answer may be outdated when it arrives. Every change
 * therefore stamps a slot, chosen by hash, with the tree's clock, and an answer is kept only if
 * its slot has not been stamped since the question was put.
 */
#pragma once

#include "file/files.h"
#include "meta/api.h"
#include "meta/directory/directory.h"
#include "meta/identity/identity.h"
#include "meta/stored/stored.h"

#define CHANGE_SLOTS 1024
#define MAX_VOLUMES 32768U

enum twin_kind {
    TWIN_BY_NAME,
    TWIN_BY_LINK,
    TWIN_KINDS,
};
#define MAX_NAMELESS_FILES 16
#define MAX_LISTS_AHEAD 32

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
    bool is_deleted : 1;
    bool is_superseded : 1; /* deleted as far as we are concerned: see node_supersede */
    bool is_unlinked : 1;   /* by us, or it never had a name */
    bool is_bound;          /* to its name */
    bool was_linked;        /* by us, so the source's kernel may have an inode for each name */
    bool is_open_elsewhere; /* the observer has a descriptor of it other than kept_open */
};

struct move {
    struct list link;
    uint64_t number;
};

struct vmio_tree {
    struct meta *meta;             /* (c) */
    struct cache *cache;           /* (c) */
    struct node *root;             /* (c) */
    char *path;                    /* (c) */
    bool is_mount_point;           /* (c) */
    struct device *source;         /* (c) the root's */
    int no_xattrs_error;           /* (c) what the source says for "not supported" */
    enum coherence coherence;      /* (c) */
    bool checks_opens;             /* (c) */
    bool is_read_only;             /* (c) */
    uint64_t seed;                 /* (c) keeps users from choosing names with one hash */
    struct tree_observer observer; /* (c) */
    struct list link;
    uint64_t ttl_ns;
    struct list refills;             /* see directory/refill.c */
    struct list lazy_opens, changes; /* see lazy_open.c */
    bool has_written_twin[TWIN_KINDS];
    uint64_t space_changes; /* rises when we may have taken or freed space */
    struct stored_listings stored;

    struct treap *nodes, *bound_nodes, *aliases, *folded_names, *watches;
    uint32_t last_generation;
    struct list descriptors; /* of directories, least recently used first */
    unsigned descriptor_count;
    struct list moving;          /* renames and removals in progress, oldest first */
    uint64_t begun_moves, moves; /* ever; the latter are finished */

    struct nameless {
        uint64_t id;
        struct backing *descriptor;       /* or NULL */
    } nameless_files[MAX_NAMELESS_FILES]; /* the latest files to lose the only name that we knew */
    unsigned next_nameless;

    struct list_ahead {
        struct job job;
        struct node *parent; /* while it is under way */
        uint64_t name_key, sent_ns;
        bool wants_attributes, descends;
        char name[NAME_MAX + 1];
    } lists_ahead[MAX_LISTS_AHEAD];
    uint64_t last_listing_ns, last_xattr_ns;
    bool walks_by_position; /* as find does; ls goes by name */

    uint64_t clock;
    uint64_t name_changed_at[CHANGE_SLOTS];
    uint64_t inode_changed_at[CHANGE_SLOTS]; /* for the other names of a hard link */
    uint64_t linked_at[CHANGE_SLOTS];        /* for an entry that believes it is the only name */

    struct treap *volumes;
    struct volume **volume_table; /* by index */
    unsigned volume_count;
    uint64_t root_mount_id;
    bool has_foreign_volumes;
    bool shows_twice; /* a device, so any directory may have a twin */

    bool reconnecting;      /* a sleep lock */
    bool has_missed_events; /* while the source was away */
    bool has_dead_files;    /* their descriptors are of an earlier mount of the source */
    _Atomic unsigned generation;

    int inotify, stop_event; /* (c) -1 unless coherence is watch */
    pthread_t watcher;       /* (c) */
};

/* Drops the lock around a backing call that gives -1 and errno, and yields a negative errno. */
#define BACKING_CALL(tree, call)                                                                   \
    ({                                                                                             \
        cache_count((tree)->cache, IO_META_CALLS, 1);                                              \
        cache_unlock((tree)->cache);                                                               \
        long result_ = errno_result(TEMP_FAILURE_RETRY(call));                                     \
        cache_lock((tree)->cache);                                                                 \
        (int)result_;                                                                              \
    })

/* The same for a call that gives a negative errno itself. */
#define SOURCE_CALL(tree, call)                                                                    \
    ({                                                                                             \
        cache_count((tree)->cache, IO_META_CALLS, 1);                                              \
        cache_unlock((tree)->cache);                                                               \
        int error_ = (call);                                                                       \
        cache_lock((tree)->cache);                                                                 \
        error_;                                                                                    \
    })

static inline struct volume *node_volume(const struct node *node)
{
    return node->tree->volume_table[node->volume];
}

static inline bool tree_is_attached(const struct vmio_tree *tree)
{
    return tree->root->kept_open != NULL;
}

static inline bool tree_never_expires(const struct vmio_tree *tree)
{
    return tree->ttl_ns == TTL_FOREVER_MS * NS_PER_MS;
}

/* Whether what is cached needs no source. */
static inline bool tree_stands_alone(const struct vmio_tree *tree)
{
    return !tree->checks_opens && tree_never_expires(tree);
}

static inline int64_t tree_wall_ns(const struct vmio_tree *tree)
{
    struct timespec now = tree->cache->system->wall_time();

    return now.tv_sec * (int64_t)NS_PER_S + now.tv_nsec;
}

/* ---- tree.c: called without the lock, unless they say otherwise ---- */

void meta_init(struct meta *meta, struct files *files);

/* Closes every tree. */
void meta_stop(struct meta *meta);

/* Called with the lock: see struct reclaim_ops. */
bool meta_reclaim_nodes(struct meta *meta);

/* See engine_open_tree. */
int tree_open(struct meta *meta, const char *path, struct options *options,
              const struct tree_observer *observer, struct vmio_tree **result);

/* ---- node.c ---- */

void node_get(struct node *node);
void node_put(struct node *node);
struct node *tree_find_node(const struct vmio_tree *tree, uint64_t id);
int node_path_locked(const struct node *node, char *buf, size_t size);
bool node_is_watched(const struct node *node);

/* node_keep_open, by any descriptor. A lazy handle has none yet. */
void node_keep_descriptor(struct node *node, struct backing *descriptor);

/* visit may sleep, and has a reference for that time. */
void tree_for_each_node(struct vmio_tree *tree, void (*visit)(struct node *, const void *context),
                        const void *context);

/* Returns a nameless node without a reference, or NULL. */
struct node *tree_add_node(struct vmio_tree *tree, uint64_t id,
                           const struct node_attributes *attrs);

/* A parent of NULL leaves it nameless. */
void node_move(struct node *node, struct node *parent, const char *name);
bool node_has_name(const struct node *node, const struct node *parent, const char *name);

bool node_lies_within(const struct node *node, const struct node *ancestor); /* or is that one */

/* Its inode number may now pass to another file. */
void node_mark_deleted(struct node *node);

/* ---- descriptor.c ---- */

/* Takes a descriptor over, or closes it and returns NULL. */
struct backing *tree_wrap_descriptor(struct vmio_tree *tree, int fd);

/* Returns a descriptor of the node itself, perhaps O_PATH, for backing_put_and_wait. Sleeps. */
int node_descriptor(struct node *node, struct backing **descriptor);

/*
 * Opens the node by its name, with attempt(context, dirfd, name), which is called with the lock and
 * gives -ESTALE if it finds another file there. Sleeps.
 */
int node_reach(struct node *node, int (*attempt)(void *context, int dirfd, const char *name),
               void *context);

/* An O_PATH descriptor of what has this name. Sleeps. */
int directory_open_path(struct node *directory, const char *name, struct backing **descriptor);

void directory_close_descriptor(struct directory *directory);

/* Keeps a file with other, unknown names within node_descriptor's reach for a while. */
void tree_keep_nameless(struct vmio_tree *tree, uint64_t id, struct backing *descriptor);
void tree_drop_nameless(struct vmio_tree *tree, uint64_t id);

/* ---- node_calls.c ---- */

/* Opens the node for reading, or gives -ECANCELED if the source has changed the record. Sleeps. */
int node_open_unchanged(struct node *node, struct file *record, struct vmio_file **handle);

/* ---- lazy_open.c ---- */

/* A change of ours to a file, or to a directory's attributes. It lies on its thread's stack. */
struct own_change {
    struct list link;
    struct node *node; /* with a reference, or NULL */
};

/*
 * An open file must outlast the change, so the lazy handles at or below the node connect first, and
 * no new ones are made until it ends. node may be NULL. Sleeps.
 */
int change_begin(struct own_change *change, struct node *node);
void change_end(struct own_change *change); /* may follow a failure too */

/* change_begin, for a change that leaves lazy handles able to connect. */
int change_announce(struct own_change *change, struct node *node);

/* The node is being opened for writing. Sleeps. */
void node_note_writer(const struct node *node, const struct node_attributes *attrs);

/* ---- report.c: these drop the lock ---- */

void report_node(struct node *node, bool was_written);
void report_name(struct node *directory, const char *name);
void report_node_and_name(struct node *node, const void *context); /* for tree_for_each_node */

/* ---- space.c ---- */

void volume_note_space(struct vmio_tree *tree, struct volume *volume, const struct statvfs *st);
