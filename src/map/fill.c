/*
 * Moving pages from their frames into a mapping. Small runs are copied in by the kernel, and a
 * whole chunk of a read-only mapping by us, into a huge page.
 */
#include <string.h>
#include <sys/mman.h>

#include "cache/budget.h"
#include "file/write/dirty.h"
#include "io/userfault.h"
#include "map/huge.h"

#define MAX_RUN_PAGES 64 /* copied under the lock */
#define MAX_AHEAD_CHUNKS 4
#define MAX_HUGE_COPIES 2 /* each has a huge page outside the budget for a moment */

/* Mapped pages wait for their reader in the policy's window, beside those that are read ahead. */
uint64_t fill_max_pages(const struct mapping *mapping)
{
    const struct cache *cache = mapping->handle->cache;

    return clamp_u64(max_u64(cache->limits.readahead_pages / 4, cache->arena.free_frames / 8), 1,
                     CHUNK_PAGES);
}

uint64_t fill_ahead_pages(const struct mapping *mapping)
{
    return min_u64(mapping->handle->cache->limits.readahead_pages / 4 / CHUNK_PAGES,
                   MAX_AHEAD_CHUNKS) *
           CHUNK_PAGES;
}

struct page_range chunk_of(const struct mapping *mapping, uint64_t number)
{
    uint64_t within = page_of((uintptr_t)address_of(mapping, number) % HUGE_PAGE_BYTES);

    return intersect((struct page_range){excess(number, within), number + CHUNK_PAGES - within},
                     mapping->pages);
}

static int load_for(const struct mapping *mapping, struct page_range range, bool reads_ahead,
                    struct load *load)
{
    load->handle = mapping->handle;
    load->pages = range;
    load->call = reads_ahead ? range : (struct page_range){0, 0};
    return load_in_place(load, (uint32_t)(fill_ahead_pages(mapping) + 2 * fill_max_pages(mapping)));
}

static unsigned tags_of(const struct mapping *mapping)
{
    if (!mapping->writable)
        return MAPPED_READ_ONLY | (mapping->has_userfault ? 0 : MAPPED_NO_USERFAULT);
    return mapping->has_userfault ? 0 : MAPPED_NO_USERFAULT | MAPPED_OPEN;
}

void install_page(struct mapping *mapping, struct page *page, unsigned tags)
{
    struct cache *cache = mapping->handle->cache;
    bool is_first_use = policy_touch(&cache->policy, &page->policy);

    tally_add(&cache->tally, is_first_use ? 0 : PAGE_BYTES, is_first_use ? PAGE_BYTES : 0);
    mapped_enter(page, address_of(mapping, page_number(page)), tags);
    if (tags & MAPPED_OPEN) { /* no store to it can be noticed */
        dirty_mark(page);
        dirty_apply_rules(page);
    }
}

/* Makes a readable page held and unreadable, unless someone else holds it. */
static bool try_close_for_move(struct cache *cache, struct page *page)
{
    if (!cache_try_close_page(cache, page, PAGE_HOLDS))
        return false;
    atomic_fetch_add(&page->state, PAGE_CHANGING + 1);
    return true;
}

/* ---- Small pages ---- */

static int copy_in(struct mapping *mapping, uint64_t number, const char *bytes, size_t len)
{
    struct files *files = mapping->maps->files;
    char *start = address_of(mapping, number);

    mapped_flush(files);
    if (space_is_barred(mapping, (struct page_range){number, number + page_of(len)}))
        space_unbar(mapping);
    if (mapping->has_userfault) {
        int error = userfault_fill(files->userfault, start, bytes, len, mapping->writable);
        if (error)
            madvise(start, len, MADV_DONTNEED_LOCKED);
        return error;
    }
    if (mprotect(start, len, PROT_READ | PROT_WRITE))
        return -errno;
    memcpy(start, bytes, len);
    return mapping->writable ? 0 : (int)errno_result(mprotect(start, len, PROT_READ));
}

/* Returns the page closed for the move, or NULL with the reason, if there is one, in *error. */
static struct page *take_page(struct mapping *mapping, uint64_t number, int *error)
{
    struct file *file = mapping->handle->file;

    if ((tags_of(mapping) & MAPPED_OPEN) &&
        !bitset_reserve(&file->writes->unwritten, &cache_of(file)->records)) {
        *error = -ENOBUFS;
        return NULL;
    }
    struct page *page = pages_find(file, number);
    /* A page has one address, so it moves between two mappings of it. */
    if (page && page_is(page, PAGE_MAPPED) && !is_mapped_in(mapping, page) &&
        !mapped_move_back(page))
        *error = -EBUSY;
    if (!page || !page_is(page, PAGE_READABLE))
        return NULL;
    page = pages_begin_change(page);
    *error = page ? 0 : -ENOBUFS;
    return page;
}

/* Moves pages that lie side by side, from the first of a range on, and advances the range. */
static int move_run(struct mapping *mapping, struct page_range *range)
{
    struct cache *cache = mapping->handle->cache;
    /* One at a time where each needs its own place in the dirty set. */
    uint64_t limit =
        min_u64(range->end - range->first, tags_of(mapping) & MAPPED_OPEN ? 1 : MAX_RUN_PAGES);
    int error = 0;
    struct page *pages = take_page(mapping, range->first, &error);
    uint32_t frames[MAX_RUN_PAGES];
    size_t count = 1;

    if (!pages)
        return error;
    while (count < limit &&
           pages_find(mapping->handle->file, range->first + count) == pages + count &&
           page_is(pages + count, PAGE_READABLE) && try_close_for_move(cache, pages + count))
        count++;

    error = copy_in(mapping, range->first, page_bytes(&cache->arena, pages), count * PAGE_BYTES);
    for (size_t i = 0; i < count; i++) {
        frames[i] = frame_of(&cache->arena, &pages[i]);
        if (!error)
            install_page(mapping, &pages[i], tags_of(mapping));
        pages_make_readable(cache, &pages[i]);
    }
    if (!error) {
        mapped_vacate_frames(cache, frames, count);
        range->first += count;
    }
    return error;
}

static void skip_pages_at_home(const struct mapping *mapping, struct page_range *range)
{
    while (range->first < range->end &&
           is_mapped_in(mapping, pages_find(mapping->handle->file, range->first)))
        range->first++;
}

static int fill_small(struct mapping *mapping, struct page_range range, bool reads_ahead)
{
    struct cache *cache = mapping->handle->cache;
    int error = 0;

    for (skip_pages_at_home(mapping, &range); !error && range.first < range.end;
         skip_pages_at_home(mapping, &range)) {
        struct load load;
        error = load_for(mapping, range, reads_ahead, &load);
        if (load.count == 0)
            break;
        load_end_locked(&load);

        struct page_range loaded = {range.first, range.first + load.count};
        for (uint64_t before = END_OF_PAGES;
             !error && loaded.first < loaded.end && loaded.first != before;) {
            before = loaded.first;
            error = move_run(mapping, &loaded);
            skip_pages_at_home(mapping, &loaded);
        }
        range.first = loaded.first;
        if (error == -ENOBUFS || error == -EBUSY)
            error = budget_wait(cache);
    }
    return error;
}

/* ---- Huge pages ---- */

struct huge_copy {
    struct huge_fill fill;
    uint64_t states[CHUNK_PAGES]; /* of the pages when they were copied */
};

static bool has_mapped_page(const struct file *file, struct page_range range)
{
    for (uint64_t number = range.first; number < range.end; number++) {
        const struct page *page = pages_find(file, number);
        if (page && page_is(page, PAGE_MAPPED))
            return true;
    }
    return false;
}

/* Copies without the lock, and without holding the pages afterwards: their versions will tell. */
static bool stage(struct huge_copy *copy, bool reads_ahead)
{
    struct huge_fill *fill = &copy->fill;
    struct cache *cache = fill->mapping->handle->cache;

    cache_unlock(cache);
    huge_obtain_memory(fill);
    cache_lock(cache);
    for (uint64_t done = 0; done < CHUNK_PAGES;) {
        struct page_range rest = {fill->chunk.first + done, fill->chunk.end};
        struct load load;
        if (load_for(fill->mapping, rest, reads_ahead, &load) || load.count == 0)
            return false;
        for (uint32_t i = 0; i < load.count; i++)
            copy->states[done + i] = load_relaxed(&cache->arena.pages[load.frames[i]].state);
        cache_unlock(cache);
        for (uint32_t i = 0; i < load.count; i++, done++)
            if (copy->states[done] & PAGE_READABLE)
                memcpy(fill->region.base + done * PAGE_BYTES,
                       frame_bytes(&cache->arena, load.frames[i]), PAGE_BYTES);
        load_end(&load, 0);
        cache_lock(cache);
    }
    return true;
}

static void install(struct huge_copy *copy)
{
    struct huge_fill *fill = &copy->fill;
    struct cache *cache = fill->mapping->handle->cache;
    uint32_t count = 0;

    for (; count < CHUNK_PAGES; count++) {
        struct page *page = pages_find(fill->mapping->handle->file, fill->chunk.first + count);
        if (!page || !(copy->states[count] & PAGE_READABLE) ||
            !page_unchanged(copy->states[count], load_relaxed(&page->state)) ||
            !try_close_for_move(cache, page))
            break;
        fill->frames[count] = frame_of(&cache->arena, page);
    }
    if (count == CHUNK_PAGES && huge_swap_in(fill))
        mapped_vacate_frames(cache, fill->frames, count);
    for (uint32_t i = 0; i < count; i++)
        pages_make_readable(cache, &cache->arena.pages[fill->frames[i]]);
}

/* Whatever this leaves undone is done with small pages. */
static void fill_huge(struct mapping *mapping, struct page_range chunk, bool reads_ahead)
{
    struct maps *maps = mapping->maps;
    struct huge_copy copy;

    if (maps->huge_copies == MAX_HUGE_COPIES || !may_be_huge(mapping, chunk) ||
        has_mapped_page(mapping->handle->file, chunk) || !huge_begin(&copy.fill, mapping, chunk))
        return;
    maps->huge_copies++;
    if (stage(&copy, reads_ahead))
        install(&copy);
    maps->huge_copies--;
    huge_end(&copy.fill);
}

int fill_range(struct mapping *mapping, struct page_range range, bool reads_ahead)
{
    struct cache *cache = mapping->handle->cache;
    int error = 0;

    range = intersect(range, mapping->pages);
    while (!error &&
           range.first < min_u64(range.end, pages_for(file_size(mapping->handle->file)))) {
        struct page_range chunk = chunk_of(mapping, range.first);
        struct page_range part = intersect(chunk, range);

        while (huge_is_under_way(mapping, chunk))
            cache_sleep(cache, &mapping->maps->huge_fills, WAIT_READ);
        fill_huge(mapping, part, reads_ahead);
        error = fill_small(mapping, part, reads_ahead);
        range.first = part.end;
    }
    return error;
}
