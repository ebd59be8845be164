/*
 * Everything that the data engine asks of the operating system: the backing files, the clock and
 * threads. Tests put a simulated disk and a seeded scheduler here, under the real engine.
 *
 * Calls return 0, a count or a descriptor, or a negative errno. None gives -EINTR.
 */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>
#include <sys/types.h>
#include <sys/uio.h>

#define NS_PER_MS UINT64_C(1000000)
#define NS_PER_S UINT64_C(1000000000)
#define NEVER UINT64_MAX
#define NO_USER ((uid_t)-1)

struct file_status {
    struct stat st;            /* st_size is a block device's size too */
    uint32_t direct_alignment; /* what direct I/O needs of offsets and memory; 0 if unsupported */
    int64_t birth_ns;          /* 0 if unknown */
    uint64_t mount_id;
    bool is_mount_root;
};

/* How a file system can be made to promise room for data that is written later. */
enum reservation {
    RESERVE_NEVER,
    RESERVE_HOLES,  /* it overwrites in place, so only holes need room */
    RESERVE_SHARED, /* so do blocks that are shared with another file */
};

enum letter_case {
    CASE_BY_DIRECTORY, /* it matters, unless the directory has FS_CASEFOLD_FL */
    CASE_UNKNOWN,
    CASE_MATTERS,
    CASE_IGNORED,
};

struct filesystem_traits {
    bool local;       /* notification reports every change */
    bool exact_times; /* a change after a stat always gets a new timestamp */
    bool is_fuse;
    bool keeps_download;   /* for each open file, and starts it again when a read is out of order */
    bool has_weak_numbers; /* two files may share an inode number, and a file's may change */
    bool lacks_xattrs;     /* though it lists none without complaint */
    enum reservation reservation;
    enum letter_case letter_case;
    uint32_t type; /* statfs's */
};

struct system {
    /* Backing files. These may block, so they are called without the cache's lock. */
    int (*open)(int dirfd, const char *path, int flags, mode_t mode);
    int (*close)(int fd);
    /* Closes the file, and opens it again for reading and writing, under the same descriptor. */
    int (*reopen)(int fd);
    /* Makes fd a descriptor of the file behind other, with the flags that it has now. */
    int (*redirect)(int fd, int other);
    int (*status)(int fd, struct file_status *status);
    int (*traits)(int fd, struct filesystem_traits *traits);
    /* See file_handle_hash. Never blocks. */
    uint64_t (*handle_hash)(int fd);
    int (*set_direct)(int fd, bool direct);
    ssize_t (*read)(int fd, const struct iovec *iov, int count, off_t offset);
    ssize_t (*write)(int fd, const struct iovec *iov, int count, off_t offset);
    /* Sends buffered writes to the device and waits for them. It makes nothing durable. */
    int (*push)(int fd, off_t offset, off_t len);
    /* Drops the kernel's clean copy of a range. */
    void (*uncache)(int fd, off_t offset, off_t len);
    /* Does what a close would, which on a network store shows the data to its other clients. */
    int (*publish)(int fd);
    int (*sync)(int fd, bool data_only);
    int (*truncate)(int fd, off_t size);
    int (*allocate)(int fd, int mode, off_t offset, off_t len);
    off_t (*seek)(int fd, off_t offset, int whence);
    int (*set_times)(int fd, const struct timespec times[2]);
    /* Charges this thread's writes to user's quota, and returns the user before. */
    uid_t (*write_as)(uid_t user);
    /* The file's present name, for messages. Never blocks. */
    void (*name)(int fd, char *buf, size_t size);

    /* The tier's directory. */
    int (*make_directory)(const char *path, mode_t mode);
    /* Stops at the first name for which visit returns an error. */
    int (*list)(int fd, int (*visit)(void *context, const char *name), void *context);
    /* Until the descriptor is closed. Gives -EWOULDBLOCK if another keeps the lock. */
    int (*lock)(int fd);

    /* Time. Deadlines are on the monotonic clock. */
    uint64_t (*monotonic_ns)(void);
    struct timespec (*wall_time)(void);

    /* Threads. wait may return early for no reason. */
    int (*thread_start)(pthread_t *thread, const char *name, void *(*run)(void *), void *argument);
    void (*thread_join)(pthread_t thread);
    void (*thread_detach)(pthread_t thread);
    void (*wait)(pthread_cond_t *cond, pthread_mutex_t *mutex, uint64_t deadline_ns);
    void (*wake_one)(pthread_cond_t *cond);
    void (*wake_all)(pthread_cond_t *cond);

    /*
     * An alarm's deadline can be moved without waking the thread that waits for it. It rings
     * once per alarm_set, even if nobody waits yet. alarm_set never blocks; close frees the alarm.
     */
    int (*alarm_open)(void);
    void (*alarm_set)(int alarm, uint64_t deadline_ns);
    void (*alarm_wait)(int alarm);

    bool has_uring; /* whether descriptors are the kernel's, so that io_uring can serve them */
};

extern const struct system linux_system;

struct filesystem_traits traits_of_type(uint32_t type);

#define FD_PATH_BYTES 32

/* Writes the path through which the kernel reaches the file behind fd. */
const char *fd_path(int fd, char path[FD_PATH_BYTES]);

/* A stat of a name, or of dirfd itself if it is "". It follows no link, and mounts nothing. */
int status_at(int dirfd, const char *name, int statx_flags, struct file_status *status);

/* Turns a system call's -1 into a negative errno. */
long errno_result(long result);
