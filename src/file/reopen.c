/* A source that has died and is mounted again: its files need new descriptors. */
#include <fcntl.h>

#include "file/files.h"
#include "file/write/partial.h"
#include "file/writeback/sweep.h"

#define COMPARED_PAGES 64

static bool page_agrees(const struct file *file, uint64_t number, const char *theirs, size_t len)
{
    const struct writes *writes = file->writes;
    const struct page *page = pages_find(file, number);
    if (!page || !page_is(page, PAGE_READABLE))
        return true;

    const char *ours = page_bytes(&cache_of(file)->arena, page);
    bool is_unsynced = writes && (page_is(page, PAGE_UNWRITTEN) ||
                                  epoch_is_after(page->written_epoch, writes->synced_epoch));
    for (size_t i = 0; i < len; i++)
        if (ours[i] != theirs[i] && !(is_unsynced && partial_is_ours(writes, number, i)))
            return false;
    return true;
}

struct sample {
    uint64_t numbers[COMPARED_PAGES];
    uint32_t count, seen, stride;
};

static void take_sample(struct page *page, void *context)
{
    struct sample *sample = context;

    if (sample->seen++ % sample->stride == 0 && sample->count < COMPARED_PAGES)
        sample->numbers[sample->count++] = page_number(page);
}

/* Compares a sample of the bytes that we have read and not changed. Sleeps. */
static bool has_our_bytes(struct file *file, int path_fd)
{
    struct cache *cache = cache_of(file);
    struct sample sample = {.stride = file->page_count / COMPARED_PAGES + 1};
    char theirs[PAGE_BYTES];
    bool agrees = true;

    pages_walk(file, ALL_PAGES, take_sample, &sample);
    cache_unlock(cache);
    int fd = cache->system->open(AT_FDCWD, fd_path(path_fd, theirs), O_RDONLY | O_NONBLOCK, 0);
    for (size_t i = 0; fd >= 0 && agrees && i < sample.count; i++) {
        ssize_t len = cache->system->read(fd, &(struct iovec){theirs, PAGE_BYTES}, 1,
                                          (off_t)(sample.numbers[i] * PAGE_BYTES));
        cache_lock(cache);
        agrees = len < 0 || page_agrees(file, sample.numbers[i], theirs, (size_t)len);
        cache_unlock(cache);
    }
    if (fd >= 0)
        cache->system->close(fd);
    cache_lock(cache);
    return agrees;
}

/* The stamp may be too coarse to tell, or our own writes may have moved it unseen. Sleeps. */
bool file_is_as_cached(struct file *file, int fd, const struct stat *st)
{
    const struct writes *writes = file->writes;
    bool may_be_ours =
        writes && writes->has_written_unseen && (uint64_t)st->st_size == file->disk_size;

    return stamp_of(st) == file->stamp ||
           ((stamp_of(st) == file->seen_stamp || may_be_ours) && has_our_bytes(file, fd));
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
        if (handle->file == file && handle->backing && handle->backing->generation != generation)
            return handle->backing;
    return extra && extra->generation != generation ? extra : NULL;
}

int files_reconnect(struct files *files, const struct stat *st, int fd, struct backing *extra)
{
    struct file *file = file_find(files, st);
    struct file_status status;
    if (!file)
        return -ESTALE;
    if (!next_dead(file, extra))
        return 0;

    struct writes *writes = file->writes;
    file->refs++;
    if (writes) {
        writes_get(writes);
        /* An fsync of the new descriptor knows nothing of what the old one has lost. */
        sleep_lock(files->cache, &writes->syncing);
    }
    file_freeze(file);
    int error = file_status(file, fd, &status);
    if (!error && !file_is_as_cached(file, fd, &status.st))
        error = -ESTALE;
    for (struct backing *backing; !error && (backing = next_dead(file, extra));)
        error = redirect(file, backing, fd);

    if (!error && writes && writes->unsynced) {
        writes_recover(writes, -ENOTCONN, files->epoch++);
        writeback_sweep_file(writes, SWEEP_ORDINARY);
    }
    if (writes)
        sleep_unlock(files->cache, &writes->syncing);
    file_thaw(file);
    if (writes)
        writes_put(writes);
    file_put(file);
    return error;
}
