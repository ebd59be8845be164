#include "invariants.h"

#include "file/write/dirty.h"
#include "scheduler.h"

struct counts {
    uint32_t pages, pinned, queued, unwritten, counted, waiting, failed;
};

static void check_flags(const struct file *file, const struct page *page)
{
    uint64_t state = load_relaxed(&page->state);

    sim_check(__builtin_popcountll(state & (PAGE_READABLE | PAGE_READING | PAGE_CHANGING)) == 1);
    sim_check(state & (PAGE_READABLE | PAGE_HOLDS));
    /* A truncation drops its pages in turns, while the file is frozen. */
    sim_check((state & PAGE_CHANGING) || file->writeback_paused ||
              page_number(page) < pages_for(file_size(file)));
    if (state & PAGE_UNWRITTEN)
        sim_check(state & (PAGE_DIRTY | PAGE_WRITING));
    else
        sim_check(!(state & (PAGE_DIRTY | PAGE_DEFERRED | PAGE_FAILED)));
    sim_check(!(state & PAGE_IN_DOUBT) || file->writes->is_recovering);
    /* Whatever keeps a page from the policy will hand it back. */
    if (state & PAGE_PINNED)
        sim_check(page->policy.parked);
    else if (page->policy.parked)
        sim_check((state & PAGE_SLOW_RELEASE) && (state & PAGE_UNEVICTABLE));
    if (!file->pinning)
        sim_check(page_is(page, PAGE_PINNED) == ranges_contain(&file->pins, page_number(page)));
}

static bool will_be_written(const struct writes *writes, uint64_t number)
{
    const struct sweep *sweep = &writes->background;

    return !list_is_empty(&writes->dirty_link) || !list_is_empty(&writes->retry_link) ||
           (!list_is_empty(&sweep->link) &&
            (writes->sweep_again || (number >= sweep->rest.first && number < sweep->rest.end)));
}

static void count_unwritten(const struct file *file, const struct page *page, struct counts *counts)
{
    uint64_t number = page_number(page);
    bool is_counted = !page_is(page, PAGE_DEFERRED);

    sim_check(file->writes && bitset_next(&file->writes->unwritten, number) == number);
    sim_check(file->deferring || is_counted != dirty_is_deferred(file, number));
    counts->unwritten++;
    counts->counted += is_counted;
    counts->failed += page_is(page, PAGE_FAILED);
    if (is_counted && page_is(page, PAGE_DIRTY)) {
        counts->waiting++;
        sim_check(will_be_written(file->writes, number) || dirty_is_deferred(file, number));
    }
}

static void check_writes(const struct writes *writes, const struct counts *counts)
{
    uint32_t members = 0;

    for (uint64_t number = 0; (number = bitset_next(&writes->unwritten, number)) < END_OF_PAGES;
         number++)
        members++;
    sim_check(members == counts->unwritten && writes->unwritten_pages == members);
    sim_check(writes->counted_pages == counts->counted);
    sim_check(writes->waiting_pages == counts->waiting);
    sim_check(writes->failed_pages == counts->failed);
    sim_check(list_is_empty(&writes->retry_link) == (counts->failed == 0));
    sim_check(list_is_empty(&writes->dirty_link) || (counts->waiting && !counts->failed));
}

/* Adds to all, and to the counts of the device. */
static void check_files(const struct treap *node, struct counts *all, struct counts *device)
{
    if (!node)
        return;
    const struct file *file = (const struct file *)node;
    const struct page *pages = cache_of(file)->arena.pages;
    struct counts own = {0};

    for (uint32_t frame = file->first_page; frame; frame = pages[frame].next) {
        const struct page *page = &pages[frame];
        sim_check(pages_find(file, page_number(page)) == page);
        check_flags(file, page);
        own.pages++;
        all->pinned += page_is(page, PAGE_PINNED);
        all->queued += !page->policy.parked;
        if (page_is(page, PAGE_UNWRITTEN))
            count_unwritten(file, page, &own);
    }
    sim_check(own.pages == file->page_count && file->disk_size <= file_size(file));
    if (file->writes)
        check_writes(file->writes, &own);
    all->pages += own.pages;
    all->unwritten += own.unwritten;
    all->counted += own.counted;
    device->counted += own.failed ? 0 : own.counted;
    device->waiting += own.failed ? 0 : own.waiting;
    check_files(node->left, all, device);
    check_files(node->right, all, device);
}

static uint32_t count_orphans(const struct arena *arena)
{
    uint32_t count = 0;

    for (uint32_t frame = 1; frame < arena->end; frame++)
        count +=
            page_is(&arena->pages[frame], PAGE_HOLDS) && !load_relaxed(&arena->pages[frame].file);
    return count;
}

void check_invariants(struct vmio_cache *engine)
{
    const struct cache *cache = &engine->cache;
    const struct arena *arena = &cache->arena;
    struct counts all = {0};

    list_for_each (struct device, device, &engine->files.devices, link) {
        struct counts own = {0};
        check_files(device->records, &all, &own);
        sim_check(device->counted_pages == own.counted && device->waiting_pages == own.waiting);
    }
    sim_check(engine->files.unwritten_pages == all.unwritten);
    sim_check(engine->files.counted_pages == all.counted);
    sim_check(cache->pinned_pages == all.pinned && policy_queued(&cache->policy) == all.queued);
    sim_check(all.pages + count_orphans(arena) + cache->records.frames + cache->meta.frames ==
              arena->live_frames - arena->free_frames);
    sim_check(cache->resizing || arena->live_frames == cache->limits.frames);
}
