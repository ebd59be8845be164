/* Backing reads: turns absent pages into READING ones, and those into readable ones. */
#pragma once

#include "file/pages.h"

enum fetch_purpose {
    FETCH_EXACT,   /* pages that a caller asked for */
    FETCH_AHEAD,   /* a guess, which may read across small cached islands */
    FETCH_KEEP,    /* the same, for pages that the user says will be needed */
    FETCH_PASSING, /* the same, for pages on their way to the tier */
};

struct fetch;

/*
 * Adds the first run of absent pages in a range, and advances the range past it. *fetch is the read
 * that they need, or NULL if the range has no more. Gives -ENOBUFS if there is no frame for the
 * first absent page, or -ENOMEM. The caller must pass the read to fetch_perform or fetch_start.
 */
int fetch_prepare(struct vmio_file *handle, struct page_range *range, enum fetch_purpose purpose,
                  struct fetch **fetch);

/* Adds an absent page from past the backing file's end. Returns it with no hold, or NULL. */
struct page *fetch_zeros(struct vmio_file *handle, uint64_t number, enum fetch_purpose purpose);

/* Reads on this thread, without the lock. Pages that fail leave the cache. */
int fetch_perform(struct fetch *fetch);

void fetch_start(struct fetch *fetch);

/* Starts on the absent pages of a range, as far as memory and the queue allow. Errors are silent.
 */
void fetch_range(struct vmio_file *handle, struct page_range range, enum fetch_purpose purpose);
