/*
 * vmio: a page cache that its user controls. This header is the library's manual.
 *
 * Read this first
 *
 * A cache holds file data, names and mappings within one amount of memory, its budget. The file
 * system that has the real files is the source. A page is dirty while the source lacks its bytes.
 *
 * - Written data is at first only in this process. If the process is killed, what was not written
 *   back is lost; if the power fails, what was not synced is lost.
 * - vmio_destroy and exit(3) sync everything, but _exit and exec write nothing. If your process
 *   may end that way, as the children of Python's multiprocessing do, sync each file or create the
 *   cache with the option "write.on_close".
 * - The cache sees its own writes at once. It notices anyone else's change to a file when the
 *   file is next opened.
 * - Write-back changes only the bytes that you wrote, so others may write elsewhere in the file.
 *   There are three exceptions: your appends can overwrite theirs, a page that is mapped is
 *   written whole, and so is every page under the option "write.exclusive".
 * - A cache does not survive fork. In the child every call on it gives -ECHILD.
 * - The cache opens and closes descriptors of its own, and closing any descriptor of a file
 *   drops the process's fcntl(F_SETLK) locks on it. Use F_OFD_SETLK or flock.
 *
 * Calls return 0 or a count, or a negative errno; vmio_last_error says more. All are thread-safe,
 * but a handle must not be used while, or after, it is closed. The library never prints, exits
 * or takes over a signal. A call that needs memory when pins, borrows and unwritable pages fill
 * the budget gives -ENOMEM. Where a range is given, a length of 0 means "to the end, however the
 * file grows", and the range is widened to whole pages.
 */
#ifndef VMIO_H
#define VMIO_H

#include <stddef.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/types.h>
#include <sys/uio.h>
#include <time.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

/* The unit of caching, whatever the machine's page size. */
#define VMIO_PAGE_SIZE 4096

typedef struct vmio_cache vmio_cache;
typedef struct vmio_file vmio_file;
typedef struct vmio_tree vmio_tree;
typedef struct vmio_dir vmio_dir;

/* ---- Caches ---- */

/*
 * options is "name=value,...", as in "memory=1G,dirty.age=10s", where "memory" is the budget.
 * NULL means the defaults. vmio(5) lists the options and the counters.
 */
int vmio_create(const char *options, vmio_cache **cache);

/*
 * Writes and syncs everything, then frees the cache with any handles that are still open.
 * If something cannot be written, the call fails and the cache stays alive.
 */
int vmio_destroy(vmio_cache *cache);

/* Reads an option or a counter. Sizes are in bytes and durations in milliseconds. */
int vmio_get(vmio_cache *cache, const char *name, uint64_t *value);

/* The same as text, which vmio_set accepts. Gives -ERANGE if buf is too small. */
int vmio_get_text(vmio_cache *cache, const char *name, char *buf, size_t size);

/* Changes an option. A smaller "memory" evicts pages, and returns their memory to the system. */
int vmio_set(vmio_cache *cache, const char *name, const char *value);

/* This thread's last failure, in words. Valid until the thread's next failing call. */
const char *vmio_last_error(void);

/* ---- Opening ---- */

/*
 * Opens a regular file or a block device, with the flags of open(2). Pages belong to the file:
 * all its names and handles share them. O_DIRECT is ignored. O_SYNC and O_DSYNC sync each write.
 * With O_APPEND every write goes to the end, as pwrite(2) does on Linux.
 *
 * On an overlay file system these calls take hard links in a lower layer for one file, even after
 * one of them is written. vmio_open_in tells them apart.
 */
int vmio_open(vmio_cache *cache, const char *path, int flags, mode_t mode, vmio_file **file);
int vmio_openat(vmio_cache *cache, int dirfd, const char *path, int flags, mode_t mode,
                vmio_file **file);

/* Opens the file behind fd again, with the same access. The caller keeps fd, unchanged. */
int vmio_fdopen(vmio_cache *cache, int fd, vmio_file **file);

/*
 * Closes a handle; the file's pages and mappings stay. The call reports a full disk: on ext4, XFS
 * and tmpfs it reserves room for the dirty pages, and elsewhere it writes them. It always writes
 * them if the option "write.on_close" is on; if this handle created or truncated the file, so that
 * a rename(2) afterwards cannot publish an empty file; or if it appends, and others may too. It
 * does not sync, or write held pages. It writes nosync pages only if they make the file longer and
 * no room can be reserved.
 *
 * The handle is gone even if the call fails. The cache then keeps the data, and tries again.
 */
int vmio_close(vmio_file *file);

/* The size and the times include writes that are not written back yet. */
int vmio_fstat(vmio_file *file, struct stat *st);

/* ---- Reading ---- */

/* A short count means the end of the file. An error in any part fails the whole call. */
ssize_t vmio_pread(vmio_file *file, void *buf, size_t len, off_t offset);
ssize_t vmio_preadv(vmio_file *file, const struct iovec *iov, int count, off_t offset);

struct vmio_read {
    vmio_file *file;
    void *buf;
    size_t len;
    off_t offset;
    ssize_t result; /* set by the call, to what vmio_pread would return */
};

/*
 * Performs scattered reads, with many at the device at once. Every read is attempted. Returns 0,
 * or the error of the first read that failed.
 */
int vmio_read_batch(struct vmio_read *reads, size_t count);

/*
 * Lends the cached bytes at offset without copying them. Returns how many lie together at *data:
 * at most len, at least the rest of the page, and 0 at the end of the file. They are a snapshot,
 * which later writes and truncations do not change, and stay valid, even after vmio_close, until
 * vmio_release gets the same pointer and count. Never store through the pointer.
 */
ssize_t vmio_borrow(vmio_file *file, off_t offset, size_t len, const void **data);
int vmio_release(vmio_cache *cache, const void *data, size_t len);

/* ---- Writing ---- */

/*
 * A write waits while the device is too far behind. If earlier data of the file cannot be written
 * back, it gives that error and changes nothing. A short count means that an error followed.
 */
ssize_t vmio_pwrite(vmio_file *file, const void *buf, size_t len, off_t offset);
ssize_t vmio_pwritev(vmio_file *file, const struct iovec *iov, int count, off_t offset);

/* Writes at the end, in one piece. If offset is not NULL, it receives where the bytes went. */
ssize_t vmio_append(vmio_file *file, const void *buf, size_t len, off_t *offset);

int vmio_ftruncate(vmio_file *file, off_t size);

/* mode is 0, or FALLOC_FL_KEEP_SIZE, _PUNCH_HOLE and _ZERO_RANGE as in fallocate(2). */
int vmio_fallocate(vmio_file *file, int mode, off_t offset, off_t len);

/* Returns the next SEEK_DATA or SEEK_HOLE position. Unwritten data counts as data. */
off_t vmio_seek(vmio_file *file, off_t offset, int whence);

/* As futimens(2). Write-back will not replace the time. */
int vmio_futimens(vmio_file *file, const struct timespec times[2]);

/* ---- Durability ---- */

/*
 * Success means that all earlier writes to the file and its size are on stable storage. After a
 * failure the data stays cached and readable, and each later call fails until the data has really
 * been written. If the storage lost data that the cache no longer holds, the file stays failed
 * until vmio_discard. A new name also needs an fsync of its directory.
 */
int vmio_fsync(vmio_file *file);

/* The same, but the times may stay behind. */
int vmio_fdatasync(vmio_file *file);

/* vmio_fdatasync for one range. Other dirty pages stay in memory. */
int vmio_sync_range(vmio_file *file, off_t offset, off_t len);

/* vmio_fsync for every file that was written, open or not. Goes on after a failure. */
int vmio_sync(vmio_cache *cache);

/* Gives up the file's unwritten data and its error. The handle must be open for writing. */
int vmio_discard(vmio_file *file);

/*
 * Calls report once for each file whose data cannot be written, with a negative errno, and
 * returns how many there are. report may be NULL, and may call the library.
 */
int vmio_failed_files(vmio_cache *cache,
                      void (*report)(void *context, const char *path, int error,
                                     uint64_t unwritten_bytes),
                      void *context);

/*
 * Keeps a range from the device until vmio_unhold, so that data cannot overtake its log: hold,
 * write, sync the log, unhold. A sync that meets held dirty pages writes the others and gives
 * -EBUSY; so does vmio_destroy, and an exit loses them. Holds belong to the file and do not nest.
 * vmio_hold gives -EPERM for a file that is write-only, append-only or another user's, since writes
 * to those go to the source at once.
 */
int vmio_hold(vmio_file *file, off_t offset, off_t len);
int vmio_unhold(vmio_file *file, off_t offset, off_t len);

/* ---- Advice and pins ---- */

enum vmio_advice {
    /* These four describe how this handle reads the range; each replaces the one before. */
    VMIO_NORMAL = 0,
    VMIO_SEQUENTIAL = 1, /* read ahead as far as allowed, from the first read on */
    VMIO_RANDOM = 2,     /* never read ahead; pages are kept as well as any */
    VMIO_NOREUSE = 5,    /* pages that it loads are the first to go */

    VMIO_WILLNEED = 3, /* load what the budget has room for; waits for all but the last 8 MiB */
    VMIO_DONTNEED = 4, /* drop the clean pages that are not pinned */

    /*
     * NOSYNC pages are written only by a sync, at shutdown, or when the budget needs their
     * memory, so a crash loses all changes since the last sync. It belongs to the file, and
     * AUTOSYNC ends it.
     */
    VMIO_NOSYNC = 6,
    VMIO_AUTOSYNC = 7,
};

int vmio_advise(vmio_file *file, off_t offset, off_t len, enum vmio_advice advice);

/*
 * Loads a range and keeps it in the cache, or fails whole. It needs no privilege, and counts in
 * the budget. Pins belong to the file, outlive the handle and do not nest.
 */
int vmio_pin(vmio_file *file, off_t offset, off_t len);
int vmio_unpin(vmio_file *file, off_t offset, off_t len);

/* A page that is absent has none of these. */
enum vmio_page_state {
    VMIO_PAGE_RESIDENT = 1,
    VMIO_PAGE_DIRTY = 2,
    VMIO_PAGE_PINNED = 4,
    VMIO_PAGE_HUGE = 8, /* mapped, as part of a huge page */
};

/*
 * Fills states with a byte of vmio_page_state bits for each of count pages, from the page that
 * holds offset. Returns how many of them are resident.
 */
ssize_t vmio_resident(vmio_file *file, off_t offset, size_t count, unsigned char *states);

/* ---- Mappings ---- */

/*
 * Maps a file, which may be far larger than the budget. The mapped pages are the cache's own:
 * stores, reads and writes see each other at once, and stores are written back like writes. offset
 * is a multiple of the page size, prot is PROT_READ with or without PROT_WRITE, and flags is 0.
 * The mapping follows this handle's advice, and outlives vmio_close.
 *
 * - The kernel must have 4 KiB pages. With larger ones, the call gives -EOPNOTSUPP.
 * - A touch past the end of the file raises SIGBUS, also after a truncation. So does a touch of a
 *   page that cannot be read, or for which there is no memory, until vmio_msync is called on it.
 * - A forked child does not have the addresses: a touch raises SIGSEGV.
 * - A system call may be given a mapped address if the process may handle the kernel's faults
 *   (CAP_SYS_PTRACE, /dev/userfaultfd or vm.unprivileged_userfaultfd). Otherwise the kernel can
 *   read what is pinned, and anything else may give EFAULT. vmio's own calls take any address.
 * - Never give the addresses to munmap, mprotect, mremap or madvise, nor to a read with O_DIRECT.
 * - Mapping the same range in the same way again returns the same addresses. Other mappings that
 *   overlap pass a shared page back and forth, which is slow, and one memcpy must not use both.
 * - Where userfaultfd is forbidden, as in Docker, a mapping is loaded and pinned at once, or
 *   refused with -ENOMEM if it does not fit. Mappings cannot overlap then, and a writable one is
 *   nosync, and written whole at each sync.
 * - From a cache's first mapping on, only read-only mappings get new huge pages. Large reads of
 *   other data may then be slower.
 */
int vmio_mmap(vmio_file *file, off_t offset, size_t len, int prot, unsigned flags, void **addr);

/* vmio_sync_range for the mapped parts of a range. Gives -ENOMEM if there are none. */
int vmio_msync(vmio_cache *cache, void *addr, size_t len);

/* Unmaps a mapping, or a part of one. Its pages stay in the cache, and dirty ones stay dirty. */
int vmio_munmap(vmio_cache *cache, void *addr, size_t len);

/* ---- Directory trees ---- */

/*
 * A tree caches the listings, attributes, link targets, extended attributes and absent names
 * below one directory, in the cache's budget. Its options are "coherence" and "ttl", which say
 * how soon changes by others are seen; vmio(5) explains them.
 *
 * Paths are relative to the tree's root, which is "" or ".". They may be of any length, and never
 * leave the tree: a symbolic link is not followed (-ELOOP) and ".." stops at the root (-EXDEV).
 * Close a tree's directories before the tree; its files may stay open.
 */
int vmio_tree_open(vmio_cache *cache, const char *path, const char *options, vmio_tree **tree);
int vmio_tree_close(vmio_tree *tree);

/* vmio_open for a file in the tree. */
int vmio_open_in(vmio_tree *tree, const char *path, int flags, mode_t mode, vmio_file **file);

/* As lstat(2), readlink(2) and lgetxattr(2). */
int vmio_stat(vmio_tree *tree, const char *path, struct stat *st);
ssize_t vmio_readlink(vmio_tree *tree, const char *path, char *buf, size_t size);
ssize_t vmio_getxattr(vmio_tree *tree, const char *path, const char *name, void *buf, size_t size);

int vmio_opendir(vmio_tree *tree, const char *path, vmio_dir **dir);
int vmio_closedir(vmio_dir *dir);

/*
 * Returns 1 with the next name, valid until the next call on dir, or 0 at the end. "." and ".."
 * are left out. If st is not NULL it receives the attributes. A name that is neither added nor
 * removed meanwhile appears exactly once. One thread at a time may use a vmio_dir.
 */
int vmio_readdir(vmio_dir *dir, const char **name, struct stat *st);

/* These change the source at once, and give the errors of their system calls. */
int vmio_mkdir(vmio_tree *tree, const char *path, mode_t mode);
int vmio_rmdir(vmio_tree *tree, const char *path);
int vmio_unlink(vmio_tree *tree, const char *path);
int vmio_link(vmio_tree *tree, const char *from, const char *to);
int vmio_symlink(vmio_tree *tree, const char *target, const char *path);

/* flags are those of renameat2(2). A file that replaces another is synced first. */
int vmio_rename(vmio_tree *tree, const char *from, const char *to, unsigned flags);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
