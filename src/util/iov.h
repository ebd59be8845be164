/* Walks through a caller's buffers. The caller knows how many bytes they have. */
#pragma once

#include <string.h>
#include <sys/uio.h>

#include "util/base.h"

struct iov_cursor {
    const struct iovec *iov;
    size_t skip; /* bytes of the first that have been taken */
};

/* Returns up to len bytes that lie together, and moves past them. */
static inline struct iovec iov_take(struct iov_cursor *cursor, size_t len)
{
    for (; cursor->skip == cursor->iov->iov_len; cursor->iov++)
        cursor->skip = 0;
    struct iovec piece = {(char *)cursor->iov->iov_base + cursor->skip,
                          min_u64(len, cursor->iov->iov_len - cursor->skip)};
    cursor->skip += piece.iov_len;
    return piece;
}

static inline void iov_gather(struct iov_cursor *cursor, char *to, size_t len)
{
    for (const char *end = to + len; to < end;) {
        struct iovec piece = iov_take(cursor, (size_t)(end - to));
        to = mempcpy(to, piece.iov_base, piece.iov_len);
    }
}
