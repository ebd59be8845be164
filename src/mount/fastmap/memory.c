#include "mount/fastmap/memory.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "util/error.h"
#include "util/units.h"

#define STEP_BYTES (256 * KIB)

uint64_t memory_size(const struct fastmap *fastmap)
{
    struct stat st = {0};

    fstat(fastmap->memory, &st);
    return (uint64_t)st.st_size;
}

int memory_reserve(struct mount *mount, struct fastmap *fastmap, uint64_t size)
{
    uint64_t bytes = pages_for(size) * (PAGE_BYTES + sizeof *fastmap->hashes);
    int error = bytes == fastmap->reserved_bytes
                    ? 0
                    : engine_set_aside(mount->engine, (int64_t)(bytes - fastmap->reserved_bytes));

    fastmap->reserved_bytes = error ? fastmap->reserved_bytes : bytes;
    return error;
}

/* New pages get a hash that no page has. */
static int resize_hashes(struct fastmap *fastmap, uint64_t pages)
{
    XXH128_hash_t *hashes = reallocarray(fastmap->hashes, pages + 1, sizeof *hashes);
    if (!hashes)
        return fail(-ENOMEM, "out of memory");

    memset(hashes + min_u64(fastmap->hashed_pages, pages), 0,
           excess(pages, fastmap->hashed_pages) * sizeof *hashes);
    fastmap->hashes = hashes;
    fastmap->hashed_pages = pages;
    return 0;
}

/* Returns whether the page differs from the last time. */
static bool rehash(struct fastmap *fastmap, uint64_t number, const char *bytes, size_t len)
{
    XXH128_hash_t hash = XXH3_128bits(bytes, min_u64(len, PAGE_BYTES));
    bool differs = !XXH128_isEqual(hash, fastmap->hashes[number]);

    fastmap->hashes[number] = hash;
    return differs;
}

static int load(struct fastmap *fastmap, char *buffer)
{
    for (uint64_t offset = 0; offset < fastmap->hashed_pages * PAGE_BYTES; offset += STEP_BYTES) {
        ssize_t len =
            handle_read(fastmap->handle, buffer,
                        min_u64(STEP_BYTES, fastmap->hashed_pages * PAGE_BYTES - offset), offset);
        if (len <= 0)
            return (int)len;
        if (pwrite(fastmap->memory, buffer, (size_t)len, (off_t)offset) != len)
            return fail(-ENOMEM, "the system has no shared memory left");
        for (size_t done = 0; done < (size_t)len; done += PAGE_BYTES)
            rehash(fastmap, page_of(offset + done), buffer + done, (size_t)len - done);
        handle_advise(fastmap->handle, pages_of_bytes(offset, (uint64_t)len), VMIO_DONTNEED);
    }
    return 0;
}

/* ---- Committing ---- */

static int write_run(struct fastmap *fastmap, char *bytes, size_t len, uint64_t offset)
{
    ssize_t written =
        handle_write(fastmap->handle, &(struct iovec){bytes, len}, len, &offset, false);

    if (written < 0)
        return (int)written;
    return written == (ssize_t)len ? 0 : fail(-EIO, "a write was cut short");
}

/* The bytes are a copy, so the hashes are of exactly what is written, whoever stores meanwhile. */
static int write_changes(struct fastmap *fastmap, char *bytes, size_t len, uint64_t offset)
{
    int error = 0;

    for (size_t start = 0, end = 0; !error && start < len; start = end += PAGE_BYTES) {
        while (end < len && rehash(fastmap, page_of(offset + end), bytes + end, len - end))
            end += PAGE_BYTES;
        if (end > start)
            error = write_run(fastmap, bytes + start, min_u64(end, len) - start, offset + start);
    }
    if (error)
        memset(fastmap->hashes + page_of(offset), 0, pages_for(len) * sizeof *fastmap->hashes);
    return error;
}

static int write_all(struct mount *mount, struct fastmap *fastmap, uint64_t size)
{
    char *buffer = malloc(STEP_BYTES);
    int error = buffer ? resize_hashes(fastmap, pages_for(size)) : fail(-ENOMEM, "out of memory");

    memory_reserve(mount, fastmap, size); /* it has grown by writes already, so we cannot refuse */
    if (!error && size < handle_size(fastmap->handle))
        error = handle_truncate(fastmap->handle, size);
    for (uint64_t offset = 0; !error && offset < size; offset += STEP_BYTES) {
        long len = errno_result(
            pread(fastmap->memory, buffer, min_u64(STEP_BYTES, size - offset), (off_t)offset));
        error = len < 0 ? fail_errno((int)len, "cannot read shared memory")
                        : write_changes(fastmap, buffer, (size_t)len, offset);
    }
    free(buffer);
    if (!error)
        error = handle_sync(fastmap->handle, ALL_PAGES, false);
    if (!error) /* after a failure, the engine needs its copy to write it again */
        handle_advise(fastmap->handle, ALL_PAGES, VMIO_DONTNEED);
    return error;
}

int memory_commit(struct mount *mount, struct fastmap *fastmap)
{
    uint64_t size = memory_size(fastmap);
    /* One write far out gives it any size, and we would hash and write all the zeros before it. */
    int error =
        size <= mount->ram_bytes
            ? write_all(mount, fastmap, size)
            : fail(-EFBIG, "a fastmap file of %s is larger than the machine's memory; truncate it",
                   ROUGH_SIZE(size));

    fastmap->committed_ns = monotonic_ns();
    return error;
}

int memory_reload(struct mount *mount, struct fastmap *fastmap)
{
    uint64_t size = handle_size(fastmap->handle);
    char *buffer = malloc(STEP_BYTES);
    int error = buffer ? memory_reserve(mount, fastmap, size) : fail(-ENOMEM, "out of memory");

    if (!error)
        error = resize_hashes(fastmap, pages_for(size));
    if (!error && ftruncate(fastmap->memory, (off_t)size))
        error = fail_errno(-errno, "cannot resize shared memory");
    if (!error)
        error = load(fastmap, buffer);
    free(buffer);
    return error;
}
