/* What is cached of a directory. Locks are as in tree.h. */
#pragma once

#include "file/files.h"
#include "meta/api.h"
#include "meta/directory/entries.h"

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
    struct list refill_link;     /* in the tree's refills, with a reference */
    size_t counted_bytes;

    struct list store_link; /* in the tree's stored.due */
    uint64_t stored_salts;  /* under which the tier has its entries as they are, or 0 */
    uint32_t news;          /* since they were stored */
    uint32_t loads;         /* ever */
    unsigned name_changes;  /* of ours, in progress */
    bool recalling;         /* a sleep lock */
    bool was_recalled;      /* since it was last emptied, if only in vain */
    bool has_stored_links;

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

/* ---- directory.c ---- */

struct meta;
bool meta_evict(struct meta *meta, uint32_t idle_loads); /* see struct reclaim_ops */

struct entry_key tree_key(const struct vmio_tree *tree, const char *name);

/* Every use of a directory's entries lies between these. Entering sleeps. */
void directory_enter(struct directory *directory);
void directory_leave(struct directory *directory);

/* In place of entering, for one who does not ask whether the entries are trusted. */
void directory_hold(struct directory *directory);

/* The most that one directory's entries may take. */
uint64_t directory_max_bytes(const struct vmio_tree *tree);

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

void node_invalidate_locked(struct node *node);

/* One entry's attributes, from the cache or else the source. The caller has entered. Sleeps. */
int directory_stat(struct directory *directory, const struct entry_key *key,
                   struct node_attributes *attrs);

/* Where a node's attributes are kept. Returns NULL if it has no name. */
struct directory *node_container(const struct node *node, char name[NAME_MAX + 1]);

/* ---- stat_ahead.c ---- */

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

/* ---- refill.c ---- */

/* Some of its entries are no longer known. */
void directory_plan_refill(struct directory *directory);
bool directory_wants_refill(const struct directory *directory);

/* ---- watch.c ---- */

/* These two are called without the lock. */
int watcher_start(struct vmio_tree *tree);
void watcher_stop(struct vmio_tree *tree);

/* Sleeps. */
void directory_watch(struct directory *directory);
void directory_unwatch(struct directory *directory);
