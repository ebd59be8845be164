/*
 * The simulated disk under the tier, whose directory is "/tier". A power cut keeps any mixture of
 * synced and later sectors, and either size of each file.
 */
#pragma once

#include "disk.h"

#define TIER_DISK_BYTES (4 * MIB)

struct tier_disk {
    uint64_t latency_ns;
    uint64_t limit_bytes;  /* which the files together must never pass */
    uint64_t fault_one_in; /* of its calls fail; 0 for none */
    uint64_t cut_one_in;   /* of its calls meet a power cut; 0 for none */
    bool is_cut;           /* nothing that is written now will be there after tier_disk_restart */
};

extern struct tier_disk tier_disk;

void tier_disk_reset(void);
void tier_disk_cut(void);
void tier_disk_restart(void);

/* Changes a byte, moves a page or cuts a file short. */
void tier_disk_damage(void);

/* Adds itself to a system that has the other disks already. Their files get absolute names. */
void tier_disk_provide(struct system *system);
