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
    atomic_init(&index->mask, 0);
    return error;
}

void index_destroy(struct page_index *index)
{
    region_free(&index->region);
}

static _Atomic uint32_t *bucket_of(const struct page_index *index, const struct page *page)
{
    return index_bucket(index, load_relaxed(&page->file), page_number(page));
}

static void link_page(struct page_index *index, struct page *page)
{
    _Atomic uint32_t *bucket = bucket_of(index, page);

    store_relaxed(&page->hash_next, load_relaxed(bucket));
    store_relaxed(bucket, (uint32_t)(page - index->pages));
}

void index_resize(struct page_index *index, const struct arena *arena)
{
    size_t count = buckets_for(arena->live_frames);

    if (count - 1 == load_relaxed(&index->mask))
        return;
    region_release(&index->region, 0, index->region.reserved_bytes);
    region_use(&index->region, count * sizeof(uint32_t));
    store_relaxed(&index->mask, (uint32_t)(count - 1));

    uint32_t used = arena->live_frames - arena->free_frames;
    for (uint32_t frame = 1; used && frame < arena->end; frame++)
        if (!arena_is_free(arena, frame) && load_relaxed(&index->pages[frame].file))
            link_page(index, &index->pages[frame]);
}

void index_insert(struct page_index *index, struct page *page, struct file *file, uint64_t number)
{
    store_relaxed(&page->file, file);
    store_relaxed(&page->number, number);
    link_page(index, page);
}

void index_remove(struct page_index *index, struct page *page)
{
    _Atomic uint32_t *link = bucket_of(index, page);

    while (&index->pages[load_relaxed(link)] != page)
        link = &index->pages[load_relaxed(link)].hash_next;
    store_relaxed(link, load_relaxed(&page->hash_next));
    store_relaxed(&page->file, NULL);
}
