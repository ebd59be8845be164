/*
 * What a front end may do with open files. These calls take the cache's lock themselves, and mean
 * what their namesakes in vmio.h do. Each failure leaves its words in last_error. Offsets are not
 * negative, and no range passes INT64_MAX.
 */
#pragma once

#include "io/system.h"
#include "util/page_range.h"
#include "vmio.h"

struct files; /* all the files of a cache */

/* ---- writeback/all_files.c ---- */

int files_sync(struct files *files);

/* Whether any is open for writing, or not yet synced. */
bool files_are_being_written(struct files *files);

typedef void failure_report(void *context, const char *path, int error, uint64_t unwritten_bytes);
int files_report_failures(struct files *files, failure_report *report, void *context);

/* The same, and with -ETIMEDOUT the files that still wait for the source. */
int files_report_unwritten(struct files *files, failure_report *report, void *context);

/* ---- handle.c ---- */

struct open_request {
    int dirfd;
    const char *path;
    int flags;
    mode_t mode;
    uid_t user;        /* whose limits apply to delayed writes, or NO_USER for the process's own */
    bool is_exclusive; /* nobody else writes the file */
    /*
     * If given, is called with the lock and may sleep. It may refuse the file. Or it may give it
     * another inode number and an owner, with a reference: see struct file.
     */
    int (*identify)(void *context, int fd, struct file_status *status, void **owner);
    void *context;
};

int handle_close(struct vmio_file *handle, bool write_first);
int handle_stat(struct vmio_file *handle, struct stat *st);
int handle_set_times(struct vmio_file *handle, const struct timespec times[2]);

/* Constant for as long as it is open. */
struct handle_access {
    bool readable, writable;
    bool is_exclusive;   /* nobody else writes the file */
    bool can_write_back; /* the source lets us read it, and write anywhere in it */
    uid_t user;          /* whose quota pays, or NO_USER */
    bool is_lazy;        /* it was opened from the cache alone */
};

struct handle_access handle_access(const struct vmio_file *handle);
uint64_t handle_size(const struct vmio_file *handle); /* with unwritten data; takes no lock */

/* Which version of the file is cached. Either stamp or data_generation identifies it. */
struct file_version {
    uint64_t stamp;           /* of the source's file, or 0 if a change might not show in it */
    uint64_t seen_stamp;      /* the same, but never 0 */
    uint32_t data_generation; /* new, and odd, each time that the pages are given up as outdated */
    bool is_settled;          /* no write of ours is moving the stamp */
    bool lacks_pins;          /* see handle_reload_pins */
};

struct file_version handle_version(struct vmio_file *handle);

/* Notices a change by someone else, as an open would. */
int handle_revalidate(struct vmio_file *handle);

/* Loads what a revalidation has dropped of the file's pins. */
void handle_reload_pins(struct vmio_file *handle);

/* ---- revalidate.c ---- */

/* What identifies this version of a file in the source. */
uint64_t stamp_of(const struct stat *st);
#define UNKNOWN_STAMP 2 /* no file's, since those are odd */

/* ---- read/read.c ---- */

ssize_t handle_read(struct vmio_file *handle, void *buf, size_t len, uint64_t offset);
ssize_t handle_borrow(struct vmio_file *handle, uint64_t offset, size_t len, const void **data);

/* Starts loading what a read will need. More bytes than the room may not last until it comes. */
uint64_t handle_prefetch_room(struct vmio_file *handle);
void handle_prefetch(struct vmio_file *handle, uint64_t offset, size_t len);

/*
 * Shows a whole range to use, without a copy; -EAGAIN if it cannot be held at once. The handle may
 * be closed as soon as use has begun, and use must not wait for memory.
 */
int handle_read_in_place(struct vmio_file *handle, uint64_t offset, size_t len,
                         void (*use)(void *context, const struct iovec *iov, int count),
                         void *context);

/* The same without any lock, if the whole range is a hit. Returns whether it has called use. */
bool handle_read_hit(struct vmio_file *handle, uint64_t offset, size_t len,
                     void (*use)(void *context, const struct iovec *iov, int count), void *context);

/* ---- read/tier_advice.c: without a tier, these do nothing ---- */

/* Fetches what the tier lacks of a range, past its policy. A kept range is never evicted. */
int handle_fill_tier(struct vmio_file *handle, struct page_range range, bool is_kept);
void files_keep_none_in_tier(struct files *files);

/* Offers what RAM has of a range. If it is wanted, it passes the policy, and waits for the disk. */
void handle_copy_to_tier(struct vmio_file *handle, struct page_range range, bool is_wanted);

/* Whether the tier could take it: it is not being written, and has not only just changed. */
bool handle_is_ready_for_tier(struct vmio_file *handle);

/* If it has only just changed, waits until the tier can take it, which is two seconds at most. */
void handle_await_tier(struct vmio_file *handle);

/* Drops the file from the tier, and adds nothing through this handle. */
void handle_leave_tier(struct vmio_file *handle);

/* Sees to it that what was dropped does not return after a crash. */
int files_commit_tier_drops(struct files *files);

uint64_t handle_bytes_in_tier(struct vmio_file *handle);

/* ---- write/, writeback/sync.c ---- */

/* *offset is where to write, or if append, receives where the bytes went. */
ssize_t handle_write(struct vmio_file *handle, const struct iovec *iov, size_t len,
                     uint64_t *offset, bool append);

/*
 * For bytes that their writer takes for written, and that nobody will offer again. If they cannot
 * all be kept, the file stays failed until it is discarded, or truncated to before the loss.
 */
int handle_write_acknowledged(struct vmio_file *handle, const struct iovec *bytes, uint64_t offset);

bool handle_delays_writes(const struct vmio_file *handle);

int handle_truncate(struct vmio_file *handle, uint64_t size);
int handle_allocate(struct vmio_file *handle, int mode, uint64_t offset, uint64_t len);
off_t handle_seek(struct vmio_file *handle, uint64_t offset, int whence);
int handle_discard(struct vmio_file *handle);

int handle_sync(struct vmio_file *handle, struct page_range range, bool data_only);

/* Writes what is neither nosync nor held, without making it durable. */
int handle_flush(struct vmio_file *handle);

/* The same, and then has a network store show it to its other clients, as a close does. */
int handle_publish(struct vmio_file *handle);

/* Has the source promise room for the unwritten data. Where it cannot, this is handle_publish. */
int handle_reserve(struct vmio_file *handle);

/* ---- advice.c ---- */

int handle_advise(struct vmio_file *handle, struct page_range range, enum vmio_advice advice);

/* Brings a range in, and waits for it. */
int handle_load(struct vmio_file *handle, struct page_range range);

/* Writes what can be written, and drops all but the pinned pages. */
int handle_evict(struct vmio_file *handle);

int handle_pin(struct vmio_file *handle, struct page_range range);
bool handle_is_pinned(struct vmio_file *handle, struct page_range range); /* all of the range */
bool handle_has_pin(struct vmio_file *handle, struct page_range range);   /* any of it */
int handle_unpin(struct vmio_file *handle, struct page_range range);
int handle_hold_back(struct vmio_file *handle, struct page_range range, bool held_back);

/* Which settings of a whole file came from a rule, and not by hand. Each ends with its setting. */
enum {
    PINNED_BY_RULE = 1,
    NOSYNC_BY_RULE = 2,
    ENDS_BY_RULE = 4, /* that pin was of its head and tail */
};
unsigned handle_by_rule(struct vmio_file *handle);
void handle_change_by_rule(struct vmio_file *handle, unsigned removed, unsigned added);

/* Skips pages that are absent; it may stop short of a resident one. */
uint64_t handle_next_resident(struct vmio_file *handle, uint64_t first);

size_t handle_residency(struct vmio_file *handle, uint64_t first, size_t count,
                        unsigned char *states);
