/* Seeded random numbers, without cmocka. */
#pragma once

#include "util/base.h"

/* From low to high, both included. Any state is a good seed. */
static inline uint64_t pick(uint64_t *state, uint64_t low, uint64_t high)
{
    *state += UINT64_C(0x9e3779b97f4a7c15);
    return low + mix64(*state) % (high - low + 1);
}
