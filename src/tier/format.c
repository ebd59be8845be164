#include "tier/format.h"

#include <string.h>

#define XXH_INLINE_ALL /* so that the library needs no other at run time */
#include <xxhash.h>

#define MAGIC "vmiotier"
#define OVERHEAD_PAGES 32
/* An entry for each page takes half of this, and the file system the rest. */
#define OVERHEAD_ONE_IN 64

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

uint32_t format_data_salt(const struct tier_prefix *prefix, const char *path, size_t len)
{
    return (uint32_t)(hash_path(prefix, path, len).low64 % DATA_SALTS);
}

/* Sources differ in what they fold, so only ASCII's letters and digits count. */
uint32_t format_folded_salt(const struct tier_prefix *prefix, const char *path, size_t len)
{
    uint64_t hash = prefix->header.seed;

    for (size_t i = 0; i < len; i++) {
        int small = path[i] | ('a' - 'A');
        if ((small >= 'a' && small <= 'z') || (path[i] >= '/' && path[i] <= '9'))
            hash = mix64(hash + (unsigned)small);
    }
    return (uint32_t)(hash % DATA_SALTS);
}

uint32_t format_listing_salt(const struct tier_prefix *prefix, const char *path, size_t len)
{
    if (len == 0)
        return ROOT_SALT;
    return DATA_SALTS + (uint32_t)(hash_path(prefix, path, len).low64 % LISTING_SALTS);
}

uint64_t format_key(const struct tier_prefix *prefix, const char *path)
{
    return hash_path(prefix, path, strlen(path)).low64;
}

static uint64_t hash_version(const struct tier_prefix *prefix, const char *path, uint64_t stamp,
                             uint64_t number, uint64_t salts)
{
    XXH128_hash_t hash = hash_path(prefix, path, strlen(path));
    uint64_t words[] = {hash.low64, hash.high64, stamp, number, salts};

    return XXH3_64bits(words, sizeof words);
}

uint64_t format_version(const struct tier_prefix *prefix, const char *path,
                        const struct tier_version *version)
{
    if (!version->likeness)
        return hash_version(prefix, path, version->stamp, version->number, 0);

    uint64_t salts = prefix->salts[format_likeness_salt(version->likeness)];
    for (const char *slash = path; (slash = strchr(slash, '/')); slash++) {
        salts += prefix->salts[format_data_salt(prefix, path, (size_t)(slash - path))];
        salts += prefix->salts[format_folded_salt(prefix, path, (size_t)(slash - path))];
    }
    return hash_version(prefix, path, version->stamp, 0, salts);
}

uint64_t format_listing_version(const struct tier_prefix *prefix, const char *path)
{
    uint64_t salts = prefix->salts[ROOT_SALT];

    for (size_t len = 1; path[len - 1]; len++)
        if (!path[len] || path[len] == '/')
            salts += prefix->salts[format_listing_salt(prefix, path, len)];
    return hash_version(prefix, path, 0, 0, salts);
}

uint64_t format_add_page(uint64_t checksum, uint64_t version, uint64_t number, const void *bytes)
{
    uint64_t words[] = {checksum, version, number, XXH3_64bits(bytes, PAGE_BYTES)};

    return XXH3_64bits(words, sizeof words);
}

uint64_t format_checksum(uint64_t version, uint64_t first, uint32_t pages, const char *bytes)
{
    uint64_t checksum = 0;

    for (uint64_t i = 0; i < pages; i++)
        checksum = format_add_page(checksum, version, first + i, bytes + i * PAGE_BYTES);
    return checksum;
}
