/* What the library's other calls must do for a file that may be mapped. */
#pragma once

#include "engine/layers.h"

static inline struct maps *maps_of(const vmio_file *file)
{
    return &engine_of(file->cache)->maps;
}

/* Ends a call that may have changed any of the file's pages, and returns its result. */
static inline int repair_mappings(vmio_file *file, int result)
{
    maps_repair(maps_of(file), file, ALL_PAGES);
    return result;
}

ssize_t read_through_buffer(vmio_file *file, char *buf, size_t len, uint64_t offset);

/* handle_read, where the caller's buffer may be mapped. */
static inline ssize_t read_beside_mappings(vmio_file *file, void *buf, size_t len, uint64_t offset)
{
    if (likely(!maps_take_stores(maps_of(file), buf, len)))
        return handle_read(file, buf, len, offset);
    return read_through_buffer(file, buf, len, offset);
}

ssize_t write_with_mappings(vmio_file *file, const struct iovec *iov, int count, size_t len,
                            uint64_t *offset, bool append);

/* handle_write, where the file or the caller's bytes may be mapped. */
static inline ssize_t write_beside_mappings(vmio_file *file, const struct iovec *iov, int count,
                                            size_t len, uint64_t *offset, bool append)
{
    if (likely(load_relaxed(&maps_of(file)->count) == 0))
        return handle_write(file, iov, len, offset, append);
    return write_with_mappings(file, iov, count, len, offset, append);
}
