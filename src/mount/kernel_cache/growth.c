/*
 * A file that has grown in the source. The kernel ignores an answer about its size if any
 * notification overtakes that, and then reads only up to the old end. But it cannot ignore a byte
 * that we store at the new end.
 */
#include "mount/mount.h"

#define RELEASE_PATIENCE_NS (100 * NS_PER_MS) /* we hear of a close only afterwards */

void growth_note(struct mount *mount, struct inode *inode, uint64_t size)
{
    cache_lock(mount->cache);
    inode->least_size = max_u64(inode->least_size, size);
    inode->told_size = max_u64(inode->told_size, size);
    cache_unlock(mount->cache);
}

/* One may have stored to that byte through a mapping, without our knowledge. */
static bool await_other_writers(struct cache *cache, const struct open_file *file)
{
    uint64_t deadline_ns = cache->system->monotonic_ns() + RELEASE_PATIENCE_NS;

    while (front_has_writer(file->inode, file) && cache->system->monotonic_ns() < deadline_ns)
        cache_sleep_until(cache, &file->inode->opens, WAIT_LOCK, deadline_ns);
    return !front_has_writer(file->inode, file);
}

void growth_announce(const struct open_file *file)
{
    struct mount *mount = file->mount;
    struct inode *inode = file->inode;
    char byte;

    sleep_lock(mount->cache, &inode->blocks_writers);
    bool has_grown = file_size(file->handle->file) > inode->least_size;
    bool may_store = has_grown && file->handle->readable && !inode->fastmap &&
                     await_other_writers(mount->cache, file);
    uint64_t size = file_size(file->handle->file);
    inode->least_size = size;
    if (may_store && size) {
        cache_unlock(mount->cache);
        if (handle_read(file->handle, &byte, 1, size - 1) == 1)
            notify_store_byte(mount, inode, size - 1, byte);
        cache_lock(mount->cache);
    }
    sleep_unlock(mount->cache, &inode->blocks_writers);
}
