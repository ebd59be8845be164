/*
 * Which pages of the data file, its slots, are free: logic alone, with no I/O and no lock.
 *
 * Slots come in groups of a block's length, and no extent crosses a group's edge. Groups are listed
 * by their longest free run, so the best fit is found at once, and free neighbours join by
 * themselves. An extent that fits nowhere is split, so nothing is ever moved.
 */
#pragma once

#include "tier/tier.h"

struct space_group {
    uint32_t used; /* a bit for each slot */
    uint32_t prev, next;
};

/* All zeros at first. Groups are numbered from 1. */
struct space {
    struct space_group *groups;
    uint32_t slots, free_slots;
    uint32_t by_longest_run[TIER_BLOCK_PAGES + 1];
};

/* slots is a multiple of the group's length. Those that go must be free. */
int space_resize(struct space *space, uint32_t slots);
void space_destroy(struct space *space);

/* Takes up to *count slots in a row, and says how many. At least one must be free. */
uint32_t space_take(struct space *space, uint32_t *count);

/* Takes these very slots, unless they are in use or could not be an extent's. */
bool space_claim(struct space *space, uint32_t slot, uint32_t count);

void space_put(struct space *space, uint32_t slot, uint32_t count);
