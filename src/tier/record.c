/* The index file: reading it at the start, and the thread that keeps it up to date. */
#include <string.h>

#include "tier/state.h"
#include "util/error.h"

#define ROUND_NS (2 * NS_PER_S)

static const char *directory_of(const struct tier *tier)
{
    return tier->cache->options.tier_dir;
}

/* ---- Loading ---- */

static int begin_afresh(struct tier *tier)
{
    const struct system *system = tier->cache->system;
    struct timespec now = system->wall_time();
    uint64_t seed =
        mix64(mix64(mix64((uint64_t)now.tv_sec) + (uint64_t)now.tv_nsec) + tier_now_ns(tier));

    format_new_prefix(tier->prefix, tier->owner.source, seed);
    int error =
        tier_file_truncate(tier, &tier->index, 0) ?: tier_file_truncate(tier, &tier->data, 0);
    if (!error)
        error = tier_file_write(tier, &tier->index, tier->prefix,
                                (struct page_range){0, INDEX_ENTRIES_PAGE});
    return error ? fail_errno(error, "cannot write in tier.dir %s", directory_of(tier)) : 0;
}

int record_load_prefix(struct tier *tier, uint64_t *entry_pages)
{
    const struct tier_header *header = &tier->prefix->header;
    struct file_status status;

    cache_unlock(tier->cache);
    int error = tier->cache->system->status(tier->index.fd, &status);
    cache_lock(tier->cache);
    if (error)
        return fail_errno(error, "cannot examine the index in tier.dir %s", directory_of(tier));

    uint64_t pages = page_of((uint64_t)status.st.st_size);
    if (pages)
        error = tier_file_read(tier, &tier->index, tier->prefix,
                               (struct page_range){0, min_u64(pages, INDEX_ENTRIES_PAGE)});
    if (error)
        return fail_errno(error, "cannot read the index in tier.dir %s", directory_of(tier));

    enum header_state state = format_check_header(header, tier->owner.source);
    if (state == HEADER_OTHER_VERSION)
        return fail(-EINVAL, "tier.dir %s has format %u, and this vmio knows format %d; empty it",
                    directory_of(tier), header->version, TIER_FORMAT_VERSION);
    if (state == HEADER_OTHER_SOURCE)
        return fail(-EINVAL, "tier.dir %s holds the tier of %s; empty it, or choose another",
                    directory_of(tier), *header->source ? header->source : "a library's cache");

    *entry_pages = 0;
    if (state == HEADER_SOUND && pages >= INDEX_ENTRIES_PAGE) {
        *entry_pages = pages - INDEX_ENTRIES_PAGE;
        return 0;
    }
    if (status.st.st_size)
        tier_warn(tier, TROUBLE_DAMAGE, "has a damaged index, and begins empty");
    return begin_afresh(tier);
}

void record_load_entries(struct tier *tier, uint64_t entry_pages)
{
    struct extents *extents = &tier->extents;
    uint64_t end = min_u64(entry_pages, extents->capacity / ENTRIES_PER_PAGE);

    for (uint64_t first = 0, count; first < end; first += count) {
        uint64_t place = INDEX_ENTRIES_PAGE + first;
        count = min_u64(end - first, tier->staging.length);
        int error = tier_file_read(tier, &tier->index, tier->staging.bytes,
                                   (struct page_range){place, place + count});
        if (error) {
            tier_warn(tier, TROUBLE_READ, "has lost a part of its index: %s", strerror(-error));
            memset(tier->staging.bytes, 0, count * PAGE_BYTES);
            memset(extents->is_page_changed + first, true, count);
            extents->has_changes = true;
            extents->drops = ANY_KIND;
        }
        for (uint64_t i = 0; i < count; i++)
            extents_load_page(extents, (void *)(tier->staging.bytes + i * PAGE_BYTES));
    }
}

/* ---- A round of recording ---- */

static int write_prefix(struct tier *tier, bool with_salts)
{
    struct page_range pages = {INDEX_USAGE_PAGE,
                               with_salts ? INDEX_ENTRIES_PAGE : INDEX_SALTS_PAGE};

    memcpy(tier->index_buffer, &tier->prefix->usage, (pages.end - pages.first) * PAGE_BYTES);
    return tier_file_write(tier, &tier->index, tier->index_buffer, pages);
}

static int write_entries(struct tier *tier)
{
    struct extents *extents = &tier->extents;
    uint32_t end = extents->capacity / ENTRIES_PER_PAGE;
    int error = 0;

    for (uint32_t first = 0, count; first < end && !error; first += count ?: 1) {
        for (count = 0; count < INDEX_BUFFER_PAGES && first + count < end &&
                        extents->is_page_changed[first + count];
             count++) {
            extents->is_page_changed[first + count] = false;
            extents_save_page(extents, first + count,
                              (void *)(tier->index_buffer + count * PAGE_BYTES));
        }
        uint64_t place = INDEX_ENTRIES_PAGE + first;
        if (count)
            error = tier_file_write(tier, &tier->index, tier->index_buffer,
                                    (struct page_range){place, place + count});
    }
    return error;
}

void record_give_up(struct tier *tier, uint64_t pages_left)
{
    if (tier_file_truncate(tier, &tier->index, pages_left) == 0)
        tier_file_sync(tier, &tier->index);
}

static void record_round(struct tier *tier)
{
    struct extents *extents = &tier->extents;
    bool with_salts = tier->has_new_salts;

    tier->begun_rounds++;
    tier->unrecorded_drops = extents->drops;
    extents->has_changes = tier->has_new_salts = false;
    extents->drops = 0;
    /* If this fails, checksums will tell what it lost. */
    tier_file_sync(tier, &tier->data);
    int error = write_prefix(tier, with_salts) ?: write_entries(tier);
    if (!error)
        error = tier_file_sync(tier, &tier->index);
    if (error) {
        tier_warn(tier, TROUBLE_WRITE, "cannot be written: %s", strerror(-error));
        /* Any of the round's writes may be lost. */
        memset(extents->is_page_changed, true,
               round_up(extents->highest, ENTRIES_PER_PAGE) / ENTRIES_PER_PAGE);
        extents->has_changes = true;
        extents->drops |= tier->unrecorded_drops;
        tier->has_new_salts |= with_salts;
        tier->failed_round = tier->begun_rounds;
        if (tier->vital_round >= tier->begun_rounds)
            record_give_up(tier, INDEX_ENTRIES_PAGE);
    }
    tier->unrecorded_drops = 0;
    tier->ended_rounds++;
    cache_wake(tier->cache, &tier->ended_rounds);
}

/* ---- The thread ---- */

static bool has_changes(const struct tier *tier)
{
    return tier->extents.has_changes || tier->has_new_salts;
}

static void do_work(struct tier *tier, void (*work)(struct tier *))
{
    sleep_lock(tier->cache, &tier->recording);
    work(tier);
    sleep_unlock(tier->cache, &tier->recording);
}

void *record_run(void *argument)
{
    struct tier *tier = argument;
    struct cache *cache = tier->cache;
    uint64_t due_ns = NEVER;

    cache_lock(cache);
    while (!tier->is_stopping || tier->has_filler) {
        if (due_ns == NEVER && has_changes(tier))
            due_ns = tier_now_ns(tier) + ROUND_NS;
        if (tier->wants_fitting) {
            do_work(tier, tier_fit_files);
        } else if (tier->wants_growth) {
            do_work(tier, tier_grow_index);
        } else if (tier->wanted_rounds > tier->begun_rounds || tier_now_ns(tier) >= due_ns) {
            do_work(tier, record_round);
            due_ns = NEVER;
        } else {
            tier->is_recorder_idle = due_ns == NEVER;
            cache->system->wait(&tier->recorder_work, &cache->lock, due_ns);
        }
    }
    if (has_changes(tier))
        do_work(tier, record_round);
    tier->has_recorder = false;
    cache_wake(cache, &tier->has_recorder);
    cache_unlock(cache);
    return NULL;
}

void record_soon(struct tier *tier)
{
    if (!tier->is_recorder_idle || !has_changes(tier))
        return;
    tier->is_recorder_idle = false;
    tier->cache->system->wake_one(&tier->recorder_work);
}

void record_new_salt(struct tier *tier, uint32_t index)
{
    uint32_t *salt = &tier->prefix->salts[index];

    /* Not the next number, from which one flipped bit would lead back. */
    *salt += (uint32_t)mix64(*salt + tier_now_ns(tier)) | 1U;
    tier->has_new_salts = true;
    tier->extents.drops |= 1U << (index < DATA_SALTS ? TIER_FILE_DATA : TIER_LISTING);
    record_soon(tier);
}

/* ---- Waiting for it ---- */

/* Returns whether it has succeeded. */
static bool await_round(struct tier *tier, bool needs_new_one, uint64_t deadline_ns)
{
    uint64_t round = tier->begun_rounds + needs_new_one;

    /* Once one has waited in vain, the others need not. */
    if (tier->ended_rounds < tier->overdue_round)
        deadline_ns = 0;
    tier->wanted_rounds = max_u64(tier->wanted_rounds, round);
    tier->cache->system->wake_one(&tier->recorder_work);
    while (tier->ended_rounds < round && tier_now_ns(tier) < deadline_ns)
        cache_sleep_until(tier->cache, &tier->ended_rounds, WAIT_TIER, deadline_ns);
    if (tier->ended_rounds < round && deadline_ns) {
        tier->overdue_round = round;
        tier_warn(tier, TROUBLE_SLOW, "is too slow to keep up");
    }
    return tier->ended_rounds >= round && tier->failed_round < round;
}

bool record_drops(struct tier *tier, unsigned kinds)
{
    bool has_new_drops = (tier->extents.drops & kinds) != 0;

    if (!has_new_drops && !(tier->unrecorded_drops & kinds))
        return true;
    tier->vital_round = max_u64(tier->vital_round, tier->begun_rounds + has_new_drops);
    return await_round(tier, has_new_drops, tier_now_ns(tier) + TIER_PATIENCE_NS);
}

static int commit(struct tier *tier, unsigned kinds)
{
    if (record_drops(tier, kinds))
        return 0;
    return fail(-EIO, "the tier in %s cannot be written, so a restart may bring the old copy back",
                directory_of(tier));
}

int tier_commit_drops(struct tier *tier)
{
    return commit(tier, ANY_KIND);
}

int tier_commit_listings(struct tier *tier)
{
    return commit(tier, 1U << TIER_LISTING);
}

void tier_flush(struct tier *tier)
{
    uint64_t deadline_ns = tier_now_ns(tier) + TIER_PATIENCE_NS;

    fill_await(tier, deadline_ns);
    await_round(tier, has_changes(tier), deadline_ns);
}
