/*
 * After a failed fsync. Linux reports a lost write once, and a later fsync succeeds without it. So
 * whatever was written since the last good fsync is written again, even if it is still in flight.
 */
#include "file/pages.h"
#include "file/write/dirty.h"
#include "file/writeback/sweep.h"

struct recovery {
    struct writes *writes;
    bool has_pages; /* to write again */
};

static void doubt_if_unsynced(struct page *page, void *context)
{
    const struct writes *writes = context;

    if (epoch_is_after(page->written_epoch, writes->synced_epoch) ||
        (page_is(page, PAGE_WRITING) && page_is(page, PAGE_UNWRITTEN)))
        page_set(page, PAGE_IN_DOUBT);
}

static void fail_if_in_doubt(struct page *page, void *context)
{
    struct recovery *recovery = context;
    struct writes *writes = recovery->writes;
    struct cache *cache = cache_of(writes->file);

    if (!page_is(page, PAGE_IN_DOUBT))
        return;
    if (page_is(page, PAGE_UNWRITTEN) || bitset_reserve(&writes->unwritten, &cache->records))
        dirty_mark_failed(page);
    else
        writes_lose(writes, writes->error, ANYWHERE);
    recovery->has_pages = true;
    page_clear(page, PAGE_IN_DOUBT);
    pages_reconsider(cache, page);
}

int writes_recover(struct writes *writes, int error, uint32_t epoch)
{
    struct file *file = writes->file;
    struct recovery recovery = {writes, writes->failed_pages != 0};

    writeback_note_error(writes, error);
    dirty_enlist(writes);
    writes->unsynced = true;

    /* A page that was written again and evicted before the epoch moves would count as lost. */
    writes->is_recovering = true;
    /* In two walks, since marking one page may evict another. */
    pages_walk(file, ALL_PAGES, doubt_if_unsynced, writes);
    pages_walk(file, ALL_PAGES, fail_if_in_doubt, &recovery);
    writes->is_recovering = false;

    /* With nothing to write again, it is the size that may not be stable. */
    if (epoch_is_after(writes->departed_epoch, writes->synced_epoch) ||
        (!recovery.has_pages && !writes->users))
        writes_lose(writes, error, ANYWHERE);
    writes->synced_epoch = epoch;
    cache_wake(cache_of(file), &file->device->closed);
    writeback_pump(file->device);
    return writes_fail(writes, error);
}
