/* Requests on extended attributes. */
#include <stdlib.h>
#include <string.h>

#include "mount/ops/ops.h"

#define ACL_PREFIX "system.posix_acl_"
#define ACCESS_ACL ACL_PREFIX "access"
#define CAPABILITY "security.capability"

/* Only root may learn of trusted attributes, and the daemon may be root when the caller is not. */
static ssize_t hide_trusted(char *list, size_t len)
{
    char *kept = list;

    for (const char *name = list, *end = list + len; name < end;) {
        size_t size = strlen(name) + 1;
        if (strncmp(name, "trusted.", strlen("trusted.")) != 0)
            kept = (char *)memmove(kept, name, size) + size;
        name += size;
    }
    return kept - list;
}

/* A size of 0 asks only for the length. Frees bytes. */
static void reply_xattr(fuse_req_t request, char *bytes, ssize_t len, size_t size)
{
    if (len < 0 || (size && (size_t)len > size))
        reply_status(request, len < 0 ? len : -ERANGE);
    else if (size)
        fuse_reply_buf(request, bytes, (size_t)len);
    else
        fuse_reply_xattr(request, (size_t)len);
    free(bytes);
}

static void on_getxattr(fuse_req_t request, fuse_ino_t number, const char *name, size_t size)
{
    bool is_acl = strncmp(name, ACL_PREFIX, strlen(ACL_PREFIX)) == 0;

    if (!mount_of(request)->shows_xattrs && !is_acl) {
        reply_status(request, -EOPNOTSUPP);
        return;
    }
    if (is_acl)
        inode_resume_notifications(mount_of(request), inode_at(mount_of(request), number));

    char *value = malloc(size + 1);
    ssize_t len = value ? node_getxattr(node_at(request, number), name, value, size) : -ENOMEM;

    /* The kernel would fail an access with our error, and "cp -a" if only one ACL had it. */
    if (len == -EOPNOTSUPP && is_acl)
        len = -ENODATA;
    reply_xattr(request, value, len, size);
}

static void on_listxattr(fuse_req_t request, fuse_ino_t number, size_t size)
{
    char *list = malloc(XATTR_LIST_MAX);
    ssize_t len = list ? node_listxattr(node_at(request, number), list, XATTR_LIST_MAX) : -ENOMEM;

    if (len > 0 && fuse_req_ctx(request)->uid != 0)
        len = hide_trusted(list, (size_t)len);
    reply_xattr(request, list, len, size);
}

/* The source would do this for the caller, but does not for a daemon that is root. */
static int drop_setgid_of_outsider(fuse_req_t request, struct node *node)
{
    struct node_attributes attrs;

    if (paying_user(request) == NO_USER || node_stat(node, &attrs) ||
        !(attrs.st.st_mode & S_ISGID) || caller_is_in_group(request, attrs.st.st_gid))
        return 0;
    return node_chmod(node, attrs.st.st_mode & (mode_t)~S_ISGID);
}

static void on_setxattr(fuse_req_t request, fuse_ino_t number, const char *name, const char *value,
                        size_t size, int flags)
{
    struct node *node = node_at(request, number);
    int error = node_setxattr(node, name, value, size, flags);

    if (strcmp(name, CAPABILITY) == 0)
        inode_of(node)->lacks_capability = false;
    if (!error && strcmp(name, ACCESS_ACL) == 0) {
        error = drop_setgid_of_outsider(request, node);
        inode_announce_mode(mount_of(request), inode_of(node));
    }
    reply_status(request, error);
}

static void on_removexattr(fuse_req_t request, fuse_ino_t number, const char *name)
{
    reply_status(request, node_setxattr(node_at(request, number), name, NULL, 0, 0));
}

int drop_capability(const struct mount *mount, struct inode *inode)
{
    int error = 0;

    if (inode->lacks_capability || !mount->shows_xattrs)
        return 0;
    inode->lacks_capability = true; /* first, so that one which is set meanwhile is noticed */
    if (node_getxattr(node_of(inode), CAPABILITY, NULL, 0) > 0)
        error = node_setxattr(node_of(inode), CAPABILITY, NULL, 0, 0);
    /* An ordinary user's mount honours none, and the source removes it at write-back. */
    if (!error || error == -EPERM || error == -ENODATA)
        return 0;
    inode->lacks_capability = false;
    return error;
}

void add_xattr_operations(struct fuse_lowlevel_ops *operations)
{
    operations->getxattr = on_getxattr;
    operations->listxattr = on_listxattr;
    operations->setxattr = on_setxattr;
    operations->removexattr = on_removexattr;
}
