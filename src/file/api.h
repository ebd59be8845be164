/*
 * What the front ends may do with files. These calls take the cache's lock themselves, unless they
 * say otherwise, and mean what their namesakes in vmio.h do. Each failure leaves its words in
 * last_error. Offsets are not negative, and no range passes INT64_MAX.
 */
#pragma once

#include "file/read/load.h"
#include "vmio.h"

/* ---- files.c: all the files of a cache ---- */

int files_start(struct files *files, struct cache *cache);

/* Closes every handle, and gives up whatever is unwritten. */
void files_stop(struct files *files);

int files_sync(struct files *files);

/* Called with the lock, after the limits have changed. */
void files_reconfigure(struct files *files);

/* Called with the lock. Returns whether the counter is one of this layer's gauges. */
bool files_gauge(const struct files *files, enum name_id id, uint64_t *value);

typedef void failure_report(void *context, const char *path, int error, uint64_t unwritten_bytes);
int files_report_failures(struct files *files, failure_report *report, void *context);

/* The same, and with -ETIMEDOUT the files that still wait for the source. */
int files_report_unwritten(struct files *files, failure_report *report, void *context);

/* Called with the lock. Starts write-back, so that closed files give their descriptors up. */
void files_write_closed(struct files *files, const struct device *except);

/* To be taken, with or without the lock, before a backing stat that will go to files_overlay. */
uint64_t files_overlay_ticket(struct files *files);

enum overlay {
    OVERLAY_NONE,    /* the attributes are the backing file's, and may be cached */
    OVERLAY_APPLIED, /* they now include unwritten data, and are changing */
    OVERLAY_STALE,   /* write-back ended since the ticket: stat again */
};

#define NO_TICKET UINT64_MAX /* for attributes that come from a cache */

/* Called with the lock. */
enum overlay files_overlay(struct files *files, struct stat *st, uint64_t ticket);

/* These four are called with the lock. The first gives a descriptor of a file in use, or NULL. */
struct backing *files_backing(const struct files *files, const struct stat *st);

/* The file may have changed, whatever its times say. Returns false if that is our own doing. */
bool files_suspect(struct files *files, const struct stat *st, bool unless_ours);

/* The owner will not lead to the file again, and gets its reference back. */
void files_disown(struct files *files, const struct stat *st, const void *owner);

/*
 * Turns all the file's descriptors, and extra, into ones of the file behind fd. Gives -ESTALE if
 * that is not as we left it. Sleeps.
 */
int files_reconnect(struct files *files, const struct stat *st, int fd, struct backing *extra);

/* These act on the file with the device and inode in st, and do nothing if we know none. */
void files_note_unlink(struct files *files, const struct stat *st);
int files_write_inode(struct files *files, const struct stat *st);
int files_sync_inode(struct files *files, const struct stat *st);

/* Finishes with a file that nobody has open, and closes its descriptor if that can be done. */
void files_let_go(struct files *files, const struct stat *st);

/* Runs set(context), which gives the backing file these times, so that write-back keeps them. */
int files_set_times(struct files *files, const struct stat *st, const struct timespec times[2],
                    int (*set)(void *context, const struct timespec times[2]), void *context);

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

int handle_open(struct files *files, const struct open_request *request, struct vmio_file **handle);

/*
 * Opens a file for reading without a word to the source. It shares the descriptor of the file's
 * writes, or else the given one, which may be NULL. Called with the lock.
 */
int handle_open_cached(struct files *files, const struct stat *st, struct backing *backing,
                       struct vmio_file **handle);

int handle_close(struct vmio_file *handle, bool write_first);
struct stat handle_identity(struct vmio_file *handle); /* for the calls that go by inode */
int handle_stat(struct vmio_file *handle, struct stat *st);
int handle_set_times(struct vmio_file *handle, const struct timespec times[2]);

/* Notices a change by someone else, as an open would. */
int handle_revalidate(struct vmio_file *handle);

/* Loads what a revalidation has dropped of the file's pins. */
void handle_reload_pins(struct vmio_file *handle);

/* ---- read.c ---- */

ssize_t handle_read(struct vmio_file *handle, void *buf, size_t len, uint64_t offset);
ssize_t handle_borrow(struct vmio_file *handle, uint64_t offset, size_t len, const void **data);
int cache_release_borrowed(struct cache *cache, const void *data, size_t len);

/* Starts loading what a read will need. More than the room, in bytes, may not last until it is
 * used. */
uint64_t handle_prefetch_room(struct vmio_file *handle);
void handle_prefetch(struct vmio_file *handle, uint64_t offset, size_t len);

/*
 * Holds a whole range for a moment, and points iov at it. Returns the number of iovecs, or -EAGAIN
 * if the range cannot be held at once. After a success, the caller must call load_end.
 */
int handle_gather(struct vmio_file *handle, uint64_t offset, size_t len, struct load *load,
                  struct iovec iov[MAX_REQUEST_PAGES]);

/* ---- write.c, resize.c, sync.c ---- */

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
int handle_pin(struct vmio_file *handle, struct page_range range);
/* A pin that belongs to a mapping. Called with the lock. */
int handle_wire(struct vmio_file *handle, struct page_range range);

bool handle_is_pinned(struct vmio_file *handle); /* all of it, for good */
int handle_unpin(struct vmio_file *handle, struct page_range range);
int handle_hold_back(struct vmio_file *handle, struct page_range range, bool held_back);
/* Skips pages that are absent; it may stop short of a resident one. */
uint64_t handle_next_resident(struct vmio_file *handle, uint64_t first);

size_t handle_residency(struct vmio_file *handle, uint64_t first, size_t count,
                        unsigned char *states);

/* The pages that hold any of these bytes. A length of 0 means all the rest. */
static inline struct page_range pages_of_bytes(uint64_t offset, uint64_t len)
{
    return (struct page_range){page_of(offset), len ? pages_for(offset + len) : END_OF_PAGES};
}
