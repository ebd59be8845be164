/* The public calls on mappings. */
#include "lib/mmap.h"

#include <fcntl.h>
#include <stdlib.h>

#include "lib/checks.h"
#include "util/iov.h"

#define BOUNCE_BYTES MIB

static int check_mappable(const vmio_file *file, off_t offset, size_t len, int prot, unsigned flags)
{
    if (len == 0 || (uint64_t)offset % PAGE_BYTES)
        return fail(-EINVAL, "a mapping needs a length, and an offset that is a multiple of %d",
                    VMIO_PAGE_SIZE);
    if (flags || (prot & ~(PROT_READ | PROT_WRITE)) || !prot)
        return fail(-EINVAL, "prot must be PROT_READ or PROT_WRITE or both, and flags must be 0");
    if (!file->readable || ((prot & PROT_WRITE) && (!file->writable || (file->flags & O_APPEND))))
        return fail(-EACCES, "the file is not open for that kind of mapping");
    return 0;
}

int vmio_mmap(vmio_file *file, off_t offset, size_t len, int prot, unsigned flags, void **addr)
{
    struct map_request request = {(uint64_t)offset, len, (prot & PROT_WRITE) != 0};
    int error = check_file(file);

    if (!error)
        error = check_range(offset, len);
    if (!error)
        error = check_given(addr, "the place for the address");
    if (!error)
        error = check_mappable(file, offset, len, prot, flags);
    return error ?: map_create(maps_of(file), file, &request, addr);
}

static int check_mapped(vmio_cache *cache, const void *addr, size_t len, int otherwise)
{
    if (len > UINTPTR_MAX - PAGE_BYTES - (uintptr_t)addr || !maps_overlap(&cache->maps, addr, len))
        return fail(otherwise, "this cache has no mapping there");
    return 0;
}

int vmio_msync(vmio_cache *cache, void *addr, size_t len)
{
    int error = check_cache(cache);

    if (!error)
        error = check_mapped(cache, addr, len, -ENOMEM);
    return error ?: maps_sync(&cache->maps, addr, len);
}

int vmio_munmap(vmio_cache *cache, void *addr, size_t len)
{
    if ((uintptr_t)addr % PAGE_BYTES)
        return fail(-EINVAL, "the address is not at the start of a page");
    int error = check_cache(cache);

    if (!error)
        error = check_mapped(cache, addr, len, -EINVAL);
    return error ?: maps_remove(&cache->maps, addr, len);
}

/* A read holds pages while it copies, so a fault then could wait for ever for their memory. */
ssize_t read_through_buffer(vmio_file *file, char *buf, size_t len, uint64_t offset)
{
    size_t size = min_u64(len, BOUNCE_BYTES);
    char *buffer = malloc(size);
    ssize_t got = (ssize_t)size;
    size_t done = 0;
    if (!buffer)
        return fail(-ENOMEM, "out of memory");

    while (done < len && got == (ssize_t)size) {
        got = handle_read(file, buffer, min_u64(size, len - done), offset + done);
        if (got > 0) {
            memcpy(buf + done, buffer, (size_t)got);
            done += (size_t)got;
        }
    }
    free(buffer);
    return got < 0 ? got : (ssize_t)done;
}

/* A fault in the middle of a write could need the very page, or the sleep lock, that the write has.
 */
static ssize_t write_through_buffer(vmio_file *file, const struct iovec *iov, size_t len,
                                    uint64_t *offset, bool append)
{
    size_t size = append ? len : min_u64(len, BOUNCE_BYTES); /* an append must go in one piece */
    char *buffer = malloc(size);
    ssize_t written = buffer ? 0 : fail(-ENOMEM, "out of memory");
    struct iov_cursor cursor = {iov};
    size_t done = 0;

    for (size_t part = 0; buffer && done < len && written == (ssize_t)part;) {
        uint64_t position = *offset + done;
        part = min_u64(size, len - done);
        iov_gather(&cursor, buffer, part);
        written = handle_write(file, &(struct iovec){buffer, part}, part,
                               append ? offset : &position, append);
        done += written > 0 ? (size_t)written : 0;
    }
    free(buffer);
    return done ? (ssize_t)done : written;
}

ssize_t write_with_mappings(vmio_file *file, const struct iovec *iov, int count, size_t len,
                            uint64_t *offset, bool append)
{
    uint64_t old_size = file_size(file->file);
    bool is_mapped = false;

    for (int i = 0; i < count; i++)
        is_mapped |= maps_overlap(maps_of(file), iov[i].iov_base, iov[i].iov_len);
    if (append || *offset + len > old_size)
        maps_prepare(file);
    ssize_t written = is_mapped ? write_through_buffer(file, iov, len, offset, append)
                                : handle_write(file, iov, len, offset, append);

    /* A write past the end also makes the pages before it. */
    if (written > 0 && (*offset + len > old_size || !handle_delays_writes(file)))
        maps_repair(
            maps_of(file), file,
            (struct page_range){page_of(min_u64(*offset, old_size)), pages_for(*offset + len)});
    return written;
}
