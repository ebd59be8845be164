#include "policy/ghosts.h"

#define BUCKET_SLOTS 8
#define BUCKET_BYTES (BUCKET_SLOTS * sizeof(struct ghost))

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

void ghosts_resize(struct ghosts *ghosts, uint32_t frames)
{
    uint32_t allowed = buckets_for(frames);

    if (ghosts->bucket_count <= allowed && ghosts->bucket_count > allowed / 2)
        return;
    /* A budget that is shrinking in steps should not forget at every step. */
    ghosts->bucket_count = ghosts->bucket_count > allowed ? allowed - allowed / 4 : allowed;
    /* It has no huge pages, or its first few ghosts would wait for all of its memory. */
    region_release(&ghosts->region, 0, ghosts->region.reserved_bytes);
}

static struct ghost *bucket_of(const struct ghosts *ghosts, uint64_t key)
{
    size_t bucket = ((key >> 32) * ghosts->bucket_count) >> 32;

    return (struct ghost *)(void *)(ghosts->region.base + bucket * BUCKET_BYTES);
}

/* Not inline: GCC drops the calls of a function that it sees do nothing but this. */
void ghosts_prefetch(const struct ghosts *ghosts, uint64_t key)
{
    __builtin_prefetch(bucket_of(ghosts, key));
}

static unsigned tag_of(uint64_t key)
{
    return (unsigned)max_u64(1, key & 0x7fff);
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
    for (int i = 0; i < LONG_LIVED_SLOT && ghost.tag; i++) {
        struct ghost older = slots[i];
        slots[i] = ghost;
        ghost = older;
    }
}

bool ghosts_take(struct ghosts *ghosts, uint64_t key, struct ghost *ghost)
{
    struct ghost *slots = bucket_of(ghosts, key);

    for (int i = 0; i < BUCKET_SLOTS; i++) {
        if (slots[i].tag == tag_of(key)) {
            *ghost = slots[i];
            slots[i].tag = 0;
            return true;
        }
    }
    return false;
}
