/*
 * What the kernel is to keep of a job's files. The policy decides about chunks of 16 pages, each of
 * which weighs as many as the job has used. Logic alone: the pages themselves are the kernel's.
 */
#pragma once

#include "job/catalog.h"
#include "policy/policy.h"

#define CHUNK_PAGES 16

/* Besides enum use_flag, which gathers how a chunk has been used. */
enum chunk_flag {
    CHUNK_PROBED = 16, /* it has been unmapped, so that its next use shows */
    CHUNK_PINNED = 32,
    CHUNK_ADOPTED = 64, /* it was in the cache already, and has not been used since */
};

struct chunk {
    struct policy_node node;
    uint32_t file; /* NO_FILE in a free one */
    uint32_t index, hash_next;
    uint16_t pages; /* a bit for each */
    uint8_t flags;
};

struct chunk_observer {
    void *context;
    void (*evicted)(void *context, const struct chunk *chunk);
    void (*probe)(void *context, const struct chunk *chunk);
};

struct chunks {
    struct policy policy;
    struct catalog *catalog;
    struct chunk_observer observer;
    struct chunk *list;
    uint32_t highest, room, first_free, count, adopted;
    uint32_t *buckets;
    uint32_t bucket_count;
    uint32_t ghost_extents; /* that the policy's ghosts are sized for */
    uint32_t files;         /* that have any */
    uint64_t capacity, pages, pinned_pages;
    uint64_t evicted_pages;    /* that the job had used, ever */
    uint64_t credit, wariness; /* in pages: see admits_stranger */
    bool keeps_first;
    uint32_t next_probe, misses_since_page_out;
};

int chunks_init(struct chunks *chunks, struct catalog *catalog,
                const struct chunk_observer *observer);

/* Evicts what no longer fits. Called now and then with the same size, it follows the chunks'
 * weight. */
void chunks_resize(struct chunks *chunks, uint64_t capacity);

/* flags is enum use_flag. Returns how many pages were not kept before. */
uint64_t chunks_use(struct chunks *chunks, uint32_t file, struct page_range range, unsigned flags);

/* Take pages in as far as there is room, counting that of noreuse, or for pins. They return where
 * they stopped. */
uint64_t chunks_adopt(struct chunks *chunks, uint32_t file, struct page_range range);
uint64_t chunks_pin(struct chunks *chunks, uint32_t file, struct page_range range);
void chunks_unpin_all(struct chunks *chunks);

/* For a job whose cached pages cannot be adopted. It keeps what it reads first, as will the next.
 */
void chunks_keep_first(struct chunks *chunks);

/* Evicts up to so many of the pages that were adopted and never used. */
void chunks_evict_unused(struct chunks *chunks, uint64_t pages);

/* Evicts up to so many of the pages that were used only once, the newest first. */
void chunks_evict_used_once(struct chunks *chunks, uint64_t pages);

/* A bit for each page that is kept of the chunk that holds a page. */
unsigned chunks_kept(const struct chunks *chunks, uint32_t file, uint64_t page);

static inline uint64_t chunks_room(const struct chunks *chunks)
{
    return excess(chunks->capacity, chunks->pages);
}

static inline struct page_range pages_of_chunk(const struct chunk *chunk)
{
    return (struct page_range){(uint64_t)chunk->index * CHUNK_PAGES,
                               ((uint64_t)chunk->index + 1) * CHUNK_PAGES};
}
