/*
 * What a process has touched of its mappings, as /proc/self/pagemap shows it. A page is reported
 * when it is first seen mapped, and again only after it has been unmapped. All but
 * page_tables_reserve need the lock of the mappings.
 */
#pragma once

#include "run/mappings.h"

/* Takes address space at the start, so that it never lands in a gap that the program has made. */
void page_tables_reserve(void);
void page_tables_fit_limits(void);
void page_tables_free(void);

/* Takes a range to be untouched. Returns false if no record can be kept. */
bool page_tables_begin(uintptr_t start, uintptr_t end);

int pagemap_open(void);

/* Reports new pages from *cursor on, and moves it: to end, or by as much as is quickly done.
 * Returns false if the ring is full. */
bool scan_some(int pagemap, struct mapping *mapping, uintptr_t *cursor, uintptr_t end);

/* Unmaps the pages of the file, and never one that holds a private store. */
void unmap_pages(int pagemap, struct mapping *mapping, uintptr_t start, uintptr_t end);

void follow_mapping_advice(struct mapping *mapping);

/* For a range that is going away. Returns false if that takes a look at the page map. */
bool report_without_look(struct mapping *mapping, uintptr_t start, uintptr_t end);

uint64_t scan_clock_ns(void);
