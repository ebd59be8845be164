/* Durability: making written data stable. */
#include <fcntl.h>

#include "file/files.h"
#include "file/write/partial.h"
#include "file/writeback/sweep.h"

bool writes_must_check_source(const struct writes *writes)
{
    const struct file *file = writes->file;

    return !writes->is_exclusive && writes_are_settled(writes) && file->disk_size &&
           file->seen_stamp && !file->is_suspect && !file->is_block_device;
}

void writes_check_source(struct writes *writes)
{
    struct file *file = writes->file;
    struct backing *backing = writes->backing;
    struct file_status status;
    uint64_t changes = writes->changes;

    if (!writes_must_check_source(writes))
        return;
    backing_get(backing);
    if (file_status(file, backing->fd, &status) == 0 && writes->changes == changes) {
        file->is_suspect |= stamp_of(&status.st) != file->seen_stamp;
        writes->atime = status.st.st_atim;
    }
    backing_put(cache_of(file), backing);
}

/* As the user who wrote, whom a server that distrusts root may know better. */
static int set_times_as(const struct system *system, uid_t user, int fd,
                        const struct timespec times[2])
{
    uid_t before = system->write_as(user);
    int error = system->set_times(fd, times);

    system->write_as(before);
    return error;
}

/* Sets the time of the last write on the backing file. Returns whether it has exactly that now. */
static bool restore_mtime(struct writes *writes, int fd, struct timespec *mtime)
{
    struct cache *cache = cache_of(writes->file);
    struct timespec times[2] = {{.tv_nsec = UTIME_OMIT}, writes->mtime};

    if (!writes->has_mtime)
        return false;
    writes_complete_times(writes, times);
    *mtime = writes->mtime;
    uid_t user = writes->user;
    cache_count(cache, IO_META_CALLS, 1);
    cache_unlock(cache);
    int error = cache->system->set_times(fd, times);
    if ((error == -EPERM || error == -EACCES) && user != NO_USER)
        error = set_times_as(cache->system, user, fd, times);
    cache_lock(cache);
    return !error;
}

static uint64_t stamp_after_writing(struct file *file, const struct stat *st,
                                    const struct timespec *own_mtime, struct timespec sampled_at)
{
    uint64_t trusted = trusted_stamp(file, st, sampled_at);

    file->is_suspect |= (uint64_t)st->st_size != file->disk_size;
    if (file->is_suspect)
        return 0;
    /* Another writer would get a time from the kernel's tick, never the very one that we set. */
    if (own_mtime && own_mtime->tv_nsec && st->st_mtim.tv_nsec == own_mtime->tv_nsec)
        return stamp_of(st);
    return trusted;
}

int writes_settle(struct writes *writes)
{
    struct file *file = writes->file;
    struct cache *cache = cache_of(file);
    struct file_status status;
    struct timespec mtime = {0};
    int error = 0;

    sleep_lock(cache, &writes->settling);
    if (!writes_are_settled(writes)) {
        struct backing *backing = writes->backing;
        uint64_t changes = writes->changes;
        bool is_still = list_is_empty(&writes->in_flight) && !file->writeback_paused;

        backing_get(backing);
        bool has_own_mtime = restore_mtime(writes, backing->fd, &mtime);
        struct timespec now = cache->system->wall_time();
        error = file_status(file, backing->fd, &status);
        if (is_still && !file->writeback_paused && writes->changes == changes) {
            file->stamp =
                error ? 0
                      : stamp_after_writing(file, &status.st, has_own_mtime ? &mtime : NULL, now);
            writes->has_written_unseen &= error != 0;
            writes->settled_changes = changes;
        }
        backing_put(cache, backing);
    }
    sleep_unlock(cache, &writes->settling);
    return error;
}

/*
 * Until a file is settled, another writer's change passes for ours. A caller may tell that writer
 * to go ahead as soon as we return, so a freeze must not put it off.
 */
static void settle_before_returning(struct writes *writes)
{
    struct file *file = writes->file;
    uint64_t changes = writes->changes;

    writes_settle(writes);
    if (writes_are_settled(writes) || writes->changes != changes)
        return;
    sleep_lock(cache_of(file), &file->changing);
    writes_settle(writes);
    sleep_unlock(cache_of(file), &file->changing);
}

/* ---- Syncing ---- */

static int sync_descriptor(struct cache *cache, struct backing *backing, bool data_only)
{
    cache_count(cache, IO_SYNCS, 1);
    backing_get(backing);
    cache_unlock(cache);
    int error = cache->system->sync(backing->fd, data_only);
    cache_lock(cache);
    backing_put(cache, backing);
    return error;
}

/* A store that fails after it has made everything stable has lost nothing. */
static int fail_sync(struct writes *writes, int error, uint32_t epoch)
{
    bool is_stable = !writes->unsynced && list_is_empty(&writes->in_flight) && !writes->appending &&
                     !writes->file->writeback_paused;

    return is_stable ? writes_fail(writes, error) : writes_recover(writes, error, epoch);
}

int writes_sync_backing(struct writes *writes, bool data_only)
{
    struct files *files = writes->file->device->files;
    uint32_t epoch = files->epoch++;
    bool was_unsynced = writes->unsynced;

    writes->unsynced = false;
    int error = sync_descriptor(files->cache, writes->backing, data_only);
    if (error) {
        writes->unsynced |= was_unsynced;
        return fail_sync(writes, error, epoch);
    }
    writes->synced_epoch = epoch;
    writes->backoff_ns = 0;
    partials_note_sync(writes);
    return 0;
}

/* SeaweedFS, for one, fails a file until its last descriptor is closed, even when it is back. */
void writes_renew_backing(struct writes *writes)
{
    struct file *file = writes->file;
    struct cache *cache = cache_of(file);
    struct backing *backing = writes->backing;

    if (!file->device->traits.is_fuse || !writes->failed_pages || !backing->can_write_back ||
        backing->refs > 1 || writes->syncing || file->changing ||
        !list_is_empty(&writes->in_flight))
        return;
    sleep_lock(cache, &writes->syncing);
    file_freeze(file);
    uint64_t backoff_ns = writes->backoff_ns;
    writes_sync_backing(writes, true); /* the close might lose what is not synced, unheard */
    writes->backoff_ns = backoff_ns;
    writes->errors_at_last_stat = writes->errors;
    bool is_direct = backing->alignment != 0;
    cache_count(cache, IO_META_CALLS, 1);
    cache_unlock(cache);
    cache->system->reopen(backing->fd);
    cache->system->set_direct(backing->fd, is_direct);
    cache_lock(cache);
    sleep_unlock(cache, &writes->syncing);
    file_thaw(file);
}

int writes_sync(struct writes *writes, struct page_range range, bool data_only)
{
    struct cache *cache = cache_of(writes->file);

    sleep_lock(cache, &writes->syncing);
    int error = writeback_range(writes, range, SWEEP_ALL);
    if (!error || error == -EBUSY) {
        settle_before_returning(writes);
        int sync_error = writes_sync_backing(writes, data_only);
        error = sync_error ? sync_error : error;
    }
    if (writes->lost_error)
        error = writes_fail(writes, writes->lost_error);
    sleep_unlock(cache, &writes->syncing);
    return error;
}

int writes_flush(struct writes *writes)
{
    int error = writeback_range(writes, ALL_PAGES, SWEEP_ORDINARY);

    if (!error)
        settle_before_returning(writes);
    return writes->lost_error ? writes_fail(writes, writes->lost_error) : error;
}

/* A store may find out only now that it cannot keep the data, and says so once, as to an fsync. */
static int publish_backing(struct writes *writes)
{
    struct cache *cache = cache_of(writes->file);
    struct backing *backing = writes->backing;
    uint64_t changes = writes->changes;
    uint32_t epoch = writes->file->device->files->epoch++;

    cache_count(cache, IO_META_CALLS, 1);
    backing_get(backing);
    cache_unlock(cache);
    int error = cache->system->publish(backing->fd);
    cache_lock(cache);
    backing_put(cache, backing);
    if (error)
        return fail_sync(writes, error, epoch);
    writes->published_changes = changes;
    return 0;
}

int writes_publish(struct writes *writes)
{
    struct cache *cache = cache_of(writes->file);

    if (writes->file->device->traits.local)
        return writes_flush(writes);
    sleep_lock(cache, &writes->syncing);
    int error = writes_flush(writes);
    if (!error && writes->published_changes != writes->changes)
        error = publish_backing(writes);
    sleep_unlock(cache, &writes->syncing);
    writes_clean_up(writes);
    return error;
}

int handle_sync(struct vmio_file *handle, struct page_range range, bool data_only)
{
    cache_lock(handle->cache);
    struct writes *writes = handle->file->writes;
    int error;

    if (writes) {
        writes_get(writes);
        error = writes_sync(writes, range, data_only);
        writes_put(writes);
    } else if (!(error = handle_connect(handle, CHANGE_REFUSED))) {
        error = sync_descriptor(handle->cache, handle->backing, data_only);
        if (error)
            backing_fail(handle->backing, error, "sync");
    }
    cache_unlock(handle->cache);
    return error;
}

static int with_writes(struct vmio_file *handle, int (*act)(struct writes *))
{
    if (!handle->writable)
        return 0;
    cache_lock(handle->cache);
    int error = act(handle->file->writes);
    cache_unlock(handle->cache);
    return error;
}

int handle_flush(struct vmio_file *handle)
{
    return with_writes(handle, writes_flush);
}

int handle_publish(struct vmio_file *handle)
{
    return with_writes(handle, writes_for_close);
}

int handle_reserve(struct vmio_file *handle)
{
    return with_writes(handle, writes_reserve);
}
