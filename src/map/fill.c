/*
 * Moving pages into a mapping. Small runs are copied in by the kernel. A whole chunk of a read-only
 * mapping is copied into a fresh huge page, which mremap then puts in place in one step.
 */
#include <string.h>
#include <sys/mman.h>

#include "core/budget.h"
#include "file/dirty.h"
#include "io/userfault.h"
#include "map/mapping.h"

#define MAX_RUN_PAGES 64 /* copied under the lock */
#define MAX_AHEAD_CHUNKS 4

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
        return HOME_READ_ONLY | (mapping->is_watched ? 0 : HOME_UNWATCHED);
    return mapping->is_watched ? 0 : HOME_UNWATCHED | HOME_OPEN;
}

/* The page is held and CHANGING. Stores cannot be noticed where nothing watches, so it is dirty. */
static void settle_in(struct mapping *mapping, struct page *page, unsigned tags)
{
    struct cache *cache = mapping->handle->cache;
    bool is_first_use = policy_touch(&cache->policy, &page->policy);

    tally_add(&cache->tally, is_first_use ? 0 : PAGE_BYTES, is_first_use ? PAGE_BYTES : 0);
    home_enter(page, address_of(mapping, page_number(page)), tags);
    if (tags & HOME_OPEN) {
        dirty_mark(page);
        dirty_apply_rules(page);
    }
}

static bool is_barred(const struct mapping *mapping, struct page_range range)
{
    for (unsigned i = 0; i < mapping->bar_count; i++)
        if (bytes_of(intersect(mapping->bars[i], range)))
            return true;
    return false;
}

/* ---- Small pages ---- */

static int copy_in(struct mapping *mapping, uint64_t number, const char *bytes, size_t len)
{
    struct files *files = mapping->maps->files;
    char *start = address_of(mapping, number);

    homes_flush(files);
    if (is_barred(mapping, (struct page_range){number, number + page_of(len)}))
        space_unbar(mapping);
    if (mapping->is_watched) {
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

    if ((tags_of(mapping) & HOME_OPEN) &&
        !bitset_reserve(&file->writes->unwritten, &cache_of(file)->records)) {
        *error = -ENOBUFS;
        return NULL;
    }
    struct page *page = pages_find(file, number);
    /* A page has one home, so two mappings of it take turns. */
    if (page && page_is(page, PAGE_MAPPED) && !is_at_home(mapping, page) && !home_recall(page))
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
        min_u64(range->end - range->first, tags_of(mapping) & HOME_OPEN ? 1 : MAX_RUN_PAGES);
    int error = 0;
    struct page *pages = take_page(mapping, range->first, &error);
    size_t count = 1;

    if (!pages)
        return error;
    while (count < limit &&
           pages_find(mapping->handle->file, range->first + count) == pages + count &&
           page_is(pages + count, PAGE_READABLE) && !page_is(pages + count, PAGE_HOLDS) &&
           cache_try_close_page(cache, pages + count, PAGE_HOLDS))
        atomic_fetch_add(&pages[count++].state, PAGE_CHANGING + 1);

    error = copy_in(mapping, range->first, page_bytes(&cache->arena, pages), count * PAGE_BYTES);
    for (size_t i = 0; i < count; i++) {
        if (!error)
            settle_in(mapping, &pages[i], tags_of(mapping));
        pages_publish(cache, &pages[i]);
    }
    if (!error) {
        homes_vacate(cache, frame_of(&cache->arena, pages), count);
        range->first += count;
    }
    return error;
}

static void skip_pages_at_home(const struct mapping *mapping, struct page_range *range)
{
    while (range->first < range->end &&
           is_at_home(mapping, pages_find(mapping->handle->file, range->first)))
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

struct huge_fill {
    struct mapping *mapping;
    struct page_range chunk;
    char *room, *bytes;
    bool is_huge;
    uint64_t states[CHUNK_PAGES]; /* of the pages when they were copied */
};

static bool may_be_huge(const struct mapping *mapping, struct page_range range)
{
    const struct file *file = mapping->handle->file;

    if (range.end - range.first != CHUNK_PAGES || range.end > mapping->huge_end ||
        range.end > pages_for(file_size(file)) || is_barred(mapping, range))
        return false;
    for (uint64_t number = range.first; number < range.end; number++) {
        const struct page *page = pages_find(file, number);
        if (page && page_is(page, PAGE_MAPPED))
            return false;
    }
    return true;
}

/* The kernel may have no huge page to give. If it had, one touch has brought in all of it. */
static void obtain_memory(struct huge_fill *fill)
{
    struct cache *cache = fill->mapping->handle->cache;
    unsigned char is_resident = 0;

    cache_unlock(cache);
    fill->bytes[0] = 0;
    mincore(fill->bytes + HUGE_PAGE_BYTES - PAGE_BYTES, PAGE_BYTES, &is_resident);
    fill->is_huge = is_resident & 1;
    cache_lock(cache);
}

/* Copies without the lock, and without holding the pages afterwards: their versions will tell. */
static bool stage(struct huge_fill *fill, bool reads_ahead)
{
    struct cache *cache = fill->mapping->handle->cache;

    obtain_memory(fill);
    for (uint64_t done = 0; done < CHUNK_PAGES;) {
        struct page_range rest = {fill->chunk.first + done, fill->chunk.end};
        struct load load;
        if (load_for(fill->mapping, rest, reads_ahead, &load) || load.count == 0)
            return false;
        for (uint32_t i = 0; i < load.count; i++)
            fill->states[done + i] = load_relaxed(&cache->arena.pages[load.frames[i]].state);
        cache_unlock(cache);
        for (uint32_t i = 0; i < load.count; i++, done++)
            if (fill->states[done] & PAGE_READABLE)
                memcpy(fill->bytes + done * PAGE_BYTES, frame_bytes(&cache->arena, load.frames[i]),
                       PAGE_BYTES);
        load_end(&load, 0);
        cache_lock(cache);
    }
    return true;
}

static void publish_chunk(const struct huge_fill *fill, uint64_t count, bool is_in_place)
{
    struct cache *cache = fill->mapping->handle->cache;
    uint32_t run_frame = 0;
    size_t run = 0;

    for (uint64_t i = 0; i < count; i++) {
        struct page *page = pages_find(fill->mapping->handle->file, fill->chunk.first + i);
        if (is_in_place) {
            settle_in(fill->mapping, page, HOME_READ_ONLY | (fill->is_huge ? HOME_HUGE : 0));
            if (frame_of(&cache->arena, page) != run_frame + run) {
                homes_spare(fill->mapping->maps->files, run_frame, run);
                run_frame = frame_of(&cache->arena, page);
                run = 0;
            }
            run++;
        }
        pages_publish(cache, page);
    }
    homes_spare(fill->mapping->maps->files, run_frame, run);
}

static bool swap_in(const struct huge_fill *fill)
{
    struct mapping *mapping = fill->mapping;
    char *start = address_of(mapping, fill->chunk.first);

    homes_flush(mapping->maps->files);
    if (is_barred(mapping, fill->chunk) || mprotect(fill->bytes, HUGE_PAGE_BYTES, PROT_READ))
        return false;
    /* It arrives unregistered, which does no harm while every page is there. */
    if (mremap(fill->bytes, HUGE_PAGE_BYTES, HUGE_PAGE_BYTES,
               MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP, start) != MAP_FAILED &&
        userfault_register(mapping->maps->files->userfault, start, HUGE_PAGE_BYTES, false) == 0)
        return true;
    space_reset(mapping, fill->chunk);
    return false;
}

static void install(const struct huge_fill *fill)
{
    struct cache *cache = fill->mapping->handle->cache;
    uint64_t count = 0;

    for (; count < CHUNK_PAGES; count++) {
        struct page *page = pages_find(fill->mapping->handle->file, fill->chunk.first + count);
        if (!page || !(fill->states[count] & PAGE_READABLE) ||
            !page_unchanged(fill->states[count], load_relaxed(&page->state)) ||
            !cache_try_close_page(cache, page, PAGE_HOLDS))
            break;
        atomic_fetch_add(&page->state, PAGE_CHANGING + 1);
    }
    publish_chunk(fill, count, count == CHUNK_PAGES && swap_in(fill));
}

static const char **find_slot(struct maps *maps, const char *start)
{
    for (int i = 0; i < MAX_HUGE_FILLS; i++)
        if (maps->huge_fills[i] == start)
            return &maps->huge_fills[i];
    return NULL;
}

/* Whatever this leaves undone is done with small pages. */
static void fill_huge(struct mapping *mapping, struct page_range chunk, bool reads_ahead)
{
    struct cache *cache = mapping->handle->cache;
    struct huge_fill fill = {mapping, chunk};
    const char **slot = may_be_huge(mapping, chunk) ? find_slot(mapping->maps, NULL) : NULL;
    if (!slot)
        return;

    fill.room = mmap(NULL, 2 * HUGE_PAGE_BYTES, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (fill.room == MAP_FAILED)
        return;
    fill.bytes =
        fill.room + (HUGE_PAGE_BYTES - (uintptr_t)fill.room % HUGE_PAGE_BYTES) % HUGE_PAGE_BYTES;
    *slot = address_of(mapping, chunk.first);
    madvise(fill.bytes, HUGE_PAGE_BYTES, MADV_DONTDUMP);
    if (madvise(fill.bytes, HUGE_PAGE_BYTES, MADV_HUGEPAGE) == 0 &&
        madvise(fill.bytes, HUGE_PAGE_BYTES, MADV_DONTFORK) == 0 && stage(&fill, reads_ahead))
        install(&fill);
    munmap(fill.room, 2 * HUGE_PAGE_BYTES);
    *slot = NULL;
    cache_wake(cache, mapping->maps->huge_fills);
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

        while (find_slot(mapping->maps, address_of(mapping, chunk.first)))
            cache_sleep(cache, mapping->maps->huge_fills, WAIT_READ);
        fill_huge(mapping, part, reads_ahead);
        error = fill_small(mapping, part, reads_ahead);
        range.first = part.end;
    }
    return error;
}
