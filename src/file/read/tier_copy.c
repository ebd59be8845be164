/* Copying to the tier what RAM has already, since no read of the source will bring it. */
#include <stdlib.h>

#include "cache/turn.h"
#include "file/pages.h"
#include "file/read/tiered.h"

#define MAX_AROUND_PAGES 4096

/* Pages that were read during another's long write may be older than their stamp. */
static bool may_copy(const struct file *file, const struct tier_name *name)
{
    return tiered_is_current(file, name) && tier_name_is_settled(name) &&
           (file->has_own_stamp || tier_name_was_settled_at(name, file->seen_ns));
}

static struct page *find_readable(const struct file *file, uint64_t number)
{
    struct page *page = number < pages_for(file->disk_size) ? pages_find(file, number) : NULL;

    return page && page_is(page, PAGE_READABLE) && !page_is(page, PAGE_MAPPED) ? page : NULL;
}

/* Copies the cached pages at the start of a part of a block, and returns how many. Sleeps. */
static uint32_t copy_run(struct file *file, struct tier_name *name, struct page_range part,
                         enum tier_admission admission)
{
    struct cache *cache = cache_of(file);
    uint32_t frames[TIER_BLOCK_PAGES];
    uint32_t count = 0;

    for (struct page *page;
         part.first + count < part.end && (page = find_readable(file, part.first + count));) {
        pages_hold(page);
        frames[count++] = frame_of(&cache->arena, page);
    }
    atomic_fetch_add(&cache->brief_holders, 1);
    tier_offer_as(name, (struct page_range){part.first, part.first + count}, frames, admission);
    for (uint32_t i = 0; i < count; i++)
        pages_release(cache, &cache->arena.pages[frames[i]]);
    atomic_fetch_sub(&cache->brief_holders, 1);
    return count;
}

static void note_lowest(struct page *page, void *lowest)
{
    *(uint64_t *)lowest = min_u64(*(uint64_t *)lowest, page_number(page));
}

/* The first cached page of a range, or its end. Sleeps. */
static uint64_t next_cached(struct file *file, struct page_range range)
{
    pages_walk(file, range, note_lowest, &range.end);
    return range.end;
}

void tiered_copy(struct file *file, struct tier_name *name, struct page_range range,
                 enum tier_admission admission)
{
    struct turn turn = {cache_of(file)};
    uint64_t gap = 0;

    range.end = min_u64(range.end, pages_for(file->disk_size));
    tier_name_get(name);
    for (; file->page_count && may_copy(file, name); turn_step(&turn)) {
        range.first = tier_next_missing(name, range);
        if (range.first >= range.end)
            break;
        struct page_range part = {range.first,
                                  min_u64(range.end, round_up(range.first + 1, TIER_BLOCK_PAGES))};
        uint32_t count = 0;
        if (find_readable(file, part.first)) {
            tier_await_room(name, part, true);
            count = may_copy(file, name) ? copy_run(file, name, part, admission) : 0;
        }
        range.first += count ?: 1;
        turn.steps += count;
        gap = count ? 0 : gap + 1;
        if (gap > file->page_count) { /* a sparse file may have terabytes more of it */
            range.first = next_cached(file, range);
            gap = 0;
        }
    }
    tier_name_put(name);
}

/* ---- Around a read ---- */

struct copying {
    struct job job;
    struct file *file;
    struct tier_name *name;
    struct page_range range;
};

static void copy_on_pool(struct job *job)
{
    struct copying *copying = CONTAINER_OF(job, struct copying, job);
    struct files *files = copying->file->device->files;

    cache_lock(files->cache);
    tiered_copy(copying->file, copying->name, copying->range, ADMIT_ALWAYS);
    tier_name_put(copying->name);
    file_put(copying->file);
    if (--files->fetches == 0)
        cache_wake(files->cache, &files->fetches);
    cache_unlock(files->cache);
    free(copying);
}

static bool is_held(struct tier_name *name, uint64_t page)
{
    return tier_next_missing(name, (struct page_range){page, page + 1}) != page;
}

static bool is_only_in_ram(const struct file *file, struct tier_name *name, uint64_t page)
{
    return find_readable(file, page) && !is_held(name, page);
}

void tiered_copy_around(struct file *file, struct tier_name *name, struct page_range pages)
{
    struct files *files = file->device->files;
    struct page_range range = pages;

    if (!may_copy(file, name) || !tier_is_admitting(name) || !tier_is_keeping_up(files->tier) ||
        !is_held(name, pages.first) || !is_held(name, pages.end - 1))
        return;
    while (range.first > excess(pages.first, MAX_AROUND_PAGES) &&
           is_only_in_ram(file, name, range.first - 1))
        range.first--;
    while (range.end < pages.end + MAX_AROUND_PAGES && is_only_in_ram(file, name, range.end))
        range.end++;
    bool has_work = range.first < pages.first || range.end > pages.end ||
                    tier_next_missing(name, pages) < pages.end;
    struct copying *copying = has_work ? malloc(sizeof *copying) : NULL;
    if (!copying)
        return;

    *copying = (struct copying){{.run = copy_on_pool}, file, name, range};
    tier_name_get(name);
    file->refs++;
    files->fetches++;
    pool_submit(&tier_queue(files->tier)->pool, &copying->job);
}
