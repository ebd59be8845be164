/* The descriptor of a frame, and the word that lets a hit go without a lock. */
#pragma once

#include "policy/policy.h"
#include "util/base.h"
#include "util/page_range.h"

#define NO_FRAME 0 /* frame 0 is never used, so that zeroed tables are empty */

/*
 * The state word: a version in the upper half, then flags, then the number of holds.
 *
 * A hold keeps the frame and its bytes as they are. Anyone may add one to a READABLE page, and
 * drop one unless it is the last on a SLOW_RELEASE page. Everything else needs the cache's lock.
 * Whoever clears READABLE also gives the page a new version.
 */
#define PAGE_HOLDS UINT64_C(0xffff)
#define PAGE_VERSION (~UINT64_C(0xffffffff))
#define PAGE_READABLE (UINT64_C(1) << 16)     /* in the index, with the file's present bytes */
#define PAGE_READING (UINT64_C(1) << 17)      /* being read from the backing file */
#define PAGE_CHANGING (UINT64_C(1) << 18)     /* a writer is copying into it */
#define PAGE_UNWRITTEN (UINT64_C(1) << 19)    /* the backing file lacks these bytes */
#define PAGE_DIRTY (UINT64_C(1) << 20)        /* unwritten, and no write in flight carries them */
#define PAGE_WRITING (UINT64_C(1) << 21)      /* a write of this page number is in flight */
#define PAGE_DEFERRED (UINT64_C(1) << 22)     /* unwritten, and nosync or held back */
#define PAGE_FAILED (UINT64_C(1) << 23)       /* unwritten, after a failed attempt */
#define PAGE_PINNED (UINT64_C(1) << 24)       /* unknown to the policy */
#define PAGE_SLOW_RELEASE (UINT64_C(1) << 25) /* the last hold must be dropped under the lock */
#define PAGE_MARKED (UINT64_C(1) << 26)       /* its reader starts the next read-ahead */
#define PAGE_MAPPED (UINT64_C(1) << 27)       /* its bytes are in a mapping, not in its frame */
#define PAGE_IN_DOUBT (UINT64_C(1) << 28)     /* a failed fsync is about to make it dirty again */

#define PAGE_UNEVICTABLE (PAGE_HOLDS | PAGE_UNWRITTEN | PAGE_WRITING | PAGE_PINNED | PAGE_IN_DOUBT)

/* Leaves room for the holds that are taken under the lock, a few per thread. */
#define PAGE_MAX_SHARED_HOLDS 50000

struct file;

/* (l) the cache's lock; (r) changed under the lock, read without it */
struct page {
    _Alignas(CACHE_LINE_BYTES) _Atomic uint64_t state;
    _Atomic(struct file *) file; /* (r) NULL unless the page is in the index */
    _Atomic uint64_t number;     /* (r) offset in the file, in pages */
    _Atomic uint32_t hash_next;  /* (r) */
    uint32_t prev, next;         /* (l) the file's pages, or the heap's slabs that have room */
    union {
        uint32_t written_epoch; /* (l) when it was last written back; 0 if never */
        struct {
            uint16_t used, first_free;
        } slab; /* (l) */
    };
    struct policy_node policy;
    char *address; /* (l) while it is MAPPED: see file/mapped.h */
};

_Static_assert(sizeof(struct page) == CACHE_LINE_BYTES, "a hit reads one line of descriptor");

static inline bool page_is(const struct page *page, uint64_t any_of)
{
    return (load_relaxed(&page->state) & any_of) != 0;
}

/* Returns the state before. */
static inline uint64_t page_set(struct page *page, uint64_t flags)
{
    return atomic_fetch_or(&page->state, flags);
}

static inline void page_clear(struct page *page, uint64_t flags)
{
    atomic_fetch_and(&page->state, ~flags);
}

static inline uint64_t page_number(const struct page *page)
{
    return load_relaxed(&page->number);
}

static inline bool page_belongs(const struct page *page, const struct file *file, uint64_t number)
{
    return load_relaxed(&page->file) == file && page_number(page) == number;
}

/* Whether the bytes that were read between two loads of the state are sound. */
static inline bool page_unchanged(uint64_t state_before, uint64_t state_after)
{
    return ((state_before ^ state_after) & PAGE_VERSION) == 0;
}

/* Without the lock: holds the page if it still has the version of state, which was READABLE. */
static inline bool page_try_hold(struct page *page, uint64_t state)
{
    uint64_t now = state;

    while (page_unchanged(state, now) && (now & PAGE_HOLDS) < PAGE_MAX_SHARED_HOLDS)
        if (atomic_compare_exchange_weak(&page->state, &now, now + 1))
            return true;
    return false;
}

/* Without the lock: drops a hold, unless that needs the lock or there is none. */
static inline bool page_try_release(struct page *page)
{
    uint64_t now = load_relaxed(&page->state);

    while ((now & PAGE_HOLDS) > ((now & PAGE_SLOW_RELEASE) ? 1 : 0))
        if (atomic_compare_exchange_weak(&page->state, &now, now - 1))
            return true;
    return false;
}

/* A list of frames, linked by prev and next. */
static inline void frame_list_add(struct page *pages, uint32_t *head, uint32_t frame)
{
    pages[frame].prev = NO_FRAME;
    pages[frame].next = *head;
    if (*head)
        pages[*head].prev = frame;
    *head = frame;
}

static inline void frame_list_add_after(struct page *pages, uint32_t member, uint32_t frame)
{
    frame_list_add(pages, &pages[member].next, frame);
    pages[frame].prev = member;
}

static inline void frame_list_remove(struct page *pages, uint32_t *head, uint32_t frame)
{
    const struct page *page = &pages[frame];

    *(page->prev ? &pages[page->prev].next : head) = page->next;
    if (page->next)
        pages[page->next].prev = page->prev;
}
