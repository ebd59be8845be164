/*
 * Inside a tree. Everything here is guarded by the cache's lock unless marked (c), constant, and
 * each function needs the lock.
 *
 * The source is asked without the lock, so an answer may be outdated when it arrives. Every change
 * therefore stamps a slot, chosen by hash, with the tree's clock, and an answer is kept only if
 * its slot has not been stamped since the question was put.
 */
#pragma once

#include "meta/api.h"
#include "meta/directory/entries.h"

#define CHANGE_SLOTS 1024
#define MAX_VOLUMES 32768U
#define MAX_NAMELESS_FILES 16
#define MAX_LISTS_AHEAD 32
#define SELF "."    /* the entry in which a directory keeps its own attributes */
#define SELF_HASH 1 /* below every name's */
#define SELF_KEY ((struct entry_key){SELF_HASH, SELF, 1})
#define END_HASH (UINT64_C(1) << 63)

enum watch_state {
    WATCH_NONE,
    WATCH_ON,
    WATCH_UNVERIFIED, /* it has a number, but the news of its end may have been lost */
    WATCH_REFUSED,
};

struct directory {
    struct node *node; /* (c) has a reference from us while there are entries */
    struct entries entries;
    uint64_t known_first, known_end; /* every name with a hash in this range has an entry */
    bool is_stale;                   /* or had one, when the listing was last trusted */
    bool loading;                    /* a sleep lock */
    unsigned users;                  /* keep its entries from eviction */
    uint64_t trusted_since_ns;
    uint64_t expired_at;  /* on the tree's clock */
    uint64_t last_missed; /* the hash of the last name that a lookup asked the source for */
    uint64_t last_walked; /* and of the last subdirectory that was listed */
    unsigned stats_ahead; /* in progress */
    bool was_walked;      /* listed, and not only ahead */

    struct list use_link;
    uint32_t last_use;
    bool is_protected;
    bool wants_keeping, is_kept; /* a kept one is in neither list */
    size_t counted_bytes;

    bool folds_case; /* by a flag of its own */
    bool has_folded_link;
    struct treap folded_link; /* in the tree's folded_names, by its own name in lower case */

    uint64_t handle_hash; /* when it was last opened */
    bool is_descriptor_idle;
    struct backing *descriptor;
    struct list descriptor_link;
    struct treap watch; /* by inotify's number */
    enum watch_state watch_state;
};

/* A file system of the source, as one mount shows it. Constant, but for letter_case. */
struct volume {
    struct treap link;
    struct device *device;
    uint64_t mount_id;
    blksize_t block_size;
    uint16_t index;
    bool is_foreign; /* it is not on the root's mount */
    bool is_read_only;
    bool is_mirror; /* an earlier volume shows the same device, with other rights */
    enum letter_case letter_case;
};

/* Another name of a node. */
struct alias {
    struct treap link; /* in the tree's aliases, by name_key */
    struct alias *next;
    struct node *node;
    struct node *parent; /* with a reference */
    char name[];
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
    uint64_t ttl_ns;               /* (c) */
    uint64_t seed;                 /* (c) keeps users from choosing names with one hash */
    struct tree_observer observer; /* (c) */
    struct list link;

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

    bool reconnecting; /* a sleep lock */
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

/* ---- node.c ---- */

/* visit may sleep, and has a reference for that time. */
void tree_for_each_node(struct vmio_tree *tree, void (*visit)(struct node *, const void *context),
                        const void *context);

/* Returns a nameless node without a reference, or NULL. */
struct node *tree_add_node(struct vmio_tree *tree, uint64_t id,
                           const struct node_attributes *attrs);

/* A parent of NULL leaves it nameless. */
void node_move(struct node *node, struct node *parent, const char *name);
bool node_has_name(const struct node *node, const struct node *parent, const char *name);

/* Its inode number may now pass to another file. */
void node_mark_deleted(struct node *node);

/* ---- volume.c ---- */

/* Completes an answer from a status of this name, which may be "". Sleeps. */
int tree_take_status(struct vmio_tree *tree, int dirfd, const char *name,
                     const struct file_status *status, struct node_attributes *attrs);

/* Asks the source. Sleeps. */
int tree_ask(struct vmio_tree *tree, int dirfd, const char *name, struct node_attributes *attrs);

static inline struct volume *node_volume(const struct node *node)
{
    return node->tree->volume_table[node->volume];
}

void tree_free_volumes(struct vmio_tree *tree);

/* ---- letter_case.c ---- */

bool directory_folds_case(const struct directory *directory);

/* Whether two spellings are known to be two names. */
bool directory_minds_case(const struct directory *directory);

/* These find out, from a name that exists or from the open directory. They sleep. */
void directory_probe_name(struct directory *directory, int dirfd, const char *name);
void directory_probe_flags(struct directory *directory, int fd);

/* ---- aliases.c ---- */

/* The same for one name in one directory, and for no other. */
uint64_t name_key(const struct node *directory, uint64_t hash);

struct node *tree_bound_node(const struct vmio_tree *tree, uint64_t key);

/* A directory that is bound to any spelling of the name, or NULL. */
struct node *directory_bound_to_spelling(const struct node *parent, const char *name);

/* For node_move: binds the node to its own name if its numbers are weak, and undoes that. */
void node_bind(struct node *node);
void node_unbind(struct node *node);

/* Without the memory for it, the name will get a node of its own. */
void node_add_alias(struct node *node, struct node *parent, const char *name);
void node_drop_aliases(struct node *node);

/* The name, which may be an alias, leads elsewhere now. Another may take its place. */
void node_lose_name(struct node *node, const struct node *parent, const char *name);

/* ---- identity.c ---- */

static inline bool has_weak_numbers(const struct volume *volume)
{
    return volume->device->traits.has_weak_numbers;
}

/* The same for all that the source gives one device and inode number. */
uint64_t tree_number_key(const struct vmio_tree *tree, const struct volume *volume,
                         uint64_t number);

/* The id of the node that these attributes under this name belong to, or would get. */
uint64_t directory_id_of(const struct directory *directory, uint64_t hash,
                         const struct node_attributes *attrs);

/* That node if it exists, and the record that it has or would have. */
struct node *directory_find_node(const struct directory *directory, uint64_t hash,
                                 const struct node_attributes *attrs);
struct stat directory_record_of(const struct directory *directory, uint64_t hash,
                                const struct node_attributes *attrs);

/* The inode number to list, for an answer that may lack all but the number and the type. */
uint64_t directory_shown_number(const struct directory *directory, uint64_t hash,
                                const struct node_attributes *attrs);

/* files_overlay, for the file with this record. */
enum overlay tree_overlay(const struct vmio_tree *tree, const struct stat *record, struct stat *st,
                          uint64_t ticket);

/* Finds out whether the name belongs to a node that we have. Returns false if there is none.
 * Sleeps. */
bool directory_resolve_identity(struct directory *directory, const struct entry_key *key,
                                const struct node_attributes *attrs);

/* Returns the node with a reference, known by this name from now on; NULL if the heap is full. */
struct node *directory_get_node(struct directory *directory, const struct entry_key *key,
                                const struct node_attributes *attrs);

/* The same for a file that has no name. */
struct node *tree_add_anonymous_node(struct vmio_tree *tree, const struct node_attributes *attrs);

/* Whether what was just opened as fd, under the name with this key, is the node. Sleeps. */
bool node_recognizes(struct node *node, uint64_t key, int fd, const struct node_attributes *attrs);

/* These attributes are known to be the node's. */
void node_confirm(struct node *node, const struct node_attributes *attrs);

/* Whether another node may be the same file, without our knowing. */
bool node_may_have_twin(const struct node *node, const struct node_attributes *attrs);

/* For open_request's identify: gives the file the node's number, and the node as its owner. */
void node_claim_file(struct node *node, struct file_status *status, void **owner);

/* No name leads to it any more, so nothing will find its record again. */
void node_disown_file(struct node *node);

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

/* ---- directory.c ---- */

struct entry_key tree_key(const struct vmio_tree *tree, const char *name);

/* Every use of a directory's entries lies between these. Entering sleeps. */
void directory_enter(struct directory *directory);
void directory_leave(struct directory *directory);

uint64_t directory_valid_ns(const struct directory *directory);

/* Nothing that is cached is trusted any more, but a listing in progress can go on. */
void directory_expire(struct directory *directory);
void directory_clear(struct directory *directory);

/* Whether a hash is in the listed range, and whether a name there without an entry is absent. */
bool directory_covers(const struct directory *directory, uint64_t hash);
bool directory_knows(const struct directory *directory, uint64_t hash);

enum invalidation {
    INVALID_ATTRIBUTES,
    INVALID_EXISTENCE,
};

void directory_invalidate(struct directory *directory, const char *name, enum invalidation what);
void tree_invalidate_inode(struct vmio_tree *tree, const struct volume *volume, uint64_t number);

/* For a file that has gained a name, when we have no node to lead us to its first. */
void tree_invalidate_first_name(struct vmio_tree *tree, const struct volume *volume,
                                uint64_t number);

/* When a question was put to the source. */
struct ticket {
    uint64_t clock, overlay;
};

struct ticket tree_ticket(struct vmio_tree *tree);
bool directory_accepts(const struct directory *directory, const struct entry_key *key,
                       struct ticket ticket);

/* Keeps an answer if it is still current, and lays unwritten data over it. NULL: "absent". */
enum overlay directory_record(struct directory *directory, const struct entry_key *key,
                              struct node_attributes *attrs, struct ticket ticket);

/* Fills in what the entry knows, and returns whether that is all of the attributes. */
bool directory_read_entry(const struct directory *directory, const struct entry *entry,
                          struct node_attributes *attrs);

/* ---- lookup.c ---- */

/* One entry's attributes, from the cache or else the source. The caller has entered. Sleeps. */
int directory_stat(struct directory *directory, const struct entry_key *key,
                   struct node_attributes *attrs);

/* Where a node's attributes are kept. Returns NULL if it has no name. */
struct directory *node_container(const struct node *node, char name[NAME_MAX + 1]);

/* ---- prefetch.c ---- */

/* Fetches the attributes of the next entries that lack them. The caller has entered. Sleeps. */
void directory_stat_ahead(struct directory *directory, uint64_t from_hash);

/* For a lookup that misses: lets a prefetch answer it, if that is under way or due. Sleeps. */
void directory_expect(struct directory *directory, const struct entry_key *key);

/* ---- extras.c ---- */

/* Without the lock: what a source without extended attributes says when asked for them. */
int no_xattrs_error(int fd, bool is_fuse);

/* The entry's flags for a file whose listxattr gave this; 0 if there is more to read. */
unsigned tree_flags_for_xattrs(const struct vmio_tree *tree, long result);

/* ---- listing.c ---- */

/* tree_list, for a caller that has entered. It lists nothing ahead. Sleeps. */
int directory_list(struct directory *directory, uint64_t after, bool wants_attributes,
                   struct listed *out, int max);

/* ---- list_ahead.c ---- */

/* Hears that a directory has been listed from its start. The caller has entered. */
void list_ahead_follow(struct directory *directory, bool wants_attributes);

/* Sleeps until none is under way. */
void list_ahead_await(struct vmio_tree *tree);

/* ---- watch.c ---- */

/* These two are called without the lock. */
int watcher_start(struct vmio_tree *tree);
void watcher_stop(struct vmio_tree *tree);

/* Sleeps. */
void directory_watch(struct directory *directory);
void directory_unwatch(struct directory *directory);
