/* Free space. find asks for it too, so under open.check=off the answer is kept like any other. */
#include <unistd.h>

#include "meta/tree.h"

static bool is_being_written(const struct vmio_tree *tree)
{
    return !list_is_empty(&tree->meta->files->all_writes);
}

void volume_note_space(struct vmio_tree *tree, struct volume *volume, const struct statvfs *st)
{
    volume->space = *st;
    volume->space_ns = is_being_written(tree) ? 0 : tree->cache->system->monotonic_ns();
    volume->space_changes = tree->space_changes;
}

static bool knows_space(const struct vmio_tree *tree, const struct volume *volume)
{
    return !tree->checks_opens && volume->space_ns && !is_being_written(tree) &&
           volume->space_changes == tree->space_changes &&
           tree->cache->system->monotonic_ns() - volume->space_ns < tree->ttl_ns;
}

static int ask_source(struct node *node, struct statvfs *st)
{
    struct vmio_tree *tree = node->tree;
    uint64_t changes = tree->space_changes;
    struct backing *descriptor;
    int error = node_descriptor(node, &descriptor);
    if (error)
        return error;

    error = BACKING_CALL(tree, fstatvfs(descriptor->fd, st));
    if (!error && changes == tree->space_changes)
        volume_note_space(tree, node_volume(node), st);
    backing_put_and_wait(tree->cache, descriptor);
    return error;
}

int node_statvfs(struct node *node, struct statvfs *st)
{
    int error = 0;

    cache_lock(node->tree->cache);
    if (knows_space(node->tree, node_volume(node)))
        *st = node_volume(node)->space;
    else
        error = ask_source(node, st);
    cache_unlock(node->tree->cache);
    return error;
}
