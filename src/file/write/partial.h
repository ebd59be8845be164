/*
 * Which bytes of a page we were given. Someone else may have written the others since we read them,
 * so only these go back to the backing file. A page without such a note is ours as a whole.
 */
#pragma once

#include "file/write/state.h"

/* Makes sure that the next partial_note has the memory that it may need. May evict. */
bool partial_reserve(struct writes *writes);

/* Comes before the page is marked dirty. */
void partial_note(struct page *page, size_t within, size_t len);

void partial_forget(struct writes *writes, uint64_t number);

/* Moves *start to the page's next given byte before end, and returns how many follow; or 0. */
size_t partial_next_piece(const struct writes *writes, uint64_t number, size_t *start, size_t end);

/* Whether this byte of a page that we have changed is dirty, or not yet synced. */
bool partial_is_ours(const struct writes *writes, uint64_t number, size_t within);

void partial_begin_write(struct writes *writes, uint64_t number);

/* All that was written since the last sync must be written again. */
void partial_rewrite(struct writes *writes, uint64_t number);

/* Forgets what a sync has made stable. */
void partials_note_sync(struct writes *writes);

void partials_destroy(struct writes *writes);
