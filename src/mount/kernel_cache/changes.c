/* Passing on to the kernel what has changed in the source. */
#include <syslog.h>

#include "mount/daemon/daemon.h"
#include "mount/kernel_cache/kernel_cache.h"
#include "mount/rules/apply.h"
#include "util/log.h"

/*
 * The kernel ignores an answer that a notification overtakes, and then reads up to its old size. So
 * the watcher must not repeat what an open has told it. This mutex puts the two in order.
 */
static pthread_mutex_t outdating = PTHREAD_MUTEX_INITIALIZER;

void changes_found_at_open(struct mount *mount, const struct open_file *file)
{
    uint64_t stamp = open_file_stamp(file) ?: UNKNOWN_STAMP;

    if (!file->access.is_lazy) /* or they are what it was opened by */
        node_invalidate(node_of(file->inode));

    pthread_mutex_lock(&outdating);
    notify_attributes(mount, file->inode);
    mount_lock(mount);
    file->inode->attribute_stamp = stamp;
    mount_unlock(mount);
    pthread_mutex_unlock(&outdating);
}

/* If the file is open, it must have been opened or revalidated since the change. */
static void notify_attributes_if_outdated(struct mount *mount, struct inode *inode)
{
    pthread_mutex_lock(&outdating);
    mount_lock(mount);
    struct file_version version =
        inode->opens ? handle_version(inode->opens->handle) : (struct file_version){0};
    bool is_current =
        version.stamp && version.is_settled && inode->attribute_stamp == version.stamp;
    if (!is_current && inode->attribute_stamp)
        inode->attribute_stamp = DROPPED_STAMP;
    mount_unlock(mount);
    if (!is_current)
        notify_attributes(mount, inode);
    pthread_mutex_unlock(&outdating);
}

static void on_node_changed(void *context, struct node *node, bool was_written)
{
    struct mount *mount = context;
    struct inode *inode = inode_of(node);

    if (mount->skips_opens) {
        if (was_written || S_ISDIR(node_type(node)))
            unopened_drop(mount, inode);
        notify_attributes(mount, inode);
        return;
    }
    mount_lock(mount);
    inode->changes_heard++;
    if (was_written && mount->has_writeback_cache && inode->lookups)
        inode->size_is_withheld = true; /* see generation_for */
    if (was_written && (inode->front.stamp || inode->front.data_generation))
        front_invalidate(inode);
    struct open_file *file = inode->opens;
    if (file)
        file->refs++;
    mount_unlock(mount);

    if (file) { /* otherwise its pages are checked when it is next opened */
        if (open_file_revalidate(file))
            open_file_poll_soon(file); /* the drop may wait, and other files' changes must not */
        open_file_put(file);
    }
    mount_lock(mount);
    bool is_kept = (inode->lookups || inode == mount->root) && !inode->mode_is_news;
    inode->mode_asker = NO_ASKER; /* an answer from before this change may be on its way */
    mount_unlock(mount);
    if (is_kept && S_ISDIR(node_type(node)))
        notify_drop_pages(mount, &(struct front_range){inode}); /* its listing */
    else if (is_kept)
        notify_attributes_if_outdated(mount, inode);
}

static void on_name_changed(void *context, struct node *directory, const char *name)
{
    struct mount *mount = context;

    notify_name(mount, directory, name);
    apply_rules_to_name(mount, directory, name, NULL, NULL);
}

static void on_limit_reached(void *context, const char *resource)
{
    static atomic_flag is_logged = ATOMIC_FLAG_INIT;

    if (!atomic_flag_test_and_set(&is_logged))
        log_line(LOG_WARNING,
                 "out of inotify %s, so changes in the source may take up to ttl to show; "
                 "raise fs.inotify.max_user_%s",
                 resource, resource);
}

static void on_chores_due(void *context)
{
    housekeeping_plan_chores();
}

struct tree_observer changes_observer(struct mount *mount)
{
    return (struct tree_observer){
        sizeof(struct inode), mount,         on_name_changed, on_node_changed,
        on_limit_reached,     on_chores_due, prune_on_demand};
}
