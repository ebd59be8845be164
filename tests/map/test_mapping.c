#include <seccomp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "mapped.h"

#define STALLED_OFFSET (2 * MIB)
#define STREAM_BYTES (8 * MIB)
#define CROWD 48
#define NOBODY 65534

static vmio_file *start(const char *options, size_t size)
{
    make_file("a", size, 1);
    create_cache(options);
    return open_file("a", O_RDWR);
}

static void stores_reads_and_writes_see_each_other(void **state)
{
    vmio_file *file = start("memory=8M", 20 * PAGE + 100);
    char *bytes = map(file, 0, 21 * PAGE, READ_WRITE);

    expect_bytes(bytes, 20 * PAGE + 100, 0, 1);
    expect_bytes(bytes + 20 * PAGE + 100, PAGE - 100, 0, 0);
    fill(bytes + 5000, 9000, 5000, 2);
    expect(file, 5000, 9000, 2);
    put(file, 30000, 9000, 3);
    expect_bytes(bytes + 30000, 9000, 30000, 3);
    assert_int_equal(counter("memory.data"), 21 * PAGE);

    assert_ok(vmio_msync(cache, bytes, 21 * PAGE));
    expect_on_disk("a", 5000, 9000, 2);
    expect_on_disk("a", 30000, 9000, 3);
    assert_int_equal(size_on_disk("a"), 20 * PAGE + 100);
}

static void store_as_another_user(void)
{
    make_file("a", 3 * PAGE, 1);
    assert_ok(chmod(".", 0777) || chmod("a", 0666));
    if (geteuid() != 0 || setuid(NOBODY))
        exit(SKIPPED);
    assert_ok(prctl(PR_SET_DUMPABLE, 1)); /* as after an exec */
    create_cache("memory=8M");
    vmio_file *file = open_file("a", O_RDWR);
    char *bytes = map(file, 0, 3 * PAGE, READ_WRITE);

    fill(bytes + 100, PAGE, 100, 2);
    put(file, 2 * PAGE, 10, 3);
    expect_bytes(bytes + 2 * PAGE, 10, 2 * PAGE, 3);
    expect(file, 100, PAGE, 2);
    assert_ok(vmio_msync(cache, bytes, 3 * PAGE));
    expect_on_disk("a", 0, 100, 1);
    expect_on_disk("a", 100, PAGE, 2);
    expect_on_disk("a", 2 * PAGE, 10, 3);
    destroy_cache();
    _exit(0); /* the leak checker cannot inspect a process that has changed its user */
}

static void whoever_may_write_a_file_may_store_to_it(void **state)
{
    run_in_child(store_as_another_user, "there is no other user to become");
}

static void a_read_only_mapping_shows_writes_and_refuses_stores(void **state)
{
    vmio_file *file = start("memory=8M", 8 * PAGE);
    char *bytes = map(file, 2 * PAGE, 4 * PAGE, PROT_READ);

    expect_bytes(bytes, 4 * PAGE, 2 * PAGE, 1);
    put(file, 2 * PAGE + 10, PAGE, 2);
    expect_bytes(bytes + 10, PAGE, 2 * PAGE + 10, 2);
    assert_int_equal(signal_from_touch(bytes + 10, true), SIGSEGV);
}

static void write_beside_another_writer(int prot)
{
    vmio_file *file = start("memory=8M", PAGE);
    char *bytes = map(file, 0, PAGE, prot);
    char theirs[10];
    int fd = open("a", O_WRONLY);

    expect_bytes(bytes, PAGE, 0, 1);
    put(file, 0, 10, 2);
    expect_bytes(bytes, 10, 0, 2);
    fill(theirs, sizeof theirs, 100, 3);
    assert_int_equal(pwrite(fd, theirs, sizeof theirs, 100), sizeof theirs);
    assert_ok(close(fd));
    assert_ok(vmio_fsync(file));
    expect_on_disk("a", 0, 10, 2);
    expect_on_disk("a", 100, sizeof theirs, 3);
}

static void a_write_to_a_read_only_mapping_spares_anothers_bytes(void **state)
{
    write_beside_another_writer(PROT_READ);
}

static void a_write_to_a_writable_mapping_spares_anothers_bytes(void **state)
{
    write_beside_another_writer(READ_WRITE);
}

static void a_mapping_outlives_its_handle_and_stores_outlive_the_mapping(void **state)
{
    vmio_file *file = start("memory=8M", 8 * PAGE);
    char *bytes = map(file, 0, 8 * PAGE, READ_WRITE);

    assert_ok(vmio_close(file));
    fill(bytes, 8 * PAGE, 0, 2);
    assert_ok(vmio_munmap(cache, bytes + 2 * PAGE, PAGE));
    assert_int_equal(signal_from_touch(bytes + 2 * PAGE, false), SIGSEGV);
    fill(bytes + 3 * PAGE, PAGE, 3 * PAGE, 3);
    assert_ok(vmio_munmap(cache, bytes, 8 * PAGE));
    assert_fails(vmio_munmap(cache, bytes, PAGE), -EINVAL, "no mapping");
    destroy_cache();
    expect_on_disk("a", 0, 3 * PAGE, 2);
    expect_on_disk("a", 3 * PAGE, PAGE, 3);
}

static void the_end_of_the_file_is_a_wall_that_moves(void **state)
{
    vmio_file *file = start("memory=8M", 2 * PAGE + 10);
    char *bytes = map(file, 0, 8 * PAGE, READ_WRITE);

    assert_int_equal(signal_from_touch(bytes + 3 * PAGE, false), SIGBUS);
    memset(bytes + 2 * PAGE + 10, 'x', 100);
    put(file, 5 * PAGE, 10, 2);
    expect_bytes(bytes + 2 * PAGE + 10, 3 * PAGE - 10, 0, 0);
    expect_bytes(bytes + 5 * PAGE, 10, 5 * PAGE, 2);

    assert_ok(vmio_ftruncate(file, PAGE + 7));
    expect_bytes(bytes + PAGE + 7, PAGE - 7, 0, 0);
    assert_int_equal(signal_from_touch(bytes + 2 * PAGE, true), SIGBUS);
    assert_ok(vmio_ftruncate(file, 8 * PAGE));
    expect_bytes(bytes + PAGE + 7, 7 * PAGE - 7, 0, 0);
}

static void the_wall_outlasts_a_partial_unmapping(void **state)
{
    char *bytes = map(start("memory=8M", 2 * PAGE), 0, 8 * PAGE, PROT_READ);

    assert_ok(vmio_munmap(cache, bytes + 4 * PAGE, PAGE));
    assert_int_equal(signal_from_touch(bytes + 3 * PAGE, false), SIGBUS);
    assert_int_equal(signal_from_touch(bytes + 5 * PAGE, false), SIGBUS);
}

static void a_forked_child_has_no_addresses(void **state)
{
    char *bytes = map(start("memory=8M", 4 * PAGE), 0, 4 * PAGE, PROT_READ);
    int status;

    expect_bytes(bytes, PAGE, 0, 1);
    pid_t child = fork();
    if (child == 0)
        _exit(signal_from_touch(bytes + PAGE, false) != SIGSEGV);
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

static void a_system_call_gets_the_bytes_or_an_error(void **state)
{
    vmio_file *file = start("memory=8M", 64 * PAGE);
    char *bytes = map(file, 0, 64 * PAGE, PROT_READ);
    int copy = open("copy", O_WRONLY | O_CREAT, 0644);

    assert_int_equal(pwrite(copy, bytes + 40 * PAGE, PAGE, 40 * PAGE),
                     rights == ORDINARY ? -1 : (ssize_t)PAGE);
    assert_ok(vmio_pin(file, 0, 0));
    expect(file, 0, 64 * PAGE, 1);
    assert_int_equal(write(copy, bytes, 64 * PAGE), 64 * PAGE);
    close(copy);
    expect_on_disk("copy", 0, 64 * PAGE, 1);
}

static void the_library_takes_mapped_buffers(void **state)
{
    vmio_file *file = start("memory=8M", 4 * PAGE);
    char *bytes = map(file, 0, 4 * PAGE, READ_WRITE);
    char first[100];

    assert_int_equal(vmio_pwrite(file, bytes, 100, 200), 100);
    assert_int_equal(vmio_pread(file, bytes + 2 * PAGE + 200, 100, 2 * PAGE), 100);
    assert_int_equal(vmio_pread(file, first, 100, 200), 100);
    expect_bytes(first, 100, 0, 1);
    expect_bytes(bytes + 2 * PAGE + 200, 100, 2 * PAGE, 1);
}

static void a_file_may_be_larger_than_the_budget_only_with_faults(void **state)
{
    vmio_file *file = start("memory=2M", 9 * MIB);
    void *address;

    if (rights == FORBIDDEN) {
        assert_fails(vmio_mmap(file, 0, 9 * MIB, PROT_READ, 0, &address), -ENOMEM, "userfaultfd");
        assert_int_equal(counter("memory.pinned"), 0);
        return;
    }
    char *bytes = map(file, 0, 9 * MIB, READ_WRITE);
    expect_bytes(bytes, 9 * MIB, 0, 1);
    fill(bytes, 9 * MIB, 0, 2);
    expect_bytes(bytes, 9 * MIB, 0, 2);
    assert_in_range(counter("memory.used"), 0, 2 * MIB);
    destroy_cache();
    expect_on_disk("a", 0, 9 * MIB, 2);
}

static void mapping_twice_shares_or_takes_turns(void **state)
{
    vmio_file *file = start("memory=8M", 8 * PAGE);
    char *bytes = map(file, 0, 8 * PAGE, READ_WRITE);
    void *other;

    assert_ptr_equal(map(file, 0, 8 * PAGE, READ_WRITE), bytes);
    assert_ok(vmio_munmap(cache, bytes, 8 * PAGE));
    assert_int_equal(vmio_mmap(file, PAGE, 2 * PAGE, PROT_READ, 0, &other),
                     rights == FORBIDDEN ? -EBUSY : 0);
    for (unsigned version = 2; rights != FORBIDDEN && version < 6; version++) {
        fill(bytes + PAGE, 2 * PAGE, PAGE, version);
        expect_bytes(other, 2 * PAGE, PAGE, version);
    }
}

static void bad_requests_are_refused(void **state)
{
    vmio_file *file = start("memory=8M", PAGE);
    void *address;

    assert_fails(vmio_mmap(file, 1, PAGE, PROT_READ, 0, &address), -EINVAL, "multiple");
    assert_fails(vmio_mmap(file, 0, 0, PROT_READ, 0, &address), -EINVAL, "length");
    assert_fails(vmio_mmap(file, 0, PAGE, PROT_READ | PROT_EXEC, 0, &address), -EINVAL, "prot");
    assert_fails(vmio_mmap(open_file("a", O_RDONLY), 0, PAGE, READ_WRITE, 0, &address), -EACCES,
                 "not open");
    assert_fails(vmio_msync(cache, &address, 1), -ENOMEM, "no mapping");
}

/* ---- With faults only ---- */

static void a_commit_writes_only_what_was_stored(void **state)
{
    vmio_file *file = start("memory=16M,dirty.age=10ms", 4 * MIB);

    assert_ok(vmio_advise(file, 0, 0, VMIO_NOSYNC));
    assert_ok(vmio_pin(file, 0, 0));
    char *bytes = map(file, 0, 4 * MIB, READ_WRITE);
    for (unsigned version = 2; version < 4; version++) {
        uint64_t before = counter("io.write_bytes");
        for (size_t i = 0; i < 10; i++)
            fill(bytes + i * 50 * PAGE, 8, i * 50 * PAGE, version);
        usleep(50000);
        assert_int_equal(counter("io.write_bytes"), before);
        assert_int_equal(pages_with(file, VMIO_PAGE_DIRTY), 10);
        assert_ok(vmio_msync(cache, bytes, 4 * MIB));
        assert_int_equal(counter("io.write_bytes") - before, 10 * PAGE);
        expect_on_disk("a", 450 * PAGE, 8, version);
    }
}

/* A pin locks its addresses, which to the kernel makes them another area than their neighbours. */
static void runs_of_pages_cross_the_edges_of_pins(void **state)
{
    vmio_file *file = start("memory=8M", 32 * PAGE);
    char *bytes = map(file, 0, 32 * PAGE, READ_WRITE);

    assert_ok(vmio_pin(file, 30 * PAGE, PAGE));
    assert_ok(vmio_pin(file, 4 * PAGE, 4 * PAGE));
    fill(bytes, 16 * PAGE, 0, 2);
    assert_ok(vmio_msync(cache, bytes, 32 * PAGE));
    assert_int_equal(pages_with(file, VMIO_PAGE_DIRTY), 0);

    assert_ok(vmio_unpin(file, 4 * PAGE, 4 * PAGE));
    assert_ok(vmio_advise(file, 0, 16 * PAGE, VMIO_DONTNEED));
    assert_ok(vmio_pin(file, 0, 16 * PAGE));
    uint64_t faults = counter("map.faults");
    expect_bytes(bytes, 16 * PAGE, 0, 2);
    assert_int_equal(counter("map.faults"), faults);
}

static void read_into_a_mapping(void)
{
    vmio_file *file = start("memory=1M", 4 * MIB);
    char *bytes = map(file, 0, 4 * MIB, READ_WRITE);

    make_file("b", 4 * MIB, 2);
    alarm(60);
    assert_int_equal(vmio_pread(open_file("b", O_RDONLY), bytes, 4 * MIB, 0), 4 * MIB);
    expect_bytes(bytes, 4 * MIB, 0, 2);
    destroy_cache();
}

static void a_read_leaves_memory_for_the_faults_of_its_buffer(void **state)
{
    run_in_child(read_into_a_mapping, "");
}

static void a_stream_is_read_once_and_faults_seldom(void **state)
{
    vmio_file *file = start("memory=256M", 32 * MIB);
    char *bytes = map(file, 0, 32 * MIB, PROT_READ);

    expect_bytes(bytes, 32 * MIB, 0, 1);
    assert_int_equal(pages_with(file, VMIO_PAGE_RESIDENT), 32 * MIB / PAGE);
    assert_in_range(counter("map.faults"), 1, 100);
    assert_int_equal(pages_with(file, VMIO_PAGE_HUGE) % 512, 0);

    put(file, 9 * MIB, 100, 2);
    expect_bytes(bytes + 9 * MIB, 100, 9 * MIB, 2);
    assert_ok(vmio_set(cache, "memory", "64M"));
    expect_bytes(bytes + 10 * MIB, 22 * MIB, 10 * MIB, 1);
    assert_int_equal(counter("io.read_bytes"), 32 * MIB);
    assert_ok(vmio_advise(file, 21 * MIB, PAGE, VMIO_DONTNEED));
    expect_bytes(bytes + 20 * MIB, 2 * MIB, 20 * MIB, 1);
}

static void a_loop_keeps_a_budgets_worth(void **state)
{
    char *bytes = map(start("memory=16M", 24 * MIB), 0, 24 * MIB, PROT_READ);
    uint64_t before = 0;

    for (int pass = 0; pass < 5; pass++) {
        before = counter("io.read_bytes");
        expect_bytes(bytes, 24 * MIB, 0, 1);
    }
    assert_in_range(counter("io.read_bytes") - before, 8 * MIB, 11 * MIB);
}

static size_t resident_bytes(void)
{
    FILE *statm = fopen("/proc/self/statm", "re");
    char line[200];

    assert_non_null(fgets(line, sizeof line, statm));
    fclose(statm);
    return strtoul(strchr(line, ' '), NULL, 10) * PAGE;
}

/* The budget is large enough for huge pages, and so for reading straight into them. */
static void mapped_pages_are_held_once(void **state)
{
    char *bytes = map(start("memory=208M", 240 * MIB), 0, 240 * MIB, PROT_READ);
    size_t before = resident_bytes();

    for (size_t at = 0; at < 3 * (240 * MIB); at += PAGE)
        expect_bytes(bytes + at % (240 * MIB), 8, at % (240 * MIB), 1);
    assert_in_range(counter("io.read_bytes"), (240 + 2 * 32) * MIB, (240 + 2 * 64) * MIB);
    if (IS_SANITIZED) {
        print_message("a sanitizer's own memory hides the cache's\n");
        skip();
    }
    assert_in_range(resident_bytes() - before, 190 * MIB, 214 * MIB);
}

static void lock_all_memory(void)
{
    if (mlockall(MCL_FUTURE))
        _exit(SKIPPED);
    /* Locking makes a mapping present as it is made, which must not pass for a fault. */
    expect_bytes(map(start("memory=8M", 64 * PAGE), 0, 64 * PAGE, PROT_READ), 64 * PAGE, 0, 1);
    alarm(30);
    destroy_cache();
}

static void mlockall_does_not_disturb_the_fault_handlers(void **state)
{
    if (getuid() != 0) {
        print_message("only root may lock the threads' stacks\n");
        skip();
    }
    run_in_child(lock_all_memory, "memory cannot be locked");
}

static void stream_without_mremap(void)
{
    char *bytes = map(start("memory=256M", STREAM_BYTES), 0, STREAM_BYTES, PROT_READ);
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);

    assert_ok(seccomp_attr_set(filter, SCMP_FLTATR_CTL_TSYNC, 1));
    assert_ok(seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOMEM), SCMP_SYS(mremap), 0));
    /* While a chunk's addresses are made anew, a reader of them would get SIGSEGV. */
    assert_ok(seccomp_rule_add(filter, SCMP_ACT_KILL_PROCESS, SCMP_SYS(mmap), 1,
                               SCMP_A0(SCMP_CMP_EQ, (uintptr_t)bytes + 4 * MIB)));
    assert_ok(seccomp_load(filter));
    seccomp_release(filter);
    expect_bytes(bytes, STREAM_BYTES, 0, 1);
    destroy_cache();
}

static void a_huge_page_that_cannot_move_leaves_the_addresses_alone(void **state)
{
    run_in_child(stream_without_mremap, "");
}

static _Atomic bool reads_fail, stalls_chunk, chunk_is_stalled;
static _Atomic int reads_to_gather;

/* Only a stream reads a whole chunk at once. */
static ssize_t steered_read(int fd, const struct iovec *iov, int count, off_t offset)
{
    if (iov->iov_len == 2 * MIB && offset == STALLED_OFFSET) {
        for (chunk_is_stalled = true; stalls_chunk;)
            usleep(1000);
    }
    if (reads_to_gather > 0)
        for (reads_to_gather--; reads_to_gather > 0;)
            usleep(1000);
    return reads_fail ? -EIO : linux_system.read(fd, iov, count, offset);
}

static _Atomic bool stalls_sync, sync_is_stalled;

static int steered_sync(int fd, bool data_only)
{
    for (sync_is_stalled = true; stalls_sync;)
        usleep(1000);
    return linux_system.sync(fd, data_only);
}

static vmio_file *start_steered(const char *options, size_t size)
{
    static struct system system;

    system = linux_system;
    system.read = steered_read;
    system.sync = steered_sync;
    system.has_uring = false;
    make_file("a", size, 1);
    create_cache_on(&system, options);
    return open_file("a", O_RDWR);
}

static void a_read_error_is_a_signal_until_msync(void **state)
{
    char *bytes = map(start_steered("memory=8M", 64 * PAGE), 0, 64 * PAGE, PROT_READ);

    reads_fail = true;
    assert_int_equal(signal_from_touch(bytes + 30 * PAGE, false), SIGBUS);
    reads_fail = false;
    assert_int_equal(counter("map.errors"), 1);
    assert_ok(vmio_msync(cache, bytes, 64 * PAGE));
    expect_bytes(bytes, 64 * PAGE, 0, 1);
}

static void *touch(void *address)
{
    (void)*(volatile char *)address;
    return NULL;
}

static long sleeps_so_far(void)
{
    struct rusage usage;

    assert_ok(getrusage(RUSAGE_SELF, &usage));
    return usage.ru_nvcsw;
}

static void a_fault_does_not_wake_every_idle_handler(void **state)
{
    const size_t faults = 200;
    vmio_file *file = start_steered("memory=8M", 2 * MIB);
    char *bytes = map(file, 0, 2 * MIB, PROT_READ);
    pthread_t crowd[CROWD];

    assert_ok(vmio_advise(file, 0, 0, VMIO_RANDOM));
    expect(file, 0, faults * PAGE, 1);
    reads_to_gather = CROWD;
    for (size_t i = 0; i < CROWD; i++)
        assert_ok(pthread_create(&crowd[i], NULL, touch, bytes + MIB + 2 * i * PAGE));
    for (size_t i = 0; i < CROWD; i++)
        pthread_join(crowd[i], NULL);

    long before = sleeps_so_far();
    for (size_t i = 0; i < faults; i++)
        touch(bytes + i * PAGE);
    assert_in_range(sleeps_so_far() - before, 0, faults * CROWD / 4);
}

static void *sync_page(void *address)
{
    assert_ok(vmio_msync(cache, address, PAGE));
    return NULL;
}

static void *unmap_page(void *address)
{
    assert_ok(vmio_munmap(cache, address, PAGE));
    return NULL;
}

struct unmapping {
    pthread_t syncer, unmapper;
};

/* Unmaps a dirty page while it is being synced. */
static struct unmapping stall_an_unmapping(char *page)
{
    struct unmapping unmapping;

    fill(page, PAGE, 0, 2);
    sync_is_stalled = false;
    stalls_sync = true;
    assert_ok(pthread_create(&unmapping.syncer, NULL, sync_page, page));
    while (!sync_is_stalled)
        usleep(1000);
    uint64_t waits = counter("wait.lock");
    assert_ok(pthread_create(&unmapping.unmapper, NULL, unmap_page, page));
    while (counter("wait.lock") == waits && maps_overlap(&cache->maps, page, PAGE))
        usleep(1000);
    return unmapping;
}

static void finish_unmapping(struct unmapping unmapping)
{
    stalls_sync = false;
    pthread_join(unmapping.syncer, NULL);
    pthread_join(unmapping.unmapper, NULL);
}

static void an_unmapping_waits_for_a_sync(void **state)
{
    vmio_file *file = start_steered("memory=8M", PAGE);
    char *bytes = map(file, 0, PAGE, READ_WRITE);

    assert_ok(vmio_close(file));
    struct unmapping unmapping = stall_an_unmapping(bytes);
    bool is_mapped = maps_overlap(&cache->maps, bytes, PAGE);
    finish_unmapping(unmapping);
    assert_true(is_mapped);
    expect_on_disk("a", 0, PAGE, 2);
}

static void growth_during_an_unmapping_reaches_the_rest(void **state)
{
    vmio_file *file = start_steered("memory=8M", 2 * PAGE);
    char *bytes = map(file, 0, 4 * PAGE, READ_WRITE);
    struct unmapping unmapping = stall_an_unmapping(bytes);

    put(file, 2 * PAGE, PAGE, 3);
    finish_unmapping(unmapping);
    assert_int_equal(signal_from_touch(bytes + 2 * PAGE, false), 0);
    expect_bytes(bytes + 2 * PAGE, PAGE, 2 * PAGE, 3);
}

/* ---- While a chunk is being read straight into the mapping ---- */

static vmio_file *stall_a_stream(char **bytes)
{
    vmio_file *file = start_steered("memory=256M", STREAM_BYTES);

    *bytes = map(file, 0, STREAM_BYTES, PROT_READ);
    assert_ok(vmio_advise(file, 0, 0, VMIO_SEQUENTIAL));
    chunk_is_stalled = false;
    stalls_chunk = true;
    expect_bytes(*bytes, STALLED_OFFSET, 0, 1);
    while (!chunk_is_stalled)
        usleep(1000);
    return file;
}

static void *write_into_the_chunk(void *file)
{
    put(file, STALLED_OFFSET + 10, 100, 2);
    return NULL;
}

static void a_write_waits_for_a_streams_chunk(void **state)
{
    char *bytes;
    vmio_file *file = stall_a_stream(&bytes);
    pthread_t writer;

    expect_bytes(bytes + STALLED_OFFSET + 2 * MIB, 4 * MIB, STALLED_OFFSET + 2 * MIB, 1);
    uint64_t waits = counter("wait.read");
    assert_ok(pthread_create(&writer, NULL, write_into_the_chunk, file));
    while (counter("wait.read") == waits)
        usleep(1000);
    stalls_chunk = false;
    pthread_join(writer, NULL);
    expect_bytes(bytes + STALLED_OFFSET, 10, STALLED_OFFSET, 1);
    expect_bytes(bytes + STALLED_OFFSET + 10, 100, STALLED_OFFSET + 10, 2);
    expect_bytes(bytes + STALLED_OFFSET + 110, 2 * MIB, STALLED_OFFSET + 110, 1);
    assert_int_equal(counter("io.read_bytes"), STREAM_BYTES);
}

static void a_hole_is_not_filled_by_a_streams_chunk(void **state)
{
    char *bytes;
    vmio_file *file = stall_a_stream(&bytes);

    assert_ok(
        vmio_fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, STALLED_OFFSET, PAGE));
    put(file, STALLED_OFFSET, PAGE, 2);
    stalls_chunk = false;
    expect_bytes(bytes + STALLED_OFFSET, PAGE, STALLED_OFFSET, 2);
    expect_bytes(bytes + STALLED_OFFSET + PAGE, 2 * MIB, STALLED_OFFSET + PAGE, 1);
}

static void a_streams_chunk_that_failed_is_read_again(void **state)
{
    char *bytes;

    stall_a_stream(&bytes);
    expect_bytes(bytes + STALLED_OFFSET + 2 * MIB, 4 * MIB, STALLED_OFFSET + 2 * MIB, 1);
    reads_fail = true;
    stalls_chunk = false;
    while (counter("read.errors") == 0)
        usleep(1000);
    reads_fail = false;
    expect_bytes(bytes, STREAM_BYTES, 0, 1);
    assert_int_equal(counter("map.errors"), 0);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest always[] = {
        TEST(stores_reads_and_writes_see_each_other),
        TEST(whoever_may_write_a_file_may_store_to_it),
        TEST(a_read_only_mapping_shows_writes_and_refuses_stores),
        TEST(a_write_to_a_read_only_mapping_spares_anothers_bytes),
        TEST(a_mapping_outlives_its_handle_and_stores_outlive_the_mapping),
        TEST(the_end_of_the_file_is_a_wall_that_moves),
        TEST(the_wall_outlasts_a_partial_unmapping),
        TEST(growth_during_an_unmapping_reaches_the_rest),
        TEST(a_forked_child_has_no_addresses),
        TEST(a_system_call_gets_the_bytes_or_an_error),
        TEST(the_library_takes_mapped_buffers),
        TEST(a_file_may_be_larger_than_the_budget_only_with_faults),
        TEST(mapping_twice_shares_or_takes_turns),
        TEST(bad_requests_are_refused),
    };
    const struct CMUnitTest with_faults[] = {
        TEST(a_commit_writes_only_what_was_stored),
        TEST(runs_of_pages_cross_the_edges_of_pins),
        TEST(a_read_leaves_memory_for_the_faults_of_its_buffer),
        TEST(a_stream_is_read_once_and_faults_seldom),
        TEST(a_loop_keeps_a_budgets_worth),
        TEST(mapped_pages_are_held_once),
        TEST(mlockall_does_not_disturb_the_fault_handlers),
        TEST(a_huge_page_that_cannot_move_leaves_the_addresses_alone),
        TEST(a_write_to_a_writable_mapping_spares_anothers_bytes),
        TEST(a_read_error_is_a_signal_until_msync),
        TEST(a_fault_does_not_wake_every_idle_handler),
        TEST(an_unmapping_waits_for_a_sync),
        TEST(a_write_waits_for_a_streams_chunk),
        TEST(a_hole_is_not_filled_by_a_streams_chunk),
        TEST(a_streams_chunk_that_failed_is_read_again),
    };

    choose_rights(argc, argv);
    if (argc > 2) /* a pattern, for the slow guest */
        cmocka_set_test_filter(argv[2]);
    return cmocka_run_group_tests(always, NULL, NULL) ||
           (rights != FORBIDDEN && cmocka_run_group_tests(with_faults, NULL, NULL));
}
