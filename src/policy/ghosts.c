#include "policy/ghosts.h"

#define BUCKET_SLOTS 8
#define BUCKET_BYTES (BUCKET_SLOTS * sizeof(struct ghost))
#define PART_BYTES MIB

/* One ghost in so many goes to the last slot, where it outlasts loops that the others cannot see.
 */
#define LONG_LIVED_ONE_IN 64
#define LONG_LIVED_SLOT (BUCKET_SLOTS - 1)

static uint32_t buckets_for(uint32_t frames)
{
    return (uint32_t)max_u64(1, (uint64_t)frames * GHOST_BYTES_PER_FRAME / BUCKET_BYTES);
}

int ghosts_init(struct ghosts *ghosts, uint32_t max_frames)
{
    *ghosts = (struct ghosts){0};
    return region_reserve(&ghosts->region, buckets_for(max_frames) * BUCKET_BYTES);
}

void ghosts_destroy(struct ghosts *ghosts)
{
    region_free(&ghosts->region);
}

static bool fits(const struct ghosts *ghosts, uint32_t frames)
{
    uint32_t allowed = buckets_for(frames);

    return ghosts->bucket_count <= allowed && ghosts->bucket_count > allowed / 2;
}

bool ghosts_forget_part(struct ghosts *ghosts, uint32_t frames, uint32_t part)
{
    size_t offset = (size_t)part * PART_BYTES;

    if (fits(ghosts, frames) || offset + PART_BYTES > ghosts->bucket_count * BUCKET_BYTES)
        return false;
    region_release(&ghosts->region, offset, PART_BYTES);
    return true;
}

void ghosts_resize(struct ghosts *ghosts, uint32_t frames)
{
    uint32_t allowed = buckets_for(frames);

    if (fits(ghosts, frames))
        return;
    /* A budget that is shrinking in steps should not forget at every step. */
    ghosts->bucket_count = ghosts->bucket_count > allowed ? allowed - allowed / 4 : allowed;
    /* It has no huge pages, or its first few ghosts would wait for all of its memory. */
    region_release(&ghosts->region, 0, ghosts->region.reserved_bytes);
}

static struct ghost *bucket_of(const struct ghosts *ghosts, uint64_t key)
{
    size_t bucket = (((key >> 32) * ghosts->bucket_count) >> 32) + key % GHOST_STRETCH_KEYS;

    if (unlikely(bucket >= ghosts->bucket_count))
        bucket %= ghosts->bucket_count;
    return (struct ghost *)(void *)(ghosts->region.base + bucket * BUCKET_BYTES);
}

/* By a product, or two stretches that are confused at one page would be at all the others. */
static unsigned tag_of(uint64_t key)
{
    uint64_t place = key % GHOST_STRETCH_KEYS;

    return (unsigned)max_u64(1, key / GHOST_STRETCH_KEYS * (2 * place + 1) & 0x7fff);
}

static inline struct ghost *find(const struct ghosts *ghosts, uint64_t key)
{
    struct ghost *slots = bucket_of(ghosts, key);
    unsigned tag = tag_of(key);

#pragma GCC unroll 8
    for (int i = 0; i < BUCKET_SLOTS; i++)
        if (slots[i].tag == tag)
            return &slots[i];
    return NULL;
}

void ghosts_add(struct ghosts *ghosts, uint64_t key, struct ghost ghost)
{
    struct ghost *slots = bucket_of(ghosts, key);

    ghost.tag = tag_of(key) & 0x7fffU;
    if (++ghosts->added % LONG_LIVED_ONE_IN == 0) {
        slots[LONG_LIVED_SLOT] = ghost;
        return;
    }
    /* The others move up, as far as the first empty slot. */
#pragma GCC unroll 8
    for (int i = 0; i < LONG_LIVED_SLOT; i++) {
        struct ghost older = slots[i];
        slots[i] = ghost;
        if (!older.tag)
            break;
        ghost = older;
    }
}

bool ghosts_take(struct ghosts *ghosts, uint64_t key, struct ghost *ghost)
{
    struct ghost *slot = find(ghosts, key);

    if (!slot)
        return false;
    *ghost = *slot;
    slot->tag = 0;
    return true;
}

uint32_t ghosts_count_absent(const struct ghosts *ghosts, uint64_t key, uint32_t most)
{
    uint32_t count = 0;

    while (count < most && !find(ghosts, key + count))
        count++;
    return count;
}
