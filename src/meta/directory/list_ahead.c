/*
 * Read-ahead for a walk of a remote tree. Once a program lists a directory just after its parent or
 * a sibling, jobs list the directories that it is likely to want next, in parallel.
 */
#include <string.h>

#include "meta/tree.h"

#define SIBLINGS_AHEAD (MAX_LISTS_AHEAD / 2)
#define SUBTREES_AHEAD 2
#define WALK_PAUSE_NS NS_PER_S /* a person takes longer between two listings */
#define MAX_SEARCHED_BYTES MIB /* of a directory's entries, for each listing */

/* The subdirectories that come next, in order. */
struct choice {
    bool is_by_position;
    bool descends; /* their children are listed too */
    unsigned count;
    const struct entry *entries[SIBLINGS_AHEAD + 1];
};

static bool comes_before(const struct choice *choice, const struct entry *a, const struct entry *b)
{
    if (choice->is_by_position)
        return a->hash < b->hash;
    int order = memcmp(a->name, b->name, min_u64(a->name_len, b->name_len));
    return order ? order < 0 : a->name_len < b->name_len;
}

/* after may be NULL. */
static void choose(struct choice *choice, const struct directory *directory,
                   const struct entry *after)
{
    struct entry_cursor cursor;

    if (directory->entries.bytes > MAX_SEARCHED_BYTES)
        return;
    for (const struct entry *entry = entries_seek(&directory->entries, LISTING_START, &cursor);
         entry; entry = entries_next(&cursor)) {
        if (!S_ISDIR(entry->mode) || (entry->flags & ENTRY_ABSENT) ||
            (after && !comes_before(choice, after, entry)))
            continue;
        unsigned place = choice->count;
        for (; place && comes_before(choice, entry, choice->entries[place - 1]); place--)
            choice->entries[place] = choice->entries[place - 1];
        choice->entries[place] = entry;
        choice->count += choice->count < SIBLINGS_AHEAD;
    }
}

static void send(struct node *parent, const struct choice *choice, bool wants_attributes);

static void explore(struct job *job)
{
    struct list_ahead *list_ahead = CONTAINER_OF(job, struct list_ahead, job);
    struct vmio_tree *tree = list_ahead->parent->tree;
    struct node_attributes attrs;
    struct listed first;
    struct node *node = NULL;

    tree_lookup(list_ahead->parent, list_ahead->name, &attrs, &node);
    cache_lock(tree->cache);
    if (node && node->directory) {
        directory_enter(node->directory);
        directory_list(node->directory, LISTING_START, list_ahead->wants_attributes, &first, 1);
        struct choice children = {tree->walks_by_position};
        if (list_ahead->descends)
            choose(&children, node->directory, NULL);
        send(node, &children, list_ahead->wants_attributes);
        directory_leave(node->directory);
    }
    node_put(node);
    node_put(list_ahead->parent);
    list_ahead->parent = NULL;
    cache_wake(tree->cache, tree->lists_ahead);
    cache_unlock(tree->cache);
}

/* The one that has rested longest; NULL if all are out, or one has just been to this place. */
static struct list_ahead *slot_for(struct vmio_tree *tree, uint64_t key, uint64_t now_ns)
{
    struct list_ahead *rested = NULL;

    for (struct list_ahead *list_ahead = tree->lists_ahead;
         list_ahead < tree->lists_ahead + MAX_LISTS_AHEAD; list_ahead++) {
        if (list_ahead->name_key == key &&
            (list_ahead->parent || now_ns - list_ahead->sent_ns < tree->ttl_ns))
            return NULL;
        if (!list_ahead->parent && (!rested || list_ahead->sent_ns < rested->sent_ns))
            rested = list_ahead;
    }
    return rested;
}

static void send(struct node *parent, const struct choice *choice, bool wants_attributes)
{
    struct vmio_tree *tree = parent->tree;

    for (unsigned i = 0; i < choice->count; i++) {
        const struct entry *entry = choice->entries[i];
        uint64_t key = name_key(parent, entry->hash);
        struct list_ahead *list_ahead = slot_for(tree, key, tree->last_listing_ns);
        if (!list_ahead)
            continue;
        *list_ahead =
            (struct list_ahead){{.run = explore},      parent,           key,
                                tree->last_listing_ns, wants_attributes, choice->descends};
        memcpy(list_ahead->name, entry->name, entry->name_len);
        node_get(parent);
        pool_submit(&tree->source->queue->pool, &list_ahead->job);
    }
}

static void note_order(struct directory *parent, const struct entry *listed)
{
    struct entry_cursor cursor;
    const struct entry *next = entries_seek(&parent->entries, parent->last_walked + 1, &cursor);

    while (next && next != listed && !S_ISDIR(next->mode))
        next = entries_next(&cursor);
    parent->node->tree->walks_by_position = next == listed;
    parent->last_walked = listed->hash;
}

void list_ahead_follow(struct directory *directory, bool wants_attributes)
{
    struct node *node = directory->node;
    struct vmio_tree *tree = node->tree;
    struct directory *parent = node->parent ? node->parent->directory : NULL;
    uint64_t now_ns = tree->cache->system->monotonic_ns();
    bool is_walk = parent && parent->was_walked && now_ns - tree->last_listing_ns < WALK_PAUSE_NS;

    tree->last_listing_ns = now_ns;
    directory->was_walked = true;
    directory->last_walked = 0;
    if (!is_walk || tree->ttl_ns == 0)
        return;

    struct entry_key key = tree_key(tree, node->name);
    const struct entry *own = entries_find(&parent->entries, &key);
    if (own)
        note_order(parent, own);

    struct choice children = {tree->walks_by_position};
    choose(&children, directory, NULL);
    send(node, &children, wants_attributes);
    if (!own || children.count > SIBLINGS_AHEAD / 2)
        return;

    /* Behind a directory with children, further siblings might expire before they are used. */
    struct choice siblings = {tree->walks_by_position, children.count > 0};
    choose(&siblings, parent, own);
    if (children.count)
        siblings.count = (unsigned)min_u64(siblings.count, SUBTREES_AHEAD);
    send(node->parent, &siblings, wants_attributes);
}

void list_ahead_await(struct vmio_tree *tree)
{
    for (size_t i = 0; i < MAX_LISTS_AHEAD;) {
        if (tree->lists_ahead[i++].parent) {
            cache_sleep(tree->cache, tree->lists_ahead, WAIT_READ);
            i = 0; /* it may have sent others */
        }
    }
}
