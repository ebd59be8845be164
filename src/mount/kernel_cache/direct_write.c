/*
 * A write that goes round the kernel's pages, while it has some of them. From Linux 6.6 on it drops
 * them before it sends the write, but a mapping may load them again and store to them, and their
 * write-back would then undo the write. So they are dropped before it is answered, and until then
 * its bytes are laid over whatever the kernel writes back.
 */
#include <string.h>

#include "mount/kernel_cache/kernel_cache.h"

/* On its thread's stack, and in its inode's list, oldest first. */
struct direct_write {
    struct direct_write *next;
    const char *bytes;
    uint64_t offset, end;
};

static struct direct_write **link_to(struct inode *inode, const struct direct_write *write)
{
    struct direct_write **link = &inode->direct_writes;

    while (*link != write)
        link = &(*link)->next;
    return link;
}

ssize_t write_direct(struct open_file *file, const struct iovec *bytes, uint64_t *offset,
                     bool appends)
{
    struct mount *mount = file->mount;
    struct inode *inode = file->inode;
    struct append append = {file, *offset};
    bool keeps_order = appends && file->is_ordinary;

    mount_lock(mount);
    if (keeps_order)
        append_begin(&append);
    mount_sleep_lock(mount, &inode->writing);
    mount_unlock(mount);
    ssize_t written = file->operations->write(file, bytes, offset, appends);
    struct direct_write own = {NULL, bytes->iov_base, *offset, *offset + (uint64_t)written};
    mount_lock(mount);
    bool has_rival = written > 0 && inode->has_pages && !inode->fastmap;
    if (has_rival)
        *link_to(inode, NULL) = &own;
    mount_sleep_unlock(mount, &inode->writing);
    if (keeps_order)
        append_end(&append, written);
    mount_unlock(mount);
    if (!has_rival)
        return written;

    notify_drop_pages(mount, &(struct front_range){inode, (off_t)own.offset, written});
    mount_lock(mount);
    *link_to(inode, &own) = own.next;
    mount_unlock(mount);
    return written;
}

int write_pages_back(struct open_file *file, const struct iovec *bytes, uint64_t offset)
{
    struct mount *mount = file->mount;
    struct inode *inode = file->inode;

    mount_lock(mount);
    mount_sleep_lock(mount, &inode->writing);
    for (const struct direct_write *write = inode->direct_writes; write; write = write->next) {
        uint64_t start = max_u64(write->offset, offset);
        uint64_t end = min_u64(write->end, offset + bytes->iov_len);
        if (start < end)
            memcpy((char *)bytes->iov_base + (start - offset),
                   write->bytes + (start - write->offset), end - start);
    }
    mount_unlock(mount);
    int error = handle_write_acknowledged(file->handle, bytes, offset);
    mount_lock(mount);
    mount_sleep_unlock(mount, &inode->writing);
    mount_unlock(mount);
    return error;
}
