/* All the files of a cache: their start, their end and their gauges. */
#include "file/files.h"

#include "file/writeback/flusher.h"
#include "file/writeback/sweep.h"

int files_start(struct files *files, struct cache *cache)
{
    files->cache = cache;
    files->epoch = 1;
    list_init(&files->devices);
    list_init(&files->handles);
    list_init(&files->streams);
    list_init(&files->all_writes);
    list_init(&files->retrying);
    return flusher_start(files);
}

static void end_writes(struct writes *writes)
{
    struct file *file = writes->file;

    while (writes->is_cleaning_up)
        cache_sleep(cache_of(file), &file->device->closed, WAIT_WRITE);
    file_freeze(file);
    writes_abandon(writes);
    file_thaw(file);
    writes->users = 0;
    writes_end(writes);
}

void files_stop(struct files *files)
{
    flusher_stop(files);
    for (struct vmio_file *handle;
         (handle = list_first(&files->handles, struct vmio_file, link));) {
        handle->writable = false; /* its writes end below, whatever they hold */
        handle_close(handle, false);
    }

    cache_lock(files->cache);
    while (files->fetches)
        cache_sleep(files->cache, &files->fetches, WAIT_READ);
    for (struct writes *writes;
         (writes = list_first(&files->all_writes, struct writes, all_link));) {
        writes_get(writes);
        end_writes(writes);
    }
    while (files->emptyings)
        cache_sleep(files->cache, &files->emptyings, WAIT_LOCK);
    cache_unlock(files->cache);
    devices_stop(files);
}

void files_reconfigure(struct files *files)
{
    list_for_each (struct device, device, &files->devices, link) {
        device_update_limits(device);
        writeback_pump(device);
        cache_wake(files->cache, &device->counted_pages);
    }
    cache_wake(files->cache, &files->counted_pages);
    flusher_rearm(files);
}

bool files_gauge(const struct files *files, enum name_id id, uint64_t *value)
{
    *value = 0;
    switch (id) {
    case MEMORY_DIRTY:
        *value = files->unwritten_pages * PAGE_BYTES;
        return true;
    case WRITEBACK_FAILED_FILES:
    case WRITEBACK_ERRNO:
        list_for_each (struct writes, writes, &files->all_writes, all_link)
            if (writes_error(writes))
                *value = id == WRITEBACK_ERRNO ? (uint64_t)-writes_error(writes) : *value + 1;
        return true;
    case WRITEBACK_BACKLOG:
        list_for_each (struct device, device, &files->devices, link)
            *value = max_u64(*value, device->counted_pages * PAGE_BYTES * 1000 /
                                         pace_bytes_per_s(&device->pace));
        return true;
    default:
        return false;
    }
}
