/* The calls that simulated users make at random, each checked against the model. */
#pragma once

#include "world.h"

/* A run leaves some of these out, so that rare states last and errors have fewer excuses. */
enum feature {
    FEATURE_RESIZE = 1 << 0,
    FEATURE_PIN = 1 << 1,
    FEATURE_HOLD = 1 << 2,
    FEATURE_ADVICE = 1 << 3,
    FEATURE_DISCARD = 1 << 4,
    FEATURE_OPTIONS = 1 << 5,
    FEATURE_REOPEN = 1 << 6,
    FEATURE_SYNC = 1 << 7,
    FEATURE_WRITE_THROUGH = 1 << 8,
    FEATURE_FULL_DISK = 1 << 9,
    FEATURE_END = 1 << 10,
};

/* Called once the disk is set up. */
void operations_begin(unsigned features);

/* A user's thread. The argument points to the number of operations. */
void *operations_run(void *count);

/* Ends the faults and holds, reads everything back, and destroys the cache. */
void operations_finish(void);
