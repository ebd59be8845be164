/* Requests on attributes. */
#include <fcntl.h>
#include <linux/fs.h>
#include <string.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>

#include "mount/fastmap/fastmap.h"
#include "mount/ops/ops.h"

static struct statx_timestamp timestamp_of(struct timespec time)
{
    return (struct statx_timestamp){time.tv_sec, (uint32_t)time.tv_nsec};
}

struct statx_reply statx_reply_of(const struct node_attributes *attrs, double valid_seconds)
{
    const struct stat *st = &attrs->st;
    uint64_t valid_ns = (uint64_t)(valid_seconds * (double)NS_PER_S);
    uint64_t birth_ns = attrs->birth_ns > 0 ? (uint64_t)attrs->birth_ns : 0;

    return (struct statx_reply){
        .valid_seconds = valid_ns / NS_PER_S,
        .valid_ns = (uint32_t)(valid_ns % NS_PER_S),
        .statx =
            {
                .stx_mask = STATX_BASIC_STATS | (birth_ns ? STATX_BTIME : 0),
                .stx_blksize = (uint32_t)st->st_blksize,
                .stx_nlink = (uint32_t)st->st_nlink,
                .stx_uid = st->st_uid,
                .stx_gid = st->st_gid,
                .stx_mode = (uint16_t)st->st_mode,
                .stx_ino = st->st_ino,
                .stx_size = (uint64_t)st->st_size,
                .stx_blocks = (uint64_t)st->st_blocks,
                .stx_atime = timestamp_of(st->st_atim),
                .stx_btime = {(int64_t)(birth_ns / NS_PER_S), (uint32_t)(birth_ns % NS_PER_S)},
                .stx_ctime = timestamp_of(st->st_ctim),
                .stx_mtime = timestamp_of(st->st_mtim),
                .stx_rdev_major = major(st->st_rdev),
                .stx_rdev_minor = minor(st->st_rdev),
            },
    };
}

static void on_getattr(fuse_req_t request, fuse_ino_t number, struct fuse_file_info *info)
{
    struct mount *mount = mount_of(request);
    struct inode *inode = inode_at(mount, number);
    struct node_attributes attrs;
    int error = node_stat(node_of(inode), &attrs);

    /* A read asks where its file ends. What is cached can be read after the file has gone. */
    if (error == -ESTALE && info && !mount->checks_opens &&
        request_in_service()->kernel_opcode == FUSE_GETATTR) {
        struct stat told = inode_told_attributes(mount, inode);
        notify_attributes(mount, inode); /* or it would drop its pages for the missing times */
        fuse_reply_attr(request, &told, 0);
        return;
    }
    if (error) {
        reply_status(request, error);
        return;
    }
    /* For a change of attributes, the kernel holds the writers still. */
    enum front_check check =
        request_in_service()->kernel_opcode == FUSE_SETATTR ? FRONT_UNCHECKED : FRONT_CHECKED;
    double seconds = inode_prepare_reply(mount, fuse_req_ctx(request)->pid, inode, &attrs, check);
    if (request_in_service()->kernel_opcode == OPCODE_STATX) {
        struct statx_reply reply = statx_reply_of(&attrs, seconds);
        fuse_reply_buf(request, (const char *)&reply, sizeof reply);
    } else {
        fuse_reply_attr(request, &attrs.st, seconds);
    }
}

static int open_by_name(fuse_req_t request, struct inode *inode, struct open_file **file)
{
    struct vmio_file *handle;
    int error = estale_open(request, node_of(inode), O_WRONLY, &handle);

    return error ?: open_file_for_change(mount_of(request), inode, handle, file);
}

static int set_size(fuse_req_t request, struct inode *inode, uint64_t size,
                    const struct fuse_file_info *info)
{
    struct open_file *file = info ? open_file_of(info) : NULL;
    bool is_by_name = !file || !file->access.writable;

    drop_setid_bits(request, inode);
    int error = is_by_name ? open_by_name(request, inode, &file) : 0;
    if (error)
        return error;
    error = file->operations->truncate(file, size);
    if (!error)
        error = open_file_sync_change(file, ALL_PAGES);
    if (is_by_name)
        open_file_put(file);
    return error;
}

static struct timespec time_to_set(int wanted, int set_flag, int now_flag, struct timespec given,
                                   struct timespec now)
{
    if (wanted & now_flag)
        return now;
    return wanted & set_flag ? given : (struct timespec){.tv_nsec = UTIME_OMIT};
}

static int set_times_with(struct node *node, const struct stat *st, int wanted, struct timespec now)
{
    struct timespec times[2] = {
        time_to_set(wanted, FUSE_SET_ATTR_ATIME, FUSE_SET_ATTR_ATIME_NOW, st->st_atim, now),
        time_to_set(wanted, FUSE_SET_ATTR_MTIME, FUSE_SET_ATTR_MTIME_NOW, st->st_mtim, now),
    };

    return node_set_times(node, times);
}

static int set_times(struct node *node, const struct stat *st, int wanted)
{
    /* Writes take their time from our clock, and the kernel's tick may lag behind it. */
    int error = set_times_with(node, st, wanted, linux_system.wall_time());

    return error == -EPERM
               ? set_times_with(node, st, wanted, (struct timespec){.tv_nsec = UTIME_NOW})
               : error;
}

/*
 * chown(-1, -1) arrives with nothing to set, and still moves ctime and clears setuid. The kernel
 * lets anyone's through, as it sends the same before a write, which clears the bits by itself.
 */
static int chown_nothing(fuse_req_t request, struct node *node)
{
    uid_t caller = fuse_req_ctx(request)->uid;
    struct node_attributes attrs;
    int error = node_stat(node, &attrs);

    if (error ||
        ((attrs.st.st_mode & (S_ISUID | S_ISGID)) && caller != 0 && caller != attrs.st.st_uid))
        return error;
    return node_chown(node, (uid_t)-1, (gid_t)-1);
}

static int set_attributes(fuse_req_t request, struct inode *inode, const struct stat *st,
                          int wanted, const struct fuse_file_info *info)
{
    const int times = FUSE_SET_ATTR_ATIME | FUSE_SET_ATTR_MTIME | FUSE_SET_ATTR_ATIME_NOW |
                      FUSE_SET_ATTR_MTIME_NOW;
    struct node *node = node_of(inode);
    int error = 0;

    if ((wanted & ~FUSE_SET_ATTR_CTIME) == 0) {
        if (fastmap_has_writer(mount_of(request), inode)) /* this is all that we hear of a write */
            drop_setid_bits(request, inode);
        return chown_nothing(request, node);
    }
    if (wanted & (FUSE_SET_ATTR_UID | FUSE_SET_ATTR_GID))
        error = node_chown(node, wanted & FUSE_SET_ATTR_UID ? st->st_uid : (uid_t)-1,
                           wanted & FUSE_SET_ATTR_GID ? st->st_gid : (gid_t)-1);
    if (!error && (wanted & FUSE_SET_ATTR_MODE))
        error = node_chmod(node, st->st_mode);
    if (!error && (wanted & FUSE_SET_ATTR_SIZE) &&
        !(error = set_size(request, inode, (uint64_t)st->st_size, info)))
        growth_note(mount_of(request), inode, (uint64_t)st->st_size);
    if (!error && (wanted & times))
        error = set_times(node, st, wanted);
    return error;
}

/*
 * A kernel that gathers writes sends a file's times after each write, link, rename and unlink, and
 * reports a failure at some later close. The source may refuse: an overlay cannot copy up a deleted
 * file, and only its owner may set a file's times. A program's own call never names an open file.
 */
static bool is_needless(fuse_req_t request, struct inode *inode, const struct stat *st, int wanted,
                        bool is_by_writer, int error)
{
    struct node_attributes attrs;

    if (!mount_of(request)->has_writeback_cache ||
        wanted != (FUSE_SET_ATTR_MTIME | FUSE_SET_ATTR_CTIME))
        return false;
    if (is_by_writer && error == -EPERM) /* each write has then moved the time itself */
        return true;
    return node_stat(node_of(inode), &attrs) == 0 &&
           attrs.st.st_mtim.tv_sec == st->st_mtim.tv_sec &&
           attrs.st.st_mtim.tv_nsec == st->st_mtim.tv_nsec;
}

static void on_setattr(fuse_req_t request, fuse_ino_t number, struct stat *st, int wanted,
                       struct fuse_file_info *info)
{
    struct inode *inode = inode_at(mount_of(request), number);
    int error = set_attributes(request, inode, st, wanted, info);

    if (error && !is_needless(request, inode, st, wanted, info != NULL, error))
        reply_status(request, error);
    else
        on_getattr(request, number, info);
}

static void on_statfs(fuse_req_t request, fuse_ino_t number)
{
    struct node *node = node_at(request, number);
    struct statvfs st;
    int error = node_statvfs(node, &st);

    if (error == -ESTALE)
        error = node_statvfs(node_at(request, FUSE_ROOT_ID), &st);
    if (error)
        reply_status(request, error);
    else
        fuse_reply_statfs(request, &st);
}

/* The kernel has checked the caller's right to these four, which it makes for chattr and lsattr. */
static void on_ioctl(fuse_req_t request, fuse_ino_t number, unsigned command, void *address,
                     struct fuse_file_info *info, unsigned flags, const void *in, size_t in_len,
                     size_t out_len)
{
    bool changes = command == FS_IOC_SETFLAGS || command == FS_IOC_FSSETXATTR;
    struct fsxattr value = {0}; /* the flags are an int, as its first field is */

    if ((!changes && command != FS_IOC_GETFLAGS && command != FS_IOC_FSGETXATTR) ||
        in_len > sizeof value || out_len > sizeof value) {
        reply_status(request, -ENOTTY);
        return;
    }
    if (in_len)
        memcpy(&value, in, in_len);
    int error = node_file_attributes(node_at(request, number), command, changes, &value);
    if (!error && changes)
        notify_attributes(mount_of(request), inode_at(mount_of(request), number));
    if (error)
        reply_status(request, error);
    else
        fuse_reply_ioctl(request, 0, &value, out_len);
}

void add_attribute_operations(struct fuse_lowlevel_ops *operations)
{
    operations->getattr = on_getattr;
    operations->setattr = on_setattr;
    operations->statfs = on_statfs;
    operations->ioctl = on_ioctl;
}
