#include "file/read/load.h"

#include "cache/budget.h"
#include "cache/turn.h"
#include "file/mapped.h"
#include "file/read/streams.h"
#include "util/error.h"

#define RANGE_DEPTH_PAGES (UINT64_C(8) * MAX_REQUEST_PAGES)

static struct page *held_page(const struct load *load, uint32_t i)
{
    return &load->cache->arena.pages[load->frames[i]];
}

/* ---- Read-ahead and cache-behind ---- */

static void mark(const struct file *file, uint64_t number)
{
    struct page *page = pages_find(file, number);

    if (page)
        page_set(page, PAGE_MARKED);
}

/* A page that is passed over must last until its reader comes, or a download would have to go back.
 */
static void touch_cached(const struct file *file, struct page_range range)
{
    struct page *page = NULL;

    for (uint64_t number = range.first; number < range.end; number++)
        if ((page = pages_find_after(file, number, page)) &&
            load_relaxed(&page->policy.hits) != POLICY_UNUSED)
            policy_touch(&cache_of(file)->policy, &page->policy);
}

static void read_ahead(struct vmio_file *handle, const struct readahead_plan *plan)
{
    uint64_t file_pages = pages_for(file_size(handle->file));
    uint64_t end = min_u64(plan->ahead.end, file_pages);

    end = min_u64(end, ranges_next(&handle->random, plan->ahead.first).first);
    if (handle->file->device->chains.depth.last_result == DEPTH_SINGLE)
        touch_cached(handle->file, (struct page_range){plan->ahead.first, end});
    for (uint64_t first = plan->ahead.first; first < end; first += plan->step) {
        fetch_range(handle, (struct page_range){first, min_u64(first + plan->step, end)},
                    FETCH_AHEAD);
        mark(handle->file, first);
    }
    /* Read-ahead must hear of a reader that goes past the head, or to the end. */
    uint64_t telling = min_u64(HEAD_PAGES, file_pages - 1);
    if (telling >= plan->ahead.first && telling < end)
        mark(handle->file, telling);
}

/* Backwards, so that the frames are evicted, and so reused, in ascending order. */
void load_demote(struct vmio_file *handle, struct page_range range)
{
    struct policy *policy = &handle->cache->policy;
    const struct page *pages = handle->cache->arena.pages;

    for (uint64_t number = range.end; number > range.first;) {
        const struct page *page = pages_find(handle->file, --number);
        if (!page || !policy_may_demote(&page->policy))
            continue;
        uint32_t last = (uint32_t)(page - pages);
        uint32_t first = last;
        while (number > range.first && first != policy->queues[POLICY_WINDOW].front &&
               page_belongs(page = &pages[page->policy.prev], handle->file, number - 1) &&
               policy_may_demote(&page->policy)) {
            first = (uint32_t)(page - pages);
            number--;
        }
        policy_demote(policy, first, last);
    }
}

static void tell_readahead(const struct load *load, bool missed)
{
    struct vmio_file *handle = load->handle;
    struct device *device = handle->file->device;
    const struct limits *limits = &handle->cache->limits;
    uint64_t first = load->pages.first;

    if (load->call.end == 0 || ranges_contain(&handle->random, first))
        return;
    struct read_event event = {
        .pages = {first, first + load->count},
        .call = load->call,
        .missed = missed,
        .sequential = ranges_contain(&handle->sequential, first),
        .window_max = streams_window_max(handle, load->count, load->lag_pages),
        .latency_ns = streams_latency_ns(device),
        .file_pages = pages_for(file_size(handle->file)),
        .lone_heads = &device->lone_heads,
    };
    struct readahead_plan plan = readahead_plan(&handle->readahead, &event);

    if (plan.is_stream)
        streams_join(handle);
    if (event.pages.end >= event.file_pages)
        streams_leave(handle);
    if ((plan.full_window && limits->cache_behind) || ranges_contain(&handle->noreuse, first))
        load_demote(handle, (struct page_range){excess(plan.passed.first, load->lag_pages),
                                                excess(plan.passed.end, load->lag_pages)});
    read_ahead(handle, &plan);
}

/* ---- One attempt at a load ---- */

/* Holds pages up to the first that is absent or changing. Returns whether any was marked. */
static bool hold_present(struct load *load)
{
    struct page *page = NULL;
    bool marked = false;

    for (uint64_t number = load->pages.first + load->count; number < load->pages.end; number++) {
        page = pages_find_after(load->handle->file, number, page);
        /* No read holds a page of zeros, so the next one could evict it if it were added sooner. */
        if (!page && number >= pages_for(load->handle->file->disk_size))
            page = fetch_zeros(load->handle, number, FETCH_EXACT);
        if (!page || page_is(page, PAGE_CHANGING))
            break;
        if (page_is(page, PAGE_MARKED)) {
            page_clear(page, PAGE_MARKED);
            marked = true;
        }
        if (load->takes_mapped || !page_is(page, PAGE_MAPPED))
            pages_hold(page);
        else if ((load->lacks_frame = !(page = mapped_copy(page))))
            break;
        load->frames[load->count++] = frame_of(&load->handle->cache->arena, page);
    }
    return marked;
}

static void release_from(struct load *load, uint32_t kept)
{
    while (load->count > kept)
        pages_release(load->handle->cache, held_page(load, --load->count));
}

/* Keeps the pages before the first whose read failed, or that was dropped or replaced meanwhile. */
static void await_reads(struct load *load)
{
    uint32_t sound = 0;

    for (uint32_t i = 0; i < load->count; i++)
        while (page_is(held_page(load, i), PAGE_READING))
            cache_sleep(load->handle->cache, held_page(load, i), WAIT_READ);
    while (sound < load->count && page_is(held_page(load, sound), PAGE_READABLE | PAGE_MAPPED))
        sound++;
    release_from(load, sound);
}

/* This thread reads the first run, which saves two context switches. Only it reports errors. */
static int attempt(struct load *load)
{
    struct vmio_file *handle = load->handle;
    bool marked = hold_present(load);
    struct page_range rest = {load->pages.first + load->count, load->pages.end};
    struct fetch *own;
    int shortage = fetch_prepare(handle, &rest, FETCH_EXACT, &own);

    marked |= hold_present(load);
    if (own) {
        fetch_range(handle, rest, FETCH_EXACT);
        marked |= hold_present(load);
    }
    if (load->count == 0 && !own)
        return load->lacks_frame ? -ENOBUFS : shortage;

    atomic_fetch_add(&handle->cache->brief_holders, 1);
    if (load->count && (own || marked))
        tell_readahead(load, own != NULL);
    int error = own ? fetch_perform(own) : 0;
    if (error)
        release_from(load, 0);
    await_reads(load);
    if (load->count == 0)
        atomic_fetch_sub(&handle->cache->brief_holders, 1);
    return error;
}

/* Returns 0 if another attempt may do better. resizes is the file's count before the last one. */
static int recover(const struct load *load, int error, uint32_t resizes)
{
    struct vmio_file *handle = load->handle;
    struct file *file = handle->file;

    if (error == -ENOBUFS)
        return budget_wait(handle->cache);
    if (error == NOT_CONNECTED)
        return handle_connect(handle, CHANGE_REFUSED);
    if (error == -ENODATA) {
        error = file_refresh(file, handle->backing->fd, REFRESH_EARLY_END);
        if (error || file->resizes != resizes)
            return error;
        error = -EIO; /* it ends before its own size says */
    }
    if (error)
        return backing_fail(handle->backing, error, "read");

    const struct page *page = pages_find(file, load->pages.first);
    if (page && page_is(page, PAGE_CHANGING))
        cache_sleep(handle->cache, page, WAIT_LOCK);
    return 0;
}

static int load_some(struct load *load)
{
    struct file *file = load->handle->file;
    uint64_t end = min_u64(load->pages.end, load->pages.first + MAX_REQUEST_PAGES);
    int error = 0;

    load->cache = load->handle->cache;
    load->count = 0;
    while (!error && load->count == 0) {
        load->pages.end = min_u64(end, pages_for(file_size(file)));
        if (load->pages.first >= load->pages.end)
            break;
        uint32_t resizes = file->resizes;
        load->lacks_frame = false;
        error = attempt(load);
        if (load->count == 0)
            error = recover(load, error, resizes);
    }
    return error;
}

int load_pages(struct load *load)
{
    load->takes_mapped = false;
    load->lag_pages = 0;
    return load_some(load);
}

int load_in_place(struct load *load, uint32_t lag_pages)
{
    load->takes_mapped = true;
    load->lag_pages = lag_pages;
    return load_some(load);
}

void load_end_locked(struct load *load)
{
    for (uint32_t i = 0; i < load->count; i++)
        pages_release(load->handle->cache, held_page(load, i));
    load_end(load, load->count);
}

void load_end(struct load *load, uint32_t kept)
{
    if (load->count == 0)
        return;
    for (uint32_t i = kept; i < load->count; i++)
        pages_release_unlocked(load->cache, held_page(load, i));
    atomic_fetch_sub(&load->cache->brief_holders, 1);
}

static int load_for(struct vmio_file *handle, struct page_range range, enum fetch_purpose purpose,
                    bool wait_for_all)
{
    struct load load = {.handle = handle};
    struct turn turn = {handle->cache};
    uint64_t started = range.first;

    for (range.end = min_u64(range.end, pages_for(file_size(handle->file)));
         range.first < range.end; range.first += load.count) {
        uint64_t ahead = min_u64(range.first + RANGE_DEPTH_PAGES, range.end);
        fetch_range(handle, (struct page_range){started, ahead}, purpose);
        started = ahead;
        if (ahead == range.end && !wait_for_all)
            break;

        load.pages = range;
        int error = load_in_place(&load, 0);
        if (error || load.count == 0)
            return error;
        load_end_locked(&load);
        turn.steps += load.count;
        turn_step(&turn);
    }
    return 0;
}

int load_range(struct vmio_file *handle, struct page_range range, bool wait_for_all)
{
    return load_for(handle, range, FETCH_KEEP, wait_for_all);
}

int load_in_passing(struct vmio_file *handle, struct page_range range)
{
    return load_for(handle, range, FETCH_PASSING, true);
}
