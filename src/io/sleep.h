/*
 * Waiting under a mutex for anything that has an address, its channel. Channels share a few
 * condition variables, so a sleep may end early, and callers loop.
 */
#pragma once

#include "io/system.h"

#define SLEEP_QUEUES 64

/* Guarded by the mutex that its sleepers pass. */
struct sleep_queues {
    struct sleep_queue {
        pthread_cond_t cond;
        unsigned sleepers;
    } by_hash[SLEEP_QUEUES];
};

void sleep_queues_init(struct sleep_queues *queues);
void sleep_on(struct sleep_queues *queues, const struct system *system, pthread_mutex_t *mutex,
              const void *channel, uint64_t deadline_ns);
void wake_sleepers(struct sleep_queues *queues, const struct system *system, const void *channel);
