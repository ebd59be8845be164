/* The thread that resizes the budget while memory=auto. Guarded by the cache's lock. */
#pragma once

#include "cache/cache.h"
#include "util/machine.h"

struct auto_budget {
    pthread_t thread;
    pthread_cond_t change;
    bool is_started, stopping;
    uint64_t shrunk_ns;
};

struct vmio_cache;

/*
 * If the options say "auto", fills in the budget. Under auto already, that is the next
 * step from the present one. The engine's cache may be still to be made, and zeroed.
 */
void auto_budget_choose(struct vmio_cache *engine, const struct machine_memory *machine,
                        struct options *options);

/* Called after the options have changed. */
int auto_budget_follow(struct vmio_cache *engine);

/* Called without the lock. */
void auto_budget_stop(struct vmio_cache *engine);
