/* Writing and syncing real files. */
#include "fixture.h"

#define PAGE ((size_t)VMIO_PAGE_SIZE)

static vmio_file *start(const char *options)
{
    create_cache(options);
    return open_file("a", O_RDWR | O_CREAT);
}

static void any_size_reaches_the_disk_unpadded(void **state)
{
    static const size_t sizes[] = {1, 511, 512, 4095, 4096, 4097, 70001, 3 * MIB + 5};
    vmio_file *file = start("memory=1M");

    for (unsigned i = 0; i < COUNT_OF(sizes); i++) {
        put(file, 0, sizes[i], i + 1);
        assert_int_equal(size_of(file), sizes[i]);
        assert_ok(i % 2 ? vmio_fsync(file) : vmio_fdatasync(file));
        assert_int_equal(size_on_disk("a"), sizes[i]);
        expect_on_disk("a", 0, sizes[i], i + 1);
    }
}

static void a_partial_write_keeps_its_neighbours(void **state)
{
    char bytes[5000];

    make_file("a", 5 * PAGE, 1);
    vmio_file *file = start("memory=1M");
    fill(bytes, sizeof bytes, 4000, 2);
    assert_int_equal(
        vmio_pwritev(file, (struct iovec[]){{bytes, 1}, {NULL, 0}, {bytes + 1, 4999}}, 3, 4000),
        5000);
    assert_ok(vmio_sync(cache));
    expect_on_disk("a", 0, 4000, 1);
    expect_on_disk("a", 4000, 5000, 2);
    expect_on_disk("a", 9000, 5 * PAGE - 9000, 1);
}

static void appends_go_to_the_end(void **state)
{
    vmio_file *file = start("memory=1M");
    char bytes[8] = "";
    off_t offset;

    assert_int_equal(vmio_append(file, "ab", 2, NULL), 2);
    assert_int_equal(vmio_pwrite(open_file("a", O_WRONLY | O_APPEND), "cd", 2, 0), 2);
    assert_int_equal(vmio_append(file, "e", 1, &offset), 1);
    assert_int_equal(offset, 4);
    assert_int_equal(vmio_pread(file, bytes, sizeof bytes, 0), 5);
    assert_string_equal(bytes, "abcde");
}

static void truncated_bytes_come_back_as_zeros(void **state)
{
    vmio_file *file = start("memory=1M");

    put(file, 0, 3 * PAGE, 1);
    assert_ok(vmio_ftruncate(file, 100));
    assert_ok(vmio_ftruncate(file, 2 * PAGE));
    expect(file, 100, 2 * PAGE - 100, 0);
    assert_ok(vmio_fsync(file));
    expect_on_disk("a", 0, 100, 1);
    expect_on_disk("a", 100, 2 * PAGE - 100, 0);
    assert_int_equal(size_of(open_file("a", O_WRONLY | O_TRUNC)), 0);
    assert_int_equal(size_on_disk("a"), 0);
}

static void a_sparse_file_over_4_gib(void **state)
{
    const uint64_t far = 5 * GIB + 1;
    vmio_file *file = start("memory=1M");

    put(file, 4 * GIB - 100, 200, 1);
    put(file, far, 100, 2);
    assert_int_equal(vmio_seek(file, 0, SEEK_HOLE), 0);
    assert_int_equal(vmio_seek(file, 0, SEEK_DATA), 4 * GIB - PAGE);
    assert_int_equal(vmio_seek(file, 4 * GIB, SEEK_HOLE), 4 * GIB + PAGE);
    assert_int_equal(vmio_seek(file, (off_t)far + 100, SEEK_DATA), -ENXIO);
    expect(file, GIB, 3 * MIB, 0);
    destroy_cache();

    file = start("memory=1M");
    assert_int_equal(size_of(file), far + 100);
    expect(file, 4 * GIB - 100, 200, 1);
    expect(file, far - 9000, 9000, 0);
    expect(file, far, 100, 2);
}

static void allocating_and_punching(void **state)
{
    vmio_file *file = start("memory=1M");

    put(file, 0, 10 * PAGE, 1);
    int error = vmio_fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 100, 5 * PAGE);
    if (error == -EOPNOTSUPP)
        skip_because("this file system cannot punch holes");
    assert_ok(error);
    expect(file, 100, 5 * PAGE, 0);
    assert_ok(vmio_fallocate(file, FALLOC_FL_KEEP_SIZE, 0, MIB));
    assert_int_equal(size_of(file), 10 * PAGE);
    assert_ok(vmio_fallocate(file, 0, 0, 20 * PAGE));
    assert_int_equal(size_of(file), 20 * PAGE);
    assert_int_equal(vmio_fallocate(file, FALLOC_FL_COLLAPSE_RANGE, 0, PAGE), -EOPNOTSUPP);
    assert_int_equal(vmio_fallocate(file, FALLOC_FL_PUNCH_HOLE, 0, PAGE), -EOPNOTSUPP);
    assert_int_equal(vmio_fallocate(file, 0, 0, 0), -EINVAL);
    assert_ok(vmio_fsync(file));
    expect_on_disk("a", 0, 100, 1);
    expect_on_disk("a", 100, 5 * PAGE, 0);
    expect_on_disk("a", 5 * PAGE + 100, 5 * PAGE - 100, 1);
}

static void a_range_sync_and_o_sync_write_only_their_own(void **state)
{
    vmio_file *file = start("memory=1M");
    unsigned char states[3];

    put(file, 0, 3 * PAGE, 1);
    assert_ok(vmio_sync_range(file, PAGE, 1));
    expect_on_disk("a", PAGE, PAGE, 1);
    put(open_file("a", O_WRONLY | O_DSYNC), 2 * PAGE, PAGE, 2);
    expect_on_disk("a", 2 * PAGE, PAGE, 2);
    assert_int_equal(counter("io.syncs"), 2);
    assert_int_equal(vmio_resident(file, 0, 3, states), 3);
    assert_int_equal(states[0], VMIO_PAGE_RESIDENT | VMIO_PAGE_DIRTY);
    assert_int_equal(counter("memory.dirty"), PAGE);
}

static void holding_and_discarding(void **state)
{
    make_file("a", 2 * PAGE, 1);
    vmio_file *file = start("memory=1M");

    assert_ok(vmio_hold(file, PAGE, 0));
    put(file, 0, 3 * PAGE, 2);
    assert_fails(vmio_destroy(cache), -EBUSY, "held back");
    expect_on_disk("a", 0, PAGE, 2);
    expect_on_disk("a", PAGE, PAGE, 1);
    assert_ok(vmio_discard(file));
    assert_int_equal(size_of(file), 2 * PAGE);
    expect(file, PAGE, PAGE, 1);
}

static void held_pages_that_fill_the_budget_fail_a_write(void **state)
{
    static const char bytes[2 * MIB];
    vmio_file *file = start("memory=1M");

    assert_ok(vmio_hold(file, 0, 0));
    assert_in_range(vmio_pwrite(file, bytes, sizeof bytes, 0), MIB / 2, MIB);
    assert_fails(vmio_pwrite(file, bytes, 1, 2 * MIB), -ENOMEM, "held");
    assert_ok(vmio_unhold(file, 0, 0));
    assert_ok(vmio_advise(file, 0, 0, VMIO_NOSYNC));
    put(file, 0, 3 * MIB, 1);
    expect(file, 0, 3 * MIB, 1);
}

static void write_back_keeps_the_time(void **state)
{
    const struct timespec times[2] = {{1000, 0}, {2000, 0}};
    vmio_file *file = start("memory=1M");
    struct stat cached;
    struct stat stored;

    put(file, 0, 100, 1);
    assert_ok(vmio_fstat(file, &cached));
    usleep(30000);
    assert_ok(vmio_fsync(file));
    assert_ok(stat("a", &stored));
    assert_memory_equal(&stored.st_mtim, &cached.st_mtim, sizeof cached.st_mtim);

    put(file, 0, 100, 2);
    assert_ok(vmio_futimens(file, times));
    destroy_cache();
    assert_ok(stat("a", &stored));
    assert_int_equal(stored.st_mtim.tv_sec, 2000);
}

static void own_writes_stay_cached_and_others_are_noticed(void **state)
{
    vmio_file *file = start("memory=4M");

    put(file, 0, MIB, 1);
    assert_ok(vmio_fsync(file));
    assert_ok(vmio_close(file));
    expect(open_file("a", O_RDONLY), 0, MIB, 1);
    assert_int_equal(counter("io.reads"), 0);
    make_file("a", MIB, 2);
    expect(open_file("a", O_RDONLY), 0, MIB, 2);
}

static void closing_a_new_file_writes_it(void **state)
{
    vmio_file *file = start("memory=1M");

    put(file, 0, 5000, 1);
    assert_ok(vmio_close(file));
    expect_on_disk("a", 0, 5000, 1);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        TEST(any_size_reaches_the_disk_unpadded),
        TEST(a_partial_write_keeps_its_neighbours),
        TEST(appends_go_to_the_end),
        TEST(truncated_bytes_come_back_as_zeros),
        TEST(a_sparse_file_over_4_gib),
        TEST(allocating_and_punching),
        TEST(a_range_sync_and_o_sync_write_only_their_own),
        TEST(holding_and_discarding),
        TEST(held_pages_that_fill_the_budget_fail_a_write),
        TEST(write_back_keeps_the_time),
        TEST(own_writes_stay_cached_and_others_are_noticed),
        TEST(closing_a_new_file_writes_it),
    };

    choose_engine(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
