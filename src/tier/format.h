/* What lies on the disk, as docs/tier.md describes it. Logic alone, with no I/O and no lock. */
#pragma once

#include "tier/tier.h"

#define TIER_INDEX_FILE "vmio-tier.index"
#define TIER_DATA_FILE "vmio-tier.data"
#define TIER_FORMAT_VERSION 1

/* The salts: for file data, for listings, for all listings, and for the hard links in them. */
#define DATA_SALTS 16384
#define LISTING_SALTS 4094
#define ROOT_SALT (DATA_SALTS + LISTING_SALTS)
#define LINKS_SALT (ROOT_SALT + 1)
#define TIER_SALTS (LINKS_SALT + 1)

#define TIER_MAX_PAGES (UINT64_C(1) << 32) /* of a file, and of the tier */

/* The pages of the index file. */
#define INDEX_USAGE_PAGE 1
#define INDEX_SALTS_PAGE 2
#define INDEX_ENTRIES_PAGE 22

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the structs are written as they are");

struct tier_header {
    char magic[8];
    uint32_t version;
    uint32_t unused;
    uint64_t seed;
    char source[4064];
    uint64_t checksum;
};

struct tier_usage {
    uint64_t day_start_s;
    uint64_t written_bytes; /* since then */
};

/* What comes before the entries. */
struct tier_prefix {
    struct tier_header header;
    struct tier_usage usage;
    char unused[PAGE_BYTES - sizeof(struct tier_usage)];
    uint32_t salts[TIER_SALTS];
};

enum tier_kind {
    TIER_UNUSED,
    TIER_FILE_DATA,
    TIER_LISTING,
};

struct tier_entry {
    uint64_t key;
    uint64_t checksum;
    uint32_t tag;
    uint32_t first; /* page of its file */
    uint32_t slot;  /* page of the data file */
    uint8_t pages;
    uint8_t kind;
    uint16_t unused;
};

#define ENTRIES_PER_PAGE (uint32_t)(PAGE_BYTES / sizeof(struct tier_entry))

_Static_assert(sizeof(struct tier_header) == INDEX_USAGE_PAGE * PAGE_BYTES, "");
_Static_assert(offsetof(struct tier_prefix, salts) == INDEX_SALTS_PAGE * PAGE_BYTES, "");
_Static_assert(sizeof(struct tier_prefix) == INDEX_ENTRIES_PAGE * PAGE_BYTES, "");
_Static_assert(sizeof(struct tier_entry) == 32, "");

void format_new_prefix(struct tier_prefix *prefix, const char *source, uint64_t seed);

enum header_state {
    HEADER_SOUND,
    HEADER_DAMAGED,
    HEADER_OTHER_VERSION,
    HEADER_OTHER_SOURCE,
};

enum header_state format_check_header(const struct tier_header *header, const char *source);

/* How many pages of data fit beside their index. */
uint32_t format_data_pages(uint64_t tier_bytes);

/* The salts of the directory whose path is the first len bytes. The second is for any spelling. */
uint32_t format_data_salt(const struct tier_prefix *prefix, const char *path, size_t len);
uint32_t format_folded_salt(const struct tier_prefix *prefix, const char *path, size_t len);
uint32_t format_listing_salt(const struct tier_prefix *prefix, const char *path, size_t len);

/* The salt of all the files that have one size and modification time. */
static inline uint32_t format_likeness_salt(uint64_t likeness)
{
    return (uint32_t)(likeness % DATA_SALTS);
}

uint64_t format_key(const struct tier_prefix *prefix, const char *path);
uint64_t format_version(const struct tier_prefix *prefix, const char *path,
                        const struct tier_version *version);
uint64_t format_listing_version(const struct tier_prefix *prefix, const char *path);

/* Adds one page of a file to an extent's checksum, which begins as 0. */
uint64_t format_add_page(uint64_t checksum, uint64_t version, uint64_t number, const void *bytes);

/* The same for a whole extent. */
uint64_t format_checksum(uint64_t version, uint64_t first, uint32_t pages, const char *bytes);
