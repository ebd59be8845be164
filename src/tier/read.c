/* Reading from the tier. */
#include <string.h>

#include "tier/state.h"

uint64_t tier_next_held(struct tier_name *name, struct page_range range)
{
    for (const struct extent *extent;
         range.first < range.end && (extent = name_extent_from(name, range.first));
         range.first = extent_pages(extent).end)
        if (extent->state == EXTENT_STORED)
            return clamp_u64(extent_pages(extent).first, range.first, range.end);
    return range.end;
}

uint64_t tier_next_missing(struct tier_name *name, struct page_range range)
{
    for (const struct extent *extent; range.first < range.end &&
                                      (extent = name_extent_from(name, range.first)) &&
                                      extent_pages(extent).first <= range.first;)
        range.first = extent_pages(extent).end;
    return min_u64(range.first, range.end);
}

static bool continues(const struct tier_read *read, const struct extent *extent, uint32_t max_pages)
{
    uint64_t pages = read->pages.end - read->pages.first;

    return extent && extent->state == EXTENT_STORED && read->count < TIER_READ_EXTENTS &&
           extent_pages(extent).first == read->pages.end && extent->slot == read->slot + pages &&
           pages + extent->pages <= max_pages;
}

bool tier_plan_read(struct tier_name *name, struct page_range range, uint32_t max_pages,
                    struct tier_read *read)
{
    const struct extent *extent = name_extent_from(name, range.first);
    if (!extent || extent_pages(extent).first > range.first)
        return false;

    read->pages.first = read->pages.end = extent_pages(extent).first;
    read->slot = extent->slot;
    read->count = 0;
    while (read->pages.end < range.end && continues(read, extent, max_pages)) {
        read->extents[read->count++] = (struct tier_read_extent){
            extent->checksum, extent_id(&name->tier->extents, extent), extent->pages};
        read->pages.end += extent->pages;
        extent = name_extent_from(name, read->pages.end);
    }
    return read->count > 0;
}

struct transfer tier_transfer(const struct tier_name *name, const struct tier_read *read,
                              struct iovec *iov)
{
    return tier_file_transfer(name->tier, &name->tier->data, iov, read->slot,
                              read->pages.end - read->pages.first);
}

void tier_check_read(const struct tier_name *name, struct tier_read *read, const uint32_t *frames)
{
    const struct arena *arena = &name->tier->cache->arena;
    uint64_t number = read->pages.first;

    for (uint32_t i = 0; i < read->count; i++) {
        uint64_t checksum = 0;
        for (uint64_t end = number + read->extents[i].pages; number < end; number++)
            checksum =
                format_add_page(checksum, name->version, number, frame_bytes(arena, *frames++));
        read->extents[i].is_sound = checksum == read->extents[i].checksum;
    }
}

/* NULL if it has been evicted since, in which case its slots may have passed on. */
static struct extent *if_still_stored(struct extents *extents, const struct tier_read_extent *part)
{
    struct extent *extent = &extents->all[part->id];

    if (part->id > extents->highest || extent->state != EXTENT_STORED)
        return NULL;
    return extent->checksum == part->checksum ? extent : NULL;
}

static void drop_bad(struct tier *tier, struct extent *extent, int error)
{
    extents_drop(&tier->extents, extent);
    record_soon(tier);
    cache_count(tier->cache, TIER_BAD_BLOCKS, 1);
    if (error && error != -ENODATA)
        tier_warn(tier, TROUBLE_READ, "cannot be read: %s", strerror(-error));
    else
        tier_warn(tier, TROUBLE_DAMAGE, "has damaged blocks, which are read from the source again");
}

bool tier_end_read(struct tier_name *name, const struct tier_read *read, int error)
{
    struct tier *tier = name->tier;
    bool is_sound = true;

    for (const struct tier_read_extent *part = read->extents; part < read->extents + read->count;
         part++) {
        struct extent *extent = if_still_stored(&tier->extents, part);
        bool is_bad = error || !part->is_sound;
        is_sound &= !is_bad;
        if (extent && is_bad)
            drop_bad(tier, extent, error);
        else if (extent)
            policy_touch(&tier->extents.policy, &extent->policy);
    }
    return is_sound;
}
