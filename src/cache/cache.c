#include "cache/cache.h"

#include "cache/budget.h"
#include "util/error.h"

#define TURN_STEPS 256
#define TURN_NS NS_PER_MS

__thread unsigned backing_calls_of_thread;

int cache_init(struct cache *cache, const struct system *system, const struct options *options,
               const struct reclaim_ops *reclaim_ops)
{
    cache->system = system;
    cache->reclaim_ops = *reclaim_ops;
    cache->lock = (pthread_mutex_t)PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
    cache->turn_steps = TURN_STEPS;
    cache->turn_ns = TURN_NS;
    cache->records = (struct heap){cache, HEAP_RECORDS};
    cache->meta = (struct heap){cache, HEAP_META};
    sleep_queues_init(&cache->sleep_queues);

    int error = budget_init(cache, options);
    if (error)
        return error;

    enum io_engine engine = (enum io_engine)options_value(options, OPTION_IO_ENGINE, 0);
    error = queue_start(&cache->queue, system, engine);
    if (error) {
        budget_destroy(cache);
        return fail_errno(error, "cannot start io.engine=%s",
                          names[OPTION_IO_ENGINE].choices[engine]);
    }
    cache->options.values[OPTION_IO_ENGINE].number =
        cache->queue.uring ? IO_ENGINE_URING : IO_ENGINE_THREADS;
    return 0;
}

void cache_destroy(struct cache *cache)
{
    queue_stop(&cache->queue);
    budget_destroy(cache);
}

void cache_sleep_until(struct cache *cache, const void *channel, enum name_id reason,
                       uint64_t deadline_ns)
{
    cache_count(cache, reason, 1);
    sleep_on(&cache->sleep_queues, cache->system, &cache->lock, channel, deadline_ns);
}

void cache_sleep(struct cache *cache, const void *channel, enum name_id reason)
{
    cache_sleep_until(cache, channel, reason, NEVER);
}

void cache_wake(struct cache *cache, const void *channel)
{
    wake_sleepers(&cache->sleep_queues, cache->system, channel);
}

void sleep_lock(struct cache *cache, bool *taken)
{
    while (*taken)
        cache_sleep(cache, taken, WAIT_LOCK);
    *taken = true;
}

void sleep_unlock(struct cache *cache, bool *taken)
{
    *taken = false;
    cache_wake(cache, taken);
}

static uint64_t next_version(struct cache *cache)
{
    return (uint64_t)++cache->last_version << 32;
}

bool cache_try_close_page(struct cache *cache, struct page *page, uint64_t unless)
{
    uint64_t version = next_version(cache);
    uint64_t state = load_relaxed(&page->state);

    do {
        if (state & unless)
            return false;
    } while (!atomic_compare_exchange_weak(&page->state, &state,
                                           version | (state & ~(PAGE_VERSION | PAGE_READABLE))));
    /* A reader that sees any later store to the page must also see the new version. */
    atomic_thread_fence(memory_order_release);
    return true;
}

void cache_reset_page(struct cache *cache, struct page *page, uint64_t state)
{
    store_relaxed(&page->state, next_version(cache) | state);
    atomic_thread_fence(memory_order_release);
}
