/*
 * The tier's index in memory, with its space and its policy. It does no I/O, and takes no lock.
 *
 * An extent's id is also its entry's place in the index file, counted from 1. A hash of the path
 * leads to a search tree, in which a file's extents lie together and in order.
 */
#pragma once

#include "tier/format.h"
#include "tier/space.h"
#include "util/treap.h"

enum extent_state {
    EXTENT_FREE,
    EXTENT_FILLING,   /* on its way to the disk */
    EXTENT_ABANDONED, /* the same, but dropped meanwhile, and in no tree */
    EXTENT_STORED,    /* only these are known to the policy and the index file */
};

struct extent {
    struct treap node; /* by the key's low half, and then the first page */
    struct policy_node policy;
    uint64_t checksum; /* until it is stored, the version that will seed it */
    uint32_t key_high;
    uint32_t tag;  /* the version's low half */
    uint32_t slot; /* or the next free id */
    uint8_t pages, kind, state;
    bool is_kept; /* from the policy */
};

/* Some stores send much of a file for the sake of one hole, so this much enters and leaves as one.
 */
#define MAX_RUN_PAGES 4096
#define RUNS_IN_TIER 8

#define EXTENTS_PER_BUCKET 4
#define BYTES_PER_EXTENT                                                                           \
    (sizeof(struct extent) + GHOST_BYTES_PER_FRAME + sizeof(void *) / EXTENTS_PER_BUCKET)

struct extents {
    struct policy policy;
    struct ghosts run_ghosts; /* see admission.c; apart, since a growing index forgets its own */
    struct space space;
    struct region region;
    struct extent *all; /* they never move */
    uint32_t max_capacity;
    uint32_t capacity; /* a multiple of ENTRIES_PER_PAGE */
    uint32_t count;    /* that are not free */
    uint32_t highest;  /* no id above it is in use, or in the free list */
    uint32_t first_free;
    struct treap **buckets;
    bool *is_page_changed; /* of the index file's entries, since they were last written */
    bool has_changes;
    unsigned drops; /* among them: a bit for each kind of extent */
    uint32_t listing_pages, kept_listing_pages, kept_listings;

    /* What is left of the last victim's neighbours in its run, that were about as idle. */
    struct leaving {
        uint64_t key;
        struct page_range pages;
        uint32_t used_by; /* on the policy's clock */
    } leaving;
};

#define ANY_KIND (~0U)

int extents_init(struct extents *extents, uint32_t max_capacity);
void extents_destroy(struct extents *extents);

/* Drops what no longer fits. Nothing may be filling, unless both only grow. */
int extents_resize(struct extents *extents, uint32_t slots, uint32_t capacity);

static inline uint32_t extent_id(const struct extents *extents, const struct extent *extent)
{
    return (uint32_t)(extent - extents->all);
}

static inline struct page_range extent_pages(const struct extent *extent)
{
    uint64_t first = (uint32_t)extent->node.key;

    return (struct page_range){first, first + extent->pages};
}

/* One block in so many pages of a large file leaves a ghost. */
#define RUN_GHOST_PAGES 256

static inline uint32_t extents_run_ghost_frames(uint64_t slots)
{
    return (uint32_t)(slots / RUN_GHOST_PAGES + 128);
}

static inline uint64_t extents_run_pages(const struct extents *extents)
{
    return min_u64(MAX_RUN_PAGES, extents->space.slots / RUNS_IN_TIER);
}

/* The file's first extent that ends after a page, or NULL. */
struct extent *extents_from(const struct extents *extents, uint64_t key, uint64_t page);

/* What the policy knows the file's page by. */
uint64_t extents_policy_key(uint64_t key, uint64_t page);

/* Adds a filling extent for the first of the pages, which none has. Needs a free id and slot. */
struct extent *extents_add(struct extents *extents, enum tier_kind kind, uint64_t key,
                           uint64_t version, struct page_range pages);

/* Ends the filling. */
void extents_store(struct extents *extents, struct extent *extent);
void extents_fail(struct extents *extents, struct extent *extent);

void extents_keep(struct extents *extents, struct extent *extent);
void extents_keep_none(struct extents *extents);

void extents_drop(struct extents *extents, struct extent *extent);

/* Of a few extents that could be evicted, in pages missed. */
uint32_t extents_longest_idle(const struct extents *extents);

/* Drops the policy's choice. Returns false if it has none. */
bool extents_evict(struct extents *extents, uint32_t wanted_pages);

/* Takes the next page of the index file's entries, whatever its bytes are. */
void extents_load_page(struct extents *extents, const struct tier_entry *entries);

void extents_save_page(const struct extents *extents, uint32_t page, struct tier_entry *entries);
