/* Has the kernel drop what the policy does not keep. A drop spares whatever is kept by then. */
#pragma once

#include <sys/stat.h>

#include "job/chunks.h"
#include "run/channel.h"

#define QUEUED_DROPS 1024

struct drop {
    uint32_t file;
    struct page_range range;
    uint64_t due_ns;
    uint64_t orders; /* how many had been given, with its own */
};

struct drop_queue {
    uint64_t first, timed, end; /* those from timed on can still grow */
    struct drop list[QUEUED_DROPS];
};

struct drops {
    struct chunks *chunks;
    struct channel *channel;
    struct drop_queue unmapped, mapped, dirty;
    struct drop probe;
    uint64_t orders;
    uint32_t open_file; /* for the length of a round */
    int fd;
    void (*unreachable)(struct drops *drops, uint32_t file);
};

/* For a chunk_observer, whose context is the struct drops. */
void drops_note_eviction(void *context, const struct chunk *chunk);
void drops_note_probe(void *context, const struct chunk *chunk);

/* At the end of this round. */
void drops_add(struct drops *drops, uint32_t file, struct page_range range);

/* Gives the round's orders, and drops what is due. unmap_ns is how long orders take. Returns
 * whether any are left. */
bool drops_run(struct drops *drops, uint64_t now_ns, uint64_t unmap_ns);

/* Opens a regular file for reading, and nothing else, since an open can act on a device. */
int open_regular(int directory, const char *name, uint64_t resolve, struct stat *st);
