#include "engine/auto_budget.h"

#include "cache/budget.h"
#include "engine/headroom.h"
#include "engine/layers.h"
#include "util/error.h"

static struct headroom_view view_of(const struct machine_memory *machine,
                                    const struct options *options)
{
    return (struct headroom_view){
        .machine = *machine,
        .min_bytes = options_value(options, OPTION_MEMORY_MIN, machine->total_bytes),
        .max_bytes = min_u64(options_value(options, OPTION_MEMORY_MAX, machine->total_bytes),
                             machine->total_bytes),
    };
}

void auto_budget_choose(struct vmio_cache *engine, const struct machine_memory *machine,
                        struct options *options)
{
    const struct cache *cache = &engine->cache;
    struct headroom_view view = view_of(machine, options);

    if (!options->is_auto)
        return;
    view.budget_bytes = cache->limits.budget_bytes;
    if (view.budget_bytes) {
        view.resident_bytes = budget_resident_bytes(cache);
        view.min_bytes = max_u64(view.min_bytes, budget_least_bytes(cache));
    }
    if (!cache->options.is_auto) {
        view.calm_ns = NEVER;
        view.machine.stalled_percent = 0; /* or a new cache could not begin above its least */
        options->values[OPTION_MEMORY].number = headroom_budget(&view);
        return;
    }
    uint64_t now_ns = cache->system->monotonic_ns();
    view.dirty_bytes = engine->files.unwritten_pages * PAGE_BYTES;
    view.calm_ns = now_ns - engine->auto_budget.shrunk_ns;
    options->values[OPTION_MEMORY].number = headroom_budget(&view);
    if (options->values[OPTION_MEMORY].number < view.budget_bytes)
        engine->auto_budget.shrunk_ns = now_ns;
}

/* Returns when to look again. */
static uint64_t adjust(struct vmio_cache *engine)
{
    struct cache *cache = &engine->cache;
    struct machine_memory machine = engine_begin_resize(engine);
    struct options options = cache->options;

    auto_budget_choose(engine, &machine, &options);
    if (options.is_auto && options.values[OPTION_MEMORY].number != cache->limits.budget_bytes)
        engine_configure(engine, &options); /* if it cannot, the next look tries again */
    sleep_unlock(cache, &cache->resizing);
    return cache->system->monotonic_ns() + headroom_pause_ns(&machine);
}

static void *follow_machine(void *argument)
{
    struct vmio_cache *engine = argument;
    struct cache *cache = &engine->cache;

    cache_lock(cache);
    while (!engine->auto_budget.stopping) {
        uint64_t next_ns = cache->options.is_auto ? adjust(engine) : NEVER;
        if (!engine->auto_budget.stopping)
            cache->system->wait(&engine->auto_budget.change, &cache->lock, next_ns);
    }
    cache_unlock(cache);
    return NULL;
}

int auto_budget_follow(struct vmio_cache *engine)
{
    struct auto_budget *own = &engine->auto_budget;
    const struct system *system = engine->cache.system;

    if (own->is_started) {
        system->wake_one(&own->change);
    } else if (engine->cache.options.is_auto) {
        own->change = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
        int error = system->thread_start(&own->thread, "vmio-auto", follow_machine, engine);
        if (error) {
            engine->cache.options.is_auto = false;
            return fail_errno(error, "cannot start the thread for memory=auto");
        }
        own->is_started = true;
    }
    return 0;
}

void auto_budget_stop(struct vmio_cache *engine)
{
    struct auto_budget *own = &engine->auto_budget;

    if (!own->is_started)
        return;
    cache_lock(&engine->cache);
    own->stopping = true;
    engine->cache.system->wake_one(&own->change);
    cache_unlock(&engine->cache);
    engine->cache.system->thread_join(own->thread);
}
