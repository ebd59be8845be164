#include "tier/space.h"

#include <stdlib.h>
#include <string.h>

static uint32_t longest_run(uint32_t used)
{
    uint32_t length = 0;

    if (!used)
        return TIER_BLOCK_PAGES;
    for (uint32_t runs = ~used; runs; runs &= runs >> 1)
        length++;
    return length;
}

static uint32_t bits_of(uint32_t slot, uint32_t count)
{
    return (uint32_t)((UINT64_C(1) << count) - 1) << slot % TIER_BLOCK_PAGES;
}

static uint32_t group_of(uint32_t slot)
{
    return slot / TIER_BLOCK_PAGES + 1;
}

static void enlist(struct space *space, uint32_t id)
{
    struct space_group *group = &space->groups[id];
    uint32_t *first = &space->by_longest_run[longest_run(group->used)];

    group->prev = 0;
    group->next = *first;
    space->groups[*first].prev = id;
    *first = id;
}

static void set_used(struct space *space, uint32_t id, uint32_t used)
{
    struct space_group *group = &space->groups[id];

    if (group->prev)
        space->groups[group->prev].next = group->next;
    else
        space->by_longest_run[longest_run(group->used)] = group->next;
    space->groups[group->next].prev = group->prev;
    group->used = used;
    enlist(space, id);
}

int space_resize(struct space *space, uint32_t slots)
{
    struct space_group *groups = reallocarray(space->groups, group_of(slots), sizeof *groups);

    if (!groups && slots > space->slots)
        return -ENOMEM;
    space->groups = groups ?: space->groups;
    memset(space->by_longest_run, 0, sizeof space->by_longest_run);
    /* Backwards, so that a new tier fills in order. */
    for (uint32_t id = group_of(slots) - 1; id > 0; id--) {
        if (id >= group_of(space->slots))
            space->groups[id].used = 0;
        enlist(space, id);
    }
    space->free_slots += slots - space->slots;
    space->slots = slots;
    return 0;
}

void space_destroy(struct space *space)
{
    free(space->groups);
}

uint32_t space_take(struct space *space, uint32_t *count)
{
    uint32_t run = *count;

    while (run < TIER_BLOCK_PAGES && !space->by_longest_run[run])
        run++;
    while (!space->by_longest_run[run])
        run--;
    *count = (uint32_t)min_u64(*count, run);

    uint32_t slot = (space->by_longest_run[run] - 1) * TIER_BLOCK_PAGES;
    while (!space_claim(space, slot, *count))
        slot++;
    return slot;
}

bool space_claim(struct space *space, uint32_t slot, uint32_t count)
{
    if (slot >= space->slots || count == 0 || slot % TIER_BLOCK_PAGES + count > TIER_BLOCK_PAGES)
        return false;
    uint32_t used = space->groups[group_of(slot)].used;
    if (used & bits_of(slot, count))
        return false;
    set_used(space, group_of(slot), used | bits_of(slot, count));
    space->free_slots -= count;
    return true;
}

void space_put(struct space *space, uint32_t slot, uint32_t count)
{
    set_used(space, group_of(slot), space->groups[group_of(slot)].used & ~bits_of(slot, count));
    space->free_slots += count;
}
