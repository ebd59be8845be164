#include "file/write/state.h"

#include <stdlib.h>

#include "cache/turn.h"
#include "file/pages.h"
#include "file/write/partial.h"
#include "file/writeback/sweep.h"
#include "util/error.h"

/* Closed files are synced in batches, which share the file system's commits. */
#define CLOSED_FILES_LOW 48
#define CLOSED_FILES_HIGH 96

/* With its writes, one slow device then cannot take all the pool's threads. */
#define MAX_CLEANUP_JOBS (POOL_MAX_THREADS / 4)

static struct writes *begin(struct file *file, const struct stat *st)
{
    struct files *files = file->device->files;
    struct writes *writes = malloc(sizeof *writes);
    if (!writes)
        return NULL;

    *writes = (struct writes){
        .node.key = file->node.key,
        .file = file,
        .user = NO_USER,
        .is_exclusive = true,
        .background.writes = writes,
        .synced_epoch = files->epoch++,
        .atime = st->st_atim,
    };
    struct list *links[] = {&writes->all_link,   &writes->closed_link, &writes->dirty_link,
                            &writes->retry_link, &writes->in_flight,   &writes->background.link};
    for (size_t i = 0; i < COUNT_OF(links); i++)
        list_init(links[i]);
    list_move_back(&files->all_writes, &writes->all_link);
    treap_insert(&file->device->written, &writes->node);
    file->writes = writes;
    file->has_own_stamp = true;
    file->refs++;
    return writes;
}

/*
 * A FUSE server that goes by paths shows a file and its replacement as one inode. So after
 * another's change, write-back needs the newest descriptor, and the older handles write by their
 * own. Sleeps.
 */
static bool part_with_backing(struct writes *writes)
{
    struct file *file = writes->file;

    if (!file->device->traits.is_fuse || !(writes->has_rival || file->is_suspect))
        return false;
    list_for_each (struct vmio_file, other, &file->device->files->handles, link)
        other->writes_through |= other->file == file;
    writes->has_rival = writes_sync(writes, ALL_PAGES, true) != 0;
    return !writes->has_rival;
}

int writes_attach(struct vmio_file *handle, const struct stat *st)
{
    /* Waiting in close is not enough: nobody waits for the close of a file in a mount. */
    if (!handle->file->writes)
        writes_limit_closed(handle->file->device);

    struct writes *writes = handle->file->writes ? handle->file->writes : begin(handle->file, st);
    if (!writes)
        return fail(-ENOMEM, "out of memory");

    writes_get(writes);
    if (!writes->backing || (handle->backing->can_write_back &&
                             (!writes->backing->can_write_back || part_with_backing(writes)))) {
        if (writes->backing)
            backing_put(handle->cache, writes->backing);
        writes->backing = handle->backing;
        backing_get(writes->backing);
    }
    writes->is_exclusive &= handle->is_exclusive;
    if (handle->user != NO_USER)
        writes->user = handle->user;
    return 0;
}

void writes_end(struct writes *writes)
{
    struct file *file = writes->file;
    struct device *device = file->device;
    struct files *files = device->files;
    struct backing *backing = writes->backing;

    files->retired_at[mix64(file->node.key) % RETIRE_SLOTS] =
        atomic_fetch_add(&files->retirements, 1) + 1;
    list_remove(&writes->all_link);
    list_remove(&writes->closed_link);
    list_remove(&writes->background.link);
    treap_remove(&device->written, &writes->node);
    bitset_destroy(&writes->unwritten, &files->cache->records);
    partials_destroy(writes);
    file->writes = NULL;
    free(writes);
    file_put(file);
    cache_wake(files->cache, &device->closed);
    backing_put_and_wait(files->cache, backing);
}

void writes_touch(struct writes *writes)
{
    writes->mtime = writes->ctime = cache_of(writes->file)->system->wall_time();
    writes->has_mtime = writes->backing->can_write_back && writes->backing->can_set_time &&
                        !writes->file->is_block_device;
}

/* Given only one time, libfuse 2 sets none and reports success, and sshfs moves the other. */
void writes_complete_times(const struct writes *writes, struct timespec times[2])
{
    if (writes->file->device->traits.is_fuse && times[0].tv_nsec == UTIME_OMIT &&
        times[1].tv_nsec != UTIME_OMIT && times[1].tv_nsec != UTIME_NOW)
        times[0] = writes->atime;
}

void writes_note_change(struct writes *writes)
{
    writes->changes++;
    writes->unsynced = writes->file->has_own_stamp = true;
}

void writes_lose(struct writes *writes, int error, int64_t offset)
{
    if (!writes->lost_error || offset < writes->lost_from)
        writes->lost_from = offset;
    writes->lost_error = error;
}

uint64_t writes_run_end(const struct writes *writes, uint64_t number)
{
    struct turn turn = {cache_of(writes->file)};

    for (; number < END_OF_PAGES && bitset_next(&writes->unwritten, number) == number; number++)
        turn_step(&turn);
    return number;
}

void writes_abandon(struct writes *writes)
{
    struct file *file = writes->file;

    pages_drop_in_turns(file, ALL_PAGES, DROP_UNWRITTEN);
    if (writes->lost_error) {
        /* The cache must show what the storage really has. */
        pages_drop_in_turns(file, ALL_PAGES, DROP_CLEAN);
        writes->lost_error = 0;
    }
}

int writes_fail(const struct writes *writes, int error)
{
    backing_fail(writes->backing, error, "write");
    if (writes->lost_error)
        fail(error,
             "%s; some unsynced data is lost, and the file stays failed until it is discarded",
             last_error());
    return error;
}

/* ---- The end of a file's writing ---- */

static bool is_idle(const struct writes *writes)
{
    return writes->counted_pages == 0 && !writes_error(writes) &&
           list_is_empty(&writes->in_flight) && !writes->syncing && !writes->file->writeback_paused;
}

static bool is_finished(const struct writes *writes)
{
    return is_idle(writes) && writes->users == 0 && writes->unwritten_pages == 0;
}

static bool can_end(const struct writes *writes)
{
    return is_finished(writes) && !writes->unsynced && writes_are_settled(writes) &&
           !writes->is_cleaning_up;
}

/* A user who meets a full disk deletes the file, and can then no longer discard it. */
static bool needs_stat(const struct writes *writes)
{
    return writes_error(writes) && writes->errors != writes->errors_at_last_stat &&
           writes->file->handles == 0 && list_is_empty(&writes->in_flight);
}

static bool needs_cleanup(const struct writes *writes)
{
    return needs_stat(writes) ||
           (is_idle(writes) && (!writes_are_settled(writes) || is_finished(writes)));
}

static void pass_cleanup_slot(struct device *device)
{
    struct job *next = job_list_pop(&device->waiting_cleanup_jobs);

    if (next)
        pool_submit(&device->queue->pool, next);
    else
        device->cleanup_jobs--;
}

static void clean_up_on_pool(struct job *job)
{
    struct writes *writes = CONTAINER_OF(job, struct writes, cleanup_job);
    struct cache *cache = cache_of(writes->file);

    cache_lock(cache);
    if (needs_stat(writes)) {
        writes->errors_at_last_stat = writes->errors;
        file_try_drop_if_deleted(writes->file);
        writes_renew_backing(writes);
    }
    writes_settle(writes);
    if (is_finished(writes) && writes->unsynced) {
        sleep_lock(cache, &writes->syncing);
        writes_sync_backing(writes, true);
        sleep_unlock(cache, &writes->syncing);
    }
    pass_cleanup_slot(writes->file->device);
    writes->is_cleaning_up = false;
    cache_wake(cache, &writes->file->device->closed);
    if (can_end(writes))
        writes_end(writes);
    else
        writes_clean_up(writes);
    cache_unlock(cache);
}

void writes_clean_up(struct writes *writes)
{
    struct device *device = writes->file->device;

    if (writes->is_cleaning_up || device->files->stopping || !needs_cleanup(writes))
        return;
    writes->is_cleaning_up = true;
    writes->cleanup_job.run = clean_up_on_pool;
    job_list_push(&device->waiting_cleanup_jobs, &writes->cleanup_job);
    if (device->cleanup_jobs < MAX_CLEANUP_JOBS) {
        device->cleanup_jobs++;
        pass_cleanup_slot(device);
    }
}

void writes_get(struct writes *writes)
{
    writes->users++;
    list_remove(&writes->closed_link);
}

void writes_put(struct writes *writes)
{
    if (--writes->users == 0)
        list_move_back(&writes->file->device->closed, &writes->closed_link);
    if (can_end(writes))
        writes_end(writes);
    else
        writes_clean_up(writes);
}

/* Failed, nosync and held data keeps its descriptor however long we wait. */
static bool will_end(const struct writes *writes)
{
    return !writes_error(writes) && writes->counted_pages == writes->unwritten_pages;
}

/* The others leave the list until they are next used, so that no close has to pass them again. */
static unsigned count_closed(struct device *device)
{
    unsigned count = 0;

    for (struct list *link = device->closed.next; link != &device->closed;) {
        struct writes *writes = CONTAINER_OF(link, struct writes, closed_link);
        link = link->next;
        if (will_end(writes))
            count++;
        else
            list_remove(&writes->closed_link);
    }
    return count;
}

void writes_limit_closed(struct device *device)
{
    while (count_closed(device) > CLOSED_FILES_LOW) {
        list_for_each (struct writes, writes, &device->closed, closed_link)
            if (!list_is_empty(&writes->dirty_link))
                writeback_sweep_file(writes, SWEEP_ORDINARY);
        writeback_pump(device);
        if (count_closed(device) <= CLOSED_FILES_HIGH)
            break;
        cache_sleep(device->files->cache, &device->closed, WAIT_THROTTLE);
    }
}
