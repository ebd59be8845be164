#include "scheduler.h"

#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

#include "../testing.h"
#include "cache/cache.h"

#define MAX_THREADS 208 /* the cache's pool, one for each remote device, and the users */
#define MAX_STEPS 2000000
#define MAX_CPU_S 10 /* for a loop that takes no step */
#define STEP_NS 1000
#define STEPS_PER_CHECK 16
#define WALL_START_S 1700000000

struct thread {
    pthread_t id;
    sem_t turn;
    void *(*run)(void *);
    void *argument;
    const char *name;
    const void *awaited;
    uint64_t deadline_ns; /* 0 if it can run */
    const void *channel;  /* of its present call to sleep or wake in the engine */
    unsigned locks;
    bool has_ended, was_joined, is_detached;
};

static struct {
    struct thread threads[MAX_THREADS];
    unsigned count;
    uint64_t random, trace, now_ns, steps;
    uint64_t patience; /* a thread keeps its turn for about so many steps */
    uint64_t alarm_ns;
    bool logs;
    void (*between_steps)(void);
} sim;

static __thread struct thread *self;

char sim_replay_hint[128];

void sim_fail(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    fputs("simulation failed: ", stderr);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fprintf(stderr, "\nat step %lu; %s\n", sim.steps, sim_replay_hint);
    abort();
}

void sim_log(const char *format, ...)
{
    va_list arguments;

    if (!sim.logs)
        return;
    va_start(arguments, format);
    printf("%12lu us, thread %2td: ", sim.now_ns / 1000, self - sim.threads);
    vprintf(format, arguments);
    va_end(arguments);
    putchar('\n');
    fflush(stdout);
}

uint64_t sim_random(uint64_t bound)
{
    return random_below(&sim.random, bound);
}

uint64_t sim_now(void)
{
    return sim.now_ns;
}

struct timespec sim_wall_time(void)
{
    return (struct timespec){WALL_START_S + (time_t)(sim.now_ns / NS_PER_S),
                             (long)(sim.now_ns % NS_PER_S)};
}

/* ---- Taking turns ---- */

static struct thread *choose_next(void)
{
    struct thread *ready[MAX_THREADS];
    uint64_t earliest = NEVER;
    unsigned count = 0;

    for (unsigned i = 0; i < sim.count; i++)
        earliest = min_u64(earliest, sim.threads[i].deadline_ns);
    if (earliest == NEVER)
        sim_fail("deadlock: every thread waits for ever");
    sim.now_ns = max_u64(sim.now_ns, earliest);
    if (self->deadline_ns <= sim.now_ns && sim_random(sim.patience))
        return self;
    for (unsigned i = 0; i < sim.count; i++)
        if (sim.threads[i].deadline_ns <= sim.now_ns)
            ready[count++] = &sim.threads[i];
    sim_check(count > 0);
    return ready[sim_random(count)];
}

static void await_turn(void)
{
    while (sem_wait(&self->turn))
        ;
}

static void block(const void *awaited, uint64_t deadline_ns)
{
    sim_check(self->locks == 0);
    if (++sim.steps > MAX_STEPS)
        sim_fail("livelock: the run does not end");
    if (sim.steps % STEPS_PER_CHECK == 0)
        sim.between_steps();
    sim.now_ns += STEP_NS;
    self->awaited = awaited;
    self->deadline_ns = deadline_ns;

    struct thread *next = choose_next();
    bool has_ended = self->has_ended;
    sim.trace = mix64(sim.trace + sim.now_ns + (uint64_t)(next - sim.threads));
    next->awaited = NULL;
    next->deadline_ns = 0;
    if (next == self)
        return;
    sem_post(&next->turn);
    if (!has_ended)
        await_turn();
}

static void wake(const void *awaited, unsigned most)
{
    for (unsigned i = 0; i < sim.count && most; i++) {
        if (sim.threads[i].awaited == awaited) {
            sim.threads[i].awaited = NULL;
            sim.threads[i].deadline_ns = 0;
            most--;
        }
    }
}

void sim_sleep(uint64_t ns)
{
    block(NULL, sim.now_ns + ns);
}

void sim_await(const void *channel)
{
    block(channel, NEVER);
}

void sim_wake(const void *channel)
{
    wake(channel, MAX_THREADS);
}

/* ---- What the linker puts around the engine's calls ---- */

int __real_pthread_mutex_lock(pthread_mutex_t *mutex);
int __wrap_pthread_mutex_lock(pthread_mutex_t *mutex);
int __real_pthread_mutex_unlock(pthread_mutex_t *mutex);
int __wrap_pthread_mutex_unlock(pthread_mutex_t *mutex);

int __wrap_pthread_mutex_lock(pthread_mutex_t *mutex)
{
    if (self && self->locks == 0)
        sim_sleep(0);
    if (self)
        self->locks++;
    return __real_pthread_mutex_lock(mutex);
}

int __wrap_pthread_mutex_unlock(pthread_mutex_t *mutex)
{
    if (self)
        self->locks--;
    return __real_pthread_mutex_unlock(mutex);
}

/*
 * The engine's channels share condition variables by a hash of their address. Waking by the channel
 * itself keeps addresses out of the schedule, and lets no collision hide a missing wake-up.
 */
#define NOTE_CHANNEL(function, parameters, arguments)                                              \
    void __real_##function parameters;                                                             \
    void __wrap_##function parameters;                                                             \
    void __wrap_##function parameters                                                              \
    {                                                                                              \
        self->channel = channel;                                                                   \
        __real_##function arguments;                                                               \
        self->channel = NULL;                                                                      \
    }

NOTE_CHANNEL(cache_sleep, (struct cache * cache, const void *channel, enum name_id reason),
             (cache, channel, reason))
NOTE_CHANNEL(cache_sleep_until,
             (struct cache * cache, const void *channel, enum name_id reason, uint64_t deadline_ns),
             (cache, channel, reason, deadline_ns))
NOTE_CHANNEL(cache_wake, (struct cache * cache, const void *channel), (cache, channel))
NOTE_CHANNEL(sleep_lock, (struct cache * cache, bool *channel), (cache, channel))
NOTE_CHANNEL(sleep_unlock, (struct cache * cache, bool *channel), (cache, channel))

/* ---- The system's members ---- */

static const void *channel_of(const pthread_cond_t *cond)
{
    return self->channel ? self->channel : cond;
}

static void wait_on(pthread_cond_t *cond, pthread_mutex_t *mutex, uint64_t deadline_ns)
{
    __wrap_pthread_mutex_unlock(mutex);
    block(channel_of(cond), deadline_ns);
    __wrap_pthread_mutex_lock(mutex);
}

static void wake_one(pthread_cond_t *cond)
{
    wake(channel_of(cond), 1);
}

static void wake_all(pthread_cond_t *cond)
{
    sim_wake(channel_of(cond));
}

static void *run_thread(void *thread)
{
    self = thread;
    await_turn();
    self->run(self->argument);
    self->has_ended = true;
    sim_wake(self);
    block(NULL, NEVER);
    return NULL;
}

static int thread_start(pthread_t *id, const char *name, void *(*run)(void *), void *argument)
{
    sim_check(sim.count < MAX_THREADS);
    struct thread *thread = &sim.threads[sim.count++];

    *thread = (struct thread){.run = run, .argument = argument, .name = name};
    sem_init(&thread->turn, 0, 0);
    sim_check(linux_system.thread_start(&thread->id, name, run_thread, thread) == 0);
    *id = thread->id;
    return 0;
}

static struct thread *thread_of(pthread_t id)
{
    struct thread *thread = &sim.threads[1];

    while (thread->was_joined || !pthread_equal(thread->id, id))
        thread++;
    return thread;
}

static void thread_detach(pthread_t id)
{
    thread_of(id)->is_detached = true;
}

static void thread_join(pthread_t id)
{
    struct thread *thread = thread_of(id);

    while (!thread->has_ended)
        sim_await(thread);
    pthread_join(id, NULL);
    thread->was_joined = true;
}

static int alarm_open(void)
{
    sim.alarm_ns = NEVER;
    return ALARM_FD;
}

static void alarm_set(int alarm, uint64_t deadline_ns)
{
    sim.alarm_ns = deadline_ns;
    for (unsigned i = 0; i < sim.count; i++)
        if (sim.threads[i].awaited == &sim.alarm_ns)
            sim.threads[i].deadline_ns = deadline_ns;
}

static void alarm_wait(int alarm)
{
    block(&sim.alarm_ns, sim.alarm_ns);
    sim.alarm_ns = NEVER;
}

void scheduler_provide(struct system *system)
{
    system->monotonic_ns = sim_now;
    system->wall_time = sim_wall_time;
    system->thread_start = thread_start;
    system->thread_join = thread_join;
    system->thread_detach = thread_detach;
    system->wait = wait_on;
    system->wake_one = wake_one;
    system->wake_all = wake_all;
    system->alarm_open = alarm_open;
    system->alarm_set = alarm_set;
    system->alarm_wait = alarm_wait;
}

static void report_spin(int number)
{
    static const char message[] = "simulation failed: a thread spins; ";

    (void)!write(STDERR_FILENO, message, sizeof message - 1);
    (void)!write(STDERR_FILENO, sim_replay_hint, strlen(sim_replay_hint));
    abort();
}

void scheduler_start(uint64_t seed, void (*between_steps)(void))
{
    cpu_set_t one_cpu = {0};

    /* A turn passes several times faster without a second CPU to wake. */
    CPU_SET((size_t)sched_getcpu(), &one_cpu);
    sched_setaffinity(0, sizeof one_cpu, &one_cpu);

    sigaction(SIGVTALRM, &(struct sigaction){.sa_handler = report_spin}, NULL);
    setitimer(ITIMER_VIRTUAL, &(struct itimerval){.it_value.tv_sec = MAX_CPU_S}, NULL);

    sim = (__typeof__(sim)){.count = 1, .random = mix64(seed), .between_steps = between_steps};
    sim.patience = UINT64_C(1) << sim_random(6);
    sim.logs = getenv("SIM_LOG") != NULL;
    self = &sim.threads[0];
    sem_init(&self->turn, 0, 0);
}

bool scheduler_await_detached(void)
{
    bool were_any = false;

    for (unsigned i = 1; i < sim.count; i++) {
        if (sim.threads[i].is_detached && !sim.threads[i].was_joined) {
            thread_join(sim.threads[i].id);
            were_any = true;
        }
    }
    return were_any;
}

uint64_t scheduler_stop(void)
{
    for (unsigned i = 1; i < sim.count; i++)
        if (!sim.threads[i].was_joined)
            sim_fail("thread %s was left behind", sim.threads[i].name);
    self = NULL;
    return sim.trace;
}
