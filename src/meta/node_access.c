/* What a front end may know of a node, and how it keeps one. */
#include <string.h>

#include "meta/tree.h"

void *node_private(const struct node *node)
{
    return (void *)(node + 1);
}

struct node *node_of_private(const void *bytes)
{
    return (struct node *)bytes - 1;
}

uint64_t node_id(const struct node *node)
{
    return node->link.key;
}

uint32_t node_generation(const struct node *node)
{
    return node->generation;
}

mode_t node_type(const struct node *node)
{
    return node->type;
}

struct node_state node_state(const struct node *node)
{
    cache_lock(node->tree->cache);
    struct node_state state = {
        .references = node->refs,
        .expired_at = node->directory ? node->directory->expired_at : 0,
        .has_name = node->parent != NULL,
        .has_descriptor = node->kept_open != NULL,
        .is_deleted = node->is_deleted,
        .is_watched = node_is_watched(node),
        .is_mirror = node_is_mirror(node),
    };
    cache_unlock(node->tree->cache);
    return state;
}

void node_retain(struct node *node)
{
    cache_lock(node->tree->cache);
    node_get(node);
    cache_unlock(node->tree->cache);
}

void node_release(struct node *node)
{
    struct cache *cache = node->tree->cache;

    cache_lock(cache);
    node_put(node);
    cache_unlock(cache);
}

struct node *node_parent(const struct node *node, char name[NAME_MAX + 1])
{
    cache_lock(node->tree->cache);
    struct node *parent = node->parent;
    if (parent)
        node_get(parent);
    if (parent && name)
        memcpy(name, node->name, strlen(node->name) + 1);
    cache_unlock(node->tree->cache);
    return parent;
}

int node_path(const struct node *node, char *buf, size_t size)
{
    cache_lock(node->tree->cache);
    int error = node_path_locked(node, buf, size);
    cache_unlock(node->tree->cache);
    return error;
}

int tree_path_of_id(struct vmio_tree *tree, uint64_t id, char *buf, size_t size)
{
    cache_lock(tree->cache);
    const struct node *node = tree_find_node(tree, id);
    int error = node ? node_path_locked(node, buf, size) : -ESTALE;
    cache_unlock(tree->cache);
    return error;
}

void node_keep_open(struct node *node, const struct vmio_file *handle)
{
    cache_lock(node->tree->cache);
    node_keep_descriptor(node, handle->backing);
    cache_unlock(node->tree->cache);
}

void node_allow_close(struct node *node)
{
    cache_lock(node->tree->cache);
    /* Without a name, the descriptor is the only way to it, for as long as anyone refers to it. */
    bool must_keep = (node->is_deleted && !node->is_superseded) || node == node->tree->root;
    if (--node->open_count == 0 && node->kept_open && !must_keep) {
        struct backing *descriptor = node->kept_open;
        node->kept_open = NULL;
        backing_put_and_wait(node->tree->cache, descriptor);
    }
    cache_unlock(node->tree->cache);
}

void node_set_open_elsewhere(struct node *node, bool is_open)
{
    cache_lock(node->tree->cache);
    node->is_open_elsewhere = is_open;
    cache_unlock(node->tree->cache);
}

bool node_has_handle(const struct node *node, const struct vmio_file *handle)
{
    cache_lock(node->tree->cache);
    struct stat record = node_record(node);
    bool is_same = file_find(node->tree->meta->files, &record) == handle->file;
    cache_unlock(node->tree->cache);
    return is_same;
}

uint64_t node_shown_number(const struct node *node, const struct node_attributes *attrs)
{
    cache_lock(node->tree->cache);
    uint64_t number = node_shown_number_locked(node, attrs);
    cache_unlock(node->tree->cache);
    return number;
}
