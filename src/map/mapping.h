/*
 * Inside a mapping: private anonymous memory, whose faults our threads serve by moving the cache's
 * pages into it. Everything here is guarded by the cache's lock, and each function needs it.
 */
#pragma once

#include "file/mapped.h"
#include "map/api.h"

#define CHUNK_PAGES (HUGE_PAGE_BYTES / PAGE_BYTES)
#define MAX_BARS 16

struct mapping {
    struct treap node; /* by start */
    struct maps *maps;
    struct vmio_file *handle;
    char *start;
    struct page_range pages;
    bool writable;
    bool has_userfault; /* by userfaultfd; otherwise all of it is in place, all the time */
    bool has_locks;     /* against swap, for pins */
    bool is_changing;   /* waits for its users to leave */
    bool missed_repair; /* its file changed meanwhile */
    unsigned users;     /* keep its bounds as they are while they sleep */
    unsigned sharers;   /* further callers that were given the same addresses */
    uint64_t huge_end;  /* pages below it may be huge */
    uint32_t huge_chunks;
    uint64_t passed_end;              /* how far cache-behind has come */
    struct page_range bars[MAX_BARS]; /* pages that raise SIGBUS */
    unsigned bar_count;
};

static inline char *address_of(const struct mapping *mapping, uint64_t number)
{
    return mapping->start + (number - mapping->pages.first) * PAGE_BYTES;
}

static inline uint64_t number_at(const struct mapping *mapping, const char *address)
{
    return mapping->pages.first + page_of((uint64_t)(address - mapping->start));
}

static inline size_t bytes_of(struct page_range range)
{
    return excess(range.end, range.first) * PAGE_BYTES;
}

static inline struct page_range intersect(struct page_range a, struct page_range b)
{
    return (struct page_range){max_u64(a.first, b.first), min_u64(a.end, b.end)};
}

static inline bool is_used(const struct page *page)
{
    return page && load_relaxed(&page->policy.hits) != POLICY_UNUSED;
}

static inline bool is_mapped_in(const struct mapping *mapping, const struct page *page)
{
    return page && page_is(page, PAGE_MAPPED) &&
           mapped_address(page) == address_of(mapping, page_number(page));
}

/* ---- space.c: the addresses ---- */

/* The first mapping that ends after an address, or NULL. */
struct mapping *mapping_from(const struct maps *maps, const char *address);

static inline struct mapping *next_mapping(const struct mapping *mapping)
{
    return mapping_from(mapping->maps, address_of(mapping, mapping->pages.end));
}

/* The first mapping with a part in a range, or NULL. Sleeps while that is changing. */
struct mapping *mapping_between(struct maps *maps, const char *start, const char *end);

void mapping_put(struct mapping *mapping);

/* Reserves addresses at which a file's chunks are aligned. */
int space_reserve(struct mapping *mapping);

/* Follows an mremap onto a range, even one that failed. Returns false if it had to be reset. */
bool space_register_again(struct mapping *mapping, struct page_range range);

void space_bar(struct mapping *mapping, struct page_range range);
void space_unbar(struct mapping *mapping);
bool space_is_barred(const struct mapping *mapping, struct page_range range);

/* ---- fill.c; these sleep, and the caller is a user ---- */

/* Moves the pages of a range into the mapping, as far as the file goes. */
int fill_range(struct mapping *mapping, struct page_range range, bool reads_ahead);

/* The page is held and unreadable, and its bytes have arrived at its address. */
void install_page(struct mapping *mapping, struct page *page, unsigned tags);

/* The most that a fault may fill, and how far beyond that a stream is mapped ahead. */
uint64_t fill_max_pages(const struct mapping *mapping);
uint64_t fill_ahead_pages(const struct mapping *mapping);

/* The pages that share a huge page's worth of addresses with this one. */
struct page_range chunk_of(const struct mapping *mapping, uint64_t number);

/* ---- stream.c ---- */

/* Whether a stream that has come to this chunk can be read straight into the mapping. */
bool stream_is_possible(const struct mapping *mapping, struct page_range chunk);

/* Starts the reads of that chunk and of those ahead. Drops the lock; the caller is a user. */
void stream_advance(struct mapping *mapping, struct page_range chunk);

/* ---- unmap.c ---- */

/* Sleeps while any of them is held: one on its way to the device needs its frame until then. */
void unmap_range(struct mapping *mapping, struct page_range range);

/* ---- repair.c ---- */

/* Makes the bars fit the file, and fills what must be in place. Sleeps; the caller is a user. */
int mapping_repair(struct mapping *mapping, struct page_range range);

/* ---- fault.c ---- */

int handlers_start(struct maps *maps);

/* Called without the lock. */
void handlers_stop(struct maps *maps);
