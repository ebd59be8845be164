/* What users say about files in the tier. */
#include "file/files.h"
#include "file/mapped.h"
#include "file/read/tiered.h"
#include "util/error.h"

#define STEP_PAGES page_of(64 * MIB)

static struct page_range within_file(const struct vmio_file *handle, struct page_range range)
{
    return (struct page_range){range.first, min_u64(range.end, pages_for(handle->file->disk_size))};
}

/* The first run of pages in a range that the tier lacks. It is empty if there is none. */
static struct page_range next_hole(struct tier_name *name, struct page_range range)
{
    range.first = tier_next_missing(name, range);
    return (struct page_range){range.first, tier_next_held(name, range)};
}

/* Pages in RAM that could not be copied are read again. Sleeps. */
static int fill(struct vmio_file *handle, struct page_range range, bool is_kept)
{
    struct tier_name *name = tiered_name(handle);

    if (name) {
        tier_want(name, range, is_kept);
        tiered_copy(handle->file, name, range, ADMIT_ALWAYS);
        name = tiered_name(handle);
    }
    while (name && tier_name_is_settled(name)) {
        struct page_range hole = next_hole(name, range);
        hole.end = min_u64(hole.end, hole.first + STEP_PAGES);
        if (hole.first >= hole.end)
            return 0;
        int error = handle_connect(handle, CHANGE_REFUSED);
        if (!error) {
            pages_drop_range(handle->file, hole, DROP_UNPINNED);
            mapped_flush(handle->file->device->files);
            error = load_in_passing(handle, hole);
        }
        if (error)
            return error;
        if ((name = tiered_name(handle)) && !handle->file->pins.root &&
            tier_next_missing(name, hole) < hole.end)
            return fail(-ENOSPC, "the tier has no room for it, or takes nothing now");
        range.first = hole.end;
    }
    return 0; /* it is changing */
}

int handle_fill_tier(struct vmio_file *handle, struct page_range range, bool is_kept)
{
    cache_lock(handle->cache);
    int error = fill(handle, within_file(handle, range), is_kept);
    cache_unlock(handle->cache);
    return error;
}

void handle_copy_to_tier(struct vmio_file *handle, struct page_range range, bool is_wanted)
{
    cache_lock(handle->cache);
    struct tier_name *name = tiered_name(handle);
    if (name && is_wanted)
        tier_want(name, range, false);
    if (name)
        tiered_copy(handle->file, name, range, ADMIT_BY_POLICY);
    cache_unlock(handle->cache);
}

static bool is_too_new(struct vmio_file *handle)
{
    const struct tier_name *name = tiered_name(handle);

    return name ? !tier_name_is_settled(name) : handle->tier_name && !handle->file->writes;
}

bool handle_is_ready_for_tier(struct vmio_file *handle)
{
    cache_lock(handle->cache);
    const struct tier_name *name = tiered_name(handle);
    bool is_ready = name && tier_name_is_settled(name);
    cache_unlock(handle->cache);
    return is_ready;
}

void handle_await_tier(struct vmio_file *handle)
{
    /* They outlast a tick of the source's clock, a long write, and the coarsest tick. */
    static const uint64_t pauses_ms[] = {0, 50, 1000, 1000};
    struct cache *cache = handle->cache;
    struct file *file = handle->file;
    size_t tries = 0;

    cache_lock(cache);
    for (; tries < COUNT_OF(pauses_ms) && is_too_new(handle); tries++) {
        uint64_t end_ns = cache->system->monotonic_ns() + pauses_ms[tries] * NS_PER_MS;
        while (cache->system->monotonic_ns() < end_ns)
            cache_sleep_until(cache, handle, WAIT_TIER, end_ns);
        /* Only another look at the source makes a stamp trusted. */
        if (!file->stamp && (handle_connect(handle, CHANGE_REFUSED) ||
                             file_refresh(file, handle->backing->fd, REFRESH_OPEN)))
            break;
    }
    cache_unlock(cache);
    if (tries)
        handle_reload_pins(handle);
}

void handle_leave_tier(struct vmio_file *handle)
{
    cache_lock(handle->cache);
    if (handle->tier_name)
        tier_drop(handle->tier_name);
    tier_name_put(handle->tier_name);
    handle->tier_name = NULL;
    cache_unlock(handle->cache);
}

int files_commit_tier_drops(struct files *files)
{
    cache_lock(files->cache);
    int error = files->tier ? tier_commit_drops(files->tier) : 0;
    cache_unlock(files->cache);
    return error;
}

uint64_t handle_bytes_in_tier(struct vmio_file *handle)
{
    uint64_t bytes = 0;

    cache_lock(handle->cache);
    struct tier_name *name = tiered_name(handle);
    for (struct page_range rest = within_file(handle, ALL_PAGES); name && rest.first < rest.end;) {
        uint64_t first = rest.first = tier_next_held(name, rest);
        rest.first = tier_next_missing(name, rest);
        bytes +=
            excess(min_u64(rest.first * PAGE_BYTES, handle->file->disk_size), first * PAGE_BYTES);
    }
    cache_unlock(handle->cache);
    return bytes;
}

void files_keep_none_in_tier(struct files *files)
{
    cache_lock(files->cache);
    if (files->tier)
        tier_keep_none(files->tier);
    cache_unlock(files->cache);
}
