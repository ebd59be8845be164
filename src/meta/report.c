/* Telling the observer of changes. */
#include <string.h>

#include "meta/tree.h"

void report_node(struct node *node, bool was_written)
{
    const struct tree_observer *observer = &node->tree->observer;
    struct cache *cache = node->tree->cache;

    if (!observer->node_changed)
        return;
    node_get(node);
    cache_unlock(cache);
    observer->node_changed(observer->context, node, was_written);
    cache_lock(cache);
    node_put(node);
}

void report_name(struct node *directory, const char *name)
{
    const struct tree_observer *observer = &directory->tree->observer;
    struct cache *cache = directory->tree->cache;

    if (!observer->name_changed)
        return;
    node_get(directory);
    cache_unlock(cache);
    observer->name_changed(observer->context, directory, name);
    cache_lock(cache);
    node_put(directory);
}

void report_node_and_name(struct node *node, const void *context)
{
    char name[NAME_MAX + 1];

    if (node->parent)
        report_name(node->parent, memcpy(name, node->name, strlen(node->name) + 1));
    report_node(node, false);
}
