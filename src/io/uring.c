#include "io/uring.h"

#include <errno.h>
#include <liburing.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define RING_ENTRIES 128

/* (m) mutex, under which no other lock is taken; (t) the ring's thread alone; (c) constant */
struct uring {
    struct pool *pool;       /* (c) */
    pthread_t thread;        /* (c) */
    int doorbell;            /* (c) an eventfd that the ring reads */
    struct io_uring ring;    /* (t) */
    unsigned in_ring;        /* (t) requests, the doorbell's among them */
    bool doorbell_armed;     /* (t) */
    uint64_t doorbell_value; /* (t) */
    pthread_mutex_t mutex;
    struct job_list waiting; /* (m) */
    bool asleep;             /* (m) the thread will not look at waiting until it is woken */
    bool stopping;           /* (m) */
};

static void prepare(struct uring *uring, struct transfer *t)
{
    struct io_uring_sqe *sqe = io_uring_get_sqe(&uring->ring);

    io_uring_prep_rw(t->is_write ? IORING_OP_WRITEV : IORING_OP_READV, sqe, t->fd, t->iov,
                     (unsigned)t->iov_count, (uint64_t)t->offset);
    io_uring_sqe_set_data(sqe, t);
    uring->in_ring++;
}

static void arm_doorbell(struct uring *uring)
{
    struct io_uring_sqe *sqe = io_uring_get_sqe(&uring->ring);

    io_uring_prep_read(sqe, uring->doorbell, &uring->doorbell_value, sizeof uring->doorbell_value,
                       0);
    io_uring_sqe_set_data(sqe, NULL);
    uring->doorbell_armed = true;
    uring->in_ring++;
}

/* Returns false when it is time to stop. */
static bool take_waiting(struct uring *uring)
{
    pthread_mutex_lock(&uring->mutex);
    bool running = !uring->stopping || uring->doorbell_armed;
    if (running && !uring->doorbell_armed)
        arm_doorbell(uring);
    while (uring->waiting.first && uring->in_ring < RING_ENTRIES)
        prepare(uring, (struct transfer *)job_list_pop(&uring->waiting));
    /* With the ring full, the next completion wakes us soon enough. */
    uring->asleep = uring->in_ring < RING_ENTRIES;
    pthread_mutex_unlock(&uring->mutex);
    return running;
}

static void complete(struct uring *uring, struct transfer *transfer, int result)
{
    /* The pool knows what to do about a refusal of direct I/O. */
    bool retry = result == -EAGAIN || result == -EINTR || result == -ECANCELED || result == -EINVAL;

    if (!retry && transfer_advance(transfer, result))
        transfer->done(transfer);
    else
        pool_submit(uring->pool, &transfer->job);
}

static void reap(struct uring *uring)
{
    struct io_uring_cqe *cqe;

    pthread_mutex_lock(&uring->mutex);
    uring->asleep = false;
    pthread_mutex_unlock(&uring->mutex);

    while (io_uring_peek_cqe(&uring->ring, &cqe) == 0) {
        struct transfer *transfer = io_uring_cqe_get_data(cqe);
        int result = cqe->res;

        io_uring_cqe_seen(&uring->ring, cqe);
        uring->in_ring--;
        if (transfer)
            complete(uring, transfer, result);
        else
            uring->doorbell_armed = false;
    }
}

static void *serve(void *argument)
{
    struct uring *uring = argument;

    while (take_waiting(uring)) {
        /* If the kernel is short of memory, the requests stay queued for the next round. */
        if (io_uring_submit_and_wait(&uring->ring, 1) < 0)
            usleep(1000);
        reap(uring);
    }
    return NULL;
}

static int open_ring(struct uring *uring)
{
    int error = io_uring_queue_init(RING_ENTRIES, &uring->ring, IORING_SETUP_COOP_TASKRUN);
    if (error)
        return error;

    /* A sandbox may allow a ring to be made, but not entered. */
    error = io_uring_get_events(&uring->ring) ?: io_uring_ring_dontfork(&uring->ring);
    if (!error)
        error = uring->pool->system->thread_start(&uring->thread, "vmio-ring", serve, uring);
    if (error)
        io_uring_queue_exit(&uring->ring);
    return error;
}

int uring_start(struct uring **result, struct pool *pool)
{
    struct uring *uring = malloc(sizeof *uring);
    if (!uring)
        return -ENOMEM;

    *uring = (struct uring){
        .pool = pool,
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .doorbell = (int)errno_result(eventfd(0, EFD_CLOEXEC)),
    };
    int error = uring->doorbell < 0 ? uring->doorbell : open_ring(uring);
    if (error) {
        if (uring->doorbell >= 0)
            close(uring->doorbell);
        free(uring);
        return error;
    }
    *result = uring;
    return 0;
}

void uring_stop(struct uring *uring)
{
    pthread_mutex_lock(&uring->mutex);
    uring->stopping = true;
    eventfd_write(uring->doorbell, 1);
    pthread_mutex_unlock(&uring->mutex);

    uring->pool->system->thread_join(uring->thread);
    io_uring_queue_exit(&uring->ring);
    close(uring->doorbell);
    free(uring);
}

void uring_submit(struct uring *uring, struct transfer *transfer)
{
    pthread_mutex_lock(&uring->mutex);
    job_list_push(&uring->waiting, &transfer->job);
    bool wake = uring->asleep;
    uring->asleep = false;
    pthread_mutex_unlock(&uring->mutex);
    if (wake)
        eventfd_write(uring->doorbell, 1);
}
