/* Real files, of which those that begin with "far" seem to be on a FUSE store. */
#include <stdio.h>

#include "fixture.h"

#define FAR_DEVICE 0xfa7
#define WINDOW_BYTES (16 * MIB)

static struct system backing;
static _Atomic bool is_stalled;
static _Atomic unsigned stalled_reads;
static _Atomic uint64_t stopped_at_ns;
static _Atomic off_t download_offset;
static _Atomic unsigned disorders, returns;
static bool is_known_download;
static struct timespec server_time; /* of every change, unless it is zero */

static bool is_far(int fd)
{
    char path[PATH_MAX];

    linux_system.name(fd, path, sizeof path);
    return strstr(path, "/far") != NULL;
}

/* All its files have one inode number. */
static int far_status(int fd, struct file_status *status)
{
    int error = linux_system.status(fd, status);

    if (is_far(fd)) {
        status->st.st_dev = FAR_DEVICE;
        status->st.st_ino = 1;
        if (server_time.tv_sec)
            status->st.st_mtim = status->st.st_ctim = server_time;
    }
    return error;
}

static int far_traits(int fd, struct filesystem_traits *traits)
{
    *traits = (struct filesystem_traits){.local = !is_far(fd),
                                         .is_fuse = is_far(fd),
                                         .has_weak_numbers = is_far(fd),
                                         .keeps_download = is_known_download};
    return 0;
}

static uint64_t far_handle_hash(int fd)
{
    struct stat st;

    return fstat(fd, &st) ? 0 : st.st_ino;
}

/* A download has the next bytes at hand, so its clock moves only when it must jump. */
static uint64_t far_monotonic_ns(void)
{
    return stopped_at_ns ?: linux_system.monotonic_ns();
}

static ssize_t download(int fd, const struct iovec *iov, int count, off_t offset)
{
    if (offset != download_offset) {
        disorders++;
        returns += offset < download_offset;
        stopped_at_ns += 10 * NS_PER_MS;
    }
    usleep(200);
    ssize_t len = linux_system.read(fd, iov, count, offset);
    download_offset = offset + len;
    return len;
}

static ssize_t far_read(int fd, const struct iovec *iov, int count, off_t offset)
{
    if (stopped_at_ns)
        return download(fd, iov, count, offset);
    if (is_far(fd)) {
        stalled_reads += is_stalled;
        do
            usleep(10000);
        while (is_stalled);
    }
    return linux_system.read(fd, iov, count, offset);
}

static void start(const char *options)
{
    backing = linux_system;
    backing.has_uring = false;
    backing.status = far_status;
    backing.traits = far_traits;
    backing.handle_hash = far_handle_hash;
    backing.read = far_read;
    backing.monotonic_ns = far_monotonic_ns;
    create_cache_on(&backing, options);
}

static vmio_file *open_empty(const char *path, uint64_t size)
{
    make_file(path, 0, 0);
    assert_ok(truncate(path, (off_t)size));
    return open_file(path, O_RDWR);
}

static void open_files_with_one_number_stay_apart(void **state)
{
    start("memory=4M");
    vmio_file *first = open_empty("far1", 0);
    put(first, 0, 5000, 1);
    vmio_file *second = open_empty("far2", 0);
    put(second, 0, 100, 2);
    put(first, 5000, 10, 1);

    assert_int_equal(size_of(first), 5010);
    assert_int_equal(size_of(second), 100);
    expect(first, 0, 5010, 1);
    destroy_cache();
    expect_on_disk("far1", 0, 5010, 1);
    expect_on_disk("far2", 0, 100, 2);
}

static void a_stalled_store_leaves_threads_for_other_files(void **state)
{
    start("memory=32M");
    vmio_file *far = open_empty("far", GIB);
    vmio_file *near = open_empty("near", 0);

    alarm(60);
    is_stalled = true;
    for (off_t i = 0; i < 2 * (off_t)POOL_MAX_THREADS; i++)
        assert_ok(vmio_advise(far, i * (off_t)MIB, 1, VMIO_WILLNEED));
    while (stalled_reads < POOL_MAX_THREADS)
        usleep(1000);
    put(near, 0, MIB, 1);
    assert_ok(vmio_fsync(near));
    is_stalled = false;
    alarm(0);
    expect_on_disk("near", 0, MIB, 1);
}

static uint64_t bytes_ahead_after_2_mib(const char *path)
{
    vmio_file *file = open_empty(path, 4 * WINDOW_BYTES);
    uint64_t before = counter("readahead.bytes");

    for (uint64_t offset = 0; offset < 2 * MIB; offset += 128 * KIB)
        expect(file, offset, 128 * KIB, 0);
    return counter("readahead.bytes") - before;
}

static void latency_widens_the_window(void **state)
{
    start("memory=96M");
    assert_in_range(bytes_ahead_after_2_mib("near"), MIB, WINDOW_BYTES / 3);
    assert_in_range(bytes_ahead_after_2_mib("far"), WINDOW_BYTES, WINDOW_BYTES + 3 * MIB);
}

static void a_store_that_gains_nothing_from_depth_is_read_in_order(void **state)
{
    start("memory=96M");
    stopped_at_ns = linux_system.monotonic_ns();
    vmio_file *file = open_empty("far", 48 * MIB);
    for (uint64_t offset = 0; offset < 48 * MIB; offset += 128 * KIB) {
        if (offset == 16 * MIB)
            disorders = 0;
        expect(file, offset, 128 * KIB, 0);
    }
    stopped_at_ns = 0;
    assert_int_equal(disorders, 0);
    assert_int_equal(counter("io.read_bytes"), 48 * MIB);
}

static void such_a_store_is_read_across_what_is_cached(void **state)
{
    start("memory=96M");
    stopped_at_ns = linux_system.monotonic_ns();
    make_file("far", 8 * MIB, 1);
    vmio_file *file = open_file("far", O_RDONLY);
    download_offset = -1;
    for (uint64_t offset = 0; offset < 8 * MIB; offset += 128 * KIB)
        expect(file, offset, 128 * KIB, 1);
    for (off_t offset = 0; offset < (off_t)(8 * MIB); offset += (off_t)(256 * KIB))
        assert_ok(vmio_advise(file, offset, 64 * KIB, VMIO_DONTNEED));
    disorders = 0;
    for (uint64_t offset = 0; offset < 8 * MIB; offset += 128 * KIB)
        expect(file, offset, 128 * KIB, 1);
    stopped_at_ns = 0;
    assert_int_equal(disorders, 1);
}

static void a_known_download_is_never_tested_and_hardly_jumps(void **state)
{
    start("memory=96M");
    stopped_at_ns = linux_system.monotonic_ns();
    is_known_download = true;
    make_file("far", 24 * MIB, 1);
    vmio_file *file = open_file("far", O_RDONLY);
    is_known_download = false;
    download_offset = 0;
    disorders = 0;
    for (uint64_t offset = 0; offset < 24 * MIB; offset += 128 * KIB)
        expect(file, offset, 128 * KIB, 1);
    assert_int_equal(disorders, 0);

    assert_ok(vmio_advise(file, 0, MIB, VMIO_DONTNEED));
    assert_ok(vmio_advise(file, 20 * MIB, 0, VMIO_DONTNEED));
    download_offset = 0;
    for (uint64_t offset = 0; offset < 24 * MIB; offset += 128 * KIB)
        expect(file, offset, 128 * KIB, 1);
    stopped_at_ns = 0;
    assert_int_equal(disorders, 0);
    assert_int_equal(counter("io.read_bytes"), 2 * (24 * MIB));
}

static void a_download_does_not_go_back_for_what_was_evicted_meanwhile(void **state)
{
    const uint64_t size = 4 * MIB;
    vmio_file *files[8];
    uint64_t seed = 1;
    char path[16];

    start("memory=6M");
    stopped_at_ns = linux_system.monotonic_ns();
    is_known_download = true;
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        snprintf(path, sizeof path, "far%zu", i);
        files[i] = open_empty(path, size);
    }
    is_known_download = false;
    returns = 0;
    for (int i = 0; i < 30; i++) {
        vmio_file *file = files[random_below(&seed, COUNT_OF(files))];
        download_offset = 0;
        for (uint64_t offset = 0; offset < size; offset += 32 * KIB)
            expect(file, offset, 32 * KIB, 0);
    }
    stopped_at_ns = 0;
    assert_in_range(returns, 0, 0);
}

static void a_scanner_of_headers_fetches_little_more(void **state)
{
    char path[16];

    start("memory=96M");
    for (int i = 0; i < 10; i++) {
        uint64_t before = counter("io.read_bytes");
        snprintf(path, sizeof path, "far%d", i);
        vmio_file *file = open_empty(path, 8 * MIB);
        expect(file, 0, 32 * KIB, 0);
        expect(file, 32 * KIB, 32 * KIB, 0);
        assert_true(i < 3 || counter("io.read_bytes") - before == 64 * KIB);
    }
}

static void two_changes_in_one_tick_of_a_skewed_clock_are_seen(void **state)
{
    static const time_t skews[] = {-5, -1, 2, 5};

    for (size_t i = 0; i < COUNT_OF(skews); i++) {
        server_time = (struct timespec){time(NULL) + skews[i], 123456789};
        start("memory=4M");
        for (unsigned version = 1; version <= 2; version++) {
            make_file("far", 5000, version);
            vmio_file *file = open_file("far", O_RDONLY);
            expect(file, 0, 5000, version);
            assert_ok(vmio_close(file));
        }
        destroy_cache();
    }
    server_time = (struct timespec){0};
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(open_files_with_one_number_stay_apart),
        TEST(a_stalled_store_leaves_threads_for_other_files),
        TEST(latency_widens_the_window),
        TEST(a_store_that_gains_nothing_from_depth_is_read_in_order),
        TEST(such_a_store_is_read_across_what_is_cached),
        TEST(a_known_download_is_never_tested_and_hardly_jumps),
        TEST(a_download_does_not_go_back_for_what_was_evicted_meanwhile),
        TEST(a_scanner_of_headers_fetches_little_more),
        TEST(two_changes_in_one_tick_of_a_skewed_clock_are_seen),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
