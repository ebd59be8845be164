/*
 * What the engine knows of files: one record per inode, shared by all its names and handles.
 *
 * Fields are guarded by the cache's lock unless marked: (c) constant; (r) changed under the lock,
 * read without it. A function here or in the other headers of this directory needs the lock, and
 * keeps it throughout unless it says that it sleeps. api.h is the exception.
 */
#pragma once

#include "cache/bitset.h"
#include "cache/cache.h"
#include "file/api.h"
#include "file/read/chain.h"
#include "file/read/readahead.h"
#include "file/writeback/pace.h"
#include "tier/tier.h"
#include "util/list.h"

#define RETIRE_SLOTS 256
#define NO_DEVICE ((dev_t)-1)

/* All the files of one cache. */
struct files {
    struct cache *cache; /* (c) */
    struct tier *tier;   /* (c) or NULL */
    struct list devices, handles;
    struct list streams; /* handles that have been reading ahead lately, stalest first */
    uint32_t stream_count;
    struct list all_writes;
    struct list retrying; /* writes whose failed pages wait for their next attempt */
    uint32_t unwritten_pages;
    uint32_t counted_pages;    /* unwritten, and not deferred */
    uint32_t fetches;          /* reads in flight */
    uint32_t emptyings;        /* records whose pages the pool is dropping */
    uint32_t data_generations; /* ever */
    uint32_t epoch;            /* rises with every backing fsync */
    /* When a writes last ended, by a hash of the inode: see files_overlay. */
    _Atomic uint64_t retirements;
    uint64_t retired_at[RETIRE_SLOTS];

    void (*retain_owner)(void *owner);  /* (c) see struct file */
    void (*release_owner)(void *owner); /* (c) */

    int userfault;      /* (c) from the first mapping on */
    char *left_address; /* addresses whose pages have left: see mapped_flush */
    size_t left_bytes;

    pthread_t flusher; /* (c) */
    int alarm;         /* (c) */
    uint64_t alarm_ns;
    uint64_t resume_ns; /* when a sweep that has paused goes on, or NEVER */
    bool flusher_awake, stopping;
};

/* A backing file system or block device. It lives as long as the cache. */
struct device {
    struct list link;
    struct files *files;             /* (c) */
    dev_t id;                        /* changes when the file system is mounted anew */
    unsigned generation;             /* rises then */
    uint64_t mount_id;               /* by which it was last seen */
    struct filesystem_traits traits; /* (c) but for a letter_case that proves to matter */
    struct treap *records, *written; /* by inode: its files, and their writes */
    /* (c) A remote one has threads of its own, so that its stall holds up no other device. */
    struct queue *queue, own_queue;
    uint64_t latency_ns; /* of a remote one's reads, smoothed; 0 until one is made */
    struct chains chains;
    uint32_t lone_heads; /* see struct read_event */

    struct pace pace;
    struct pace_limits limits;
    uint32_t counted_pages, waiting_pages; /* of its files that have not failed */
    uint32_t flight_requests, flight_pages;
    uint64_t busy_since_ns;
    unsigned cleanup_jobs; /* on the pool */
    struct job_list waiting_cleanup_jobs;
    struct list sweeps;      /* served in turn */
    struct list dirty_files; /* writes with pages that no sweep is sure to reach, oldest first */
    struct list closed;      /* writes that nobody uses, which still hold a descriptor */
};

/* An open descriptor. It outlives its handle while transfers or unsynced data need it. */
struct backing {
    struct job close_job;
    const struct system *system; /* (c) */
    struct pool *closer;         /* (c) its device's, or NULL if closing it cannot block */
    int fd;                      /* (c) */
    uint32_t alignment;          /* of direct I/O, or 0 if it is buffered */
    bool can_write_back;         /* (c) may also read, and write anywhere */
    bool can_set_time;           /* (c) */
    unsigned generation;         /* its device's, when it was opened */
    bool only_appends;           /* (c) */
    unsigned refs;
};

/* A change to the pins of a file. */
struct pinning {
    struct page_range range; /* that is being loaded, and counts as pinned */
    uint32_t promised_pages; /* of the cache's, which no other pin and no shrinking may take */
};

struct file {
    struct treap node;     /* in the device's records, by inode */
    struct device *device; /* (c) */
    _Atomic uint64_t size; /* (r) with unwritten data */
    uint64_t disk_size;    /* an absent page from here on is zeros */
    uint64_t stamp;        /* of the backing file that the pages agree with, or 0 if unknown */
    uint64_t seen_stamp;   /* the last that the backing file showed, trusted or not */
    uint64_t seen_ns;      /* since when it has shown that */
    uint64_t birth;        /* see record.c */
    void *owner;           /* the node that gave it its number, which it keeps alive; or NULL */
    struct writes *writes; /* while it is open for writing, or not yet synced */
    struct ranges pins, nosync, held_back;
    struct ranges wired; /* pinned by mappings that cannot fault */
    struct pinning *pinning;
    uint32_t first_page, page_count;
    uint32_t walk_frame; /* the next in that list for pages_walk */
    uint32_t refs, handles;
    _Atomic uint32_t mappings; /* (r) */
    uint32_t resizes;          /* rises when disk_size changes other than by write-back */
    uint32_t data_generation;  /* new, and odd, each time that the pages are given up as outdated */
    uint32_t path_hash;
    uint8_t by_rule;       /* see handle_by_rule */
    bool changing;         /* a sleep lock: to write, resize or revalidate */
    bool writeback_paused; /* by the owner of that sleep lock */
    bool walking;          /* a sleep lock: for walk_frame */
    bool deferring;        /* a sleep lock: while pages catch up with nosync and held_back */
    bool is_block_device;  /* (c) */
    bool may_be_deleted;
    bool is_unlinked;    /* we took what a server called its last name */
    bool is_unreachable; /* nothing leads to the record any more, so it ends with its last user */
    bool has_own_stamp;  /* notifications of writes may be of ours */
    bool lacks_pins;     /* its pinned pages were given up */
    bool is_reported;    /* we have heard of a change, and have not looked yet */
    bool is_suspect;     /* someone else has changed it, and the stamp will not tell */
    bool is_anonymous;   /* had no name when opened, so losing the last one says nothing */
};

struct vmio_file {
    struct file *file;       /* (c) */
    struct cache *cache;     /* (c) */
    struct backing *backing; /* NULL until a lazy handle connects; constant from then on */
    struct lazy_open *lazy;  /* (c) or NULL */
    int flags;               /* (c) as given to open */
    uid_t user;              /* (c) whose quota pays, or NO_USER */
    bool readable, writable; /* (c) */
    bool is_exclusive;       /* (c) nobody else writes the file */
    bool is_borrowed;        /* (c) see handle_open_cached */
    bool is_fresh;           /* (c) it created or emptied the file */
    bool writes_through;     /* its descriptor may be of another file: see writes_attach */
    struct list link;
    unsigned mappings;
    bool is_closed; /* by its user; its mappings keep it */
    struct readahead readahead;
    struct list stream_link;
    uint32_t streamed_at; /* on the policy's clock */
    struct ranges sequential, random, noreuse;
    struct tier_name *tier_name; /* or NULL */
};

static inline struct cache *cache_of(const struct file *file)
{
    return file->device->files->cache;
}

static inline uint64_t file_size(const struct file *file)
{
    return load_acquire(&file->size);
}

/* ---- device.c ---- */

int device_add(struct files *files, dev_t id, struct filesystem_traits traits,
               struct device **result);
struct device *device_find(const struct files *files, dev_t id);

/* Finds or adds the device of a descriptor. Sleeps. */
int device_get(struct files *files, int fd, dev_t id, uint64_t mount_id, struct device **result);

/* Called without the lock, when no file is left. */
void devices_stop(struct files *files);

/* ---- record.c ---- */

/* Returns the record with a reference, making it if need be. owner may be NULL. Sleeps. */
int file_get(struct files *files, int fd, const struct file_status *status, void *owner,
             struct file **result);
void file_put(struct file *file);

/* The same for a file without a record, by its cached attributes. NULL if the heap is full. */
struct file *file_add_known(struct device *device, uint64_t number, int64_t birth_ns);

/* By the device and inode number in st; or NULL. */
struct file *file_find(const struct files *files, const struct stat *st);

/* What file_find takes. */
struct stat file_identity(const struct file *file);

/* Frees the record if nothing refers to it, no page is cached and no rule is set. */
void file_forget_if_unused(struct file *file);

/* Its users keep the record, under a number that no file has. It ends with the last of them. */
void file_give_up_number(struct file *file);

/* Has the pool end a record that nobody uses, if it has too many pages to drop them at once. */
bool file_end_later(struct file *file);

void file_clear_rules(struct file *file);

/* ---- revalidate.c ---- */

/* stamp_of, or 0 if a change after sampled_at might leave it as it is. */
uint64_t trusted_stamp(struct file *file, const struct stat *st, struct timespec sampled_at);

/* Drops the lock for a backing stat. */
int file_status(struct file *file, int fd, struct file_status *status);

enum refresh_reason {
    REFRESH_OPEN,
    REFRESH_POLL,
    REFRESH_EARLY_END, /* a read met the end of the file too soon */
};

/* For a record that nobody else has: file_refresh, by a status that is known to be current. */
void file_adopt(struct file *file, const struct stat *st, struct timespec sampled_at);

/* Drops the clean pages if someone else has changed the backing file. Sleeps. */
int file_refresh(struct file *file, int fd, enum refresh_reason reason);

/* Takes the file's sleep lock and stops its write-back, so that the backing file stands still.
 * Sleeps. */
void file_freeze(struct file *file);
void file_begin_freeze(struct file *file); /* does not wait for the writes in flight */
void file_thaw(struct file *file);

/* ---- reopen.c ---- */

/* Whether the file behind fd, with these attributes, is the version that is cached. Sleeps. */
bool file_is_as_cached(struct file *file, int fd, const struct stat *st);

/* ---- lazy.c ---- */

/* From a step that needs the descriptor and cannot sleep. No errno is so large. */
#define NOT_CONNECTED (-4096)

/* What to do if the source has another version of the file than the cache. */
enum on_change {
    CHANGE_REFUSED,  /* -ESTALE: its reader may have had a part of the old one */
    CHANGE_ACCEPTED, /* drop the old one, as an open does */
};

/* Opens the file in the source, unless the handle has done so. Sleeps. */
int handle_connect(struct vmio_file *handle, enum on_change on_change);

/* ---- write/resize.c ---- */

void file_set_sizes(struct file *file, uint64_t disk_size, uint64_t size);

/* ---- deleted.c ---- */

/* Whether the source says that it has no name left. Sleeps. */
bool file_is_deleted(struct file *file, struct backing *backing);

/* If no name and no handle is left, gives up all that the cache has of the file. Sleeps. */
void file_drop_if_deleted(struct file *file, struct backing *backing);

/* The same for the pool, which must not wait for writes: it leaves a file that is busy. */
void file_try_drop_if_deleted(struct file *file);

/* ---- backing.c ---- */

void backing_get(struct backing *backing);

/* A read at offset, with no memory yet. */
struct transfer backing_transfer(const struct backing *backing, struct iovec *iov, uint64_t offset);

/* Learns from a transfer that has ended. */
void backing_note_transfer(struct backing *backing, const struct transfer *transfer);

/* The last reference closes the descriptor: on the pool, or here, without the lock. */
void backing_put(struct cache *cache, struct backing *backing);
int backing_put_and_wait(struct cache *cache, struct backing *backing);

/* Records "cannot ACTION PATH: cause" and returns error. Needs no lock. */
int backing_fail(const struct backing *backing, int error, const char *action);
