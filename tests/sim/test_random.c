/*
 * Seeded random runs. SIM_SEED=N begins at that seed, and so replays a failure. SIM_RUNS=N sets the
 * number of seeds; a million take some hours. SIM_LOG=1 tells what happens. An argument chooses the
 * tests, as a pattern.
 */
#include <stdio.h>
#include <stdlib.h>

#include "../testing.h"
#include "operations.h"

#define MAX_USERS 4

struct plan {
    unsigned operations; /* of each user */
    struct faults faults;
};

static uint64_t from_environment(const char *name, uint64_t otherwise)
{
    const char *text = getenv(name);

    return text ? strtoull(text, NULL, 10) : otherwise;
}

static void set_up_disk(void)
{
    static const uint32_t alignments[] = {0, 512, 4096};

    for (size_t i = 0; i < COUNT_OF(disk.devices); i++) {
        disk.devices[i].bytes_per_s = MIB << sim_random(12);
        disk.devices[i].latency_ns = UINT64_C(1000) << sim_random(12);
        disk.devices[i].alignment = alignments[sim_random(COUNT_OF(alignments))];
        disk.devices[i].cuts_transfers_short = sim_random(3) == 0;
        disk.devices[i].is_remote = sim_random(3) == 0;
        if (!disk.devices[i].is_remote)
            disk.devices[i].reservation = (enum reservation)sim_random(RESERVE_SHARED + 1);
    }
    for (size_t i = 0; i < DISK_FILES; i++)
        disk_fill(&disk.files[i], sim_random(4) ? sim_random(FILE_BYTES) : 0);
}

/* Returns a hash of the schedule. */
static uint64_t run(uint64_t seed, struct plan plan)
{
    static const char *const options[] = {
        "memory=1M",
        "memory=1M,dirty.max=75%",
        "memory=1M,dirty.max=4K",
        "memory=1M,dirty.max=64K,dirty.age=10ms",
        "memory=2M,dirty.backlog=1ms",
        "memory=4M",
    };
    pthread_t users[MAX_USERS];

    snprintf(sim_replay_hint, sizeof sim_replay_hint, "replay with SIM_SEED=%lu (failing call %lu)",
             seed, plan.faults.nth);
    world_begin(seed);
    set_up_disk();
    operations_begin((unsigned)sim_random(FEATURE_END));
    world_create_cache(options[sim_random(COUNT_OF(options))]);
    faults = plan.faults;

    size_t count = 1 + sim_random(MAX_USERS);
    for (size_t i = 0; i < count; i++)
        world_system.thread_start(&users[i], "user", operations_run, &plan.operations);
    for (size_t i = 0; i < count; i++)
        world_system.thread_join(users[i]);
    operations_finish();
    return world_end();
}

/* Tests run fewer seeds by the divisor, if each of theirs takes longer. */
static void for_seeds(uint64_t divisor, void (*test)(uint64_t seed))
{
    uint64_t first = from_environment("SIM_SEED", 1);
    uint64_t count = from_environment("SIM_RUNS", DEFAULT_RUNS);

    for (uint64_t i = 0; i < max_u64(1, count / divisor); i++)
        test(first + i);
}

static void run_without_faults(uint64_t seed)
{
    run(seed, (struct plan){100});
}

static void run_with_faults(uint64_t seed)
{
    unsigned kinds = 1 + (unsigned)(mix64(seed) % FAULT_ANY);

    run(seed, (struct plan){100, {kinds, .one_in = kinds == FAULT_SYNC ? 3 : 8U << seed % 6}});
}

static void run_failing_each_call(uint64_t seed)
{
    struct plan plan = {8, {FAULT_ANY}};

    do {
        plan.faults.nth++;
        run(seed, plan);
    } while (faults.struck);
    assert_true(plan.faults.nth > 1);
}

static void run_twice(uint64_t seed)
{
    struct plan plan = {100, {FAULT_ANY, .one_in = 100}};
    uint64_t schedule = run(seed, plan);

    assert_int_not_equal(run(seed + 1, plan), schedule);
    assert_int_equal(run(seed, plan), schedule);
}

static void sound_disk(void **state)
{
    for_seeds(1, run_without_faults);
}

static void random_faults(void **state)
{
    for_seeds(1, run_with_faults);
}

static void each_call_fails_once(void **state)
{
    for_seeds(75, run_failing_each_call);
}

static void seed_replays(void **state)
{
    for_seeds(50, run_twice);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sound_disk),
        cmocka_unit_test(random_faults),
        cmocka_unit_test(each_call_fails_once),
        cmocka_unit_test(seed_replays),
    };

    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
