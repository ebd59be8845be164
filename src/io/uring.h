/*
 * Direct transfers on io_uring. One thread of ours submits and reaps them all, since the kernel
 * cancels the requests of a thread that exits.
 */
#pragma once

#include "io/transfer.h"

struct uring;

/* What the ring cannot finish in one step goes to the pool, as the transfer's job. */
int uring_start(struct uring **result, struct pool *pool);

/* No transfer may be under way. */
void uring_stop(struct uring *uring);

void uring_submit(struct uring *uring, struct transfer *transfer);
