/* Inside the tier. Fields are guarded by the cache's lock unless marked (c), constant. */
#pragma once

#include "tier/extents.h"
#include "util/list.h"

#define INDEX_BUFFER_PAGES 18
#define PATIENCE_NS (3 * NS_PER_S) /* with a disk that may have stalled */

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
    bool has_unrecorded_drops; /* in the round that is under way */
    bool wants_growth;
    uint64_t next_growth_ns; /* after the budget has refused it */
    uint64_t begun_rounds, ended_rounds, wanted_rounds, overdue_round;

    pthread_t filler, recorder; /* (c) */
    pthread_cond_t filler_work, recorder_work;
    bool is_recorder_idle;
    bool stops_filling, stops_recording;
};

struct tier_name {
    struct list link;
    struct tier *tier;            /* (c) */
    uint64_t key, version, stamp; /* (c) */
    uint64_t settled_ns;          /* (c) on the monotonic clock */
    struct page_range run;        /* pieces in a row that have had one verdict */
    bool is_run_admitted;
    bool is_wanted, is_kept; /* see tier_want */
    unsigned deserved_in_a_row;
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

/* Sees to it that nothing which was dropped returns after a crash. Sleeps. */
void record_drops(struct tier *tier);

/* ---- names.c ---- */

/* The version's first extent that ends after a page, or NULL. It drops those of other versions. */
struct extent *name_extent_from(struct tier_name *name, uint64_t page);

/* ---- fill.c ---- */

void *fill_run(void *argument); /* the tier */

/* Waits until what has been staged so far is written. Sleeps. */
void fill_await(struct tier *tier, uint64_t deadline_ns);
