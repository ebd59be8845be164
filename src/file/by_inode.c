/* What concerns all the files of a cache, or one that the caller knows only by its inode. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "file/api.h"
#include "file/writeback/flusher.h"
#include "file/writeback/sweep.h"
#include "util/error.h"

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

/* ---- Syncing and failures ---- */

int files_sync(struct files *files)
{
    struct list *all = &files->all_writes;
    char first_failure[512] = "";
    unsigned failures = 0;
    int error = 0;

    cache_lock(files->cache);
    /* All at once, so that the devices' queues are full while we wait for each file in turn. */
    list_for_each (struct writes, writes, all, all_link)
        if (writes->unwritten_pages && !writes->failed_pages)
            writeback_sweep_file(writes, SWEEP_ALL);
    list_for_each (struct device, device, &files->devices, link)
        writeback_pump(device);

    /* Newest first: files that are opened meanwhile join at the other end. */
    if (!list_is_empty(all))
        writes_get(CONTAINER_OF(all->prev, struct writes, all_link));
    for (struct list *link = all->prev; link != all;) {
        struct writes *writes = CONTAINER_OF(link, struct writes, all_link);
        if (writes_error(writes) && writes->file->handles == 0)
            file_drop_if_deleted(writes->file, writes->backing);
        bool has_work = !writes_are_settled(writes) || writes->unwritten_pages ||
                        writes->unsynced || writes->syncing || writes_error(writes);
        int file_error = has_work ? writes_sync(writes, ALL_PAGES, false) : 0;
        if (file_error && failures++ == 0) {
            error = file_error;
            snprintf(first_failure, sizeof first_failure, "%s", last_error());
        }
        link = link->prev;
        if (link != all)
            writes_get(CONTAINER_OF(link, struct writes, all_link));
        writes_put(writes);
    }
    cache_unlock(files->cache);
    if (failures > 1)
        return fail(error, "%u files failed; the first: %s", failures, first_failure);
    return error ? fail(error, "%s", first_failure) : 0;
}

struct failure {
    struct failure *next;
    int error;
    uint64_t unwritten_bytes;
    char path[];
};

/* A copy, so that the caller's report runs without the lock. */
static int list_failures(struct files *files, bool wants_all, struct failure **list)
{
    char path[PATH_MAX];

    list_for_each (struct writes, writes, &files->all_writes, all_link) {
        if (!writes_error(writes) && !(wants_all && writes->unwritten_pages))
            continue;
        files->cache->system->name(writes->backing->fd, path, sizeof path);
        struct failure *failure = malloc(sizeof *failure + strlen(path) + 1);
        if (!failure)
            return fail(-ENOMEM, "out of memory");
        *failure = (struct failure){*list, writes_error(writes) ?: -ETIMEDOUT,
                                    writes->unwritten_pages * PAGE_BYTES};
        memcpy(failure->path, path, strlen(path) + 1);
        *list = failure;
    }
    return 0;
}

static int report_files(struct files *files, bool wants_all, failure_report *report, void *context)
{
    struct failure *list = NULL;
    int count = 0;

    cache_lock(files->cache);
    int error = list_failures(files, wants_all, &list);
    cache_unlock(files->cache);
    for (; list; count++) {
        struct failure *failure = list;
        if (report && !error)
            report(context, failure->path, failure->error, failure->unwritten_bytes);
        list = failure->next;
        free(failure);
    }
    return error ? error : count;
}

int files_report_failures(struct files *files, failure_report *report, void *context)
{
    return report_files(files, false, report, context);
}

int files_report_unwritten(struct files *files, failure_report *report, void *context)
{
    return report_files(files, true, report, context);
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

/* ---- By inode ---- */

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
            if (handle->file == file)
                return handle->backing;
    return NULL;
}

bool files_suspect(struct files *files, const struct stat *st, bool unless_ours)
{
    struct file *file = file_find(files, st);

    if (file && unless_ours && file->has_own_stamp)
        return false;
    if (file)
        file->stamp = 0;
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

static void drop_everything(struct file *file)
{
    file_freeze(file);
    /* /proc can open even a deleted file again. */
    if (file->handles == 0) {
        if (file->writes) {
            writes_abandon(file->writes);
            file->writes->unsynced = file->writes->has_mtime = false;
            file->writes->settled_changes = file->writes->changes;
        }
        pages_drop_range(file, ALL_PAGES, DROP_ERASED);
        file_clear_rules(file);
        file->stamp = 0;
    }
    file->may_be_deleted = false;
    file_thaw(file);
}

bool file_is_deleted(struct file *file, struct backing *backing)
{
    struct file_status status;

    if (file->is_unlinked)
        return true;
    backing_get(backing);
    bool has_no_name = !file->is_anonymous && file_status(file, backing->fd, &status) == 0 &&
                       status.st.st_nlink == 0;
    backing_put(cache_of(file), backing);
    return has_no_name;
}

void file_drop_if_deleted(struct file *file, struct backing *backing)
{
    if (file_is_deleted(file, backing))
        drop_everything(file);
}

void file_try_drop_if_deleted(struct file *file)
{
    if (file_is_deleted(file, file->writes->backing) && !file->changing &&
        list_is_empty(&file->writes->in_flight))
        drop_everything(file);
}

void files_note_unlink(struct files *files, const struct stat *st)
{
    cache_lock(files->cache);
    struct file *file = file_find(files, st);

    if (file) {
        file->refs++;
        file->may_be_deleted = true;
        file->is_unlinked = !file->device->traits.local && st->st_nlink <= 1;
        if (file->handles == 0 && file->writes) {
            struct writes *writes = file->writes;
            writes_get(writes);
            file_drop_if_deleted(file, writes->backing);
            writes_put(writes);
        } else if (file->refs == 1 && st->st_nlink <= 1) {
            drop_everything(file);
        }
        file_put(file);
    }
    cache_unlock(files->cache);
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

int files_set_times(struct files *files, const struct stat *st, const struct timespec times[2],
                    int (*set)(void *context, const struct timespec times[2]), void *context)
{
    struct cache *cache = files->cache;
    struct writes *writes = lock_and_get_writes(files, st);

    if (writes) {
        writes_check_source(writes);
        sleep_lock(cache, &writes->settling);
    }
    cache_unlock(cache);
    int error = set(context, times);
    cache_lock(cache);
    if (!writes)
        return put_writes_and_unlock(files, NULL, error);

    if (!error) {
        struct timespec mtime = times ? times[1] : (struct timespec){.tv_nsec = UTIME_NOW};
        if (mtime.tv_nsec != UTIME_OMIT)
            writes->mtime = mtime.tv_nsec == UTIME_NOW ? cache->system->wall_time() : mtime;
        writes->changes++; /* the stamp has moved, and it is our doing */
    }
    sleep_unlock(cache, &writes->settling);
    return put_writes_and_unlock(files, writes, error);
}
