/* The miss path: brings pages in, holds them, and lets read-ahead hear of it. */
#pragma once

#include "file/read/fetch.h"

struct load {
    struct vmio_file *handle;
    struct cache *cache;     /* for load_end, which may come after the handle's close */
    struct page_range pages; /* wanted now */
    struct page_range call;  /* all that the caller will read; empty to leave read-ahead out */
    bool takes_mapped;       /* holds a mapped page itself, where a reader gets a copy */
    bool lacks_frame;        /* for such a copy */
    uint32_t lag_pages;      /* how far behind the load its reader may be */
    uint32_t count;          /* how many are held, from the first on */
    uint32_t frames[MAX_REQUEST_PAGES];
};

/*
 * Holds at least the first page, or none if that lies past the end of the file. Sleeps. Any holds
 * count as brief until load_end, and meanwhile the caller must not wait for memory.
 */
int load_pages(struct load *load);

/* The same for a caller that does not read the frames of mapped pages. */
int load_in_place(struct load *load, uint32_t lag_pages);

/* load_end for a caller that has the lock, and needs the pages to be there still. */
void load_end_locked(struct load *load);

/* Needs no lock. The first kept pages stay held. */
void load_end(struct load *load, uint32_t kept);

/* Loads a range in large requests, and returns when all but its last pages are in. Sleeps. */
int load_range(struct vmio_file *handle, struct page_range range, bool wait_for_all);

/* The same, to the end, for pages that only the tier is to keep. */
int load_in_passing(struct vmio_file *handle, struct page_range range);

/* Cache-behind: makes the pages that a stream has passed the next victims. */
void load_demote(struct vmio_file *handle, struct page_range range);
