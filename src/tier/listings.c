/* Listings. Each is stored like a file at its directory's path, and is replaced as a whole. */
#include <string.h>

#include "tier/state.h"

struct tier_name *tier_name_listing(struct tier *tier, const char *path)
{
    return name_new(tier, TIER_LISTING, path, format_listing_version(tier->prefix, path));
}

uint64_t tier_name_version(const struct tier_name *name)
{
    return name->version;
}

static bool is_valid(const struct tier_name *name)
{
    return !name->is_void &&
           name->version == format_listing_version(name->tier->prefix, name->path);
}

static bool is_on_its_way(struct tier_name *name, uint64_t page)
{
    const struct extent *extent = name_extent_from(name, page);

    return extent && extent->state == EXTENT_FILLING;
}

uint32_t tier_read_listing(struct tier_name *name, uint64_t page, char *bytes)
{
    struct tier *tier = name->tier;
    struct tier_read read;

    if (is_valid(name) && is_on_its_way(name, page))
        fill_await(tier, tier_now_ns(tier) + TIER_PATIENCE_NS);
    if (!is_valid(name) ||
        !tier_plan_read(name, (struct page_range){page, END_OF_PAGES}, TIER_BLOCK_PAGES, &read) ||
        read.pages.first != page)
        return 0;

    uint32_t count = (uint32_t)(read.pages.end - page);
    int error = tier_file_read(tier, &tier->data, bytes,
                               (struct page_range){read.slot, (uint64_t)read.slot + count});
    for (uint32_t i = 0; i < read.count && !error; i++) {
        struct tier_read_extent *part = &read.extents[i];
        part->is_sound = format_checksum(name->version, page, part->pages, bytes) == part->checksum;
        page += part->pages;
        bytes += part->pages * PAGE_BYTES;
    }
    return tier_end_read(name, &read, error) && is_valid(name) ? count : 0;
}

/* writer may be NULL. */
static void drop_listing(struct tier *tier, uint64_t key, const struct tier_name *writer)
{
    list_for_each (struct tier_name, name, &tier->names, link)
        name->is_void |= name->key == key && name != writer;
    for (struct extent *extent; (extent = extents_from(&tier->extents, key, 0));)
        extents_drop(&tier->extents, extent);
    record_soon(tier);
}

bool tier_write_listing(struct tier_name *name, struct page_range pages, const char *bytes,
                        bool may_wait)
{
    if (!fill_can_take(name->tier, pages.end - pages.first, may_wait) || !is_valid(name))
        return false;
    if (pages.first == 0)
        drop_listing(name->tier, name->key, name);
    fill_from(name, pages, bytes);
    return tier_next_missing(name, pages) == pages.end;
}

void tier_drop_listing(struct tier *tier, const char *path)
{
    drop_listing(tier, format_key(tier->prefix, path), NULL);
}

void tier_outdate_listings(struct tier *tier, const char *path)
{
    record_new_salt(tier, format_listing_salt(tier->prefix, path, strlen(path)));
}

uint32_t tier_links_salt(const struct tier *tier)
{
    return tier->prefix->salts[LINKS_SALT];
}

void tier_outdate_links(struct tier *tier)
{
    record_new_salt(tier, LINKS_SALT);
}
