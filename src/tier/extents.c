#include "tier/extents.h"

#include <stdlib.h>
#include <string.h>

#define KEPT_LISTINGS_ONE_IN 8
#define VICTIM_SAMPLES 16

_Static_assert(sizeof(struct extent) == CACHE_LINE_BYTES, "the manual has the index's size");

static uint64_t key_of(const struct extent *extent)
{
    return (uint64_t)extent->key_high << 32 | extent->node.key >> 32;
}

/* ---- Finding ---- */

static struct treap **bucket_of(const struct extents *extents, uint64_t key)
{
    return &extents->buckets[(key >> 32) * (extents->capacity / EXTENTS_PER_BUCKET) >> 32];
}

/* Files whose keys share a bucket and a low half pass for versions of one, and their tags differ.
 */
static struct extent *if_of_file(struct treap *node, uint64_t key)
{
    return node && node->key >> 32 == (uint32_t)key ? (struct extent *)node : NULL;
}

struct extent *extents_from(const struct extents *extents, uint64_t key, uint64_t page)
{
    struct treap *root = *bucket_of(extents, key);

    if (page >= TIER_MAX_PAGES)
        return NULL;
    struct extent *before = if_of_file(treap_floor(root, key << 32 | page), key);
    if (before && extent_pages(before).end > page)
        return before;
    return if_of_file(treap_ceiling(root, key << 32 | page), key);
}

/* Returns false if another has some of its pages. */
static bool add_to_tree(struct extents *extents, struct extent *extent)
{
    const struct extent *next = extents_from(extents, key_of(extent), extent_pages(extent).first);

    if (next && extent_pages(next).first < extent_pages(extent).end)
        return false;
    treap_insert(bucket_of(extents, key_of(extent)), &extent->node);
    return true;
}

/* ---- Coming and going ---- */

static void note_change(struct extents *extents, uint32_t id, unsigned drops)
{
    extents->is_page_changed[(id - 1) / ENTRIES_PER_PAGE] = extents->has_changes = true;
    extents->drops |= drops;
}

static void free_id(struct extents *extents, struct extent *extent)
{
    extent->state = EXTENT_FREE;
    extent->slot = extents->first_free;
    extents->first_free = extent_id(extents, extent);
}

static void release(struct extents *extents, struct extent *extent)
{
    space_put(&extents->space, extent->slot, extent->pages);
    free_id(extents, extent);
    extents->count--;
}

static void describe(struct extent *extent, const struct tier_entry *entry)
{
    *extent = (struct extent){
        .node.key = entry->key << 32 | entry->first,
        .checksum = entry->checksum,
        .key_high = (uint32_t)(entry->key >> 32),
        .tag = entry->tag,
        .slot = entry->slot,
        .pages = entry->pages,
        .kind = entry->kind,
        .state = EXTENT_FILLING,
    };
}

struct extent *extents_add(struct extents *extents, enum tier_kind kind, uint64_t key,
                           uint64_t version, struct page_range pages)
{
    struct extent *extent = &extents->all[extents->first_free ?: ++extents->highest];
    uint32_t count = (uint32_t)(pages.end - pages.first);
    uint32_t slot = space_take(&extents->space, &count);

    if (extents->first_free)
        extents->first_free = extent->slot;
    describe(extent, &(struct tier_entry){key, version, (uint32_t)version, (uint32_t)pages.first,
                                          slot, (uint8_t)count, (uint8_t)kind});
    treap_insert(bucket_of(extents, key), &extent->node);
    extents->count++;
    return extent;
}

/* Their hits are in RAM or in the kernel, so the policy would take them for idle. */
static void add_listing(struct extents *extents, struct extent *extent)
{
    extents->listing_pages += extent->pages;
    extent->is_kept = extents->kept_listing_pages < extents->space.slots / KEPT_LISTINGS_ONE_IN &&
                      extents->kept_listings < extents->capacity / 2;
    extents->kept_listings += extent->is_kept;
    extents->kept_listing_pages += extent->is_kept ? extent->pages : 0U;
}

static void hand_to_policy(struct extents *extents, struct extent *extent)
{
    extent->state = EXTENT_STORED;
    policy_insert_extent(&extents->policy, extent_id(extents, extent), extent->pages, POLICY_MAIN);
    policy_touch(&extents->policy, &extent->policy); /* the read that brought it */
    if (extent->kind == TIER_LISTING)
        add_listing(extents, extent);
    if (extent->is_kept)
        extents_keep(extents, extent);
}

void extents_keep(struct extents *extents, struct extent *extent)
{
    extent->is_kept = true;
    if (extent->state == EXTENT_STORED)
        policy_remove(&extents->policy, extent_id(extents, extent));
}

void extents_keep_none(struct extents *extents)
{
    for (uint32_t id = 1; id <= extents->highest; id++) {
        if (extents->all[id].kind == TIER_LISTING)
            continue;
        if (extents->all[id].is_kept && extents->all[id].state == EXTENT_STORED)
            policy_unpark(&extents->policy, id);
        extents->all[id].is_kept = false;
    }
}

void extents_store(struct extents *extents, struct extent *extent)
{
    if (extent->state == EXTENT_ABANDONED) {
        release(extents, extent);
        return;
    }
    hand_to_policy(extents, extent);
    note_change(extents, extent_id(extents, extent), 0);
}

void extents_fail(struct extents *extents, struct extent *extent)
{
    if (extent->state == EXTENT_FILLING)
        extents_drop(extents, extent);
    release(extents, extent);
}

/* It is in no tree. */
static void discard(struct extents *extents, struct extent *extent)
{
    if (extent->state == EXTENT_FILLING) {
        extent->state = EXTENT_ABANDONED;
        return;
    }
    policy_remove(&extents->policy, extent_id(extents, extent));
    note_change(extents, extent_id(extents, extent), 1U << extent->kind);
    if (extent->kind == TIER_LISTING) {
        extents->listing_pages -= extent->pages;
        extents->kept_listing_pages -= extent->is_kept ? extent->pages : 0U;
        extents->kept_listings -= extent->is_kept;
    }
    release(extents, extent);
}

void extents_drop(struct extents *extents, struct extent *extent)
{
    treap_remove(bucket_of(extents, key_of(extent)), &extent->node);
    discard(extents, extent);
}

/* ---- Eviction ---- */

static bool may_leave(const struct extents *extents, const struct extent *extent)
{
    return extent && extent->state == EXTENT_STORED && !extent->is_kept &&
           (int32_t)(load_relaxed(&extent->policy.last_use) - extents->leaving.used_by) <= 0;
}

static uint32_t idle_time(const struct extents *extents, const struct extent *extent)
{
    return load_relaxed(&extents->policy.now) - load_relaxed(&extent->policy.last_use);
}

/* The policy's hand was not made to jump from run to run, and may meet one that has just entered.
 */
static const struct extent *idlest_of_some(const struct extents *extents,
                                           const struct extent *idlest)
{
    for (uint64_t i = 0; i < VICTIM_SAMPLES && extents->highest; i++) {
        uint64_t draw = mix64((uint64_t)load_relaxed(&extents->policy.now) * VICTIM_SAMPLES + i);
        const struct extent *other = &extents->all[1 + draw % extents->highest];
        if (other->state == EXTENT_STORED && !other->is_kept &&
            (!idlest || idle_time(extents, other) > idle_time(extents, idlest)))
            idlest = other;
    }
    return idlest;
}

uint32_t extents_longest_idle(const struct extents *extents)
{
    const struct extent *idlest = idlest_of_some(extents, NULL);

    return idlest ? idle_time(extents, idlest) : 0;
}

/* Returns whether others are to go with it. */
static bool plan_leaving(struct extents *extents, const struct extent *victim)
{
    struct leaving *leaving = &extents->leaving;
    struct page_range *pages = &leaving->pages;
    uint64_t run_pages = extents_run_pages(extents);
    uint64_t first = round_down(extent_pages(victim).first, run_pages);
    const struct extent *other;

    *leaving =
        (struct leaving){key_of(victim), extent_pages(victim),
                         load_relaxed(&victim->policy.last_use) + idle_time(extents, victim) / 2};
    while (pages->end < first + run_pages &&
           may_leave(extents, other = extents_from(extents, leaving->key, pages->end)) &&
           extent_pages(other).first == pages->end)
        pages->end = extent_pages(other).end;
    while (pages->first > first &&
           may_leave(extents, other = extents_from(extents, leaving->key, pages->first - 1)) &&
           extent_pages(other).end == pages->first)
        pages->first = extent_pages(other).first;
    return pages->end - pages->first > TIER_BLOCK_PAGES;
}

/* From the end, so that what stays needs one request for the rest. Returns false if none is left.
 */
static bool condemn_next(struct extents *extents)
{
    struct leaving *leaving = &extents->leaving;
    struct extent *last = leaving->pages.first < leaving->pages.end
                              ? extents_from(extents, leaving->key, leaving->pages.end - 1)
                              : NULL;

    if (!may_leave(extents, last) || extent_pages(last).end != leaving->pages.end) {
        leaving->pages.end = 0;
        return false;
    }
    leaving->pages.end = extent_pages(last).first;
    policy_condemn(&extents->policy, extent_id(extents, last));
    return true;
}

bool extents_evict(struct extents *extents, uint32_t wanted_pages)
{
    bool is_planned = condemn_next(extents);
    uint32_t id = policy_evict_extent(&extents->policy, wanted_pages, 0);
    if (id == POLICY_NONE)
        return false;

    if (!is_planned && plan_leaving(extents, &extents->all[id])) {
        policy_unpark(&extents->policy, id);
        plan_leaving(extents, idlest_of_some(extents, &extents->all[id]));
        condemn_next(extents);
        id = policy_evict_extent(&extents->policy, wanted_pages, 0);
    }
    extents_drop(extents, &extents->all[id]);
    return true;
}

/* ---- The index file ---- */

static bool load_entry(struct extents *extents, struct extent *extent,
                       const struct tier_entry *entry)
{
    if (entry->kind > TIER_LISTING ||
        entry->first % TIER_BLOCK_PAGES + entry->pages > TIER_BLOCK_PAGES ||
        !space_claim(&extents->space, entry->slot, entry->pages))
        return false;
    describe(extent, entry);
    if (!add_to_tree(extents, extent)) {
        space_put(&extents->space, entry->slot, entry->pages);
        return false;
    }
    extents->count++;
    hand_to_policy(extents, extent);
    return true;
}

void extents_load_page(struct extents *extents, const struct tier_entry *entries)
{
    for (const struct tier_entry *entry = entries; entry < entries + ENTRIES_PER_PAGE; entry++) {
        struct extent *extent = &extents->all[++extents->highest];
        if (entry->kind != TIER_UNUSED && load_entry(extents, extent, entry))
            continue;
        free_id(extents, extent);
        if (entry->kind != TIER_UNUSED)
            note_change(extents, extents->highest, ANY_KIND);
    }
}

void extents_save_page(const struct extents *extents, uint32_t page, struct tier_entry *entries)
{
    memset(entries, 0, PAGE_BYTES);
    for (uint32_t i = 0, id = page * ENTRIES_PER_PAGE + 1;
         i < ENTRIES_PER_PAGE && id <= extents->highest; i++, id++) {
        const struct extent *extent = &extents->all[id];
        if (extent->state == EXTENT_STORED)
            entries[i] = (struct tier_entry){
                .key = key_of(extent),
                .checksum = extent->checksum,
                .tag = extent->tag,
                .first = (uint32_t)extent_pages(extent).first,
                .slot = extent->slot,
                .pages = extent->pages,
                .kind = extent->kind,
            };
    }
}

/* ---- The whole ---- */

uint64_t extents_policy_key(uint64_t key, uint64_t page)
{
    return mix64(key + page);
}

static uint64_t policy_key_of(void *context, uint32_t id)
{
    const struct extent *extent = &((struct extents *)context)->all[id];

    return extents_policy_key(key_of(extent), extent_pages(extent).first);
}

/* A read that is under way finds another checksum, and so needs no protection. */
static bool claim(void *context, uint32_t id)
{
    return true;
}

static size_t region_bytes(uint32_t capacity)
{
    return (capacity + (size_t)1) * sizeof(struct extent);
}

int extents_init(struct extents *extents, uint32_t max_capacity)
{
    *extents = (struct extents){.max_capacity = max_capacity};
    int error = region_reserve_closed(&extents->region, region_bytes(max_capacity));
    if (error)
        return error;

    extents->all = (struct extent *)(void *)extents->region.base;
    struct policy_user user = {extents, (char *)&extents->all->policy, sizeof(struct extent),
                               policy_key_of, claim};
    error = policy_init(&extents->policy, &user, max_capacity)
                ?: ghosts_init(&extents->run_ghosts,
                               extents_run_ghost_frames((uint64_t)max_capacity * TIER_BLOCK_PAGES));
    if (error)
        extents_destroy(extents);
    return error;
}

void extents_destroy(struct extents *extents)
{
    policy_destroy(&extents->policy);
    ghosts_destroy(&extents->run_ghosts);
    space_destroy(&extents->space);
    region_free(&extents->region);
    free(extents->buckets);
    free(extents->is_page_changed);
}

static void drop_beyond(struct extents *extents, uint32_t slots, uint32_t capacity)
{
    for (uint32_t id = 1; id <= extents->highest; id++) {
        struct extent *extent = &extents->all[id];
        if (extent->state == EXTENT_STORED && (id > capacity || extent->slot >= slots))
            extents_drop(extents, extent);
    }
    extents->highest = (uint32_t)min_u64(extents->highest, capacity);
    extents->first_free = 0;
    for (uint32_t id = extents->highest; id > 0; id--)
        if (extents->all[id].state == EXTENT_FREE)
            free_id(extents, &extents->all[id]);
}

/* Takes over the two new tables. */
static void set_capacity(struct extents *extents, uint32_t capacity, struct treap **buckets,
                         bool *is_page_changed)
{
    if (extents->is_page_changed)
        memcpy(is_page_changed, extents->is_page_changed,
               min_u64(capacity, extents->capacity) / ENTRIES_PER_PAGE);
    free(extents->is_page_changed);
    free(extents->buckets);
    extents->is_page_changed = is_page_changed;
    extents->buckets = buckets;
    if (capacity < extents->capacity)
        region_release(&extents->region, region_bytes(capacity),
                       region_bytes(extents->capacity) - region_bytes(capacity));
    region_use(&extents->region, region_bytes(capacity));
    extents->capacity = capacity;
    for (uint32_t id = 1; id <= extents->highest; id++) {
        struct extent *extent = &extents->all[id];
        bool was_in_tree = extent->state == EXTENT_FILLING || extent->state == EXTENT_STORED;
        if (was_in_tree && !add_to_tree(extents, extent))
            discard(extents, extent);
    }
}

int extents_resize(struct extents *extents, uint32_t slots, uint32_t capacity)
{
    struct treap **buckets = calloc(capacity / EXTENTS_PER_BUCKET, sizeof(void *));
    bool *is_page_changed = calloc(capacity / ENTRIES_PER_PAGE, sizeof *is_page_changed);
    int error = -ENOMEM;

    if (buckets && is_page_changed && capacity <= extents->max_capacity)
        error = region_open(&extents->region, region_bytes(capacity));
    if (!error && (slots < extents->space.slots || capacity < extents->capacity))
        drop_beyond(extents, slots, capacity);
    if (!error && slots != extents->space.slots)
        error = space_resize(&extents->space, slots);
    if (error) {
        free(buckets);
        free(is_page_changed);
        return error;
    }
    set_capacity(extents, capacity, buckets, is_page_changed);
    policy_resize_extents(&extents->policy, slots, 0, capacity);
    ghosts_resize(&extents->run_ghosts,
                  extents_run_ghost_frames(
                      min_u64(slots, (uint64_t)extents->max_capacity * TIER_BLOCK_PAGES)));
    return 0;
}
