/* Calls on a file that the caller knows only by its device and inode number. */
#include <stdlib.h>
#include <string.h>

#include "file/files.h"
#include "file/writeback/sweep.h"

static struct writes *find_writes(const struct files *files, const struct stat *st)
{
    const struct device *device =
        list_is_empty(&files->all_writes) ? NULL : device_find(files, st->st_dev);

    return device ? (struct writes *)treap_find(device->written, st->st_ino) : NULL;
}

struct backing *files_backing(const struct files *files, const struct stat *st)
{
    const struct file *file = file_find(files, st);

    if (file && file->writes)
        return file->writes->backing;
    if (file && file->handles)
        list_for_each (struct vmio_file, handle, &files->handles, link)
            if (handle->file == file && handle->backing)
                return handle->backing;
    return NULL;
}

bool files_suspect(struct files *files, const struct stat *st, bool unless_ours)
{
    struct file *file = file_find(files, st);

    if (file && unless_ours && file->has_own_stamp)
        return false;
    if (file) {
        file->stamp = 0;
        file->is_reported = true;
    }
    return true;
}

bool files_drop_outdated(struct files *files, const struct stat *st, uint64_t stamp)
{
    struct file *file = file_find(files, st);

    if (file && (file->writes || file->stamp == stamp))
        return false;
    files_suspect(files, st, false);
    if (file && !file->refs &&
        (file->pins.root || file->nosync.root || file->held_back.root || !file_end_later(file))) {
        file->refs++;
        pages_drop_in_turns(file, ALL_PAGES, DROP_UNPINNED);
        file_put(file);
    }
    return true;
}

uint64_t files_overlay_ticket(struct files *files)
{
    return atomic_load(&files->retirements);
}

static bool is_later(struct timespec a, struct timespec b)
{
    return a.tv_sec != b.tv_sec ? a.tv_sec > b.tv_sec : a.tv_nsec > b.tv_nsec;
}

enum overlay files_overlay(struct files *files, struct stat *st, uint64_t ticket)
{
    const struct writes *writes = find_writes(files, st);

    if (ticket != NO_TICKET && files->retired_at[mix64(st->st_ino) % RETIRE_SLOTS] > ticket)
        return OVERLAY_STALE;
    if (!writes)
        return OVERLAY_NONE;

    uint64_t size = file_size(writes->file);
    /* Programs take a file with too few blocks for a sparse one, and some skip it. */
    uint64_t bytes = min_u64((uint64_t)st->st_blocks * 512 + writes->unwritten_pages * PAGE_BYTES,
                             round_up(size, PAGE_BYTES));
    st->st_size = (off_t)size;
    st->st_blocks = (blkcnt_t)max_u64((uint64_t)st->st_blocks, bytes / 512);
    if (writes->has_mtime)
        st->st_mtim = writes->mtime;
    if (is_later(writes->ctime, st->st_ctim))
        st->st_ctim = writes->ctime;
    return OVERLAY_APPLIED;
}

static struct writes *lock_and_get_writes(struct files *files, const struct stat *st)
{
    cache_lock(files->cache);
    struct writes *writes = find_writes(files, st);
    if (writes)
        writes_get(writes);
    return writes;
}

static int put_writes_and_unlock(struct files *files, struct writes *writes, int result)
{
    if (writes)
        writes_put(writes);
    cache_unlock(files->cache);
    return result;
}

int files_write_inode(struct files *files, const struct stat *st)
{
    struct writes *writes = lock_and_get_writes(files, st);

    return put_writes_and_unlock(files, writes, writes ? writes_flush(writes) : 0);
}

int files_sync_inode(struct files *files, const struct stat *st)
{
    struct writes *writes = lock_and_get_writes(files, st);

    return put_writes_and_unlock(files, writes, writes ? writes_sync(writes, ALL_PAGES, true) : 0);
}

void files_let_go(struct files *files, const struct stat *st)
{
    struct writes *writes = lock_and_get_writes(files, st);

    if (writes && writes->users == 1 && !writes_error(writes)) {
        if (writes->counted_pages || (writes->unsynced && !writes->is_cleaning_up))
            writes_sync(writes, ALL_PAGES, true);
        while (writes->is_cleaning_up)
            cache_sleep(files->cache, &writes->file->device->closed, WAIT_WRITE);
    }
    put_writes_and_unlock(files, writes, 0);
}

void files_write_closed(struct files *files, const struct device *except)
{
    list_for_each (struct device, device, &files->devices, link) {
        if (device == except)
            continue;
        list_for_each (struct writes, writes, &device->closed, closed_link)
            if (!list_is_empty(&writes->dirty_link))
                writeback_sweep_file(writes, SWEEP_ORDINARY);
        writeback_pump(device);
    }
}

static void note_times(struct writes *writes, const struct timespec times[2])
{
    struct timespec now = cache_of(writes->file)->system->wall_time();
    struct timespec *kept[] = {&writes->atime, &writes->mtime};

    for (size_t i = 0; i < COUNT_OF(kept); i++) {
        if (times[i].tv_nsec == UTIME_NOW)
            *kept[i] = now;
        else if (times[i].tv_nsec != UTIME_OMIT)
            *kept[i] = times[i];
    }
}

int files_set_times(struct files *files, const struct stat *st, const struct timespec times[2],
                    int (*set)(void *context, const struct timespec times[2]), void *context)
{
    struct cache *cache = files->cache;
    struct writes *writes = lock_and_get_writes(files, st);
    struct timespec wanted[2] = {{.tv_nsec = UTIME_NOW}, {.tv_nsec = UTIME_NOW}};

    if (times)
        memcpy(wanted, times, sizeof wanted);
    if (writes) {
        writes_check_source(writes);
        sleep_lock(cache, &writes->settling);
        writes_complete_times(writes, wanted);
    }
    cache_unlock(cache);
    int error = set(context, wanted);
    cache_lock(cache);
    if (!writes)
        return put_writes_and_unlock(files, NULL, error);

    if (!error) {
        note_times(writes, wanted);
        writes->changes++; /* the stamp has moved, and it is our doing */
    }
    sleep_unlock(cache, &writes->settling);
    return put_writes_and_unlock(files, writes, error);
}

struct numbers {
    uint64_t *all;
    size_t count, room;
};

static void note_number(struct page *page, void *context)
{
    struct numbers *numbers = context;

    if (numbers->count < numbers->room)
        numbers->all[numbers->count++] = page_number(page);
}

static int ascending(const void *a, const void *b)
{
    return (*(const uint64_t *)a > *(const uint64_t *)b) -
           (*(const uint64_t *)a < *(const uint64_t *)b);
}

uint64_t *files_resident_pages(const struct files *files, const struct stat *st, size_t *count)
{
    struct file *file = file_find(files, st);
    struct numbers numbers = {.room = file ? file->page_count : 0};
    if (!numbers.room || !(numbers.all = malloc(numbers.room * sizeof *numbers.all)))
        return NULL;

    for (uint32_t frame = file->first_page; frame; frame = files->cache->arena.pages[frame].next)
        note_number(&files->cache->arena.pages[frame], &numbers);
    qsort(numbers.all, numbers.count, sizeof *numbers.all, ascending);
    *count = numbers.count;
    return numbers.all;
}
