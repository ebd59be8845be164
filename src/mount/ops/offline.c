/*
 * Answers from memory alone, while the source is stopped or dead. They keep open files usable, and
 * let unwritten data be copied out. The kernel may keep none of them.
 */
#include <fcntl.h>
#include <string.h>

#include "mount/ops/ops.h"

#define CAPABILITY_XATTR "security.capability"
#define ACCESS_ACL_XATTR "system.posix_acl_access"

/* Gives a reference, or NULL. */
static struct node *child_of(struct mount *mount, const struct request *request)
{
    return node_find_unwritten(node_of(inode_at(mount, request->inodes[0])), request->name);
}

bool offline_can_answer(struct mount *mount, const struct request *request)
{
    const struct fuse_in_header *header = request->header;
    const struct inode *inode = inode_at(mount, header->nodeid);
    struct node *child;

    switch (header->opcode) {
    case FUSE_LOOKUP:
        if ((child = child_of(mount, request)))
            node_release(child);
        return child != NULL;
    case FUSE_GETATTR:
        return (inode->opens && node_state(node_of(inode)).has_descriptor) ||
               node_leads_to_unwritten(node_of(inode));
    case FUSE_GETXATTR:
        if (strcmp(request->xattr, CAPABILITY_XATTR) == 0)
            return inode->opens != NULL;
        return strcmp(request->xattr, ACCESS_ACL_XATTR) == 0 &&
               node_leads_to_unwritten(node_of(inode));
    case FUSE_OPEN: /* another user's rights would have to be confirmed */
        return (request->flags & (O_ACCMODE | O_TRUNC)) == O_RDONLY && !inode->fastmap &&
               !quiesce_has_caller(mount, (pid_t)header->pid) &&
               (header->uid == 0 || header->uid == mount->owner) &&
               node_leads_to_unwritten(node_of(inode));
    default:
        return false;
    }
}

/* Of a directory on the way we may have only the rights, which are all that a path needs. */
static int cached_attributes(struct mount *mount, struct inode *inode,
                             struct node_attributes *attrs)
{
    int error = node_stat_cached(node_of(inode), attrs);

    mount_lock(mount);
    if (error && S_ISDIR(inode->mode)) {
        *attrs = (struct node_attributes){
            {.st_mode = inode->mode, .st_nlink = 1, .st_uid = inode->uid, .st_gid = inode->gid}};
        error = 0;
    }
    mount_unlock(mount);
    return error ? -ENOTCONN : 0;
}

static struct fuse_attr attr_of(const struct stat *st)
{
    return (struct fuse_attr){
        .ino = st->st_ino,
        .size = (uint64_t)st->st_size,
        .blocks = (uint64_t)st->st_blocks,
        .atime = (uint64_t)st->st_atim.tv_sec,
        .mtime = (uint64_t)st->st_mtim.tv_sec,
        .ctime = (uint64_t)st->st_ctim.tv_sec,
        .atimensec = (uint32_t)st->st_atim.tv_nsec,
        .mtimensec = (uint32_t)st->st_mtim.tv_nsec,
        .ctimensec = (uint32_t)st->st_ctim.tv_nsec,
        .mode = st->st_mode,
        .nlink = (uint32_t)st->st_nlink,
        .uid = st->st_uid,
        .gid = st->st_gid,
        .blksize = (uint32_t)st->st_blksize,
    };
}

static int answer_lookup(struct mount *mount, const struct request *request)
{
    const struct fuse_in_header *header = request->header;
    struct node *child = child_of(mount, request);
    struct fuse_entry_param entry;
    struct node_attributes attrs;
    if (!child)
        return -ENOTCONN;

    struct inode *inode = inode_of(child);
    int error = cached_attributes(mount, inode, &attrs);
    if (error) {
        node_release(child);
        return error;
    }
    inode_enter(mount, (pid_t)header->pid, inode, &attrs, FRONT_UNCHECKED, &entry);
    struct fuse_entry_out out = {entry.ino, entry.generation, .attr = attr_of(&entry.attr)};
    if (session_reply(mount, header->unique, 0, &out, sizeof out))
        inode_forget(mount, inode, 1);
    return 0;
}

static int answer_getattr(struct mount *mount, const struct fuse_in_header *header, uint32_t opcode)
{
    struct inode *inode = inode_at(mount, header->nodeid);
    struct node_attributes attrs;
    int error = cached_attributes(mount, inode, &attrs);
    if (error)
        return error;

    inode_prepare_reply(mount, (pid_t)header->pid, inode, &attrs, FRONT_UNCHECKED);
    struct fuse_attr_out attr = {.attr = attr_of(&attrs.st)};
    struct statx_reply statx = statx_reply_of(&attrs, 0);
    if (opcode == OPCODE_STATX)
        session_reply(mount, header->unique, 0, &statx, sizeof statx);
    else
        session_reply(mount, header->unique, 0, &attr, sizeof attr);
    return 0;
}

static int answer_open(struct mount *mount, const struct fuse_in_header *header)
{
    struct open_file *file;

    if (open_file_offline(mount, inode_at(mount, header->nodeid), &file))
        return -ENOTCONN;
    struct fuse_open_out out = {(uintptr_t)file,
                                FOPEN_DIRECT_IO | FOPEN_KEEP_CACHE | FOPEN_NOFLUSH};
    if (session_reply(mount, header->unique, 0, &out, sizeof out))
        open_file_put(file);
    return 0;
}

void offline_answer(struct mount *mount, const struct request *request)
{
    const struct fuse_in_header *header = request->header;
    int error;

    if (header->opcode == FUSE_LOOKUP)
        error = answer_lookup(mount, request);
    else if (header->opcode == FUSE_GETATTR)
        error = answer_getattr(mount, header, request->kernel_opcode);
    else if (header->opcode == FUSE_OPEN)
        error = answer_open(mount, header);
    else /* The source drops capabilities at a write by itself. An unknown ACL admits only root. */
        error = strcmp(request->xattr, CAPABILITY_XATTR) == 0 ? -ENODATA : -EACCES;
    if (error)
        session_reply(mount, header->unique, error, NULL, 0);
}
