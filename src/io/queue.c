#include "io/queue.h"

#include <errno.h>

#include "io/uring.h"

int queue_start(struct queue *queue, const struct system *system, enum io_engine engine)
{
    queue->uring = NULL;
    int error = pool_start(&queue->pool, system);
    if (error || engine == IO_ENGINE_THREADS)
        return error;

    error = system->has_uring ? uring_start(&queue->uring, &queue->pool) : -ENOSYS;
    if (error && engine == IO_ENGINE_URING) {
        pool_stop(&queue->pool);
        return error;
    }
    return 0;
}

void queue_stop(struct queue *queue)
{
    if (queue->uring)
        uring_stop(queue->uring);
    pool_stop(&queue->pool);
}

static void perform_on_pool(struct job *job)
{
    struct transfer *transfer = (struct transfer *)job;

    transfer_perform(transfer);
    transfer->done(transfer);
}

void queue_transfer(struct queue *queue, struct transfer *transfer)
{
    transfer->job.run = perform_on_pool;
    if (queue->uring && transfer->mode == TRANSFER_DIRECT && transfer->user == NO_USER)
        uring_submit(queue->uring, transfer);
    else
        pool_submit(&queue->pool, &transfer->job);
}
