/*
 * The frames and their descriptors. A frame is retired (it has no memory), free or in use.
 * The lowest free frame is handed out first, so what is loaded in sequence lies in sequence.
 * Everything here needs the cache's lock, but for the two base addresses, which are constant.
 */
#pragma once

#include "cache/page.h"
#include "util/region.h"

struct arena {
    char *bytes;
    struct page *pages;
    uint32_t max_frames; /* what the address space has room for */
    uint32_t end;        /* every frame from here on is retired */
    uint32_t live_frames, free_frames;
    uint32_t highest_taken; /* the frames above it have no memory yet */
    uint32_t lowest_free;   /* no frame below it is free */
    bool has_holes;

    uint64_t *live_bits, *free_bits;
    uint64_t *free_summary; /* a bit for each word of free_bits that is not zero */
    struct region byte_region, page_region, bit_region;
};

int arena_init(struct arena *arena, uint32_t max_frames);
void arena_destroy(struct arena *arena);

/* Returns NO_FRAME if none is free. */
uint32_t arena_take(struct arena *arena);
void arena_put(struct arena *arena, uint32_t frame);

bool arena_is_free(const struct arena *arena, uint32_t frame);

/* Brings retired frames back until this many are live. */
void arena_grow(struct arena *arena, uint32_t live_frames);

/* From now on frames in use may have no memory, which a new huge page would give back to them. */
void arena_allow_holes(struct arena *arena);

/* Takes a free frame out of service. arena_trim then returns the memory of a range of them. */
void arena_retire(struct arena *arena, uint32_t frame);
void arena_trim(struct arena *arena, uint32_t first, uint32_t end);

static inline char *frame_bytes(const struct arena *arena, uint32_t frame)
{
    return arena->bytes + frame * PAGE_BYTES;
}

static inline uint32_t frame_at(const struct arena *arena, const void *address)
{
    return (uint32_t)page_of((uint64_t)((const char *)address - arena->bytes));
}

static inline uint32_t frame_of(const struct arena *arena, const struct page *page)
{
    return (uint32_t)(page - arena->pages);
}

static inline char *page_bytes(const struct arena *arena, const struct page *page)
{
    return frame_bytes(arena, frame_of(arena, page));
}
