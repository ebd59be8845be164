/* Where inode numbers are weak, a node is found by its names: its own, and any aliases. */
#include <string.h>

#include "meta/tree.h"

uint64_t name_key(const struct node *directory, uint64_t hash)
{
    return mix64(mix64((uintptr_t)directory) + hash);
}

static uint64_t key_of(const struct node *directory, const char *name)
{
    return name_key(directory, tree_key(directory->tree, name).hash);
}

struct node *tree_bound_node(const struct vmio_tree *tree, uint64_t key)
{
    struct treap *link = treap_find(tree->bound_nodes, key);
    const struct alias *alias = link ? NULL : (struct alias *)treap_find(tree->aliases, key);

    if (link)
        return CONTAINER_OF(link, struct node, name_link);
    return alias ? alias->node : NULL;
}

struct node *node_bound_to(const struct node *directory, const char *name)
{
    return tree_bound_node(directory->tree, key_of(directory, name));
}

static uint64_t folded_key_of(const struct node *directory, const char *name)
{
    char folded[NAME_MAX + 1];

    for (size_t i = 0; (folded[i] = name[i]); i++)
        if (name[i] >= 'A' && name[i] <= 'Z')
            folded[i] = (char)(name[i] + ('a' - 'A'));
    return key_of(directory, folded);
}

struct node *directory_bound_to_spelling(const struct node *parent, const char *name)
{
    struct treap *link = treap_find(parent->tree->folded_names, folded_key_of(parent, name));

    return link ? CONTAINER_OF(link, struct directory, folded_link)->node : NULL;
}

void node_bind(struct node *node)
{
    struct directory *directory = node->directory;

    node->name_link.key = key_of(node->parent, node->name);
    node->is_bound = has_weak_numbers(node_volume(node));
    if (!node->is_bound)
        return;
    treap_insert(&node->tree->bound_nodes, &node->name_link);
    if (directory && !directory_bound_to_spelling(node->parent, node->name)) {
        directory->folded_link.key = folded_key_of(node->parent, node->name);
        directory->has_folded_link = true;
        treap_insert(&node->tree->folded_names, &directory->folded_link);
    }
}

void node_unbind(struct node *node)
{
    if (node->is_bound)
        treap_remove(&node->tree->bound_nodes, &node->name_link);
    node->is_bound = false;
    if (node->directory && node->directory->has_folded_link) {
        treap_remove(&node->tree->folded_names, &node->directory->folded_link);
        node->directory->has_folded_link = false;
    }
}

static size_t alias_bytes(const char *name)
{
    return sizeof(struct alias) + strlen(name) + 1;
}

void node_add_alias(struct node *node, struct node *parent, const char *name)
{
    struct node *former = node_bound_to(parent, name);

    if (former == node)
        return;
    if (former)
        node_lose_name(former, parent, name);
    if (!node->parent) {
        node_move(node, parent, name);
        return;
    }
    struct alias *alias = heap_alloc(&node->tree->cache->meta, alias_bytes(name));
    if (!alias)
        return;
    *alias = (struct alias){{.key = key_of(parent, name)}, node->aliases, node, parent};
    memcpy(alias->name, name, strlen(name) + 1);
    node_get(parent);
    node->aliases = alias;
    treap_insert(&node->tree->aliases, &alias->link);
}

static struct alias *unlink_alias(struct alias **link)
{
    struct alias *alias = *link;

    *link = alias->next;
    treap_remove(&alias->node->tree->aliases, &alias->link);
    return alias;
}

static void free_alias(struct alias *alias)
{
    struct node *parent = alias->parent;

    heap_free(&parent->tree->cache->meta, alias, alias_bytes(alias->name));
    node_put(parent);
}

void node_drop_aliases(struct node *node)
{
    while (node->aliases)
        free_alias(unlink_alias(&node->aliases));
}

void node_lose_name(struct node *node, const struct node *parent, const char *name)
{
    if (!node_has_name(node, parent, name)) {
        struct alias **link = &node->aliases;
        while (*link && (*link)->link.key != key_of(parent, name))
            link = &(*link)->next;
        if (*link)
            free_alias(unlink_alias(link));
        return;
    }
    node_get(node);
    struct alias *heir = node->aliases ? unlink_alias(&node->aliases) : NULL;
    node_move(node, heir ? heir->parent : NULL, heir ? heir->name : NULL);
    if (heir)
        free_alias(heir);
    if (!node->parent)
        node_disown_file(node);
    node_put(node);
}
