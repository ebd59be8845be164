/*
 * epochs WAY ORDER RECORDS RECORD_BYTES WORKERS EPOCHS [METER]
 *
 * A training job that knows nothing of vmio. In each epoch it checks one word in every page of so
 * many records, and prints the time and what came from the device: by METER, a block device's stat
 * file, or else by its own count. Several workers are forked anew for each epoch, as PyTorch's are.
 *
 * WAY    files: a file for each record, small.0 and so on; read: the file "data", by pread;
 *        mapped, advised (with MADV_RANDOM) or private (and writable): that file, mapped once
 * ORDER  fixed, shuffled, zipf, or moving: shuffled, over new records after every three epochs
 */
#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "driver/pattern.h"

#define EPOCHS_IN_PLACE 3
#define PAGE 4096

static const char *way, *order, *meter;
static uint64_t records, record_bytes, workers;
static uint64_t *sequence;
static char *buffer, *mapped;
static int data_fd;

static uint64_t device_bytes(void)
{
    struct rusage own;
    struct rusage children;
    char line[256] = "";
    char *rest = line;

    if (meter) {
        int fd = (int)must(open(meter, O_RDONLY), meter);
        must(read(fd, line, sizeof line - 1), meter);
        close(fd);
        for (int skipped = 0; skipped < 2; skipped++)
            strtoull(rest, &rest, 10);
        return strtoull(rest, NULL, 10) * 512;
    }
    getrusage(RUSAGE_SELF, &own);
    getrusage(RUSAGE_CHILDREN, &children);
    return (uint64_t)(own.ru_inblock + children.ru_inblock) * 512;
}

static void check(const char *bytes, const char *name, uint64_t offset)
{
    if (!pattern_samples_match(bytes, record_bytes, pattern_key(name, 0), offset))
        die("wrong bytes in %s at %.0f", name, (double)offset);
}

static void use_record(uint64_t record)
{
    char name[32];

    if (mapped) {
        check(mapped + record * record_bytes, "data", record * record_bytes);
    } else if (data_fd) {
        must(pread(data_fd, buffer, record_bytes, (off_t)(record * record_bytes)), "data");
        check(buffer, "data", record * record_bytes);
    } else {
        snprintf(name, sizeof name, "small.%u", (unsigned)record);
        int fd = (int)must(open(name, O_RDONLY), name);
        must(read(fd, buffer, record_bytes), name);
        close(fd);
        check(buffer, name, 0);
    }
}

/* The chance of the record of rank n is about 1/n, and the ranks are spread over the data. */
static uint64_t draw_zipf(uint64_t *state)
{
    uint64_t rank = (uint64_t)pow((double)records + 1, (double)(next_random(state) >> 11) / 0x1p53);

    return (rank - 1) * UINT64_C(2654435761) % records;
}

static void plan(uint64_t epoch)
{
    uint64_t state = pattern_key("", epoch);
    uint64_t first = strcmp(order, "moving") == 0 ? epoch / EPOCHS_IN_PLACE * records : 0;

    for (uint64_t i = 0; i < records; i++) {
        uint64_t other = strcmp(order, "fixed") == 0 ? i : random_below(&state, i + 1);
        sequence[i] = sequence[other];
        sequence[other] = strcmp(order, "zipf") == 0 ? draw_zipf(&state) : first + i;
    }
}

/* The workers take records from one queue, so that together they keep to the order. */
static void work(_Atomic uint64_t *next)
{
    for (uint64_t i; (i = (*next)++) < records;)
        use_record(sequence[i]);
}

static void run_epoch(_Atomic uint64_t *next)
{
    int status;

    *next = 0;
    if (workers == 1)
        work(next);
    for (uint64_t i = 0; workers > 1 && i < workers; i++) {
        if (must(fork(), "fork") == 0) {
            work(next);
            _exit(EXIT_SUCCESS);
        }
    }
    while (wait(&status) > 0)
        if (status)
            die("a worker failed");
}

static void open_data(void)
{
    bool is_private = strcmp(way, "private") == 0;

    data_fd = (int)must(open("data", O_RDONLY), "data");
    if (strcmp(way, "read") == 0)
        return;
    size_t len = (size_t)must(lseek(data_fd, 0, SEEK_END), "data");
    if (strcmp(order, "moving") != 0)
        len = records * record_bytes;
    mapped = mmap(NULL, len, PROT_READ | (is_private ? PROT_WRITE : 0),
                  is_private ? MAP_PRIVATE | MAP_NORESERVE : MAP_SHARED, data_fd, 0);
    must(mapped == MAP_FAILED ? -1 : 0, "mmap");
    if (strcmp(way, "advised") == 0)
        must(madvise(mapped, len, MADV_RANDOM), "madvise");
}

int main(int argc, char **argv)
{
    if (argc < 7)
        die("usage: epochs WAY ORDER RECORDS RECORD_BYTES WORKERS EPOCHS [METER]");
    way = argv[1];
    order = argv[2];
    records = strtoull(argv[3], NULL, 10);
    record_bytes = strtoull(argv[4], NULL, 10);
    workers = strtoull(argv[5], NULL, 10);
    meter = argv[7];
    sequence = allocate(records * sizeof *sequence);
    buffer = allocate(record_bytes);
    _Atomic uint64_t *next =
        mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    must(next == MAP_FAILED ? -1 : 0, "mmap");
    if (strcmp(way, "files") != 0)
        open_data();

    setlinebuf(stdout);
    for (uint64_t epoch = 0; epoch < strtoull(argv[6], NULL, 10); epoch++) {
        plan(epoch);
        uint64_t before = device_bytes();
        double began = now_s();
        run_epoch(next);
        double seconds = now_s() - began;
        printf("seconds=%.6f bytes=%.0f device_read_bytes=%.0f\n", seconds,
               (double)(records * record_bytes), (double)(device_bytes() - before));
    }
    return EXIT_SUCCESS;
}
