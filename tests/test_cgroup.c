/* The budget within a cgroup's limits, whose files the test makes up. */
#include <stdio.h>

#include "lib/fixture.h"

#define SLICE "/sys/fs/cgroup/system.slice/"
#define SERVICE SLICE "vmio.service/"
#define MIB_128 "134217728\n"
#define MIB_256 "268435456\n"

struct made_up {
    const char *path, *text;
};

static const struct made_up *limits; /* set while there is no cache */

static const char *text_of(const char *path)
{
    if (strcmp(path, "/proc/self/cgroup") == 0)
        return "0::/system.slice/vmio.service\n";
    if (strcmp(path, "/proc/meminfo") == 0)
        return "MemAvailable: 1073741824 kB\n";
    for (const struct made_up *file = limits; file->path; file++)
        if (strcmp(path, file->path) == 0)
            return file->text;
    return "max\n";
}

/* The linker sends the engine's calls of fopen here. */
FILE *__wrap_fopen64(const char *path, const char *mode);
FILE *__wrap_fopen64(const char *path, const char *mode)
{
    return fmemopen((void *)text_of(path), strlen(text_of(path)), "r");
}

static uint64_t budget_within(const char *options, const struct made_up *files)
{
    limits = files;
    create_cache(options);
    uint64_t budget_bytes = counter("memory.budget");
    destroy_cache();
    return budget_bytes;
}

#define BUDGET(options, ...) budget_within(options, (const struct made_up[]){__VA_ARGS__, {0}})

static void a_percentage_is_of_the_tightest_limit(void **state)
{
    assert_int_equal(BUDGET("memory=50%", {SERVICE "memory.high", MIB_128}), 64 * MIB);
    assert_int_equal(
        BUDGET("memory=50%", {SLICE "memory.high", MIB_128}, {SERVICE "memory.max", MIB_256}),
        64 * MIB);
    assert_int_equal(
        BUDGET("memory=50%", {SERVICE "memory.high", MIB_256}, {SERVICE "memory.max", MIB_128}),
        64 * MIB);
}

static void auto_takes_what_is_left_below_the_throttle(void **state)
{
    uint64_t budget_bytes =
        BUDGET("memory=auto", {SLICE "memory.high", MIB_256}, {SLICE "memory.current", MIB_128});

    assert_in_range(budget_bytes, 64 * MIB, 128 * MIB - 16 * MIB);
}

static void a_size_may_pass_the_throttle_but_not_the_limit(void **state)
{
    static const struct made_up files[] = {
        {SERVICE "memory.high", MIB_128}, {SERVICE "memory.max", MIB_256}, {0}};

    assert_int_equal(budget_within("memory=200M", files), 200 * MIB);
    create_cache("memory=8M");
    assert_fails(vmio_set(cache, "memory", "300M"), -EINVAL, "too large");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_percentage_is_of_the_tightest_limit),
        TEST(auto_takes_what_is_left_below_the_throttle),
        TEST(a_size_may_pass_the_throttle_but_not_the_limit),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
