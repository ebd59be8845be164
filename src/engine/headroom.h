/* memory=auto: a budget that takes what is idle, and gives it back as others need it. */
#pragma once

#include "util/machine.h"

struct headroom_view {
    struct machine_memory machine;
    uint64_t budget_bytes;
    uint64_t resident_bytes; /* of the budget */
    uint64_t dirty_bytes;    /* which cannot be given back at once */
    uint64_t min_bytes, max_bytes;
    uint64_t calm_ns; /* since the budget last shrank */
};

/* Logic alone. The budget stays as it is while the view changes little. */
uint64_t headroom_budget(const struct headroom_view *view);

/* How soon to look again, so that a program cannot use up what is available in between. */
uint64_t headroom_pause_ns(const struct machine_memory *machine);
