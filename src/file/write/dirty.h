/* The one place where a page's write-back flags change, and with them every count and list. */
#pragma once

#include "file/write/state.h"

/* The page has new bytes. If it was clean, the caller has called bitset_reserve. */
void dirty_mark(struct page *page);

/* The same for some of its bytes. The caller has called partial_reserve too. */
void dirty_mark_bytes(struct page *page, size_t within, size_t len);

void dirty_begin_write(struct page *page);
void dirty_end_write(struct page *page, bool succeeded);

/* A failed fsync may have lost the page. As for dirty_mark. */
void dirty_mark_failed(struct page *page);

/* The page's data is no longer wanted. */
void dirty_forget(struct page *page);

/* The page leaves the cache, so it could not be written again if an fsync failed. */
void dirty_note_departure(const struct page *page);

void dirty_apply_rules(struct page *page);

/* Whether a page would be nosync or held back, and so outside the dirty limits. */
bool dirty_is_deferred(const struct file *file, uint64_t number);

/* Puts a file with waiting pages, or failed ones, where the flusher will find it. */
void dirty_enlist(struct writes *writes);
