/*
 * Seeded runs of several caches, one after another, on one tier. Every byte that is read is checked
 * against the model. The variables are those of test_random.c.
 */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../testing.h"
#include "tier_disk.h"
#include "world.h"

#define LIVES 4
#define USERS 3
#define OPERATIONS 30

enum hazard {
    HAZARD_CUTS = 1,
    HAZARD_DAMAGE = 2,
    HAZARD_FAULTS = 4,
    HAZARD_STALLS = 8,
};

static unsigned hazards;
static bool is_changing[DISK_FILES], is_resizing;
static uint64_t hit_bytes, bad_blocks, late_ends;

static vmio_file *open_file(const struct disk_file *file, int flags)
{
    const char path[] = {(char)('0' + (file - disk.files)), '\0'};
    vmio_file *handle;

    sim_check(vmio_open(world_cache, path, flags, 0, &handle) == 0);
    return handle;
}

static void read_some(struct disk_file *file)
{
    size_t since = file->model.now;
    vmio_file *handle = open_file(file, O_RDONLY);
    uint8_t *bytes = calloc(1, FILE_BYTES);
    uint64_t offset = sim_random(2) ? 0 : sim_random(file->model.size);
    size_t len = 1 + sim_random(FILE_BYTES >> sim_random(8));

    if (sim_random(2))
        sim_check(vmio_advise(handle, 0, 0, VMIO_DONTNEED) == 0);
    for (uint64_t reads = 1 + sim_random(8); reads && offset < file->model.size; reads--) {
        ssize_t got = vmio_pread(handle, bytes, len, (off_t)offset);
        sim_check(got == (ssize_t)min_u64(len, file->model.size - offset));
        model_check(&file->model, bytes, offset, (size_t)got, since);
        offset += len;
        since = file->model.now;
    }
    sim_check(vmio_close(handle) == 0);
    free(bytes);
}

/*
 * As cp -p does, it may leave the size and the time as they were. A tier that cannot write is
 * unable to forget the old bytes, and one without power has ended with its cache.
 */
static void rewrite(struct disk_file *file)
{
    struct timespec times[2] = {{.tv_nsec = UTIME_OMIT}, file->mtime};
    uint64_t offset = sim_random(file->model.size);
    size_t len = 1 + sim_random(file->model.size - offset);
    vmio_file *handle = open_file(file, O_RDWR);

    if (!tier_disk.is_cut) {
        sim_check(world_write(file, handle, offset, len, false) == (ssize_t)len);
        if (!(hazards & (HAZARD_FAULTS | HAZARD_STALLS)) && sim_random(4))
            sim_check(vmio_futimens(handle, times) == 0);
        sim_check(world_sync(file, handle, 0, 0) == 0);
    }
    sim_check(vmio_close(handle) == 0);
    if ((hazards & HAZARD_CUTS) && sim_random(8) == 0)
        tier_disk_cut();
}

static uint64_t choose_size(void)
{
    return MIB + sim_random(TIER_DISK_BYTES - MIB) / (1 + sim_random(8));
}

static void resize(struct disk_file *file)
{
    uint64_t size = choose_size();
    char text[32];

    snprintf(text, sizeof text, "%lu", size);
    tier_disk.limit_bytes = max_u64(tier_disk.limit_bytes, size);
    uint64_t start_ns = world_system.monotonic_ns();
    int error = vmio_set(world_cache, "tier.size", text);
    sim_check(world_system.monotonic_ns() - start_ns < 10 * NS_PER_S);
    sim_check(!error || (error == -ETIMEDOUT && (hazards & HAZARD_STALLS)));
    if (!error)
        tier_disk.limit_bytes = size;
}

static void run_alone(bool *is_running, void (*operation)(struct disk_file *),
                      struct disk_file *file)
{
    if (*is_running)
        return;
    *is_running = true;
    operation(file);
    *is_running = false;
}

static void *use_files(void *argument)
{
    for (int i = 0; i < OPERATIONS && !tier_disk.is_cut; i++) {
        uint64_t index = sim_random(DISK_FILES);
        uint64_t choice = sim_random(40);
        if (choice < 2)
            run_alone(&is_changing[index], rewrite, &disk.files[index]);
        else if (choice < 3)
            run_alone(&is_resizing, resize, NULL);
        else if (choice < 7)
            sim_sleep(sim_random(3 * NS_PER_S));
        else if (choice < 10 && (hazards & HAZARD_DAMAGE))
            tier_disk_damage();
        else
            read_some(&disk.files[index]);
    }
    return NULL;
}

static void live(void)
{
    pthread_t users[USERS];
    char options[128];

    tier_disk.limit_bytes = choose_size();
    snprintf(options, sizeof options, "memory=%luM,tier.dir=/tier,tier.size=%lu", 2 + sim_random(4),
             tier_disk.limit_bytes);
    sim_log("a new cache: %s", options);
    world_create_cache(options);
    for (size_t i = 0; i < USERS; i++)
        world_system.thread_start(&users[i], "user", use_files, NULL);
    for (size_t i = 0; i < USERS; i++)
        world_system.thread_join(users[i]);
    hit_bytes += engine_get(world_cache, TIER_HIT_BYTES);
    bad_blocks += engine_get(world_cache, TIER_BAD_BLOCKS);
    uint64_t start_ns = world_system.monotonic_ns();
    sim_check(world_destroy_cache() == 0);
    sim_check(world_system.monotonic_ns() - start_ns < 10 * NS_PER_S);
    late_ends += scheduler_await_detached();
    tier_disk_restart();
}

static void run(uint64_t seed)
{
    snprintf(sim_replay_hint, sizeof sim_replay_hint, "replay with SIM_SEED=%lu", seed);
    world_begin(seed);
    tier_disk_provide(&world_system);
    tier_disk_reset();
    tier_disk.latency_ns = (hazards & HAZARD_STALLS) ? 10 * NS_PER_S : 10000U << sim_random(12);
    tier_disk.fault_one_in = (hazards & HAZARD_FAULTS) ? 8U << sim_random(5) : 0;
    tier_disk.cut_one_in = (hazards & HAZARD_CUTS) ? 16U << sim_random(6) : 0;
    for (size_t i = 0; i < COUNT_OF(disk.devices); i++)
        disk.devices[i].is_remote = disk.devices[i].is_fuse = sim_random(4) != 0;
    for (int life = 0; life < LIVES; life++) {
        for (struct disk_file *file = disk.files; file < disk.files + DISK_FILES; file++)
            if (life == 0 || sim_random(6) == 0)
                disk_fill(file, sim_random(2) ? FILE_BYTES : 1 + sim_random(FILE_BYTES));
        sim_sleep(sim_random(30 * NS_PER_S));
        live();
    }
    world_end();
}

static void run_with(unsigned chosen_hazards)
{
    const char *first = getenv("SIM_SEED");
    const char *count = getenv("SIM_RUNS");

    hazards = chosen_hazards;
    hit_bytes = bad_blocks = late_ends = 0;
    for (uint64_t i = 0; i < (count ? strtoull(count, NULL, 10) : DEFAULT_RUNS / 15 + 6); i++)
        run((first ? strtoull(first, NULL, 10) : 1) + i);
    assert_true(hit_bytes > 0);
}

static void sound_tier(void **state)
{
    run_with(0);
    assert_int_equal(bad_blocks, 0);
}

static void power_cuts(void **state)
{
    run_with(HAZARD_CUTS);
}

static void damage(void **state)
{
    run_with(HAZARD_CUTS | HAZARD_DAMAGE);
    assert_true(bad_blocks > 0);
}

static void failing_disk(void **state)
{
    run_with(HAZARD_FAULTS);
    assert_true(bad_blocks > 0);
}

static void stalling_disk(void **state)
{
    run_with(HAZARD_STALLS);
    assert_true(late_ends > 0);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sound_tier),   cmocka_unit_test(power_cuts),    cmocka_unit_test(damage),
        cmocka_unit_test(failing_disk), cmocka_unit_test(stalling_disk),
    };

    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
