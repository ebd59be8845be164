/* A listing's pages, as docs/tier.md describes them. Logic alone, with no I/O and no lock. */
#pragma once

#include "meta/directory/entries.h"
#include "util/page_range.h"

struct stored_page {
    uint64_t id; /* the same in all the pages that were stored together */
    uint16_t used_bytes;
    uint8_t is_last;
    uint8_t unused[5];
    char bytes[PAGE_BYTES - 16];
};

/* What a mount must know of its source to start without it. */
struct stored_source {
    uint64_t root_number;
    uint64_t space[7]; /* statvfs's f_bsize to f_ffree */
    uint32_t type;     /* statfs's */
    uint16_t name_max;
    uint8_t is_mount_point, no_xattrs_errno;
};

/* At the start of the first page's bytes. */
struct stored_header {
    struct stored_source source;
    uint64_t number;
    int64_t trusted_since_ns; /* on the wall clock */
    uint64_t mount;           /* differs from one mount to the next */
    uint32_t links_salt;
    uint8_t is_complete, folds_case, letter_case, unused;
};

struct stored_entry {
    uint64_t inode, size;
    int64_t atime_ns, mtime_ns, ctime_ns, birth_ns;
    uint32_t uid, gid, blocks, block_size;
    uint16_t mode, links, target_len, xattrs_len;
    uint8_t flags, name_len, is_unlisted, unused[5];
    char name[]; /* as in struct entry */
};

_Static_assert(sizeof(struct stored_page) == PAGE_BYTES, "");
_Static_assert(sizeof(struct stored_header) == 104, "");
_Static_assert(sizeof(struct stored_entry) == 80, "");

/* Returns false if the page is full. Without ENTRY_ATTRS in flags, the extras are left out. */
bool stored_append(struct stored_page *page, const struct entry *entry, unsigned flags,
                   uint32_t block_size);

/* These two take any bytes. They return NULL at the end, and for what no writer would store. */
const struct stored_header *stored_header_of(const struct stored_page *page);
const struct stored_entry *stored_next(const struct stored_page *page, size_t *offset);

/* The entry has room for the extras. */
void stored_unpack(const struct stored_entry *stored, struct entry *entry);
