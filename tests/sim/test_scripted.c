/* Chosen stories on the simulated disk and clock, where times are exact and cost nothing. */
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "../testing.h"
#include "file/files.h"
#include "world.h"

#define ONE (&disk.files[0])
#define OTHER (&disk.files[1])
#define ELSEWHERE (&disk.files[2]) /* on the second device */

static int begin(void **state)
{
    strcpy(sim_replay_hint, "the test has a fixed seed");
    world_begin(1);
    return 0;
}

static int end(void **state)
{
    assert_int_equal(world_destroy_cache(), 0);
    world_end();
    return 0;
}

static vmio_file *open_file(const struct disk_file *file)
{
    const char path[] = {(char)('0' + (file - disk.files)), '\0'};
    vmio_file *handle;

    assert_int_equal(vmio_open(world_cache, path, O_RDWR, 0, &handle), 0);
    return handle;
}

static vmio_file *start(const char *options)
{
    world_create_cache(options);
    return open_file(ONE);
}

static uint64_t counter(enum name_id id)
{
    return engine_get(world_cache, id);
}

static void write_pages(struct disk_file *file, vmio_file *handle, uint64_t first, size_t count)
{
    assert_int_equal(world_write(file, handle, first * PAGE_BYTES, count * PAGE_BYTES, false),
                     count * PAGE_BYTES);
}

static void expect_contents(const struct disk_file *file, vmio_file *handle)
{
    static uint8_t bytes[FILE_BYTES];

    assert_int_equal(vmio_pread(handle, bytes, sizeof bytes, 0), file->model.size);
    model_check(&file->model, bytes, 0, file->model.size, file->model.now);
}

static void fail_next(enum fault_kind kind)
{
    faults = (struct faults){kind, .nth = 1};
}

/* ---- Time ---- */

static void old_data_is_written_and_then_nothing_wakes(void **state)
{
    write_pages(ONE, start("memory=4M,dirty.age=10s"), 0, 1);
    sim_sleep(5 * NS_PER_S);
    assert_int_equal(ONE->write_calls, 0);
    sim_sleep(5 * NS_PER_S);
    assert_int_equal(counter(MEMORY_DIRTY), 0);
    sim_sleep(3600 * NS_PER_S);
    assert_int_equal(counter(WRITEBACK_WAKEUPS), 1);
    assert_int_equal(counter(WRITEBACK_IDLE_WAKEUPS), 0);
}

static void a_sync_calls_off_the_flusher(void **state)
{
    vmio_file *handle = start("memory=4M");

    write_pages(ONE, handle, 0, 1);
    assert_int_equal(world_sync(ONE, handle, 0, 0), 0);
    sim_sleep(3600 * NS_PER_S);
    assert_int_equal(counter(WRITEBACK_WAKEUPS), 0);
}

static void rewriting_does_not_keep_a_page_young(void **state)
{
    vmio_file *handle = start("memory=4M,dirty.age=10s");

    for (uint64_t second = 1; second <= 60; second++) {
        write_pages(ONE, handle, 0, 1);
        sim_sleep(NS_PER_S);
        assert_in_range(ONE->write_calls, second / 10, second / 5);
    }
}

static void a_shorter_age_applies_at_once(void **state)
{
    write_pages(ONE, start("memory=4M,dirty.age=1h"), 0, 1);
    assert_int_equal(vmio_set(world_cache, "dirty.age", "1s"), 0);
    sim_sleep(NS_PER_S);
    assert_int_equal(counter(MEMORY_DIRTY), 0);
}

static void a_slow_device_is_kept_busy_with_a_short_backlog(void **state)
{
    const uint64_t speed = 256 * KIB;
    const uint64_t passes = 10;
    vmio_file *handle = start("memory=16M,dirty.backlog=1s");

    ONE->device->bytes_per_s = speed;
    for (uint64_t page = 0; page < passes * FILE_PAGES; page += 4) {
        uint64_t start_ns = sim_now();
        write_pages(ONE, handle, page % FILE_PAGES, 4);
        /* The first pass is made on a guess of the speed. */
        if (page == FILE_PAGES - 4) {
            assert_int_equal(world_sync(ONE, handle, 0, 0), 0);
        } else if (page >= FILE_PAGES) {
            assert_in_range(counter(MEMORY_DIRTY), 0, speed * 5 / 4);
            assert_in_range(sim_now() - start_ns, 0, 500 * NS_PER_MS);
        }
    }
    assert_int_equal(world_sync(ONE, handle, 0, 0), 0);
    assert_in_range(sim_now(), 0, passes * FILE_BYTES * NS_PER_S / speed * 102 / 100);
    assert_int_equal(counter(WRITEBACK_IDLE_WAKEUPS), 0);
}

static void *write_three_passes(void *handle)
{
    for (int pass = 0; pass < 3; pass++)
        sim_check(world_write(ONE, handle, 0, FILE_BYTES, false) == FILE_BYTES);
    return NULL;
}

static void a_slow_device_does_not_hold_up_a_fast_one(void **state)
{
    vmio_file *slow = start("memory=4M,dirty.max=512K");
    vmio_file *fast = open_file(ELSEWHERE);
    pthread_t writer;

    ONE->device->bytes_per_s = 64 * KIB;
    world_system.thread_start(&writer, "writer", write_three_passes, slow);
    sim_sleep(100 * NS_PER_MS);
    assert_int_not_equal(counter(WAIT_THROTTLE), 0);

    uint64_t start_ns = sim_now();
    write_pages(ELSEWHERE, fast, 0, FILE_PAGES);
    assert_int_equal(world_sync(ELSEWHERE, fast, 0, 0), 0);
    expect_contents(ELSEWHERE, fast);
    assert_in_range(sim_now() - start_ns, 0, 50 * NS_PER_MS);
    world_system.thread_join(writer);
}

/* ---- Failures ---- */

static void a_full_disk_is_retried_ever_more_rarely(void **state)
{
    disk_fill(OTHER, FILE_BYTES);
    vmio_file *handle = start("memory=4M");
    vmio_file *other = open_file(OTHER);

    ONE->device->is_full = true;
    write_pages(ONE, handle, 0, 2);
    assert_int_equal(world_sync(ONE, handle, 0, 0), -ENOSPC);
    assert_int_equal(world_write(ONE, handle, 0, 1, false), -ENOSPC);
    assert_int_equal(counter(WRITEBACK_ERRNO), ENOSPC);
    assert_int_equal(world_destroy_cache(), -ENOSPC);
    sim_sleep(600 * NS_PER_S);
    assert_in_range(ONE->write_calls, 20, 40);
    expect_contents(ONE, handle);

    write_pages(OTHER, other, 0, FILE_PAGES);
    assert_int_equal(world_sync(OTHER, other, 0, 0), 0);

    ONE->device->is_full = false;
    sim_sleep(60 * NS_PER_S);
    assert_int_equal(counter(WRITEBACK_FAILED_FILES), 0);
    assert_int_equal(counter(MEMORY_DIRTY), 0);
}

static void a_close_takes_room_or_reports_that_there_is_none(void **state)
{
    ONE->device->reservation = RESERVE_HOLES;
    vmio_file *handle = start("memory=4M");
    vmio_file *other = open_file(OTHER);

    write_pages(ONE, handle, 0, 2);
    write_pages(OTHER, other, 0, 2);
    assert_int_equal(vmio_close(handle), 0);
    assert_int_equal(ONE->write_calls, 0);
    ONE->device->is_full = true;
    assert_int_equal(vmio_close(other), -ENOSPC);
    assert_int_equal(world_sync(ONE, open_file(ONE), 0, 0), 0);
    ONE->device->is_full = false;
}

static void a_close_writes_where_room_cannot_be_taken(void **state)
{
    vmio_file *handle = start("memory=4M");

    write_pages(ONE, handle, 0, 2);
    assert_int_equal(vmio_close(handle), 0);
    assert_int_equal(counter(MEMORY_DIRTY), 0);
}

static void what_a_failed_fsync_forgot_is_written_again(void **state)
{
    vmio_file *handle = start("memory=4M");

    write_pages(ONE, handle, 0, 100);
    sim_sleep(60 * NS_PER_S);
    fail_next(FAULT_SYNC);
    assert_int_equal(world_sync(ONE, handle, 0, 0), -EIO);
    expect_contents(ONE, handle);
    assert_int_equal(world_sync(ONE, handle, 0, 0), 0);
}

static void lose_evicted_data(vmio_file *handle)
{
    write_pages(ONE, handle, 0, 10);
    sim_sleep(60 * NS_PER_S);
    assert_int_equal(vmio_advise(handle, 0, PAGE_BYTES, VMIO_DONTNEED), 0);
    fail_next(FAULT_SYNC);
    assert_int_equal(world_sync(ONE, handle, 0, 0), -EIO);
}

static void lost_data_fails_the_file_until_a_discard(void **state)
{
    vmio_file *handle = start("memory=4M");

    lose_evicted_data(handle);
    assert_int_equal(vmio_close(handle), -EIO);
    sim_sleep(60 * NS_PER_S);
    handle = open_file(ONE);
    assert_int_equal(world_sync(ONE, handle, 0, 0), -EIO);
    assert_non_null(strstr(vmio_last_error(), "discarded"));
    assert_int_equal(vmio_failed_files(world_cache, NULL, NULL), 1);
    world_discard(ONE, handle);
    assert_int_equal(vmio_failed_files(world_cache, NULL, NULL), 0);
    expect_contents(ONE, handle);
}

static void a_discard_does_not_excuse_the_next_loss(void **state)
{
    vmio_file *handle = start("memory=4M");

    lose_evicted_data(handle);
    sim_sleep(60 * NS_PER_S); /* the pages that were still held are written again */
    world_discard(ONE, handle);
    fail_next(FAULT_SYNC);
    assert_int_equal(world_sync(ONE, handle, 0, 0), -EIO);
    assert_int_equal(world_sync(ONE, handle, 0, 0), -EIO);
    world_discard(ONE, handle);
}

static void a_discard_keeps_what_a_failed_write_added(void **state)
{
    disk_fill(ONE, 100);
    vmio_file *handle = start("memory=4M");

    ONE->device->is_full = true;
    write_pages(ONE, handle, 0, 2);
    assert_int_equal(world_sync(ONE, handle, 0, 0), -ENOSPC);
    fail_next(FAULT_META);
    world_discard(ONE, handle);
    assert_int_equal(ONE->size, PAGE_BYTES);
    expect_contents(ONE, handle);

    /* That part is not stable yet, so its loss is noticed. */
    fail_next(FAULT_SYNC);
    assert_int_equal(world_sync(ONE, handle, 0, 0), -EIO);
    assert_int_equal(world_sync(ONE, handle, 0, 0), -EIO);
    world_discard(ONE, handle);
}

static void fail_close_and_delete(void)
{
    vmio_file *handle = start("memory=4M");

    ONE->device->is_full = true;
    write_pages(ONE, handle, 0, 2);
    assert_int_equal(world_sync(ONE, handle, 0, 0), -ENOSPC);
    assert_int_equal(vmio_close(handle), -ENOSPC);
    sim_sleep(60 * NS_PER_S);
    assert_int_equal(counter(WRITEBACK_FAILED_FILES), 1);
    ONE->links = 0;
}

static void a_failed_file_that_is_deleted_is_let_go(void **state)
{
    fail_close_and_delete();
    sim_sleep(60 * NS_PER_S);
    assert_int_equal(counter(WRITEBACK_FAILED_FILES), 0);
    assert_int_equal(disk_open_descriptors(), 0);
}

static void a_failed_file_that_is_deleted_fails_no_sync(void **state)
{
    fail_close_and_delete();
    assert_int_equal(vmio_sync(world_cache), 0);
}

/* ---- What is written, and what is not ---- */

static void nosync_and_held_pages_wait(void **state)
{
    vmio_file *handle = start("memory=4M");

    assert_int_equal(vmio_advise(handle, 0, PAGE_BYTES, VMIO_NOSYNC), 0);
    assert_int_equal(vmio_hold(handle, PAGE_BYTES, PAGE_BYTES), 0);
    write_pages(ONE, handle, 0, 3);
    sim_sleep(3600 * NS_PER_S);
    assert_int_equal(counter(MEMORY_DIRTY), 2 * PAGE_BYTES);
    assert_int_equal(world_sync(ONE, handle, 0, 0), -EBUSY);
    assert_int_equal(counter(MEMORY_DIRTY), PAGE_BYTES);
    assert_int_equal(vmio_unhold(handle, 0, 0), 0);
    sim_sleep(30 * NS_PER_S);
    assert_int_equal(counter(MEMORY_DIRTY), 0);
}

static void a_deleted_file_is_not_written(void **state)
{
    vmio_file *handle = start("memory=4M");

    write_pages(ONE, handle, 0, 3);
    ONE->links = 0;
    assert_int_equal(vmio_close(handle), 0);
    sim_sleep(60 * NS_PER_S);
    assert_int_equal(ONE->write_calls, 0);
    assert_int_equal(counter(MEMORY_DATA), 0);
    assert_int_equal(disk_open_descriptors(), 0);
}

static void whole_pages_are_merged_and_read_nothing(void **state)
{
    disk_fill(ONE, FILE_BYTES);
    vmio_file *handle = start("memory=4M");

    for (uint64_t i = 0; i < 16; i++)
        write_pages(ONE, handle, i * 7 % 16, 1);
    assert_int_equal(world_sync(ONE, handle, 0, 0), 0);
    assert_int_equal(ONE->write_calls, 1);
    assert_int_equal(counter(IO_READS), 0);
}

static void an_unwritten_hole_larger_than_the_free_memory_is_read(void **state)
{
    disk_fill(OTHER, FILE_BYTES);
    vmio_file *handle = start("memory=1M");

    assert_int_equal(vmio_pin(open_file(OTHER), 0, 150 * PAGE_BYTES), 0);
    write_pages(ONE, handle, FILE_PAGES - 1, 1);
    expect_contents(ONE, handle);
}

/* ---- Turns under the lock ---- */

#define TURN_STEPS 2

static uint64_t pauses_before;

static vmio_file *start_with_short_turns(const char *options)
{
    vmio_file *handle = start(options);

    world_cache->cache.turn_steps = TURN_STEPS;
    pauses_before = counter(WAIT_LOCK);
    return handle;
}

static void expect_pauses(void)
{
    assert_true(counter(WAIT_LOCK) >= pauses_before + FILE_PAGES / TURN_STEPS / 2);
    pauses_before = counter(WAIT_LOCK);
}

static void work_on_unwritten_pages_takes_turns(void **state)
{
    vmio_file *handle = start_with_short_turns("memory=4M");

    assert_int_equal(vmio_hold(handle, 0, 0), 0);
    write_pages(ONE, handle, 0, FILE_PAGES);
    pauses_before = counter(WAIT_LOCK);
    assert_int_equal(vmio_advise(handle, 0, 0, VMIO_NOSYNC), 0);
    expect_pauses();
    assert_int_equal(vmio_unhold(handle, 0, 0), 0);
    expect_pauses();
    assert_int_equal(vmio_seek(handle, 0, SEEK_HOLE), FILE_BYTES);
    expect_pauses();
    world_discard(ONE, handle);
    expect_pauses();
    assert_int_equal(counter(MEMORY_DATA), 0);
    assert_int_equal(ONE->write_calls, 0);
}

static void a_discard_behind_a_stalled_write_takes_turns(void **state)
{
    ONE->device->is_remote = true;
    vmio_file *handle = start_with_short_turns("memory=4M,dirty.age=0");

    assert_int_equal(vmio_advise(handle, PAGE_BYTES, 0, VMIO_NOSYNC), 0);
    ONE->device->latency_ns = 10 * NS_PER_S;
    write_pages(ONE, handle, 0, FILE_PAGES);
    sim_sleep(NS_PER_MS);
    pauses_before = counter(WAIT_LOCK);
    assert_int_equal(vmio_discard(handle), 0);
    expect_pauses();
    assert_int_equal(counter(MEMORY_DIRTY), 0);
    assert_int_equal(handle_size(handle), PAGE_BYTES);
    sim_sleep(60 * NS_PER_S);
    model_adopt(&ONE->model, ONE->bytes, ONE->size);
    expect_contents(ONE, handle);
}

static void recovery_in_a_full_cache_takes_turns_and_loses_nothing(void **state)
{
    disk_fill(OTHER, FILE_BYTES);
    vmio_file *handle = start_with_short_turns("memory=1M");
    vmio_file *other = open_file(OTHER);
    char byte;

    write_pages(ONE, handle, 0, FILE_PAGES);
    sim_sleep(60 * NS_PER_S);
    assert_int_equal(vmio_advise(other, 0, 0, VMIO_RANDOM), 0);
    for (off_t page = 0; world_cache->cache.arena.free_frames; page++)
        assert_int_equal(vmio_pread(other, &byte, 1, page * VMIO_PAGE_SIZE), 1);
    fail_next(FAULT_SYNC);
    assert_int_equal(world_sync(ONE, handle, 0, 0), -EIO);
    expect_pauses();
    assert_int_equal(world_sync(ONE, handle, 0, 0), 0);
}

static void a_sweep_pauses_among_pages_that_it_must_leave(void **state)
{
    vmio_file *handle = start_with_short_turns("memory=4M");

    for (off_t page = 0; page < FILE_PAGES - 2; page += 2) {
        assert_int_equal(vmio_hold(handle, page * (off_t)PAGE_BYTES, PAGE_BYTES), 0);
        write_pages(ONE, handle, (uint64_t)page, 1);
    }
    write_pages(ONE, handle, FILE_PAGES - 1, 1);
    assert_int_equal(world_sync(ONE, handle, 0, 0), -EBUSY);
    assert_int_equal(ONE->write_calls, 1);
    assert_in_range(counter(WRITEBACK_WAKEUPS), 1, 3);
    assert_int_equal(vmio_unhold(handle, 0, 0), 0);
}

static bool is_over;

/* As the mount does when it hears of a change, its own included. */
static void *keep_revalidating(void *handle)
{
    while (!is_over) {
        sim_check(handle_revalidate(handle) == 0);
        sim_sleep(sim_random(NS_PER_MS / 10));
    }
    return NULL;
}

static void a_change_right_after_an_fsync_is_seen_at_the_next_open(void **state)
{
    vmio_file *handle = start("memory=4M");
    pthread_t watcher;

    world_system.thread_start(&watcher, "watcher", keep_revalidating, handle);
    for (int round = 0; round < 300; round++) {
        write_pages(ONE, handle, 0, 1);
        assert_int_equal(world_sync(ONE, handle, 0, 0), 0);
        disk_fill(ONE, PAGE_BYTES);
        vmio_file *reopened = open_file(ONE);
        expect_contents(ONE, reopened);
        assert_int_equal(vmio_close(reopened), 0);
    }
    is_over = true;
    world_system.thread_join(watcher);
}

#define STORY(name) cmocka_unit_test_setup_teardown(name, begin, end)

int main(void)
{
    const struct CMUnitTest tests[] = {
        STORY(old_data_is_written_and_then_nothing_wakes),
        STORY(a_sync_calls_off_the_flusher),
        STORY(rewriting_does_not_keep_a_page_young),
        STORY(a_shorter_age_applies_at_once),
        STORY(a_slow_device_is_kept_busy_with_a_short_backlog),
        STORY(a_slow_device_does_not_hold_up_a_fast_one),
        STORY(a_full_disk_is_retried_ever_more_rarely),
        STORY(a_close_takes_room_or_reports_that_there_is_none),
        STORY(a_close_writes_where_room_cannot_be_taken),
        STORY(what_a_failed_fsync_forgot_is_written_again),
        STORY(lost_data_fails_the_file_until_a_discard),
        STORY(a_discard_does_not_excuse_the_next_loss),
        STORY(a_discard_keeps_what_a_failed_write_added),
        STORY(a_failed_file_that_is_deleted_is_let_go),
        STORY(a_failed_file_that_is_deleted_fails_no_sync),
        STORY(nosync_and_held_pages_wait),
        STORY(a_deleted_file_is_not_written),
        STORY(whole_pages_are_merged_and_read_nothing),
        STORY(an_unwritten_hole_larger_than_the_free_memory_is_read),
        STORY(work_on_unwritten_pages_takes_turns),
        STORY(a_discard_behind_a_stalled_write_takes_turns),
        STORY(recovery_in_a_full_cache_takes_turns_and_loses_nothing),
        STORY(a_sweep_pauses_among_pages_that_it_must_leave),
        STORY(a_change_right_after_an_fsync_is_seen_at_the_next_open),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
