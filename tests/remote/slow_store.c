/*
 * slow-store DIRECTORY MOUNTPOINT [-o OPTION,...]: a directory as a network store would show it. It
 * stays in the foreground, and takes libfuse's options and these:
 *
 *   delay=MS        is added to every request
 *   coarse          times are whole seconds
 *   no_xattrs
 *   no_ctime        it shows the modification time in its place
 *   folds           all names are taken in lower case
 *   numbers=paths   inode numbers are made from paths
 *   numbers=passing they last only while the kernel remembers the file
 *
 * While DIRECTORY/.stall exists, no request is answered. While .refuse does, closes fail, and
 * so do all later closes and fsyncs of the same descriptors. While .full does, no file can
 * grow past 4 MiB. While .synced does, each directory that is synced adds its path to it.
 */
#define FUSE_USE_VERSION 312

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fuse.h>
#include <limits.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/select.h>
#include <sys/xattr.h>
#include <unistd.h>

#define STALL_POLL_US 10000
#define FULL_BYTES (4 << 20)

enum numbers {
    NUMBERS_OWN,
    NUMBERS_PATHS,
    NUMBERS_PASSING
};

static struct path_settings {
    unsigned delay_ms;
    int is_coarse, lacks_xattrs, lacks_ctime, folds, numbers;
} settings;

static int root;
static _Atomic int has_failed[FD_SETSIZE];

static void wait_for_network(void)
{
    if (settings.delay_ms)
        usleep(settings.delay_ms * 1000);
    while (access(".stall", F_OK) == 0)
        usleep(STALL_POLL_US);
}

#define REQUEST(call) (wait_for_network(), result_of(call))

static int result_of(long result)
{
    return result < 0 ? -errno : (int)result;
}

static const char *relative(const char *path)
{
    static __thread char folded[2][PATH_MAX]; /* a rename has two */
    static __thread int turn;

    if (settings.folds) {
        turn = !turn;
        for (size_t i = 0; (folded[turn][i] = (char)tolower((unsigned char)path[i])); i++)
            ;
        path = folded[turn];
    }
    return path[1] ? path + 1 : ".";
}

static int on_getattr(const char *path, struct stat *st, struct fuse_file_info *file)
{
    int error = REQUEST(file ? fstat((int)file->fh, st) : lstat(relative(path), st));

    if (settings.is_coarse)
        st->st_atim.tv_nsec = st->st_mtim.tv_nsec = st->st_ctim.tv_nsec = 0;
    if (settings.lacks_ctime || settings.numbers == NUMBERS_PATHS)
        st->st_ctim = st->st_mtim; /* as on an object store, so a rename does not show */
    if (settings.numbers == NUMBERS_PATHS) {
        for (st->st_ino = 1; path && *path; path++)
            st->st_ino = st->st_ino * 1000003 + (unsigned char)*path;
    }
    return error;
}

static int on_readlink(const char *path, char *target, size_t size)
{
    int len = REQUEST(readlink(relative(path), target, size - 1));

    target[len < 0 ? 0 : len] = '\0';
    return len < 0 ? len : 0;
}

static int on_mkdir(const char *path, mode_t mode)
{
    return REQUEST(mkdir(relative(path), mode));
}

static int on_unlink(const char *path)
{
    return REQUEST(unlink(relative(path)));
}

static int on_rmdir(const char *path)
{
    return REQUEST(rmdir(relative(path)));
}

static int on_symlink(const char *target, const char *path)
{
    return REQUEST(symlink(target, relative(path)));
}

static int on_rename(const char *from, const char *to, unsigned flags)
{
    return REQUEST(renameat2(AT_FDCWD, relative(from), AT_FDCWD, relative(to), flags));
}

static int on_link(const char *from, const char *to)
{
    return settings.numbers == NUMBERS_OWN ? REQUEST(link(relative(from), relative(to))) : -EPERM;
}

static int on_chmod(const char *path, mode_t mode, struct fuse_file_info *file)
{
    return REQUEST(chmod(relative(path), mode));
}

static int on_chown(const char *path, uid_t user, gid_t group, struct fuse_file_info *file)
{
    return REQUEST(lchown(relative(path), user, group));
}

static int on_truncate(const char *path, off_t size, struct fuse_file_info *file)
{
    return REQUEST(file ? ftruncate((int)file->fh, size) : truncate(relative(path), size));
}

static int on_utimens(const char *path, const struct timespec times[2], struct fuse_file_info *file)
{
    return REQUEST(utimensat(AT_FDCWD, relative(path), times, AT_SYMLINK_NOFOLLOW));
}

static int on_create(const char *path, mode_t mode, struct fuse_file_info *file)
{
    int fd = REQUEST(open(relative(path), file->flags & ~O_DIRECT, mode));

    file->fh = (uint64_t)fd;
    return fd < 0 ? fd : 0;
}

static int on_open(const char *path, struct fuse_file_info *file)
{
    return on_create(path, 0, file);
}

static int on_read(const char *path, char *buf, size_t len, off_t offset,
                   struct fuse_file_info *file)
{
    return REQUEST(pread((int)file->fh, buf, len, offset));
}

static int on_write(const char *path, const char *buf, size_t len, off_t offset,
                    struct fuse_file_info *file)
{
    if (offset + (off_t)len > FULL_BYTES && access(".full", F_OK) == 0)
        return -ENOSPC;
    return REQUEST(pwrite((int)file->fh, buf, len, offset));
}

static int on_flush(const char *path, struct fuse_file_info *file)
{
    if (REQUEST(access(".refuse", F_OK)) == 0)
        has_failed[file->fh % FD_SETSIZE] = 1;
    return has_failed[file->fh % FD_SETSIZE] ? -EDQUOT : 0;
}

static int on_release(const char *path, struct fuse_file_info *file)
{
    has_failed[file->fh % FD_SETSIZE] = 0;
    return REQUEST(close((int)file->fh));
}

static int on_fsync(const char *path, int data_only, struct fuse_file_info *file)
{
    return has_failed[file->fh % FD_SETSIZE] ? -EDQUOT : REQUEST(fdatasync((int)file->fh));
}

static int on_getxattr(const char *path, const char *name, char *value, size_t size)
{
    return settings.lacks_xattrs ? -ENOSYS : REQUEST(lgetxattr(relative(path), name, value, size));
}

static int on_listxattr(const char *path, char *list, size_t size)
{
    return settings.lacks_xattrs ? -ENOSYS : REQUEST(llistxattr(relative(path), list, size));
}

static int on_readdir(const char *path, void *reply, fuse_fill_dir_t add, off_t offset,
                      struct fuse_file_info *file, enum fuse_readdir_flags flags)
{
    wait_for_network();
    DIR *directory = opendir(relative(path));
    if (!directory)
        return -errno;
    for (const struct dirent *entry; (entry = readdir(directory));)
        add(reply, entry->d_name,
            &(struct stat){.st_ino = entry->d_ino, .st_mode = (mode_t)DTTOIF(entry->d_type)}, 0, 0);
    return closedir(directory);
}

static int on_opendir(const char *path, struct fuse_file_info *file)
{
    return REQUEST(access(relative(path), F_OK));
}

static int on_fsyncdir(const char *path, int data_only, struct fuse_file_info *file)
{
    int record = open(".synced", O_WRONLY | O_APPEND);

    if (record >= 0) {
        dprintf(record, "%s\n", path);
        close(record);
    }
    return 0;
}

static void *on_init(struct fuse_conn_info *connection, struct fuse_config *config)
{
    if (fchdir(root)) /* libfuse has just left it */
        _exit(1);
    config->use_ino = settings.numbers != NUMBERS_PASSING;
    /* The kernel's default of 12 would hold parallel readers back. */
    connection->max_background = connection->congestion_threshold = 128;
    connection->want &= ~(unsigned)FUSE_CAP_READDIRPLUS;
    return NULL;
}

int main(int argc, char **argv)
{
    static const struct fuse_opt options[] = {
        {"delay=%u", offsetof(struct path_settings, delay_ms), 0},
        {"coarse", offsetof(struct path_settings, is_coarse), 1},
        {"no_xattrs", offsetof(struct path_settings, lacks_xattrs), 1},
        {"no_ctime", offsetof(struct path_settings, lacks_ctime), 1},
        {"folds", offsetof(struct path_settings, folds), 1},
        {"numbers=paths", offsetof(struct path_settings, numbers), NUMBERS_PATHS},
        {"numbers=passing", offsetof(struct path_settings, numbers), NUMBERS_PASSING},
        FUSE_OPT_END,
    };
    static const struct fuse_operations operations = {
        .init = on_init,
        .getattr = on_getattr,
        .readlink = on_readlink,
        .mkdir = on_mkdir,
        .unlink = on_unlink,
        .rmdir = on_rmdir,
        .symlink = on_symlink,
        .rename = on_rename,
        .link = on_link,
        .chmod = on_chmod,
        .chown = on_chown,
        .truncate = on_truncate,
        .utimens = on_utimens,
        .create = on_create,
        .open = on_open,
        .read = on_read,
        .write = on_write,
        .flush = on_flush,
        .release = on_release,
        .fsync = on_fsync,
        .getxattr = on_getxattr,
        .listxattr = on_listxattr,
        .opendir = on_opendir,
        .readdir = on_readdir,
        .fsyncdir = on_fsyncdir,
    };
    struct fuse_args arguments = FUSE_ARGS_INIT(argc - 1, argv + 1);

    if (argc < 3 || (root = open(argv[1], O_DIRECTORY)) < 0 ||
        fuse_opt_parse(&arguments, &settings, options, NULL) ||
        fuse_opt_add_arg(&arguments, "-f") ||
        fuse_opt_add_arg(&arguments, "-omax_threads=256,max_idle_threads=256")) {
        fputs("usage: slow-store DIRECTORY MOUNTPOINT [-o OPTION,...]\n", stderr);
        return 2;
    }
    int status = fuse_main(arguments.argc, arguments.argv, &operations, NULL);
    fuse_opt_free_args(&arguments);
    return status;
}
