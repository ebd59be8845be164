/* Work on a large file or on the whole cache gives up the lock as it goes, and is still right. */
#include <sys/mman.h>

#include "fixture.h"

#define PAGES 2000
#define SIZE (PAGES * PAGE_BYTES)
#define TURN_STEPS 64
#define MANY_PAUSES (PAGES / TURN_STEPS / 2)

static uint64_t pauses_before;

static vmio_file *start(void)
{
    make_file("f", SIZE, 1);
    create_cache("memory=12M");
    cache_lock(&cache->cache);
    cache->cache.turn_steps = TURN_STEPS;
    cache->cache.turn_ns = 0;
    cache_unlock(&cache->cache);

    vmio_file *file = open_file("f", O_RDWR);
    expect(file, 0, SIZE, 1);
    pauses_before = counter("wait.lock");
    return file;
}

static void expect_pauses(void)
{
    assert_true(counter("wait.lock") >= pauses_before + MANY_PAUSES);
    pauses_before = counter("wait.lock");
}

static atomic_bool is_over;

static void *read_until_over(void *file)
{
    for (uint64_t seed = 1; !is_over;)
        expect(file, random_below(&seed, PAGES / 4) * PAGE_BYTES, PAGE_BYTES, 1);
    return NULL;
}

static void the_index_loses_no_page_as_it_is_resized(void **state)
{
    static const char *const budgets[] = {"100M", "10M", "20M", "12M"};
    vmio_file *file = start();
    uint64_t reads = counter("io.reads");
    pthread_t reader;

    assert_ok(pthread_create(&reader, NULL, read_until_over, file));
    for (size_t i = 0; i < COUNT_OF(budgets); i++) {
        assert_ok(vmio_set(cache, "memory", budgets[i]));
        expect_pauses();
        assert_int_equal(resident_pages(file), PAGES);
    }
    is_over = true;
    assert_ok(pthread_join(reader, NULL));
    expect(file, 0, SIZE, 1);
    assert_int_equal(counter("io.reads"), reads);
}

static void pins_and_evictions(void **state)
{
    vmio_file *file = start();

    assert_ok(vmio_pin(file, 0, 0));
    expect_pauses();
    assert_int_equal(counter("memory.pinned"), SIZE);
    assert_ok(vmio_unpin(file, PAGE_BYTES, 0));
    expect_pauses();
    assert_ok(vmio_advise(file, 0, 0, VMIO_DONTNEED));
    expect_pauses();
    assert_int_equal(resident_pages(file), 1);
}

static void a_truncation(void **state)
{
    vmio_file *file = start();

    assert_ok(vmio_ftruncate(file, 1));
    expect_pauses();
    assert_ok(vmio_ftruncate(file, SIZE));
    expect(file, 1, SIZE - 1, 0);
}

static void an_outside_change(void **state)
{
    assert_ok(vmio_close(start()));
    make_file("f", SIZE + 1, 2);
    vmio_file *file = open_file("f", O_RDONLY);
    expect_pauses();
    expect(file, 0, SIZE + 1, 2);
}

static void a_deletion(void **state)
{
    vmio_file *file = start();

    put(file, 0, MIB, 2);
    assert_ok(unlink("f"));
    assert_ok(vmio_close(file));
    expect_pauses();
    assert_int_equal(counter("memory.data"), 0);
}

static void an_unmapping(void **state)
{
    vmio_file *file = start();
    void *address;

    assert_ok(vmio_mmap(file, 0, SIZE, PROT_READ, 0, &address));
    expect_bytes(address, SIZE, 0, 1);
    pauses_before = counter("wait.lock");
    assert_ok(vmio_munmap(cache, address, SIZE));
    expect_pauses();
    expect(file, 0, SIZE, 1);
}

/* As if the file had been deleted, and its inode number had passed to a new one. */
static void replace_unseen(vmio_file *file)
{
    struct file *record = file->file;

    assert_ok(vmio_close(file));
    cache_lock(&cache->cache);
    while (record->refs)
        cache_sleep_until(&cache->cache, record, WAIT_WRITE,
                          linux_system.monotonic_ns() + NS_PER_MS);
    record->birth++;
    record->path_hash++;
    cache_unlock(&cache->cache);
    make_file("f", SIZE, 2);
}

static void the_pool_drops_a_replaced_file(void **state)
{
    replace_unseen(start());
    vmio_file *file = open_file("f", O_RDONLY);

    while (counter("memory.data"))
        usleep(1000);
    expect_pauses();
    expect(file, 0, SIZE, 2);
}

static void the_pins_of_a_replaced_file_make_room_for_the_next(void **state)
{
    vmio_file *file = start();

    assert_ok(vmio_pin(file, 0, 0));
    replace_unseen(file);
    assert_ok(vmio_pin(open_file("f", O_RDONLY), 0, 0));
    assert_int_equal(counter("memory.pinned"), SIZE);
}

static void the_cache_may_end_meanwhile(void **state)
{
    replace_unseen(start());
    expect(open_file("f", O_RDONLY), 0, PAGE_BYTES, 2);
    destroy_cache();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(the_index_loses_no_page_as_it_is_resized),
        TEST(pins_and_evictions),
        TEST(a_truncation),
        TEST(an_outside_change),
        TEST(a_deletion),
        TEST(an_unmapping),
        TEST(the_pool_drops_a_replaced_file),
        TEST(the_pins_of_a_replaced_file_make_room_for_the_next),
        TEST(the_cache_may_end_meanwhile),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
