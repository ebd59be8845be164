/* Real files behind a system whose reads are slow, fail, or cannot be direct. */
#include <stdio.h>
#include <sys/mman.h>

#include "fixture.h"

#define SIZE MIB
#define READERS 8
#define WRITTEN_FILES 300

static struct system backing;
static _Atomic off_t bad_offset;

static vmio_file *start(void)
{
    make_file("a", SIZE, 1);
    create_cache_on(&backing, "memory=16M");
    return open_file("a", O_RDWR);
}

static int begin(void **state)
{
    backing = linux_system;
    backing.has_uring = false;
    return enter_directory(state);
}

static ssize_t read_once_all_wait(int fd, const struct iovec *iov, int count, off_t offset)
{
    for (int ms = 0; ms < 10000 && counter("wait.read") < READERS - 1; ms++)
        usleep(1000);
    return linux_system.read(fd, iov, count, offset);
}

static void *read_one_page(void *file)
{
    expect(file, SIZE / 2, 100, 1);
    return NULL;
}

static void concurrent_misses_share_one_read(void **state)
{
    pthread_t readers[READERS];

    backing.read = read_once_all_wait;
    vmio_file *file = start();
    for (int i = 0; i < READERS; i++)
        assert_ok(pthread_create(&readers[i], NULL, read_one_page, file));
    for (int i = 0; i < READERS; i++)
        pthread_join(readers[i], NULL);
    assert_int_equal(counter("io.reads"), 1);
}

static ssize_t read_with_bad_sector(int fd, const struct iovec *iov, int count, off_t offset)
{
    ssize_t got = linux_system.read(fd, iov, count, offset);

    return offset <= bad_offset && bad_offset < offset + got ? -EIO : got;
}

static void only_the_reader_of_a_bad_page_hears_of_it(void **state)
{
    char byte;

    bad_offset = SIZE / 2;
    backing.read = read_with_bad_sector;
    vmio_file *file = start();
    for (off_t offset = 0; offset < (off_t)SIZE; offset += VMIO_PAGE_SIZE) {
        if (offset == bad_offset)
            assert_fails(vmio_pread(file, &byte, 1, offset), -EIO, "/a: Input/output error");
        else
            expect(file, (uint64_t)offset, VMIO_PAGE_SIZE, 1);
    }
    assert_in_range(counter("read.errors"), 2, 100); /* read-ahead met it too */
    assert_int_equal(vmio_pwrite(file, "x", 1, bad_offset), -EIO);
    assert_int_equal(vmio_pin(file, 0, 0), -EIO);
    assert_int_equal(counter("memory.pinned"), 0);
    bad_offset = -1;
    expect(file, 0, SIZE, 1);
}

static int refuse_direct(int fd, bool direct)
{
    return direct ? -EINVAL : linux_system.set_direct(fd, false);
}

static size_t pages_in_kernel(int fd)
{
    unsigned char present[SIZE / VMIO_PAGE_SIZE] = {0};
    void *mapping = mmap(NULL, SIZE, PROT_READ, MAP_SHARED, fd, 0);
    size_t count = 0;

    assert_ok(mincore(mapping, SIZE, present));
    munmap(mapping, SIZE);
    for (size_t i = 0; i < sizeof present; i++)
        count += present[i] & 1;
    return count;
}

static void buffered_io_leaves_no_copy_in_the_kernel(void **state)
{
    backing.set_direct = refuse_direct;
    vmio_file *file = start();
    int fd = open("a", O_RDONLY);

    assert_int_equal(counter("io.buffered_opens"), 1);
    assert_ok(fsync(fd));
    posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
    bool can_drop = pages_in_kernel(fd) == 0;
    expect(file, 0, SIZE, 1);
    put(file, 1, SIZE / 2, 2);
    assert_ok(vmio_fsync(file));
    size_t left = pages_in_kernel(fd);
    close(fd);
    expect_on_disk("a", 1, SIZE / 2, 2);
    if (!can_drop)
        skip_because("this file system lives in the kernel's cache");
    assert_in_range(left, 0, SIZE / VMIO_PAGE_SIZE / 8);
}

static atomic_int opened, closed, synced;

static int sync_once_opening_stalls(int fd, bool data_only)
{
    for (int seen = -1; seen != opened && !synced; usleep(300000))
        seen = opened;
    synced++;
    return linux_system.sync(fd, data_only);
}

static void *close_file(void *file)
{
    assert_ok(vmio_close(file));
    closed++;
    return NULL;
}

/* As in a mount, where the program goes on while its file is being released. */
static void descriptors_are_bounded_when_nobody_waits_for_close(void **state)
{
    pthread_t closers[WRITTEN_FILES];
    int most_unsynced = 0;
    char name[16];

    backing.sync = sync_once_opening_stalls;
    create_cache_on(&backing, "memory=16M");
    for (int i = 0; i < WRITTEN_FILES; i++) {
        snprintf(name, sizeof name, "%d", i);
        make_file(name, 0, 1); /* a file that the cache had made would be written on close */
        vmio_file *file = open_file(name, O_RDWR);
        put(file, 0, 1, 1);
        int unsynced = ++opened - synced;
        most_unsynced = unsynced > most_unsynced ? unsynced : most_unsynced;

        uint64_t waits = counter("wait.throttle");
        assert_ok(pthread_create(&closers[i], NULL, close_file, file));
        while (closed <= i && counter("wait.throttle") == waits)
            usleep(100);
    }
    for (int i = 0; i < WRITTEN_FILES; i++)
        pthread_join(closers[i], NULL);
    assert_in_range(most_unsynced, 1, WRITTEN_FILES / 2);
}

static atomic_bool syncs_hang;

static int hanging_sync(int fd, bool data_only)
{
    while (syncs_hang)
        usleep(1000);
    return linux_system.sync(fd, data_only);
}

static void slow_syncs_of_closed_files_leave_threads_for_others(void **state)
{
    char name[16];

    backing.sync = hanging_sync;
    create_cache_on(&backing, "memory=16M");
    syncs_hang = true;
    alarm(60); /* a close waits for its write, which needs a thread */
    for (int i = 0; i < POOL_MAX_THREADS + 8; i++) {
        snprintf(name, sizeof name, "%d", i);
        vmio_file *file = open_file(name, O_RDWR | O_CREAT);
        put(file, 0, 100, 1);
        assert_ok(vmio_close(file));
        expect_on_disk(name, 0, 100, 1);
    }
    alarm(0);
    syncs_hang = false;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(concurrent_misses_share_one_read, begin, leave_directory),
        cmocka_unit_test_setup_teardown(only_the_reader_of_a_bad_page_hears_of_it, begin,
                                        leave_directory),
        cmocka_unit_test_setup_teardown(buffered_io_leaves_no_copy_in_the_kernel, begin,
                                        leave_directory),
        cmocka_unit_test_setup_teardown(slow_syncs_of_closed_files_leave_threads_for_others, begin,
                                        leave_directory),
        cmocka_unit_test_setup_teardown(descriptors_are_bounded_when_nobody_waits_for_close, begin,
                                        leave_directory),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
