/*
 * A change takes entries from a kept directory. They are fetched again soon, while the disk is
 * still awake from that change, and not by the next scan, which would wake it. A stored
 * listing needs them too, if the next mount may have to do without the source.
 */
#include <string.h>

#include "meta/tree.h"

#define MAX_UNKEPT_BYTES MIB /* it is searched each second, while one of its files is written */

bool directory_wants_refill(const struct directory *directory)
{
    const struct vmio_tree *tree = directory->node->tree;

    return directory->is_kept || (tree->stored.tier && tree_stands_alone(tree) &&
                                  directory->entries.bytes - 1 < MAX_UNKEPT_BYTES);
}

void directory_plan_refill(struct directory *directory)
{
    struct vmio_tree *tree = directory->node->tree;

    if (!list_is_empty(&directory->refill_link))
        return;
    node_get(directory->node);
    list_move_back(&tree->refills, &directory->refill_link);
    if (tree->observer.chores_due)
        tree->observer.chores_due(tree->observer.context);
}

/* Its attributes cannot be kept until that is over. */
static bool is_being_written(const struct directory *directory, const struct entry *entry)
{
    struct node_attributes attrs;

    if (!S_ISREG(entry->mode) || (entry->flags & ENTRY_UNVERIFIED))
        return false;
    directory_read_entry(directory, entry, &attrs);
    struct stat record = directory_record_of(directory, entry->hash, &attrs);
    return tree_overlay(directory->node->tree, &record, &attrs.st, NO_TICKET) == OVERLAY_APPLIED;
}

static bool is_complete(const struct directory *directory, const struct entry *entry,
                        bool wants_xattrs)
{
    /* A subdirectory keeps its own. */
    bool has_xattrs =
        (entry->flags & ENTRY_XATTRS) || (S_ISDIR(entry->mode) && entry->hash != SELF_HASH);
    struct node_attributes attrs;

    /* Only a kept one wants more than it had. */
    if (!directory->is_kept && !(entry->flags & ENTRY_UNVERIFIED) &&
        (entry->links == 0 || (entry->flags & ENTRY_ATTRS)))
        return true;
    return (entry->flags & ENTRY_ABSENT) ||
           (directory_read_entry(directory, entry, &attrs) && (has_xattrs || !wants_xattrs));
}

/* Drops the lock. */
static void fetch(struct node *directory, const struct entry *entry, bool wants_xattrs)
{
    char name[NAME_MAX + 1];
    struct node_attributes attrs;
    struct node *node;

    *(char *)mempcpy(name, entry->name, entry->name_len) = '\0';
    cache_unlock(directory->tree->cache);
    if (tree_lookup(directory, name, &attrs, &node) == 0) {
        if (wants_xattrs)
            node_listxattr(node, NULL, 0);
        node_release(node);
    }
    cache_lock(directory->tree->cache);
}

static void refill(struct directory *directory, bool wants_xattrs)
{
    struct entry_cursor cursor;
    uint64_t fetched = 0; /* the hash of the last one */

    directory_enter(directory);
    if (directory->is_stale)
        directory_list(directory, LISTING_START, true, &(struct listed){0}, 1);
    for (const struct entry *entry = entries_seek(&directory->entries, 0, &cursor); entry;) {
        bool is_lacking = !is_complete(directory, entry, wants_xattrs);
        if (is_lacking && is_being_written(directory, entry)) {
            directory_plan_refill(directory);
        } else if (is_lacking && entry->hash != fetched) {
            fetched = entry->hash;
            fetch(directory->node, entry, wants_xattrs);
            entry = entries_seek(&directory->entries, fetched, &cursor);
            continue;
        }
        entry = entries_next(&cursor);
    }
    directory_leave(directory);
}

bool tree_refill_kept(struct vmio_tree *tree, bool wants_xattrs)
{
    struct list due;
    struct directory *directory;

    list_init(&due);
    cache_lock(tree->cache);
    while (!list_is_empty(&tree->refills))
        list_move_back(&due, tree->refills.next);
    while ((directory = list_first(&due, struct directory, refill_link))) {
        list_remove(&directory->refill_link);
        if (directory_wants_refill(directory))
            refill(directory, wants_xattrs);
        node_put(directory->node);
    }
    bool has_more = !list_is_empty(&tree->refills);
    cache_unlock(tree->cache);
    return has_more;
}
