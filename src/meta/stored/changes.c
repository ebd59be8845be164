/* Keeping stored listings from outlasting a change. */
#include "meta/tree.h"

void directory_drop_listing(struct directory *directory)
{
    struct tier *tier = directory->node->tree->stored.tier;
    char path[PATH_MAX];

    if (!tier || node_path_locked(directory->node, path, sizeof path))
        return;
    tier_drop_listing(tier, path);
    directory_plan_store(directory);
}

bool directory_may_have_twin(const struct directory *directory)
{
    return directory->node->tree->shows_twice || !directory_minds_case(directory);
}

static void outdate_all(struct stored_listings *stored)
{
    if (!stored->are_all_outdated)
        tier_outdate_listings(stored->tier, "");
    stored->are_all_outdated = true;
}

static void outdate_links(struct stored_listings *stored)
{
    if (!stored->are_links_outdated)
        tier_outdate_links(stored->tier);
    stored->are_links_outdated = true;
}

void directory_outdate_listings(struct directory *directory)
{
    struct stored_listings *stored = &directory->node->tree->stored;
    char path[PATH_MAX];

    if (!stored->tier)
        return;
    if (directory_may_have_twin(directory) || node_path_locked(directory->node, path, sizeof path))
        outdate_all(stored);
    else
        tier_outdate_listings(stored->tier, path);
}

void directory_prepare_change(struct directory *directory)
{
    struct vmio_tree *tree = directory->node->tree;

    if (!tree->stored.tier)
        return;
    if (directory_may_have_twin(directory) || !node_lies_within(directory->node, tree->root))
        outdate_all(&tree->stored);
    directory_drop_listing(directory);
    tier_commit_listings(tree->stored.tier);
}

static bool is_only_name(const struct directory *container, const char *name)
{
    struct entry_key key = tree_key(container->node->tree, name);
    const struct entry *entry = entries_find(&container->entries, &key);

    return entry && entry->links == 1 && !(entry->flags & (ENTRY_ABSENT | ENTRY_UNVERIFIED));
}

void node_prepare_change(struct node *node)
{
    struct stored_listings *stored = &node->tree->stored;
    char name[NAME_MAX + 1];
    struct directory *container = stored->tier ? node_container(node, name) : NULL;

    if (!stored->tier || (node->is_deleted && !node->is_superseded))
        return;
    if (!node->directory && (!container || node->aliases || !is_only_name(container, name)))
        outdate_links(stored);
    if (container)
        directory_prepare_change(container);
    else
        tier_commit_listings(stored->tier);
}

void tree_prepare_change(struct vmio_tree *tree, const struct node_attributes *attrs)
{
    if (!tree->stored.tier || S_ISDIR(attrs->st.st_mode) || attrs->st.st_nlink <= 1)
        return;
    outdate_links(&tree->stored);
    tier_commit_listings(tree->stored.tier);
}
