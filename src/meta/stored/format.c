#include "meta/stored/format.h"

#include <string.h>

#include "io/system.h"

#define EXTRAS (ENTRY_TARGET | ENTRY_XATTRS | ENTRY_NO_XATTRS)

/* They are stored as they are, so the manual has their values. */
_Static_assert(CASE_BY_DIRECTORY == 0 && CASE_UNKNOWN == 1 && CASE_MATTERS == 2 &&
                   CASE_IGNORED == 3,
               "");
_Static_assert(ENTRY_ABSENT == 1 && ENTRY_UNVERIFIED == 2 && ENTRY_ATTRS == 4 &&
                   ENTRY_TARGET == 8 && ENTRY_XATTRS == 16 && ENTRY_NO_XATTRS == 64,
               "");

static size_t extra_bytes(const struct stored_entry *stored)
{
    return (size_t)stored->target_len + stored->xattrs_len;
}

static size_t size_of(const struct stored_entry *stored)
{
    return round_up(sizeof *stored + stored->name_len + extra_bytes(stored),
                    _Alignof(struct stored_entry));
}

bool stored_append(struct stored_page *page, const struct entry *entry, unsigned flags,
                   uint32_t block_size)
{
    bool has_extras = (flags & ENTRY_ATTRS) && (flags & EXTRAS);
    struct stored_entry stored = {
        .inode = entry->inode,
        .size = entry->size,
        .atime_ns = entry->atime_ns,
        .mtime_ns = entry->mtime_ns,
        .ctime_ns = entry->ctime_ns,
        .birth_ns = entry->birth_ns,
        .uid = entry->uid,
        .gid = entry->gid,
        .blocks = entry->blocks,
        .block_size = block_size,
        .mode = entry->mode,
        .links = entry->links,
        .target_len = has_extras ? entry->target_len : 0,
        .xattrs_len = has_extras ? entry->xattrs_len : 0,
        .flags = (uint8_t)(flags & (flags & ENTRY_ATTRS ? ENTRY_ATTRS | EXTRAS
                                                        : ENTRY_ABSENT | ENTRY_UNVERIFIED)),
        .name_len = entry->name_len,
        .is_unlisted = entry->is_unlisted,
    };

    if (page->used_bytes + size_of(&stored) > sizeof page->bytes)
        return false;
    memcpy(mempcpy(page->bytes + page->used_bytes, &stored, sizeof stored), entry->name,
           stored.name_len + extra_bytes(&stored));
    page->used_bytes = (uint16_t)(page->used_bytes + size_of(&stored));
    return true;
}

const struct stored_header *stored_header_of(const struct stored_page *page)
{
    const struct stored_header *header = (const void *)page->bytes;

    return page->used_bytes >= sizeof *header && header->letter_case <= CASE_IGNORED ? header
                                                                                     : NULL;
}

static bool has_sound_name(const struct stored_entry *stored)
{
    size_t len = stored->name_len;

    if (len == 1 && *stored->name == '.')
        return !(stored->flags & ENTRY_ATTRS) || S_ISDIR(stored->mode);
    return len && !memchr(stored->name, '/', len) && !memchr(stored->name, '\0', len) &&
           (len != 2 || memcmp(stored->name, "..", len) != 0);
}

static bool has_sound_flags(const struct stored_entry *stored)
{
    if (stored->flags & ENTRY_ATTRS)
        return !(stored->flags & ~(ENTRY_ATTRS | EXTRAS));
    return stored->flags <= ENTRY_UNVERIFIED && extra_bytes(stored) == 0;
}

/* They are packed as directory/extras.c says. */
static bool has_sound_xattrs(const struct stored_entry *stored)
{
    const char *at = stored->name + stored->name_len + stored->target_len;

    for (size_t rest = stored->xattrs_len; rest;) {
        size_t head = strnlen(at, rest) + 1 + sizeof(uint16_t);
        uint16_t len;
        if (head > rest)
            return false;
        memcpy(&len, at + head - sizeof len, sizeof len);
        if (len > rest - head)
            return false;
        at += head + len;
        rest -= head + len;
    }
    return true;
}

const struct stored_entry *stored_next(const struct stored_page *page, size_t *offset)
{
    size_t rest = excess(min_u64(page->used_bytes, sizeof page->bytes), *offset);
    const struct stored_entry *stored = (const void *)(page->bytes + *offset);

    if (rest < sizeof *stored || rest < size_of(stored) ||
        extra_bytes(stored) > ENTRY_MAX_EXTRA_BYTES || !has_sound_name(stored) ||
        !has_sound_flags(stored) || !has_sound_xattrs(stored))
        return NULL;
    *offset += size_of(stored);
    return stored;
}

void stored_unpack(const struct stored_entry *stored, struct entry *entry)
{
    entry->inode = stored->inode;
    entry->size = stored->size;
    entry->atime_ns = stored->atime_ns;
    entry->mtime_ns = stored->mtime_ns;
    entry->ctime_ns = stored->ctime_ns;
    entry->birth_ns = stored->birth_ns;
    entry->uid = stored->uid;
    entry->gid = stored->gid;
    entry->blocks = stored->blocks;
    entry->mode = stored->mode;
    entry->links = stored->links;
    entry->is_unlisted = stored->is_unlisted != 0;
    entry->flags = (uint8_t)(stored->flags | (stored->flags & ENTRY_ATTRS ? ENTRY_FETCHED : 0));
    memcpy(entry->name + entry->name_len, stored->name + stored->name_len, extra_bytes(stored));
}
