/*
 * Taking pages in, and the thread that writes them. They are copied into a ring, so that a slow
 * disk holds no frame for long.
 */
#include <string.h>

#include "tier/state.h"

#define MAX_WRITE_PAGES 256
#define PAUSE_NS (10 * NS_PER_S)
#define DAY_S (UINT64_C(24) * 3600)

/* Readers wait for the disk for this share of the time at most, and so long at once. */
#define WAIT_ONE_IN 12
#define MAX_WAIT_NS (250 * NS_PER_MS)

static struct staged *staged_at(const struct staging *staging, uint64_t position)
{
    return &staging->pages[position % staging->length];
}

static char *bytes_at(const struct staging *staging, uint64_t position)
{
    return staging->bytes + position % staging->length * PAGE_BYTES;
}

/* An extent does not wrap, so the pages before the ring's end may be skipped. */
static bool has_room(const struct staging *staging, uint64_t pages)
{
    return staging->tail - staging->head + pages + TIER_BLOCK_PAGES <= staging->length;
}

/* ---- Taking ---- */

static bool is_within_limit(struct tier *tier, uint64_t pages)
{
    uint64_t limit = options_value(&tier->cache->options, OPTION_TIER_WRITE_LIMIT, 0);
    uint64_t now_s = (uint64_t)tier->cache->system->wall_time().tv_sec;
    uint64_t staged = tier->staging.tail - tier->staging.head;
    struct tier_usage *usage = &tier->prefix->usage;

    if (now_s >= usage->day_start_s + DAY_S || now_s + DAY_S < usage->day_start_s)
        *usage = (struct tier_usage){now_s};
    if (!limit || (staged + pages) * PAGE_BYTES <= excess(limit, usage->written_bytes))
        return true;
    tier_warn(tier, TROUBLE_WRITE_LIMIT, "has reached tier.write_limit, and takes no more today");
    return false;
}

static bool has_free_id(const struct extents *extents)
{
    return extents->count < extents->capacity;
}

static bool awaits_ids(const struct tier *tier)
{
    return tier->wants_growth && !has_free_id(&tier->extents);
}

/* If the ids will run out before the slots do. */
static void grow_in_time(struct tier *tier)
{
    const struct extents *extents = &tier->extents;
    uint32_t free_ids = extents->capacity - extents->count;
    uint64_t slots_per_id =
        (extents->space.slots - extents->space.free_slots) / (extents->count + 1);

    if (extents->capacity >= extents->space.slots || tier_now_ns(tier) < tier->next_growth_ns)
        return;
    if (free_ids <= extents->capacity / 4 && free_ids * slots_per_id <= extents->space.free_slots) {
        tier->wants_growth = true;
        tier->cache->system->wake_one(&tier->recorder_work);
    }
}

static bool make_room(struct extents *extents, uint32_t pages)
{
    while (extents->space.free_slots < pages || !has_free_id(extents))
        if (!extents_evict(extents, pages))
            return false;
    return true;
}

static void stage(struct tier *tier, const struct extent *extent)
{
    struct staging *staging = &tier->staging;

    while (staging->tail % staging->length + extent->pages > staging->length)
        *staged_at(staging, staging->tail++) = (struct staged){0};
    *staged_at(staging, staging->tail) = (struct staged){extent_id(&tier->extents, extent)};
    staging->tail += extent->pages;
}

/* The piece lies within one block, and none of it is held. */
static void offer_piece(struct tier_name *name, struct page_range piece,
                        enum tier_admission admission)
{
    struct tier *tier = name->tier;
    struct extents *extents = &tier->extents;
    uint64_t pages = piece.end - piece.first;

    grow_in_time(tier);
    if (awaits_ids(tier) || !has_room(&tier->staging, pages) || !is_within_limit(tier, pages) ||
        (admission == ADMIT_BY_POLICY && !admission_grant(name, piece)))
        return;
    while (piece.first < piece.end && make_room(extents, (uint32_t)(piece.end - piece.first))) {
        struct extent *extent = extents_add(extents, name->kind, name->key, name->version, piece);
        extent->is_kept = name->is_kept;
        stage(tier, extent);
        piece.first += extent->pages;
    }
}

static void offer_pieces(struct tier_name *name, struct page_range rest,
                         enum tier_admission admission)
{
    rest.end = min_u64(rest.end, TIER_MAX_PAGES);
    while (rest.first < rest.end) {
        const struct extent *next = name_extent_from(name, rest.first);
        struct page_range held = next ? extent_pages(next) : (struct page_range){END_OF_PAGES};
        uint64_t end = min_u64(round_up(rest.first + 1, TIER_BLOCK_PAGES), rest.end);
        if (held.first <= rest.first) {
            rest.first = held.end;
            continue;
        }
        end = min_u64(end, held.first);
        offer_piece(name, (struct page_range){rest.first, end}, admission);
        rest.first = end;
    }
}

/* The extent that begins at a position, or NULL. Advances the position past it. */
static struct extent *next_staged(const struct tier *tier, uint64_t *position)
{
    uint32_t id = staged_at(&tier->staging, *position)->id;

    *position += id ? tier->extents.all[id].pages : 1;
    return id ? &tier->extents.all[id] : NULL;
}

static bool is_taking(const struct tier *tier)
{
    return !tier->is_resizing && !tier->is_stopping && tier_now_ns(tier) >= tier->paused_until_ns;
}

static void hand_to_filler(struct tier *tier, uint64_t start, uint64_t end)
{
    for (uint64_t position = start; position < end; next_staged(tier, &position))
        staged_at(&tier->staging, position)->is_copied = true;
    tier->cache->system->wake_one(&tier->filler_work);
}

void tier_offer_as(struct tier_name *name, struct page_range pages, const uint32_t *frames,
                   enum tier_admission admission)
{
    struct tier *tier = name->tier;
    struct staging *staging = &tier->staging;
    uint64_t start = staging->tail;

    if (is_taking(tier))
        offer_pieces(name, pages, admission);
    uint64_t end = staging->tail;
    if (start == end)
        return;

    cache_unlock(tier->cache);
    for (uint64_t position = start; position < end;) {
        char *to = bytes_at(staging, position);
        const struct extent *extent = next_staged(tier, &position);
        for (uint64_t i = 0; extent && i < extent->pages; i++)
            to = mempcpy(to,
                         frame_bytes(&tier->cache->arena,
                                     frames[extent_pages(extent).first + i - pages.first]),
                         PAGE_BYTES);
    }
    cache_lock(tier->cache);
    hand_to_filler(tier, start, end);
}

void tier_offer(struct tier_name *name, struct page_range pages, const uint32_t *frames)
{
    tier_offer_as(name, pages, frames, ADMIT_BY_POLICY);
}

void fill_from(struct tier_name *name, struct page_range pages, const char *bytes)
{
    struct tier *tier = name->tier;
    uint64_t start = tier->staging.tail;

    offer_pieces(name, pages, ADMIT_ALWAYS);
    for (uint64_t position = start; position < tier->staging.tail;) {
        char *to = bytes_at(&tier->staging, position);
        const struct extent *extent = next_staged(tier, &position);
        if (extent)
            memcpy(to, bytes + (extent_pages(extent).first - pages.first) * PAGE_BYTES,
                   extent->pages * PAGE_BYTES);
    }
    hand_to_filler(tier, start, tier->staging.tail);
}

/* Its last piece must find room too, after an earlier one has skipped the ring's end. */
static bool lacks_room(const struct tier *tier, uint64_t pages)
{
    return (!has_room(&tier->staging, pages + TIER_BLOCK_PAGES) || awaits_ids(tier)) &&
           is_taking(tier);
}

static void await_room_patiently(struct tier *tier, uint64_t pages)
{
    while (lacks_room(tier, pages)) {
        uint64_t deadline_ns = tier_now_ns(tier) + TIER_PATIENCE_NS;
        uint64_t head = tier->staging.head;
        while (lacks_room(tier, pages) && tier->staging.head == head &&
               tier_now_ns(tier) < deadline_ns)
            cache_sleep_until(tier->cache, &tier->staging, WAIT_TIER, deadline_ns);
        if (lacks_room(tier, pages) && tier->staging.head == head)
            tier->paused_until_ns = tier_now_ns(tier) + PAUSE_NS;
    }
}

static void await_room(struct tier *tier, uint64_t pages)
{
    while (lacks_room(tier, pages)) {
        uint64_t start_ns = tier_now_ns(tier);
        uint64_t debt_ns = excess(tier->waits_paid_ns, start_ns) / WAIT_ONE_IN;
        if (debt_ns + NS_PER_MS >= MAX_WAIT_NS) {
            tier_warn(tier, TROUBLE_SLOW, "is slower than the source, and skips some data");
            return;
        }
        cache_sleep_until(tier->cache, &tier->staging, WAIT_TIER, start_ns + MAX_WAIT_NS - debt_ns);
        /* Time in which several wait counts once. */
        uint64_t now_ns = tier_now_ns(tier);
        tier->waits_paid_ns = max_u64(tier->waits_paid_ns, start_ns) +
                              WAIT_ONE_IN * (now_ns - max_u64(start_ns, tier->last_wait_ns));
        tier->last_wait_ns = now_ns;
    }
}

struct page_range tier_await_room(struct tier_name *name, struct page_range pages, bool may_wait)
{
    uint32_t most = name->tier->staging.length / 2;

    pages.end = min_u64(pages.end, round_down(pages.first + most, TIER_BLOCK_PAGES));
    if (!may_wait && lacks_room(name->tier, pages.end - pages.first))
        pages.end = pages.first;
    else if (name->is_wanted)
        await_room_patiently(name->tier, pages.end - pages.first);
    else
        await_room(name->tier, pages.end - pages.first);
    return pages;
}

bool tier_is_keeping_up(const struct tier *tier)
{
    return is_taking(tier) && !lacks_room(tier, 0);
}

/* Readers leave a block more than this free, so they cannot crowd out a listing. */
bool tier_has_room(const struct tier *tier, uint64_t pages)
{
    return is_taking(tier) && !awaits_ids(tier) && has_room(&tier->staging, pages);
}

bool fill_can_take(struct tier *tier, uint64_t pages, bool may_wait)
{
    if (may_wait)
        await_room_patiently(tier, pages);
    return tier_has_room(tier, pages) && is_within_limit(tier, pages);
}

/* ---- The thread ---- */

static bool is_ready(const struct staging *staging, uint64_t position)
{
    return position < staging->tail && staged_at(staging, position)->is_copied;
}

/* Where the extents end that lie side by side from the head on, in the ring and in the file. */
static uint64_t end_of_write(const struct tier *tier, uint32_t slot)
{
    const struct staging *staging = &tier->staging;
    uint64_t limit =
        min_u64(round_up(staging->head + 1, staging->length), staging->head + MAX_WRITE_PAGES);
    uint64_t end = staging->head;

    while (end < limit && is_ready(staging, end)) {
        uint64_t next = end;
        const struct extent *extent = next_staged(tier, &next);
        if (!extent || extent->slot != slot + (end - staging->head) || next > limit)
            break;
        end = next;
    }
    return end;
}

/* Drops the lock. Nobody else touches the checksum of an extent that is filling. */
static void compute_checksums(struct tier *tier, uint64_t position, uint64_t end)
{
    cache_unlock(tier->cache);
    while (position < end) {
        const char *bytes = bytes_at(&tier->staging, position);
        struct extent *extent = next_staged(tier, &position);
        extent->checksum =
            format_checksum(extent->checksum, extent_pages(extent).first, extent->pages, bytes);
    }
    cache_lock(tier->cache);
}

static void write_head(struct tier *tier, uint32_t slot)
{
    struct staging *staging = &tier->staging;
    uint64_t end = end_of_write(tier, slot);

    compute_checksums(tier, staging->head, end);
    int error = tier_file_write(tier, &tier->data, bytes_at(staging, staging->head),
                                (struct page_range){slot, slot + end - staging->head});
    if (error) {
        tier_warn(tier, TROUBLE_WRITE, "cannot be written: %s", strerror(-error));
        tier->paused_until_ns = tier_now_ns(tier) + PAUSE_NS;
    }
    while (staging->head < end) {
        struct extent *extent = next_staged(tier, &staging->head);
        if (error)
            extents_fail(&tier->extents, extent);
        else
            extents_store(&tier->extents, extent);
    }
    record_soon(tier);
}

void *fill_run(void *argument)
{
    struct tier *tier = argument;
    struct cache *cache = tier->cache;
    struct staging *staging = &tier->staging;

    cache_lock(cache);
    while (!tier->is_stopping || staging->head < staging->tail) {
        if (!is_ready(staging, staging->head)) {
            cache->system->wait(&tier->filler_work, &cache->lock, NEVER);
            continue;
        }
        uint32_t id = staged_at(staging, staging->head)->id;
        if (id)
            write_head(tier, tier->extents.all[id].slot);
        else
            staging->head++;
        cache_wake(cache, staging);
    }
    tier->has_filler = false;
    cache->system->wake_one(&tier->recorder_work);
    cache_unlock(cache);
    return NULL;
}

void fill_await(struct tier *tier, uint64_t deadline_ns)
{
    for (uint64_t end = tier->staging.tail;
         tier->staging.head < end && tier_now_ns(tier) < deadline_ns;)
        cache_sleep_until(tier->cache, &tier->staging, WAIT_TIER, deadline_ns);
}
