/* What the front ends may do with mappings. These calls take the cache's lock themselves. */
#pragma once

#include <semaphore.h>

#include "file/files.h"

#define MAX_FAULT_HANDLERS 64

/* All the mappings of a cache. Guarded by its lock. */
struct maps {
    struct files *files;
    struct treap *by_address;
    _Atomic unsigned count; /* also read without the lock */
    /* All the writable mappings lie between these two, which are also read without the lock. */
    _Atomic uintptr_t writable_start, writable_end;
    bool is_started;
    bool is_creating;    /* a sleep lock */
    int userfault_error; /* why there is no userfaultfd, or 0 */
    int barrier;         /* an empty file: touching a mapping of it raises SIGBUS */
    char *doorbell;      /* a page for each handler, whose fault tells it to stop */
    bool stopping;

    pthread_t handlers[MAX_FAULT_HANDLERS];
    unsigned handler_count, idle_handlers;
    sem_t listeners; /* places for idle handlers at the descriptor; used without the lock */
    struct list huge_fills;
    unsigned huge_copies, huge_reads; /* the two kinds of them */
    uint32_t huge_chunks;             /* allowed to all mappings so far; each may become a VMA */
};

struct map_request {
    uint64_t offset;
    size_t len;
    bool writable;
};

void maps_init(struct maps *maps, struct files *files);

/* Removes every mapping, with whatever was stored since the last sync. */
void maps_stop(struct maps *maps);

int map_create(struct maps *maps, struct vmio_file *handle, const struct map_request *request,
               void **address);

/*
 * The range may cover parts of mappings, and other memory, which is left alone. It needs memory
 * only if a mapping goes on after it.
 */
int maps_remove(struct maps *maps, char *start, size_t len);
int maps_sync(struct maps *maps, char *start, size_t len);

/* A part of a mapping. The handle stays valid while that part is mapped. */
struct mapped_part {
    char *start;
    size_t len;
    struct vmio_file *handle;
    uint64_t offset;
};

/* Finds the first mapped part of a range. */
bool maps_find(struct maps *maps, const char *start, size_t len, struct mapped_part *part);

static inline bool maps_overlap(struct maps *maps, const void *start, size_t len)
{
    struct mapped_part part;

    return unlikely(load_relaxed(&maps->count)) && maps_find(maps, start, len, &part);
}

/* Whether a store into a range can fault into our handlers. It seldom needs the lock to say no. */
static inline bool maps_take_stores(struct maps *maps, const void *start, size_t len)
{
    return unlikely((uintptr_t)start < load_relaxed(&maps->writable_end)) &&
           (uintptr_t)start + len > load_relaxed(&maps->writable_start) &&
           maps_overlap(maps, start, len);
}

/* Closes the handle now, or with its last mapping. */
int maps_close_handle(struct maps *maps, struct vmio_file *handle, bool write_first);

/* These two go around any call that may change a file's pages, size or pins. */
void maps_prepare_slowly(struct vmio_file *handle);
int maps_repair_slowly(struct maps *maps, struct vmio_file *handle, struct page_range range);

static inline void maps_prepare(struct vmio_file *handle)
{
    if (unlikely(load_relaxed(&handle->file->mappings)))
        maps_prepare_slowly(handle);
}

static inline int maps_repair(struct maps *maps, struct vmio_file *handle, struct page_range range)
{
    return unlikely(load_relaxed(&handle->file->mappings)) ? maps_repair_slowly(maps, handle, range)
                                                           : 0;
}
