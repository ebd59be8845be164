/*
 * A close is a program's last chance to hear of a full disk. So by then the source must have the
 * data, or have promised room for it.
 */
#include <fcntl.h>
#include <unistd.h>

#include "file/writeback/sweep.h"

/* Of each, the file system may have to make a separate extent. */
#define MAX_RESERVED_RUNS 256

static struct page_range next_run(const struct writes *writes, uint64_t from)
{
    uint64_t first = bitset_next(&writes->unwritten, from);

    return (struct page_range){first, writes_run_end(writes, first)};
}

/* Returns the first page from this one on that may lack room. Sleeps. */
static uint64_t skip_allocated(struct writes *writes, const struct backing *backing,
                               uint64_t number)
{
    struct file *file = writes->file;
    struct cache *cache = cache_of(file);

    if (file->device->traits.reservation != RESERVE_HOLES || number >= pages_for(file->disk_size))
        return number;
    cache_unlock(cache);
    off_t hole = cache->system->seek(backing->fd, (off_t)(number * PAGE_BYTES), SEEK_HOLE);
    cache_lock(cache);
    return hole < 0 ? number : page_of((uint64_t)hole);
}

static int allocate(struct writes *writes, const struct backing *backing, struct page_range run)
{
    struct file *file = writes->file;
    struct cache *cache = cache_of(file);
    bool may_be_shared = file->device->traits.reservation == RESERVE_SHARED;
    uint64_t start = run.first * PAGE_BYTES;
    uint64_t end = min_u64(run.end * PAGE_BYTES, file_size(file));
    uid_t user = writes->user;

    if (start >= end)
        return 0;
    writes_note_change(writes);
    cache_count(cache, IO_META_CALLS, 1);
    cache_unlock(cache);
    uid_t before = user == NO_USER ? NO_USER : cache->system->write_as(user);
    int error = cache->system->allocate(
        backing->fd, FALLOC_FL_KEEP_SIZE | (may_be_shared ? FALLOC_FL_UNSHARE_RANGE : 0),
        (off_t)start, (off_t)(end - start));
    if (before != NO_USER)
        cache->system->write_as(before);
    cache_lock(cache);
    writes_note_change(writes);
    return error;
}

/* The caller has the file's sleep lock, so no page becomes dirty meanwhile. */
static bool reserve_all(struct writes *writes)
{
    struct backing *backing = writes->backing;
    unsigned runs = 0;
    int error = 0;

    backing_get(backing);
    for (uint64_t number = 0;
         !error && (number = bitset_next(&writes->unwritten, number)) < END_OF_PAGES;) {
        uint64_t first = skip_allocated(writes, backing, number);
        struct page_range run = next_run(writes, first);
        if (first == number && run.first < END_OF_PAGES) {
            writes_check_source(writes);
            error = ++runs > MAX_RESERVED_RUNS ? -E2BIG : allocate(writes, backing, run);
            first = run.end;
        } else if (first == number) {
            break;
        }
        number = first;
    }
    backing_put(cache_of(writes->file), backing);
    return !error;
}

/* A deleted file needs no room. Asking a remote source about every file would cost too much. */
static int write_instead(struct writes *writes)
{
    struct file *file = writes->file;
    bool may_be_deleted = file->may_be_deleted || file->device->traits.local;

    if (writes->unwritten_pages && may_be_deleted && file_is_deleted(file, writes->backing))
        return 0;

    /* Even nosync pages, if they make the file longer. Held ones are their holder's to see to. */
    struct page_range growth = {page_of(file->disk_size), END_OF_PAGES};
    int error = file->nosync.root && file_size(file) > file->disk_size
                    ? writeback_range(writes, growth, SWEEP_ALL)
                    : 0;
    return error && error != -EBUSY ? error : writes_publish(writes);
}

int writes_reserve(struct writes *writes)
{
    struct file *file = writes->file;

    if (writes_error(writes))
        return write_instead(writes);
    if (file->is_block_device)
        return 0;
    if (file->device->traits.reservation == RESERVE_NEVER)
        return write_instead(writes);

    bool was_settled = writes_are_settled(writes);
    bool was_empty = file->disk_size == 0;
    sleep_lock(cache_of(file), &file->changing);
    if (writes->needs_room)
        writes->needs_room = !reserve_all(writes);
    bool has_room = !writes->needs_room;
    sleep_unlock(cache_of(file), &file->changing);

    /* The write itself says best what is wrong, if anything is. */
    if (!has_room || writes_error(writes))
        return write_instead(writes);
    if (was_settled && !was_empty)
        writes_settle(writes);
    return 0;
}

int writes_for_close(struct writes *writes)
{
    int error = writes_publish(writes);

    return error || !writes->file->nosync.root ? error : writes_reserve(writes);
}
