/*
 * Reading ahead of a stream through a read-only mapping. An absent chunk is read straight into its
 * huge page, so nothing is copied, and its frames never get memory: they stand for the huge page
 * in the budget.
 */
#include <stdlib.h>
#include <string.h>

#include "map/huge.h"

struct huge_read {
    struct transfer transfer;
    struct iovec iov;
    struct huge_fill fill; /* its pages are held and READING */
};

static struct page *page_in(const struct huge_fill *fill, size_t i)
{
    return &fill->mapping->handle->cache->arena.pages[fill->frames[i]];
}

/* ---- The end of a read ---- */

/* Whoever else waits for a page expects its bytes in the frame. */
static bool is_undisturbed(const struct huge_fill *fill)
{
    for (size_t i = 0; i < CHUNK_PAGES; i++)
        if (!load_relaxed(&page_in(fill, i)->file) ||
            (load_relaxed(&page_in(fill, i)->state) & PAGE_HOLDS) > 1)
            return false;
    return true;
}

/* Returns whether the pages have their bytes. */
static bool deliver(const struct huge_fill *fill)
{
    if (is_undisturbed(fill))
        return huge_swap_in(fill);
    for (size_t i = 0; i < CHUNK_PAGES; i++)
        memcpy(page_bytes(&fill->mapping->handle->cache->arena, page_in(fill, i)),
               fill->region.base + i * PAGE_BYTES, PAGE_BYTES);
    return true;
}

static void end_read(struct huge_read *read, size_t count, bool has_bytes)
{
    for (size_t i = 0; i < count; i++) {
        struct page *page = page_in(&read->fill, i);
        if (!has_bytes && load_relaxed(&page->file))
            pages_drop(page, DROP_CLEAN);
        pages_make_readable(read->fill.mapping->handle->cache, page);
    }
    huge_end(&read->fill);
    free(read);
}

/*
 * It wakes no reader: one that got ahead of its handler could pass chunks, and have them evicted,
 * which that handler would then read again.
 * An error is silent here. The fault that needs the page reads it again, and hears of it then.
 */
static void finish(struct transfer *transfer)
{
    struct huge_read *read = (struct huge_read *)transfer;
    struct mapping *mapping = read->fill.mapping;
    struct cache *cache = mapping->handle->cache;

    cache_lock(cache);
    if (transfer->error && transfer->error != -ENODATA)
        cache_count(cache, READ_ERRORS, 1);
    end_read(read, CHUNK_PAGES, !transfer->error && deliver(&read->fill));
    atomic_fetch_sub(&cache->brief_holders, 1);
    mapping->maps->huge_reads--;
    mapping_put(mapping);
    cache_unlock(cache);
}

/* ---- Its start ---- */

static bool is_absent(const struct file *file, struct page_range range)
{
    while (range.first < range.end && !pages_find(file, range.first))
        range.first++;
    return range.first == range.end;
}

/* Returns how many there were frames for. */
static size_t add_pages(struct huge_fill *fill)
{
    const struct vmio_file *handle = fill->mapping->handle;
    size_t count = 0;

    for (uint64_t number = fill->chunk.first; number < fill->chunk.end; number++) {
        struct page *page =
            pages_add(handle->file, number, PAGE_READING,
                      ranges_contain(&handle->noreuse, number) ? PLACE_PASSING : PLACE_BY_POLICY);
        if (!page)
            break;
        fill->frames[count++] = frame_of(&handle->cache->arena, page);
    }
    return count;
}

/* Called without the lock. */
static void obtain_memory_and_read(struct job *job)
{
    struct huge_read *read = CONTAINER_OF(job, struct huge_read, transfer.job);
    const struct file *file = read->fill.mapping->handle->file;
    struct cache *cache = cache_of(file);

    huge_obtain_memory(&read->fill);
    /* Or the read, and then the queue, could end before this call has returned. */
    cache_lock(cache);
    queue_transfer(file->device->queue, &read->transfer);
    cache_unlock(cache);
}

static void submit(struct huge_read *read)
{
    struct huge_fill *fill = &read->fill;
    struct mapping *mapping = fill->mapping;
    struct cache *cache = mapping->handle->cache;
    struct device *device = mapping->handle->file->device;

    mapping->users++;
    mapping->maps->huge_reads++;
    atomic_fetch_add(&cache->brief_holders, 1);
    cache_count(cache, IO_READS, 1);
    cache_count(cache, IO_READ_BYTES, HUGE_PAGE_BYTES);
    cache_count(cache, READAHEAD_BYTES, HUGE_PAGE_BYTES);
    mapped_vacate_frames(cache, fill->frames, CHUNK_PAGES);
    mapped_flush(mapping->maps->files);

    read->iov = (struct iovec){fill->region.base, HUGE_PAGE_BYTES};
    read->transfer =
        backing_transfer(mapping->handle->backing, &read->iov, fill->chunk.first * PAGE_BYTES);
    read->transfer.iov_count = 1;
    read->transfer.needed_bytes = HUGE_PAGE_BYTES;
    read->transfer.done = finish;
    read->transfer.job.run = obtain_memory_and_read;
    /* Zeroing a huge page takes as long as a fast disk's read, so several threads do it. */
    if (device->traits.local) {
        pool_submit(&device->queue->pool, &read->transfer.job);
        return;
    }
    /* A server may need its requests in order. */
    cache_unlock(cache);
    obtain_memory_and_read(&read->transfer.job);
    cache_lock(cache);
}

static bool start_read(struct mapping *mapping, struct page_range chunk)
{
    const struct file *file = mapping->handle->file;

    if (!may_be_huge(mapping, chunk) || chunk.end > page_of(file->disk_size) ||
        !is_absent(file, chunk))
        return false;
    struct huge_read *read = malloc(sizeof *read);
    if (!read || !huge_begin(&read->fill, mapping, chunk)) {
        free(read);
        return false;
    }
    size_t count = add_pages(&read->fill);
    if (count == CHUNK_PAGES)
        submit(read);
    else
        end_read(read, count, false);
    return count == CHUNK_PAGES;
}

/* ---- The window ---- */

static uint64_t max_window(const struct mapping *mapping)
{
    return round_down(mapping->handle->cache->limits.window_max_pages, CHUNK_PAGES);
}

bool stream_is_possible(const struct mapping *mapping, struct page_range chunk)
{
    return max_window(mapping) && may_be_huge(mapping, chunk);
}

/* Twice as far as the stream has come, like a read's. What it has passed may have gone already. */
static uint64_t window_at(const struct mapping *mapping, uint64_t number)
{
    const struct vmio_file *handle = mapping->handle;
    uint64_t most = max_window(mapping);
    uint64_t run = CHUNK_PAGES;

    if (ranges_contain(&handle->sequential, number))
        return most;
    while (2 * run < most && run < number && is_used(pages_find(handle->file, number - run - 1)))
        run += CHUNK_PAGES;
    return min_u64(2 * run, most);
}

/* The last chunk is spared, for threads that share the pass and are a little behind. */
static void demote_passed(struct mapping *mapping, uint64_t number)
{
    uint64_t end = excess(number, CHUNK_PAGES);
    uint64_t first = excess(end, max_window(mapping) + CHUNK_PAGES);

    if (mapping->passed_end <= end)
        first = max_u64(first, mapping->passed_end);
    load_demote(mapping->handle, (struct page_range){first, end});
    mapping->passed_end = end;
}

void stream_advance(struct mapping *mapping, struct page_range chunk)
{
    struct vmio_file *handle = mapping->handle;
    const struct limits *limits = &handle->cache->limits;
    uint64_t window = window_at(mapping, chunk.first);
    uint64_t end = min_u64(min_u64(chunk.end + window, mapping->pages.end),
                           ranges_next(&handle->random, chunk.end).first);
    /*
     * A reader that is slower than the device would not fault again before the end of the window,
     * and then wait. So its last chunk goes into frames, and the fault on it comes in time.
     */
    bool is_slow = !huge_is_under_way(mapping, chunk) &&
                   !is_mapped_in(mapping, pages_find(handle->file, chunk.first));

    if ((window == max_window(mapping) && limits->cache_behind) ||
        ranges_contain(&handle->noreuse, chunk.first))
        demote_passed(mapping, chunk.first);
    for (uint64_t first = chunk.first;
         first < end && !mapping->is_changing &&
         mapping->maps->huge_reads * CHUNK_PAGES < limits->readahead_pages;
         first += CHUNK_PAGES) {
        struct page_range next = {first, min_u64(first + CHUNK_PAGES, end)};
        if (!huge_is_under_way(mapping, next) &&
            ((is_slow && next.end == end) || !start_read(mapping, next)))
            fetch_range(handle, next, FETCH_AHEAD);
    }
}
