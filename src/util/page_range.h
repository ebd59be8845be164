/* Files are cached in pages, which are numbered from 0. */
#pragma once

#include "util/base.h"

#define PAGE_BYTES UINT64_C(4096)
#define END_OF_PAGES (UINT64_C(1) << 52) /* beyond any file */

struct page_range {
    uint64_t first, end;
};

#define ALL_PAGES ((struct page_range){0, END_OF_PAGES})

static inline uint64_t page_of(uint64_t offset)
{
    return offset / PAGE_BYTES;
}

static inline uint64_t pages_for(uint64_t bytes)
{
    return (bytes + PAGE_BYTES - 1) / PAGE_BYTES;
}

/* The pages that hold any of these bytes. A length of 0 means all the rest. */
static inline struct page_range pages_of_bytes(uint64_t offset, uint64_t len)
{
    return (struct page_range){page_of(offset), len ? pages_for(offset + len) : END_OF_PAGES};
}
