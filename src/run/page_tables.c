#include "run/page_tables.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <time.h>

#include "run/attach.h"

#define BLOCK_PAGES 512 /* what one page table maps */
#define BLOCK_BYTES (BLOCK_PAGES * PAGE_BYTES)
#define SEEN_MAX_BYTES (64 * MIB) /* for 2 TiB of addresses */
#define SMALL_MAPPING_BYTES (256 * KIB)

#define PAGEMAP_PRESENT (UINT64_C(1) << 63)
#define PAGEMAP_SWAPPED (UINT64_C(1) << 62)
#define PAGEMAP_FILE (UINT64_C(1) << 61)

/* The ioctl PAGEMAP_SCAN of Linux 6.7, which the headers of 6.1 lack. */
struct scan_request {
    uint64_t size, flags, start, end, walk_end, regions, region_count, max_pages;
    uint64_t inverted, required, any_of, returned;
};
#define SCAN_IOCTL _IOWR('f', 16, struct scan_request)
#define SCAN_IS_PRESENT 8

/* A bit for each page that was reported, by its address modulo the size. A child's begin clear. */
static struct {
    uint64_t *words;
    size_t bytes;
    bool is_open;
} seen;

static uint64_t entries[BLOCK_PAGES];

uint64_t scan_clock_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

/* ---- The pages that were reported ---- */

/* So small a part of the process's limits that it will not miss it. */
static size_t seen_bytes_allowed(void)
{
    struct rlimit space = {RLIM_INFINITY};
    struct rlimit data = {RLIM_INFINITY};
    size_t bytes = SEEN_MAX_BYTES;

    KERNEL(prlimit64, 0, RLIMIT_AS, NULL, &space);
    KERNEL(prlimit64, 0, RLIMIT_DATA, NULL, &data);
    while (bytes > max_u64(min_u64(space.rlim_cur, data.rlim_cur) / PAGE_BYTES, 64 * KIB))
        bytes /= 2;
    return bytes;
}

void page_tables_reserve(void)
{
    seen.bytes = seen_bytes_allowed();
    long address = KERNEL(mmap, NULL, seen.bytes, PROT_NONE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    seen.words = address < 0 ? NULL : pointer_of(address);
}

void page_tables_fit_limits(void)
{
    size_t bytes = seen_bytes_allowed();

    if (!seen.words || bytes >= seen.bytes)
        return;
    KERNEL(munmap, (char *)seen.words + bytes, seen.bytes - bytes);
    KERNEL(madvise, seen.words, bytes, MADV_DONTNEED);
    seen.bytes = bytes;
}

void page_tables_free(void)
{
    if (seen.words)
        KERNEL(munmap, seen.words, seen.bytes);
    seen.words = NULL;
    seen.is_open = false;
}

static bool open_seen(void)
{
    if (!seen.is_open && seen.words) {
        KERNEL(madvise, seen.words, seen.bytes, MADV_NOHUGEPAGE);
        KERNEL(madvise, seen.words, seen.bytes, MADV_DONTDUMP);
        seen.is_open = KERNEL(madvise, seen.words, seen.bytes, MADV_WIPEONFORK) == 0 &&
                       KERNEL(mprotect, seen.words, seen.bytes, PROT_READ | PROT_WRITE) == 0;
    }
    return seen.is_open;
}

static uint64_t *seen_word(uint64_t page)
{
    return &seen.words[page / 64 & (seen.bytes / sizeof *seen.words - 1)];
}

static bool is_seen(uint64_t page)
{
    return *seen_word(page) >> page % 64 & 1;
}

/* The bits from a page on in its word, up to end. */
static uint64_t word_mask(uint64_t page, uint64_t end)
{
    return UINT64_MAX >> (64 - min_u64(end - page, 64 - page % 64)) << page % 64;
}

static void mark_seen(uintptr_t start, uintptr_t end, bool is_set)
{
    const uint64_t pages_in_page = PAGE_BYTES * 8;

    for (uint64_t page = page_of(start), stop = page_of(end); page < stop;) {
        uint64_t *word = seen_word(page);
        if (!is_set && page % pages_in_page == 0 && stop - page >= pages_in_page) {
            uint64_t words_left = seen.bytes / sizeof *word - (uint64_t)(word - seen.words);
            uint64_t pages = round_down(min_u64(stop - page, words_left * 64), pages_in_page);
            KERNEL(madvise, word, pages / 8, MADV_DONTNEED);
            page += pages;
            continue;
        }
        if (is_set)
            *word |= word_mask(page, stop);
        else if (*word)
            *word &= ~word_mask(page, stop);
        page = round_down(page, 64) + 64;
    }
}

static bool is_all_seen(uintptr_t start, uintptr_t end)
{
    for (uint64_t page = page_of(start); page < page_of(end); page = round_down(page, 64) + 64)
        if (~*seen_word(page) & word_mask(page, page_of(end)))
            return false;
    return true;
}

bool page_tables_begin(uintptr_t start, uintptr_t end)
{
    if (!open_seen())
        return false;
    mark_seen(start, end, false);
    return true;
}

/* ---- Reading the page tables ---- */

int pagemap_open(void)
{
    return (int)KERNEL(openat, AT_FDCWD, "/proc/thread-self/pagemap", O_RDONLY | O_CLOEXEC);
}

static uintptr_t block_end(uintptr_t start, uintptr_t end)
{
    return min_u64(round_down(start, BLOCK_BYTES) + BLOCK_BYTES, end);
}

/* Returns how many entries it has read. */
static size_t read_entries(int pagemap, uintptr_t start, uintptr_t end)
{
    long len = KERNEL(pread64, pagemap, entries, page_of(end - start) * sizeof *entries,
                      page_of(start) * sizeof *entries);

    return len < 0 ? 0 : (size_t)len / sizeof *entries;
}

static bool is_file_page(uint64_t entry)
{
    return (entry & PAGEMAP_PRESENT) && (entry & PAGEMAP_FILE);
}

static bool is_anonymous(uint64_t entry)
{
    return (entry & (PAGEMAP_PRESENT | PAGEMAP_SWAPPED)) && !(entry & PAGEMAP_FILE);
}

/* An older kernel cannot tell, and the caller then reads every entry. */
static uintptr_t skip_unmapped(int pagemap, uintptr_t start, uintptr_t end)
{
    static bool is_unknown;
    uint64_t region[3];
    struct scan_request request = {sizeof request,
                                   .start = start,
                                   .end = end,
                                   .regions = (uintptr_t)region,
                                   .region_count = 1,
                                   .max_pages = 1,
                                   .required = SCAN_IS_PRESENT,
                                   .returned = SCAN_IS_PRESENT};

    long found =
        is_unknown || start == end ? -EAGAIN : KERNEL(ioctl, pagemap, SCAN_IOCTL, &request);
    is_unknown |= found == -ENOTTY;
    if (found < 0)
        return start;
    return found ? clamp_u64(region[0], start, end) : end;
}

static bool report(const struct mapping *mapping, uintptr_t start, uintptr_t end)
{
    unsigned flags = mapping->flags | (mapping->advice == ADVICE_RANDOM ? USE_EXACT : 0);
    bool is_posted =
        post_use(mapping->key, mapping->offset + (start - mapping->start), end - start, flags);

    if (is_posted)
        mark_seen(start, end, true);
    return is_posted;
}

bool scan_some(int pagemap, struct mapping *mapping, uintptr_t *cursor, uintptr_t end)
{
    uintptr_t start = *cursor;
    bool is_empty = true;

    while (start < end && is_all_seen(start, block_end(start, end)))
        start = block_end(start, end);
    *cursor = block_end(start, end);
    size_t count = start < end ? read_entries(pagemap, start, *cursor) : 0;
    for (size_t first = 0, stop; first < count; first = stop + 1) {
        for (stop = first;
             stop < count && is_file_page(entries[stop]) && !is_seen(page_of(start) + stop);)
            stop++;
        if (stop > first &&
            !report(mapping, start + first * PAGE_BYTES, start + stop * PAGE_BYTES)) {
            *cursor = start;
            return false;
        }
        is_empty = is_empty && !(entries[first] & PAGEMAP_PRESENT);
    }
    if (is_empty)
        *cursor = skip_unmapped(pagemap, *cursor, end);
    return true;
}

/* ---- Changing them ---- */

static void report_locked(struct mapping *mapping)
{
    if (!mapping->is_locked)
        post_obstacle_of(mapping->key, OBSTACLE_LOCKED);
    mapping->is_locked = true;
}

/*
 * A private store can come at any moment, so there only MADV_PAGEOUT is safe. It passes over pages
 * that another process maps too, and those are then reported again.
 */
static void unmap_block(int pagemap, struct mapping *mapping, uintptr_t start, uintptr_t end)
{
    size_t count = read_entries(pagemap, start, end);

    for (size_t i = 0; i < count; i++)
        if (is_anonymous(entries[i])) /* by a debugger, or after a call that we have missed */
            mapping->flags |= USE_PRIVATE;
    for (size_t first = 0, stop; first < count; first = stop + 1) {
        for (stop = first; stop < count && is_file_page(entries[stop]);)
            stop++;
        if (stop > first &&
            KERNEL(madvise, start + first * PAGE_BYTES, (stop - first) * PAGE_BYTES,
                   mapping->flags & USE_PRIVATE ? MADV_PAGEOUT : MADV_DONTNEED) == -EINVAL) {
            report_locked(mapping);
            return;
        }
    }
    mark_seen(start, end, false);
}

void unmap_pages(int pagemap, struct mapping *mapping, uintptr_t start, uintptr_t end)
{
    while (start < end) {
        uintptr_t stop = block_end(start, end);
        unmap_block(pagemap, mapping, start, stop);
        start = skip_unmapped(pagemap, stop, end);
        mark_seen(stop, start, false);
    }
}

void follow_mapping_advice(struct mapping *mapping)
{
    static const int kernel_advice[] = {MADV_NORMAL, MADV_RANDOM, MADV_SEQUENTIAL};
    struct channel *channel = job_channel;
    enum advice advice = channel ? channel_advice(channel, mapping->key) : ADVICE_NORMAL;

    if (advice == mapping->advice || mapping->has_own_advice)
        return;
    mapping->advice = (uint8_t)advice;
    KERNEL(madvise, mapping->start, mapping->end - mapping->start, kernel_advice[advice]);
}

bool report_without_look(struct mapping *mapping, uintptr_t start, uintptr_t end)
{
    if (!seen.is_open || is_all_seen(start, end))
        return true;
    /* One fault reads and maps most of it. */
    bool is_small = mapping->end - mapping->start <= SMALL_MAPPING_BYTES;
    if (is_small)
        report(mapping, start, end);
    return is_small;
}
