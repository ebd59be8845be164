/* Giving up unwritten data. That must work when the source is stopped, as it may be the reason. */
#include "file/files.h"
#include "file/pages.h"
#include "file/write/dirty.h"
#include "file/writeback/request.h"
#include "file/writeback/sweep.h"

#define REMOTE_PATIENCE_NS NS_PER_S

static bool is_busy(const struct writes *writes)
{
    return writes->syncing || !list_is_empty(&writes->in_flight);
}

/* Returns whether the file's writes and syncs have come to an end. */
static bool await_rest(struct writes *writes)
{
    struct file *file = writes->file;
    struct cache *cache = cache_of(file);
    uint64_t deadline_ns =
        file->device->traits.local ? NEVER : cache->system->monotonic_ns() + REMOTE_PATIENCE_NS;

    while (is_busy(writes) && cache->system->monotonic_ns() < deadline_ns)
        cache_sleep_until(cache, writes->syncing ? (void *)&writes->syncing : file, WAIT_WRITE,
                          deadline_ns);
    return !is_busy(writes);
}

static void discard_at_rest(struct writes *writes, const struct backing *backing)
{
    struct file *file = writes->file;
    struct file_status status;

    sleep_lock(cache_of(file), &writes->syncing);
    file_freeze(file);
    /* A write that failed may have made the file longer all the same. */
    bool has_status = writes->errors && file_status(file, backing->fd, &status) == 0;
    uint64_t size = has_status ? (uint64_t)status.st.st_size : file->disk_size;
    uint64_t sound_pages = page_of(min_u64(size, file->disk_size));

    file_set_sizes(file, size, size);
    writes_abandon(writes);
    pages_drop_in_turns(file, (struct page_range){sound_pages, END_OF_PAGES}, DROP_CLEAN);
    sleep_unlock(cache_of(file), &writes->syncing);
    file_thaw(file);
}

static void discard_page(struct page *page, void *file)
{
    if (page_is(page, PAGE_WRITING))
        dirty_forget(page);
    else if (page_is(page, PAGE_UNWRITTEN))
        pages_drop(page, DROP_UNWRITTEN);
    else if (page_number(page) >= pages_for(file_size(file)))
        pages_drop(page, DROP_CLEAN);
}

/* Requests in flight cannot be called back. Their pages go when they end, however that is. */
static void discard_in_flight(struct writes *writes)
{
    struct file *file = writes->file;

    file_begin_freeze(file);
    writes->discarded_requests = writes->requests;
    writes->lost_error = 0;
    file->is_suspect = true;
    file_set_sizes(
        file, file->disk_size,
        clamp_u64(request_flight_end(writes) * PAGE_BYTES, file->disk_size, file_size(file)));
    pages_walk(file, ALL_PAGES, discard_page, file);
    file_thaw(file);
}

int handle_discard(struct vmio_file *handle)
{
    cache_lock(handle->cache);
    struct writes *writes = handle->file->writes;
    if (writes) {
        writes_get(writes); /* the handle may be for reading */
        if (await_rest(writes))
            discard_at_rest(writes, handle->backing);
        else
            discard_in_flight(writes);
        writes_put(writes);
    }
    cache_unlock(handle->cache);
    return 0;
}
