#include "tier/format.h"

#include <string.h>

#define XXH_INLINE_ALL /* so that the library needs no other at run time */
#include <xxhash.h>

#include "tier/tier.h"

#define MAGIC "vmiotier"
#define OVERHEAD_PAGES 32
#define OVERHEAD_ONE_IN                                                                            \
    64 /* an entry for each page takes half of this, the file system the rest                      \
        */

static uint64_t header_checksum(const struct tier_header *header)
{
    return XXH3_64bits(header, offsetof(struct tier_header, checksum));
}

void format_new_prefix(struct tier_prefix *prefix, const char *source, uint64_t seed)
{
    struct tier_header *header = &prefix->header;

    memset(prefix, 0, sizeof *prefix);
    *header = (struct tier_header){MAGIC, TIER_FORMAT_VERSION, .seed = seed};
    memcpy(header->source, source, strnlen(source, sizeof header->source - 1));
    header->checksum = header_checksum(header);
    /* Not zeros, to which damage might return them. */
    for (uint64_t i = 0; i < TIER_SALTS; i++)
        prefix->salts[i] = (uint32_t)mix64(seed + i);
}

enum header_state format_check_header(const struct tier_header *header, const char *source)
{
    if (memcmp(header->magic, MAGIC, sizeof header->magic) != 0 ||
        header->checksum != header_checksum(header) || header->source[sizeof header->source - 1])
        return HEADER_DAMAGED;
    if (header->version != TIER_FORMAT_VERSION)
        return HEADER_OTHER_VERSION;
    if (strncmp(header->source, source, sizeof header->source - 1) != 0)
        return HEADER_OTHER_SOURCE;
    return HEADER_SOUND;
}

uint32_t format_data_pages(uint64_t tier_bytes)
{
    uint64_t pages = excess(page_of(tier_bytes), OVERHEAD_PAGES);

    pages = min_u64(pages - pages / OVERHEAD_ONE_IN, TIER_MAX_PAGES - 1);
    return (uint32_t)round_down(pages, TIER_BLOCK_PAGES);
}

static XXH128_hash_t hash_path(const struct tier_prefix *prefix, const char *path, size_t len)
{
    return XXH3_128bits_withSeed(path, len, prefix->header.seed);
}

uint32_t format_salt_index(const struct tier_prefix *prefix, const char *path, size_t len)
{
    return (uint32_t)(hash_path(prefix, path, len).low64 % TIER_SALTS);
}

uint64_t format_key(const struct tier_prefix *prefix, const char *path)
{
    return hash_path(prefix, path, strlen(path)).low64;
}

uint64_t format_version(const struct tier_prefix *prefix, const char *path, uint64_t stamp,
                        uint64_t number)
{
    XXH128_hash_t hash = hash_path(prefix, path, strlen(path));
    uint64_t words[] = {hash.low64, hash.high64, stamp, number, 0};

    for (const char *slash = path; (slash = strchr(slash, '/')); slash++)
        words[4] += prefix->salts[format_salt_index(prefix, path, (size_t)(slash - path))];
    return XXH3_64bits(words, sizeof words);
}

uint64_t format_add_page(uint64_t checksum, uint64_t version, uint64_t number, const void *bytes)
{
    uint64_t words[] = {checksum, version, number, XXH3_64bits(bytes, PAGE_BYTES)};

    return XXH3_64bits(words, sizeof words);
}
