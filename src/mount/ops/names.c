/* Requests on names. */
#include <fcntl.h>
#include <stdio.h>

#include "mount/fastmap/fastmap.h"
#include "mount/ops/ops.h"
#include "mount/rules/apply.h"

static void reply_entry(fuse_req_t request, const struct fuse_entry_param *entry)
{
    struct mount *mount = mount_of(request);

    /* The reply to an interrupted request is not counted by the kernel. */
    if (fuse_reply_entry(request, entry) && entry->ino)
        inode_forget(mount, inode_at(mount, entry->ino), 1);
}

static void on_lookup(fuse_req_t request, fuse_ino_t parent, const char *name)
{
    struct mount *mount = mount_of(request);
    struct fuse_entry_param entry;

    /* An open must see a new file, and the kernel does not say which lookups are opens. */
    if (mount->coherence == COHERENCE_TTL && mount->checks_opens)
        node_invalidate_absence(node_at(request, parent), name);
    int error = inode_look_up(request, node_at(request, parent), name, true, &entry);
    if (error && error != -ENOENT) {
        reply_status(request, error);
        return;
    }
    if (!error && !S_ISDIR(entry.attr.st_mode))
        note_file_lookup(fuse_req_ctx(request)->pid);
    reply_entry(request, &entry);
}

static void on_forget(fuse_req_t request, fuse_ino_t number, uint64_t lookups)
{
    inode_forget(mount_of(request), inode_at(mount_of(request), number), lookups);
    fuse_reply_none(request);
}

static void on_forget_multi(fuse_req_t request, size_t count, struct fuse_forget_data *forgets)
{
    for (size_t i = 0; i < count; i++)
        inode_forget(mount_of(request), inode_at(mount_of(request), forgets[i].ino),
                     forgets[i].nlookup);
    fuse_reply_none(request);
}

static int sync_if_asked(fuse_req_t request, fuse_ino_t directory)
{
    return mount_of(request)->syncs_directories
               ? node_sync_directory(node_at(request, directory), false)
               : 0;
}

static void reply_made(fuse_req_t request, int error, fuse_ino_t parent, const char *name,
                       const struct fuse_entry_param *entry)
{
    if (error) {
        reply_status(request, error);
        return;
    }
    apply_rules_to_name(mount_of(request), node_at(request, parent), name, NULL, NULL);
    reply_entry(request, entry);
}

static int enter_new_name(fuse_req_t request, fuse_ino_t parent, const char *name,
                          struct fuse_entry_param *entry)
{
    return sync_if_asked(request, parent)
               ?: inode_look_up(request, node_at(request, parent), name, true, entry);
}

static void make(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode, dev_t device,
                 const char *target)
{
    struct fuse_entry_param entry;

    become_caller(request);
    int error = tree_make(node_at(request, parent), name, mode, device, target);
    if (!error)
        error = enter_new_name(request, parent, name, &entry);
    become_self(mount_of(request));
    reply_made(request, error, parent, name, &entry);
}

static void on_mknod(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode,
                     dev_t device)
{
    make(request, parent, name, mode, device, NULL);
}

static void on_mkdir(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode)
{
    make(request, parent, name, S_IFDIR | (mode & ALLPERMS), 0, NULL);
}

static void on_symlink(fuse_req_t request, const char *target, fuse_ino_t parent, const char *name)
{
    make(request, parent, name, S_IFLNK, 0, target);
}

static void on_link(fuse_req_t request, fuse_ino_t number, fuse_ino_t parent, const char *name)
{
    struct fuse_entry_param entry;
    int error = tree_link(node_at(request, number), node_at(request, parent), name);

    if (!error)
        error = enter_new_name(request, parent, name, &entry);
    if (!error && entry.ino != number) /* the source shows the new name as another inode */
        notify_attributes(mount_of(request), inode_at(mount_of(request), number));
    reply_made(request, error, parent, name, &entry);
}

static void on_unlink(fuse_req_t request, fuse_ino_t parent, const char *name)
{
    reply_status(request, tree_remove(node_at(request, parent), name, false)
                              ?: sync_if_asked(request, parent));
}

static void on_rmdir(fuse_req_t request, fuse_ino_t parent, const char *name)
{
    reply_status(request, tree_remove(node_at(request, parent), name, true)
                              ?: sync_if_asked(request, parent));
}

static void on_rename(fuse_req_t request, fuse_ino_t from, const char *from_name, fuse_ino_t to,
                      const char *to_name, unsigned flags)
{
    struct mount *mount = mount_of(request);
    struct node *source = node_at(request, from);
    struct node *target = node_at(request, to);
    bool exchanges = (flags & RENAME_EXCHANGE) != 0;
    int error = fastmap_commit_name(mount, source, from_name);

    if (!error && exchanges)
        error = fastmap_commit_name(mount, target, to_name);
    if (!error)
        error = tree_rename(source, from_name, target, to_name, flags);
    if (!error)
        apply_rules_to_name(mount, target, to_name, source, from_name);
    if (!error && exchanges)
        apply_rules_to_name(mount, source, from_name, target, to_name);
    if (!error)
        error = sync_if_asked(request, to);
    if (!error && from != to)
        error = sync_if_asked(request, from);
    reply_status(request, error);
}

static void on_readlink(fuse_req_t request, fuse_ino_t number)
{
    char target[PATH_MAX];
    ssize_t len = node_readlink(node_at(request, number), target, sizeof target - 1);

    if (len < 0) {
        reply_status(request, len);
        return;
    }
    target[len] = '\0';
    fuse_reply_readlink(request, target);
}

void add_name_operations(struct fuse_lowlevel_ops *operations)
{
    operations->lookup = on_lookup;
    operations->forget = on_forget;
    operations->forget_multi = on_forget_multi;
    operations->mknod = on_mknod;
    operations->mkdir = on_mkdir;
    operations->symlink = on_symlink;
    operations->link = on_link;
    operations->unlink = on_unlink;
    operations->rmdir = on_rmdir;
    operations->rename = on_rename;
    operations->readlink = on_readlink;
}
