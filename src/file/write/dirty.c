#include "file/write/dirty.h"

#include "file/mapped.h"
#include "file/write/partial.h"
#include "file/writeback/flusher.h"

#define DIRT (PAGE_UNWRITTEN | PAGE_DIRTY | PAGE_DEFERRED | PAGE_FAILED)

static struct writes *writes_of(const struct page *page)
{
    return load_relaxed(&page->file)->writes;
}

/* sign is 1 or -1; the counts are unsigned and wrap as they should. */
static void count_page(struct writes *writes, uint64_t state, uint32_t sign)
{
    struct files *files = writes->file->device->files;
    uint32_t unwritten = (state & PAGE_UNWRITTEN) ? sign : 0;
    uint32_t counted = (state & PAGE_DEFERRED) ? 0 : unwritten;

    writes->unwritten_pages += unwritten;
    files->unwritten_pages += unwritten;
    writes->counted_pages += counted;
    files->counted_pages += counted;
    writes->waiting_pages += (state & PAGE_DIRTY) ? counted : 0;
    writes->failed_pages += (state & PAGE_FAILED) ? sign : 0;
}

/* A failed file does not count against its device, so that the others go on. */
static void count_file(const struct writes *writes, uint32_t sign)
{
    struct device *device = writes->file->device;

    if (writes->failed_pages)
        return;
    device->counted_pages += sign * writes->counted_pages;
    device->waiting_pages += sign * writes->waiting_pages;
}

static bool leave(struct list *link)
{
    bool was_member = !list_is_empty(link);

    list_remove(link);
    return was_member;
}

static void delist(struct writes *writes)
{
    bool changed = false;

    if (writes->failed_pages || writes->waiting_pages == 0)
        changed |= leave(&writes->dirty_link);
    if (writes->failed_pages == 0)
        changed |= leave(&writes->retry_link);
    if (changed)
        flusher_rearm(writes->file->device->files);
}

void dirty_enlist(struct writes *writes)
{
    struct device *device = writes->file->device;

    if (writes->failed_pages && list_is_empty(&writes->retry_link)) {
        flusher_schedule_retry(writes);
    } else if (!writes->failed_pages && writes->waiting_pages &&
               list_is_empty(&writes->dirty_link)) {
        writes->dirtied_ns = device->files->cache->system->monotonic_ns();
        list_move_back(&device->dirty_files, &writes->dirty_link);
        flusher_rearm(device->files);
    }
}

static void update(struct page *page, uint64_t set, uint64_t clear)
{
    uint64_t before = load_relaxed(&page->state) & DIRT;
    uint64_t after = (before | set) & ~clear;
    if (before == after)
        return;

    struct writes *writes = writes_of(page);
    struct device *device = writes->file->device;
    struct cache *cache = device->files->cache;
    uint32_t counted_before = device->counted_pages;
    uint32_t waiting_before = device->waiting_pages;

    atomic_fetch_xor(&page->state, before ^ after);
    count_file(writes, UINT32_MAX);
    count_page(writes, before, UINT32_MAX);
    count_page(writes, after, 1);
    count_file(writes, 1);

    if (after & ~before & PAGE_UNWRITTEN) {
        bitset_add(&writes->unwritten, page_number(page));
        writes->needs_room = true;
    }
    if (before & ~after & PAGE_UNWRITTEN)
        bitset_remove(&writes->unwritten, &cache->records, page_number(page));

    delist(writes);
    if (device->waiting_pages > waiting_before || (after & ~before & PAGE_FAILED))
        dirty_enlist(writes);
    if (device->counted_pages < counted_before || writes->failed_pages || (before & PAGE_FAILED)) {
        cache_wake(cache, &device->counted_pages);
        cache_wake(cache, &device->files->counted_pages);
    }
    if ((before ^ after) & after & (PAGE_FAILED | PAGE_DEFERRED))
        cache_wake(cache, &device->closed);
}

bool dirty_is_deferred(const struct file *file, uint64_t number)
{
    return ranges_contain(&file->nosync, number) || ranges_contain(&file->held_back, number);
}

static uint64_t dirt_for(const struct page *page)
{
    /* One that is dirty only because we cannot tell would be written over and over. */
    bool deferred = dirty_is_deferred(load_relaxed(&page->file), page_number(page)) ||
                    (mapped_is(page, MAPPED_NO_USERFAULT) && mapped_is(page, MAPPED_OPEN));

    return PAGE_UNWRITTEN | PAGE_DIRTY | (deferred ? PAGE_DEFERRED : 0);
}

void dirty_mark(struct page *page)
{
    partial_forget(writes_of(page), page_number(page));
    update(page, dirt_for(page), 0);
}

void dirty_mark_bytes(struct page *page, size_t within, size_t len)
{
    partial_note(page, within, len);
    update(page, dirt_for(page), 0);
}

void dirty_mark_failed(struct page *page)
{
    partial_rewrite(writes_of(page), page_number(page));
    update(page, dirt_for(page) | PAGE_FAILED, 0);
}

void dirty_begin_write(struct page *page)
{
    partial_begin_write(writes_of(page), page_number(page));
    page_set(page, PAGE_WRITING);
    update(page, 0, PAGE_DIRTY);
}

void dirty_end_write(struct page *page, bool succeeded)
{
    page_clear(page, PAGE_WRITING);
    if (!page_is(page, PAGE_UNWRITTEN))
        return; /* it only bridged a gap */
    /* Even after a failure, since a part may have landed, and stays if the page is discarded. */
    page->written_epoch = writes_of(page)->file->device->files->epoch;
    if (succeeded)
        update(page, 0, page_is(page, PAGE_DIRTY) ? PAGE_FAILED : DIRT);
    else
        dirty_mark_failed(page);
}

void dirty_forget(struct page *page)
{
    update(page, 0, DIRT);
}

void dirty_note_departure(const struct page *page)
{
    struct writes *writes = writes_of(page);

    if (writes && epoch_is_after(page->written_epoch, writes->synced_epoch) &&
        !epoch_is_after(writes->departed_epoch, page->written_epoch))
        writes->departed_epoch = page->written_epoch;
}

void dirty_apply_rules(struct page *page)
{
    if (!page_is(page, PAGE_UNWRITTEN))
        return;
    uint64_t deferred = dirt_for(page) & PAGE_DEFERRED;
    update(page, deferred, deferred ^ PAGE_DEFERRED);
}
