/*
 * map-driver kernel | map-driver OPTIONS
 *
 * Like io-driver, for one read-only mapping. The jobs are "map name=FILE bytes=N", "touch", which
 * checks one word in each stride, and "resident". With "kernel" it is a plain program.
 */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>
#include <vmio.h>

#include "driver/job.h"
#include "driver/pattern.h"

static vmio_cache *cache;
static vmio_file *file;
static const uint64_t *words;
static size_t mapped_bytes;
static uint64_t key;

static void map(const struct job *job)
{
    void *address = NULL;

    if (cache) {
        must_vmio(vmio_open(cache, job->name, O_RDONLY, 0, &file));
        must_vmio(vmio_mmap(file, 0, job->bytes, PROT_READ, 0, &address));
    } else {
        int fd = (int)must(open(job->name, O_RDONLY), job->name);
        address = mmap(NULL, job->bytes, PROT_READ, MAP_SHARED, fd, 0);
        must(address == MAP_FAILED ? -1 : close(fd), "mmap");
    }
    words = address;
    mapped_bytes = job->bytes;
    key = pattern_key(job->name, job->version);
}

static void touch(const struct job *job)
{
    struct walk walk = walk_begin(job, 0);

    for (uint64_t i = 0; i < job->count; i++) {
        uint64_t offset = walk_next(&walk);
        if (words[offset / sizeof *words] != stamp_at(key, offset))
            die("wrong bytes at %.0f", (double)offset);
    }
    walk_end(&walk);
}

static void print_residency(void)
{
    size_t pages = mapped_bytes / VMIO_PAGE_SIZE;
    unsigned char *states = allocate(pages);
    size_t resident = (size_t)must_vmio(vmio_resident(file, 0, pages, states));
    size_t huge = 0;

    for (size_t i = 0; i < pages; i++)
        huge += (states[i] & VMIO_PAGE_HUGE) != 0;
    printf("absent=%zu resident=%zu huge=%zu ", pages - resident, resident, huge);
    free(states);
}

static void obey(const struct job *job)
{
    struct rusage before;
    struct rusage after;

    getrusage(RUSAGE_SELF, &before);
    double start = now_s();
    if (strcmp(job->verb, "map") == 0)
        map(job);
    else if (strcmp(job->verb, "touch") == 0 && words && job->offset + job->bytes <= mapped_bytes)
        touch(job);
    else if (strcmp(job->verb, "resident") == 0 && file)
        print_residency();
    else
        die("cannot do \"%s\" now", job->verb);
    double seconds = now_s() - start;
    getrusage(RUSAGE_SELF, &after);
    printf("seconds=%.9f calls=%.0f bytes=%.0f device_read_bytes=%ld\n", seconds,
           (double)job->count, (double)(job->count * job->stride),
           (after.ru_inblock - before.ru_inblock) * 512);
}

int main(int argc, char **argv)
{
    char line[8 * JOB_TEXT_BYTES];

    if (argc != 2)
        die("usage: map-driver kernel|OPTIONS");
    if (strcmp(argv[1], "kernel") != 0)
        must_vmio(vmio_create(argv[1], &cache));
    setlinebuf(stdout);
    puts("seconds=0");
    while (fgets(line, sizeof line, stdin)) {
        struct job job = job_parse(line);
        obey(&job);
    }
    if (cache)
        must_vmio(vmio_destroy(cache));
    return EXIT_SUCCESS;
}
