#include "util/region.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

int region_reserve_closed(struct region *region, size_t bytes)
{
    bytes = round_up(bytes, HUGE_PAGE_BYTES);
    char *start = mmap(NULL, bytes + HUGE_PAGE_BYTES, PROT_NONE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED)
        return -errno;

    size_t lead = round_up((uintptr_t)start, HUGE_PAGE_BYTES) - (uintptr_t)start;
    if (lead)
        munmap(start, lead);
    munmap(start + lead + bytes, HUGE_PAGE_BYTES - lead);
    *region = (struct region){start + lead, bytes};

    munlock(region->base, bytes); /* after mlockall(MCL_FUTURE) */
    madvise(region->base, bytes, MADV_DONTDUMP);
    region_use(region, 0);
    /* Direct I/O into memory that a fork has made copy-on-write can be lost. */
    return madvise(region->base, bytes, MADV_DONTFORK) ? -errno : 0;
}

int region_open(struct region *region, size_t bytes)
{
    return mprotect(region->base, round_up(bytes, HUGE_PAGE_BYTES), PROT_READ | PROT_WRITE) ? -errno
                                                                                            : 0;
}

int region_reserve(struct region *region, size_t bytes)
{
    return region_reserve_closed(region, bytes) ?: region_open(region, bytes);
}

void region_free(struct region *region)
{
    if (region->base)
        munmap(region->base, region->reserved_bytes);
    region->base = NULL;
}

void region_use(struct region *region, size_t bytes)
{
    size_t huge_bytes = round_down(bytes, HUGE_PAGE_BYTES);

    /* Both fail on a kernel without huge pages, which is as good. */
    madvise(region->base, huge_bytes, MADV_HUGEPAGE);
    madvise(region->base + huge_bytes, region->reserved_bytes - huge_bytes, MADV_NOHUGEPAGE);
}

int region_check_discard(void)
{
    /* The kernel judges the advice before it sees that the range is empty. */
    return madvise(NULL, 0, MADV_DONTNEED_LOCKED) ? -errno : 0;
}

/* Before Linux 5.18, locked pages can be discarded only by unlocking them for a moment. */
static void discard(char *start, size_t len)
{
    if (madvise(start, len, MADV_DONTNEED_LOCKED) == 0 || madvise(start, len, MADV_DONTNEED) == 0)
        return;
    syscall(SYS_munlock, start, len); /* the sanitizers ignore munlock */
    if (madvise(start, len, MADV_DONTNEED))
        memset(start, 0, len);
    mlock2(start, len, MLOCK_ONFAULT);
}

void region_release(struct region *region, size_t offset, size_t len)
{
    size_t page_bytes = (size_t)getpagesize();
    size_t start = round_up(offset, page_bytes);
    size_t end = round_down(offset + len, page_bytes);

    if (start < end)
        discard(region->base + start, end - start);
}
