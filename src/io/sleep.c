#include "io/sleep.h"

#include "util/base.h"

void sleep_queues_init(struct sleep_queues *queues)
{
    for (int i = 0; i < SLEEP_QUEUES; i++)
        queues->by_hash[i] = (struct sleep_queue){PTHREAD_COND_INITIALIZER};
}

static struct sleep_queue *queue_of(struct sleep_queues *queues, const void *channel)
{
    return &queues->by_hash[mix64((uintptr_t)channel) % SLEEP_QUEUES];
}

void sleep_on(struct sleep_queues *queues, const struct system *system, pthread_mutex_t *mutex,
              const void *channel, uint64_t deadline_ns)
{
    struct sleep_queue *queue = queue_of(queues, channel);

    queue->sleepers++;
    system->wait(&queue->cond, mutex, deadline_ns);
    queue->sleepers--;
}

void wake_sleepers(struct sleep_queues *queues, const struct system *system, const void *channel)
{
    struct sleep_queue *queue = queue_of(queues, channel);

    if (queue->sleepers)
        system->wake_all(&queue->cond);
}
