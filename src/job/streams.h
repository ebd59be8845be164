/*
 * Runs of misses. The kernel reads ahead of a run and around a fault, and the policy never hears of
 * the pages that the job then leaves unused. So when a run has ended, its surroundings are dropped.
 * And a file whose runs are short is better read without read-ahead.
 */
#pragma once

#include "job/drops.h"

#define MAX_STREAMS 256

struct stream {
    uint32_t file;
    uint8_t flags; /* enum use_flag */
    struct page_range range;
    uint64_t missed_pages;
    uint64_t last_miss, last_load; /* on the two clocks below */
};

struct streams {
    struct drops *drops;
    bool trims; /* memory is short */
    uint64_t misses, loaded_pages;
    struct stream list[MAX_STREAMS];
};

/* It may change the file's FILE_SCATTERED. */
void streams_note_miss(struct streams *streams, uint32_t file, struct page_range range,
                       uint64_t missed_pages, unsigned flags);

/* Ends those that have stood still while at least so many pages were loaded. */
void streams_end_idle(struct streams *streams, uint64_t idle_pages);
