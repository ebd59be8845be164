/* What every benchmark program needs. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

__attribute__((noreturn, format(printf, 1, 2))) void die(const char *format, ...);

/* These return their result, or end the program if it tells of a failure. */
int64_t must(int64_t system_result, const char *what);
int64_t must_vmio(int64_t vmio_result);

/* Zeroed, touched and aligned to a page. */
void *allocate(size_t bytes);

double now_s(void);

static inline uint64_t next_random(uint64_t *state)
{
    *state = *state * UINT64_C(6364136223846793005) + 1;
    return *state ^ (*state >> 32);
}

static inline uint64_t random_below(uint64_t *state, uint64_t bound)
{
    return (uint64_t)(((__uint128_t)next_random(state) * bound) >> 64);
}
