/*
 * The contents of every benchmark file. Each 64-byte line begins with a stamp of the file, its
 * version and the offset, and goes on with constant filler. So a timed loop can make and check
 * bytes at little cost. Offsets and lengths are whole lines.
 */
#pragma once

#include <stdbool.h>

#include "common.h"

#define LINE_BYTES 64

uint64_t pattern_key(const char *path, uint64_t version);

/* A buffer needs its filler once, and new stamps for each use. */
void pattern_fill(void *buf, size_t len);
void pattern_stamp(void *buf, size_t len, uint64_t key, uint64_t offset);

bool pattern_matches(const void *buf, size_t len, uint64_t key, uint64_t offset);

static inline uint64_t stamp_at(uint64_t key, uint64_t offset)
{
    return key + offset * UINT64_C(0x9e3779b97f4a7c15);
}

/* Looks only at one stamp in every 4 KiB, and at the last. */
static inline bool pattern_samples_match(const void *buf, size_t len, uint64_t key, uint64_t offset)
{
    const uint64_t *words = buf;
    size_t last = len - LINE_BYTES;

    for (size_t at = 0; at < last; at += 4096)
        if (words[at / sizeof *words] != stamp_at(key, offset + at))
            return false;
    return words[last / sizeof *words] == stamp_at(key, offset + last);
}
