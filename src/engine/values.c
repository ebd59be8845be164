/* Reading options and counters. */
#include "cache/budget.h"
#include "engine/layers.h"
#include "util/machine.h"

static uint64_t value_of(struct vmio_cache *engine, enum name_id id)
{
    struct cache *cache = &engine->cache;
    const struct tier *tier = engine->files.tier;
    uint64_t tier_bytes = tier ? tier_memory_bytes(tier) : 0;
    uint64_t aside_bytes = excess(cache->aside_bytes, tier_bytes);
    uint64_t value;
    uint64_t miss_bytes;

    switch (id) {
    case OPTION_MEMORY:
    case MEMORY_BUDGET:
        return cache->limits.budget_bytes;
    case MEMORY_USED:
        return budget_used_bytes(cache);
    case MEMORY_DATA:
        return budget_data_frames(cache) * PAGE_BYTES + aside_bytes;
    case MEMORY_META:
        return cache->meta.frames * PAGE_BYTES;
    case TIER_MEMORY:
        return tier_bytes;
    case TIER_USED:
        return tier ? tier_used_bytes(tier) : 0;
    case OPTION_MEMORY_MIN:
    case OPTION_MEMORY_MAX:
        return options_value(&cache->options, id, machine_usable_bytes());
    case MEMORY_PINNED:
        return cache->pinned_pages * PAGE_BYTES + aside_bytes;
    case MEMORY_SWAPPABLE:
        return aside_bytes + (cache->is_locked && !cache->has_swappable_pins
                                  ? 0
                                  : cache->pinned_pages * PAGE_BYTES);
    case READ_HIT_BYTES:
    case READ_MISS_BYTES:
        tally_sum(&cache->tally, &value, &miss_bytes);
        return id == READ_HIT_BYTES ? value : miss_bytes;
    default:
        if (id < OPTION_COUNT)
            return options_value(&cache->options, id, cache->limits.budget_bytes);
        return files_gauge(&engine->files, id, &value) ? value : load_relaxed(&cache->counters[id]);
    }
}

uint64_t engine_get(struct vmio_cache *engine, enum name_id id)
{
    cache_lock(&engine->cache);
    uint64_t value = value_of(engine, id);
    cache_unlock(&engine->cache);
    return value;
}

int engine_get_text(struct vmio_cache *engine, enum name_id id, char *buf, size_t size)
{
    cache_lock(&engine->cache);
    int error = value_format(&engine->cache.options, id, value_of(engine, id), buf, size);
    cache_unlock(&engine->cache);
    return error;
}

uint64_t engine_counter(const struct vmio_cache *engine, enum name_id id)
{
    return load_relaxed(&engine->cache.counters[id]);
}

void engine_count(struct vmio_cache *engine, enum name_id id, uint64_t amount)
{
    cache_count(&engine->cache, id, amount);
}

void engine_set_gauge(struct vmio_cache *engine, enum name_id id, uint64_t value)
{
    store_relaxed(&engine->cache.counters[id], value);
}

unsigned engine_source_calls_of_thread(void)
{
    return backing_calls_of_thread;
}

struct capacity engine_capacity(struct vmio_cache *engine)
{
    struct cache *cache = &engine->cache;
    const struct limits *limits = &cache->limits;

    cache_lock(cache);
    struct capacity capacity = {
        .budget_bytes = limits->budget_bytes,
        .frames = limits->frames,
        .readahead_pages = limits->readahead_pages,
        .data_pages = excess(limits->frames, limits->data_min_frames + cache->meta.frames),
        .tier_pages = engine->files.tier ? tier_capacity_pages(engine->files.tier) : 0,
        .free_pages = excess(cache->arena.free_frames, limits->readahead_pages),
    };
    cache_unlock(cache);
    return capacity;
}
