/*
 * The state of a file that is being written. It begins with the first handle that may write, and
 * ends only when all its data is synced. So unsynced data always has a descriptor, and an error
 * always has someone to hear of it.
 */
#pragma once

#include "file/record.h"

enum sweep_kind {
    SWEEP_ORDINARY,   /* leaves nosync pages */
    SWEEP_FOR_MEMORY, /* takes them, unless they are pinned */
    SWEEP_ALL,        /* takes all that are not held back */
};

/* One ascending pass over a file's dirty pages, under way while it is in the device's list. */
struct sweep {
    struct list link;
    struct writes *writes;
    struct page_range rest;
    enum sweep_kind kind;
    bool met_held_back;
};

struct writes {
    struct treap node; /* in the device's written, by inode */
    struct file *file;
    struct backing *backing;
    uid_t user;
    unsigned users; /* handles that may write, and calls in progress */
    struct list all_link, closed_link;

    struct bitset unwritten;
    struct treap *partials;
    struct partial *spare_partial;
    uint32_t unwritten_pages;
    uint32_t counted_pages; /* not deferred */
    uint32_t waiting_pages; /* counted, and not in flight */
    uint32_t failed_pages;
    struct list dirty_link;
    uint64_t dirtied_ns;
    uint64_t stream_start, stream_end; /* bytes written in sequence, lately */
    bool has_holes;                    /* punched by us, so gaps are not bridged */
    bool is_exclusive;                 /* all its handles have been */
    bool has_rival;  /* someone else has changed the file since backing was opened */
    bool needs_room; /* a page has become dirty since the last reservation */
    bool appending;  /* a sleep lock */

    struct sweep background;
    bool sweep_again;
    struct list in_flight;       /* oldest first */
    uint64_t requests;           /* ever submitted */
    uint64_t discarded_requests; /* nobody wants to hear how the first so many end */
    bool lone_in_flight;         /* a request that no other may overlap */

    int error;       /* of the last failure */
    uint32_t errors; /* ever */
    uint32_t errors_at_last_stat;
    int lost_error;    /* stays until the user discards it */
    int64_t lost_from; /* or truncates the file to this */
    struct list retry_link;
    uint64_t retry_ns, backoff_ns;

    bool syncing;       /* a sleep lock */
    bool is_recovering; /* from a failed fsync; write-back waits for that */
    bool unsynced;
    uint32_t synced_epoch;   /* what was written up to it is stable, dirty again, or known lost */
    uint32_t departed_epoch; /* the latest in which something that we no longer hold was written */

    /* Write-back moves the backing file's time. Settling sets it right, and takes a new stamp. */
    bool settling; /* a sleep lock */
    bool has_mtime;
    bool has_written_unseen; /* since the last stamp was taken */
    struct timespec mtime, ctime;
    struct timespec atime; /* the backing file's, when we last saw or set it */
    uint64_t changes, settled_changes, published_changes;

    struct job cleanup_job;
    bool is_cleaning_up;
};

static inline bool writes_are_settled(const struct writes *writes)
{
    return !writes || writes->changes == writes->settled_changes;
}

/* Why the file cannot be written now, or 0. */
static inline int writes_error(const struct writes *writes)
{
    if (writes->lost_error)
        return writes->lost_error;
    return writes->failed_pages ? writes->error : 0;
}

/* Epochs wrap around. */
static inline bool epoch_is_after(uint32_t epoch, uint32_t other)
{
    return epoch != 0 && (int32_t)(epoch - other) > 0;
}

/* Makes a handle a user of its file's writes. st is of its new descriptor. Sleeps. */
int writes_attach(struct vmio_file *handle, const struct stat *st);

void writes_get(struct writes *writes);

/* Sleeps, if this was the last user and a descriptor can be closed. */
void writes_put(struct writes *writes);

/* Sleeps while too many closed files of a device are waiting for write-back with a descriptor. */
void writes_limit_closed(struct device *device);

/* Follows anything that may have left the file idle: settles, syncs and ends it, on the pool. */
void writes_clean_up(struct writes *writes);

/* Records a write by the user, and a change that we are making to the backing file. */
void writes_touch(struct writes *writes);
void writes_note_change(struct writes *writes);

/* Changes utimensat's times so that the source obeys them. */
void writes_complete_times(const struct writes *writes, struct timespec times[2]);

/* Our own changes would hide another's from the stamp, so it is checked before the first. */
bool writes_must_check_source(const struct writes *writes);

/* These sleep, and the caller is a user. */
void writes_check_source(struct writes *writes);
int writes_reserve(struct writes *writes);
int writes_for_close(struct writes *writes);
int writes_settle(struct writes *writes);
int writes_flush(struct writes *writes);
int writes_publish(struct writes *writes);
int writes_sync(struct writes *writes, struct page_range range, bool data_only);
int writes_sync_backing(struct writes *writes, bool data_only); /* has the syncing sleep lock */

/*
 * What was written since the last sync may be lost, and is written again. Returns the error.
 * epoch was the present one when the call that failed began. The caller has the syncing sleep lock.
 * Sleeps.
 */
int writes_recover(struct writes *writes, int error, uint32_t epoch);

/* For a failed file that nobody has open, on the pool. Does nothing if it is busy. Sleeps. */
void writes_renew_backing(struct writes *writes);

/* Some data, from this offset on, will never be written. */
void writes_lose(struct writes *writes, int error, int64_t offset);
#define ANYWHERE (-1)

/* The first page from this one on that is not unwritten. Sleeps. */
uint64_t writes_run_end(const struct writes *writes, uint64_t number);

/* Gives up unwritten data and errors. The file is frozen. Sleeps. */
void writes_abandon(struct writes *writes);

/* Records the words for an error of write-back, and returns it. */
int writes_fail(const struct writes *writes, int error);

/* Frees the state whatever it holds. No user, job or transfer may be left. Sleeps. */
void writes_end(struct writes *writes);
