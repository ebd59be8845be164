#include "cache/index.h"

static size_t buckets_for(uint32_t frames)
{
    size_t count = 1024;

    while (count < frames)
        count *= 2;
    return count;
}

int index_init(struct page_index *index, const struct arena *arena)
{
    int error = region_reserve(&index->region, buckets_for(arena->max_frames) * sizeof(uint32_t));

    index->pages = arena->pages;
    index->buckets = (_Atomic uint32_t *)(void *)index->region.base;
    atomic_init(&index->last, 0);
    atomic_init(&index->mask, 0);
    return error;
}

void index_destroy(struct page_index *index)
{
    region_free(&index->region);
}

static void set_last(struct page_index *index, uint32_t last)
{
    store_relaxed(&index->last, last);
    store_relaxed(&index->mask, UINT32_MAX >> __builtin_clz(last));
}

/* Moves a bucket's pages to where they now belong. */
static void rehash(struct page_index *index, uint32_t bucket)
{
    uint32_t frame = load_relaxed(&index->buckets[bucket]);

    store_relaxed(&index->buckets[bucket], NO_FRAME);
    while (frame) {
        struct page *page = &index->pages[frame];
        frame = load_relaxed(&page->hash_next);
        index_insert(index, page, load_relaxed(&page->file), page_number(page));
    }
}

bool index_resize_step(struct page_index *index, const struct arena *arena)
{
    size_t bytes = buckets_for(arena->live_frames) * sizeof(uint32_t);
    uint32_t wanted = (uint32_t)(bytes / sizeof(uint32_t) - 1);
    uint32_t last = load_relaxed(&index->last);

    if (last == wanted)
        return false;
    if (last == load_relaxed(&index->mask)) /* the first step of a doubling or a halving */
        region_use(&index->region, bytes);

    if (arena->free_frames == arena->live_frames) {
        set_last(index, wanted);
    } else if (last < wanted) {
        set_last(index, last + 1);
        rehash(index, (last + 1) & (load_relaxed(&index->mask) >> 1));
    } else {
        set_last(index, last - 1);
        rehash(index, last);
    }
    if (load_relaxed(&index->last) != wanted)
        return true;
    region_release(&index->region, bytes, index->region.reserved_bytes - bytes);
    return false;
}
