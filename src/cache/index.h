/*
 * Finds a page by file and number: a hash table that is chained through the descriptors, so it
 * costs the same however sparsely a file is cached, and an insertion cannot fail.
 *
 * It grows and shrinks one bucket at a time (linear hashing), and works at every size in between.
 *
 * Changes need the cache's lock. A lookup without it may miss a page or return a wrong one, but
 * never leaves the descriptors; the caller checks the page against its state word.
 */
#pragma once

#include "cache/arena.h"

/* A power of two of buckets, one or two per frame. */
#define INDEX_BYTES_PER_FRAME (2 * sizeof(uint32_t))

struct page_index {
    struct page *pages;
    _Atomic uint32_t *buckets;
    _Atomic uint32_t last; /* the highest bucket */
    _Atomic uint32_t mask; /* the fewest low bits that cover it */
    struct region region;
};

int index_init(struct page_index *index, const struct arena *arena);
void index_destroy(struct page_index *index);

/* Brings the table one step nearer to the size for the live frames. Returns false once it has it.
 */
bool index_resize_step(struct page_index *index, const struct arena *arena);

/* Neighbouring pages get neighbouring buckets, so they share cache lines and never collide. */
static inline _Atomic uint32_t *index_bucket(const struct page_index *index,
                                             const struct file *file, uint64_t number)
{
    uint64_t stretch = (uintptr_t)file + ((number >> 9) << 20);
    uint64_t start = (stretch * UINT64_C(0x9e3779b97f4a7c15)) >> 32;
    uint32_t mask = load_relaxed(&index->mask);
    uint64_t bucket = (start + (number & 511)) & mask;

    if (unlikely(bucket > load_relaxed(&index->last)))
        bucket &= mask >> 1;
    return &index->buckets[bucket];
}

/* Without the lock, chains may change under the walk, so max_steps must bound it. */
static inline struct page *index_walk(const struct page_index *index, const struct file *file,
                                      uint64_t number, uint32_t max_steps)
{
    uint32_t frame = load_relaxed(index_bucket(index, file, number));

    for (; frame && max_steps; max_steps--) {
        struct page *page = &index->pages[frame];
        if (likely(page_belongs(page, file, number)))
            return page;
        frame = load_relaxed(&page->hash_next);
    }
    return NULL;
}

static inline void index_insert(struct page_index *index, struct page *page, struct file *file,
                                uint64_t number)
{
    _Atomic uint32_t *bucket = index_bucket(index, file, number);

    store_relaxed(&page->file, file);
    store_relaxed(&page->number, number);
    store_relaxed(&page->hash_next, load_relaxed(bucket));
    store_relaxed(bucket, (uint32_t)(page - index->pages));
}

static inline void index_remove(struct page_index *index, struct page *page)
{
    _Atomic uint32_t *link = index_bucket(index, load_relaxed(&page->file), page_number(page));

    while (&index->pages[load_relaxed(link)] != page)
        link = &index->pages[load_relaxed(link)].hash_next;
    store_relaxed(link, load_relaxed(&page->hash_next));
    store_relaxed(&page->file, NULL);
}
