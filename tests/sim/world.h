/* One run of the real engine on the simulated disk, clock and threads. */
#pragma once

#include "disk.h"
#include "engine/layers.h"
#include "faults.h"
#include "scheduler.h"

extern struct system world_system;
extern vmio_cache *world_cache;

/* Afterwards the disk can be set up. */
void world_begin(uint64_t seed);
void world_create_cache(const char *text);
void world_check(void);

/* If this succeeds, the stable layer has been compared with the model and the run is over. */
int world_destroy_cache(void);

/* Returns a hash of the schedule. */
uint64_t world_end(void);

/* Writes fresh bytes through the handle and into the model. */
ssize_t world_write(struct disk_file *file, vmio_file *handle, uint64_t offset, size_t len,
                    bool append);

/* Syncs through the handle, and holds the disk to it. A length of 0 means the whole file. */
int world_sync(struct disk_file *file, vmio_file *handle, uint64_t offset, uint64_t len);

void world_discard(struct disk_file *file, vmio_file *handle);
