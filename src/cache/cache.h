/* The memory that file data and metadata share, with its lock, its limits and its counters. */
#pragma once

#include "cache/heap.h"
#include "cache/index.h"
#include "cache/tally.h"
#include "io/queue.h"
#include "io/sleep.h"
#include "options/options.h"

/* How the budget asks the layers above for memory. All are called with the lock, and keep it. */
struct reclaim_ops {
    uint64_t (*page_key)(const struct page *page);
    /* Frees a clean page that the policy has claimed. */
    void (*evict_page)(struct page *page);
    /* Moves a page that nobody holds into a free frame, and frees its own. */
    bool (*move_page)(struct page *page);
    /* Starts writing dirty pages. Returns whether any are on their way. */
    bool (*launder)(struct cache *cache);
    /* Evicts a directory that has been idle for at least this many page loads, if there is one. */
    bool (*evict_meta)(struct cache *cache, uint32_t idle_loads);
    /* Has a front end give up nodes. Returns whether any are on their way. */
    bool (*reclaim_nodes)(struct cache *cache);
};

/* What the options come to, for the present budget. */
struct limits {
    uint64_t budget_bytes;
    uint32_t frames;
    uint32_t data_min_frames; /* what neither metadata nor pins may take */
    uint32_t meta_min_frames;
    uint32_t dirty_max_pages;
    uint32_t readahead_pages; /* of all streams together */
    uint32_t window_max_pages;
    uint32_t lent_window_pages; /* the same, while memory is free */
    uint64_t dirty_backlog_ns, dirty_age_ns;
    bool cache_behind;
};

/* (c) constant; (l) lock; (a) atomic; (s) see the type */
struct cache {
    struct page_index index;        /* (s) */
    const struct system *system;    /* (c) */
    unsigned fork_generation;       /* (c) */
    struct reclaim_ops reclaim_ops; /* (c) */
    struct arena arena;             /* (s) */
    struct policy policy;           /* (s) */
    struct tally tally;             /* (s) */

    pthread_mutex_t lock;
    struct options options;             /* (l) */
    struct limits limits;               /* (l) */
    uint32_t turn_steps;                /* (l) between two looks at the clock: see turn.h */
    uint64_t turn_ns;                   /* (l) */
    struct heap records, meta;          /* (l) */
    uint32_t last_version;              /* (l) */
    uint64_t aside_bytes;               /* (l) of the budget, in memory that is not the arena's */
    uint32_t pinned_pages;              /* (l) */
    uint32_t promised_pages;            /* (l) to pins that are loading */
    bool is_locked, has_swappable_pins; /* (l) see budget_lock_pins */
    bool resizing;                      /* (l) a sleep lock */
    _Atomic uint32_t brief_holders;     /* (a) see budget_wait */
    _Atomic uint64_t counters[NAME_COUNT]; /* (a) */
    struct sleep_queues sleep_queues;      /* (l) */
    struct queue queue;                    /* (s) */
};

int cache_init(struct cache *cache, const struct system *system, const struct options *options,
               const struct reclaim_ops *reclaim_ops);
void cache_destroy(struct cache *cache);

static inline void cache_lock(struct cache *cache)
{
    pthread_mutex_lock(&cache->lock);
}

static inline void cache_unlock(struct cache *cache)
{
    pthread_mutex_unlock(&cache->lock);
}

/* Lets a front end tell which of its requests reached the source. */
extern __thread unsigned backing_calls_of_thread __attribute__((tls_model("initial-exec")));

static inline void cache_count(struct cache *cache, enum name_id counter, uint64_t amount)
{
    backing_calls_of_thread += counter >= IO_READS && counter <= IO_META_CALLS;
    atomic_fetch_add_explicit(&cache->counters[counter], amount, memory_order_relaxed);
}

/* Everything below needs the lock. */

/*
 * Drops the lock until someone wakes the channel, which is the address of what is awaited. It may
 * return early, so callers loop. reason is the counter that explains the stall.
 */
void cache_sleep(struct cache *cache, const void *channel, enum name_id reason);
void cache_sleep_until(struct cache *cache, const void *channel, enum name_id reason,
                       uint64_t deadline_ns);
void cache_wake(struct cache *cache, const void *channel);

/* A sleep lock may be kept across sleeps and I/O. It is a flag that the cache's lock guards. */
void sleep_lock(struct cache *cache, bool *taken);
void sleep_unlock(struct cache *cache, bool *taken);

/* Makes a page unreadable, unless its state has any of the given bits. */
bool cache_try_close_page(struct cache *cache, struct page *page, uint64_t unless);

/* Gives a frame that was free a new version and this state. */
void cache_reset_page(struct cache *cache, struct page *page, uint64_t state);
