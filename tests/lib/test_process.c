/* What depends on the process and the machine: fork, exit, limits, users and devices. */
#include <linux/loop.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "fixture.h"

#define NOBODY 65534

static vmio_file *start(void)
{
    create_cache("memory=4M");
    return open_file("a", O_RDWR | O_CREAT);
}

static void a_forked_child_is_refused_and_writes_nothing(void **state)
{
    vmio_file *file = start();
    char byte;
    int status;

    put(file, 0, 100, 1);
    pid_t child = fork();
    if (child == 0)
        _exit(vmio_pread(file, &byte, 1, 0) != -ECHILD || vmio_fsync(file) != -ECHILD ||
              vmio_close(file) != -ECHILD || vmio_destroy(cache) != -ECHILD);
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    assert_int_equal(size_on_disk("a"), 0);
    expect(file, 0, 100, 1);
}

static void write_and_leave(void)
{
    put(start(), 0, 5000, 1);
}

static void exit_writes_everything(void **state)
{
    run_in_child(write_and_leave, NULL);
    expect_on_disk("a", 0, 5000, 1);
}

static void extend_close_and_vanish(void)
{
    create_cache("memory=4M,write.on_close=on");
    vmio_file *file = open_file("a", O_RDWR);

    put(file, 100, 5000, 2);
    assert_ok(vmio_close(file));
    _exit(0);
}

static void a_close_can_write_for_a_process_that_skips_exit(void **state)
{
    make_file("a", 100, 1);
    run_in_child(extend_close_and_vanish, NULL);
    expect_on_disk("a", 0, 100, 1);
    expect_on_disk("a", 100, 5000, 2);
}

static void set_limit(int resource, rlim_t value)
{
    struct rlimit limit;

    assert_ok(getrlimit((unsigned)resource, &limit));
    limit.rlim_cur = min_u64(value, limit.rlim_max);
    assert_ok(setrlimit((unsigned)resource, &limit));
}

static void check_failure(void *error, const char *path, int given, uint64_t unwritten_bytes)
{
    assert_string_equal(strrchr(path, '/'), "/a");
    assert_int_equal(given, *(int *)error);
    assert_int_not_equal(unwritten_bytes, 0);
}

/* The backing file has room for less than 256 KiB. */
static vmio_file *overflow(int error)
{
    vmio_file *file = start();

    assert_ok(vmio_advise(file, 0, 0, VMIO_NOSYNC));
    put(file, 0, 256 * KIB, 1);
    assert_fails(vmio_fsync(file), error, strerror(-error));
    assert_int_equal(vmio_fsync(file), error);
    assert_int_equal(vmio_pwrite(file, "x", 1, 0), error);
    assert_int_equal(counter("writeback.errno"), -error);
    assert_int_equal(vmio_failed_files(cache, check_failure, &error), 1);
    assert_int_equal(vmio_destroy(cache), error);
    expect(file, 0, 256 * KIB, 1);
    return file;
}

static void recover(vmio_file *file)
{
    assert_ok(vmio_fsync(file));
    expect_on_disk("a", 0, 256 * KIB, 1);
    destroy_cache();
}

static void pass_the_size_limit(void)
{
    set_limit(RLIMIT_FSIZE, 100000);
    vmio_file *file = overflow(-EFBIG);
    set_limit(RLIMIT_FSIZE, RLIM_INFINITY);
    recover(file);
}

static void a_size_limit_is_an_error_and_no_signal(void **state)
{
    run_in_child(pass_the_size_limit, NULL);
}

static void enter_small_disk(void)
{
    assert_ok(mkdir("small", 0700));
    if (unshare(CLONE_NEWNS) || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) ||
        mount("small", "small", "tmpfs", 0, "size=512k"))
        exit(SKIPPED);
    assert_ok(chdir("small"));
}

static void fill_a_disk(void)
{
    enter_small_disk();
    make_file("ballast", 400 * KIB, 1);
    vmio_file *file = overflow(-ENOSPC);
    assert_ok(unlink("ballast"));
    recover(file);
}

static void a_full_disk_loses_nothing(void **state)
{
    run_in_child(fill_a_disk, "mounting a small file system needs root");
}

static void close_on_a_full_disk(void)
{
    enter_small_disk();
    make_file("a", 1, 1);
    make_file("ballast", 400 * KIB, 1);
    vmio_file *file = start();
    put(file, 0, 200 * KIB, 1);
    assert_fails(vmio_close(file), -ENOSPC, "No space");
    assert_ok(unlink("ballast"));
    destroy_cache();
    expect_on_disk("a", 0, 200 * KIB, 1);
}

static void a_close_reports_a_full_disk(void **state)
{
    run_in_child(close_on_a_full_disk, "mounting a small file system needs root");
}

static void write_many_files(void)
{
    char path[16];

    set_limit(RLIMIT_NOFILE, 200);
    create_cache("memory=4M");
    for (unsigned i = 1; i <= 400; i++) {
        snprintf(path, sizeof path, "%u", i);
        make_file(path, 1, 1);
        vmio_file *file = open_file(path, O_WRONLY);
        put(file, 0, 100, i);
        assert_ok(vmio_close(file));
    }
    destroy_cache();
    for (unsigned i = 1; i <= 400; i++) {
        snprintf(path, sizeof path, "%u", i);
        expect_on_disk(path, 0, 100, i);
    }
}

static void closed_dirty_files_do_not_use_up_descriptors(void **state)
{
    run_in_child(write_many_files, NULL);
}

static void write_as_an_ordinary_user(void)
{
    vmio_file *file;

    assert_ok(chmod(".", 0777));
    if (geteuid() == 0 && setuid(NOBODY))
        exit(SKIPPED);
    make_file("a", 9000, 1);
    assert_ok(chmod("a", 0200));
    create_cache("memory=1M");
    assert_int_equal(vmio_open(cache, "a", O_RDWR, 0, &file), -EACCES);
    file = open_file("a", O_WRONLY);
    put(file, 100, 5000, 2);
    assert_fails(vmio_hold(file, 0, 0), -EPERM, "write-only");
    assert_ok(vmio_fsync(file));
    assert_ok(chmod("a", 0600));
    expect_on_disk("a", 0, 100, 1);
    expect_on_disk("a", 100, 5000, 2);
    expect_on_disk("a", 5100, 3900, 1);

    assert_ok(vmio_open(cache, "read-only", O_WRONLY | O_CREAT, 0444, &file));
    put(file, 0, 5000, 3);
    destroy_cache();
    expect_on_disk("read-only", 0, 5000, 3);
    _exit(0); /* the leak checker cannot inspect a process that has changed its user */
}

static void files_that_cannot_be_opened_for_both(void **state)
{
    run_in_child(write_as_an_ordinary_user, "there is no other user to become");
}

/* Returns a descriptor, with whose last close the device goes; or -1. */
static int attach_loop_device(const char *image, char path[32])
{
    struct loop_config config = {.info.lo_flags = LO_FLAGS_AUTOCLEAR};
    int control = open("/dev/loop-control", O_RDWR);
    int device = -1;

    config.fd = (uint32_t)open(image, O_RDWR);
    /* Someone else may take the free device first. */
    for (int attempt = 0; control >= 0 && device < 0 && attempt < 10; attempt++) {
        snprintf(path, 32, "/dev/loop%d", ioctl(control, LOOP_CTL_GET_FREE));
        device = open(path, O_RDWR);
        if (device >= 0 && ioctl(device, LOOP_CONFIGURE, &config)) {
            close(device);
            device = -1;
        }
    }
    close((int)config.fd);
    close(control);
    return device;
}

static void a_block_device(void **state)
{
    const size_t size = MIB + 512;
    char path[32];

    make_file("image", size, 1);
    int device = attach_loop_device("image", path);
    if (device < 0)
        skip_because("a loop device needs root");
    create_cache("memory=1M");
    vmio_file *file = open_file(path, O_RDWR | O_TRUNC);
    close(device);
    assert_int_equal(size_of(file), size);
    expect(file, 0, size, 1);
    put(file, size - 700, 700, 2);
    assert_int_equal(vmio_pwrite(file, "x", 1, (off_t)size), -ENOSPC);
    assert_int_equal(vmio_ftruncate(file, 0), -EINVAL);
    assert_ok(vmio_fsync(file));
    expect_on_disk("image", 0, size - 700, 1);
    expect_on_disk("image", size - 700, 700, 2);
}

static void write_one_of_two_lower_links(void)
{
    assert_ok(mkdir("lower", 0700) || mkdir("top", 0700) || mkdir("both", 0700));
    make_file("lower/c", 5000, 1);
    assert_ok(link("lower/c", "lower/d"));
    if (unshare(CLONE_NEWNS) || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) ||
        mount("top", "top", "tmpfs", 0, NULL) || mkdir("top/upper", 0700) ||
        mkdir("top/work", 0700) ||
        mount("both", "both", "overlay", 0,
              "lowerdir=lower,upperdir=top/upper,workdir=top/work,index=off"))
        exit(SKIPPED);
    create_cache("memory=8M");
    vmio_file *reader = open_file("both/c", O_RDONLY);
    vmio_file *other = open_file("both/d", O_RDONLY);
    vmio_file *writer = open_file("both/c", O_RDWR);

    put(writer, 0, 5000, 2);
    assert_ok(vmio_fsync(writer));
    assert_int_equal(vmio_pread(reader, (char[5000]){0}, 5000, 0), 5000);
    expect(other, 0, 5000, 1);
    assert_ok(vmio_close(reader) || vmio_close(other));
    expect(open_file("both/d", O_RDONLY), 0, 5000, 1);
    destroy_cache();
}

static void a_copy_up_parts_hard_links(void **state)
{
    run_in_child(write_one_of_two_lower_links, "an overlay cannot be mounted");
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        TEST(a_forked_child_is_refused_and_writes_nothing),
        TEST(exit_writes_everything),
        TEST(a_close_can_write_for_a_process_that_skips_exit),
        TEST(a_size_limit_is_an_error_and_no_signal),
        TEST(a_full_disk_loses_nothing),
        TEST(a_close_reports_a_full_disk),
        TEST(closed_dirty_files_do_not_use_up_descriptors),
        TEST(files_that_cannot_be_opened_for_both),
        TEST(a_block_device),
        TEST(a_copy_up_parts_hard_links),
    };

    choose_engine(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
