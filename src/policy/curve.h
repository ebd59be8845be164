/*
 * What would another budget buy? A sample of the pages, chosen by hash, runs through small copies
 * of the real policy, each scaled down as the sample is (Waldspurger and others, "Cache Modeling
 * and Optimization using Miniature Simulations", 2017). Logic alone; the caller has a lock of its
 * own.
 */
#pragma once

#include "policy/policy.h"

#define CURVE_POINTS 9

struct curve {
    uint64_t budget_bytes; /* that the points are fractions of */
    uint64_t highest_key;  /* of those in the sample */
    uint64_t uses;         /* older ones fade */
    struct miniature {
        struct policy policy;
        struct miniature_page *pages;
        uint32_t *buckets;
        uint32_t capacity, count;
        uint64_t hits;
    } points[CURVE_POINTS];
};

/* Starts afresh for a budget that holds so many pages. The curve is zeroed, or has been started. */
int curve_start(struct curve *curve, uint64_t budget_bytes, uint32_t pages,
                uint32_t readahead_pages);
void curve_stop(struct curve *curve);

/* key names a page, and is well mixed. */
void curve_use(struct curve *curve, uint64_t key);

uint64_t curve_budget_at(const struct curve *curve, int point);
