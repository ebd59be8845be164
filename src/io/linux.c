/* The real operating system. */
#include "io/system.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/fsuid.h>
#include <sys/ioctl.h>
#include <sys/sysmacros.h>
#include <sys/timerfd.h>
#include <sys/utsname.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "io/fuse_type.h"
#include "io/same_inode.h"

#define RESTARTING(call) errno_result(TEMP_FAILURE_RETRY(call))

#define RELEASE_US 50000 /* a FUSE server hears of a close only afterwards */
#define LOCK_TRIES 20

#define ZFS_SUPER_MAGIC 0x2fc12fc1
#define BCACHEFS_MAGIC 0xca451a4e
#define MOUNT_ID_UNIQUE 0x4000 /* Linux 6.8: STATX_MNT_ID, but never used again */

long errno_result(long result)
{
    return result < 0 ? -errno : result;
}

const char *fd_path(int fd, char path[FD_PATH_BYTES])
{
    /* /proc/self/fd is empty once the main thread has exited. */
    snprintf(path, FD_PATH_BYTES, "/proc/thread-self/fd/%d", fd);
    return path;
}

static struct timespec timespec_of_ns(uint64_t ns)
{
    return (struct timespec){(time_t)(ns / NS_PER_S), (long)(ns % NS_PER_S)};
}

static int linux_open(int dirfd, const char *path, int flags, mode_t mode)
{
    return (int)RESTARTING(openat(dirfd, path, flags | O_CLOEXEC | O_NOCTTY, mode));
}

static int linux_close(int fd)
{
    return close(fd) == 0 || errno == EINTR ? 0 : -errno;
}

static int replace_descriptor(int fd, int other, int flags)
{
    char path[FD_PATH_BYTES];
    int fresh = linux_open(AT_FDCWD, fd_path(other, path), flags, 0);
    if (fresh < 0)
        return fresh;

    int error = (int)RESTARTING(dup3(fresh, fd, O_CLOEXEC));
    close(fresh);
    return error < 0 ? error : 0;
}

/* Direct only afterwards, as at first: a server that hears of it would refuse unaligned writes. */
static int linux_redirect(int fd, int other)
{
    int flags = fcntl(fd, F_GETFL);
    int error = replace_descriptor(fd, other, flags & (O_ACCMODE | O_APPEND | O_NOATIME | O_PATH));

    return !error && (flags & O_DIRECT) ? (int)errno_result(fcntl(fd, F_SETFL, flags)) : error;
}

static int linux_reopen(int fd)
{
    /* The first shows that the last can work, before we let go of the file. */
    int error = replace_descriptor(fd, fd, O_RDWR) ?: replace_descriptor(fd, fd, O_PATH);

    if (!error)
        usleep(RELEASE_US);
    return error ?: replace_descriptor(fd, fd, O_RDWR);
}

int status_at(int dirfd, const char *name, int statx_flags, struct file_status *status)
{
    struct statx x;
    unsigned wanted =
        STATX_BASIC_STATS | STATX_BTIME | STATX_DIOALIGN | STATX_MNT_ID | MOUNT_ID_UNIQUE;
    int flags = statx_flags | AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT;
    int error = (int)RESTARTING(statx(dirfd, name, flags, wanted, &x));
    if (error)
        return error;

    status->st = (struct stat){
        .st_dev = makedev(x.stx_dev_major, x.stx_dev_minor),
        .st_ino = x.stx_ino,
        .st_mode = x.stx_mode,
        .st_nlink = x.stx_nlink,
        .st_uid = x.stx_uid,
        .st_gid = x.stx_gid,
        .st_rdev = makedev(x.stx_rdev_major, x.stx_rdev_minor),
        .st_size = (off_t)x.stx_size,
        .st_blksize = x.stx_blksize,
        .st_blocks = (blkcnt_t)x.stx_blocks,
        .st_atim = {x.stx_atime.tv_sec, x.stx_atime.tv_nsec},
        .st_mtim = {x.stx_mtime.tv_sec, x.stx_mtime.tv_nsec},
        .st_ctim = {x.stx_ctime.tv_sec, x.stx_ctime.tv_nsec},
    };
    status->mount_id = x.stx_mnt_id;
    status->is_mount_root = (x.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0;
    status->birth_ns = 0;
    if (x.stx_mask & STATX_BTIME)
        status->birth_ns = (int64_t)((uint64_t)x.stx_btime.tv_sec * NS_PER_S + x.stx_btime.tv_nsec);
    /* Where the file system does not say, set_direct finds out whether it works at all. */
    status->direct_alignment = 4096;
    if (x.stx_mask & STATX_DIOALIGN)
        status->direct_alignment = x.stx_dio_offset_align > x.stx_dio_mem_align
                                       ? x.stx_dio_offset_align
                                       : x.stx_dio_mem_align;
    return 0;
}

static int linux_status(int fd, struct file_status *status)
{
    int error = status_at(fd, "", AT_STATX_FORCE_SYNC, status);

    if (!error && S_ISBLK(status->st.st_mode))
        return (int)errno_result(ioctl(fd, BLKGETSIZE64, &status->st.st_size));
    return error;
}

static bool has_multigrain_timestamps(void)
{
    struct utsname name;
    char *dot;

    if (uname(&name))
        return false;
    long major = strtol(name.release, &dot, 10);
    return major > 6 || (major == 6 && strtol(dot + 1, NULL, 10) >= 13);
}

struct filesystem_traits traits_of_type(uint32_t type)
{
    struct filesystem_traits traits = {.local = true};

    switch (type) {
    case EXT4_SUPER_MAGIC:
    case TMPFS_MAGIC:
        traits.exact_times = has_multigrain_timestamps();
        traits.reservation = RESERVE_HOLES;
        break;
    case XFS_SUPER_MAGIC:
        traits.exact_times = has_multigrain_timestamps();
        traits.reservation = RESERVE_SHARED;
        traits.letter_case = CASE_UNKNOWN;
        break;
    case BTRFS_SUPER_MAGIC: /* it would never again compress a file that had a reservation */
        traits.exact_times = has_multigrain_timestamps();
        break;
    case F2FS_SUPER_MAGIC:
    case BCACHEFS_MAGIC:
    case SQUASHFS_MAGIC:
    case EROFS_SUPER_MAGIC_V1:
    case RAMFS_MAGIC:
        break;
    case ZFS_SUPER_MAGIC:
    case ISOFS_SUPER_MAGIC:
        traits.letter_case = CASE_UNKNOWN;
        break;
    case OVERLAYFS_SUPER_MAGIC:
        traits.has_weak_numbers = true;
        break;
    case MSDOS_SUPER_MAGIC:
    case EXFAT_SUPER_MAGIC:
        traits.has_weak_numbers = true;
        traits.letter_case = CASE_IGNORED;
        traits.lacks_xattrs = true;
        break;
    default:
        traits = (struct filesystem_traits){.is_fuse = type == FUSE_SUPER_MAGIC,
                                            .has_weak_numbers = true,
                                            .letter_case = CASE_UNKNOWN};
    }
    traits.type = type;
    return traits;
}

static int linux_traits(int fd, struct filesystem_traits *traits)
{
    struct statfs fs;
    int error = (int)RESTARTING(fstatfs(fd, &fs));

    if (error)
        return error;
    *traits = traits_of_type((uint32_t)fs.f_type);
    traits->keeps_download = traits->is_fuse && is_on_fuse_type(fd, "fuse.rclone");
    return 0;
}

static int linux_set_direct(int fd, bool direct)
{
    int flags = (fcntl(fd, F_GETFL) & O_APPEND) | (direct ? O_DIRECT : 0);

    /* Only the owner may leave atime alone. */
    if (fcntl(fd, F_SETFL, flags | O_NOATIME) && fcntl(fd, F_SETFL, flags))
        return -errno;
    if (!direct)
        posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM); /* we read ahead, not the kernel */
    return 0;
}

static ssize_t linux_read(int fd, const struct iovec *iov, int count, off_t offset)
{
    return RESTARTING(preadv(fd, iov, count, offset));
}

static ssize_t linux_write(int fd, const struct iovec *iov, int count, off_t offset)
{
    return RESTARTING(pwritev(fd, iov, count, offset));
}

static int linux_push(int fd, off_t offset, off_t len)
{
    unsigned all = SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER;
    return (int)RESTARTING(sync_file_range(fd, offset, len, all));
}

static void linux_uncache(int fd, off_t offset, off_t len)
{
    posix_fadvise(fd, offset, len, POSIX_FADV_DONTNEED);
}

static int linux_publish(int fd)
{
    int copy = (int)errno_result(fcntl(fd, F_DUPFD_CLOEXEC, 0));

    /* Unlike linux_close, this must not take an interrupted flush for a finished one. */
    return copy < 0 ? copy : (int)errno_result(close(copy));
}

static int linux_sync(int fd, bool data_only)
{
    return (int)RESTARTING(data_only ? fdatasync(fd) : fsync(fd));
}

static int linux_truncate(int fd, off_t size)
{
    return (int)RESTARTING(ftruncate(fd, size));
}

static int linux_allocate(int fd, int mode, off_t offset, off_t len)
{
    return (int)RESTARTING(fallocate(fd, mode, offset, len));
}

static off_t linux_seek(int fd, off_t offset, int whence)
{
    return RESTARTING(lseek(fd, offset, whence));
}

static int linux_set_times(int fd, const struct timespec times[2])
{
    return (int)RESTARTING(futimens(fd, times));
}

static uid_t linux_write_as(uid_t user)
{
    return (uid_t)setfsuid(user);
}

static void linux_name(int fd, char *buf, size_t size)
{
    char path[FD_PATH_BYTES];
    ssize_t len = readlink(fd_path(fd, path), buf, size - 1);

    if (len < 0)
        snprintf(buf, size, "descriptor %d", fd);
    else
        buf[len] = '\0';
}

static int linux_make_directory(const char *path, mode_t mode)
{
    return (int)RESTARTING(mkdir(path, mode));
}

static int linux_list(int fd, int (*visit)(void *context, const char *name), void *context)
{
    char path[FD_PATH_BYTES];
    DIR *listing = opendir(fd_path(fd, path));
    int error = 0;

    if (!listing)
        return -errno;
    for (const struct dirent *entry; !error && (entry = readdir(listing));)
        error = visit(context, entry->d_name);
    closedir(listing);
    return error;
}

static int linux_lock(int fd)
{
    int error = (int)RESTARTING(flock(fd, LOCK_EX | LOCK_NB));

    /* A process that has been killed or unmounted takes a moment to end. */
    for (int tries = 1; error == -EWOULDBLOCK && tries < LOCK_TRIES; tries++) {
        usleep(RELEASE_US);
        error = (int)RESTARTING(flock(fd, LOCK_EX | LOCK_NB));
    }
    return error;
}

static uint64_t linux_monotonic_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
}

static struct timespec linux_wall_time(void)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    return now;
}

static int linux_thread_start(pthread_t *thread, const char *name, void *(*run)(void *),
                              void *argument)
{
    pthread_attr_t attributes;
    sigset_t all;
    sigset_t own;

    /*
     * The program's signals must reach the program's threads. The mask is inherited, since newer
     * AddressSanitizers drop one that is given as an attribute.
     */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &own);
    pthread_attr_init(&attributes);
    /* Below a huge page, so that a stack costs only what it touches. */
    pthread_attr_setstacksize(&attributes, (size_t)1536 * 1024);
    int error = pthread_create(thread, &attributes, run, argument);
    pthread_attr_destroy(&attributes);
    pthread_sigmask(SIG_SETMASK, &own, NULL);
    if (!error)
        pthread_setname_np(*thread, name);
    return -error;
}

static void linux_thread_join(pthread_t thread)
{
    pthread_join(thread, NULL);
}

static void linux_thread_detach(pthread_t thread)
{
    pthread_detach(thread);
}

static void linux_wait(pthread_cond_t *cond, pthread_mutex_t *mutex, uint64_t deadline_ns)
{
    struct timespec deadline = timespec_of_ns(deadline_ns);

    if (deadline_ns == NEVER)
        pthread_cond_wait(cond, mutex);
    else
        pthread_cond_clockwait(cond, mutex, CLOCK_MONOTONIC, &deadline);
}

static void linux_wake_one(pthread_cond_t *cond)
{
    pthread_cond_signal(cond);
}

static void linux_wake_all(pthread_cond_t *cond)
{
    pthread_cond_broadcast(cond);
}

static int linux_alarm_open(void)
{
    return (int)errno_result(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC));
}

static void linux_alarm_set(int alarm, uint64_t deadline_ns)
{
    /* A time of zero disarms the timer. */
    struct itimerspec when = {.it_value =
                                  timespec_of_ns(deadline_ns == NEVER ? 0 : deadline_ns | 1)};

    timerfd_settime(alarm, TFD_TIMER_ABSTIME, &when, NULL);
}

static void linux_alarm_wait(int alarm)
{
    uint64_t rings;

    (void)RESTARTING(read(alarm, &rings, sizeof rings));
}

const struct system linux_system = {
    .open = linux_open,
    .close = linux_close,
    .reopen = linux_reopen,
    .redirect = linux_redirect,
    .status = linux_status,
    .traits = linux_traits,
    .handle_hash = file_handle_hash,
    .set_direct = linux_set_direct,
    .read = linux_read,
    .write = linux_write,
    .push = linux_push,
    .uncache = linux_uncache,
    .publish = linux_publish,
    .sync = linux_sync,
    .truncate = linux_truncate,
    .allocate = linux_allocate,
    .seek = linux_seek,
    .set_times = linux_set_times,
    .write_as = linux_write_as,
    .name = linux_name,
    .make_directory = linux_make_directory,
    .list = linux_list,
    .lock = linux_lock,
    .monotonic_ns = linux_monotonic_ns,
    .wall_time = linux_wall_time,
    .thread_start = linux_thread_start,
    .thread_join = linux_thread_join,
    .thread_detach = linux_thread_detach,
    .wait = linux_wait,
    .wake_one = linux_wake_one,
    .wake_all = linux_wake_all,
    .alarm_open = linux_alarm_open,
    .alarm_set = linux_alarm_set,
    .alarm_wait = linux_alarm_wait,
    .has_uring = true,
};
