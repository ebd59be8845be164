#include "cache/budget.h"

#include <sys/mman.h>

#include "cache/turn.h"
#include "util/error.h"
#include "util/machine.h"
#include "util/units.h"

/* A frame, its descriptor, its share of the index and the ghosts, and its bits in the arena. */
#define BYTES_PER_FRAME                                                                            \
    (PAGE_BYTES + sizeof(struct page) + INDEX_BYTES_PER_FRAME + GHOST_BYTES_PER_FRAME + 1)

#define MIN_BUDGET_BYTES UINT64_C(1000000)
#define MAX_FRAMES (UINT32_C(1) << 31)
#define META_IDLE_TURNOVERS 16
#define READAHEAD_BYTES_WANTED (8 * MIB)
#define META_RETRY_FRAMES 4 /* what a failed attempt may have taken and given back */
#define SHRINK_STEP_FRAMES 1024
#define SHRINK_STEP_SEARCH (16 * SHRINK_STEP_FRAMES)
#define HOLDER_POLL_NS (10 * NS_PER_MS)

static uint32_t frames_in(uint64_t bytes)
{
    return (uint32_t)min_u64(bytes / BYTES_PER_FRAME, MAX_FRAMES);
}

static struct limits limits_for(const struct options *options, uint64_t budget_bytes,
                                uint64_t aside_bytes)
{
    uint32_t frames = frames_in(excess(budget_bytes, aside_bytes));
    uint64_t window_pages = page_of(options_value(options, OPTION_READAHEAD_MAX, 0));
    /* A loop keeps all of the cache but what is set aside for read-ahead. */
    uint64_t share = clamp_u64(page_of(READAHEAD_BYTES_WANTED), frames / 32, frames / 24);
    uint32_t readahead_pages = (uint32_t)min_u64(share, 4 * window_pages);

    return (struct limits){
        .budget_bytes = budget_bytes,
        .frames = frames,
        .data_min_frames = (uint32_t)clamp_u64(frames / 12, 48, page_of(128 * MIB)),
        .meta_min_frames = (uint32_t)min_u64(
            page_of(options_value(options, OPTION_META_MIN, budget_bytes)), frames),
        .dirty_max_pages =
            (uint32_t)clamp_u64(page_of(options_value(options, OPTION_DIRTY_MAX, budget_bytes)), 1,
                                frames - frames / 4),
        .readahead_pages = readahead_pages,
        /* Less, since a step beyond the window and the read in progress need room too. */
        .window_max_pages = (uint32_t)min_u64(window_pages, frames / 48),
        .lent_window_pages = (uint32_t)min_u64(window_pages, frames),
        .dirty_backlog_ns = options_value(options, OPTION_DIRTY_BACKLOG, 0) * NS_PER_MS,
        .dirty_age_ns = options_value(options, OPTION_DIRTY_AGE, 0) * NS_PER_MS,
        .cache_behind = options_value(options, OPTION_READAHEAD_BEHIND, 0) != 0,
    };
}

int budget_check_options(const struct options *options, uint64_t *budget_bytes)
{
    uint64_t usable = machine_usable_bytes();
    char asked[UNIT_TEXT_BYTES];
    char bound[UNIT_TEXT_BYTES];

    uint64_t least = options_value(options, OPTION_MEMORY_MIN, usable);
    if (least < MIN_BUDGET_BYTES ||
        (options->is_auto && least > options_value(options, OPTION_MEMORY_MAX, usable)))
        return fail(-EINVAL, "memory.min must lie between 1M and memory.max");

    *budget_bytes = options_value(options, OPTION_MEMORY, usable);
    if (options->is_auto)
        *budget_bytes = max_u64(*budget_bytes, least);
    format_rough_size(*budget_bytes, asked);
    if (*budget_bytes < MIN_BUDGET_BYTES)
        return fail(-EINVAL, "memory=%s is too small: the least is 1M", asked);
    if (*budget_bytes > machine_limit_bytes())
        return fail(-EINVAL, "memory=%s is too large: this machine or container has %s", asked,
                    format_rough_size(machine_limit_bytes(), bound));
    if (options_value(options, OPTION_DIRTY_MAX, *budget_bytes) < PAGE_BYTES)
        return fail(-EINVAL, "dirty.max is too small: the least is 4K");
    return 0;
}

/* ---- Eviction ---- */

static uint64_t key_of_frame(void *context, uint32_t frame)
{
    struct cache *cache = context;

    return cache->reclaim_ops.page_key(&cache->arena.pages[frame]);
}

static bool claim_frame(void *context, uint32_t frame)
{
    struct cache *cache = context;
    struct page *page = &cache->arena.pages[frame];

    if (cache_try_close_page(cache, page, PAGE_UNEVICTABLE))
        return true;
    /* Before the last look, so that a hold which ends just now still unparks the page. */
    page_set(page, PAGE_SLOW_RELEASE);
    return cache_try_close_page(cache, page, PAGE_UNEVICTABLE);
}

static bool evict_data(struct cache *cache, enum policy_queue incoming, uint32_t patience)
{
    uint32_t frame = policy_evict_soon(&cache->policy, incoming, patience);

    if (frame == POLICY_NONE)
        return false;
    cache->reclaim_ops.evict_page(&cache->arena.pages[frame]);
    return true;
}

static bool evict_meta(struct cache *cache, uint64_t idle_loads)
{
    return cache->reclaim_ops.evict_meta(cache, (uint32_t)min_u64(idle_loads, INT32_MAX));
}

uint32_t budget_meta_max_frames(const struct cache *cache)
{
    const struct limits *limits = &cache->limits;

    return (uint32_t)max_u64(excess(limits->frames, limits->data_min_frames + cache->pinned_pages),
                             limits->data_min_frames / 4);
}

static bool evict_spare_meta(struct cache *cache)
{
    if (cache->meta.frames > budget_meta_max_frames(cache) && evict_meta(cache, 0))
        return true;
    return cache->meta.frames > cache->limits.meta_min_frames &&
           evict_meta(cache, (uint64_t)META_IDLE_TURNOVERS * cache->limits.frames);
}

static bool evict_least_valuable(struct cache *cache, enum policy_queue incoming, uint32_t patience)
{
    return evict_spare_meta(cache) || evict_data(cache, incoming, patience);
}

uint32_t budget_recycle(struct cache *cache, uint64_t key, uint32_t pages, uint32_t *frames)
{
    if (cache->arena.free_frames || evict_spare_meta(cache))
        return 0;
    return policy_recycle(&cache->policy, key, pages, frames);
}

uint32_t budget_take_frame(struct cache *cache, enum policy_queue incoming)
{
    while (cache->arena.free_frames == 0)
        if (!evict_least_valuable(cache, incoming, turn_few_steps(cache)))
            return NO_FRAME;
    return arena_take(&cache->arena);
}

void budget_put_frame(struct cache *cache, uint32_t frame)
{
    arena_put(&cache->arena, frame);
    cache_wake(cache, &cache->arena);
}

static bool meta_is_full(const struct heap *heap)
{
    return heap->kind == HEAP_META && heap->frames >= budget_meta_max_frames(heap->cache);
}

bool budget_lets_heap_grow(const struct heap *heap)
{
    return heap->cache->arena.free_frames > 0 && !meta_is_full(heap);
}

bool budget_evict_for_heap(struct heap *heap)
{
    if (!meta_is_full(heap) && evict_least_valuable(heap->cache, POLICY_WINDOW, UINT32_MAX))
        return true;
    return heap->kind == HEAP_META && evict_meta(heap->cache, 0);
}

static void await_frame(struct cache *cache)
{
    cache_sleep_until(cache, &cache->arena, WAIT_MEMORY,
                      cache->system->monotonic_ns() + HOLDER_POLL_NS);
}

static bool await_nodes(struct cache *cache)
{
    bool are_coming = cache->reclaim_ops.reclaim_nodes(cache);

    if (are_coming)
        await_frame(cache);
    return are_coming;
}

static int await_room(struct cache *cache)
{
    char budget[UNIT_TEXT_BYTES];
    char pinned[UNIT_TEXT_BYTES];

    if (cache->reclaim_ops.launder(cache) || atomic_load(&cache->brief_holders)) {
        await_frame(cache);
        return 0;
    }
    if (cache->meta.frames > cache->limits.meta_min_frames &&
        (evict_meta(cache, 0) || await_nodes(cache)))
        return 0;
    return fail(-ENOMEM,
                "the budget of %s is full of pinned (%s), borrowed, held or unwritable pages",
                format_rough_size(cache->limits.budget_bytes, budget),
                format_rough_size(cache->pinned_pages * PAGE_BYTES, pinned));
}

int budget_wait(struct cache *cache)
{
    if (policy_queued(&cache->policy) <= turn_few_steps(cache))
        return await_room(cache);
    turn_pass(&(struct turn){cache}); /* the search for a victim was only cut short */
    return 0;
}

bool budget_wait_for_meta(struct cache *cache)
{
    if (cache->meta.frames + META_RETRY_FRAMES >= budget_meta_max_frames(cache))
        return await_nodes(cache);
    return await_room(cache) == 0;
}

uint32_t budget_data_frames(const struct cache *cache)
{
    return cache->arena.live_frames - cache->arena.free_frames - cache->records.frames -
           cache->meta.frames;
}

uint64_t budget_used_bytes(const struct cache *cache)
{
    return (cache->arena.live_frames - cache->arena.free_frames) * BYTES_PER_FRAME +
           cache->aside_bytes;
}

uint64_t budget_resident_bytes(const struct cache *cache)
{
    return min_u64(cache->arena.highest_taken, cache->arena.live_frames) * BYTES_PER_FRAME +
           cache->aside_bytes;
}

uint64_t budget_least_bytes(const struct cache *cache)
{
    uint64_t pages = (uint64_t)cache->pinned_pages + cache->promised_pages;

    return (pages + pages / 8) * BYTES_PER_FRAME + cache->aside_bytes + MIN_BUDGET_BYTES;
}

/* ---- Growing and shrinking ---- */

static int free_frames(struct cache *cache, uint32_t count)
{
    while (cache->arena.free_frames < count) {
        int error = evict_least_valuable(cache, POLICY_WINDOW, turn_few_steps(cache))
                        ? 0
                        : budget_wait(cache);
        if (error)
            return error;
    }
    return 0;
}

/* Retires the highest frames below end that are free or movable. Returns where it stopped. */
static uint32_t retire_frames(struct cache *cache, uint32_t end, uint32_t count)
{
    struct arena *arena = &cache->arena;
    uint32_t frame = end;

    while (count && frame > 1 && end - frame < SHRINK_STEP_SEARCH) {
        struct page *page = &arena->pages[--frame];
        if (arena_is_free(arena, frame) ||
            (load_relaxed(&page->file) && cache->reclaim_ops.move_page(page))) {
            arena_retire(arena, frame);
            count--;
        }
    }
    /* A little further, for the descriptors that share a page of memory with the last step's. */
    arena_trim(arena, frame, (uint32_t)min_u64((uint64_t)end + SHRINK_STEP_FRAMES, arena->end));
    return frame;
}

/* The policy chooses what goes; the survivors then move down, so that whole huge pages are freed.
 */
static int shrink(struct cache *cache)
{
    struct arena *arena = &cache->arena;
    uint32_t end = arena->end;

    while (arena->live_frames > cache->limits.frames) {
        uint32_t step =
            (uint32_t)min_u64(arena->live_frames - cache->limits.frames, SHRINK_STEP_FRAMES);
        int error = free_frames(cache, step);
        if (error)
            return error;
        end = retire_frames(cache, end > 1 ? end : arena->end, step);
        turn_pass(&(struct turn){cache});
    }
    return 0;
}

void budget_lock_pins(struct cache *cache)
{
    const struct region *region = &cache->arena.byte_region;
    size_t len = cache->arena.end * PAGE_BYTES;
    bool is_wanted = cache->pinned_pages > 0;

    if (!is_wanted && !cache->is_locked)
        return;
    cache_unlock(cache);
    bool is_locked = is_wanted && mlock2(region->base, len, MLOCK_ONFAULT) == 0;
    if (!is_locked)
        munlock(region->base, region->reserved_bytes);
    cache_lock(cache);
    cache->is_locked = is_locked;
    cache->has_swappable_pins &= is_wanted;
}

static void resize_policy(struct cache *cache, const struct limits *limits)
{
    for (uint32_t part = 0; ghosts_forget_part(&cache->policy.ghosts, limits->frames, part); part++)
        turn_pass(&(struct turn){cache});
    policy_resize(&cache->policy, limits->frames, limits->readahead_pages);
}

static int resize(struct cache *cache, const struct limits *limits)
{
    cache->limits = *limits;
    store_relaxed(&cache->counters[MEMORY_BUDGET], limits->budget_bytes);
    int error = shrink(cache);
    if (error)
        return error;
    arena_grow(&cache->arena, limits->frames);
    cache_wake(cache, &cache->arena);
    resize_policy(cache, limits);
    for (struct turn turn = {cache}; index_resize_step(&cache->index, &cache->arena);)
        turn_step(&turn);
    return 0;
}

static int adopt(struct cache *cache, const struct options *options, uint64_t budget_bytes)
{
    struct limits old = cache->limits;
    struct limits new = limits_for(options, budget_bytes, cache->aside_bytes);

    if (new.frames > cache->arena.max_frames ||
        region_open(&cache->arena.byte_region, (new.frames + UINT64_C(1)) * PAGE_BYTES))
        return fail(-ENOMEM,
                    "the budget cannot grow so far: the process's address space is limited");
    if (new.frames < old.frames &&
        (new.frames < frames_in(MIN_BUDGET_BYTES) ||
         (uint64_t)cache->pinned_pages + cache->promised_pages + new.data_min_frames > new.frames))
        return fail(-ENOMEM, "the budget is too small for what is pinned%s",
                    *options->tier_dir ? ", and the tier's index" : "");

    int error = resize(cache, &new);
    if (error)
        resize(cache, &old);
    else
        cache->options = *options;
    return error;
}

int budget_configure(struct cache *cache, const struct options *options)
{
    uint64_t budget_bytes = 0;
    int error = budget_check_options(options, &budget_bytes);
    uint32_t end = cache->arena.end;

    if (!error)
        error = adopt(cache, options, budget_bytes);
    if (cache->arena.end > end)
        budget_lock_pins(cache);
    return error;
}

static int reserve(struct cache *cache, uint32_t max_frames)
{
    int error = arena_init(&cache->arena, max_frames);
    if (error)
        return error;

    struct policy_user user = {
        .context = cache,
        .nodes = (char *)&cache->arena.pages->policy,
        .stride = sizeof(struct page),
        .key_of = key_of_frame,
        .claim = claim_frame,
    };
    error = index_init(&cache->index, &cache->arena);
    if (!error)
        error = policy_init(&cache->policy, &user, max_frames);
    if (error)
        budget_destroy(cache);
    return error;
}

int budget_init(struct cache *cache, const struct options *options)
{
    uint64_t budget_bytes = 0;
    int error = budget_check_options(options, &budget_bytes);
    if (error)
        return error;

    /* Room to grow to all of the RAM, unless ulimit -v or strict overcommit forbids it. */
    error = reserve(cache, frames_in(machine_ram_bytes()));
    if (error)
        error = reserve(cache, frames_in(budget_bytes));
    if (error)
        return fail_errno(error, "cannot reserve address space for the budget");
    return adopt(cache, options, budget_bytes);
}

void budget_destroy(struct cache *cache)
{
    policy_destroy(&cache->policy);
    index_destroy(&cache->index);
    arena_destroy(&cache->arena);
}
