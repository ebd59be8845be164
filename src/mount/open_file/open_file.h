/* A file that the kernel has open, or that the daemon has opened for one request. */
#pragma once

#include "mount/kernel_cache/inode.h"

/* Where an open file's data lives: in the engine, or in a fastmap. */
struct data_operations {
    ssize_t (*read)(struct open_file *file, void *buf, size_t len, uint64_t offset);
    /* If it appends, *offset receives where the bytes went. */
    ssize_t (*write)(struct open_file *file, const struct iovec *bytes, uint64_t *offset,
                     bool appends);
    int (*sync)(struct open_file *file, struct page_range range, bool data_only);
    int (*flush)(struct open_file *file); /* at each close */
    int (*truncate)(struct open_file *file, uint64_t size);
    int (*allocate)(struct open_file *file, int mode, uint64_t offset, uint64_t len);
    off_t (*seek)(struct open_file *file, uint64_t offset, int whence);
};

extern const struct data_operations ordinary_operations; /* ordinary.c */

/* (c) constant once its open is answered; the rest is under the lock */
struct open_file {
    struct mount *mount;                      /* (c) */
    struct inode *inode;                      /* (c) */
    struct vmio_file *handle;                 /* (c) */
    struct handle_access access;              /* (c) */
    const struct data_operations *operations; /* (c) */
    int sync_flags;                           /* (c) O_SYNC, O_DSYNC or 0 */
    bool writes_on_close;                     /* (c) */
    bool is_direct;         /* (c) its reads and writes go round the kernel's pages */
    struct open_file *next; /* of the inode */
    struct list link;       /* of the mount */
    _Atomic unsigned rule_flags;
    _Atomic bool is_ordinary; /* known not to pass through */
    _Atomic bool
        may_be_closed; /* a descriptor of this writer has been, so its release may be due */
    unsigned refs;
    struct job poll_job;
    bool needs_second_look; /* though it is watched */
    bool wants_poll;
    bool is_polled;        /* just now */
    struct list kept_link; /* of an implicit one, while it is kept for further reads */
    uint64_t last_read_ns;
    pthread_mutex_t stream_mutex;                   /* guards these three: */
    uint64_t stream_start, stream_end, dropped_end; /* of its sequential reads, in bytes */
};

static inline struct open_file *open_file_of(const struct fuse_file_info *info)
{
    return (struct open_file *)(uintptr_t)info->fh; /* NOLINT(performance-no-int-to-ptr) */
}

/* Takes the handle over, and prepares the reply to the kernel's open. O_CREAT: the file is new. */
int open_file_for_kernel(struct mount *mount, struct inode *inode, struct vmio_file *handle,
                         int flags, struct fuse_file_info *info);

/* For a change by name, which the kernel makes without a file of its own. Takes the handle. */
int open_file_for_change(struct mount *mount, struct inode *inode, struct vmio_file *handle,
                         struct open_file **file);

/* Opens a file with unwritten data for reading, without a word to the source. */
int open_file_offline(struct mount *mount, struct inode *inode, struct open_file **file);

/* For the reads of a kernel that sends no opens. */
int open_file_for_reads(struct mount *mount, struct inode *inode, uid_t user,
                        struct open_file **file);

void open_file_put(struct open_file *file);

/* Of the version that the open may take the file to be, or 0 if that is in doubt. */
uint64_t open_file_stamp(const struct open_file *file);

/* Makes a change durable if the file or the mount asks for that. */
int open_file_sync_change(struct open_file *file, struct page_range range);

/* Calls visit, without the lock, on each open file that is wanted. */
void for_each_open_file(struct mount *mount, bool (*is_wanted)(const struct open_file *),
                        void (*visit)(struct open_file *));

/* ---- implicit.c: for a mount that skips opens ---- */

/* Gives the file by which to read the inode, with a reference. */
int implicit_open(struct mount *mount, struct inode *inode, uid_t user, struct open_file **file);

/* The next read will open it anew. */
void implicit_close(struct mount *mount, struct inode *inode);

/* Returns when to call it again. */
uint64_t implicit_close_idle(struct mount *mount);
