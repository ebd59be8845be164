/* A huge page that is filled aside, and then moved into a read-only mapping by one mremap. */
#pragma once

#include "map/mapping.h"

struct huge_fill {
    struct list link;
    struct mapping *mapping;
    struct page_range chunk;
    struct region region;
    bool is_huge;
    uint32_t frames[CHUNK_PAGES]; /* of the chunk's pages */
};

bool may_be_huge(const struct mapping *mapping, struct page_range range);
bool huge_is_under_way(const struct mapping *mapping, struct page_range chunk);

/* Reserves its addresses. The caller is a user of the mapping until huge_end. */
bool huge_begin(struct huge_fill *fill, struct mapping *mapping, struct page_range chunk);

/* Called without the lock, since the kernel clears it. */
void huge_obtain_memory(struct huge_fill *fill);

/* The pages are held and unreadable. They become MAPPED; after a failure the bytes may be gone. */
bool huge_swap_in(const struct huge_fill *fill);

void huge_end(struct huge_fill *fill);
