/* The tier's index: whatever its entries say, no two extents share a slot or a page of a file. */
#include "fuzz.h"

#include "tier/extents.h"

#define SLOTS (8 * TIER_BLOCK_PAGES)
#define PAGES 4

static void check(const struct extents *extents)
{
    struct tier_entry entries[ENTRIES_PER_PAGE];
    bool is_used[SLOTS] = {0};
    uint32_t used = 0;

    for (uint32_t page = 0; page < extents->capacity / ENTRIES_PER_PAGE; page++) {
        extents_save_page(extents, page, entries);
        for (uint32_t i = 0; i < ENTRIES_PER_PAGE; i++) {
            const struct tier_entry *entry = &entries[i];
            for (uint32_t n = 0; n < entry->pages; n++, used++) {
                assert(entry->slot + n < extents->space.slots && !is_used[entry->slot + n]);
                is_used[entry->slot + n] = true;
                assert(extents_from(extents, entry->key, entry->first + n) ==
                       &extents->all[page * ENTRIES_PER_PAGE + i + 1]);
            }
        }
    }
    assert(used + extents->space.free_slots == extents->space.slots);
    assert(used == policy_queued(&extents->policy) + extents->kept_listing_pages);
}

static void check_header(const uint8_t *data, size_t size)
{
    static struct tier_prefix prefix;
    static struct tier_header sound;

    if (!sound.version) {
        format_new_prefix(&prefix, "/source", 1);
        sound = prefix.header;
    }
    prefix.header = sound;
    memcpy(&prefix.header, data, min_u64(size, sizeof sound));
    assert((format_check_header(&prefix.header, "/source") == HEADER_SOUND) ==
           (memcmp(&prefix.header, &sound, sizeof sound) == 0));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct tier_entry entries[PAGES][ENTRIES_PER_PAGE];
    struct extents extents;

    check_header(data, size);
    memset(entries, 0, sizeof entries);
    memcpy(entries, data, min_u64(size, sizeof entries));
    assert(extents_init(&extents, PAGES * ENTRIES_PER_PAGE) == 0);
    assert(extents_resize(&extents, SLOTS, PAGES * ENTRIES_PER_PAGE) == 0);
    for (int page = 0; page < PAGES; page++)
        extents_load_page(&extents, entries[page]);
    check(&extents);
    assert(extents_resize(&extents, SLOTS / 2, ENTRIES_PER_PAGE) == 0);
    check(&extents);
    while (extents_evict(&extents, 1))
        ;
    assert(extents.count == extents.kept_listings &&
           extents.space.free_slots + extents.listing_pages == SLOTS / 2);
    extents_destroy(&extents);
    return 0;
}
