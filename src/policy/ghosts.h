/* Remembers when evicted pages were last used, in eight bytes each. It may forget or confuse them.
 */
#pragma once

#include "util/region.h"

#define GHOST_BYTES_PER_FRAME 32

/*
 * A key is well mixed, but for its low bits: those may be a page's place in a stretch of this many.
 * The ghosts of a stretch lie side by side, so a stream does not wait for memory at every page.
 */
#define GHOST_STRETCH_KEYS 64

struct ghost {
    uint32_t last_use;
    uint16_t tag : 15; /* 0 in an empty slot */
    uint16_t from_main : 1;
    uint16_t eviction; /* how many pages its queue had evicted, coarsely */
};

struct ghosts {
    struct region region;
    uint32_t bucket_count;
    uint32_t added;
};

int ghosts_init(struct ghosts *ghosts, uint32_t max_frames);
void ghosts_destroy(struct ghosts *ghosts);

/* Fits the table to a number of frames. A large change forgets everything. */
void ghosts_resize(struct ghosts *ghosts, uint32_t frames);

/* Does part 0, 1, ... of that forgetting beforehand. Returns false if there is no such part. */
bool ghosts_forget_part(struct ghosts *ghosts, uint32_t frames, uint32_t part);

void ghosts_add(struct ghosts *ghosts, uint64_t key, struct ghost ghost);
bool ghosts_take(struct ghosts *ghosts, uint64_t key, struct ghost *ghost);

/* How many keys in a row, from this one on, have no ghost. */
uint32_t ghosts_count_absent(const struct ghosts *ghosts, uint64_t key, uint32_t most);
