/* What the rest of the engine may do with files, beyond api.h. */
#pragma once

#include "file/api.h"
#include "file/read/load.h"

/* ---- files.c ---- */

int files_start(struct files *files, struct cache *cache);

/* Closes every handle, and gives up whatever is unwritten. */
void files_stop(struct files *files);

/* Called with the lock, after the limits have changed. */
void files_reconfigure(struct files *files);

/* Called with the lock. Returns whether the counter is one of this layer's gauges. */
bool files_gauge(const struct files *files, enum name_id id, uint64_t *value);

/* ---- by_inode.c ---- */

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

/* These two are called with the lock. The first gives a descriptor of a file in use, or NULL. */
struct backing *files_backing(const struct files *files, const struct stat *st);

/* The file may have changed, whatever its times say. Returns false if that is our own doing. */
bool files_suspect(struct files *files, const struct stat *st, bool unless_ours);

/*
 * Called with the lock. Unless the file is surely cached as the version with this stamp, drops what
 * nobody uses of it, and returns true. Sleeps.
 */
bool files_drop_outdated(struct files *files, const struct stat *st, uint64_t stamp);

/* These act on the file with the device and inode in st, and do nothing if we know none. */
int files_write_inode(struct files *files, const struct stat *st);
int files_sync_inode(struct files *files, const struct stat *st);

/* Finishes with a file that nobody has open, and closes its descriptor if that can be done. */
void files_let_go(struct files *files, const struct stat *st);

/* Runs set(context), which gives the backing file these times, so that write-back keeps them. */
int files_set_times(struct files *files, const struct stat *st, const struct timespec times[2],
                    int (*set)(void *context, const struct timespec times[2]), void *context);

/* Called with the lock. Gives the file's page numbers, ascending, to be freed; or NULL. */
uint64_t *files_resident_pages(const struct files *files, const struct stat *st, size_t *count);

/* ---- record.c: called with the lock ---- */

/* The owner will not lead to the file again, and gets its reference back. */
void files_disown(struct files *files, const struct stat *st, const void *owner);

/* The file's users keep what is cached of it, and later opens start afresh. */
void files_supersede(struct files *files, const struct stat *st);

/* ---- lazy.c: called with the lock ---- */

/* The number may be a new file's now. Only a descriptor prevents that, and lazy handles have none.
 */
void files_free_number(struct files *files, const struct stat *st);

/* How a lazy handle reaches the source. Its calls are made with the lock, and may sleep. */
struct lazy_open {
    int (*connect)(struct lazy_open *lazy,
                   enum on_change on_change);  /* sets the handle's backing */
    int (*revalidate)(struct lazy_open *lazy); /* while that is not set */
    void (*release)(struct lazy_open *lazy);
    bool may_have_holes;
};

/* A file as a tree has it cached. */
struct known_file {
    struct device *device;
    struct stat st;   /* with the number of its record */
    int64_t birth_ns; /* 0 if unknown */
    void *owner;      /* see struct file; the caller's reference is not taken over */
    /* For how long a version is trusted whose times were too recent to show a second change. */
    uint64_t recent_ns;
    bool is_exclusive;
    bool is_held_elsewhere; /* another cache has this version's data, so none need be here */
};

/* Whether the record's pages are of the version that is known. */
bool file_is_current(const struct file *file, const struct known_file *known);

/* Opens a file for reading without a descriptor. Returns NULL if the source must be asked. */
struct vmio_file *handle_open_lazy(const struct known_file *known, uid_t user,
                                   struct lazy_open *lazy);

/* ---- reopen.c: called with the lock ---- */

/*
 * Turns all the file's descriptors, and extra, into ones of the file behind fd. Gives -ESTALE if
 * that is not as we left it. Sleeps.
 */
int files_reconnect(struct files *files, const struct stat *st, int fd, struct backing *extra);

/* ---- deleted.c ---- */

void files_note_unlink(struct files *files, const struct stat *st);

/* ---- handle.c ---- */

int handle_open(struct files *files, const struct open_request *request, struct vmio_file **handle);

/*
 * Opens a file for reading without a word to the source. It shares the descriptor of the file's
 * writes, or else the given one, which may be NULL. Called with the lock.
 */
int handle_open_cached(struct files *files, const struct stat *st, struct backing *backing,
                       struct vmio_file **result);

struct stat handle_identity(struct vmio_file *handle); /* for the calls that go by inode */

/* ---- read/read.c ---- */

int cache_release_borrowed(struct cache *cache, const void *data, size_t len);

/* ---- advice.c ---- */

/* A pin that belongs to a mapping. Called with the lock. */
int handle_wire(struct vmio_file *handle, struct page_range range);
