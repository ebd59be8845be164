/*
 * A directory's entries, packed in blocks in the order of their names' hashes. A hash is therefore
 * a position that survives insertions, removals and a reload. Any change may move every entry.
 */
#pragma once

#include <sys/stat.h>

#include "cache/heap.h"
#include "util/treap.h"

#define ENTRY_MAX_EXTRA_BYTES 640

enum entry_flag {
    ENTRY_ABSENT = 1,     /* the name does not exist */
    ENTRY_UNVERIFIED = 2, /* it may or may not */
    ENTRY_ATTRS = 4,      /* without it, only the inode and the type are known */
    ENTRY_TARGET = 8,
    ENTRY_XATTRS = 16,
    ENTRY_FETCHED = 32, /* a walk has asked for its attributes, whether or not they could be kept */
    ENTRY_NO_XATTRS = 64, /* its file system supports none */
};

struct __attribute__((packed, aligned(4))) entry {
    uint64_t hash;
    uint64_t inode;
    uint64_t size; /* or a device's number */
    int64_t atime_ns, mtime_ns, ctime_ns, birth_ns;
    uint32_t uid, gid;
    uint32_t blocks;
    uint32_t sampled_at; /* on the tree's clock of changes */
    uint16_t mode, links;
    uint16_t target_len, xattrs_len;
    uint16_t volume : 15;
    uint16_t is_unlisted : 1; /* the source knows this spelling, but may list another */
    uint8_t flags, name_len;
    char name[]; /* not terminated; the link target and the extended attributes follow */
};

struct entry_key {
    uint64_t hash;
    const char *name;
    uint8_t len;
};

struct entries {
    struct treap *blocks; /* by the lowest hash that they may hold */
    size_t bytes;
};

struct entry_cursor {
    const struct entries *entries;
    struct entry_block *block;
    size_t offset;
};

struct entry *entries_find(const struct entries *entries, const struct entry_key *key);

/* Finds the entry, or adds a UNVERIFIED one. NULL if the heap is full. */
struct entry *entries_add(struct entries *entries, struct heap *heap, const struct entry_key *key);

/* Makes room for other extras in an entry that exists. They begin with the bytes of the old. */
struct entry *entries_resize(struct entries *entries, struct heap *heap,
                             const struct entry_key *key, uint16_t target_len, uint16_t xattrs_len);

void entries_remove(struct entries *entries, struct heap *heap, struct entry *entry);

/* Removes the entries with the highest hashes, and returns the hash from which none is left. */
uint64_t entries_drop_last_block(struct entries *entries, struct heap *heap);

void entries_clear(struct entries *entries, struct heap *heap);

/* Fills the blocks, which insertion leaves a third empty, and drops ABSENT entries. */
void entries_repack(struct entries *entries, struct heap *heap);

/* The first entry from a hash on, and each later one; NULL at the end. */
struct entry *entries_seek(const struct entries *entries, uint64_t hash,
                           struct entry_cursor *cursor);
struct entry *entries_next(struct entry_cursor *cursor);

/* Packing leaves out the device and the block size. It fails if something does not fit. */
bool entry_pack(struct entry *entry, const struct stat *st);
void entry_unpack(const struct entry *entry, struct stat *st);
