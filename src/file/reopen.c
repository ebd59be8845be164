/* A source that has died and is mounted again: its files need new descriptors. */
#include "file/files.h"
#include "file/writeback/sweep.h"

/* Our own writes may have moved the stamp unseen, and then the size is all that we know. */
static bool is_as_we_left_it(const struct file *file, const struct stat *st)
{
    const struct writes *writes = file->writes;

    if (stamp_of(st) == file->seen_stamp)
        return true;
    return writes && writes->has_written_unseen && (uint64_t)st->st_size == file->disk_size;
}

static int redirect(struct file *file, struct backing *backing, int fd)
{
    struct cache *cache = cache_of(file);

    backing_get(backing);
    cache_unlock(cache);
    int error = cache->system->redirect(backing->fd, fd);
    cache_lock(cache);
    backing->generation = file->device->generation;
    backing_put(cache, backing);
    return error;
}

static struct backing *next_dead(const struct file *file, struct backing *extra)
{
    unsigned generation = file->device->generation;

    if (file->writes && file->writes->backing->generation != generation)
        return file->writes->backing;
    list_for_each (struct vmio_file, handle, &file->device->files->handles, link)
        if (handle->file == file && handle->backing->generation != generation)
            return handle->backing;
    return extra && extra->generation != generation ? extra : NULL;
}

int files_reconnect(struct files *files, const struct stat *st, int fd, struct backing *extra)
{
    struct file *file = file_find(files, st);
    struct file_status status;
    if (!file)
        return -ESTALE;

    file->refs++;
    file_freeze(file);
    int error = file_status(file, fd, &status);
    if (!error && !is_as_we_left_it(file, &status.st))
        error = -ESTALE;
    for (struct backing *backing; !error && (backing = next_dead(file, extra));)
        error = redirect(file, backing, fd);

    struct writes *writes = file->writes;
    if (!error && writes && writes->unsynced) {
        writes->users++; /* or it would take the loss for final */
        writes_recover(writes, -ENOTCONN);
        writes->users--;
        writeback_sweep_file(writes, SWEEP_ORDINARY);
    }
    file_thaw(file);
    file_put(file);
    return error;
}
