/* The engine, as its front ends see it. This header is private; vmio.h is the public one. */
#pragma once

#include "engine/auto_budget.h"
#include "file/api.h"
#include "map/api.h"
#include "meta/api.h"

struct vmio_cache {
    struct cache cache;
    struct files files;
    struct meta meta;
    struct maps maps;
    struct auto_budget auto_budget;
    struct list link; /* in the process's caches, under their own mutex */
};

int engine_create(const struct system *system, const struct options *options,
                  struct vmio_cache **result);

/* Gives up whatever is not written; vmio_destroy syncs first. */
void engine_free(struct vmio_cache *engine);

uint64_t engine_get(struct vmio_cache *engine, enum name_id id);
int engine_get_text(struct vmio_cache *engine, enum name_id id, char *buf, size_t size);

struct setting {
    enum name_id id;
    const char *value;
};

/* Puts all of them in force, or none. */
int engine_set(struct vmio_cache *engine, const struct setting *settings, size_t count);

/* Takes bytes out of the budget, for pinned data in other memory; a negative count gives them back.
 */
int engine_set_aside(struct vmio_cache *engine, int64_t bytes);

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
