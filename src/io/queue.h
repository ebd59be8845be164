/* Asynchronous transfers: on io_uring where it can do them, and otherwise on the pool. */
#pragma once

#include "io/transfer.h"

enum io_engine {
    IO_ENGINE_AUTO,
    IO_ENGINE_URING,
    IO_ENGINE_THREADS,
};

struct queue {
    struct pool pool;
    struct uring *uring; /* NULL if threads do everything */
};

int queue_start(struct queue *queue, const struct system *system, enum io_engine engine);

/* No transfer may be under way. */
void queue_stop(struct queue *queue);

/* Never blocks, and never calls transfer->done on this thread. */
void queue_transfer(struct queue *queue, struct transfer *transfer);
