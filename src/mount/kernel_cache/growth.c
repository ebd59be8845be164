/*
 * A file that has grown in the source. The kernel ignores an answer about its size if any
 * notification overtakes that, and then reads only up to the old end. But it cannot ignore a byte
 * that we store at the new end.
 */
#include "mount/kernel_cache/kernel_cache.h"

#define RELEASE_PATIENCE_NS (100 * NS_PER_MS) /* we hear of a close only afterwards */

void growth_note(struct mount *mount, struct inode *inode, uint64_t size)
{
    mount_lock(mount);
    inode->least_size = max_u64(inode->least_size, size);
    inode->told_size = max_u64(inode->told_size, size);
    mount_unlock(mount);
}

static bool needs_byte(const struct open_file *file)
{
    return handle_size(file->handle) > file->inode->least_size && file->access.readable &&
           !file->inode->fastmap;
}

static bool other_writers_may_be_closed(const struct open_file *file)
{
    for (const struct open_file *other = file->inode->opens; other; other = other->next)
        if (other != file && other->access.writable && !other->may_be_closed)
            return false;
    return front_has_writer(file->inode, file);
}

/* Without the sleep lock, or the waits of all who open the file would add up. */
static void await_releases(struct mount *mount, const struct open_file *file)
{
    uint64_t deadline_ns = monotonic_ns() + RELEASE_PATIENCE_NS;

    while (needs_byte(file) && other_writers_may_be_closed(file) && monotonic_ns() < deadline_ns)
        mount_sleep_until(mount, &file->inode->opens, deadline_ns);
}

void growth_announce(const struct open_file *file)
{
    struct mount *mount = file->mount;
    struct inode *inode = file->inode;
    char byte;

    await_releases(mount, file);
    mount_sleep_lock(mount, &inode->blocks_writers);
    /* A writer may have stored to that byte through a mapping, without our knowledge. */
    bool may_store = needs_byte(file) && !front_has_writer(inode, file);
    uint64_t size = handle_size(file->handle);
    inode->least_size = size;
    if (may_store && size) {
        mount_unlock(mount);
        if (handle_read(file->handle, &byte, 1, size - 1) == 1)
            notify_store_byte(mount, inode, size - 1, byte);
        mount_lock(mount);
    }
    mount_sleep_unlock(mount, &inode->blocks_writers);
}
