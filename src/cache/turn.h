/*
 * Work that grows with the cache or with a file has the cache's lock in turns, and between them
 * lets the other threads have it.
 */
#pragma once

#include "cache/cache.h"

struct turn {
    struct cache *cache;
    uint32_t steps;
    uint64_t end_ns; /* 0 until the clock has been read, which short work never does */
};

/* Counts a step, which is about a page's work. */
bool turn_is_over(struct turn *turn);

/* Sleeps, and begins the next turn. */
void turn_pass(struct turn *turn);

/* Both, for a caller that has nothing to do in between. */
void turn_step(struct turn *turn);
