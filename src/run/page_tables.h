/*
 * What a process has touched of its mappings, as /proc/self/pagemap shows it. A page is reported
 * when it is first seen mapped, and again only after it has been unmapped. All but
 * page_tables_reserve need the lock of the mappings.
 */
#pragma once

#include "run/mappings.h"

/* Takes address space at the start, so that it never lands in a gap that the program has made. */
void page_tables_reserve(void);
void page_tables_free(void);

/* Takes a range to be untouched. Returns false if no record can be kept. */
bool page_tables_begin(uintptr_t start, uintptr_t end);

int pagemap_open(void);

/* Reports new pages from *cursor on, and moves it: to end, or by as much as is quickly done. */
void scan_some(int pagemap, struct mapping *mapping, uintptr_t *cursor, uintptr_t end);

/* Unmaps the pages of the file, and never one that holds a private store. */
void unmap_pages(int pagemap, struct mapping *mapping, uintptr_t start, uintptr_t end);

void follow_mapping_advice(struct mapping *mapping);

/* On the program's own thread, before ranges go away. It gives up where that would take long. */
struct last_look {
    int pagemap;
    uint64_t began_ns;
};

struct last_look last_look_begin(void);
void last_look_at(struct last_look *look, struct mapping *mapping, uintptr_t start, uintptr_t end);
void last_look_end(const struct last_look *look);

uint64_t scan_clock_ns(void);
