/* A device's measured speed, and the limits that follow from it: logic alone. */
#pragma once

#include "util/base.h"

#define MAX_WRITES_IN_FLIGHT 32

struct pace {
    uint64_t recent_bytes, recent_ns; /* of the time in which the device had writes to do */
    uint64_t total_bytes;
};

struct pace_limits {
    uint32_t dirty_pages; /* the high mark; the low one is half of it */
    uint32_t request_pages;
    uint32_t flight_pages;
};

void pace_record(struct pace *pace, uint64_t bytes, uint64_t busy_ns);

/* A cautious guess until something has been written. Never 0. */
uint64_t pace_bytes_per_s(const struct pace *pace);

struct pace_limits pace_limits(const struct pace *pace, uint64_t backlog_ns,
                               uint32_t dirty_max_pages);

/*
 * Whether one user of a limit may take another page. Each gets at most 7/8 of what the others
 * leave, so a newcomer always finds room, and equal users end with equal shares.
 */
bool share_has_room(uint64_t limit, uint64_t total, uint64_t own);
