/*
 * A file's pages enter and leave the cache here. A page that leaves while it is held becomes an
 * orphan: it is in no index, keeps its bytes, and is freed by its last holder.
 */
#pragma once

#include "file/record.h"

enum placement {
    PLACE_BY_POLICY,
    PLACE_KEEP,    /* the user says that it will be needed */
    PLACE_PASSING, /* the user says that it will not be needed again */
};

enum drop {
    DROP_UNPINNED,  /* clean pages that are not pinned */
    DROP_CLEAN,     /* all but unwritten pages */
    DROP_UNWRITTEN, /* their data is given up; write-back must be stopped */
    DROP_ERASED,    /* all, since the backing file has dropped the range too; likewise */
};

static inline struct page *pages_find(const struct file *file, uint64_t number)
{
    return index_walk(&cache_of(file)->index, file, number, UINT32_MAX);
}

/* The same, sooner if it lies in the frame after that of another page, which may be NULL. */
static inline struct page *pages_find_after(const struct file *file, uint64_t number,
                                            struct page *before)
{
    return before && page_belongs(before + 1, file, number) ? before + 1 : pages_find(file, number);
}

/* How many pages at the start of a range are not cached. */
uint32_t pages_count_absent(const struct file *file, struct page_range range);

/* Returns a held page in this state, with any bytes, or NULL if there is no frame. May evict. */
struct page *pages_add(struct file *file, uint64_t number, uint64_t state,
                       enum placement placement);

/* The same for absent pages that are to be read. Returns how many there were frames for. */
uint32_t pages_add_run(struct file *file, struct page_range range, enum placement placement,
                       uint32_t *frames);

/* Returns a held orphan, or NULL. May evict. */
struct page *pages_add_scratch(struct cache *cache);

/*
 * Returns the page, held and CHANGING, for a caller with the file's sleep lock. If others hold it,
 * they keep the old bytes and a copy takes its place; NULL if there is no frame for that. May
 * evict.
 */
struct page *pages_begin_change(struct page *page);

/* Makes a READING or CHANGING page readable, and drops the hold that came with it. */
void pages_make_readable(struct cache *cache, struct page *page);

void pages_hold(struct page *page);
void pages_release(struct cache *cache, struct page *page);

/* Takes the lock only if it must. Returns false if the page had no hold. */
bool pages_release_unlocked(struct cache *cache, struct page *page);

/* Tells the policy if a page that it found unevictable has become evictable. */
void pages_reconsider(struct cache *cache, struct page *page);

void pages_drop(struct page *page, enum drop drop);

/* Brings a page into line with its file's pins. */
void pages_apply_pins(struct page *page);

/* The budget's reclaim_ops. */
uint64_t pages_key(const struct page *page);
void pages_evict(struct page *page);
bool pages_move(struct page *page);

/* ---- page_ranges.c: the caller has a reference to the file ---- */

/* May drop or evict any page. */
typedef void page_visitor(struct page *page, void *context);

/*
 * Visits once each page that is cached throughout, and may pass over those that are added
 * meanwhile. It has the lock in turns. Sleeps.
 */
void pages_walk(struct file *file, struct page_range range, page_visitor *visit, void *context);

void pages_drop_in_turns(struct file *file, struct page_range range, enum drop drop);

/* These keep the lock. They are for a short range, and for a file with few pages that can go. */
void pages_drop_range(struct file *file, struct page_range range, enum drop drop);
void pages_drop_rest(struct file *file, enum drop drop);

/* Whether it takes turns to go through all of them. */
bool pages_are_many(const struct file *file);

uint32_t pages_count_clean(const struct file *file);

/* Brings the pages of a range into line with the file's pins, nosync ranges and holds. Sleeps. */
void pages_apply_rules(struct file *file, struct page_range range);
