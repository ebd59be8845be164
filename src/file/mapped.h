/*
 * Pages whose bytes live in a user's mapping. Such a page is MAPPED instead of READABLE, and its
 * frame has no memory, except while it carries a snapshot to the device. Its address is present for
 * as long as the lock is held, so the engine can touch it then without faulting into its own
 * handler.
 */
#pragma once

#include "file/record.h"

/* Kept in the low bits of a page's address. */
enum mapped_tag {
    MAPPED_READ_ONLY = 1,
    MAPPED_NO_USERFAULT =
        2, /* without userfaultfd: it cannot be taken away, nor a store be noticed */
    MAPPED_HUGE = 4,
    MAPPED_OPEN = 8, /* stores go through, so it is DIRTY */
};

static inline char *mapped_address(const struct page *page)
{
    return page->address - (uintptr_t)page->address % PAGE_BYTES;
}

static inline bool mapped_is(const struct page *page, unsigned any_of)
{
    return page_is(page, PAGE_MAPPED) && ((uintptr_t)page->address & any_of);
}

/* The page is held and unreadable, and its bytes are now at address. The caller vacates the frame.
 */
void mapped_enter(struct page *page, char *address, unsigned tags);
void mapped_vacate_frames(struct cache *cache, const uint32_t *frames, size_t count);

/* The page is leaving the cache, or this address. Neighbours go in one call, at mapped_flush. */
void mapped_leave(struct files *files, struct page *page);

/* Must come between a mapped_leave and anything that changes the file or fills the address again.
 */
void mapped_flush(struct files *files);

/* Lets stores through. The page is dirty. */
int mapped_open(struct page *page);

/* Undoes stores past the end of the file, before it can grow over them. */
void mapped_clear_past_end(struct file *file);

/* Stops stores to the mapped pages of a range, and copies those pages into their frames. */
void mapped_snapshot(struct file *file, struct page_range range);

/* The write of a snapshot has ended. */
void mapped_end_snapshot(struct cache *cache, const uint32_t *frames, size_t count);

/* Returns a held, readable orphan with the page's bytes, or NULL. May evict. */
struct page *mapped_copy(struct page *page);

/* Changes bytes in place; NULL means zeros. */
int mapped_patch(struct page *page, size_t within, const void *bytes, size_t len);

/* Moves the bytes back into the frame, so that the next access faults. Fails if it is held. */
bool mapped_move_back(struct page *page);
