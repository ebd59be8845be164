/* What the library checks of its callers' arguments. Each returns 0 or an error with its words. */
#pragma once

#include "engine/layers.h"
#include "util/error.h"

static inline int check_given(const void *argument, const char *what)
{
    return likely(argument) ? 0 : fail(-EINVAL, "%s is NULL", what);
}

static inline int check_process(const struct cache *cache)
{
    if (likely(cache->fork_generation == engine_fork_generation))
        return 0;
    return fail(-ECHILD, "a cache cannot be used in a forked child");
}

static inline int check_cache(const vmio_cache *cache)
{
    return likely(cache) ? check_process(&cache->cache) : fail(-EINVAL, "the cache is NULL");
}

static inline int check_file(const vmio_file *file)
{
    return likely(file) ? check_process(file->cache) : fail(-EINVAL, "the file is NULL");
}

static inline int check_readable(const vmio_file *file)
{
    int error = check_file(file);

    return error || likely(file->readable) ? error
                                           : fail(-EBADF, "the file is not open for reading");
}

static inline int check_writable(const vmio_file *file)
{
    int error = check_file(file);

    return error || likely(file->writable) ? error
                                           : fail(-EBADF, "the file is not open for writing");
}

static inline int check_range(off_t offset, uint64_t len)
{
    if (likely(offset >= 0 && len <= (uint64_t)(INT64_MAX - offset)))
        return 0;
    return fail(-EINVAL, "the offset or length is negative, or their sum is too large");
}

static inline int check_buffer(const void *buf, size_t len, off_t offset)
{
    return likely(buf || !len) ? check_range(offset, len) : fail(-EFAULT, "the buffer is NULL");
}
