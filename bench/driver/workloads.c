#include "workloads.h"

#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "pattern.h"

#define MAX_THREADS 64
#define BATCH_READS UINT64_C(1024)
#define SECTOR_BYTES 512
#define SECTORS_WRITTEN_FIELD 7

struct worker {
    _Alignas(64) const struct job *job;
    const struct workload *workload;
    vmio_cache *cache;
    vmio_file *file; /* or NULL, and then fd */
    int fd;
    uint64_t key;
    char *buf;
    struct walk walk;
    struct outcome outcome;
    pthread_t thread;
};

struct workload {
    const char *verb;
    void (*run)(struct worker *worker);
    int open_flags;
    uint64_t buffer_blocks;
};

/* ---- Reading ---- */

static inline void check(const struct worker *w, const void *buf, int64_t len, uint64_t offset)
{
    if (len != (int64_t)w->job->block)
        die("%s: a read at %" PRIu64 " gave %" PRId64 " %s", w->job->name, offset, len,
            vmio_last_error());
    if (!(w->job->check_all ? pattern_matches(buf, (size_t)len, w->key, offset)
                            : pattern_samples_match(buf, (size_t)len, w->key, offset)))
        die("%s: wrong bytes in the block at %" PRIu64, w->job->name, offset);
}

static void read_blocks(struct worker *w)
{
    for (uint64_t i = 0; i < w->job->count; i++) {
        uint64_t offset = walk_next(&w->walk);
        ssize_t len = w->file ? vmio_pread(w->file, w->buf, w->job->block, (off_t)offset)
                              : pread(w->fd, w->buf, w->job->block, (off_t)offset);
        check(w, w->buf, len, offset);
    }
}

static void borrow_blocks(struct worker *w)
{
    for (uint64_t i = 0; i < w->job->count; i++) {
        uint64_t offset = walk_next(&w->walk);
        const void *data = NULL;
        ssize_t len = vmio_borrow(w->file, (off_t)offset, w->job->block, &data);
        check(w, data, len, offset);
        must_vmio(vmio_release(w->cache, data, (size_t)len));
    }
}

static void read_batches(struct worker *w)
{
    struct vmio_read reads[BATCH_READS];

    for (uint64_t left = w->job->count, count; left; left -= count) {
        count = left < BATCH_READS ? left : BATCH_READS;
        for (uint64_t i = 0; i < count; i++)
            reads[i] = (struct vmio_read){w->file, w->buf + i * w->job->block, w->job->block,
                                          (off_t)walk_next(&w->walk)};
        must_vmio(vmio_read_batch(reads, count));
        for (uint64_t i = 0; i < count; i++)
            check(w, reads[i].buf, reads[i].result, (uint64_t)reads[i].offset);
    }
}

static void read_mapping(struct worker *w)
{
    size_t len = w->job->offset + w->job->bytes;
    char *bytes = mmap(NULL, len, PROT_READ, MAP_SHARED, w->fd, 0);

    must(bytes == MAP_FAILED ? -1 : 0, "mmap");
    for (uint64_t i = 0; i < w->job->count; i++) {
        uint64_t offset = walk_next(&w->walk);
        check(w, bytes + offset, (int64_t)w->job->block, offset);
    }
    munmap(bytes, len);
}

/* ---- Writing ---- */

static void write_block(struct worker *w)
{
    uint64_t offset = walk_next(&w->walk);
    size_t len = w->job->block;

    pattern_stamp(w->buf, len, w->key, offset);
    if ((w->file ? must_vmio(vmio_pwrite(w->file, w->buf, len, (off_t)offset))
                 : must(pwrite(w->fd, w->buf, len, (off_t)offset), "pwrite")) != (int64_t)len)
        die("%s: a short write at %" PRIu64, w->job->name, offset);
}

static uint64_t device_written_bytes(int meter)
{
    char text[JOB_TEXT_BYTES] = "";
    char *rest = text;
    uint64_t sectors = 0;

    must(pread(meter, text, sizeof text - 1, 0), "the meter");
    for (int field = 0; field < SECTORS_WRITTEN_FIELD; field++)
        sectors = strtoull(rest, &rest, 10);
    return sectors * SECTOR_BYTES;
}

/* Unwritten is what the calls have accepted less what the device has completed. */
static void write_metered(struct worker *w)
{
    int meter = (int)must(open(w->job->meter, O_RDONLY), w->job->meter);
    uint64_t accepted = device_written_bytes(meter);

    for (uint64_t i = 0; i < w->job->count; i++) {
        double start = now_s();
        write_block(w);
        double seconds = now_s() - start;
        uint64_t written = device_written_bytes(meter);

        accepted += w->job->block;
        if (seconds > w->outcome.longest_call_s)
            w->outcome.longest_call_s = seconds;
        if (accepted > written + w->outcome.most_unwritten_bytes)
            w->outcome.most_unwritten_bytes = accepted - written;
    }
    close(meter);
}

static void write_blocks(struct worker *w)
{
    if (w->job->meter[0])
        write_metered(w);
    else
        for (uint64_t i = 0; i < w->job->count; i++)
            write_block(w);
    if (w->job->sync && w->file)
        must_vmio(vmio_fsync(w->file));
    else if (w->job->sync)
        must(fsync(w->fd), "fsync");
}

/* ---- Running a job ---- */

static const struct workload *find_workload(const char *verb)
{
    static const struct workload workloads[] = {
        {"read", read_blocks, O_RDONLY, 1},
        {"borrow", borrow_blocks, O_RDONLY, 1},
        {"batch", read_batches, O_RDONLY, BATCH_READS},
        {"map", read_mapping, O_RDONLY, 1},
        {"write", write_blocks, O_RDWR | O_CREAT, 1},
    };

    for (size_t i = 0; i < COUNT_OF(workloads); i++)
        if (strcmp(workloads[i].verb, verb) == 0)
            return &workloads[i];
    die("there is no command \"%s\"", verb);
}

static void *work(void *argument)
{
    struct worker *w = argument;

    w->workload->run(w);
    return NULL;
}

/* All the workers share one handle. Returns their time, without the open and the close. */
static double work_on_file(struct worker *workers, const char *path)
{
    const struct job *job = workers->job;
    int flags = workers->workload->open_flags | (job->direct ? O_DIRECT : 0);
    vmio_file *file = NULL;
    int fd = -1;

    if (workers->cache)
        must_vmio(vmio_open(workers->cache, path, flags, 0644, &file));
    else
        fd = (int)must(open(path, flags, 0644), path);
    if (job->no_readahead)
        must_vmio(vmio_advise(file, 0, 0, VMIO_RANDOM));
    for (uint64_t i = 0; i < job->threads; i++) {
        workers[i].file = file;
        workers[i].fd = fd;
        workers[i].key = pattern_key(path, job->version);
    }

    double start = now_s();
    for (uint64_t i = 1; i < job->threads; i++)
        if (pthread_create(&workers[i].thread, NULL, work, &workers[i]))
            die("cannot start a thread");
    work(workers);
    for (uint64_t i = 1; i < job->threads; i++)
        pthread_join(workers[i].thread, NULL);
    double seconds = now_s() - start;

    if (file)
        must_vmio(vmio_close(file));
    else
        must(close(fd), "close");
    return seconds;
}

/* With many files, opening and closing them is part of the work. */
static double work_on_files(struct worker *workers)
{
    const struct job *job = workers->job;
    char path[2 * JOB_TEXT_BYTES];
    double start = now_s();

    for (uint64_t number = job->first; number < job->first + job->files; number++) {
        snprintf(path, sizeof path, "%s.%" PRIu64, job->name, number);
        work_on_file(workers, path);
    }
    return now_s() - start;
}

struct outcome workload_run(vmio_cache *cache, const struct job *job)
{
    const struct workload *workload = find_workload(job->verb);
    size_t buffer_bytes = workload->buffer_blocks * job->block;
    uint64_t threads = job->threads;
    struct worker workers[MAX_THREADS];

    if (threads < 1 || threads > MAX_THREADS)
        die("threads must be from 1 to %d", MAX_THREADS);
    for (uint64_t i = 0; i < threads; i++) {
        workers[i] = (struct worker){job, workload, cache, .buf = allocate(buffer_bytes),
                                     .walk = walk_begin(job, i)};
        if (workload->open_flags != O_RDONLY)
            pattern_fill(workers[i].buf, buffer_bytes);
    }
    workers->outcome.seconds =
        job->files ? work_on_files(workers) : work_on_file(workers, job->name);
    for (uint64_t i = 0; i < threads; i++) {
        walk_end(&workers[i].walk);
        free(workers[i].buf);
    }
    return workers->outcome;
}
