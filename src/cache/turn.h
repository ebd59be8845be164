/*
 * Work that grows with the cache or with a file has the cache's lock in turns, and between them
 * lets the other threads have it.
 */
#pragma once

#include "cache/cache.h"

/* The mutex is not fair: its waiters get it only if it stays free until they have woken up. */
#define TURN_PAUSE_NS 100000

struct turn {
    struct cache *cache;
    uint32_t steps;
    uint64_t end_ns; /* 0 until the clock has been read, which short work never does */
};

/* How many steps work may take that cannot sleep. It is well within a turn. */
static inline uint32_t turn_few_steps(const struct cache *cache)
{
    return 16 * cache->turn_steps;
}

/* Counts a step, which is about a page's work. */
bool turn_is_over(struct turn *turn);

/* Sleeps, and begins the next turn. */
void turn_pass(struct turn *turn);

/* Both, for a caller that has nothing to do in between. */
void turn_step(struct turn *turn);
