/* Calls that change, or ask about, a file's extent. They reach the backing file at once. */
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "cache/budget.h"
#include "file/files.h"
#include "file/mapped.h"
#include "file/writeback/sweep.h"
#include "util/error.h"

#define KNOWN_MODES (FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE)
#define MAX_EDGES 2

/* Bytes that are about to become zeros, or to go. Nothing may fail once the backing file has
 * changed. */
struct erasure {
    struct file *file;
    uint64_t start, end;
    uint64_t old_pages; /* of the file; looking further would cost a visit to all of them */
    uint64_t edge_numbers[MAX_EDGES]; /* of the pages that keep some of their bytes */
    struct page *edges[MAX_EDGES];    /* those, if they are cached: held and CHANGING */
    int edge_count;
};

static void publish_edges(struct erasure *erasure)
{
    for (int i = 0; i < erasure->edge_count; i++)
        if (erasure->edges[i])
            pages_make_readable(cache_of(erasure->file), erasure->edges[i]);
    erasure->edge_count = 0;
}

static bool add_edge(struct erasure *erasure, uint64_t number)
{
    struct page *page = pages_find(erasure->file, number);

    if (erasure->edge_count && erasure->edge_numbers[0] == number)
        return true;
    if (page && (page_is(page, PAGE_READING) || mapped_is(page, MAPPED_NO_USERFAULT)))
        page = NULL;
    if (page && page_is(page, PAGE_MAPPED) && !mapped_move_back(page))
        return false;
    if (page && !(page = pages_begin_change(page)))
        return false;
    erasure->edge_numbers[erasure->edge_count] = number;
    erasure->edges[erasure->edge_count++] = page;
    return true;
}

static bool add_edges(struct erasure *erasure)
{
    if (erasure->start >= erasure->end)
        return true;
    return (erasure->start % PAGE_BYTES == 0 || add_edge(erasure, page_of(erasure->start))) &&
           (erasure->end % PAGE_BYTES == 0 || add_edge(erasure, page_of(erasure->end)));
}

/* Freezes the file and returns without the lock, for the backing call. */
static int begin_erasure(struct erasure *erasure)
{
    struct cache *cache = cache_of(erasure->file);

    cache_lock(cache);
    if (erasure->start)
        writes_check_source(erasure->file->writes);
    for (file_freeze(erasure->file); !add_edges(erasure); file_freeze(erasure->file)) {
        publish_edges(erasure);
        file_thaw(erasure->file);
        int error = budget_wait(cache);
        if (error) {
            cache_unlock(cache);
            return error;
        }
    }
    erasure->old_pages = pages_for(file_size(erasure->file));
    writes_note_change(erasure->file->writes);
    mapped_flush(erasure->file->device->files);
    atomic_fetch_add(&cache->brief_holders, 1);
    cache_count(cache, IO_META_CALLS, 1);
    cache_unlock(cache);
    return 0;
}

static void erase(struct erasure *erasure)
{
    struct file *file = erasure->file;

    if (erasure->start >= erasure->end)
        return;
    uint64_t end = min_u64(page_of(erasure->end), erasure->old_pages);
    pages_drop_in_turns(file, (struct page_range){pages_for(erasure->start), end}, DROP_ERASED);
    for (int i = 0; i < erasure->edge_count; i++) {
        uint64_t number = erasure->edge_numbers[i];
        uint64_t from = excess(erasure->start, number * PAGE_BYTES);
        uint64_t to = min_u64(erasure->end - number * PAGE_BYTES, PAGE_BYTES);

        struct page *page = pages_find(file, number);
        if (page && mapped_is(page, MAPPED_NO_USERFAULT))
            mapped_patch(page, from, NULL, to - from);
        else if (erasure->edges[i])
            memset(page_bytes(&cache_of(file)->arena, erasure->edges[i]) + from, 0, to - from);
        else /* a reader may have loaded it during the backing call */
            pages_drop_range(file, (struct page_range){number, number + 1}, DROP_CLEAN);
    }
}

/* Called with the lock, which it drops. */
static void end_erasure(struct erasure *erasure, bool succeeded)
{
    struct file *file = erasure->file;
    struct cache *cache = cache_of(file);

    if (succeeded) {
        erase(erasure);
        file->writes->has_written_unseen = true;
        writes_touch(file->writes);
    }
    publish_edges(erasure);
    atomic_fetch_sub(&cache->brief_holders, 1);
    writes_note_change(file->writes);
    file_thaw(file);
    cache_unlock(cache);
}

void file_set_sizes(struct file *file, uint64_t disk_size, uint64_t size)
{
    file->disk_size = disk_size;
    file->resizes++;
    store_release(&file->size, size);
}

int handle_truncate(struct vmio_file *handle, uint64_t size)
{
    struct erasure erasure = {handle->file, size, round_down(UINT64_MAX, PAGE_BYTES)};
    int error = begin_erasure(&erasure);
    if (error)
        return error;

    error = handle->cache->system->truncate(handle->backing->fd, (off_t)size);
    cache_lock(handle->cache);
    if (!error)
        file_set_sizes(handle->file, size, size);
    if (!error && (int64_t)size <= handle->file->writes->lost_from)
        handle->file->writes->lost_error = 0;
    end_erasure(&erasure, !error);
    return error ? backing_fail(handle->backing, error, "truncate") : 0;
}

/* The file is frozen, so its sizes stand still. */
static int allocate_backing(struct vmio_file *handle, int mode, uint64_t offset, uint64_t len,
                            uint64_t *disk_size)
{
    const struct system *system = handle->cache->system;
    uint64_t size = file_size(handle->file);
    uid_t user = handle->user == NO_USER ? NO_USER : system->write_as(handle->user);
    int error = 0;

    /* The unwritten page that would have set the size may be among those that go. */
    if ((mode & ~FALLOC_FL_KEEP_SIZE) && *disk_size < size && offset + len >= size) {
        error = system->truncate(handle->backing->fd, (off_t)size);
        *disk_size = error ? *disk_size : size;
    }
    if (!error)
        error = system->allocate(handle->backing->fd, mode, (off_t)offset, (off_t)len);
    if (!error && !(mode & FALLOC_FL_KEEP_SIZE))
        *disk_size = max_u64(*disk_size, offset + len);
    if (user != NO_USER)
        system->write_as(user);
    return error;
}

int handle_allocate(struct vmio_file *handle, int mode, uint64_t offset, uint64_t len)
{
    struct file *file = handle->file;
    bool erases = (mode & ~FALLOC_FL_KEEP_SIZE) != 0;
    struct erasure erasure = {file, offset, erases ? offset + len : offset};

    if (mode & ~KNOWN_MODES)
        return fail(-EOPNOTSUPP, "fallocate mode %#x is not supported", (unsigned)mode);
    int error = begin_erasure(&erasure);
    if (error)
        return error;

    uint64_t disk_size = file->disk_size;
    struct file_status status;
    error = allocate_backing(handle, mode, offset, len, &disk_size);
    /* One that runs out of space may have done a part. */
    if (error && handle->cache->system->status(handle->backing->fd, &status) == 0)
        disk_size = max_u64(disk_size, (uint64_t)status.st.st_size);

    cache_lock(handle->cache);
    file_set_sizes(file, disk_size, max_u64(disk_size, file_size(file)));
    file->writes->has_holes |= erases;
    if (error && erases)
        pages_drop_in_turns(file, pages_of_bytes(offset, len), DROP_CLEAN);
    end_erasure(&erasure, !error);
    return error ? backing_fail(handle->backing, error, "allocate space in") : 0;
}

/* ---- Data and holes ---- */

/* Returns the position, or at_end if the backing file has none. */
static off_t seek_backing(struct vmio_file *handle, uint64_t offset, int whence, uint64_t at_end)
{
    cache_count(handle->cache, IO_META_CALLS, 1);
    cache_unlock(handle->cache);
    off_t found = handle->cache->system->seek(handle->backing->fd, (off_t)offset, whence);
    cache_lock(handle->cache);
    return found == -ENXIO ? (off_t)at_end : found;
}

static uint64_t next_unwritten(const struct file *file, uint64_t number)
{
    return file->writes ? bitset_next(&file->writes->unwritten, number) : END_OF_PAGES;
}

static off_t seek_data(struct vmio_file *handle, uint64_t offset, uint64_t size)
{
    off_t found = seek_backing(handle, offset, SEEK_DATA, size);
    uint64_t number = next_unwritten(handle->file, page_of(offset));

    if (found >= 0 && number < pages_for((uint64_t)found))
        found = (off_t)max_u64(offset, number * PAGE_BYTES);
    return found >= (off_t)size ? -ENXIO : found;
}

static off_t seek_hole(struct vmio_file *handle, uint64_t offset, uint64_t size)
{
    while (offset < size) {
        off_t found = seek_backing(handle, offset, SEEK_HOLE, offset);
        if (found < 0)
            return found;
        uint64_t number = page_of((uint64_t)found);
        if (next_unwritten(handle->file, number) != number)
            return (off_t)min_u64((uint64_t)found, size);
        offset = writes_run_end(handle->file->writes, number) * PAGE_BYTES;
    }
    return (off_t)size;
}

off_t handle_seek(struct vmio_file *handle, uint64_t offset, int whence)
{
    struct file *file = handle->file;
    off_t found = -ENXIO;

    cache_lock(handle->cache);
    bool is_all_data = !handle->backing && !handle->lazy->may_have_holes;
    int error = is_all_data ? 0 : handle_connect(handle, CHANGE_REFUSED);
    file_freeze(file);
    uint64_t size = file_size(file);
    if (error)
        found = error;
    else if (offset < size && is_all_data)
        found = (off_t)(whence == SEEK_DATA ? offset : size);
    else if (offset < size)
        found =
            whence == SEEK_DATA ? seek_data(handle, offset, size) : seek_hole(handle, offset, size);
    file_thaw(file);
    cache_unlock(handle->cache);
    return found < 0 ? fail_errno((int)found, "cannot seek") : found;
}
