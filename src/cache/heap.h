/* Small objects in the arena's frames, so that they count in the budget. Needs the cache's lock. */
#pragma once

#include "cache/page.h"

#define HEAP_MAX_BYTES PAGE_BYTES
#define HEAP_CLASSES 31

struct cache;

enum heap_kind {
    HEAP_RECORDS, /* what the engine knows about files */
    HEAP_META,    /* names and attributes */
};

struct heap {
    struct cache *cache;
    enum heap_kind kind;
    uint32_t frames;
    uint32_t slabs_with_room[HEAP_CLASSES];
};

/*
 * Returns zeroed memory, or NULL. It keeps the lock, but may evict any clean page that nobody
 * holds, and any directory that is not in use.
 */
void *heap_alloc(struct heap *heap, size_t size);

/* size is the one that was asked for, or its heap_usable_size. */
void heap_free(struct heap *heap, void *object, size_t size);

size_t heap_usable_size(size_t size);
