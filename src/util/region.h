/*
 * Address space that is reserved once and never moves or shrinks, so that a lock-free reader can
 * always load from it. It costs memory only where it is touched, and a forked child has none of it.
 */
#pragma once

#include "util/base.h"

#define HUGE_PAGE_BYTES (2 * MIB)

struct region {
    char *base; /* aligned to a huge page */
    size_t reserved_bytes;
};

int region_reserve(struct region *region, size_t bytes);

/*
 * The same in two steps, for a large region. What is not open yet cannot be touched, so neither
 * strict overcommit nor a program's mlockall takes it for memory.
 */
int region_reserve_closed(struct region *region, size_t bytes);
int region_open(struct region *region, size_t bytes);
void region_free(struct region *region);

/* Allows huge pages in the first bytes only, since a huge page past them would break the budget. */
void region_use(struct region *region, size_t bytes);

/* Returns the whole pages within a range to the system. They then read as zeros. */
void region_release(struct region *region, size_t offset, size_t len);

/* Fails unless the kernel has MADV_DONTNEED_LOCKED. Regions can do without it. */
int region_check_discard(void);
