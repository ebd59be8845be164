/* Ties the layers together, and sees every cache written out when the process exits. */
#include "engine/layers.h"

#include <stdlib.h>
#include <string.h>
#include <syslog.h>

#include "cache/budget.h"
#include "file/writeback/sweep.h"
#include "util/error.h"
#include "util/machine.h"

unsigned engine_fork_generation;

static pthread_mutex_t engines_mutex = PTHREAD_MUTEX_INITIALIZER;
static struct list engines = {&engines, &engines};

static void forget_engines_in_child(void)
{
    engine_fork_generation++;
    engines_mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    list_init(&engines);
}

__attribute__((constructor)) static void watch_for_forks(void)
{
    pthread_atfork(NULL, NULL, forget_engines_in_child);
}

/* After the program's own exit handlers and destructors, which may still write. */
__attribute__((destructor(101))) static void sync_at_exit(void)
{
    pthread_mutex_lock(&engines_mutex);
    list_for_each (struct vmio_cache, engine, &engines, link)
        if (files_sync(&engine->files))
            syslog(LOG_ERR, "vmio: data was lost at exit: %s", last_error());
    pthread_mutex_unlock(&engines_mutex);
}

static bool launder(struct cache *cache)
{
    return writeback_launder(&engine_of(cache)->files);
}

static bool evict_meta(struct cache *cache, uint32_t idle_loads)
{
    return meta_evict(&engine_of(cache)->meta, idle_loads);
}

static bool reclaim_nodes(struct cache *cache)
{
    return meta_reclaim_nodes(&engine_of(cache)->meta);
}

int engine_check_options(const struct options *options, uint64_t *budget_bytes)
{
    return budget_check_options(options, budget_bytes) ?: tier_check_options(options);
}

static int set_aside_for_tier(struct cache *cache, int64_t bytes)
{
    return engine_set_aside(engine_of(cache), bytes);
}

static int open_tier(struct vmio_cache *engine, const char *source, void (*warn)(const char *))
{
    struct tier *tier = NULL;
    int error =
        tier_open(&engine->cache, &(struct tier_owner){source, warn, set_aside_for_tier}, &tier);

    cache_lock(&engine->cache);
    engine->files.tier = tier;
    cache_unlock(&engine->cache);
    return error;
}

int engine_create(const struct system *system, const struct options *options,
                  struct vmio_cache **result)
{
    return engine_create_for(system, options, "", NULL, result);
}

int engine_create_for(const struct system *system, const struct options *options,
                      const char *source, void (*warn)(const char *text),
                      struct vmio_cache **result)
{
    static const struct reclaim_ops reclaim_ops = {pages_key, pages_evict, pages_move,
                                                   launder,   evict_meta,  reclaim_nodes};
    struct vmio_cache *engine = aligned_alloc(_Alignof(struct vmio_cache), sizeof *engine);
    if (!engine)
        return fail(-ENOMEM, "out of memory");

    memset(engine, 0, sizeof *engine);
    engine->cache.fork_generation = engine_fork_generation;
    meta_init(&engine->meta, &engine->files);
    maps_init(&engine->maps, &engine->files);
    struct options chosen = *options;
    struct machine_memory machine = machine_memory();
    auto_budget_choose(engine, &machine, &chosen);
    int error =
        tier_check_options(options) ?: cache_init(&engine->cache, system, &chosen, &reclaim_ops);
    if (!error && (error = files_start(&engine->files, &engine->cache)))
        cache_destroy(&engine->cache);
    if (error) {
        free(engine);
        return error;
    }
    list_init(&engine->link);
    pthread_mutex_lock(&engines_mutex);
    list_move_back(&engines, &engine->link);
    pthread_mutex_unlock(&engines_mutex);
    error = open_tier(engine, source, warn);
    cache_lock(&engine->cache);
    if (!error)
        error = auto_budget_follow(engine);
    cache_unlock(&engine->cache);
    if (error)
        engine_free(engine);
    else
        *result = engine;
    return error;
}

static void *finish_freeing(void *argument)
{
    struct vmio_cache *engine = argument;

    files_stop(&engine->files);
    if (engine->files.tier)
        tier_close(engine->files.tier);
    cache_destroy(&engine->cache);
    free(engine);
    return NULL;
}

/* Returns whether its disk has answered every call, in good time. */
static bool stop_tier(struct vmio_cache *engine)
{
    struct cache *cache = &engine->cache;
    uint64_t deadline_ns = cache->system->monotonic_ns() + TIER_PATIENCE_NS;

    cache_lock(cache);
    bool has_stopped = tier_stop(engine->files.tier, deadline_ns);
    while (engine->files.fetches && cache->system->monotonic_ns() < deadline_ns)
        cache_sleep_until(cache, &engine->files.fetches, WAIT_READ, deadline_ns);
    has_stopped &= engine->files.fetches == 0;
    cache_unlock(cache);
    return has_stopped;
}

void engine_free(struct vmio_cache *engine)
{
    const struct system *system = engine->cache.system;
    pthread_t thread;

    pthread_mutex_lock(&engines_mutex);
    list_remove(&engine->link);
    pthread_mutex_unlock(&engines_mutex);
    auto_budget_stop(engine);
    cache_lock(&engine->cache);
    if (engine->files.tier)
        tier_stop_growing(engine->files.tier);
    cache_unlock(&engine->cache);
    maps_stop(&engine->maps);
    meta_stop(&engine->meta);
    /* A call to a disk cannot be taken back, so the memory that it uses must outlast it. */
    if (engine->files.tier && !stop_tier(engine) &&
        system->thread_start(&thread, "vmio-end", finish_freeing, engine) == 0)
        system->thread_detach(thread);
    else
        finish_freeing(engine);
}

bool engine_tier_source(const char *directory, char source[PATH_MAX])
{
    return tier_peek_source(&linux_system, directory, source);
}

struct files *engine_files(struct vmio_cache *engine)
{
    return &engine->files;
}

int engine_open_tree(struct vmio_cache *engine, const char *path, struct options *options,
                     const struct tree_observer *observer, struct vmio_tree **tree)
{
    int error = tree_open(&engine->meta, path, options, observer, tree);

    cache_lock(&engine->cache);
    engine->cache.options.values[OPTION_COHERENCE] = options->values[OPTION_COHERENCE];
    engine->cache.options.values[OPTION_OPEN_CHECK] = options->values[OPTION_OPEN_CHECK];
    cache_unlock(&engine->cache);
    return error;
}

struct machine_memory engine_begin_resize(struct vmio_cache *engine)
{
    struct cache *cache = &engine->cache;

    /* The sleep lock comes first: a wait for it would outdate what we read of the machine. */
    sleep_lock(cache, &cache->resizing);
    cache_unlock(cache);
    struct machine_memory machine = machine_memory();
    cache_lock(cache);
    return machine;
}

int engine_configure(struct vmio_cache *engine, const struct options *options)
{
    int error = budget_configure(&engine->cache, options);

    files_reconfigure(&engine->files);
    return error;
}

int engine_set_aside(struct vmio_cache *engine, int64_t bytes)
{
    struct cache *cache = &engine->cache;

    cache_lock(cache);
    sleep_lock(cache, &cache->resizing);
    struct options options = cache->options;
    cache->aside_bytes += (uint64_t)bytes;
    int error = engine_configure(engine, &options);
    if (error)
        cache->aside_bytes -= (uint64_t)bytes;
    sleep_unlock(cache, &cache->resizing);
    cache_unlock(cache);
    return error;
}

int engine_set(struct vmio_cache *engine, const struct setting *settings, size_t count)
{
    struct cache *cache = &engine->cache;

    for (size_t i = 0; i < count; i++)
        if (names[settings[i].id].fixed)
            return fail(-EINVAL, "%s cannot be changed while the cache runs",
                        names[settings[i].id].text);

    cache_lock(cache);
    struct machine_memory machine = engine_begin_resize(engine);
    struct options options = cache->options;
    int error = 0;
    for (size_t i = 0; i < count && !error; i++)
        error = options_assign(&options, settings[i].id, settings[i].value);
    if (!error && !(error = tier_check_options(&options))) {
        auto_budget_choose(engine, &machine, &options);
        error = engine_configure(engine, &options) ?: auto_budget_follow(engine);
    }
    sleep_unlock(cache, &cache->resizing);
    if (!error && engine->files.tier)
        error = tier_follow_options(engine->files.tier);
    cache_unlock(cache);
    return error;
}
