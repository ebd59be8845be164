/* A set of page numbers, kept as ranges that neither touch nor overlap. */
#pragma once

#include "cache/heap.h"
#include "util/page_range.h"
#include "util/treap.h"

struct ranges {
    struct treap *root;
};

/* Adds or removes a range. Returns false, with nothing changed, if the heap is full. */
bool ranges_assign(struct ranges *ranges, struct heap *heap, struct page_range range, bool member);

/* The end of the range that holds a page, or 0 if none does. */
uint64_t ranges_end_at(const struct ranges *ranges, uint64_t number);

void ranges_clear(struct ranges *ranges, struct heap *heap);

/* The first range that ends after a page. Its first is END_OF_PAGES if there is none. */
struct page_range ranges_next(const struct ranges *ranges, uint64_t number);

static inline bool ranges_contain(const struct ranges *ranges, uint64_t number)
{
    return ranges->root && ranges_end_at(ranges, number);
}
