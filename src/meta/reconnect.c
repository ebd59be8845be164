/* A FUSE source whose server has died, and has been mounted again at the same path. */
#include <fcntl.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "meta/tree.h"

unsigned tree_generation(const struct vmio_tree *tree)
{
    return atomic_load(&tree->generation);
}

/* Unlike stat, statfs is never answered from the kernel's cache. */
static bool is_dead(struct vmio_tree *tree)
{
    struct statfs fs;
    int error = BACKING_CALL(tree, fstatfs(tree->root->kept_open->fd, &fs));

    return error == -ENOTCONN || error == -ECONNABORTED;
}

/* Without the lock. The directory under the mount point must not be taken for the source. */
static int replace_root(const struct vmio_tree *tree, struct file_status *status)
{
    const struct system *system = tree->cache->system;
    struct filesystem_traits traits;
    int fd = system->open(AT_FDCWD, tree->path, O_PATH | O_DIRECTORY, 0);
    if (fd < 0)
        return fd;

    int error = system->traits(fd, &traits) ?: status_at(fd, "", 0, status);
    if (!error && (!traits.is_fuse || status->is_mount_root != tree->is_mount_point))
        error = -ENOTCONN;
    if (!error)
        error = system->redirect(tree->root->kept_open->fd, fd);
    system->close(fd);
    return error;
}

static void forget_directory(struct node *node, const void *context)
{
    if (!node->directory)
        return;
    directory_close_descriptor(node->directory);
    directory_unwatch(node->directory);
    directory_expire(node->directory);
}

static int reopen(void *context, int dirfd, const char *name)
{
    struct node *node = context;
    struct vmio_tree *tree = node->tree;
    int fd = BACKING_CALL(tree, openat(dirfd, name, O_PATH | O_NOFOLLOW | O_CLOEXEC));
    if (fd < 0)
        return fd;

    struct stat record = node_record(node);
    struct backing *kept_open = node->kept_open;
    if (kept_open)
        backing_get(kept_open);
    int error = files_reconnect(tree->meta->files, &record, fd, kept_open);
    if (kept_open)
        backing_put(tree->cache, kept_open);
    close(fd);
    return error;
}

/* One that has changed meanwhile loses its name, and its descriptors stay dead. */
static void reopen_if_in_use(struct node *node, const void *context)
{
    struct stat record = node_record(node);

    if (node->type != S_IFREG || node_volume(node)->device != node->tree->source ||
        !files_backing(node->tree->meta->files, &record))
        return;
    int error = node_reach(node, reopen, node);
    if (!error)
        node_confirm_move(node);
    node->tree->has_dead_files |= error && error != -ESTALE;
}

static void adopt_new_mount(struct vmio_tree *tree, const struct file_status *status)
{
    struct device *namesake = device_find(tree->meta->files, status->st.st_dev);

    if (namesake)
        namesake->id = NO_DEVICE;
    tree->source->id = status->st.st_dev;
    tree->source->generation++;
    tree->root_mount_id = status->mount_id;
    tree->root->moved_at = (uint32_t)++tree->moves; /* any number may have changed */
    cache_wake(tree->cache, &tree->moves);
    tree->has_missed_events = true;
    tree_for_each_node(tree, forget_directory, NULL);
    tree->has_dead_files = true;
}

bool tree_reconnect(struct vmio_tree *tree)
{
    struct file_status status;
    int error = 0;

    if (!tree->source->traits.is_fuse)
        return true;
    cache_lock(tree->cache);
    if (!tree_is_attached(tree)) { /* whoever needs it tries that */
        cache_unlock(tree->cache);
        return false;
    }
    sleep_lock(tree->cache, &tree->reconnecting);
    if (is_dead(tree) && (error = SOURCE_CALL(tree, replace_root(tree, &status))) == 0)
        adopt_new_mount(tree, &status);
    if (!error && tree->has_dead_files) {
        tree->has_dead_files = false;
        tree_for_each_node(tree, reopen_if_in_use, NULL);
        atomic_fetch_add(&tree->generation, 1);
    }
    sleep_unlock(tree->cache, &tree->reconnecting);
    cache_unlock(tree->cache);
    return !error;
}
