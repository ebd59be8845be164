/* Descriptors of the source, which their last user closes. */
#include <limits.h>
#include <stdlib.h>

#include "file/record.h"
#include "util/error.h"

void backing_get(struct backing *backing)
{
    backing->refs++;
}

struct transfer backing_transfer(const struct backing *backing, struct iovec *iov, uint64_t offset)
{
    return (struct transfer){
        .system = backing->system,
        .fd = backing->fd,
        .mode = backing->alignment ? TRANSFER_DIRECT : TRANSFER_BUFFERED,
        .alignment = backing->alignment,
        .user = NO_USER,
        .iov = iov,
        .offset = (off_t)offset,
    };
}

void backing_note_transfer(struct backing *backing, const struct transfer *transfer)
{
    if (transfer->refuses_direct)
        backing->alignment = 0;
    /* An unaligned write may have turned the flag on again meanwhile. */
    if (!backing->alignment && (transfer->refuses_direct || transfer->mode == TRANSFER_UNALIGNED))
        backing->system->set_direct(backing->fd, false);
}

static int close_backing(struct backing *backing)
{
    int error = backing->system->close(backing->fd);

    free(backing);
    return error;
}

static void close_on_pool(struct job *job)
{
    close_backing(CONTAINER_OF(job, struct backing, close_job));
}

void backing_put(struct cache *cache, struct backing *backing)
{
    if (--backing->refs)
        return;
    backing->close_job.run = close_on_pool;
    pool_submit(backing->closer ?: &cache->queue.pool, &backing->close_job);
}

int backing_put_and_wait(struct cache *cache, struct backing *backing)
{
    if (--backing->refs)
        return 0;
    cache_unlock(cache);
    int error = close_backing(backing);
    cache_lock(cache);
    return error ? fail_errno(error, "cannot close the backing file") : 0;
}

int backing_fail(const struct backing *backing, int error, const char *action)
{
    char path[PATH_MAX];

    backing->system->name(backing->fd, path, sizeof path);
    return fail_errno(error, "cannot %s %s", action, path);
}
