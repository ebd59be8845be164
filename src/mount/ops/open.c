/* Requests that open and close files. */
#include <fcntl.h>

#include "mount/ops/ops.h"
#include "mount/rules/apply.h"

/* The sync flags are obeyed here, since the kernel sends an fsync for most writes by itself. */
#define PASSED_FLAGS (O_ACCMODE | O_TRUNC | O_APPEND | O_CREAT | O_EXCL)

/* Linux takes O_ACCMODE as a mode that needs both rights, and then refuses reads and writes. */
static int passed_flags(int flags)
{
    return flags & PASSED_FLAGS & ((flags & O_ACCMODE) == O_ACCMODE ? ~O_WRONLY : ~0);
}

static void on_open(fuse_req_t request, fuse_ino_t number, struct fuse_file_info *info)
{
    struct mount *mount = mount_of(request);
    struct inode *inode = inode_at(mount, number);
    bool truncates = (info->flags & O_TRUNC) != 0;
    uint32_t changes_heard = inode->changes_heard;
    struct vmio_file *handle;

    if (quiesce_serve_open(request))
        return;
    inode->lacks_capability = false;
    int error = inode_confirm_rights(request, inode);
    if (!error)
        error = estale_open(request, node_of(inode), passed_flags(info->flags), &handle);
    if (!error)
        error = open_file_for_kernel(mount, inode, handle, info->flags, info);
    if (!error && truncates && mount->is_synchronous &&
        (error = open_file_sync_change(open_file_of(info), ALL_PAGES))) {
        session_pass_through(0);
        open_file_put(open_file_of(info));
    }
    if (error) {
        reply_status(request, error);
        return;
    }
    if (inode->changes_heard != changes_heard) /* perhaps after our stat, and before enlist */
        open_file_poll_soon(open_file_of(info));
    if (truncates)
        drop_setid_bits(request, inode);
    if (fuse_reply_open(request, info))
        open_file_put(open_file_of(info));
}

/* Both give a handle and an entry that is counted, or else neither. */
static int create_named(fuse_req_t request, struct node *parent, struct open_request wanted,
                        struct vmio_file **handle, struct fuse_entry_param *entry)
{
    struct mount *mount = mount_of(request);
    bool is_exclusive = (wanted.flags & O_EXCL) != 0;

    wanted.flags |= O_CREAT | O_EXCL;
    int error = tree_open_file(parent, wanted, handle);
    /* Someone has just made it in the source. The kernel must look again, and check the rights. */
    if (error)
        return error == -EEXIST && !is_exclusive ? -ESTALE : error;

    if (mount->syncs_directories)
        error = node_sync_directory(parent, false);
    if (!error && !(error = inode_look_up(request, parent, wanted.path, true, entry))) {
        error = node_has_handle(node_of(inode_at(mount, entry->ino)), *handle) ? 0 : -ESTALE;
        if (error)
            inode_forget(mount, inode_at(mount, entry->ino), 1);
    }
    if (error)
        handle_close(*handle, false);
    return error;
}

/* The node is kept open too. */
static int create_anonymous(fuse_req_t request, struct node *parent, struct open_request wanted,
                            struct vmio_file **handle, struct fuse_entry_param *entry)
{
    struct mount *mount = mount_of(request);
    struct node_attributes attrs;
    struct node *node;

    wanted.flags &= O_ACCMODE | O_APPEND | O_EXCL;
    int error = tree_open_anonymous(parent, wanted, &node, handle);
    if (error)
        return error;
    if (!(error = node_stat(node, &attrs))) {
        attrs.st.st_nlink = 1; /* the kernel takes one off, as for a name that it removes */
        attrs.valid_ns = 0;
        inode_enter(mount, fuse_req_ctx(request)->pid, inode_of(node), &attrs, FRONT_UNCHECKED,
                    entry);
        return 0;
    }
    node_allow_close(node);
    node_release(node);
    handle_close(*handle, false);
    return error;
}

static void on_create(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode,
                      struct fuse_file_info *info)
{
    struct mount *mount = mount_of(request);
    struct open_request wanted = {.path = name,
                                  .flags = passed_flags(info->flags),
                                  .mode = mode,
                                  .user = paying_user(request)};
    bool is_anonymous = request_in_service()->kernel_opcode == OPCODE_TMPFILE;
    struct fuse_entry_param entry;
    struct vmio_file *handle;

    if ((info->flags & O_ACCMODE) == O_RDONLY)
        wanted.flags &= ~O_TRUNC;
    become_caller(request);
    int error = (is_anonymous ? create_anonymous : create_named)(request, node_at(request, parent),
                                                                 wanted, &handle, &entry);
    become_self(mount);
    if (error) {
        reply_status(request, error);
        return;
    }

    struct inode *inode = inode_at(mount, entry.ino);
    inode->lacks_capability = true;
    error = open_file_for_kernel(mount, inode, handle, (info->flags & ~O_TRUNC) | O_CREAT, info);
    if (is_anonymous)
        node_allow_close(node_of(inode));
    if (error)
        reply_status(request, error);
    else if ((error = fuse_reply_create(request, &entry, info)))
        open_file_put(open_file_of(info));
    if (error)
        inode_forget(mount, inode, 1);
}

static void on_flush(fuse_req_t request, fuse_ino_t number, struct fuse_file_info *info)
{
    struct open_file *file = open_file_of(info);

    if (!file || !file->access.writable) {
        reply_status(request, 0);
        return;
    }
    file->may_be_closed = true;
    reply_status(request, file->operations->flush(file));
}

static void on_release(fuse_req_t request, fuse_ino_t number, struct fuse_file_info *info)
{
    struct open_file *file = open_file_of(info);

    /* First, since the close may wait for the source, and reads queue behind a release. */
    reply_status(request, 0);
    if (!file)
        return;
    if (file->access.writable && (file->rule_flags & RULE_PIN)) /* its tail may have moved */
        apply_rules_to_open_file(file->mount, file);
    open_file_put(file);
}

void add_open_operations(struct fuse_lowlevel_ops *operations)
{
    operations->open = on_open;
    operations->create = on_create;
    operations->flush = on_flush;
    operations->release = on_release;
}
