#include "file/writeback/sweep.h"

#include "file/writeback/flusher.h"
#include "file/writeback/request.h"
#include "util/error.h"

#define STREAM_MIN_REQUESTS 4

uint64_t writeback_backlog_ns(const struct limits *limits)
{
    return min_u64(limits->dirty_backlog_ns, limits->dirty_age_ns / 2);
}

void device_update_limits(struct device *device)
{
    const struct limits *limits = &device->files->cache->limits;

    device->limits =
        pace_limits(&device->pace, writeback_backlog_ns(limits), limits->dirty_max_pages);
}

/* ---- Sweeps ---- */

static bool is_under_way(const struct sweep *sweep)
{
    return !list_is_empty(&sweep->link);
}

static void start_sweep(struct sweep *sweep, struct page_range range, enum sweep_kind kind)
{
    struct file *file = sweep->writes->file;

    /* A fixed end, so that an appender cannot keep it going. A copy may be about to add pages. */
    sweep->rest =
        (struct page_range){range.first, min_u64(range.end, bitset_end(&sweep->writes->unwritten))};
    sweep->kind = kind;
    list_move_back(&file->device->sweeps, &sweep->link);
}

void writeback_sweep_file(struct writes *writes, enum sweep_kind kind)
{
    struct sweep *sweep = &writes->background;

    if (is_under_way(sweep)) {
        writes->sweep_again = true;
        sweep->kind = kind > sweep->kind ? kind : sweep->kind;
    } else {
        start_sweep(sweep, ALL_PAGES, kind);
    }
    list_remove(&writes->dirty_link);
    flusher_rearm(writes->file->device->files);
}

static void end_sweep(struct sweep *sweep)
{
    struct writes *writes = sweep->writes;

    list_remove(&sweep->link);
    cache_wake(cache_of(writes->file), sweep);
    if (sweep == &writes->background && writes->sweep_again) {
        writes->sweep_again = false;
        start_sweep(sweep, ALL_PAGES, sweep->kind);
    }
}

void writeback_note_error(struct writes *writes, int error)
{
    writes->error = error;
    writes->errors++;
    writes->sweep_again = false;
    cache_count(cache_of(writes->file), WRITEBACK_ERRORS, 1);
    /* They stay in the list, which the caller may be walking, and end at their next turn. */
    list_for_each (struct sweep, sweep, &writes->file->device->sweeps, link)
        if (sweep->writes == writes)
            sweep->rest.end = 0;
}

static bool queue_has_room(const struct device *device)
{
    return device->flight_requests < MAX_WRITES_IN_FLIGHT &&
           device->flight_pages < device->limits.flight_pages;
}

/* One request each, in turn. A blocked sweep keeps its place at the front. */
static void serve_sweeps(struct device *device)
{
    struct list *last_blocked = &device->sweeps;

    while (last_blocked->next != &device->sweeps && queue_has_room(device)) {
        struct sweep *sweep = CONTAINER_OF(last_blocked->next, struct sweep, link);
        switch (request_next(sweep)) {
        case REQUEST_SUBMITTED:
            if (sweep->rest.first < sweep->rest.end)
                list_move_back(&device->sweeps, &sweep->link);
            else
                end_sweep(sweep);
            break;
        case REQUEST_BLOCKED:
            last_blocked = &sweep->link;
            break;
        case REQUEST_NONE_LEFT:
            end_sweep(sweep);
            break;
        }
    }
}

static bool sweep_oldest_file(struct device *device)
{
    struct writes *oldest = list_first(&device->dirty_files, struct writes, dirty_link);

    if (oldest)
        writeback_sweep_file(oldest, SWEEP_ORDINARY);
    return oldest != NULL;
}

void writeback_pump(struct device *device)
{
    if (device->files->stopping)
        return;
    do
        serve_sweeps(device);
    while (device->waiting_pages > device->limits.dirty_pages / 2 && queue_has_room(device) &&
           list_is_empty(&device->sweeps) && sweep_oldest_file(device));
}

void writeback_after_write(struct writes *writes, uint64_t offset, size_t len)
{
    struct device *device = writes->file->device;
    struct sweep *sweep = &writes->background;
    uint64_t request_pages = device->limits.request_pages;

    if (offset != writes->stream_end)
        writes->stream_start = offset;
    writes->stream_end = offset + len;

    uint64_t first = page_of(writes->stream_start);
    uint64_t end = round_down(page_of(writes->stream_end), request_pages);
    if (end > page_of(offset) && end >= first + request_pages && !writes->sweep_again) {
        if (is_under_way(sweep))
            sweep->rest.end = max_u64(sweep->rest.end, end);
        else
            start_sweep(sweep, (struct page_range){first, end}, SWEEP_ORDINARY);
    }
    writeback_pump(device);
}

int writeback_range(struct writes *writes, struct page_range range, enum sweep_kind kind)
{
    struct file *file = writes->file;
    struct sweep sweep = {.writes = writes};
    uint32_t errors = writes->errors;

    list_init(&sweep.link);
    start_sweep(&sweep, range, kind);
    if (bitset_next(&writes->unwritten, range.first) >= sweep.rest.end)
        list_remove(&sweep.link); /* it need not wait for a sleep lock */
    writeback_pump(file->device);
    while (is_under_way(&sweep))
        cache_sleep(cache_of(file), &sweep, WAIT_WRITE);
    for (uint64_t requests = writes->requests; request_is_in_flight(writes, requests);)
        cache_sleep(cache_of(file), file, WAIT_WRITE);

    if (writes->errors != errors)
        return writes_fail(writes, writes->error);
    if (sweep.met_held_back && kind == SWEEP_ALL) {
        backing_fail(writes->backing, -EBUSY, "write");
        return fail(-EBUSY, "%s; some of its dirty pages are held back", last_error());
    }
    return 0;
}

/* ---- Limits ---- */

/* Once the cache is full, a stream's backlog would only push out pages that may be read again. */
static bool stream_is_far_ahead(const struct writes *writes)
{
    const struct cache *cache = cache_of(writes->file);
    uint64_t enough =
        max_u64(cache->limits.readahead_pages,
                (uint64_t)STREAM_MIN_REQUESTS * writes->file->device->limits.request_pages);

    return cache->arena.free_frames == 0 && writes->counted_pages >= enough &&
           page_of(writes->stream_end - writes->stream_start) >= enough;
}

static bool device_has_room(const struct writes *writes)
{
    const struct device *device = writes->file->device;

    return share_has_room(device->limits.dirty_pages, device->counted_pages,
                          writes->counted_pages) &&
           !stream_is_far_ahead(writes);
}

bool writeback_has_room(const struct writes *writes)
{
    const struct device *device = writes->file->device;
    const struct files *files = device->files;

    return !writes->failed_pages && device_has_room(writes) &&
           share_has_room(files->cache->limits.dirty_max_pages, files->counted_pages,
                          device->counted_pages);
}

bool writeback_has_room_for_failed(const struct files *files)
{
    uint32_t stuck_pages = files->counted_pages;

    list_for_each (struct device, device, &files->devices, link)
        stuck_pages -= device->counted_pages;
    return stuck_pages < files->cache->limits.dirty_max_pages / 4 * 3;
}

/* Makes sure that a device with counted pages is at work. Returns whether it has any. */
static bool keep_busy(struct device *device)
{
    writeback_pump(device);
    while (device->flight_requests == 0 && list_is_empty(&device->sweeps) &&
           sweep_oldest_file(device))
        writeback_pump(device);
    return device->counted_pages > 0;
}

static bool keep_all_busy(struct files *files)
{
    bool draining = false;

    list_for_each (struct device, device, &files->devices, link)
        draining |= keep_busy(device);
    return draining;
}

int writeback_throttle(struct writes *writes)
{
    struct device *device = writes->file->device;
    struct files *files = device->files;

    if (writes->waiting_pages && !is_under_way(&writes->background) &&
        list_is_empty(&writes->in_flight))
        writeback_sweep_file(writes, SWEEP_ORDINARY);
    bool device_is_full = !device_has_room(writes);
    bool draining = device_is_full ? keep_busy(device) : keep_all_busy(files);

    if (writes->failed_pages || writeback_has_room(writes))
        return 0;
    if (draining)
        cache_sleep(files->cache, device_is_full ? &device->counted_pages : &files->counted_pages,
                    WAIT_THROTTLE);
    else if (!device_is_full)
        return fail(-ENOMEM, "dirty.max is used up by other files whose data cannot be written");
    return 0;
}

bool writeback_launder(struct files *files)
{
    if (keep_all_busy(files))
        return true;

    list_for_each (struct writes, writes, &files->all_writes, all_link) {
        if (writes->failed_pages || writes->unwritten_pages == 0)
            continue;
        if (!is_under_way(&writes->background))
            writeback_sweep_file(writes, SWEEP_FOR_MEMORY);
        writeback_pump(writes->file->device);
        if (is_under_way(&writes->background) || !list_is_empty(&writes->in_flight))
            return true;
    }
    return false;
}
