/*
 * The front copy of a mount whose opens do not reach us, so that no open can check it.
 *
 * An inode's served_version names what the kernel may have: a file's stamp, or the expired_at of a
 * directory. The kernel asks for expired attributes before it reads or lists, and the copy is
 * dropped if our answer is of another version. A read that finds another version by itself comes
 * too late for that, since its reader may have had the old pages: see meta/lazy_open.c.
 */
#include "mount/kernel_cache/kernel_cache.h"

void unopened_drop(struct mount *mount, struct inode *inode)
{
    implicit_close(mount, inode);
    mount_lock(mount);
    bool had_pages = inode->has_pages;
    inode->has_pages = false;
    mount_unlock(mount);
    if (had_pages)
        notify_drop_pages(mount, &(struct front_range){inode});
}

void unopened_admit_attributes(struct mount *mount, struct inode *inode,
                               const struct node_attributes *attrs)
{
    bool is_file = S_ISREG(attrs->st.st_mode);
    uint64_t version = is_file ? stamp_of(&attrs->st) : node_state(node_of(inode)).expired_at;

    /* Times that were too recent to trust may hide a second change. */
    bool is_doubtful = is_file && !inode->front.stamp && attrs->valid_ns != NEVER;
    bool is_outdated =
        (inode->has_pages || inode->opens) && (version != inode->served_version || is_doubtful);
    inode->served_version = version;
    if (!is_outdated)
        return;
    mount_unlock(mount);
    unopened_drop(mount, inode);
    mount_lock(mount);
}

void unopened_admit_listing(struct mount *mount, struct inode *inode)
{
    uint64_t version = node_state(node_of(inode)).expired_at;

    mount_lock(mount);
    if (!inode->has_pages)
        inode->served_version = version;
    inode->has_pages = true;
    mount_unlock(mount);
}

/* Under exclusive the change time does not count, as in node_open_unchanged. */
static bool source_has_version(const struct open_file *file, uint64_t stamp)
{
    struct node *node = node_of(file->inode);
    struct node_attributes known;
    struct stat st;

    if (node_has_stamp(node, file->handle, stamp))
        return true;
    if (file->mount->coherence != COHERENCE_EXCLUSIVE || node_stat(node, &known) ||
        handle_stat(file->handle, &st))
        return false;
    st.st_ctim = known.st.st_ctim;
    return stamp_of(&st) == stamp;
}

int unopened_admit_read(const struct open_file *file, bool has_fetched)
{
    struct mount *mount = file->mount;
    struct inode *inode = file->inode;
    struct file_version version = handle_version(file->handle);
    /* The descriptor may be older than the reader's open. */
    bool is_fit = !has_fetched || source_has_version(file, version.seen_stamp);

    mount_lock(mount);
    bool is_news = version.seen_stamp != inode->served_version;
    if (is_news)
        is_fit &= !inode->has_pages && inode->told_size == handle_size(file->handle);
    if (is_fit) {
        inode->served_version = version.seen_stamp;
        inode->front = contents_of(version);
        inode->has_pages = true;
    }
    mount_unlock(mount);

    if (!is_fit) {
        node_supersede(node_of(inode));
        return -ESTALE;
    }
    if (is_news) {
        node_invalidate(node_of(inode));
        notify_attributes(mount, inode);
    }
    return 0;
}
