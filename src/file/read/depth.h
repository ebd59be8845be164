/*
 * Whether a stream's requests go to a FUSE store all at once, or one by one and in order: logic
 * alone, with no I/O and no lock.
 *
 * Most stores answer each request by itself, and gain from many. Some keep one download for each
 * open file, and start it again whenever a request overtakes another by much. Even a short trial of
 * full depth would cost those many times the bytes. So the test is gentle: a few small requests
 * that overlap, and then some that do not. Depth is used if the first kind was clearly faster than
 * every one of the second. The test is repeated now and then, and at once if depth slows down.
 * A store that is known to keep a download is not tested, since a busy machine can fool the test.
 */
#pragma once

#include "util/base.h"

#define DEPTH_TEST_PAGES 32

enum depth_way {
    DEPTH_TEST_OVERLAPPED,
    DEPTH_TEST_SINGLE,
    DEPTH_SINGLE,
    DEPTH_FULL,
};

/* All zeros at first. */
struct depth {
    enum depth_way way;
    enum depth_way last_result;
    bool is_known;                  /* to keep a download */
    uint32_t repeats;               /* of that result */
    uint32_t phase;                 /* rises with each change of way */
    uint64_t reads, bytes, busy_ns; /* of this phase */
    uint64_t rested_ns;             /* busy time since the last test */
    double overlapped_speed;        /* in bytes per nanosecond */
};

static inline bool depth_is_tested(const struct depth *depth)
{
    return depth->way < DEPTH_SINGLE;
}

static inline struct depth depth_of_download(void)
{
    return (struct depth){DEPTH_SINGLE, DEPTH_SINGLE, .is_known = true};
}

/* How many requests of one stream may be at the store. */
uint32_t depth_width(const struct depth *depth);

/* How many cached pages are cheaper to read again than to jump over. */
uint32_t depth_bridge_pages(const struct depth *depth, uint64_t latency_ns);

/* Learns from a read that began in a phase, and added so much to the time of those before it. */
void depth_record(struct depth *depth, uint32_t phase, uint64_t bytes, uint64_t busy_ns);
