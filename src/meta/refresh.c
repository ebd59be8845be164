/*
 * Ending the trust in what is cached, at the user's word.
 *
 * The name of a directory that we knew is not reported, since Linux 6.1 would then detach what is
 * mounted there. If the name leads elsewhere now, the directory gives -ESTALE.
 */
#include <stdlib.h>
#include <string.h>

#include "meta/tree.h"
#include "util/error.h"

#define LISTED_AT_ONCE 32

struct refresh {
    struct node *top;
    uint32_t generation; /* of the last node from before it */
    int *error;          /* the first */
};

static bool was_known(const struct refresh *refresh, const struct node *node)
{
    return (int32_t)(node->generation - refresh->generation) <= 0;
}

/* Asks the source about a name, unless the answer is there already, and drops outdated data. */
static int refresh_name(const struct refresh *refresh, struct directory *directory,
                        const char *name)
{
    struct vmio_tree *tree = directory->node->tree;
    struct entry_key key = tree_key(tree, name);
    struct node_attributes attrs;
    int error = directory_stat(directory, &key, &attrs);
    bool was_written = false;

    if (!error && S_ISREG(attrs.st.st_mode)) {
        struct stat record = directory_record_of(directory, key.hash, &attrs);
        was_written = files_drop_outdated(tree->meta->files, &record, stamp_of(&attrs.st));
    }
    struct node *node = error ? NULL : directory_find_node(directory, key.hash, &attrs);
    bool is_known_directory = node && node->directory && S_ISDIR(attrs.st.st_mode) &&
                              node_has_name(node, directory->node, name) &&
                              was_known(refresh, node);
    if (node)
        report_node(node, was_written);
    if (!is_known_directory) /* the observer may remember it as absent */
        report_name(directory->node, name);
    return error;
}

static int relist(const struct refresh *refresh, struct directory *directory)
{
    struct listed *listed = malloc(LISTED_AT_ONCE * sizeof *listed);
    int count = listed ? 1 : -ENOMEM;

    for (uint64_t position = LISTING_START; count > 0;) {
        count = directory_list(directory, position, true, listed, LISTED_AT_ONCE);
        for (int i = 0; i < count; i++) {
            position = listed[i].position;
            refresh_name(refresh, directory, listed[i].name);
        }
    }
    free(listed);
    return count;
}

static void expire_if_within(struct node *node, const void *top)
{
    if (!node->directory || !node_lies_within(node, top))
        return;
    directory_expire(node->directory);
    node->directory->trusted_since_ns = 0;
    if (node->directory->is_kept)
        directory_plan_refill(node->directory);
    /* Its name may lead to another directory by now. */
    if (node != node->tree->root && node->directory->watch_state != WATCH_ON &&
        !(node->is_bound && directory_has_lost_name(node->directory)))
        directory_close_descriptor(node->directory);
}

static void relist_if_within(struct node *node, const void *context)
{
    const struct refresh *refresh = context;
    struct directory *directory = node->directory;

    if (!directory || !was_known(refresh, node) || !node_lies_within(node, refresh->top))
        return;
    directory_enter(directory);
    int error = relist(refresh, directory);
    directory_leave(directory);
    if (error != -ESTALE && error != -ENOENT && error != -EACCES && !*refresh->error)
        *refresh->error = error;
}

static void report_if_within(struct node *node, const void *top)
{
    if (!node_lies_within(node, top))
        return;
    if (node->directory)
        report_node(node, false);
    else
        report_node_and_name(node, NULL);
}

static int refresh_directory(struct node *top)
{
    struct vmio_tree *tree = top->tree;
    int error = 0;

    cache_lock(tree->cache);
    struct refresh refresh = {top, tree->last_generation, &error};
    tree->space_changes++;
    directory_outdate_listings(top->directory);
    tree_for_each_node(tree, expire_if_within, top);
    /* First, since what proves to be gone loses the name that the observer knows. */
    tree_for_each_node(tree, report_if_within, top);
    tree_for_each_node(tree, relist_if_within, &refresh);
    cache_unlock(tree->cache);
    return error;
}

/* Gives 0 for a name that has gone. */
static int refresh_entry(struct node *parent, const char *name)
{
    struct directory *directory = parent->directory;
    struct entry_key key = tree_key(parent->tree, name);

    cache_lock(parent->tree->cache);
    directory_enter(directory);
    const struct entry *entry = entries_find(&directory->entries, &key);
    bool was_there = entry && !(entry->flags & (ENTRY_ABSENT | ENTRY_UNVERIFIED));
    directory_prepare_change(directory);
    directory_invalidate(directory, name, INVALID_EXISTENCE);
    directory_invalidate(directory, SELF, INVALID_ATTRIBUTES);
    int error =
        refresh_name(&(struct refresh){parent, parent->tree->last_generation}, directory, name);
    report_node(parent, false);
    directory_leave(directory);
    cache_unlock(parent->tree->cache);
    return error == -ENOENT && was_there ? 0 : error;
}

static int attach(struct vmio_tree *tree)
{
    cache_lock(tree->cache);
    int error = tree_attach(tree);
    cache_unlock(tree->cache);
    return error;
}

static int commit(struct vmio_tree *tree)
{
    cache_lock(tree->cache);
    int error = tree->stored.tier ? tier_commit_listings(tree->stored.tier) : 0;
    cache_unlock(tree->cache);
    return error;
}

int tree_refresh(struct vmio_tree *tree, const char *path)
{
    char name[NAME_MAX + 1];
    struct node_attributes attrs;
    struct node *parent;
    struct node *top;
    int error = attach(tree); /* or it would give up what only the tier has now */
    if (error)
        return error;
    if ((error = tree_resolve_parent(tree, path, &parent, name)))
        return fail_errno(error, "cannot find %s", path);

    if (strcmp(name, SELF) == 0) {
        error = refresh_directory(parent);
    } else if (!(error = refresh_entry(parent, name)) &&
               tree_lookup(parent, name, &attrs, &top) == 0) {
        error = top->directory ? refresh_directory(top) : 0;
        node_release(top);
    }
    node_release(parent);
    int commit_error = commit(tree);
    return error ? fail_errno(error, "cannot ask the source") : commit_error;
}

void tree_set_ttl(struct vmio_tree *tree, uint64_t ttl_ns)
{
    cache_lock(tree->cache);
    bool is_shorter = ttl_ns < tree->ttl_ns;
    tree->ttl_ns = ttl_ns;
    if (is_shorter)
        tree_for_each_node(tree, report_node_and_name, NULL);
    cache_unlock(tree->cache);
}
