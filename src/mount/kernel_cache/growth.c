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

/* One may have stored to that byte through a mapping, without our knowledge. */
static bool await_other_writers(struct mount *mount, const struct open_file *file)
{
    uint64_t deadline_ns = monotonic_ns() + RELEASE_PATIENCE_NS;

    while (front_has_writer(file->inode, file) && monotonic_ns() < deadline_ns)
        mount_sleep_until(mount, &file->inode->opens, deadline_ns);
    return !front_has_writer(file->inode, file);
}

void growth_announce(const struct open_file *file)
{
    struct mount *mount = file->mount;
    struct inode *inode = file->inode;
    char byte;

    mount_sleep_lock(mount, &inode->blocks_writers);
    bool has_grown = handle_size(file->handle) > inode->least_size;
    bool may_store =
        has_grown && file->access.readable && !inode->fastmap && await_other_writers(mount, file);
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
