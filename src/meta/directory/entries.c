#include "meta/directory/entries.h"

#include <string.h>

#include "io/system.h"

#define MAX_BLOCK_BYTES 2048

struct entry_block {
    struct treap node;
    uint32_t used, capacity; /* bytes after this header */
    char bytes[];
};

_Static_assert(2 * (sizeof(struct entry) + 256 + ENTRY_MAX_EXTRA_BYTES) <=
                   MAX_BLOCK_BYTES - sizeof(struct entry_block),
               "a block that is too full has two entries, so it can be split");

static size_t size_for(size_t variable_bytes)
{
    return round_up(sizeof(struct entry) + variable_bytes, _Alignof(struct entry));
}

static size_t size_of(const struct entry *entry)
{
    return size_for((size_t)entry->name_len + entry->target_len + entry->xattrs_len);
}

static struct entry *entry_at(struct entry_block *block, size_t offset)
{
    return (struct entry *)(void *)(block->bytes + offset);
}

/* ---- Blocks ---- */

static struct entry_block *block_for(const struct entries *entries, uint64_t hash)
{
    return (struct entry_block *)treap_floor(entries->blocks, hash);
}

static struct entry_block *block_after(const struct entries *entries,
                                       const struct entry_block *block)
{
    return (struct entry_block *)treap_ceiling(entries->blocks, block->node.key + 1);
}

static struct entry_block *new_block(struct entries *entries, struct heap *heap, size_t capacity)
{
    size_t size = heap_usable_size(min_u64(sizeof(struct entry_block) + capacity, MAX_BLOCK_BYTES));
    struct entry_block *block = heap_alloc(heap, size);

    if (block) {
        block->capacity = (uint32_t)(size - sizeof *block);
        entries->bytes += size;
    }
    return block;
}

static void delete_block(struct entries *entries, struct heap *heap, struct entry_block *block)
{
    treap_remove(&entries->blocks, &block->node);
    entries->bytes -= sizeof *block + block->capacity;
    heap_free(heap, block, sizeof *block + block->capacity);
}

/* Moves the entries from offset on into a new block. From offset 0, that replaces the old one. */
static bool move_tail(struct entries *entries, struct heap *heap, struct entry_block *old,
                      size_t offset, size_t capacity)
{
    struct entry_block *block = new_block(entries, heap, capacity);
    if (!block)
        return false;

    block->node.key = offset ? entry_at(old, offset)->hash : old->node.key;
    block->used = old->used - (uint32_t)offset;
    memcpy(block->bytes, old->bytes + offset, block->used);
    old->used = (uint32_t)offset;
    if (offset == 0)
        delete_block(entries, heap, old);
    treap_insert(&entries->blocks, &block->node);
    return true;
}

/* Returns a place near the middle that does not part equal hashes, or 0. */
static size_t split_point(struct entry_block *block)
{
    size_t best = 0;

    for (size_t offset = 0, next; best < block->used / 2; offset = next) {
        next = offset + size_of(entry_at(block, offset));
        if (next == block->used)
            break;
        if (entry_at(block, next)->hash != entry_at(block, offset)->hash)
            best = next;
    }
    return best;
}

/* Returns the block for a hash, once that has so many bytes free; or NULL. */
static struct entry_block *make_room(struct entries *entries, struct heap *heap, uint64_t hash,
                                     size_t bytes)
{
    struct entry_block *block = block_for(entries, hash);

    if (!block && (block = new_block(entries, heap, bytes)))
        treap_insert(&entries->blocks, &block->node);
    for (; block && block->used + bytes > block->capacity; block = block_for(entries, hash)) {
        bool can_grow = sizeof *block + block->capacity < MAX_BLOCK_BYTES;
        size_t offset = can_grow ? 0 : split_point(block);
        if ((!can_grow && !offset) ||
            !move_tail(entries, heap, block, offset, 2 * (size_t)block->capacity + bytes))
            return NULL;
    }
    return block;
}

/* Changes the length of the bytes at offset. */
static void splice_bytes(struct entry_block *block, size_t offset, size_t old_len, size_t new_len)
{
    memmove(block->bytes + offset + new_len, block->bytes + offset + old_len,
            block->used - offset - old_len);
    block->used = (uint32_t)(block->used - old_len + new_len);
}

static size_t offset_for(struct entry_block *block, uint64_t hash)
{
    size_t offset = 0;

    while (offset < block->used && entry_at(block, offset)->hash < hash)
        offset += size_of(entry_at(block, offset));
    return offset;
}

/* ---- Entries ---- */

struct entry *entries_find(const struct entries *entries, const struct entry_key *key)
{
    struct entry_block *block = block_for(entries, key->hash);

    for (size_t offset = block ? offset_for(block, key->hash) : 0; block && offset < block->used;) {
        struct entry *entry = entry_at(block, offset);
        if (entry->hash != key->hash)
            break;
        if (entry->name_len == key->len && memcmp(entry->name, key->name, key->len) == 0)
            return entry;
        offset += size_of(entry);
    }
    return NULL;
}

struct entry *entries_add(struct entries *entries, struct heap *heap, const struct entry_key *key)
{
    struct entry *entry = entries_find(entries, key);
    struct entry_block *block =
        entry ? NULL : make_room(entries, heap, key->hash, size_for(key->len));
    if (!block)
        return entry;

    size_t offset = offset_for(block, key->hash);
    splice_bytes(block, offset, 0, size_for(key->len));
    entry = entry_at(block, offset);
    *entry = (struct entry){.hash = key->hash, .flags = ENTRY_UNVERIFIED, .name_len = key->len};
    memcpy(entry->name, key->name, key->len);
    return entry;
}

struct entry *entries_resize(struct entries *entries, struct heap *heap,
                             const struct entry_key *key, uint16_t target_len, uint16_t xattrs_len)
{
    size_t old_size = size_of(entries_find(entries, key));
    size_t size = size_for((size_t)key->len + target_len + xattrs_len);
    struct entry_block *block = make_room(entries, heap, key->hash, excess(size, old_size));
    if (!block)
        return NULL;

    struct entry *entry = entries_find(entries, key);
    splice_bytes(block, (size_t)((char *)entry - block->bytes), old_size, size);
    entry->target_len = target_len;
    entry->xattrs_len = xattrs_len;
    return entry;
}

void entries_remove(struct entries *entries, struct heap *heap, struct entry *entry)
{
    struct entry_block *block = block_for(entries, entry->hash);

    splice_bytes(block, (size_t)((char *)entry - block->bytes), size_of(entry), 0);
    if (block->used == 0 && block->node.key != 0)
        delete_block(entries, heap, block);
}

uint64_t entries_drop_last_block(struct entries *entries, struct heap *heap)
{
    struct entry_block *block = block_for(entries, UINT64_MAX);
    uint64_t key = block ? block->node.key : 0;

    if (block)
        delete_block(entries, heap, block);
    return key;
}

void entries_clear(struct entries *entries, struct heap *heap)
{
    while (entries->blocks)
        delete_block(entries, heap, (struct entry_block *)entries->blocks);
}

static void drop_absent(struct entry_block *block)
{
    for (size_t offset = 0; offset < block->used;) {
        const struct entry *entry = entry_at(block, offset);
        if (entry->flags & ENTRY_ABSENT)
            splice_bytes(block, offset, size_of(entry), 0);
        else
            offset += size_of(entry);
    }
}

/* Moves as many of next's entries as fit to the end of block. */
static void pull_entries(struct entry_block *block, struct entry_block *next)
{
    size_t taken = 0;

    for (size_t end = 0; end < next->used;) {
        uint64_t hash = entry_at(next, end)->hash;
        end += size_of(entry_at(next, end));
        if (block->used + end > block->capacity)
            break;
        if (end == next->used || entry_at(next, end)->hash != hash)
            taken = end;
    }
    memcpy(block->bytes + block->used, next->bytes, taken);
    block->used += (uint32_t)taken;
    splice_bytes(next, 0, taken, 0);
}

void entries_repack(struct entries *entries, struct heap *heap)
{
    struct entry_block *block = block_for(entries, 0);
    if (!block)
        return;

    drop_absent(block);
    for (struct entry_block *next; (next = block_after(entries, block));) {
        drop_absent(next);
        pull_entries(block, next);
        if (next->used == 0) {
            delete_block(entries, heap, next);
            continue;
        }
        treap_remove(&entries->blocks, &next->node);
        next->node.key = entry_at(next, 0)->hash;
        treap_insert(&entries->blocks, &next->node);
        block = next;
    }
    if (heap_usable_size(sizeof *block + block->used) < sizeof *block + block->capacity)
        move_tail(entries, heap, block, 0, block->used);
}

static struct entry *entry_at_cursor(struct entry_cursor *cursor)
{
    for (; cursor->block && cursor->offset == cursor->block->used; cursor->offset = 0)
        cursor->block = block_after(cursor->entries, cursor->block);
    return cursor->block ? entry_at(cursor->block, cursor->offset) : NULL;
}

struct entry *entries_seek(const struct entries *entries, uint64_t hash,
                           struct entry_cursor *cursor)
{
    struct entry_block *block = block_for(entries, hash);

    *cursor = (struct entry_cursor){entries, block, block ? offset_for(block, hash) : 0};
    return entry_at_cursor(cursor);
}

struct entry *entries_next(struct entry_cursor *cursor)
{
    cursor->offset += size_of(entry_at(cursor->block, cursor->offset));
    return entry_at_cursor(cursor);
}

/* ---- Attributes ---- */

static bool is_device(mode_t mode)
{
    return S_ISCHR(mode) || S_ISBLK(mode);
}

static int64_t pack_time(struct timespec time, bool *fits)
{
    int64_t ns = 0;

    *fits &= !__builtin_mul_overflow(time.tv_sec, NS_PER_S, &ns) &&
             !__builtin_add_overflow(ns, time.tv_nsec, &ns);
    return ns;
}

static struct timespec unpack_time(int64_t ns)
{
    const int64_t second = NS_PER_S;
    int64_t rest = ns % second;

    return (struct timespec){ns / second - (rest < 0), rest < 0 ? rest + second : rest};
}

bool entry_pack(struct entry *entry, const struct stat *st)
{
    bool fits = st->st_blocks <= UINT32_MAX && st->st_nlink <= UINT16_MAX;

    entry->inode = st->st_ino;
    entry->size = is_device(st->st_mode) ? st->st_rdev : (uint64_t)st->st_size;
    entry->atime_ns = pack_time(st->st_atim, &fits);
    entry->mtime_ns = pack_time(st->st_mtim, &fits);
    entry->ctime_ns = pack_time(st->st_ctim, &fits);
    entry->uid = st->st_uid;
    entry->gid = st->st_gid;
    entry->blocks = (uint32_t)st->st_blocks;
    entry->mode = (uint16_t)st->st_mode;
    entry->links = (uint16_t)st->st_nlink;
    return fits;
}

void entry_unpack(const struct entry *entry, struct stat *st)
{
    st->st_ino = entry->inode;
    st->st_mode = entry->mode;
    st->st_nlink = entry->links;
    st->st_uid = entry->uid;
    st->st_gid = entry->gid;
    st->st_rdev = is_device(entry->mode) ? entry->size : 0;
    st->st_size = is_device(entry->mode) ? 0 : (off_t)entry->size;
    st->st_blocks = entry->blocks;
    st->st_atim = unpack_time(entry->atime_ns);
    st->st_mtim = unpack_time(entry->mtime_ns);
    st->st_ctim = unpack_time(entry->ctime_ns);
}
