/* Nodes: small, and without a descriptor, so that a million files need no more than a few. */
#include <string.h>

#include "meta/tree.h"

struct node *tree_find_node(const struct vmio_tree *tree, uint64_t id)
{
    struct node *node = (struct node *)treap_find(tree->nodes, id);

    return node && !node->is_deleted ? node : NULL;
}

void tree_for_each_node(struct vmio_tree *tree, void (*visit)(struct node *, const void *context),
                        const void *context)
{
    for (struct node *node = (struct node *)treap_ceiling(tree->nodes, 0); node;) {
        uint64_t id = node->link.key;
        node_get(node);
        visit(node, context);
        node_put(node);
        node = id == UINT64_MAX ? NULL : (struct node *)treap_ceiling(tree->nodes, id + 1);
    }
}

void node_get(struct node *node)
{
    node->refs++;
}

/* Returns the parent, whose reference passes to the caller. */
static struct node *drop_name(struct node *node)
{
    struct node *parent = node->parent;

    node_unbind(node);
    if (node->name)
        heap_free(&node->tree->cache->meta, node->name, strlen(node->name) + 1);
    node->name = NULL;
    node->parent = NULL;
    return parent;
}

void node_put(struct node *node)
{
    while (node && --node->refs == 0) {
        struct vmio_tree *tree = node->tree;
        struct node *parent = drop_name(node);

        node_drop_aliases(node);
        if (!node->is_deleted || treap_find(tree->nodes, node->link.key) == &node->link)
            treap_remove(&tree->nodes, &node->link);
        if (node->kept_open)
            backing_put(tree->cache, node->kept_open);
        if (node->directory) {
            directory_unwatch(node->directory);
            directory_close_descriptor(node->directory);
            list_remove(&node->directory->store_link);
            heap_free(&tree->cache->meta, node->directory, sizeof *node->directory);
        }
        heap_free(&tree->cache->meta, node, sizeof *node + tree->observer.private_bytes);
        node = parent;
    }
}

bool node_has_name(const struct node *node, const struct node *parent, const char *name)
{
    return node->parent == parent && node->name && strcmp(node->name, name) == 0;
}

bool node_lies_within(const struct node *node, const struct node *ancestor)
{
    while (node && node != ancestor)
        node = node->parent;
    return node != NULL;
}

/* After renames by others, what we believe to be below a directory may be above it. */
static void break_cycle(const struct node *node, struct node *new_parent)
{
    for (struct node *above = new_parent; above; above = above->parent) {
        if (above->parent == node) {
            node_put(drop_name(above));
            return;
        }
    }
}

void node_move(struct node *node, struct node *parent, const char *name)
{
    if (node == node->tree->root || node == parent || (parent && node_has_name(node, parent, name)))
        return;

    struct node *former = parent ? node_bound_to(parent, name) : NULL;
    if (former)
        node_lose_name(former, parent, name);

    char *copy = parent ? heap_alloc(&node->tree->cache->meta, strlen(name) + 1) : NULL;
    struct node *old_parent = drop_name(node);
    if (copy) {
        if (node->directory && old_parent != parent && node->refs > 1)
            break_cycle(node, parent);
        node->name = memcpy(copy, name, strlen(name) + 1);
        node->parent = parent;
        node_get(parent);
        node_bind(node);
    }
    node_put(old_parent);
}

void node_mark_deleted(struct node *node)
{
    if (node->is_deleted || node == node->tree->root)
        return;
    node_get(node);
    node->is_deleted = true;
    /* While it is open, its id is the number of a record. */
    if (!node->kept_open || !has_weak_numbers(node_volume(node)))
        treap_remove(&node->tree->nodes, &node->link);
    node_drop_aliases(node);
    node_move(node, NULL, NULL);
    node_disown_file(node);
    if (node->type == S_IFREG && !has_weak_numbers(node_volume(node))) {
        struct stat record = node_record(node);
        files_free_number(node->tree->meta->files, &record);
    }
    if (node->directory) {
        directory_unwatch(node->directory);
        directory_clear(node->directory);
    }
    node_put(node);
}

struct node *tree_add_node(struct vmio_tree *tree, uint64_t id, const struct node_attributes *attrs)
{
    mode_t mode = attrs->st.st_mode;
    struct heap *heap = &tree->cache->meta;
    struct node *node = heap_alloc(heap, sizeof *node + tree->observer.private_bytes);
    if (!node)
        return NULL;

    if (S_ISDIR(mode)) {
        node->directory = heap_alloc(heap, sizeof *node->directory);
        if (!node->directory) {
            heap_free(heap, node, sizeof *node + tree->observer.private_bytes);
            return NULL;
        }
        node->directory->node = node;
        list_init(&node->directory->use_link);
        list_init(&node->directory->refill_link);
        list_init(&node->directory->store_link);
        list_init(&node->directory->descriptor_link);
    }
    node->link.key = id;
    node->tree = tree;
    node->type = (uint16_t)(mode & S_IFMT);
    node->generation = ++tree->last_generation;
    node->number = attrs->st.st_ino;
    node->volume = attrs->volume->index;
    node->confirmed_at = (uint32_t)tree->moves;
    node_confirm(node, attrs);
    treap_insert(&tree->nodes, &node->link);
    return node;
}

void node_keep_descriptor(struct node *node, struct backing *descriptor)
{
    node->open_count++;
    if (!node->kept_open && descriptor) {
        node->kept_open = descriptor;
        backing_get(descriptor);
    }
}

bool node_is_watched(const struct node *node)
{
    const struct node *container = node->directory ? node : node->parent;
    /* A server's kernel may remember each spelling for a while, and we must not for longer. */
    bool has_twins = node->tree->shows_twice || (container && tree_is_remote(node->tree) &&
                                                 directory_folds_case(container->directory));

    return (node->tree->coherence == COHERENCE_EXCLUSIVE && !has_twins) ||
           (container && container->directory->watch_state == WATCH_ON);
}

int node_path_locked(const struct node *node, char *buf, size_t size)
{
    size_t start = size - 1;

    buf[start] = '\0';
    for (; node != node->tree->root; node = node->parent) {
        if (!node->parent)
            return -ESTALE;
        size_t len = strlen(node->name);
        if (len + 1 > start)
            return -ENAMETOOLONG;
        if (buf[start])
            buf[--start] = '/';
        start -= len;
        memcpy(buf + start, node->name, len);
    }
    memmove(buf, buf + start, size - start);
    return 0;
}
