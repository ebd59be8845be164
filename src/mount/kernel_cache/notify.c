/* What the daemon tells the kernel unasked. */
#include <string.h>

#include "mount/kernel_cache/kernel_cache.h"

void notify_attributes(struct mount *mount, struct inode *inode)
{
    fuse_lowlevel_notify_inval_inode(mount->session, number_of(mount, inode), -1, 0);
}

bool notification_begin(struct mount *mount)
{
    mount_lock(mount);
    bool may_send = !mount->is_silent;
    mount->notifications += may_send;
    mount_unlock(mount);
    return may_send;
}

void notification_end(struct mount *mount)
{
    mount_lock(mount);
    if (--mount->notifications == 0 && mount->is_silent)
        mount_wake(mount, &mount->notifications);
    mount_unlock(mount);
}

void notify_stop(struct mount *mount)
{
    mount_lock(mount);
    mount->is_silent = true;
    while (mount->notifications)
        mount_sleep(mount, &mount->notifications);
    mount_unlock(mount);
}

void notify_drop_pages(struct mount *mount, const struct front_range *range)
{
    if (!notification_begin(mount))
        return;
    fuse_lowlevel_notify_inval_inode(mount->session, number_of(mount, range->inode), range->offset,
                                     range->len);
    notification_end(mount);
}

static void expire_entry(struct fuse_session *session, fuse_ino_t parent, const char *name)
{
#if FUSE_VERSION >= FUSE_MAKE_VERSION(3, 16)
    fuse_lowlevel_notify_expire_entry(session, parent, name, strlen(name));
#else
    fuse_lowlevel_notify_expire_entry(session, parent, name, strlen(name), FUSE_LL_EXPIRE_ONLY);
#endif
}

static void invalidate_name(struct mount *mount, fuse_ino_t parent, const char *name,
                            bool only_expires)
{
    if (!notification_begin(mount))
        return;
    if (only_expires)
        expire_entry(mount->session, parent, name);
    else
        fuse_lowlevel_notify_inval_entry(mount->session, parent, name, strlen(name));
    notification_end(mount);
}

void notify_drop_name(struct mount *mount, fuse_ino_t parent, const char *name)
{
    invalidate_name(mount, parent, name, false);
}

/* Expiry only has the kernel ask again. Dropping a name also detaches what is mounted there. */
void notify_name(struct mount *mount, struct node *directory, const char *name)
{
    invalidate_name(mount, number_of(mount, inode_of(directory)), name, mount->can_expire);
}

int notify_store_byte(struct mount *mount, struct inode *inode, uint64_t offset, char byte)
{
    struct fuse_bufvec bytes = FUSE_BUFVEC_INIT(1);

    if (!notification_begin(mount))
        return -ENODEV;
    bytes.buf[0].mem = &byte;
    int error = fuse_lowlevel_notify_store(mount->session, number_of(mount, inode), (off_t)offset,
                                           &bytes, 0);
    notification_end(mount);
    return error;
}
