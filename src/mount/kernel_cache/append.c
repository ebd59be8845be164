/*
 * An append goes to the file's real end, which the kernel may not know. But the kernel sends all
 * the parts of a long direct write at once, and they overtake each other on their way to us. So a
 * part that seems to come too soon waits for those before it.
 */
#include "mount/kernel_cache/kernel_cache.h"

/* There may be none: one has failed, or the kernel has ignored what we told it of the size. */
#define PATIENCE_NS NS_PER_S

static bool has_earlier_part(const struct append *own)
{
    list_for_each (struct append, other, &own->file->mount->appends, link)
        if (other->file == own->file && other->offset < own->offset)
            return true;
    return false;
}

static bool seems_next(const struct append *own)
{
    uint64_t size = handle_size(own->file->handle);
    uint64_t told_size = own->file->inode->told_size;

    return own->offset == size || own->offset == told_size ||
           own->offset < min_u64(size, told_size);
}

void append_begin(struct append *own)
{
    struct mount *mount = own->file->mount;
    uint64_t deadline_ns = monotonic_ns() + PATIENCE_NS;

    list_init(&own->link);
    list_move_back(&mount->appends, &own->link);
    for (;;) {
        if (has_earlier_part(own))
            mount_sleep(mount, &mount->appends);
        else if (!seems_next(own) && monotonic_ns() < deadline_ns)
            mount_sleep_until(mount, &mount->appends, deadline_ns);
        else
            return;
    }
}

void append_end(struct append *own, ssize_t written)
{
    struct inode *inode = own->file->inode;

    if (written > 0)
        inode->told_size = max_u64(inode->told_size, own->offset + (uint64_t)written);
    list_remove(&own->link);
    mount_wake(own->file->mount, &own->file->mount->appends);
}
