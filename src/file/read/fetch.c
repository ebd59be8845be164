#include "file/read/fetch.h"

#include <stdlib.h>
#include <string.h>

#include "file/read/tiered.h"
#include "file/run.h"

#define MAX_GAP_PAGES 8
#define MAX_FETCHES 512 /* bounds the memory that they take outside the budget */

struct fetch {
    struct transfer transfer;
    struct file *file;
    struct backing *backing; /* NULL if it reads the tier */
    struct chain_link link;  /* if it reads a FUSE store */
    struct tier_name *name;  /* if it reads the tier, or may fill it */
    struct tier_read from_tier;
    struct page *sink; /* held, for what is read before first; or NULL */
    uint64_t first;
    uint64_t start_ns; /* if it measures the source's latency */
    size_t expected_bytes;
    uint32_t data_generation;
    uint32_t count;
    uint32_t offered; /* of those, to the tier */
    uint32_t *frames; /* after iov; each is held */
    struct iovec iov[];
};

static enum placement placement_for(const struct vmio_file *handle, uint64_t number,
                                    enum fetch_purpose purpose)
{
    if (purpose == FETCH_KEEP)
        return PLACE_KEEP;
    if (purpose == FETCH_PASSING)
        return PLACE_PASSING;
    return ranges_contain(&handle->noreuse, number) ? PLACE_PASSING : PLACE_BY_POLICY;
}

/* Where the placement of a page may change next. */
static uint64_t placement_end(const struct vmio_file *handle, uint64_t number)
{
    struct page_range noreuse = ranges_next(&handle->noreuse, number);

    return noreuse.first > number ? noreuse.first : noreuse.end;
}

static enum run_page classify(const void *file, uint64_t number)
{
    return pages_find(file, number) ? RUN_GAP : RUN_WANTED;
}

static uint64_t next_number(const struct fetch *fetch)
{
    return fetch->first + fetch->count;
}

static void append_frames(struct fetch *fetch, uint32_t count)
{
    const struct arena *arena = &cache_of(fetch->file)->arena;
    const uint32_t *frames = fetch->frames + fetch->count;

    for (uint32_t first = 0, end = 1; first < count; first = end++) {
        while (end < count && frames[end] == frames[end - 1] + 1)
            end++;
        transfer_append(&fetch->transfer, frame_bytes(arena, frames[first]),
                        (end - first) * PAGE_BYTES);
    }
    fetch->count += count;
}

/* Adds the pages up to end, which are absent. Returns false if it ran out of frames. */
static bool add_absent(struct fetch *fetch, struct vmio_file *handle, uint64_t end,
                       enum fetch_purpose purpose)
{
    for (uint64_t first; (first = next_number(fetch)) < end;) {
        struct page_range run = {first, min_u64(end, placement_end(handle, first))};
        uint32_t count = pages_add_run(fetch->file, run, placement_for(handle, first, purpose),
                                       fetch->frames + fetch->count);
        append_frames(fetch, count);
        if (purpose != FETCH_EXACT)
            cache_count(handle->cache, READAHEAD_BYTES, count * PAGE_BYTES);
        if (next_number(fetch) < run.end)
            return false;
    }
    return true;
}

/* Each page of a gap gets a frame of its own, since Btrfs checks what it has read. */
static bool add_scratch(struct fetch *fetch, struct cache *cache)
{
    struct page *page = pages_add_scratch(cache);

    if (page) {
        fetch->frames[fetch->count] = frame_of(&cache->arena, page);
        append_frames(fetch, 1);
    }
    return page != NULL;
}

/* Brings the fetch to a length, as far as there are frames. Only the pages in kept are added. */
static void fill_run(struct fetch *fetch, struct vmio_file *handle, struct page_range kept,
                     uint32_t length, enum fetch_purpose purpose)
{
    for (bool has_frames = true; has_frames && fetch->count < length;) {
        struct page_range rest = {next_number(fetch), min_u64(kept.end, fetch->first + length)};
        uint32_t absent = rest.first < kept.first ? 0 : pages_count_absent(fetch->file, rest);
        has_frames = absent ? add_absent(fetch, handle, rest.first + absent, purpose)
                            : add_scratch(fetch, handle->cache);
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

static void join_chain(struct fetch *fetch, enum fetch_purpose purpose)
{
    struct page_range pages = {fetch->first - fetch->transfer.lead_pages, next_number(fetch)};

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

static void add_bridge(struct fetch *fetch, uint32_t pages)
{
    struct cache *cache = cache_of(fetch->file);

    if (pages == 0 || !(fetch->sink = pages_add_scratch(cache)))
        return;
    fetch->transfer.lead_pages = pages;
    fetch->transfer.sink = page_bytes(&cache->arena, fetch->sink);
}

static struct fetch *new_fetch(struct file *file, uint64_t first, uint32_t length)
{
    struct fetch *fetch =
        malloc(sizeof *fetch + length * (sizeof(struct iovec) + sizeof(uint32_t)));

    if (fetch)
        *fetch = (struct fetch){
            .file = file,
            .first = first,
            .data_generation = file->data_generation,
            .frames = (uint32_t *)(void *)(fetch->iov + length),
        };
    return fetch;
}

static void free_fetch(struct fetch *fetch, struct cache *cache)
{
    if (fetch->sink)
        pages_release(cache, fetch->sink);
    free(fetch);
}

/* name may be NULL. */
static void begin(struct fetch *fetch, struct tier_name *name)
{
    struct file *file = fetch->file;

    fetch->expected_bytes =
        min_u64(fetch->count * PAGE_BYTES, file->disk_size - fetch->first * PAGE_BYTES);
    if ((fetch->name = name))
        tier_name_get(name);
    file->refs++;
    file->device->files->fetches++;
    atomic_fetch_add(&cache_of(file)->brief_holders, 1);
}

static int prepare_from_source(struct vmio_file *handle, struct tier_name *name,
                               struct page_range range, enum fetch_purpose purpose,
                               struct fetch **result)
{
    struct file *file = handle->file;
    struct backing *backing = handle->backing;
    if (!backing)
        return NOT_CONNECTED;

    uint64_t end = min_u64(range.end, range.first + max_pages(file->device, purpose));

    if (name)
        end = tier_next_held(name, (struct page_range){range.first + 1, end});
    uint32_t absent = pages_count_absent(file, (struct page_range){range.first, end});
    uint64_t last = range.first + absent - 1;
    uint32_t length =
        absent - 1 +
        run_length(last, end - last, purpose == FETCH_EXACT ? 0 : MAX_GAP_PAGES, classify, file);
    struct fetch *fetch = new_fetch(file, range.first, length);
    if (!fetch)
        return -ENOMEM;

    fetch->transfer = backing_transfer(backing, fetch->iov, range.first * PAGE_BYTES);
    add_bridge(fetch, bridge_pages(handle, range.first));
    if (add_absent(fetch, handle, last + 1, purpose))
        fill_run(fetch, handle, ALL_PAGES, length, purpose);
    if (fetch->count == 0) {
        free_fetch(fetch, handle->cache);
        return -ENOBUFS;
    }
    begin(fetch, name && tier_name_is_settled(name) ? name : NULL);
    fetch->transfer.needed_bytes = fetch->expected_bytes;
    handle->readahead.fetched_end = fetch->first + fetch->count;
    backing_get(fetch->backing = backing);
    if (file->device->traits.is_fuse)
        join_chain(fetch, purpose);
    cache_count(handle->cache, IO_READS, 1);
    cache_count(handle->cache, IO_READ_BYTES,
                fetch->transfer.lead_pages * PAGE_BYTES + fetch->expected_bytes);
    *result = fetch;
    return 0;
}

static void release_frames(const struct fetch *fetch, bool are_sound)
{
    struct cache *cache = cache_of(fetch->file);

    for (uint32_t i = 0; i < fetch->count; i++) {
        struct page *page = &cache->arena.pages[fetch->frames[i]];
        if (!are_sound && load_relaxed(&page->file))
            pages_drop(page, DROP_CLEAN);
        pages_make_readable(cache, page);
    }
}

/*
 * The tier checks whole extents, so it may read more than is wanted. Only a stream keeps the rest.
 * Returns NULL if the source must be read.
 */
static struct fetch *prepare_from_tier(struct vmio_file *handle, struct tier_name *name,
                                       struct page_range range, enum fetch_purpose purpose)
{
    struct file *file = handle->file;
    struct page_range run = {range.first, min_u64(range.end, range.first + MAX_REQUEST_PAGES)};
    struct tier_read read;

    run.end = run.first + pages_count_absent(file, run);
    if (!tier_plan_read(name, run, MAX_REQUEST_PAGES, &read) ||
        read.pages.end > pages_for(file->disk_size))
        return NULL;
    uint32_t length = (uint32_t)(read.pages.end - read.pages.first);
    struct fetch *fetch = new_fetch(file, read.pages.first, length);
    if (!fetch)
        return NULL;

    fetch->from_tier = read;
    fetch->transfer = tier_transfer(name, &read, fetch->iov);
    if (purpose == FETCH_AHEAD)
        range.end = END_OF_PAGES;
    fill_run(fetch, handle, range, length, purpose);
    if (fetch->count < length) {
        release_frames(fetch, false);
        free(fetch);
        return NULL;
    }
    begin(fetch, name);
    return fetch;
}

static int prepare_run(struct vmio_file *handle, struct page_range *range,
                       enum fetch_purpose purpose, struct fetch **result)
{
    struct tier_name *name = tiered_name(handle);
    struct page_range wanted = {range->first,
                                min_u64(range->end, pages_for(handle->file->disk_size))};

    *result = name ? prepare_from_tier(handle, name, wanted, purpose) : NULL;
    int error = *result ? 0 : prepare_from_source(handle, name, wanted, purpose, result);
    if (!error)
        range->first = (*result)->first + (*result)->count;
    return error;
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

/* Whether the file has stayed the version that the tier knows, for as long as the read took. */
static bool is_of_named_version(const struct fetch *fetch)
{
    return fetch->name && tiered_is_current(fetch->file, fetch->name) &&
           fetch->data_generation == fetch->file->data_generation;
}

/* Returns false if there is more, for which it would have to wait. */
static bool offer_to_tier(struct fetch *fetch, bool may_wait)
{
    while (fetch->offered < fetch->count && is_of_named_version(fetch)) {
        struct page_range rest = {fetch->first + fetch->offered, fetch->first + fetch->count};
        struct page_range part = tier_await_room(fetch->name, rest, may_wait);
        if (part.first == part.end)
            return false;
        if (is_of_named_version(fetch))
            tier_offer(fetch->name, part, fetch->frames + fetch->offered);
        fetch->offered = (uint32_t)(part.end - fetch->first);
    }
    if (is_of_named_version(fetch))
        tiered_copy_around(fetch->file, fetch->name,
                           (struct page_range){fetch->first, fetch->first + fetch->count});
    return true;
}

/* Takes the lock. Returns whether the bytes are sound. */
static bool end_source_read(struct fetch *fetch)
{
    struct device *device = fetch->file->device;
    struct cache *cache = cache_of(fetch->file);
    int error = fetch->transfer.error;
    size_t tail_bytes = fetch->count * PAGE_BYTES - fetch->expected_bytes;

    memset(frame_bytes(&cache->arena, fetch->frames[fetch->count - 1]) + PAGE_BYTES - tail_bytes, 0,
           tail_bytes);
    cache_lock(cache);
    if (device->traits.is_fuse)
        chain_leave(&device->chains, &fetch->link, now_ns(fetch), error != 0);
    if (fetch->start_ns && !error)
        device->latency_ns =
            readahead_latency_ns(device->latency_ns, now_ns(fetch) - fetch->start_ns);
    if (error && error != -ENODATA)
        cache_count(cache, READ_ERRORS, 1);
    backing_note_transfer(fetch->backing, &fetch->transfer);
    backing_put(cache, fetch->backing);
    return !error;
}

/* The same. Its failure is no error: the pages are absent again, and then come from the source. */
static bool end_tier_read(struct fetch *fetch)
{
    struct cache *cache = cache_of(fetch->file);

    if (!fetch->transfer.error)
        tier_check_read(fetch->name, &fetch->from_tier, fetch->frames);
    cache_lock(cache);
    bool is_sound = tier_end_read(fetch->name, &fetch->from_tier, fetch->transfer.error);
    for (uint32_t i = 0; is_sound && i < fetch->count; i++)
        if (load_relaxed(&cache->arena.pages[fetch->frames[i]].file))
            cache_count(cache, TIER_HIT_BYTES,
                        min_u64(fetch->expected_bytes - i * PAGE_BYTES, PAGE_BYTES));
    return is_sound;
}

static void end_fetch(struct fetch *fetch, bool is_sound)
{
    struct files *files = fetch->file->device->files;
    struct cache *cache = files->cache;

    release_frames(fetch, is_sound);
    tier_name_put(fetch->name);
    file_put(fetch->file);
    atomic_fetch_sub(&cache->brief_holders, 1);
    if (--files->fetches == 0)
        cache_wake(cache, &files->fetches);
    free_fetch(fetch, cache);
}

static void offer_and_end(struct job *job)
{
    struct fetch *fetch = CONTAINER_OF(job, struct fetch, transfer.job);
    struct cache *cache = cache_of(fetch->file);

    cache_lock(cache);
    offer_to_tier(fetch, true);
    end_fetch(fetch, true);
    cache_unlock(cache);
}

/* Takes the lock. A queue's thread serves other I/O too, and so must not wait for the tier. */
static int finish(struct fetch *fetch)
{
    int error = fetch->backing ? fetch->transfer.error : 0;
    bool is_sound = fetch->backing ? end_source_read(fetch) : end_tier_read(fetch);

    if (fetch->backing && is_sound && !offer_to_tier(fetch, !fetch->transfer.done)) {
        fetch->transfer.job.run = offer_and_end;
        pool_submit(&tier_queue(fetch->file->device->files->tier)->pool, &fetch->transfer.job);
    } else {
        end_fetch(fetch, is_sound);
    }
    return error;
}

int fetch_perform(struct fetch *fetch)
{
    struct cache *cache = cache_of(fetch->file);

    while (fetch->link.is_waiting)
        cache_sleep(cache, fetch, WAIT_READ);
    /* Read-ahead is not timed, since it waits behind itself. */
    if (fetch->backing && !fetch->sink && !fetch->file->device->traits.local)
        fetch->start_ns = now_ns(fetch);
    cache_unlock(cache);
    transfer_perform(&fetch->transfer);
    return finish(fetch);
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
    if (!fetch->backing)
        queue_transfer(tier_queue(fetch->file->device->files->tier), &fetch->transfer);
    else if (!fetch->link.is_waiting)
        queue_transfer(fetch->file->device->queue, &fetch->transfer);
}

void fetch_range(struct vmio_file *handle, struct page_range range, enum fetch_purpose purpose)
{
    struct fetch *fetch;

    while (handle->file->device->files->fetches < MAX_FETCHES &&
           fetch_prepare(handle, &range, purpose, &fetch) == 0 && fetch)
        fetch_start(fetch);
}
