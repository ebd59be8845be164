#include "io/pool.h"

void job_list_push(struct job_list *list, struct job *job)
{
    job->next = NULL;
    if (list->first)
        list->last->next = job;
    else
        list->first = job;
    list->last = job;
}

struct job *job_list_pop(struct job_list *list)
{
    struct job *job = list->first;

    if (job)
        list->first = job->next;
    return job;
}

static void *work(void *argument)
{
    struct pool *pool = argument;

    pthread_mutex_lock(&pool->mutex);
    for (;;) {
        struct job *job = job_list_pop(&pool->jobs);
        if (job) {
            pool->waiting_jobs--;
            pool->idle_threads--;
            pthread_mutex_unlock(&pool->mutex);
            job->run(job);
            pthread_mutex_lock(&pool->mutex);
            pool->idle_threads++;
        } else if (pool->stopping) {
            break;
        } else {
            pool->system->wait(&pool->work, &pool->mutex, NEVER);
        }
    }
    pthread_mutex_unlock(&pool->mutex);
    return NULL;
}

static int add_thread(struct pool *pool)
{
    int error =
        pool->system->thread_start(&pool->threads[pool->thread_count], "vmio-io", work, pool);

    if (!error) {
        pool->thread_count++;
        pool->idle_threads++;
    }
    return error;
}

int pool_start(struct pool *pool, const struct system *system)
{
    *pool = (struct pool){
        .system = system,
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .work = PTHREAD_COND_INITIALIZER,
    };
    /* With one thread in hand, a later failure to start more only costs depth. */
    pthread_mutex_lock(&pool->mutex);
    int error = add_thread(pool);
    pthread_mutex_unlock(&pool->mutex);
    return error;
}

void pool_stop(struct pool *pool)
{
    pthread_mutex_lock(&pool->mutex);
    pool->stopping = true;
    pool->system->wake_all(&pool->work);
    pthread_mutex_unlock(&pool->mutex);
    for (unsigned i = 0; i < pool->thread_count; i++)
        pool->system->thread_join(pool->threads[i]);
}

void pool_submit(struct pool *pool, struct job *job)
{
    pthread_mutex_lock(&pool->mutex);
    job_list_push(&pool->jobs, job);
    pool->waiting_jobs++;
    if (pool->waiting_jobs > pool->idle_threads && pool->thread_count < POOL_MAX_THREADS &&
        !pool->stopping)
        add_thread(pool);
    pool->system->wake_one(&pool->work);
    pthread_mutex_unlock(&pool->mutex);
}
