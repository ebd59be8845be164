/*
 * What a file should hold: its present bytes, and the log of changes that led to them. A position
 * in the log stands for a moment. A read that overlaps changes, or a disk after a power cut, may
 * show each byte as it was at any moment from a given one on.
 */
#pragma once

#include "cache/page.h"

#define FILE_PAGES 200
#define FILE_BYTES (FILE_PAGES * PAGE_BYTES)
#define MAX_CHANGES 4096
#define NOT_HELD SIZE_MAX

struct change {
    uint64_t start, end;
    const uint8_t *bytes; /* by offset in the file */
    uint64_t size;        /* of the file afterwards */
    bool is_write, owns_bytes;
};

struct model {
    uint8_t bytes[FILE_BYTES];
    uint64_t size;
    struct change log[MAX_CHANGES];
    size_t begun, now; /* now is one less while a change is under way */
    size_t synced_at[FILE_PAGES];
    size_t held_at[FILE_PAGES]; /* writes from here on must not reach the disk */
};

extern const uint8_t model_zeros[FILE_BYTES];

/* Bytes for a write, by offset in the file. None is zero. */
const uint8_t *model_fresh_bytes(void);

void model_reset(struct model *model);

/* Until model_commit, the caller may cut the change down to what really happened. */
struct change *model_begin(struct model *model, struct change change);
void model_commit(struct model *model);

/* Replaces the contents with a copy of these. */
void model_adopt(struct model *model, const uint8_t *bytes, uint64_t size);

/* Fails unless bytes, which lie at offset, were there at some moment from since on. */
void model_check(const struct model *model, const uint8_t *bytes, uint64_t offset, size_t len,
                 size_t since);

/* The same since each page's last sync. */
void model_check_synced(const struct model *model, const uint8_t *bytes, uint64_t offset,
                        size_t len);

/* The same, and no byte may come from a write that is held back. */
void model_check_stored(const struct model *model, const uint8_t *bytes, uint64_t offset,
                        size_t len);

struct size_bounds {
    uint64_t least, most;
};

struct size_bounds model_sizes(const struct model *model, size_t since);
