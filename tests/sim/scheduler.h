/*
 * Threads and time for the simulation. The threads are real, but only one runs at once. It may
 * lose its turn before it takes a lock, in a backing call and in a wait, and the seed alone decides
 * to whom. When no thread can run, the clock jumps to the next deadline.
 */
#pragma once

#include "io/system.h"

/* Makes the caller the only thread. between_steps runs now and then, while no lock is held. */
void scheduler_start(uint64_t seed, void (*between_steps)(void));

/* Fails unless every other thread was joined. Returns a hash of all the decisions. */
uint64_t scheduler_stop(void);

/* Returns whether there were any such threads. */
bool scheduler_await_detached(void);

/* Fills in the members for time, threads and alarms. */
void scheduler_provide(struct system *system);

#define ALARM_FD 1000

uint64_t sim_random(uint64_t bound);
uint64_t sim_now(void);
struct timespec sim_wall_time(void);

/* Both fail if the caller holds a lock. */
void sim_sleep(uint64_t ns);
void sim_await(const void *channel);

void sim_wake(const void *channel);

/* Prints a line with the time and the thread, if SIM_LOG is set. */
void sim_log(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* What sim_fail says about how to repeat the run. */
extern char sim_replay_hint[128];

/* Aborts, since a cmocka assertion works only on the main thread. */
_Noreturn void sim_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

#define sim_check(condition)                                                                       \
    ((condition) ? (void)0 : sim_fail("%s:%d: %s", __FILE__, __LINE__, #condition))
