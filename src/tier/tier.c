/* The tier's start, its size and its end. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tier/state.h"
#include "util/error.h"
#include "util/machine.h"
#include "util/units.h"

#define MIN_TIER_BYTES MIB
#define MAX_TIER_BYTES (TIER_MAX_PAGES * PAGE_BYTES)
#define BUDGET_ONE_IN 2 /* the most that the tier takes of it */
#define MIN_STAGING_PAGES (UINT64_C(4) * TIER_BLOCK_PAGES)
#define MAX_STAGING_PAGES 8192
#define MIN_GROWTH 16384
#define GROWTH_RETRY_NS (60 * NS_PER_S)

void tier_warn(struct tier *tier, enum trouble trouble, const char *format, ...)
{
    char what[256];
    char text[PATH_MAX + sizeof what + 16];
    va_list arguments;

    if (!tier->owner.warn || (tier->troubles & 1U << trouble))
        return;
    tier->troubles |= 1U << trouble;
    va_start(arguments, format);
    vsnprintf(what, sizeof what, format, arguments);
    va_end(arguments);
    snprintf(text, sizeof text, "the tier in %s %s", tier->cache->options.tier_dir, what);
    tier->owner.warn(text);
}

int tier_check_options(const struct options *options)
{
    uint64_t size = options_value(options, OPTION_TIER_SIZE, 0);

    if (!*options->tier_dir)
        return size ? fail(-EINVAL, "tier.size needs tier.dir, a directory on a local disk") : 0;
    if (!size)
        return fail(-EINVAL, "tier.dir needs tier.size, such as tier.size=100G");
    if (size < MIN_TIER_BYTES || size > MAX_TIER_BYTES)
        return fail(-EINVAL, "tier.size must lie between 1M and 16T");
    return 0;
}

uint64_t tier_capacity_pages(const struct tier *tier)
{
    return tier->extents.space.slots;
}

uint64_t tier_used_bytes(const struct tier *tier)
{
    const struct extents *extents = &tier->extents;

    return (extents->space.slots - extents->space.free_slots - extents->listing_pages) * PAGE_BYTES;
}

struct queue *tier_queue(struct tier *tier)
{
    return &tier->queue;
}

const char *tier_source(const struct tier *tier)
{
    return tier->owner.source;
}

uint64_t tier_memory_bytes(const struct tier *tier)
{
    return tier->memory_bytes;
}

/* ---- Size ---- */

static uint64_t buffer_bytes(const struct tier *tier)
{
    return sizeof *tier->prefix + (INDEX_BUFFER_PAGES + tier->staging.length) * PAGE_BYTES;
}

static uint64_t memory_for(const struct tier *tier, uint64_t slots, uint64_t capacity)
{
    return buffer_bytes(tier) + tier->staging.length * sizeof(struct staged) +
           slots / TIER_BLOCK_PAGES * sizeof(struct space_group) + capacity * BYTES_PER_EXTENT +
           (uint64_t)extents_run_ghost_frames(slots) * GHOST_BYTES_PER_FRAME;
}

/* The nearest that the budget allows, and that the slots can use. It may be 0. */
static uint32_t capacity_near(const struct tier *tier, uint32_t slots, uint64_t wanted)
{
    uint64_t room =
        excess(tier->cache->limits.budget_bytes / BUDGET_ONE_IN, memory_for(tier, slots, 0));
    uint64_t most = min_u64(room / BYTES_PER_EXTENT, tier->extents.max_capacity);

    return (uint32_t)min_u64(round_up(min_u64(wanted, slots), ENTRIES_PER_PAGE),
                             round_down(most, ENTRIES_PER_PAGE));
}

/* Sleeps. */
static int set_memory(struct tier *tier, uint64_t bytes)
{
    int64_t change = (int64_t)(bytes - tier->memory_bytes);

    cache_unlock(tier->cache);
    int error = change ? tier->owner.set_aside(tier->cache, change) : 0;
    cache_lock(tier->cache);
    if (!error)
        tier->memory_bytes = bytes;
    return error;
}

/* Sleeps. */
static int resize_extents(struct tier *tier, uint32_t slots, uint32_t capacity)
{
    struct extents *extents = &tier->extents;
    uint64_t bytes = memory_for(tier, slots, capacity);

    if (!capacity || set_memory(tier, max_u64(bytes, tier->memory_bytes)))
        return fail(
            -ENOMEM, "the budget is too small for this tier.size, which needs memory=%s",
            ROUGH_SIZE(BUDGET_ONE_IN * memory_for(tier, slots, slots / TIER_BLOCK_PAGES) + MIB));
    int error = extents_resize(extents, slots, capacity);
    set_memory(tier, memory_for(tier, extents->space.slots, extents->capacity));
    return error ? fail_errno(error, "cannot make the tier's index") : 0;
}

void tier_grow_index(struct tier *tier)
{
    const struct extents *extents = &tier->extents;

    if (!tier->wants_growth)
        return;
    /* A large step makes the policy forget its ghosts, which a full tier needs. */
    uint64_t wanted = extents->capacity + max_u64(extents->capacity / 4,
                                                  min_u64(MIN_GROWTH, extents->space.free_slots));
    uint32_t capacity = capacity_near(tier, extents->space.slots, wanted);

    tier->is_growing = true;
    if (capacity <= extents->capacity || resize_extents(tier, extents->space.slots, capacity)) {
        tier->next_growth_ns = max_u64(tier->next_growth_ns, tier_now_ns(tier) + GROWTH_RETRY_NS);
        if (extents->capacity < extents->space.slots)
            tier_warn(tier, TROUBLE_MEMORY,
                      "can hold only %u pieces of files; a larger memory= lets its index grow",
                      extents->capacity);
    }
    tier->wants_growth = tier->is_growing = false;
    cache_wake(tier->cache, &tier->staging);
}

void tier_stop_growing(struct tier *tier)
{
    tier->wants_growth = false;
    tier->next_growth_ns = NEVER;
    while (tier->is_growing)
        cache_sleep(tier->cache, &tier->staging, WAIT_LOCK);
}

/* There are ids for large files to fill it, and for at least so many extents. Sleeps. */
static int set_size(struct tier *tier, uint64_t size_bytes, uint64_t least_capacity)
{
    uint32_t slots = format_data_pages(size_bytes);
    uint64_t blocks = slots / TIER_BLOCK_PAGES;
    uint32_t capacity = capacity_near(tier, slots, max_u64(blocks + blocks / 16, least_capacity));

    /* A budget that has shrunk since is no reason to give up what is held. */
    capacity =
        (uint32_t)clamp_u64(capacity, tier->extents.capacity, round_up(slots, ENTRIES_PER_PAGE));
    int error = resize_extents(tier, slots, capacity);
    if (!error)
        tier->size_bytes = size_bytes;
    return error;
}

/* Both files are sparse. One that is longer than it need be would break the limit. */
void tier_fit_files(struct tier *tier)
{
    struct extents *extents = &tier->extents;
    uint64_t entry_pages = round_up(extents->highest, ENTRIES_PER_PAGE) / ENTRIES_PER_PAGE;

    tier->fitting_error =
        tier_file_truncate(tier, &tier->data, extents->space.slots)
            ?: tier_file_truncate(tier, &tier->index, INDEX_ENTRIES_PAGE + entry_pages);
    /* The entries that were cut off must not return. */
    extents->has_changes = true;
    extents->drops = ANY_KIND;
    tier->wants_fitting = false;
    cache_wake(tier->cache, &tier->wants_fitting);
}

static int fitting_result(const struct tier *tier)
{
    return tier->fitting_error
               ? fail_errno(tier->fitting_error, "cannot resize the files in tier.dir %s",
                            tier->cache->options.tier_dir)
               : 0;
}

static int await_clear(struct tier *tier, const bool *flag, uint64_t deadline_ns)
{
    while (*flag && tier_now_ns(tier) < deadline_ns)
        cache_sleep_until(tier->cache, flag, WAIT_TIER, deadline_ns);
    return *flag ? -ETIMEDOUT : 0;
}

/* Does no I/O, so that it can give up. Sleeps. */
static int resize(struct tier *tier)
{
    struct cache *cache = tier->cache;
    uint64_t deadline_ns = tier_now_ns(tier) + TIER_PATIENCE_NS;
    int error = await_clear(tier, &tier->recording, deadline_ns);

    if (!error) {
        tier->recording = tier->is_resizing = true;
        fill_await(tier, deadline_ns);
        error = tier->staging.head < tier->staging.tail
                    ? -ETIMEDOUT
                    : set_size(tier, options_value(&cache->options, OPTION_TIER_SIZE, 0), 0);
        tier->wants_fitting |= !error;
        tier->next_growth_ns = 0;
        tier->is_resizing = false;
        sleep_unlock(cache, &tier->recording);
    }
    if (error == -ETIMEDOUT)
        return fail(error, "the tier's disk does not answer, so tier.size stays as it was");
    return error;
}

int tier_follow_options(struct tier *tier)
{
    struct cache *cache = tier->cache;

    if (options_value(&cache->options, OPTION_TIER_SIZE, 0) == tier->size_bytes)
        return 0;
    int error = resize(tier);
    if (error) {
        cache->options.values[OPTION_TIER_SIZE].number = tier->size_bytes;
        return error;
    }
    cache->system->wake_one(&tier->recorder_work);
    if (await_clear(tier, &tier->wants_fitting, tier_now_ns(tier) + TIER_PATIENCE_NS))
        return fail(-ETIMEDOUT, "the tier's files will take the new size when its disk answers");
    return fitting_result(tier);
}

/* ---- Start and end ---- */

static int allocate(struct tier *tier)
{
    uint64_t budget_bytes = tier->cache->limits.budget_bytes;
    struct staging *staging = &tier->staging;
    uint64_t bytes_per_id = BUDGET_ONE_IN * BYTES_PER_EXTENT;

    staging->length =
        (uint32_t)clamp_u64(page_of(budget_bytes) / 16, MIN_STAGING_PAGES, MAX_STAGING_PAGES);
    staging->pages = calloc(staging->length, sizeof *staging->pages);
    tier->owner.source = strdup(tier->owner.source);
    if (!staging->pages || !tier->owner.source ||
        region_reserve(&tier->buffers, buffer_bytes(tier)))
        return fail(-ENOMEM, "out of memory");

    region_use(&tier->buffers, buffer_bytes(tier));
    tier->prefix = (void *)tier->buffers.base;
    tier->index_buffer = (char *)(tier->prefix + 1);
    staging->bytes = tier->index_buffer + INDEX_BUFFER_PAGES * PAGE_BYTES;
    /* Room to grow with the budget, unless ulimit -v or strict overcommit forbids it. */
    if (extents_init(&tier->extents,
                     (uint32_t)min_u64(machine_ram_bytes() / bytes_per_id, INT32_MAX)) &&
        extents_init(&tier->extents, (uint32_t)min_u64(budget_bytes / bytes_per_id, INT32_MAX)))
        return fail(-ENOMEM, "cannot reserve address space for the tier's index");
    return 0;
}

/* Not a mistake in the options, and so no reason to refuse them. */
static bool is_failing_disk(int error)
{
    return error == -EIO || error == -ENOSPC || error == -EDQUOT || error == -EROFS ||
           error == -EUCLEAN || error == -EBADMSG;
}

static int load(struct tier *tier)
{
    struct cache *cache = tier->cache;
    uint64_t entry_pages = 0;

    cache_lock(cache);
    int error = record_load_prefix(tier, &entry_pages);
    if (!error)
        error = set_size(tier, options_value(&cache->options, OPTION_TIER_SIZE, 0),
                         entry_pages * ENTRIES_PER_PAGE);
    if (!error) {
        record_load_entries(tier, entry_pages);
        tier_fit_files(tier);
        error = fitting_result(tier);
    }
    /* The source will change without its knowledge. */
    if (is_failing_disk(error))
        record_give_up(tier, 0);
    cache_unlock(cache);
    return error;
}

bool tier_stop(struct tier *tier, uint64_t deadline_ns)
{
    tier->is_stopping = true;
    tier->cache->system->wake_one(&tier->filler_work);
    cache_wake(tier->cache, &tier->staging);
    return await_clear(tier, &tier->has_recorder, deadline_ns) == 0;
}

static void stop_threads(struct tier *tier, bool has_recorder)
{
    const struct system *system = tier->cache->system;

    cache_lock(tier->cache);
    tier_stop(tier, 0);
    cache_unlock(tier->cache);
    system->thread_join(tier->filler);
    if (has_recorder)
        system->thread_join(tier->recorder);
    queue_stop(&tier->queue);
}

static int start_threads(struct tier *tier)
{
    const struct cache *cache = tier->cache;
    const struct system *system = cache->system;
    int error =
        queue_start(&tier->queue, system, cache->queue.uring ? IO_ENGINE_AUTO : IO_ENGINE_THREADS);

    tier->has_filler = tier->has_recorder = true;
    if (!error && (error = system->thread_start(&tier->filler, "vmio-tier", fill_run, tier)))
        queue_stop(&tier->queue);
    if (!error && (error = system->thread_start(&tier->recorder, "vmio-index", record_run, tier)))
        stop_threads(tier, false);
    return error ? fail_errno(error, "cannot start the tier's threads") : 0;
}

static void destroy(struct tier *tier)
{
    directory_release(tier);
    extents_destroy(&tier->extents);
    region_free(&tier->buffers);
    free(tier->staging.pages);
    free((char *)tier->owner.source);
    free(tier);
}

int tier_open(struct cache *cache, const struct tier_owner *owner, struct tier **result)
{
    *result = NULL;
    if (!*cache->options.tier_dir)
        return 0;
    struct tier *tier = aligned_alloc(_Alignof(struct tier), sizeof *tier);
    if (!tier)
        return fail(-ENOMEM, "out of memory");

    *tier = (struct tier){
        .cache = cache,
        .owner = *owner,
        .directory = -1,
        .index.fd = -1,
        .data.fd = -1,
        .filler_work = PTHREAD_COND_INITIALIZER,
        .recorder_work = PTHREAD_COND_INITIALIZER,
    };
    list_init(&tier->names);
    list_init(&tier->changes);
    int error;
    if (!(error = allocate(tier)) && !(error = directory_claim(tier, cache->options.tier_dir)) &&
        !(error = load(tier)) && !(error = start_threads(tier))) {
        *result = tier;
        return 0;
    }
    if (is_failing_disk(error)) {
        tier->troubles = 0;
        tier_warn(tier, TROUBLE_WRITE, "is not used: %s", strerror(-error));
        owner->set_aside(cache, -(int64_t)tier->memory_bytes);
        error = 0;
    }
    destroy(tier);
    return error;
}

void tier_close(struct tier *tier)
{
    stop_threads(tier, true);
    destroy(tier);
}
