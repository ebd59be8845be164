/* Inside the tier. Fields are guarded by the cache's lock unless marked (c), constant. */
#pragma once

#include "tier/extents.h"
#include "util/list.h"

#define INDEX_BUFFER_PAGES INDEX_ENTRIES_PAGE

struct tier_file {
    int fd;             /* (c) */
    uint32_t alignment; /* of direct I/O, or 0 if it is buffered */
};

/* Pages on their way to the disk. Positions count up for ever, and wrap around the ring. */
struct staging {
    char *bytes; /* (c) */
    struct staged {
        uint32_t id; /* of the extent that begins here, or 0 for a page that is skipped */
        bool is_copied;
    } * pages;
    uint32_t length;     /* (c) */
    uint64_t head, tail; /* the next to be written, and to be taken */
};

enum trouble {
    TROUBLE_DAMAGE,
    TROUBLE_READ,
    TROUBLE_WRITE,
    TROUBLE_SLOW,
    TROUBLE_MEMORY,
    TROUBLE_WRITE_LIMIT,
};

struct tier {
    struct extents extents;
    struct cache *cache;     /* (c) */
    struct tier_owner owner; /* (c) with a source of its own */
    int directory;           /* (c) locked */
    struct tier_file index, data;
    struct queue queue;         /* of its own, so that its stall holds up no other I/O */
    struct region buffers;      /* (c) the next two, and the staged bytes */
    struct tier_prefix *prefix; /* its header is constant */
    char *index_buffer;         /* for the owner of recording */
    struct list names, changes;
    uint64_t size_bytes;
    uint64_t memory_bytes; /* taken from the budget */
    unsigned troubles;     /* that were reported, a bit for each */

    struct staging staging;
    uint64_t paused_until_ns; /* after a failed write */
    uint64_t waits_paid_ns;   /* by when the time that readers have waited is earned */
    uint64_t last_wait_ns;

    bool recording; /* a sleep lock: to write the index file, or to resize */
    bool is_resizing;
    bool has_new_salts;
    bool is_growing, wants_growth;
    bool wants_fitting; /* of the files to a new size */
    int fitting_error;
    unsigned unrecorded_drops; /* in the round that is under way, as in struct extents */
    uint64_t vital_round;      /* the last one that a change in the source waits for */
    uint64_t failed_round;
    uint64_t next_growth_ns; /* after the budget has refused it */
    uint64_t begun_rounds, ended_rounds, wanted_rounds, overdue_round;

    pthread_t filler, recorder; /* (c) */
    pthread_cond_t filler_work, recorder_work;
    bool is_recorder_idle;
    bool is_stopping, has_filler, has_recorder;
};

/* The run of its file in which a reader has last missed. */
struct run {
    uint64_t number;
    uint64_t end;   /* of the last piece */
    uint32_t pages; /* that it has offered there */
    unsigned near_in_a_row, deserved_in_a_row, judged_blocks;
    bool is_admitted;
};

struct tier_name {
    struct list link;
    struct tier *tier;            /* (c) */
    uint64_t key, version, stamp; /* (c) */
    uint64_t settled_ns;          /* (c) on the monotonic clock */
    uint64_t ctime_ns;            /* (c) */
    enum tier_kind kind;          /* (c) */
    uint64_t file_pages;          /* (c) */
    struct run run;
    bool is_wanted, is_kept; /* see tier_want */
    unsigned refs;
    bool is_void; /* something else may be at its path */
    char path[];  /* (c) within the source */
};

static inline uint64_t tier_now_ns(const struct tier *tier)
{
    return tier->cache->system->monotonic_ns();
}

/* ---- tier.c ---- */

void tier_warn(struct tier *tier, enum trouble trouble, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Makes room for more extents, as far as the budget allows. The caller has recording. Sleeps. */
void tier_grow_index(struct tier *tier);

/* Cuts or extends the files to the present size. The same. */
void tier_fit_files(struct tier *tier);

/* ---- directory.c ---- */

/* Called without the lock. Opens and locks the files, or says why they cannot be the tier. */
int directory_claim(struct tier *tier, const char *path);
void directory_release(struct tier *tier);

struct transfer tier_file_transfer(const struct tier *tier, const struct tier_file *file,
                                   struct iovec *iov, uint64_t first_page, uint64_t pages);

/* These drop the lock. A write counts against the limit. */
int tier_file_read(struct tier *tier, struct tier_file *file, void *bytes, struct page_range pages);
int tier_file_write(struct tier *tier, struct tier_file *file, void *bytes,
                    struct page_range pages);
int tier_file_sync(struct tier *tier, const struct tier_file *file);
int tier_file_truncate(struct tier *tier, const struct tier_file *file, uint64_t pages);

/* ---- record.c ---- */

/* Reads the prefix, or begins afresh, and says how many pages of entries follow. Sleeps. */
int record_load_prefix(struct tier *tier, uint64_t *entry_pages);
void record_load_entries(struct tier *tier, uint64_t entry_pages);

void *record_run(void *argument); /* the tier */

/* To be called after the extents may have changed. */
void record_soon(struct tier *tier);

/*
 * Sees to it that nothing of these kinds which was dropped returns after a crash. Returns false if
 * the disk fails, or takes too long. Sleeps.
 */
bool record_drops(struct tier *tier, unsigned kinds);

void record_new_salt(struct tier *tier, uint32_t index);

/* Empties the index file, if it cannot be kept true. Sleeps. */
void record_give_up(struct tier *tier, uint64_t pages_left);

/* ---- names.c ---- */

/* The version's first extent that ends after a page, or NULL. It drops those of other versions. */
struct extent *name_extent_from(struct tier_name *name, uint64_t page);

/* Returns NULL during a change at the path. */
struct tier_name *name_new(struct tier *tier, enum tier_kind kind, const char *path,
                           uint64_t version);

/* ---- admission.c ---- */

/* Tells the policy of a miss within one block, and returns whether it is to enter. */
bool admission_grant(struct tier_name *name, struct page_range piece);

/* ---- fill.c ---- */

void *fill_run(void *argument); /* the tier */

/* Whether so many pages would enter now. If it may wait, it sleeps. */
bool fill_can_take(struct tier *tier, uint64_t pages, bool may_wait);

/* The same as tier_offer, for pages that lie side by side. It keeps the lock. */
void fill_from(struct tier_name *name, struct page_range pages, const char *bytes);

/* Waits until what has been staged so far is written. Sleeps. */
void fill_await(struct tier *tier, uint64_t deadline_ns);
