#include "mount/open_file/open_file.h"

#include <fcntl.h>
#include <stdlib.h>

#include "mount/daemon/daemon.h"
#include "mount/fastmap/fastmap.h"
#include "mount/fuse/fuse.h"
#include "mount/kernel_cache/kernel_cache.h"
#include "mount/rules/apply.h"

uint64_t open_file_stamp(const struct open_file *file)
{
    struct file_version version = handle_version(file->handle);

    return file->mount->checks_opens || file->access.writable ? version.stamp : version.seen_stamp;
}

/* Returns whether the kernel's attributes of the file are outdated. */
static bool enlist(struct mount *mount, struct open_file *file)
{
    struct inode *inode = file->inode;

    node_retain(node_of(inode));
    node_keep_open(node_of(inode), file->handle);
    mount_lock(mount);
    if (file->access.writable)
        mount_sleep_lock(mount, &inode->blocks_writers);
    file->next = inode->opens;
    inode->opens = file;
    if (file->access.writable)
        mount_sleep_unlock(mount, &inode->blocks_writers);
    list_init(&file->link);
    list_move_back(&mount->opens, &file->link);
    if (mount->next_poll_ns == NEVER && !mount->skips_opens &&
        (mount->coherence == COHERENCE_WATCH || !node_state(node_of(inode)).is_watched))
        housekeeping_wake();
    if (file->access.writable && mount->can_reconnect)
        housekeeping_plan_chores();

    bool is_outdated = (!file->access.is_exclusive || mount->coherence != COHERENCE_EXCLUSIVE) &&
                       inode->attribute_stamp != open_file_stamp(file);
    is_outdated |= inode->shows_no_blocks && front_may_be_dirty(inode);
    mount_unlock(mount);
    return is_outdated;
}

/* Whether its reads and writes must go round the kernel's pages. */
static bool must_be_direct(struct mount *mount, const struct inode *inode,
                           struct handle_access access)
{
    /* The kernel's write-back cache sends whole pages, at any place. */
    return !mount->has_front || node_state(node_of(inode)).is_mirror ||
           (mount->has_writeback_cache && access.writable &&
            !(access.is_exclusive && access.can_write_back));
}

/*
 * The kernel's pages would cost a new file a second copy, a question about its capabilities, and a
 * further request for each write that begins within a page. Its writer cannot read them anyway.
 */
static bool is_better_direct(const struct mount *mount, int flags)
{
    return (flags & (O_CREAT | O_ACCMODE)) == (O_CREAT | O_WRONLY) && !mount->has_writeback_cache;
}

/* An append has its place already, which another's append in the source would take too. */
static bool must_write_on_close(struct mount *mount, struct handle_access access, int flags)
{
    return access.writable &&
           ((flags & O_TRUNC) || ((flags & O_APPEND) && !access.is_exclusive) ||
            mount->coherence == COHERENCE_TTL || engine_get(mount->engine, OPTION_WRITE_ON_CLOSE));
}

/* Takes the handle over. Returns NULL if there is no memory. */
static struct open_file *make_file(struct mount *mount, struct inode *inode,
                                   struct vmio_file *handle, int flags, bool is_direct)
{
    struct open_file *file = malloc(sizeof *file);
    if (!file) {
        handle_close(handle, false);
        return NULL;
    }
    *file = (struct open_file){
        .mount = mount,
        .inode = inode,
        .handle = handle,
        .access = handle_access(handle),
        .operations = &ordinary_operations,
        .sync_flags = mount->is_synchronous ? O_SYNC : flags & O_SYNC,
        .writes_on_close = must_write_on_close(mount, handle_access(handle), flags),
        .is_direct = is_direct,
        .refs = 1,
        .stream_mutex = PTHREAD_MUTEX_INITIALIZER,
    };
    list_init(&file->kept_link);
    return file;
}

int open_file_for_kernel(struct mount *mount, struct inode *inode, struct vmio_file *handle,
                         int flags, struct fuse_file_info *info)
{
    bool is_direct =
        is_better_direct(mount, flags) || must_be_direct(mount, inode, handle_access(handle));
    struct open_file *file = make_file(mount, inode, handle, flags, is_direct);
    bool truncates = (flags & O_TRUNC) != 0;
    if (!file)
        return -ENOMEM;

    bool is_outdated = enlist(mount, file);
    bool is_fit = front_prepare_open(file, truncates);
    if (is_outdated)
        changes_found_at_open(mount, file);
    apply_rules_to_open_file(mount, file);
    int backing_id = fastmap_open(mount, file, truncates);
    session_pass_through(backing_id);

    mount_lock(mount);
    /* We hear of no write that passes through, so we could not sync it. */
    file->is_direct =
        backing_id ? file->access.writable && file->sync_flags : file->is_direct || !is_fit;
    mount_unlock(mount);
    info->keep_cache = !backing_id;
    info->fh = (uintptr_t)file;
    info->direct_io = file->is_direct;
    info->noflush = !file->access.writable;
    return 0;
}

int open_file_for_change(struct mount *mount, struct inode *inode, struct vmio_file *handle,
                         struct open_file **file)
{
    if (!(*file = make_file(mount, inode, handle, 0, true)))
        return -ENOMEM;
    (*file)->writes_on_close = false;
    (*file)->may_be_closed = true;
    enlist(mount, *file);
    fastmap_join(*file);
    return 0;
}

int open_file_offline(struct mount *mount, struct inode *inode, struct open_file **file)
{
    struct vmio_file *handle;
    int error = node_open_cached(node_of(inode), &handle);

    if (error || !(*file = make_file(mount, inode, handle, 0, true)))
        return error ?: -ENOMEM;
    (*file)->is_ordinary = true;
    enlist(mount, *file);
    return 0;
}

int open_file_for_reads(struct mount *mount, struct inode *inode, uid_t user,
                        struct open_file **file)
{
    struct vmio_file *handle;
    int error =
        node_open_for_reading(node_of(inode), front_held_stamp(mount, inode), user, &handle);

    if (error || !(*file = make_file(mount, inode, handle, 0, false)))
        return error ?: -ENOMEM;
    (*file)->is_ordinary = true;
    enlist(mount, *file);
    apply_rules_to_open_file(mount, *file);
    return 0;
}

int open_file_sync_change(struct open_file *file, struct page_range range)
{
    return file->sync_flags ? file->operations->sync(file, range, file->sync_flags != O_SYNC) : 0;
}

void open_file_put(struct open_file *file)
{
    struct mount *mount = file->mount;
    struct inode *inode = file->inode;

    mount_lock(mount);
    bool is_last = --file->refs == 0;
    if (is_last) {
        struct open_file **link = &inode->opens;
        while (*link != file)
            link = &(*link)->next;
        *link = file->next;
        mount_wake(mount, &inode->opens);
        list_remove(&file->link);
    }
    mount_unlock(mount);
    if (is_last) {
        node_allow_close(node_of(inode));
        node_release(node_of(inode));
        handle_close(file->handle, file->writes_on_close); /* a mapping may write after the flush */
        free(file);
    }
}

void for_each_open_file(struct mount *mount, bool (*is_wanted)(const struct open_file *),
                        void (*visit)(struct open_file *))
{
    struct open_file *visited = NULL; /* its reference keeps our place in the list */

    mount_lock(mount);
    for (struct list *link = mount->opens.prev; link != &mount->opens; link = link->prev) {
        struct open_file *file = CONTAINER_OF(link, struct open_file, link);
        if (!is_wanted(file))
            continue;
        file->refs++;
        mount_unlock(mount);
        if (visited)
            open_file_put(visited);
        visited = file;
        visit(file);
        mount_lock(mount);
    }
    mount_unlock(mount);
    if (visited)
        open_file_put(visited);
}
