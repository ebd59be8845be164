/*
 * From a node to a descriptor. Each step opens one name in an open directory, never follows a
 * symbolic link, and checks the inode; so no change in the source can lead us out of it, and no
 * path is ever too long.
 */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "meta/tree.h"

#define MAX_DIRECTORY_DESCRIPTORS 48

struct backing *tree_wrap_descriptor(struct vmio_tree *tree, int fd)
{
    struct backing *descriptor = malloc(sizeof *descriptor);

    if (descriptor)
        *descriptor = (struct backing){.system = tree->cache->system, .fd = fd, .refs = 1};
    else
        close(fd);
    return descriptor;
}

void directory_close_descriptor(struct directory *directory)
{
    struct vmio_tree *tree = directory->node->tree;

    if (!directory->descriptor)
        return;
    backing_put(tree->cache, directory->descriptor);
    directory->descriptor = NULL;
    list_remove(&directory->descriptor_link);
    tree->descriptor_count--;
}

static struct backing *open_descriptor_of(const struct node *node)
{
    if (node->kept_open || !node->directory || !node->directory->descriptor)
        return node->kept_open;
    list_move_back(&node->tree->descriptors, &node->directory->descriptor_link);
    node->directory->is_descriptor_idle = false;
    return node->directory->descriptor;
}

static void keep_descriptor(struct directory *directory, struct backing *descriptor)
{
    struct vmio_tree *tree = directory->node->tree;

    directory_close_descriptor(directory);
    if (tree->descriptor_count == MAX_DIRECTORY_DESCRIPTORS) {
        struct directory *oldest =
            list_first(&tree->descriptors, struct directory, descriptor_link);
        directory_close_descriptor(oldest);
    }
    backing_get(descriptor);
    directory->descriptor = descriptor;
    directory->is_descriptor_idle = false;
    directory->handle_hash = tree->cache->system->handle_hash(descriptor->fd);
    list_move_back(&tree->descriptors, &directory->descriptor_link);
    tree->descriptor_count++;
    if (node_volume(directory->node)->is_foreign && tree->observer.chores_due)
        tree->observer.chores_due(tree->observer.context);
}

static struct nameless *find_nameless(struct vmio_tree *tree, uint64_t id)
{
    for (struct nameless *nameless = tree->nameless_files;
         nameless < tree->nameless_files + MAX_NAMELESS_FILES; nameless++)
        if (nameless->descriptor && nameless->id == id)
            return nameless;
    return NULL;
}

void tree_drop_nameless(struct vmio_tree *tree, uint64_t id)
{
    struct nameless *nameless = find_nameless(tree, id);

    if (nameless) {
        backing_put(tree->cache, nameless->descriptor);
        nameless->descriptor = NULL;
    }
}

void tree_keep_nameless(struct vmio_tree *tree, uint64_t id, struct backing *descriptor)
{
    struct nameless *nameless = &tree->nameless_files[tree->next_nameless++ % MAX_NAMELESS_FILES];

    tree_drop_nameless(tree, id);
    tree_drop_nameless(tree, nameless->id);
    backing_get(descriptor);
    *nameless = (struct nameless){id, descriptor};
}

/* For a node that may have lost its name while we looked for it. */
static struct backing *last_resort(const struct node *node)
{
    const struct nameless *nameless =
        node->is_deleted ? NULL : find_nameless(node->tree, node->link.key);

    return nameless ? nameless->descriptor : node->kept_open;
}

struct path_attempt {
    struct node *node;
    struct backing *descriptor;
};

static int open_path(void *context, int dirfd, const char *name)
{
    struct path_attempt *attempt = context;
    struct node *node = attempt->node;
    struct vmio_tree *tree = node->tree;
    struct node_attributes attrs;

    /* Only with O_DIRECTORY is an automount point entered. */
    int flags = O_PATH | O_NOFOLLOW | O_CLOEXEC | (node->directory ? O_DIRECTORY : 0);
    uint64_t name_before = node->name_link.key;
    int fd = BACKING_CALL(tree, openat(dirfd, name, flags));
    if (fd < 0)
        return fd == -ENOTDIR ? -ESTALE : fd;
    attempt->descriptor = tree_wrap_descriptor(tree, fd);
    if (!attempt->descriptor)
        return -ENOMEM;

    int error = tree_ask(tree, fd, "", &attrs);
    if (!error && !node_recognizes(node, name_before, fd, &attrs))
        error = -ESTALE;
    if (error)
        backing_put_and_wait(tree->cache, attempt->descriptor);
    else if (node->directory)
        keep_descriptor(node->directory, attempt->descriptor);
    return error;
}

/* Opens the node's parent from the nearest ancestor that is open. Not recursive: trees are deep. */
static int open_parent(const struct node *node, struct backing **descriptor)
{
    while (node->parent && !open_descriptor_of(node->parent)) {
        struct node *highest = node->parent;
        while (highest->parent && !open_descriptor_of(highest->parent))
            highest = highest->parent;

        struct path_attempt attempt = {highest};
        node_get(highest);
        int error = node_reach(highest, open_path, &attempt);
        if (!error)
            backing_put(highest->tree->cache, attempt.descriptor);
        node_put(highest);
        if (error)
            return error;
    }
    if (!node->parent)
        return -ESTALE;
    *descriptor = open_descriptor_of(node->parent);
    backing_get(*descriptor);
    return 0;
}

/* Its parent hears nothing of an unmount, so the watcher will need the name to report it. */
static bool awaits_unmount_event(const struct node *node)
{
    return node->directory && node->directory->watch_state == WATCH_ON &&
           node_volume(node)->mount_id != node_volume(node->parent)->mount_id;
}

int node_reach(struct node *node, int (*attempt)(void *context, int dirfd, const char *name),
               void *context)
{
    struct vmio_tree *tree = node->tree;
    char name[NAME_MAX + 1];

    if (tree_attach(tree))
        return -ENOTCONN;
    for (;;) {
        struct backing *parent;
        uint64_t moves = tree->moves;
        int error = open_parent(node, &parent);
        if (error)
            return error;

        memcpy(name, node->name, strlen(node->name) + 1);
        error = attempt(context, parent->fd, name);
        backing_put(tree->cache, parent);
        if (error != -ESTALE && error != -ENOENT && error != -ELOOP)
            return error;

        /* One of our own renames may be between the source and the node. */
        while (!list_is_empty(&tree->moving) && tree->moves == moves)
            cache_sleep(tree->cache, &tree->moves, WAIT_LOCK);
        if (tree->moves == moves && node->parent) {
            directory_invalidate(node->parent->directory, node->name, INVALID_EXISTENCE);
            if (awaits_unmount_event(node))
                return -ESTALE;
            node_lose_name(node, node->parent, node->name);
        }
    }
}

int node_descriptor(struct node *node, struct backing **descriptor)
{
    int error = tree_attach(node->tree);
    if (error)
        return error;

    struct path_attempt attempt = {node, open_descriptor_of(node)};
    if (attempt.descriptor)
        backing_get(attempt.descriptor);
    else
        error = node_reach(node, open_path, &attempt);
    if (error == -ESTALE && (attempt.descriptor = last_resort(node))) {
        backing_get(attempt.descriptor);
        error = 0;
    }
    *descriptor = attempt.descriptor;
    return error;
}

int node_keep_path_open(struct node *node)
{
    struct cache *cache = node->tree->cache;
    struct backing *descriptor;

    cache_lock(cache);
    int error = node_descriptor(node, &descriptor);
    if (!error) {
        node_keep_descriptor(node, descriptor);
        backing_put(cache, descriptor);
    }
    cache_unlock(cache);
    return error;
}

int directory_open_path(struct node *directory, const char *name, struct backing **descriptor)
{
    struct vmio_tree *tree = directory->tree;
    struct backing *parent;
    int error = node_descriptor(directory, &parent);
    if (error)
        return error;

    int fd = BACKING_CALL(tree, openat(parent->fd, name, O_PATH | O_NOFOLLOW | O_CLOEXEC));
    backing_put(tree->cache, parent);
    if (fd < 0)
        return fd;
    *descriptor = tree_wrap_descriptor(tree, fd);
    return *descriptor ? 0 : -ENOMEM;
}
