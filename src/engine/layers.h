/* Inside the engine: its layers in one struct. */
#pragma once

#include "engine/auto_budget.h"
#include "engine/engine.h"
#include "map/api.h"
#include "meta/tree.h"

struct vmio_cache {
    struct cache cache;
    struct files files;
    struct meta meta;
    struct maps maps;
    struct auto_budget auto_budget;
    struct list link; /* in the process's caches, under their own mutex */
};

/* Called with the lock. Takes the resizing sleep lock, and looks at the machine without the lock.
 */
struct machine_memory engine_begin_resize(struct vmio_cache *engine);

/* Called with the lock and that sleep lock. Puts options in force; on failure the old ones stay. */
int engine_configure(struct vmio_cache *engine, const struct options *options);

/* Rises in a forked child, where the caches of the parent have neither memory nor threads. */
extern unsigned engine_fork_generation;

static inline struct vmio_cache *engine_of(struct cache *cache)
{
    return CONTAINER_OF(cache, struct vmio_cache, cache);
}
