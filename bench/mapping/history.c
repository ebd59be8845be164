/*
 * history kernel|OPTIONS SECONDS [nosync]
 *
 * A news server's two mapped tables, "hash" and "index", get random lookups and updates while the
 * file "stream" passes through the cache. Then they are committed. Prints name=value words.
 */
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <vmio.h>

#include "common.h"

#define UPDATES_PER_S 900
#define LOOKUPS_PER_UPDATE 10
#define STREAM_BLOCK_BYTES (1 << 20)
#define STREAM_PAUSE_US 5000
#define FEW_UPDATES 10

struct table {
    volatile uint64_t *words;
    size_t bytes;
};

static vmio_cache *cache;
static struct table tables[2];
static atomic_bool must_stop;

static double counter(const char *name)
{
    uint64_t value = 0;

    if (cache)
        must_vmio(vmio_get(cache, name, &value));
    return (double)value;
}

/* The kernel's mapping is locked if the limit allows, and is loaded in any case. */
static struct table open_table(const char *path, bool nosync)
{
    int fd = (int)must(open(path, O_RDWR), path);
    size_t bytes = (size_t)must(lseek(fd, 0, SEEK_END), path);
    void *address = NULL;
    vmio_file *file;

    if (cache) {
        must_vmio(vmio_fdopen(cache, fd, &file));
        must_vmio(vmio_advise(file, 0, 0, nosync ? VMIO_NOSYNC : VMIO_AUTOSYNC));
        must_vmio(vmio_pin(file, 0, 0));
        must_vmio(vmio_mmap(file, 0, bytes, PROT_READ | PROT_WRITE, 0, &address));
    } else {
        address = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, fd, 0);
        must(address == MAP_FAILED ? -1 : 0, "mmap");
        mlock(address, bytes);
    }
    close(fd);
    return (struct table){address, bytes};
}

static volatile uint64_t *random_word(uint64_t *state)
{
    uint64_t at = random_below(state, tables[0].bytes + tables[1].bytes);
    bool is_second = at >= tables[0].bytes;

    return &tables[is_second].words[(at - (is_second ? tables[0].bytes : 0)) / sizeof(uint64_t)];
}

/* Whole passes that never hit, so that any further byte from the device was a table's. */
static void *stream(void *streamed_bytes)
{
    char *block = allocate(STREAM_BLOCK_BYTES);
    int fd = (int)must(open("stream", O_RDONLY), "stream");
    vmio_file *file = NULL;

    if (cache)
        must_vmio(vmio_fdopen(cache, fd, &file));
    while (!must_stop) {
        off_t offset = 0;
        for (int64_t len = 1; len; offset += len) {
            len = file ? must_vmio(vmio_pread(file, block, STREAM_BLOCK_BYTES, offset))
                       : must(pread(fd, block, STREAM_BLOCK_BYTES, offset), "pread");
            usleep(STREAM_PAUSE_US);
        }
        *(double *)streamed_bytes += (double)offset;
        if (file)
            must_vmio(vmio_advise(file, 0, 0, VMIO_DONTNEED));
        else
            posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
    }
    free(block);
    return NULL;
}

static void *look_up(void *longest_s)
{
    for (uint64_t state = 2; !must_stop; usleep(1000)) {
        double start = now_s();
        (void)*random_word(&state);
        double took = now_s() - start;
        if (took > *(double *)longest_s)
            *(double *)longest_s = took;
    }
    return NULL;
}

static void beside(void *(*background)(void *), double *result, void (*work)(size_t), size_t amount)
{
    pthread_t thread;

    must_stop = false;
    if (pthread_create(&thread, NULL, background, result))
        die("cannot start a thread");
    work(amount);
    must_stop = true;
    pthread_join(thread, NULL);
}

static int compare(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void serve(size_t updates)
{
    double *latencies = allocate(updates * sizeof *latencies);
    double began = now_s();
    uint64_t state = 1;

    for (size_t i = 0; i < updates; i++) {
        while (now_s() - began < (double)i / UPDATES_PER_S)
            usleep(1000);
        for (int lookup = 0; lookup < LOOKUPS_PER_UPDATE; lookup++)
            (void)*random_word(&state);
        double start = now_s();
        *random_word(&state) = i;
        latencies[i] = now_s() - start;
    }
    qsort(latencies, updates, sizeof *latencies, compare);
    printf("median_s=%.9f p999_s=%.9f ", latencies[updates / 2], latencies[updates * 999 / 1000]);
    free(latencies);
}

static void commit(size_t number)
{
    double writes = counter("io.writes");
    double bytes = counter("io.write_bytes");
    double start = now_s();

    for (const struct table *table = tables; table < tables + COUNT_OF(tables); table++)
        if (cache)
            must_vmio(vmio_msync(cache, (void *)table->words, table->bytes));
        else
            must(msync((void *)table->words, table->bytes, MS_SYNC), "msync");
    printf("commit%zu_s=%.6f commit%zu_writes=%.0f commit%zu_bytes=%.0f ", number, now_s() - start,
           number, counter("io.writes") - writes, number, counter("io.write_bytes") - bytes);
}

int main(int argc, char **argv)
{
    size_t seconds = argc > 2 ? strtoul(argv[2], NULL, 10) : 0;
    double streamed_bytes = 0;
    double longest_lookup_s = 0;

    if (seconds == 0)
        die("usage: history kernel|OPTIONS SECONDS [nosync]");
    if (strcmp(argv[1], "kernel") != 0)
        must_vmio(vmio_create(argv[1], &cache));
    tables[0] = open_table("hash", argc > 3);
    tables[1] = open_table("index", argc > 3);

    double loaded_bytes = counter("io.read_bytes");
    double waits = counter("wait.throttle") + counter("wait.memory") + counter("wait.write");
    beside(stream, &streamed_bytes, serve, seconds * UPDATES_PER_S);
    printf("read_bytes=%.0f written_bytes=%.0f waits=%.0f ",
           counter("io.read_bytes") - loaded_bytes - streamed_bytes, counter("io.write_bytes"),
           counter("wait.throttle") + counter("wait.memory") + counter("wait.write") - waits);

    beside(look_up, &longest_lookup_s, commit, 1);
    for (size_t i = 0; i < FEW_UPDATES; i++)
        tables[0].words[tables[0].bytes / sizeof(uint64_t) / FEW_UPDATES * i]++;
    commit(2);
    printf("longest_lookup_s=%.9f\n", longest_lookup_s);
    if (cache)
        must_vmio(vmio_destroy(cache));
    return EXIT_SUCCESS;
}
