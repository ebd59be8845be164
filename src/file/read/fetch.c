#include "file/read/fetch.h"

#include <stdlib.h>
#include <string.h>

#include "file/run.h"

#define MAX_GAP_PAGES 8
#define MAX_FETCHES 512 /* bounds the memory that they take outside the budget */

struct fetch {
    struct transfer transfer;
    struct file *file;
    struct backing *backing;
    struct chain_link link; /* if its device is_fuse */
    struct page *sink;      /* held, for what is read before its pages; or NULL */
    size_t expected_bytes;
    uint32_t count;
    uint32_t *frames; /* after iov; each is held */
    struct iovec iov[];
};

static enum placement placement_for(const struct vmio_file *handle, uint64_t number,
                                    enum fetch_purpose purpose)
{
    if (purpose == FETCH_KEEP)
        return PLACE_KEEP;
    return ranges_contain(&handle->noreuse, number) ? PLACE_PASSING : PLACE_BY_POLICY;
}

static enum run_page classify(const void *file, uint64_t number)
{
    return pages_find(file, number) ? RUN_GAP : RUN_WANTED;
}

static void fill_run(struct fetch *fetch, struct vmio_file *handle, uint64_t first, uint32_t length,
                     enum fetch_purpose purpose)
{
    struct arena *arena = &handle->cache->arena;

    for (uint64_t number = first; number < first + length; number++) {
        /* Each page of a gap gets a frame of its own, since Btrfs checks what it has read. */
        struct page *page = pages_find(fetch->file, number)
                                ? pages_add_scratch(handle->cache)
                                : pages_add(fetch->file, number, PAGE_READING,
                                            placement_for(handle, number, purpose));
        if (!page)
            return;
        fetch->frames[fetch->count++] = frame_of(arena, page);
        transfer_append(&fetch->transfer, page_bytes(arena, page), PAGE_BYTES);
        if (purpose != FETCH_EXACT && load_relaxed(&page->file))
            cache_count(handle->cache, READAHEAD_BYTES, PAGE_BYTES);
    }
}

static uint64_t now_ns(const struct fetch *fetch)
{
    return fetch->transfer.system->monotonic_ns();
}

static void take_turn(struct chain_link *link)
{
    struct fetch *fetch = CONTAINER_OF(link, struct fetch, link);

    if (fetch->transfer.done)
        queue_transfer(fetch->file->device->queue, &fetch->transfer);
    else
        cache_wake(cache_of(fetch->file), fetch);
}

static void join_chain(struct fetch *fetch, uint64_t first, enum fetch_purpose purpose)
{
    struct page_range pages = {page_of((uint64_t)fetch->transfer.offset), first + fetch->count};

    fetch->link = (struct chain_link){fetch->backing, pages, take_turn, purpose == FETCH_AHEAD};
    chain_join(&fetch->file->device->chains, &fetch->link, now_ns(fetch));
}

static uint32_t max_pages(const struct device *device, enum fetch_purpose purpose)
{
    if (purpose != FETCH_EXACT && device->traits.is_fuse && depth_is_tested(&device->chains.depth))
        return DEPTH_TEST_PAGES;
    return MAX_REQUEST_PAGES;
}

/* The cached pages since the handle's last request, if they are to be read too. */
static uint32_t bridge_pages(const struct vmio_file *handle, uint64_t first)
{
    const struct device *device = handle->file->device;
    uint64_t gap = excess(first, handle->readahead.fetched_end);

    if (!handle->readahead.fetched_end ||
        gap > depth_bridge_pages(&device->chains.depth, device->latency_ns) ||
        !pages_find(handle->file, first - 1))
        return 0;
    return (uint32_t)gap;
}

/* They all go into one frame. */
static void add_bridge(struct fetch *fetch, uint32_t pages)
{
    struct cache *cache = cache_of(fetch->file);

    if (pages == 0 || !(fetch->sink = pages_add_scratch(cache)))
        return;
    for (uint32_t i = 0; i < pages; i++)
        fetch->iov[fetch->transfer.iov_count++] =
            (struct iovec){page_bytes(&cache->arena, fetch->sink), PAGE_BYTES};
    fetch->transfer.offset -= (off_t)(pages * PAGE_BYTES);
    fetch->transfer.needed_bytes = pages * PAGE_BYTES;
}

static void free_fetch(struct fetch *fetch, struct cache *cache)
{
    if (fetch->sink)
        pages_release(cache, fetch->sink);
    free(fetch);
}

static int prepare_run(struct vmio_file *handle, struct page_range *range,
                       enum fetch_purpose purpose, struct fetch **result)
{
    struct file *file = handle->file;
    struct backing *backing = handle->backing;
    if (!backing)
        return NOT_CONNECTED;

    uint64_t offset = range->first * PAGE_BYTES;
    uint64_t end = min_u64(range->end, pages_for(file->disk_size));
    uint32_t length =
        run_length(range->first, min_u64(end - range->first, max_pages(file->device, purpose)),
                   purpose == FETCH_EXACT ? 0 : MAX_GAP_PAGES, classify, file);
    uint32_t bridged = bridge_pages(handle, range->first);
    struct fetch *fetch =
        malloc(sizeof *fetch + (bridged + length) * (sizeof(struct iovec) + sizeof(uint32_t)));
    if (!fetch)
        return -ENOMEM;

    *fetch = (struct fetch){
        .transfer = backing_transfer(backing, fetch->iov, offset),
        .file = file,
        .backing = backing,
        .frames = (uint32_t *)(void *)(fetch->iov + bridged + length),
    };
    add_bridge(fetch, bridged);
    fill_run(fetch, handle, range->first, length, purpose);
    if (fetch->count == 0) {
        free_fetch(fetch, handle->cache);
        return -ENOBUFS;
    }
    fetch->expected_bytes = min_u64(fetch->count * PAGE_BYTES, file->disk_size - offset);
    fetch->transfer.needed_bytes += fetch->expected_bytes;
    if (file->device->traits.is_fuse)
        join_chain(fetch, range->first, purpose);
    range->first += fetch->count;
    handle->readahead.fetched_end = range->first;

    file->refs++;
    backing_get(backing);
    file->device->files->fetches++;
    atomic_fetch_add(&handle->cache->brief_holders, 1);
    cache_count(handle->cache, IO_READS, 1);
    cache_count(handle->cache, IO_READ_BYTES, fetch->transfer.needed_bytes);
    *result = fetch;
    return 0;
}

struct page *fetch_zeros(struct vmio_file *handle, uint64_t number, enum fetch_purpose purpose)
{
    struct page *page =
        pages_add(handle->file, number, PAGE_READING, placement_for(handle, number, purpose));

    if (!page)
        return NULL;
    memset(page_bytes(&handle->cache->arena, page), 0, PAGE_BYTES);
    pages_make_readable(handle->cache, page);
    return page;
}

int fetch_prepare(struct vmio_file *handle, struct page_range *range, enum fetch_purpose purpose,
                  struct fetch **fetch)
{
    struct file *file = handle->file;

    *fetch = NULL;
    range->end = min_u64(range->end, pages_for(file_size(file)));
    for (; range->first < range->end; range->first++) {
        if (pages_find(file, range->first))
            continue;
        if (range->first * PAGE_BYTES < file->disk_size)
            return prepare_run(handle, range, purpose, fetch);
        if (!fetch_zeros(handle, range->first, purpose))
            return -ENOBUFS;
    }
    return 0;
}

/* Takes the lock. */
static int finish(struct fetch *fetch)
{
    struct files *files = fetch->file->device->files;
    struct cache *cache = files->cache;
    int error = fetch->transfer.error;
    size_t tail_bytes = fetch->count * PAGE_BYTES - fetch->expected_bytes;

    memset(frame_bytes(&cache->arena, fetch->frames[fetch->count - 1]) + PAGE_BYTES - tail_bytes, 0,
           tail_bytes);
    cache_lock(cache);
    if (fetch->file->device->traits.is_fuse)
        chain_leave(&fetch->file->device->chains, &fetch->link, now_ns(fetch), error != 0);
    for (uint32_t i = 0; i < fetch->count; i++) {
        struct page *page = &cache->arena.pages[fetch->frames[i]];
        if (error && load_relaxed(&page->file))
            pages_drop(page, DROP_CLEAN);
        pages_make_readable(cache, page);
    }
    if (error && error != -ENODATA)
        cache_count(cache, READ_ERRORS, 1);
    backing_note_transfer(fetch->backing, &fetch->transfer);
    backing_put(cache, fetch->backing);
    file_put(fetch->file);
    atomic_fetch_sub(&cache->brief_holders, 1);
    if (--files->fetches == 0)
        cache_wake(cache, &files->fetches);
    free_fetch(fetch, cache);
    return error;
}

int fetch_perform(struct fetch *fetch)
{
    struct cache *cache = cache_of(fetch->file);
    struct device *device = fetch->file->device;

    while (fetch->link.is_waiting)
        cache_sleep(cache, fetch, WAIT_READ);
    uint64_t start_ns = device->traits.local ? 0 : now_ns(fetch);
    cache_unlock(cache);
    transfer_perform(&fetch->transfer);
    int error = finish(fetch);
    /* Read-ahead is not timed, since it waits behind itself. */
    if (!device->traits.local && !error)
        device->latency_ns =
            readahead_latency_ns(device->latency_ns, cache->system->monotonic_ns() - start_ns);
    return error;
}

static void finish_on_queue(struct transfer *transfer)
{
    struct fetch *fetch = (struct fetch *)transfer;
    struct cache *cache = cache_of(fetch->file);

    finish(fetch);
    cache_unlock(cache);
}

void fetch_start(struct fetch *fetch)
{
    fetch->transfer.done = finish_on_queue;
    if (!fetch->link.is_waiting)
        queue_transfer(fetch->file->device->queue, &fetch->transfer);
}

void fetch_range(struct vmio_file *handle, struct page_range range, enum fetch_purpose purpose)
{
    struct fetch *fetch;

    while (handle->file->device->files->fetches < MAX_FETCHES &&
           fetch_prepare(handle, &range, purpose, &fetch) == 0 && fetch)
        fetch_start(fetch);
}
