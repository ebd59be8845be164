/*
 * io-driver kernel | io-driver OPTIONS
 *
 * Does the jobs on standard input, one a line, through the kernel's cache or through a vmio cache
 * with these options. Each is answered by a line of name=value words. Besides the workloads there
 * are "get name=COUNTER", "idle count=SECONDS", and "wait" for the job in the background.
 */
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "workloads.h"

#define BLOCK_BYTES 512

/* The kernel's own account of this process, which does not depend on vmio's counters. */
struct usage {
    double device_read_bytes;
    double other_threads_cpu_s, other_threads_wakeups;
};

struct run {
    vmio_cache *cache;
    struct job job;
    struct outcome outcome;
    struct usage before, after;
};

static double cpu_s(clockid_t clock)
{
    struct timespec time;

    clock_gettime(clock, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static struct usage usage_now(void)
{
    struct rusage process;
    struct rusage thread;

    getrusage(RUSAGE_SELF, &process);
    getrusage(RUSAGE_THREAD, &thread);
    return (struct usage){
        .device_read_bytes = (double)process.ru_inblock * BLOCK_BYTES,
        .other_threads_cpu_s = cpu_s(CLOCK_PROCESS_CPUTIME_ID) - cpu_s(CLOCK_THREAD_CPUTIME_ID),
        .other_threads_wakeups = (double)(process.ru_nvcsw - thread.ru_nvcsw),
    };
}

static void *perform(void *argument)
{
    struct run *run = argument;

    run->before = usage_now();
    if (strcmp(run->job.verb, "idle") == 0)
        sleep((unsigned)run->job.count);
    else
        run->outcome = workload_run(run->cache, &run->job);
    run->after = usage_now();
    return NULL;
}

static void report(const struct run *run)
{
    const struct job *job = &run->job;
    double calls = (double)(job->count * job->threads * (job->files ? job->files : 1));

    printf("seconds=%.9f calls=%.0f bytes=%.0f longest_call_s=%.6f most_unwritten_bytes=%.0f "
           "device_read_bytes=%.0f other_threads_cpu_s=%.6f other_threads_wakeups=%.0f\n",
           run->outcome.seconds, calls, calls * (double)job->block, run->outcome.longest_call_s,
           (double)run->outcome.most_unwritten_bytes,
           run->after.device_read_bytes - run->before.device_read_bytes,
           run->after.other_threads_cpu_s - run->before.other_threads_cpu_s,
           run->after.other_threads_wakeups - run->before.other_threads_wakeups);
}

static void obey(vmio_cache *cache, char *line)
{
    static struct run background;
    static pthread_t background_thread;
    static bool has_background;
    struct run run = {cache, job_parse(line)};
    uint64_t value;

    if (strcmp(run.job.verb, "get") == 0) {
        must_vmio(vmio_get(cache, run.job.name, &value));
        printf("value=%.0f\n", (double)value);
    } else if (strcmp(run.job.verb, "wait") == 0) {
        if (!has_background)
            die("there is no job to wait for");
        printf("was_running=%d ", pthread_tryjoin_np(background_thread, NULL) != 0 &&
                                      pthread_join(background_thread, NULL) == 0);
        has_background = false;
        report(&background);
    } else if (run.job.background) {
        if (has_background)
            die("a job is in the background already");
        background = run;
        has_background = pthread_create(&background_thread, NULL, perform, &background) == 0;
        printf("started=%d\n", has_background);
    } else {
        perform(&run);
        report(&run);
    }
}

int main(int argc, char **argv)
{
    vmio_cache *cache = NULL;
    char line[8 * JOB_TEXT_BYTES];

    if (argc != 2)
        die("give \"kernel\", or the options of a cache");
    setlinebuf(stdout);
    double start = now_s();
    if (strcmp(argv[1], "kernel") != 0)
        must_vmio(vmio_create(argv[1], &cache));
    printf("seconds=%.9f\n", now_s() - start);

    while (fgets(line, sizeof line, stdin))
        obey(cache, line);
    if (cache)
        must_vmio(vmio_destroy(cache));
    return EXIT_SUCCESS;
}
