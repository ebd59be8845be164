/* The shared memory of one fastmap file. All but memory_size need the mutex in fastmap.c. */
#pragma once

#include <xxhash.h>

#include "mount/mount.h"

/* (c) constant; (m) under the mutex in fastmap.c */
struct fastmap {
    struct list link;         /* (m) */
    struct inode *inode;      /* (c) with a reference */
    struct vmio_file *handle; /* (c) */
    int memory, backing_id;   /* (c) */
    XXH128_hash_t *hashes;    /* (m) of the pages as they were last given to the engine */
    uint64_t hashed_pages;    /* (m) */
    uint64_t reserved_bytes;  /* (m) of the budget */
    uint64_t committed_ns;    /* (m) */
};

uint64_t memory_size(const struct fastmap *fastmap);

/* Takes as much out of the budget as a file of this size needs. */
int memory_reserve(struct mount *mount, struct fastmap *fastmap, uint64_t size);

/* Gives the engine the pages that have changed, and syncs them. */
int memory_commit(struct mount *mount, struct fastmap *fastmap);

/* Fills it with the engine's bytes. */
int memory_reload(struct mount *mount, struct fastmap *fastmap);
