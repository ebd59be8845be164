/* The two counters that a hit changes. Each thread has a line of its own, so it shares none. */
#pragma once

#include "util/base.h"

#define TALLY_SLOTS 256
#define TALLY_SHARED_SLOT 1 /* for the threads that find no other; slot 0 means "none yet" */

struct tally {
    struct tally_slot {
        _Alignas(CACHE_LINE_BYTES) _Atomic uint64_t hit_bytes;
        _Atomic uint64_t miss_bytes;
    } slots[TALLY_SLOTS];
};

extern __thread unsigned tally_own_slot __attribute__((tls_model("initial-exec")));

void tally_add_slowly(struct tally *tally, uint64_t hit_bytes, uint64_t miss_bytes);
void tally_sum(const struct tally *tally, uint64_t *hit_bytes, uint64_t *miss_bytes);

static inline void tally_add(struct tally *tally, uint64_t hit_bytes, uint64_t miss_bytes)
{
    struct tally_slot *slot = &tally->slots[tally_own_slot];

    if (unlikely(tally_own_slot <= TALLY_SHARED_SLOT)) {
        tally_add_slowly(tally, hit_bytes, miss_bytes);
        return;
    }
    /* No atomic addition: it would stop the next read's cache misses from overlapping these. */
    store_relaxed(&slot->hit_bytes, load_relaxed(&slot->hit_bytes) + hit_bytes);
    store_relaxed(&slot->miss_bytes, load_relaxed(&slot->miss_bytes) + miss_bytes);
}
