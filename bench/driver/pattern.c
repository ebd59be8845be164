#include "pattern.h"

#include <string.h>

#define LINE_WORDS (LINE_BYTES / sizeof(uint64_t))

static uint64_t filler(size_t word)
{
    return (word % LINE_WORDS) * UINT64_C(0xd1342543de82ef95);
}

/* Only the last name counts, so that a file reads the same through a mount. */
uint64_t pattern_key(const char *path, uint64_t version)
{
    uint64_t state = version;

    for (const char *letter = basename(path); *letter; letter++)
        state = next_random(&state) + (unsigned char)*letter;
    return next_random(&state);
}

void pattern_fill(void *buf, size_t len)
{
    uint64_t *words = buf;

    for (size_t i = 0; i < len / sizeof *words; i++)
        words[i] = filler(i);
}

void pattern_stamp(void *buf, size_t len, uint64_t key, uint64_t offset)
{
    uint64_t *words = buf;

    for (size_t at = 0; at < len; at += LINE_BYTES)
        words[at / sizeof *words] = stamp_at(key, offset + at);
}

bool pattern_matches(const void *buf, size_t len, uint64_t key, uint64_t offset)
{
    const uint64_t *words = buf;

    for (size_t i = 0; i < len / sizeof *words; i++)
        if (words[i] != (i % LINE_WORDS ? filler(i) : stamp_at(key, offset + i * sizeof *words)))
            return false;
    return true;
}
