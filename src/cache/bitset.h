/* A sparse set of page numbers that can be walked in order: a tree of 64-bit words. */
#pragma once

#include "cache/ranges.h"

struct bitset {
    struct treap *root;
    struct bitset_word *spare;
};

/* Makes sure that the next bitset_add has the memory that it may need. */
bool bitset_reserve(struct bitset *set, struct heap *heap);

void bitset_add(struct bitset *set, uint64_t number);
void bitset_remove(struct bitset *set, struct heap *heap, uint64_t number);

/* The set must be empty. */
void bitset_destroy(struct bitset *set, struct heap *heap);

/* The first member from number on, or END_OF_PAGES. */
uint64_t bitset_next(const struct bitset *set, uint64_t number);

/* One past the highest member, or 0. */
uint64_t bitset_end(const struct bitset *set);
