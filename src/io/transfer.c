#include "io/transfer.h"

#include <errno.h>
#include <limits.h>
#include <sys/resource.h>

#include "util/page_range.h"

#define LEAD_CALL_PAGES 256

void transfer_append(struct transfer *transfer, void *bytes, size_t len)
{
    struct iovec *next = transfer->iov + transfer->iov_count;

    if (transfer->iov_count && (char *)next[-1].iov_base + next[-1].iov_len == bytes) {
        next[-1].iov_len += len;
        return;
    }
    *next = (struct iovec){bytes, len};
    transfer->iov_count++;
}

static void skip_bytes(struct transfer *transfer, size_t len)
{
    transfer->reached = transfer->offset += (off_t)len;
    transfer->needed_bytes -= len;
    for (; len >= transfer->iov->iov_len; transfer->iov++, transfer->iov_count--)
        len -= transfer->iov->iov_len;
    transfer->iov->iov_base = (char *)transfer->iov->iov_base + len;
    transfer->iov->iov_len -= len;
}

/* The kernel cuts a write off at the limit, and then refuses an unaligned rest, or buffers it. */
static bool passes_size_limit(const struct transfer *transfer)
{
    struct rlimit limit;

    return transfer->is_write && getrlimit(RLIMIT_FSIZE, &limit) == 0 &&
           (rlim_t)transfer->offset + transfer->needed_bytes > limit.rlim_cur;
}

bool transfer_advance(struct transfer *transfer, ssize_t result)
{
    if (result < 0) {
        transfer->error = result == -EINVAL && passes_size_limit(transfer) ? -EFBIG : (int)result;
        return true;
    }
    size_t moved = (size_t)result;
    if (moved >= transfer->needed_bytes) {
        transfer->reached = transfer->offset + (off_t)transfer->needed_bytes;
        transfer->needed_bytes = 0;
        return true;
    }
    /* Direct I/O can only go on from an aligned place. */
    if (transfer->mode == TRANSFER_DIRECT)
        moved -= moved % transfer->alignment;
    if (moved == 0) {
        if (passes_size_limit(transfer))
            transfer->error = -EFBIG;
        else
            transfer->error = transfer->is_write ? -EIO : -ENODATA;
        return true;
    }
    skip_bytes(transfer, moved);
    return false;
}

static void move_all(struct transfer *t)
{
    __typeof__(t->system->read) move = t->is_write ? t->system->write : t->system->read;

    while (!transfer_advance(t, move(t->fd, t->iov, t->iov_count, t->offset)))
        ;
}

/* Pieces that touch go in one call. */
static void move_scattered(struct transfer *t)
{
    struct iovec *iov = t->iov;
    int count = t->iov_count;

    for (int first = 0, end; first < count && !t->error; first = end) {
        t->iov = iov + first;
        t->offset = t->offsets[first];
        t->needed_bytes = 0;
        for (end = first; end < count && end - first < IOV_MAX &&
                          t->offsets[end] == t->offset + (off_t)t->needed_bytes;
             end++)
            t->needed_bytes += iov[end].iov_len;
        t->iov_count = end - first;
        move_all(t);
    }
}

/* Leaves no copy in the kernel's cache, and no write waiting there. */
static void move_buffered(struct transfer *t)
{
    const off_t page_bytes = 4096;
    int last = t->iov_count - 1;
    off_t start = t->offset / page_bytes * page_bytes;
    off_t end = t->offsets ? t->offsets[last] + (off_t)t->iov[last].iov_len
                           : t->offset + (off_t)t->needed_bytes;
    off_t len = (end - start + page_bytes - 1) / page_bytes * page_bytes;

    if (t->offsets)
        move_scattered(t);
    else
        move_all(t);
    int error = t->is_write ? t->system->push(t->fd, start, len) : 0;
    if (error) {
        t->error = error;
        t->is_lost = true;
    }
    t->system->uncache(t->fd, start, len);
}

/* Nobody needs these bytes, so a failure is left for the read that follows to report. */
static void read_lead(const struct transfer *t)
{
    struct iovec iov[LEAD_CALL_PAGES];
    off_t start = t->offset - (off_t)(t->lead_pages * PAGE_BYTES);

    for (size_t i = 0; i < COUNT_OF(iov); i++)
        iov[i] = (struct iovec){t->sink, PAGE_BYTES};
    for (uint64_t done = 0, count; done < t->lead_pages; done += count) {
        count = min_u64(t->lead_pages - done, COUNT_OF(iov));
        if (t->system->read(t->fd, iov, (int)count, start + (off_t)(done * PAGE_BYTES)) < 0)
            break;
    }
    if (t->mode != TRANSFER_DIRECT)
        t->system->uncache(t->fd, start, t->offset - start);
}

void transfer_perform(struct transfer *t)
{
    uid_t own_user = t->user == NO_USER ? NO_USER : t->system->write_as(t->user);

    if (t->lead_pages)
        read_lead(t);
    switch (t->mode) {
    case TRANSFER_DIRECT:
        move_all(t);
        /* Some file systems accept O_DIRECT, and then refuse every transfer. */
        t->refuses_direct = t->error == -EINVAL && t->system->set_direct(t->fd, false) == 0;
        if (t->refuses_direct) {
            t->error = 0;
            t->mode = TRANSFER_BUFFERED;
            move_buffered(t);
        }
        break;
    case TRANSFER_BUFFERED:
        move_buffered(t);
        break;
    case TRANSFER_UNALIGNED:
        /* A second descriptor would be simpler, but a file made read-only cannot be reopened. */
        t->error = t->system->set_direct(t->fd, false);
        if (t->error)
            break;
        move_buffered(t);
        t->system->set_direct(t->fd, true);
        break;
    }
    if (own_user != NO_USER)
        t->system->write_as(own_user);
}
