/*
 * lock costs: for how many nanoseconds each kind of call holds the cache's lock.
 * lock stalls MIB: the longest that a miss takes, in milliseconds, while another thread does
 * something to a cached file of that size.
 *
 * The files are sparse, and are made in the current directory.
 */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common.h"
#include "engine/layers.h"

#define OPTION_BYTES 32
#define COSTS_BUDGET_BYTES (256 * MIB)
#define COSTS_FILE_BYTES (4 * GIB)
#define MISS_EVERY_US 200
#define TIMESTAMP_SETTLES_US 100000

static struct {
    vmio_cache *cache;
    vmio_file *large, *small;
    uint64_t large_bytes;
    _Atomic bool is_watching;
    char buffer[MIB];
} world;

/* ---- The linker puts these around the engine's calls ---- */

static struct {
    _Atomic(const pthread_mutex_t *) mutex;
    double since_s, total_s; /* guarded by it */
} holds;

static void note_taken(const pthread_mutex_t *mutex)
{
    if (mutex == load_relaxed(&holds.mutex))
        holds.since_s = now_s();
}

static void note_given_up(const pthread_mutex_t *mutex)
{
    if (mutex == load_relaxed(&holds.mutex))
        holds.total_s += now_s() - holds.since_s;
}

/* NOLINTBEGIN(bugprone-reserved-identifier) */
__typeof__(pthread_mutex_lock) __real_pthread_mutex_lock, __wrap_pthread_mutex_lock;
__typeof__(pthread_mutex_unlock) __real_pthread_mutex_unlock, __wrap_pthread_mutex_unlock;
__typeof__(sleep_on) __real_sleep_on, __wrap_sleep_on;

int __wrap_pthread_mutex_lock(pthread_mutex_t *mutex)
{
    int error = __real_pthread_mutex_lock(mutex);

    note_taken(mutex);
    return error;
}

int __wrap_pthread_mutex_unlock(pthread_mutex_t *mutex)
{
    note_given_up(mutex);
    return __real_pthread_mutex_unlock(mutex);
}

void __wrap_sleep_on(struct sleep_queues *queues, const struct system *system,
                     pthread_mutex_t *mutex, const void *channel, uint64_t deadline_ns)
{
    note_given_up(mutex);
    __real_sleep_on(queues, system, mutex, channel, deadline_ns);
    note_taken(mutex);
}
/* NOLINTEND(bugprone-reserved-identifier) */

/* ---- Files ---- */

static void make_sparse(const char *name, uint64_t bytes)
{
    int fd = (int)must(open(name, O_WRONLY | O_CREAT, 0600), name);

    must(ftruncate(fd, (off_t)bytes), name);
    must(close(fd), name);
    usleep(TIMESTAMP_SETTLES_US);
}

static void open_large(void)
{
    must_vmio(vmio_open(world.cache, "large", O_RDWR, 0, &world.large));
}

static void set_budget(uint64_t bytes)
{
    char size[OPTION_BYTES];

    snprintf(size, sizeof size, "%luK", (unsigned long)(bytes / 1024));
    if (!world.cache)
        must_vmio(vmio_create("memory=1M", &world.cache));
    must_vmio(vmio_set(world.cache, "memory", size));
}

static void read_all(void)
{
    for (uint64_t offset = 0; offset < world.large_bytes; offset += MIB)
        must_vmio(vmio_pread(world.large, world.buffer, MIB, (off_t)offset));
}

/* ---- Costs ---- */

static double held_s(void)
{
    cache_lock(&world.cache->cache);
    double total_s = holds.total_s;
    cache_unlock(&world.cache->cache);
    return total_s;
}

/* With what the engine's threads do for the calls: read-ahead, write-back and their ends. */
static void measure_cost(const char *name, bool writes, size_t len, unsigned count)
{
    uint64_t random = 1;
    double start_s = held_s();

    for (uint64_t i = 0; i < count; i++) {
        off_t offset =
            (off_t)(len * (len == MIB ? i : random_below(&random, world.large_bytes / len)));
        must_vmio(writes ? vmio_pwrite(world.large, world.buffer, len, offset)
                         : vmio_pread(world.large, world.buffer, len, offset));
    }
    must_vmio(vmio_fsync(world.large));
    printf("%s=%.0f ", name, 1e9 * (held_s() - start_s) / count);
}

static void measure_costs(void)
{
    world.large_bytes = COSTS_FILE_BYTES;
    make_sparse("large", world.large_bytes);
    set_budget(COSTS_BUDGET_BYTES);
    cache_lock(&world.cache->cache);
    store_relaxed(&holds.mutex, &world.cache->cache.lock);
    note_taken(&world.cache->cache.lock);
    cache_unlock(&world.cache->cache);
    open_large();
    read_all();
    measure_cost("large_miss", false, MIB, 4096);
    measure_cost("small_miss", false, PAGE_BYTES, 100000);
    measure_cost("large_write", true, MIB, 512);
    measure_cost("small_write", true, PAGE_BYTES, 20000);
}

/* ---- Stalls ---- */

static void *time_misses(void *longest_s)
{
    char page[PAGE_BYTES];

    while (atomic_load(&world.is_watching)) {
        double start_s = now_s();
        must_vmio(vmio_advise(world.small, 0, 0, VMIO_DONTNEED));
        must_vmio(vmio_pread(world.small, page, sizeof page, 0));
        double seconds = now_s() - start_s;
        if (seconds > *(double *)longest_s)
            *(double *)longest_s = seconds;
        usleep(MISS_EVERY_US);
    }
    return NULL;
}

static void measure_stall(const char *name, void (*action)(void))
{
    double longest_s = 0;
    pthread_t thread;

    atomic_store(&world.is_watching, true);
    if (pthread_create(&thread, NULL, time_misses, &longest_s))
        die("cannot start a thread");
    action();
    atomic_store(&world.is_watching, false);
    pthread_join(thread, NULL);
    printf("%s=%.2f ", name, 1e3 * longest_s);
}

static uint64_t roomy_bytes(void)
{
    return world.large_bytes + world.large_bytes / 32;
}

static void do_nothing(void)
{
    sleep(1);
}

/* Enough to double the index. Memory that is not used costs nothing. */
static void grow(void)
{
    set_budget(2 * roomy_bytes());
}

static void shrink(void)
{
    set_budget(roomy_bytes() / 2);
}

static void warm_again(void)
{
    must_vmio(vmio_advise(world.large, 0, 0, VMIO_WILLNEED));
}

static void pin_and_unpin(void)
{
    must_vmio(vmio_pin(world.large, 0, 0));
    must_vmio(vmio_unpin(world.large, 0, 0));
}

static void evict(void)
{
    must_vmio(vmio_advise(world.large, 0, 0, VMIO_DONTNEED));
}

static void truncate_large(void)
{
    must_vmio(vmio_ftruncate(world.large, 0));
}

static void change_outside(void)
{
    must_vmio(vmio_close(world.large));
    make_sparse("large", world.large_bytes + PAGE_BYTES);
    open_large();
}

static void delete_large(void)
{
    must(unlink("large"), "unlink");
    must_vmio(vmio_close(world.large));
}

static void fill_with_unwritten_pages(void)
{
    must_vmio(vmio_advise(world.large, 0, 0, VMIO_NOSYNC));
    for (uint64_t offset = 0; offset < world.large_bytes; offset += MIB)
        must_vmio(vmio_pwrite(world.large, world.buffer, MIB, (off_t)offset));
}

static void hold_and_unhold(void)
{
    must_vmio(vmio_hold(world.large, 0, 0));
    must_vmio(vmio_advise(world.large, 0, 0, VMIO_AUTOSYNC));
    must_vmio(vmio_advise(world.large, 0, 0, VMIO_NOSYNC));
    must_vmio(vmio_unhold(world.large, 0, 0));
}

static void discard(void)
{
    must_vmio(vmio_discard(world.large));
    must_vmio(vmio_advise(world.large, 0, 0, VMIO_AUTOSYNC));
}

static void refill(void)
{
    must_vmio(vmio_ftruncate(world.large, (off_t)world.large_bytes));
    read_all();
}

static void measure_stalls(uint64_t bytes)
{
    world.large_bytes = bytes;
    make_sparse("large", bytes);
    make_sparse("small", PAGE_BYTES);
    set_budget(roomy_bytes());
    must_vmio(vmio_open(world.cache, "small", O_RDONLY, 0, &world.small));
    open_large();
    read_all();
    measure_stall("nothing", do_nothing);
    measure_stall("grow_the_budget", grow);
    measure_stall("warm_again", warm_again);
    measure_stall("pin_and_unpin", pin_and_unpin);
    measure_stall("evict", evict);
    fill_with_unwritten_pages();
    measure_stall("nosync_and_holds_of_unwritten_pages", hold_and_unhold);
    measure_stall("discard", discard);
    refill();
    measure_stall("truncate", truncate_large);
    refill();
    measure_stall("open_after_an_outside_change", change_outside);
    refill();
    measure_stall("delete", delete_large);
    make_sparse("large", bytes);
    open_large();
    read_all();
    measure_stall("shrink_the_budget", shrink);
}

int main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], "costs") == 0)
        measure_costs();
    else if (argc == 3 && strcmp(argv[1], "stalls") == 0)
        measure_stalls(strtoull(argv[2], NULL, 10) * MIB);
    else
        die("give \"costs\", or \"stalls\" and a size in MiB");
    putchar('\n');
    return (int)must_vmio(vmio_destroy(world.cache));
}
