/*
 * The threads that serve requests. libfuse's own loop stops at ten, which a few stalled requests
 * use up, and cancels its threads in the middle of their work.
 *
 * The kernel gives each request to the reader that has slept longest, and waking it takes longer
 * than most requests do. So while there is one caller, one thread reads and serves, and stays awake
 * for a moment in between. A spare one steps in if that thread is held up.
 *
 * A thread that goes from reading to serving and back takes no lock. It changes its own count first
 * and then looks at the others, so of two that pass each other, one sees the other.
 * tests/models/workers.pml checks that no request is then left without a reader.
 */
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "mount/fuse/watchdog.h"

#define MAX_WORKERS 1024
#define MAX_READERS 32
#define MAX_IDLE_WORKERS 6       /* that stay for good, or keep a buffer for the largest write */
#define LINGER_NS (3 * NS_PER_S) /* for which the others wait for the next burst */
#define BUFFER_STEP_BYTES (64 * KIB)
#define MAX_FINISHING_WORKERS 6
#define DRAIN_POLLS 1000
#define DRAIN_POLL_MS 1
#define USUAL_DESCRIPTORS 1024

#define BUSY_POLL_NS (NS_PER_MS / 20)
#define SPARE_TIMEOUT_NS NS_PER_MS

/* For how long after a sign of it several threads read. */
#define MANY_CALLERS_NS (5 * NS_PER_MS)
#define OVERLAP_NS (NS_PER_MS / 2)
#define BULK_BYTES (32 * KIB)

/*
 * A write that waits for a slow source keeps its bytes outside the budget. Beyond so many, further
 * requests are left with the kernel, unless the source has stalled: then all would wait for good.
 */
#define MAX_WAITING_WRITE_BYTES (8 * MIB)
#define STALL_NS (2 * NS_PER_S)

struct worker {
    struct mount *mount;
    char *buffer;         /* of REQUEST_BYTES */
    size_t touched_bytes; /* of those */
    struct request request;
    struct service service;
    uint32_t replied_bytes; /* after the header */
    bool is_finishing;
};

/* (m) mutex; (a) atomic; (w) atomic, and written under the mutex; (c) constant */
static struct {
    pthread_mutex_t mutex;
    pthread_cond_t change, call, room;
    unsigned spare;                 /* (m) */
    _Atomic unsigned reading, busy; /* (a) */
    _Atomic unsigned finishing;     /* (a) busy ones that have answered, and will soon read again */
    _Atomic uint64_t requests;      /* (a) ever */
    _Atomic uint64_t concurrent_until_ns;     /* (a) only a guess, so an update may be lost */
    _Atomic uint32_t last_caller;             /* (a) */
    _Atomic uint64_t write_bytes;             /* (a) in the requests that are being served */
    uint64_t written_bytes, written_since_ns; /* (m) by the engine, and since when that is so */
    _Atomic bool has_timed_spare, halted;     /* (w) */
    bool lacks_spare, ended;                  /* (m) */
    bool may_busy_poll;                       /* (c) */
} workers = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, PTHREAD_COND_INITIALIZER,
             PTHREAD_COND_INITIALIZER};

static __thread struct worker *own_worker;

static void *work(void *argument);

static void free_worker(struct worker *worker)
{
    if (worker->buffer != MAP_FAILED)
        munmap(worker->buffer, REQUEST_BYTES);
    free(worker);
}

static int start_worker(struct mount *mount)
{
    struct worker *worker = malloc(sizeof *worker);
    if (!worker)
        return -ENOMEM;

    *worker = (struct worker){mount, mmap(NULL, REQUEST_BYTES, PROT_READ | PROT_WRITE,
                                          MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)};
    int error =
        worker->buffer == MAP_FAILED ? -ENOMEM : start_detached_thread("vmio-fuse", work, worker);
    if (error)
        free_worker(worker);
    return error;
}

static int add_spare(struct mount *mount)
{
    int error = start_worker(mount);

    workers.spare += !error;
    workers.lacks_spare = error != 0;
    return error;
}

bool workers_replenish(struct mount *mount)
{
    pthread_mutex_lock(&workers.mutex);
    bool is_lacking = workers.lacks_spare && !workers.reading && !workers.spare && add_spare(mount);
    pthread_mutex_unlock(&workers.mutex);
    return is_lacking;
}

static bool is_concurrent(void)
{
    return monotonic_ns() < workers.concurrent_until_ns;
}

/* The kernel sends these when it likes, on nobody's behalf. */
static bool is_background(uint32_t opcode)
{
    return opcode == FUSE_RELEASE || opcode == FUSE_RELEASEDIR || opcode == FUSE_FORGET ||
           opcode == FUSE_BATCH_FORGET;
}

/* Whether its caller may send more before this is answered: read-ahead, or asynchronous I/O. */
static bool may_overlap(const struct request *request)
{
    return request->size >= BULK_BYTES || (request->size && (request->flags & O_DIRECT)) ||
           (request->kernel_opcode == FUSE_READ && request->is_for_pages);
}

static void expect_concurrency(uint64_t for_ns)
{
    store_relaxed(&workers.concurrent_until_ns,
                  max_u64(workers.concurrent_until_ns, monotonic_ns() + for_ns));
}

static void note_caller(const struct mount *mount, const struct request *request)
{
    const struct fuse_in_header *header = request->header;

    if (is_background(header->opcode)) {
        if (tree_is_remote(mount->tree)) /* a close waits for the store, and its caller does not */
            expect_concurrency(OVERLAP_NS);
        return;
    }
    /* Write-back has no pid, nor has a caller outside our namespace. */
    if (!header->pid || header->pid != workers.last_caller)
        expect_concurrency(MANY_CALLERS_NS);
    else if (may_overlap(request))
        expect_concurrency(OVERLAP_NS);
    store_relaxed(&workers.last_caller, header->pid);
}

static uint64_t write_bytes_of(const struct fuse_in_header *header)
{
    return header->opcode == FUSE_WRITE ? header->len : 0;
}

static void call_spare(struct mount *mount)
{
    bool needs_watchdog = false;

    pthread_mutex_lock(&workers.mutex);
    if (workers.spare)
        pthread_cond_signal(&workers.call);
    else if (!workers.reading && workers.busy < MAX_WORKERS &&
             workers.finishing < MAX_FINISHING_WORKERS)
        needs_watchdog = add_spare(mount) != 0;
    pthread_mutex_unlock(&workers.mutex);
    if (needs_watchdog)
        watchdog_wake();
}

static void stop_being_busy(void)
{
    if (--workers.busy || !workers.halted)
        return;
    pthread_mutex_lock(&workers.mutex);
    pthread_cond_broadcast(&workers.change);
    pthread_mutex_unlock(&workers.mutex);
}

/* Returns false if no more requests are served. */
static bool begin_request(struct mount *mount, const struct request *request)
{
    workers.busy++;
    if (workers.halted) {
        stop_being_busy();
        return false;
    }
    note_caller(mount, request);
    workers.requests++;
    workers.write_bytes += write_bytes_of(request->header);
    if (--workers.reading == 0 && (is_concurrent() || !workers.has_timed_spare))
        call_spare(mount);
    return true;
}

/* Its caller may send more before it gets the processor again, and each would start a thread. */
void workers_note_reply(const struct iovec *iov, int count)
{
    struct worker *worker = own_worker;

    for (int i = 1; worker && i < count; i++)
        worker->replied_bytes += (uint32_t)iov[i].iov_len;
    /* A release is answered first, and may then wait for the source. */
    if (!worker || worker->is_finishing || is_background(worker->request.kernel_opcode))
        return;
    worker->is_finishing = true;
    workers.finishing++;
}

uint32_t workers_replied_bytes(void)
{
    return own_worker->replied_bytes;
}

static bool source_has_stalled(const struct mount *mount)
{
    uint64_t now_ns = monotonic_ns();
    uint64_t written_bytes = engine_counter(mount->engine, IO_WRITE_BYTES);

    if (written_bytes != workers.written_bytes || !workers.written_since_ns) {
        workers.written_bytes = written_bytes;
        workers.written_since_ns = now_ns;
    }
    return now_ns - workers.written_since_ns >= STALL_NS;
}

static void await_room(const struct mount *mount)
{
    if (workers.write_bytes <= MAX_WAITING_WRITE_BYTES)
        return;
    pthread_mutex_lock(&workers.mutex);
    while (workers.write_bytes > MAX_WAITING_WRITE_BYTES && !source_has_stalled(mount))
        linux_system.wait(&workers.room, &workers.mutex, workers.written_since_ns + STALL_NS);
    pthread_mutex_unlock(&workers.mutex);
}

static void make_room(uint64_t write_bytes)
{
    pthread_mutex_lock(&workers.mutex);
    workers.write_bytes -= write_bytes;
    workers.written_since_ns = 0;
    pthread_cond_broadcast(&workers.room);
    pthread_mutex_unlock(&workers.mutex);
}

enum next_step {
    STEP_EXIT,
    STEP_READ,
    STEP_READ_ALONE,
};

/*
 * Returns when this spare thread should read, or is no longer needed. While requests are coming,
 * one spare has a timeout, and steps in when none has been taken for a whole period. Needs the
 * mutex.
 */
static enum next_step stand_by(void)
{
    uint64_t seen = workers.requests - 1;
    uint64_t leave_ns = monotonic_ns() + LINGER_NS;

    for (;;) {
        uint64_t requests = workers.requests;
        bool is_quiet = seen == requests;
        if (workers.reading == 0 && (is_concurrent() || workers.busy == 0 || is_quiet)) {
            workers.spare--;
            workers.reading++;
            return STEP_READ;
        }
        seen = requests;
        if (!workers.has_timed_spare && !is_quiet) {
            workers.has_timed_spare = true;
            linux_system.wait(&workers.call, &workers.mutex, monotonic_ns() + SPARE_TIMEOUT_NS);
            workers.has_timed_spare = false;
        } else if (workers.spare <= MAX_IDLE_WORKERS) {
            linux_system.wait(&workers.call, &workers.mutex, NEVER);
        } else if (monotonic_ns() < leave_ns) {
            linux_system.wait(&workers.call, &workers.mutex, leave_ns);
        } else {
            workers.spare--;
            return STEP_EXIT;
        }
    }
}

static void shrink_buffer(struct worker *worker, size_t kept_bytes)
{
    if (worker->touched_bytes <= kept_bytes)
        return;
    madvise(worker->buffer + kept_bytes, REQUEST_BYTES - kept_bytes, MADV_DONTNEED);
    worker->touched_bytes = kept_bytes;
}

static enum next_step become_spare(struct worker *worker)
{
    pthread_mutex_lock(&workers.mutex);
    if (workers.reading + workers.spare >= MAX_IDLE_WORKERS)
        shrink_buffer(worker, BUFFER_STEP_BYTES);
    workers.spare++;
    enum next_step step = stand_by();
    pthread_mutex_unlock(&workers.mutex);
    return step;
}

static enum next_step end_request(struct worker *worker)
{
    uint64_t write_bytes = write_bytes_of(worker->request.header);

    workers.finishing -= worker->is_finishing;
    worker->is_finishing = false;
    if (write_bytes)
        make_room(write_bytes);
    stop_being_busy();

    bool is_alone = !is_concurrent();
    unsigned enough = worker->touched_bytes > BUFFER_STEP_BYTES ? MAX_IDLE_WORKERS : MAX_READERS;
    if (workers.reading >= (is_alone ? 1 : enough))
        return become_spare(worker);
    workers.reading++;
    return is_alone ? STEP_READ_ALONE : STEP_READ;
}

static void busy_poll(const struct mount *mount, uint64_t until_ns)
{
    struct pollfd device = {mount->channel, POLLIN};

    while (poll(&device, 1, 0) == 0 && monotonic_ns() < until_ns)
        ;
}

static void end_session(void)
{
    pthread_mutex_lock(&workers.mutex);
    if (!workers.ended)
        kill(getpid(), SIGUSR1);
    workers.ended = true;
    pthread_mutex_unlock(&workers.mutex);
}

/* Whatever waits for an answer gets one: the daemon may go on writing for a long time. */
static int receive(struct worker *worker)
{
    const struct fuse_in_header *header = (const void *)worker->buffer;
    int error;

    while (!(error = session_receive(worker->mount, worker->buffer, &worker->request)) &&
           !begin_request(worker->mount, &worker->request))
        if (header->opcode != FUSE_FORGET && header->opcode != FUSE_BATCH_FORGET &&
            header->opcode != FUSE_INTERRUPT)
            session_reply(worker->mount, header->unique, -ENOTCONN, NULL, 0);
    return error;
}

/* Many threads may wait, each with a buffer that an earlier write has filled. */
static void note_buffer_use(struct worker *worker)
{
    size_t used_bytes =
        min_u64(round_up(worker->request.header->len, BUFFER_STEP_BYTES), REQUEST_BYTES);

    if (load_relaxed(&workers.busy) > MAX_IDLE_WORKERS)
        shrink_buffer(worker, used_bytes);
    worker->touched_bytes = max_u64(worker->touched_bytes, used_bytes);
}

static void serve(struct worker *worker)
{
    worker->replied_bytes = 0;
    if (watchdog_begin(worker->mount, &worker->service))
        serve_with_retries(worker->mount, &worker->request);
    watchdog_end(worker->mount, &worker->service);
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    struct mount *mount = worker->mount;
    bool came_soon = false;

    own_worker = worker;
    watchdog_add(&worker->service, &worker->request);
    pthread_mutex_lock(&workers.mutex);
    enum next_step step = stand_by();
    pthread_mutex_unlock(&workers.mutex);
    for (; step != STEP_EXIT; step = end_request(worker)) {
        await_room(mount);
        uint64_t idle_since_ns = monotonic_ns();
        if (step == STEP_READ_ALONE && came_soon && workers.may_busy_poll)
            busy_poll(mount, idle_since_ns + BUSY_POLL_NS);
        if (receive(worker)) {
            end_session();
            break;
        }
        came_soon = monotonic_ns() - idle_since_ns < 4 * BUSY_POLL_NS;
        note_buffer_use(worker);
        serve(worker);
    }
    watchdog_remove(&worker->service);
    free_worker(worker);
    return NULL;
}

/* With threads, each doubling of the table would stop a request for some 10 ms of RCU. */
static void grow_descriptor_table(const struct mount *mount)
{
    int highest = fcntl(mount->channel, F_DUPFD_CLOEXEC, USUAL_DESCRIPTORS - 1);

    if (highest >= 0)
        close(highest);
}

int workers_start(struct mount *mount)
{
    cpu_set_t cpus;

    grow_descriptor_table(mount);
    /* On one processor it would only keep the caller from running. */
    workers.may_busy_poll = sched_getaffinity(0, sizeof cpus, &cpus) || CPU_COUNT(&cpus) > 1;
    pthread_mutex_lock(&workers.mutex);
    int error = watchdog_start(mount) ?: add_spare(mount);
    pthread_mutex_unlock(&workers.mutex);
    return error;
}

bool workers_have_ended(void)
{
    pthread_mutex_lock(&workers.mutex);
    bool ended = workers.ended;
    pthread_mutex_unlock(&workers.mutex);
    return ended;
}

bool workers_are_serving(void)
{
    pthread_mutex_lock(&workers.mutex);
    bool are_serving = !workers.ended && !workers.halted;
    pthread_mutex_unlock(&workers.mutex);
    return are_serving;
}

void workers_drain(struct mount *mount)
{
    struct pollfd device = {mount->channel, POLLIN};

    /* Twice in a row, since a request that has just been read is not counted yet. */
    for (int polls = 0, quiet = 0; polls < DRAIN_POLLS && quiet < 2; polls++) {
        bool is_queued = poll(&device, 1, 0) > 0 && !(device.revents & POLLERR);
        pthread_mutex_lock(&workers.mutex);
        quiet = is_queued || workers.busy ? 0 : quiet + 1;
        pthread_mutex_unlock(&workers.mutex);
        poll(NULL, 0, DRAIN_POLL_MS);
    }
}

void workers_halt(void)
{
    pthread_mutex_lock(&workers.mutex);
    workers.halted = true;
    while (workers.busy)
        pthread_cond_wait(&workers.change, &workers.mutex);
    pthread_mutex_unlock(&workers.mutex);
}
