#include "cache/heap.h"

#include <string.h>

#include "cache/budget.h"

#define GRAIN 16
#define FINE_CLASSES 16 /* one per grain; above them, one per number of objects in a frame */
#define NO_SLOT UINT16_MAX

size_t heap_usable_size(size_t size)
{
    size = round_up(size, GRAIN);
    return size <= (size_t)FINE_CLASSES * GRAIN
               ? size
               : round_down(PAGE_BYTES / (PAGE_BYTES / size), GRAIN);
}

static uint32_t *slabs_for(struct heap *heap, size_t usable_size)
{
    size_t grains = usable_size / GRAIN;

    return &heap->slabs_with_room[grains <= FINE_CLASSES ? grains - 1
                                                         : HEAP_CLASSES - PAGE_BYTES / usable_size];
}

/* A free slot begins with the offset of the next one. */
static uint16_t *slot_link(const struct arena *arena, uint32_t frame, size_t offset)
{
    return (uint16_t *)(void *)(frame_bytes(arena, frame) + offset);
}

static void add_slab(struct heap *heap, size_t size)
{
    struct arena *arena = &heap->cache->arena;
    uint32_t frame = arena_take(arena);

    for (size_t offset = 0; offset + size <= PAGE_BYTES; offset += size)
        *slot_link(arena, frame, offset) =
            offset + 2 * size <= PAGE_BYTES ? (uint16_t)(offset + size) : NO_SLOT;
    arena->pages[frame].slab.used = 0;
    arena->pages[frame].slab.first_free = 0;
    frame_list_add(arena->pages, slabs_for(heap, size), frame);
    heap->frames++;
}

void *heap_alloc(struct heap *heap, size_t size)
{
    struct arena *arena = &heap->cache->arena;

    assert(size > 0 && size <= HEAP_MAX_BYTES);
    size = heap_usable_size(size);
    uint32_t *slabs = slabs_for(heap, size);

    /* An eviction may free a slot as well as a frame. */
    while (*slabs == NO_FRAME) {
        if (budget_lets_heap_grow(heap))
            add_slab(heap, size);
        else if (!budget_evict_for_heap(heap))
            return NULL;
    }
    struct page *slab = &arena->pages[*slabs];
    uint16_t *slot = slot_link(arena, *slabs, slab->slab.first_free);

    slab->slab.used++;
    slab->slab.first_free = *slot;
    if (*slot == NO_SLOT)
        frame_list_remove(arena->pages, slabs, *slabs);
    return memset(slot, 0, size);
}

void heap_free(struct heap *heap, void *object, size_t size)
{
    struct arena *arena = &heap->cache->arena;
    uint32_t frame = frame_at(arena, object);
    struct page *slab = &arena->pages[frame];
    uint32_t *slabs = slabs_for(heap, heap_usable_size(size));

#ifndef NDEBUG
    memset(object, 0xdb, size); /* the sanitizers cannot see into the arena */
#endif
    if (slab->slab.first_free == NO_SLOT)
        frame_list_add(arena->pages, slabs, frame);
    *(uint16_t *)object = slab->slab.first_free;
    slab->slab.first_free = (uint16_t)((char *)object - frame_bytes(arena, frame));
    if (--slab->slab.used == 0) {
        frame_list_remove(arena->pages, slabs, frame);
        heap->frames--;
        budget_put_frame(heap->cache, frame);
    }
}
