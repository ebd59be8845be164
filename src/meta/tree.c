/* Opening and closing trees. */
#include "meta/tree.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "util/error.h"

static void retain_owner(void *node)
{
    node_get(node);
}

static void release_owner(void *node)
{
    node_put(node);
}

void meta_init(struct meta *meta, struct files *files)
{
    meta->files = files;
    files->retain_owner = retain_owner;
    files->release_owner = release_owner;
    list_init(&meta->trees);
    list_init(&meta->protected);
    list_init(&meta->probation);
}

void meta_stop(struct meta *meta)
{
    for (struct vmio_tree *tree; (tree = list_first(&meta->trees, struct vmio_tree, link));)
        tree_close(tree);
}

bool meta_reclaim_nodes(struct meta *meta)
{
    bool are_coming = false;

    list_for_each (struct vmio_tree, tree, &meta->trees, link) {
        if (!tree->observer.reclaim_nodes)
            continue;
        tree->cache->reclaim_ops.launder(tree->cache); /* unwritten files keep their nodes */
        are_coming |= tree->observer.reclaim_nodes(tree->observer.context);
    }
    return are_coming;
}

struct node *tree_root(struct vmio_tree *tree)
{
    return tree->root;
}

bool tree_is_remote(const struct vmio_tree *tree)
{
    return !tree->source->traits.local;
}

/* Called with the lock. Takes the descriptor over. */
static int add_root(struct vmio_tree *tree, int fd)
{
    struct file_status status;
    struct node_attributes attrs;
    struct backing *descriptor = tree_wrap_descriptor(tree, fd);
    int error = descriptor ? SOURCE_CALL(tree, status_at(fd, "", 0, &status)) : -ENOMEM;

    if (!error) {
        tree->root_mount_id = status.mount_id;
        tree->is_mount_point = status.is_mount_root;
        error = tree_take_status(tree, fd, "", &status, &attrs);
    }
    if (!error) {
        tree->source = attrs.volume->device;
        tree->root = tree_add_node(tree, attrs.st.st_ino, &attrs);
    }
    if (!tree->root) {
        if (descriptor)
            backing_put_and_wait(tree->cache, descriptor);
        return error ? fail_errno(error, "cannot examine the source %s", tree->path)
                     : fail(-ENOMEM, "the budget has no room for another tree");
    }
    node_get(tree->root);
    tree->root->kept_open = descriptor;
    list_move_back(&tree->meta->trees, &tree->link);
    return 0;
}

static int open_source(struct vmio_tree *tree, const char *path)
{
    int fd = (int)errno_result(open(path, O_PATH | O_DIRECTORY | O_CLOEXEC));
    if (fd < 0)
        return fail_errno(fd, "cannot open the source %s", path);

    cache_lock(tree->cache);
    int error = add_root(tree, fd);
    cache_unlock(tree->cache);
    if (error)
        return error;
    tree->no_xattrs_error = no_xattrs_error(fd, tree->source->traits.is_fuse);
    return 0;
}

static int find_root(struct vmio_tree *tree, const char *path)
{
    struct tier *tier = tree->meta->files->tier;

    if (!(tree->path = strdup(path)))
        return fail(-ENOMEM, "out of memory");
    /* A library's cache may also change files outside of any tree. */
    if (tier && *path && strcmp(tier_source(tier), path) == 0)
        tree->stored.tier = tier;
    cache_lock(tree->cache);
    bool has_root = tree_start_from_tier(tree);
    cache_unlock(tree->cache);
    return has_root ? 0 : open_source(tree, path);
}

static void free_tree(struct vmio_tree *tree)
{
    tree_free_volumes(tree);
    free(tree->path);
    free(tree);
}

int tree_open(struct meta *meta, const char *path, struct options *options,
              const struct tree_observer *observer, struct vmio_tree **result)
{
    struct vmio_tree *tree = calloc(1, sizeof *tree);
    if (!tree)
        return fail(-ENOMEM, "out of memory");

    tree->meta = meta;
    tree->cache = meta->files->cache;
    tree->coherence = (enum coherence)options_value(options, OPTION_COHERENCE, 0);
    tree->ttl_ns = options_value(options, OPTION_TTL, 0) * NS_PER_MS;
    uint64_t check = options_value(options, OPTION_OPEN_CHECK, 0);
    tree->checks_opens =
        check == OPEN_CHECK_AUTO ? tree->coherence != COHERENCE_EXCLUSIVE : check == OPEN_CHECK_ON;
    tree->is_read_only = options_value(options, OPTION_RO, 0);
    if (observer)
        tree->observer = *observer;
    tree->inotify = tree->stop_event = -1;
    list_init(&tree->link);
    list_init(&tree->descriptors);
    list_init(&tree->moving);
    list_init(&tree->lazy_opens);
    list_init(&tree->changes);
    list_init(&tree->refills);
    list_init(&tree->stored.due);
    if (getrandom(&tree->seed, sizeof tree->seed, GRND_INSECURE) < 0)
        tree->seed = (uintptr_t)tree;
    tree->last_generation = (uint32_t)mix64(tree->seed); /* handles outlast a mount */

    int error = find_root(tree, path);
    if (error) {
        free_tree(tree);
        return error;
    }
    if (tree->coherence == COHERENCE_AUTO)
        tree->coherence = tree->source->traits.local ? COHERENCE_WATCH : COHERENCE_TTL;
    if (tree->coherence == COHERENCE_WATCH && watcher_start(tree)) {
        cache_count(tree->cache, META_UNWATCHED, 1);
        tree->coherence = COHERENCE_TTL;
    }
    options->values[OPTION_COHERENCE].number = tree->coherence;
    options->values[OPTION_OPEN_CHECK].number = tree->checks_opens ? OPEN_CHECK_ON : OPEN_CHECK_OFF;
    *result = tree;
    return 0;
}

static void clear_node(struct node *node, const void *context)
{
    if (node->directory)
        directory_clear(node->directory);
    else
        node_disown_file(node);
}

void tree_close(struct vmio_tree *tree)
{
    watcher_stop(tree);
    cache_lock(tree->cache);
    list_remove(&tree->link);
    list_ahead_await(tree);
    tree_for_each_node(tree, clear_node, NULL);
    for (size_t i = 0; i < MAX_NAMELESS_FILES; i++)
        tree_drop_nameless(tree, tree->nameless_files[i].id);
    node_put(tree->root);
    cache_unlock(tree->cache);
    free_tree(tree);
}
