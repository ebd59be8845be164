/* Threads for work that blocks. They are started as the work needs them. */
#pragma once

#include "io/system.h"

#define POOL_MAX_THREADS 64

struct job {
    struct job *next;
    void (*run)(struct job *);
};

struct job_list {
    struct job *first, *last;
};

void job_list_push(struct job_list *list, struct job *job);
struct job *job_list_pop(struct job_list *list);

/* All fields are guarded by mutex, under which no other lock is taken. */
struct pool {
    const struct system *system;
    pthread_mutex_t mutex;
    pthread_cond_t work;
    struct job_list jobs;
    unsigned waiting_jobs;
    unsigned idle_threads;
    unsigned thread_count;
    bool stopping;
    pthread_t threads[POOL_MAX_THREADS];
};

int pool_start(struct pool *pool, const struct system *system);

/* Finishes the jobs that are waiting. */
void pool_stop(struct pool *pool);

/* Never blocks, and never runs the job on this thread. */
void pool_submit(struct pool *pool, struct job *job);
