/*
 * Who gets a frame, and who gives one up. Metadata is favoured, since a byte of it saves more I/O
 * than a byte of file data: it may take all but a small floor, and gives way only once it has been
 * idle for many turnovers of the cache.
 *
 * But for the first three, everything needs the cache's lock.
 */
#pragma once

#include "cache/cache.h"

/* Checks the options against each other and the machine, and says what the budget comes to. */
int budget_check_options(const struct options *options, uint64_t *budget_bytes);

int budget_init(struct cache *cache, const struct options *options);
void budget_destroy(struct cache *cache);

/* Adopts new options, and grows or shrinks to them. Sleeps. On failure the old ones stay. */
int budget_configure(struct cache *cache, const struct options *options);

/* Returns a frame for file data that is bound for a queue, or NO_FRAME. May evict, as heap_alloc.
 */
uint32_t budget_take_frame(struct cache *cache, enum policy_queue incoming);
void budget_put_frame(struct cache *cache, uint32_t frame);

/* policy_recycle, if it is file data that has to go. The caller evicts the frames' pages. */
uint32_t budget_recycle(struct cache *cache, uint64_t key, uint32_t pages, uint32_t *frames);

/*
 * Called when no frame could be had, by a thread that holds no page. Sleeps while write-back or a
 * brief holder (a transfer, a copy, a reply) will free one, and otherwise gives -ENOMEM.
 */
int budget_wait(struct cache *cache);

/* The same when metadata found no room. Returns false if waiting for data cannot make any. */
bool budget_wait_for_meta(struct cache *cache);

/*
 * Locks the arena against swap while anything is pinned, where the system allows it. Single frames
 * would each need a VMA. The caller has the resizing sleep lock. Sleeps.
 */
void budget_lock_pins(struct cache *cache);

/* For the heaps: whether one may take a free frame, and one step towards that. */
bool budget_lets_heap_grow(const struct heap *heap);
bool budget_evict_for_heap(struct heap *heap);

/* The most frames that metadata may have now. */
uint32_t budget_meta_max_frames(const struct cache *cache);

uint32_t budget_data_frames(const struct cache *cache);
uint64_t budget_used_bytes(const struct cache *cache);

/* What is used, and what has been and still has its memory. */
uint64_t budget_resident_bytes(const struct cache *cache);

/* A budget that has room for what cannot be evicted. */
uint64_t budget_least_bytes(const struct cache *cache);
