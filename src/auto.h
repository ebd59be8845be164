/* The thread that applies the governor's decisions while memory=auto. Guarded by the cache's lock.
 */
#pragma once

#include "core/cache.h"

struct auto_budget {
    pthread_t thread;
    pthread_cond_t change;
    bool is_started, stopping;
    uint64_t shrunk_ns;
};

struct vmio_cache;

/* If the options say "auto", fills in the budget to begin with. cache is NULL if there is none yet.
 */
void auto_budget_choose(const struct cache *cache, struct options *options);

/* Called after the options have changed. */
int auto_budget_follow(struct vmio_cache *engine);

/* Called without the lock. */
void auto_budget_stop(struct vmio_cache *engine);
