/*
 * Pages whose bytes live in a user's mapping. Such a page is MAPPED instead of READABLE, and its
 * frame has no memory, except while it carries a snapshot to the device. Its home is present for as
 * long as the lock is held, so the engine can touch it then without faulting into its own handler.
 */
#pragma once

#include "file/record.h"

/* Kept in the low bits of a page's home. */
enum home_tag {
    HOME_READ_ONLY = 1,
    HOME_UNWATCHED = 2, /* without userfaultfd: it cannot be taken away, nor a store be noticed */
    HOME_HUGE = 4,
    HOME_OPEN = 8, /* stores go through, so it is DIRTY */
};

static inline char *home_of(const struct page *page)
{
    return page->home - (uintptr_t)page->home % PAGE_BYTES;
}

static inline bool home_is(const struct page *page, unsigned any_of)
{
    return page_is(page, PAGE_MAPPED) && ((uintptr_t)page->home & any_of);
}

/* The page is held and unreadable, and its bytes are now at address. The caller vacates the frame.
 */
void home_enter(struct page *page, char *address, unsigned tags);
void homes_vacate(struct cache *cache, const uint32_t *frames, size_t count);

/* The page is leaving the cache, or this home. Neighbours go in one call, at homes_flush. */
void home_leave(struct files *files, struct page *page);

/* Must come between a home_leave and anything that changes the file or fills the address again. */
void homes_flush(struct files *files);

/* Lets stores through. The page is dirty. */
int home_open(struct page *page);

/* Undoes stores past the end of the file, before it can grow over them. */
void home_clear_past_end(struct file *file);

/* Stops stores to the mapped pages of a range, and copies those pages into their frames. */
void homes_snapshot(struct file *file, struct page_range range);

/* The write of a snapshot has ended. */
void homes_end_snapshot(struct cache *cache, const uint32_t *frames, size_t count);

/* Returns a held, readable orphan with the page's bytes, or NULL. May evict. */
struct page *home_copy(struct page *page);

/* Changes bytes in place; NULL means zeros. */
int home_patch(struct page *page, size_t within, const void *bytes, size_t len);

/* Moves the bytes back into the frame, so that the next access faults. Fails if it is held. */
bool home_recall(struct page *page);
