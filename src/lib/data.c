/* The public calls that read and write. */
#include <fcntl.h>
#include <limits.h>

#include "lib/checks.h"
#include "lib/mmap.h"

/* A batch keeps between half of these and all of them at the device. */
#define BATCH_DEPTH 128

static int check_vector(const struct iovec *iov, int count, off_t offset, size_t *len)
{
    *len = 0;
    if (count < 0 || count > IOV_MAX)
        return fail(-EINVAL, "the number of buffers must be from 0 to %d", IOV_MAX);
    int error = check_buffer(iov, (size_t)count, 0) ?: check_range(offset, 0);
    for (int i = 0; !error && i < count; i++) {
        error = check_buffer(iov[i].iov_base, iov[i].iov_len, offset + (off_t)*len);
        *len += iov[i].iov_len;
    }
    return error;
}

ssize_t vmio_pread(vmio_file *file, void *buf, size_t len, off_t offset)
{
    int error = check_readable(file) ?: check_buffer(buf, len, offset);

    return error ?: read_beside_mappings(file, buf, len, (uint64_t)offset);
}

ssize_t vmio_preadv(vmio_file *file, const struct iovec *iov, int count, off_t offset)
{
    size_t len;
    int error = check_readable(file) ?: check_vector(iov, count, offset, &len);
    ssize_t done = 0;

    if (error)
        return error;
    handle_prefetch(file, (uint64_t)offset, len);
    for (int i = 0; i < count; i++) {
        ssize_t got =
            read_beside_mappings(file, iov[i].iov_base, iov[i].iov_len, (uint64_t)(offset + done));
        if (got < 0)
            return got;
        done += got;
        if ((size_t)got < iov[i].iov_len)
            break;
    }
    return done;
}

static bool is_sound(const struct vmio_read *read)
{
    return check_readable(read->file) == 0 && check_buffer(read->buf, read->len, read->offset) == 0;
}

/* Starts reads from first on, while they fit in what the cache sets aside. Returns the next. */
static size_t prefetch_batch(const struct vmio_read *reads, size_t count, size_t first,
                             size_t started)
{
    uint64_t bytes = 0;

    for (size_t i = first; i < count && i < first + BATCH_DEPTH; i++) {
        if (!is_sound(&reads[i]))
            continue;
        bytes += reads[i].len + PAGE_BYTES;
        if (i > first && bytes > handle_prefetch_room(reads[i].file))
            return i;
        if (i >= started)
            handle_prefetch(reads[i].file, (uint64_t)reads[i].offset, reads[i].len);
    }
    return min_u64(count, first + BATCH_DEPTH);
}

int vmio_read_batch(struct vmio_read *reads, size_t count)
{
    int error = check_buffer(reads, count, 0);
    size_t started = 0;
    size_t refill_at = 0;

    if (error)
        return error;
    for (size_t i = 0; i < count; i++) {
        if (i >= refill_at && started < count) {
            started = max_u64(started, prefetch_batch(reads, count, i, started));
            refill_at = i + (started - i) / 4;
        }
        reads[i].result = vmio_pread(reads[i].file, reads[i].buf, reads[i].len, reads[i].offset);
        if (reads[i].result < 0 && !error)
            error = (int)reads[i].result;
    }
    return error;
}

ssize_t vmio_borrow(vmio_file *file, off_t offset, size_t len, const void **data)
{
    int error = check_readable(file);
    if (!error)
        error = check_range(offset, 0);
    if (!error)
        error = check_given(data, "the place for the pointer");

    return error ?: handle_borrow(file, (uint64_t)offset, len, data);
}

int vmio_release(vmio_cache *cache, const void *data, size_t len)
{
    return check_cache(cache) ?: cache_release_borrowed(&cache->cache, data, len);
}

ssize_t vmio_pwritev(vmio_file *file, const struct iovec *iov, int count, off_t offset)
{
    size_t len;
    uint64_t position = (uint64_t)offset;
    int error = check_writable(file) ?: check_vector(iov, count, offset, &len);

    return error
               ?: write_beside_mappings(file, iov, count, len, &position,
                                        (file->flags & O_APPEND) != 0);
}

ssize_t vmio_pwrite(vmio_file *file, const void *buf, size_t len, off_t offset)
{
    return vmio_pwritev(file, &(struct iovec){(void *)buf, len}, 1, offset);
}

ssize_t vmio_append(vmio_file *file, const void *buf, size_t len, off_t *offset)
{
    int error = check_writable(file) ?: check_buffer(buf, len, 0);
    if (error)
        return error;

    uint64_t position = file_size(file->file);
    ssize_t written =
        write_beside_mappings(file, &(struct iovec){(void *)buf, len}, 1, len, &position, true);
    if (offset && written >= 0)
        *offset = (off_t)position;
    return written;
}

int vmio_ftruncate(vmio_file *file, off_t size)
{
    int error = check_writable(file) ?: check_range(size, 0);
    if (error)
        return error;

    maps_prepare(file);
    return repair_mappings(file, handle_truncate(file, (uint64_t)size));
}

int vmio_fallocate(vmio_file *file, int mode, off_t offset, off_t len)
{
    int error = check_writable(file) ?: check_range(offset, (uint64_t)len);
    if (error)
        return error;

    maps_prepare(file);
    return repair_mappings(file, handle_allocate(file, mode, (uint64_t)offset, (uint64_t)len));
}
