/*
 * What would another budget buy, how much is being read, and what would LRU do? Logic alone.
 *
 * A sample of the pages, chosen by hash, runs through small copies of the real policy, each scaled
 * down as its sample is (Waldspurger and others, "Cache Modeling and Optimization using Miniature
 * Simulations", 2017), and through one such copy of LRU.
 *
 * Histories of ever thinner samples reach ever further back. They tell a first read from a repeated
 * one, and count the working set. A repeated read stands for as many as the densest history that
 * remembers it leaves out.
 *
 * "Lately" is this period and the one before. A period ends when the reads have repeated
 * themselves several times over, so it outlasts an epoch of any length; or else after a day.
 */
#pragma once

#include "options/table.h"

#define CURVE_MAX_POINTS 16

struct curve;

/* What the real cache is, and what it has done since it began. */
struct curve_cache {
    uint64_t budget_bytes;
    uint32_t pages, readahead_pages; /* that the budget holds; as for policy_resize */
    uint64_t memory_bytes, source_bytes;
    uint64_t front_bytes; /* of those two, read into a copy whose hits the curve is not told of */
    uint64_t tier_bytes;  /* of source_bytes, what a second level had */
};

/* All of it is about the reads made lately. */
struct curve_report {
    uint64_t memory_bytes, source_bytes, front_bytes, tier_bytes; /* exact */
    uint64_t repeated_bytes;                                      /* not read for the first time */
    uint64_t lru_bytes;         /* that LRU would have read from the source */
    uint64_t working_set_bytes; /* the budget that would hold it all */
    int point_count;            /* 0 if too little was repeated */
    struct curve_point {
        uint64_t budget_bytes;
        uint64_t hit_bytes; /* of repeated_bytes */
        enum {
            POINT_OTHER,
            POINT_NOW,
            POINT_WORKING_SET
        } kind;
    } points[CURVE_MAX_POINTS]; /* ascending */
};

/* Returns NULL if there is no memory. Any thread may make the other calls. */
struct curve *curve_create(void);
void curve_destroy(struct curve *curve);

/* Never waits. file is any number that names it; a page with a key of its own is a file. */
void curve_read(struct curve *curve, uint64_t file, uint64_t offset, uint64_t len);

/* To be called before the first read, and several times a second while there are reads. */
void curve_review(struct curve *curve, const struct curve_cache *cache, uint64_t now_ns);

struct curve_report curve_report(struct curve *curve, const struct curve_cache *cache);

/* Returns whether the report has this counter. */
bool curve_counter(const struct curve_report *report, enum name_id id, uint64_t *value);
