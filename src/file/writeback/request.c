#include "file/writeback/request.h"

#include <stdlib.h>

#include "cache/turn.h"
#include "file/mapped.h"
#include "file/pages.h"
#include "file/run.h"
#include "file/write/dirty.h"
#include "file/write/partial.h"
#include "file/writeback/flusher.h"
#include "file/writeback/sweep.h"

#define MAX_GAP_PAGES 4

/* A run with an unaligned end goes through the kernel's cache. A longer one is split first. */
#define MAX_UNALIGNED_PAGES 16

/* So do pages that were written in part. They need not be neighbours. */
#define MAX_SCATTERED_PAGES 64
#define MAX_SCATTERED_PIECES 1024

/* Snapshots of mapped pages lie outside the budget. */
#define MAX_SNAPSHOT_PAGES 768

/* The pages of one request. */
struct run {
    uint64_t numbers[MAX_REQUEST_PAGES];
    uint32_t count, pieces;
    bool is_scattered;
};

struct write_request {
    struct transfer transfer;
    struct list link;
    struct writes *writes;
    struct backing *backing;
    uint64_t sequence;
    uint64_t expected_stamp; /* of the backing file before the write, if that is to be checked */
    bool found_change;
    uint32_t count, dirty_count;
    struct request_page {
        uint64_t number;
        uint32_t frame; /* held */
    } * pages;          /* after iov and the offsets */
    struct iovec iov[];
};

bool request_is_in_flight(const struct writes *writes, uint64_t requests)
{
    const struct write_request *oldest = list_first(&writes->in_flight, struct write_request, link);

    return oldest && oldest->sequence < requests;
}

uint64_t request_flight_end(const struct writes *writes)
{
    uint64_t end = 0;

    list_for_each (struct write_request, request, &writes->in_flight, link)
        end = max_u64(end, request->pages[request->count - 1].number + 1);
    return end;
}

/* ---- Choosing a run ---- */

static bool is_held_back(const struct page *page)
{
    return ranges_contain(&load_relaxed(&page->file)->held_back, page_number(page));
}

static bool is_wanted(const struct sweep *sweep, const struct page *page)
{
    if (!page_is(page, PAGE_DIRTY) || is_held_back(page))
        return false;
    if (!page_is(page, PAGE_DEFERRED) || page_is(page, PAGE_FAILED))
        return true;
    return sweep->kind == SWEEP_ALL ||
           (sweep->kind == SWEEP_FOR_MEMORY && !page_is(page, PAGE_PINNED));
}

/* How far the ranges that keep the sweep from this page keep it from the next ones too. */
static uint64_t unwanted_end(const struct sweep *sweep, uint64_t number)
{
    const struct writes *writes = sweep->writes;
    const struct file *file = writes->file;
    uint64_t held_end = sweep->met_held_back ? ranges_end_at(&file->held_back, number) : 0;

    if (sweep->kind == SWEEP_ALL || writes->failed_pages)
        return held_end;
    uint64_t deferred_end =
        writes->waiting_pages ? ranges_end_at(&file->nosync, number) : END_OF_PAGES;
    if (sweep->kind == SWEEP_FOR_MEMORY)
        deferred_end = min_u64(deferred_end, max_u64(ranges_end_at(&file->pins, number),
                                                     ranges_end_at(&file->wired, number)));
    return max_u64(held_end, deferred_end);
}

/* Advances the sweep to the next page that it wants, or as far as it may without a pause. */
static struct page *next_wanted(struct sweep *sweep)
{
    const struct writes *writes = sweep->writes;
    const struct file *file = writes->file;
    /* A thread that waits for memory would take a paused sweep for one that will free some. */
    uint32_t steps = sweep->kind == SWEEP_FOR_MEMORY ? UINT32_MAX : turn_few_steps(cache_of(file));

    while ((sweep->rest.first = bitset_next(&writes->unwritten, sweep->rest.first)) <
               sweep->rest.end &&
           steps--) {
        uint64_t number = sweep->rest.first;
        struct page *page = pages_find(file, number);
        if (is_wanted(sweep, page))
            return page;
        sweep->met_held_back |= page_is(page, PAGE_DIRTY) && is_held_back(page);
        sweep->rest.first = max_u64(number + 1, unwanted_end(sweep, number));
    }
    return NULL;
}

static size_t bytes_in_page(const struct file *file, uint64_t number)
{
    return min_u64(excess(file_size(file), number * PAGE_BYTES), PAGE_BYTES);
}

static bool is_whole(const struct writes *writes, uint64_t number)
{
    size_t bytes = bytes_in_page(writes->file, number);

    return !writes->partials || partial_next_piece(writes, number, &(size_t){0}, bytes) == bytes;
}

static bool is_ready(const struct page *page)
{
    return page && page_is(page, PAGE_READABLE | PAGE_MAPPED) && !page_is(page, PAGE_WRITING);
}

static enum run_page classify(const void *context, uint64_t number)
{
    const struct sweep *sweep = context;
    const struct page *page = pages_find(sweep->writes->file, number);

    if (!is_ready(page) || !is_whole(sweep->writes, number))
        return RUN_END;
    if (is_wanted(sweep, page))
        return RUN_WANTED;
    return page_is(page, PAGE_UNWRITTEN) || is_held_back(page) ? RUN_END : RUN_GAP;
}

/* Rewriting a few clean pages is cheaper than a second request, but could undo another's write. */
static void choose_neighbours(const struct sweep *sweep, struct run *run)
{
    const struct writes *writes = sweep->writes;
    uint64_t first = sweep->rest.first;
    uint64_t limit = min_u64(sweep->rest.end - first, writes->file->device->limits.request_pages);
    uint32_t max_gap = writes->is_exclusive && !writes->has_holes ? MAX_GAP_PAGES : 0;

    run->count = run_length(first, limit, max_gap, classify, sweep);
    if (run->count > MAX_UNALIGNED_PAGES && writes->backing->alignment &&
        bytes_in_page(writes->file, first + run->count - 1) % writes->backing->alignment)
        run->count--;
    for (run->pieces = 0; run->pieces < run->count; run->pieces++)
        run->numbers[run->pieces] = first + run->pieces;
}

static void choose_scattered(const struct sweep *sweep, struct run *run)
{
    const struct writes *writes = sweep->writes;
    uint64_t limit = min_u64(writes->file->device->limits.request_pages, MAX_SCATTERED_PAGES);
    uint64_t number = sweep->rest.first;

    for (bool goes_on = true; goes_on;) {
        run->numbers[run->count++] = number;
        for (size_t start = 0, len; (len = partial_next_piece(writes, number, &start,
                                                              bytes_in_page(writes->file, number)));
             start += len)
            run->pieces++;
        number = bitset_next(&writes->unwritten, number + 1);
        const struct page *page =
            number < sweep->rest.end ? pages_find(writes->file, number) : NULL;
        goes_on = run->count < limit && run->pieces < MAX_SCATTERED_PIECES && is_ready(page) &&
                  is_wanted(sweep, page);
    }
}

/* ---- The end of a request ---- */

static void account_flight(struct write_request *request, bool succeeded)
{
    struct writes *writes = request->writes;
    struct file *file = writes->file;
    struct device *device = file->device;
    uint64_t now_ns = device->files->cache->system->monotonic_ns();

    /* Even a write that failed has made the file as long as it came. */
    file->disk_size = max_u64(file->disk_size, (uint64_t)request->transfer.reached);
    file->is_suspect |= request->found_change;
    writes->has_written_unseen |= request->transfer.reached != 0;
    if (succeeded) {
        pace_record(&device->pace, request->dirty_count * PAGE_BYTES,
                    now_ns - device->busy_since_ns);
        device_update_limits(device);
    }
    device->busy_since_ns = now_ns;
    device->flight_requests--;
    device->flight_pages -= request->count;
    writes->lone_in_flight = false;
    writes_note_change(writes);
    list_remove(&request->link);
    backing_note_transfer(request->backing, &request->transfer);
    backing_put(device->files->cache, request->backing);
}

static void end_snapshots(struct cache *cache, const struct write_request *request)
{
    uint32_t frames[MAX_REQUEST_PAGES];

    for (uint32_t i = 0; i < request->count; i++)
        frames[i] = request->pages[i].frame;
    mapped_end_snapshot(cache, frames, request->count);
}

static void finish(struct transfer *transfer)
{
    struct write_request *request = (struct write_request *)transfer;
    struct writes *writes = request->writes;
    struct file *file = writes->file;
    struct cache *cache = cache_of(file);

    cache_lock(cache);
    bool was_discarded = request->sequence < writes->discarded_requests;
    account_flight(request, !transfer->error);
    if (file->mappings)
        end_snapshots(cache, request);
    if (transfer->error && !was_discarded)
        writeback_note_error(writes, transfer->error);
    for (uint32_t i = 0; i < request->count; i++) {
        /* If a writer came meanwhile, the page is now in another frame. */
        struct page *page = pages_find(file, request->pages[i].number);
        dirty_end_write(page, !transfer->error || was_discarded);
        pages_reconsider(cache, page);
        if (was_discarded)
            pages_drop(page, DROP_CLEAN);
        pages_release(cache, &cache->arena.pages[request->pages[i].frame]);
    }
    mapped_flush(file->device->files);
    atomic_fetch_sub(&cache->brief_holders, 1);
    free(request);
    cache_wake(cache, file);
    writeback_pump(file->device);
    writes_clean_up(writes);
    cache_unlock(cache);
}

/* ---- Its start ---- */

static void add_pieces(struct write_request *request, const struct page *page, off_t *offsets)
{
    struct file *file = request->writes->file;
    struct transfer *transfer = &request->transfer;
    char *bytes = page_bytes(&cache_of(file)->arena, page);
    uint64_t number = page_number(page);
    size_t end = bytes_in_page(file, number);

    if (!offsets) {
        transfer_append(transfer, bytes, end);
        transfer->needed_bytes += end;
        return;
    }
    for (size_t start = 0, len; (len = partial_next_piece(request->writes, number, &start, end));
         start += len) {
        offsets[transfer->iov_count] = (off_t)(number * PAGE_BYTES + start);
        transfer->iov[transfer->iov_count++] = (struct iovec){bytes + start, len};
        transfer->needed_bytes += len;
    }
}

static struct write_request *gather(struct writes *writes, const struct run *run)
{
    struct file *file = writes->file;
    struct write_request *request =
        malloc(sizeof *request + run->pieces * (sizeof(struct iovec) + sizeof(off_t)) +
               run->count * sizeof(struct request_page));
    if (!request)
        return NULL;

    off_t *offsets = (off_t *)(void *)(request->iov + run->pieces);
    *request = (struct write_request){
        .transfer = backing_transfer(writes->backing, request->iov, run->numbers[0] * PAGE_BYTES),
        .writes = writes,
        .backing = writes->backing,
        .count = run->count,
        .pages = (struct request_page *)(void *)(offsets + run->pieces),
    };
    backing_get(request->backing);
    request->transfer.offsets = run->is_scattered ? offsets : NULL;
    if (file->mappings && !run->is_scattered)
        mapped_snapshot(file, (struct page_range){run->numbers[0], run->numbers[0] + run->count});

    for (uint32_t i = 0; i < run->count; i++) {
        struct page *page = pages_find(file, run->numbers[i]);
        if (file->mappings && run->is_scattered)
            mapped_snapshot(file, (struct page_range){run->numbers[i], run->numbers[i] + 1});
        request->dirty_count += page_is(page, PAGE_DIRTY);
        request->pages[i] =
            (struct request_page){run->numbers[i], frame_of(&cache_of(file)->arena, page)};
        add_pieces(request, page, run->is_scattered ? offsets : NULL);
        pages_hold(page);
        dirty_begin_write(page);
        if (mapped_is(page, MAPPED_OPEN))
            dirty_mark(page);
    }
    return request;
}

static void check_and_write(struct job *job)
{
    struct write_request *request = (struct write_request *)job;
    struct transfer *transfer = &request->transfer;
    struct file_status status;

    if (request->expected_stamp && transfer->system->status(transfer->fd, &status) == 0)
        request->found_change = stamp_of(&status.st) != request->expected_stamp;
    if (transfer->iov_count) /* a truncation may have taken all that we were given */
        transfer_perform(transfer);
    finish(transfer);
}

static void submit(struct write_request *request)
{
    struct writes *writes = request->writes;
    struct device *device = writes->file->device;
    struct cache *cache = device->files->cache;

    if (device->flight_requests++ == 0)
        device->busy_since_ns = cache->system->monotonic_ns();
    device->flight_pages += request->count;
    request->sequence = writes->requests++;
    list_init(&request->link);
    list_move_back(&writes->in_flight, &request->link);
    writes_note_change(writes);
    atomic_fetch_add(&cache->brief_holders, 1);
    cache_count(cache, IO_WRITES, 1);
    cache_count(cache, IO_WRITE_BYTES, request->transfer.needed_bytes);

    request->transfer.is_write = true;
    request->transfer.user = writes->user;
    request->transfer.done = finish;
    request->transfer.job.run = check_and_write;
    if (request->expected_stamp || request->transfer.offsets)
        pool_submit(&device->queue->pool, &request->transfer.job);
    else
        queue_transfer(device->queue, &request->transfer);
}

enum request_step request_next(struct sweep *sweep)
{
    struct writes *writes = sweep->writes;
    struct file *file = writes->file;
    struct page *page = next_wanted(sweep);
    if (!page && sweep->rest.first >= sweep->rest.end)
        return REQUEST_NONE_LEFT;
    if (!page) {
        flusher_resume_soon(file->device->files);
        return REQUEST_BLOCKED;
    }
    if (page_is(page, PAGE_WRITING | PAGE_CHANGING) || writes->lone_in_flight ||
        file->writeback_paused || writes->is_recovering ||
        (file->mappings && file->device->flight_pages >= MAX_SNAPSHOT_PAGES))
        return REQUEST_BLOCKED;

    struct run run;
    run.count = run.pieces = 0;
    run.is_scattered = !is_whole(writes, sweep->rest.first);
    if (run.is_scattered)
        choose_scattered(sweep, &run);
    else
        choose_neighbours(sweep, &run);
    uint64_t last = run.numbers[run.count - 1];
    uint32_t alignment = writes->backing->alignment;
    bool is_buffered = !alignment || run.is_scattered || bytes_in_page(file, last) % alignment;
    /*
     * A write through the kernel's cache goes alone. It may change the descriptor's mode, and its
     * failure is reported only once, to whichever of the file's writes asks first.
     */
    if (is_buffered && !list_is_empty(&writes->in_flight))
        return REQUEST_BLOCKED;

    struct write_request *request = gather(writes, &run);
    if (!request) {
        writeback_note_error(writes, -ENOMEM);
        dirty_mark_failed(page);
        return REQUEST_NONE_LEFT;
    }
    if (is_buffered && alignment)
        request->transfer.mode = TRANSFER_UNALIGNED;
    request->expected_stamp = writes_must_check_source(writes) ? file->seen_stamp : 0;
    writes->lone_in_flight = is_buffered || request->expected_stamp;
    sweep->rest.first = last + 1;
    submit(request);
    return REQUEST_SUBMITTED;
}
