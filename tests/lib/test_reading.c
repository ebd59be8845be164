/* Opening, reading and steering real files. */
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>

#include "fixture.h"

#define SIZE (3 * MIB + 123)

static vmio_file *start(const char *options)
{
    make_file("a", SIZE, 1);
    usleep(30000); /* a timestamp is not trusted at once */
    create_cache(options);
    return open_file("a", O_RDONLY);
}

static void any_offset_and_length(void **state)
{
    vmio_file *file = start("memory=1M");
    uint64_t seed = 1;
    char bytes[100];

    expect(file, 0, SIZE, 1);
    for (int i = 0; i < 300; i++) {
        uint64_t offset = random_below(&seed, SIZE);
        expect(file, offset, min_u64(random_below(&seed, 40000), SIZE - offset), 1);
    }
    assert_int_equal(vmio_pread(file, bytes, sizeof bytes, SIZE - 7), 7);
    assert_int_equal(vmio_pread(file, bytes, sizeof bytes, SIZE), 0);
    assert_int_equal(vmio_pread(file, bytes, sizeof bytes, INT64_MAX - 100), 0);
    assert_in_range(counter("memory.used"), MIB / 2, MIB);
}

static void pages_outlive_close_and_are_shared_by_links(void **state)
{
    make_file("a", SIZE, 1);
    assert_ok(link("a", "b"));
    vmio_file *file = start("memory=8M");

    expect(file, 0, SIZE, 1);
    assert_ok(vmio_close(file));
    expect(open_file("b", O_RDONLY), 0, SIZE, 1);
    assert_int_equal(counter("io.read_bytes"), SIZE);
    assert_int_equal(counter("read.miss_bytes"), SIZE);
    assert_int_equal(counter("read.hit_bytes"), SIZE);
    put(open_file("a", O_WRONLY), 10, 10, 2);
    expect(open_file("b", O_RDONLY), 10, 10, 2);
}

static void open_notices_a_changed_or_replaced_file(void **state)
{
    create_cache("memory=8M");
    for (unsigned version = 1; version < 60; version++) {
        if (version % 3 == 1)
            unlink("a"); /* the inode number is likely to come back */
        make_file(version % 3 == 2 ? "new" : "a", 9000, version);
        if (version % 3 == 2)
            assert_ok(rename("new", "a"));
        vmio_file *file = open_file("a", O_RDONLY);
        expect(file, 0, 9000, version);
        assert_ok(vmio_close(file));
    }
}

static void a_file_that_shrinks_under_a_reader_just_ends(void **state)
{
    vmio_file *file = start("memory=8M");
    char bytes[8192];

    assert_ok(truncate("a", MIB + 5));
    assert_int_equal(vmio_pread(file, bytes, sizeof bytes, 2 * MIB), 0);
    assert_int_equal(vmio_pread(file, bytes, sizeof bytes, MIB), 5);
    expect_bytes(bytes, 5, MIB, 1);
}

static void opening_by_directory_and_descriptor(void **state)
{
    vmio_file *file = start("memory=8M");
    int directory = open(".", O_PATH);
    int fd = open("a", O_RDONLY);
    int flags = fcntl(fd, F_GETFL);

    assert_ok(vmio_openat(cache, directory, "a", O_RDONLY | O_DIRECT, 0, &file));
    expect(file, 1, 100, 1);
    assert_ok(unlink("a"));
    assert_ok(vmio_fdopen(cache, fd, &file));
    assert_int_equal(fcntl(fd, F_GETFL), flags);
    close(fd);
    close(directory);
    expect(file, MIB, 100, 1);
    assert_int_equal(vmio_pwrite(file, "x", 1, 0), -EBADF);
}

static void vectors_and_batches(void **state)
{
    vmio_file *file = start("memory=1M");
    static char bytes[500][3000];
    struct iovec iov[] = {{bytes[0], 10}, {NULL, 0}, {bytes[1], 3000}, {bytes[2], 10}};
    struct vmio_read reads[COUNT_OF(bytes)];
    uint64_t seed = 2;

    assert_int_equal(vmio_preadv(file, iov, 4, SIZE - 2000), 2000);
    expect_bytes(bytes[0], 10, SIZE - 2000, 1);
    expect_bytes(bytes[1], 1990, SIZE - 1990, 1);

    for (size_t i = 0; i < COUNT_OF(reads); i++)
        reads[i] =
            (struct vmio_read){file, bytes[i], 3000, (off_t)random_below(&seed, 3 * MIB - 3000)};
    reads[0].offset = -1;
    assert_int_equal(vmio_read_batch(reads, COUNT_OF(reads)), -EINVAL);
    assert_int_equal(reads[0].result, -EINVAL);
    for (size_t i = 1; i < COUNT_OF(reads); i++) {
        assert_int_equal(reads[i].result, 3000);
        expect_bytes(bytes[i], 3000, (uint64_t)reads[i].offset, 1);
    }
}

static struct {
    vmio_file *file;
    char *guard;
    char bytes[VMIO_PAGE_SIZE];
} intruder;

static void write_during_the_copy(int number)
{
    vmio_pwrite(intruder.file, intruder.bytes, VMIO_PAGE_SIZE, 0);
    mprotect(intruder.guard, 1, PROT_READ | PROT_WRITE);
}

/* The reader's buffer faults halfway, which lets a writer in at the worst moment. */
static void a_hit_that_meets_a_writer_is_not_torn(void **state)
{
    size_t half = (size_t)getpagesize();
    char *memory = mmap(NULL, 2 * half, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char *buf = memory + half - VMIO_PAGE_SIZE / 2;
    struct sigaction before;

    create_cache("memory=1M");
    intruder.file = open_file("a", O_RDWR | O_CREAT);
    intruder.guard = memory + half;
    put(intruder.file, 0, VMIO_PAGE_SIZE, 1);
    fill(intruder.bytes, VMIO_PAGE_SIZE, 0, 2);
    assert_ok(mprotect(intruder.guard, 1, PROT_NONE));
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = write_during_the_copy}, &before);
    ssize_t got = vmio_pread(intruder.file, buf, VMIO_PAGE_SIZE, 0);
    sigaction(SIGSEGV, &before, NULL);
    assert_int_equal(got, VMIO_PAGE_SIZE);
    expect_bytes(buf, VMIO_PAGE_SIZE, 0, 2);
    munmap(memory, 2 * half);
}

static void a_borrow_is_a_snapshot(void **state)
{
    vmio_file *file = start("memory=1M");
    vmio_file *writer = open_file("a", O_RDWR);
    const void *data;
    ssize_t len = vmio_borrow(file, 100, 20000, &data);

    assert_in_range(len, VMIO_PAGE_SIZE - 100, 20000);
    put(writer, 0, 2 * MIB, 2);
    assert_ok(vmio_ftruncate(writer, 0));
    assert_ok(vmio_close(file));
    expect_bytes(data, (size_t)len, 100, 1);
    assert_ok(vmio_release(cache, data, (size_t)len));
    assert_fails(vmio_release(cache, data, (size_t)len), -EINVAL, "not borrowed");
    assert_int_equal(counter("memory.data"), 0);
    assert_int_equal(vmio_borrow(writer, 0, 1, &data), 0);
}

static void a_budget_full_of_borrows_fails_and_recovers(void **state)
{
    vmio_file *file = start("memory=1M");
    const void *data[256];
    size_t count = 0;
    ssize_t result;
    char byte;

    while ((result = vmio_borrow(file, (off_t)count * VMIO_PAGE_SIZE, 1, &data[count])) == 1)
        assert_in_range(++count, 0, COUNT_OF(data) - 1);
    assert_fails(result, -ENOMEM, "borrowed");
    assert_in_range(count, 200, 256);
    assert_int_equal(vmio_pread(file, &byte, 1, 2 * MIB), -ENOMEM);
    while (count)
        assert_ok(vmio_release(cache, data[--count], 1));
    expect(file, 0, SIZE, 1);
}

static void pins_stay_or_fail_whole(void **state)
{
    vmio_file *file = start("memory=2M");
    unsigned char page;

    assert_fails(vmio_pin(file, 0, 0), -ENOMEM, "cannot pin");
    assert_int_equal(counter("memory.pinned"), 0);
    assert_ok(vmio_pin(file, 0, MIB));
    expect(file, 0, SIZE, 1);
    assert_fails(vmio_set(cache, "memory", "1M"), -ENOMEM, "pinned");
    assert_ok(vmio_close(file));

    file = open_file("a", O_RDONLY);
    assert_ok(vmio_advise(file, 0, 0, VMIO_DONTNEED));
    assert_int_equal(resident_pages(file), MIB / VMIO_PAGE_SIZE);
    assert_int_equal(vmio_resident(file, 5000, 1, &page), 1);
    assert_int_equal(page, VMIO_PAGE_RESIDENT | VMIO_PAGE_PINNED);
    assert_ok(vmio_unpin(file, 0, 0));
    assert_ok(vmio_advise(file, 0, 0, VMIO_DONTNEED));
    assert_int_equal(resident_pages(file), 0);
}

static void advice_steers_read_ahead(void **state)
{
    vmio_file *file = start("memory=64M");

    assert_ok(vmio_advise(file, 0, 0, VMIO_RANDOM));
    for (uint64_t page = 0; page < 20; page++)
        expect(file, page * VMIO_PAGE_SIZE, VMIO_PAGE_SIZE, 1);
    assert_int_equal(counter("readahead.bytes"), 0);

    assert_ok(vmio_advise(file, 2 * MIB, 0, VMIO_SEQUENTIAL));
    expect(file, 2 * MIB, 1, 1);
    assert_in_range(counter("readahead.bytes"), MIB / 2, 2 * MIB);

    assert_ok(vmio_advise(file, 0, 0, VMIO_WILLNEED));
    uint64_t reads = counter("io.reads");
    expect(file, 0, SIZE, 1);
    assert_int_equal(counter("io.reads"), reads);
}

static void small_reads_in_sequence_make_large_requests(void **state)
{
    vmio_file *file = start("memory=64M");

    for (uint64_t offset = 0; offset < 3 * MIB; offset += VMIO_PAGE_SIZE)
        expect(file, offset, VMIO_PAGE_SIZE, 1);
    assert_in_range(counter("io.reads"), 1, 60);
}

static void a_loop_larger_than_the_budget_keeps_most_of_it(void **state)
{
    vmio_file *file = start("memory=2M");
    uint64_t before = 0;

    for (int pass = 0; pass < 4; pass++) {
        before = counter("io.read_bytes");
        for (uint64_t offset = 0; offset < 3 * MIB; offset += 16 * KIB)
            expect(file, offset, 16 * KIB, 1);
    }
    assert_in_range(counter("io.read_bytes") - before, MIB, MIB * 3 / 2);
}

static void the_budget_shrinks_and_grows(void **state)
{
    vmio_file *file = start("memory=8M");

    expect(file, 0, SIZE, 1);
    assert_ok(vmio_set(cache, "memory", "1M"));
    assert_in_range(counter("memory.used"), MIB / 2, MIB);
    expect(file, 0, SIZE, 1);
    assert_ok(vmio_set(cache, "memory", "16M"));
    expect(file, 0, SIZE, 1);
    assert_int_equal(resident_pages(file), pages_for(SIZE));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        TEST(any_offset_and_length),
        TEST(pages_outlive_close_and_are_shared_by_links),
        TEST(open_notices_a_changed_or_replaced_file),
        TEST(a_file_that_shrinks_under_a_reader_just_ends),
        TEST(opening_by_directory_and_descriptor),
        TEST(vectors_and_batches),
        TEST(a_hit_that_meets_a_writer_is_not_torn),
        TEST(a_borrow_is_a_snapshot),
        TEST(a_budget_full_of_borrows_fails_and_recovers),
        TEST(pins_stay_or_fail_whole),
        TEST(advice_steers_read_ahead),
        TEST(small_reads_in_sequence_make_large_requests),
        TEST(a_loop_larger_than_the_budget_keeps_most_of_it),
        TEST(the_budget_shrinks_and_grows),
    };

    choose_engine(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
