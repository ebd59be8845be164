/* The logic of a job's governor: its ring, its chunks and its automatic budget. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../testing.h"
#include "io/system.h"
#include "job/budget.h"
#include "job/chunks.h"
#include "run/channel.h"

#define SLOTS 256
#define CAPACITY UINT64_C(20000)
#define FILES 20000

/* ---- The ring ---- */

static struct channel_reader new_ring(void)
{
    struct channel *channel =
        aligned_alloc(CACHE_LINE_BYTES, round_up(channel_bytes(SLOTS), CACHE_LINE_BYTES));

    memset(channel, 0, channel_bytes(SLOTS));
    channel->slot_count = SLOTS;
    channel->wake_at = UINT64_MAX;
    return (struct channel_reader){channel, SLOTS};
}

static void paths_of_any_length_pass_and_a_full_ring_refuses(void **state)
{
    struct channel_reader reader = new_ring();
    char sent[PATH_MAX];
    char received[PATH_MAX];
    struct event event;

    for (uint32_t len = 0; len < PATH_MAX; len += 1 + len / 8) {
        memset(sent, 'a' + (int)len % 26, len);
        sent[len] = '\0';
        unsigned posted = 0;
        while (channel_post(reader.channel, (struct event){EVENT_NAME, .len = len, .key = posted},
                            sent))
            posted++;
        assert_in_range(posted, 1, SLOTS);
        for (unsigned i = 0; i < posted; i++) {
            assert_true(channel_take(&reader, 0, &event, received));
            assert_int_equal(event.key, i);
            assert_string_equal(received, sent);
        }
        assert_false(channel_take(&reader, 0, &event, received));
        reader.channel->taken = reader.position;
    }
    free(reader.channel);
}

static void a_writer_that_died_in_mid_event_is_passed_after_a_while(void **state)
{
    struct channel_reader reader = new_ring();
    char path[PATH_MAX];
    struct event event;

    reader.channel->posted += 3;
    assert_true(channel_post(reader.channel, (struct event){EVENT_USE, .key = 7}, NULL));
    assert_false(channel_take(&reader, NS_PER_S, &event, path));
    assert_false(channel_take(&reader, NS_PER_S + NS_PER_MS, &event, path));
    assert_true(channel_take(&reader, 2 * NS_PER_S, &event, path));
    assert_int_equal(event.key, 7);
    free(reader.channel);
}

/* ---- Chunks ---- */

static struct catalog catalog;
static struct chunks chunks;
static uint32_t files[FILES];
static uint64_t dropped_pages;

static void count_drop(void *context, const struct chunk *chunk)
{
    dropped_pages += (uint64_t)__builtin_popcount(chunk->pages);
}

static void ignore_probe(void *context, const struct chunk *chunk)
{
}

/* Most are small, as in a source tree. */
static int make_files(void **state)
{
    char path[32];

    catalog = (struct catalog){0};
    dropped_pages = 0;
    for (uint32_t i = 0; i < FILES; i++) {
        snprintf(path, sizeof path, "/set/%u/%u", i / 20, i);
        files[i] = catalog_add(&catalog, path);
        catalog.files[files[i]].inode_key = inode_key(1, i);
        catalog.files[files[i]].pages = 1 + (uint32_t)(mix64(i) % 64 >> mix64(~i) % 6);
    }
    assert_int_equal(
        chunks_init(&chunks, &catalog, &(struct chunk_observer){NULL, count_drop, ignore_probe}),
        0);
    chunks_resize(&chunks, CAPACITY);
    return 0;
}

static int free_files(void **state)
{
    policy_destroy(&chunks.policy);
    free(chunks.list);
    free(chunks.buckets);
    free(catalog.files);
    free(catalog.buckets);
    free(catalog.names);
    return 0;
}

/* Returns the pages that were missed. */
static uint64_t read_files(uint32_t first, uint64_t pages)
{
    uint64_t missed = 0;

    for (uint64_t done = 0; done < pages; done += catalog.files[files[first++]].pages) {
        missed += chunks_use(&chunks, files[first],
                             (struct page_range){0, catalog.files[files[first]].pages}, 0);
        assert_true(chunks.pages <= chunks.capacity);
        assert_int_equal(policy_queued(&chunks.policy), chunks.pages - chunks.pinned_pages);
    }
    chunks_resize(&chunks, chunks.capacity);
    return missed;
}

static void a_loop_of_uneven_files_keeps_the_budget_and_a_new_set_gets_in(void **state)
{
    uint64_t all_missed = 0;

    for (int pass = 0; pass < 12; pass++) {
        uint64_t missed = read_files(0, CAPACITY * 7 / 5);
        all_missed += missed;
        if (pass >= 2)
            assert_in_range(missed, CAPACITY * 2 / 5, CAPACITY * 9 / 20);
    }
    assert_int_equal(all_missed - dropped_pages, chunks.pages);
    for (uint32_t first = FILES / 4; first < FILES; first += FILES / 4) {
        read_files(first, CAPACITY * 4 / 5);
        assert_in_range(read_files(first, CAPACITY * 4 / 5), 0, CAPACITY / 4);
        for (int pass = 0; pass < 3; pass++)
            read_files(first, CAPACITY * 4 / 5);
        assert_in_range(read_files(first, CAPACITY * 4 / 5), 0, CAPACITY / 100);
    }
}

/* The next job then begins with hits, even before it has adopted anything. */
static void a_single_pass_keeps_its_beginning(void **state)
{
    read_files(0, 3 * CAPACITY);
    chunks_resize(&chunks, CAPACITY * 4 / 5);
    assert_int_equal(read_files(0, CAPACITY * 7 / 10), 0);
}

static void pages_that_were_used_once_give_way_to_those_that_lie_ahead(void **state)
{
    struct page_range ahead = {0, CAPACITY / 4};

    read_files(0, CAPACITY / 2);
    read_files(0, CAPACITY / 50);
    assert_int_equal(chunks_adopt(&chunks, files[FILES - 1], ahead), ahead.end);
    chunks_evict_used_once(&chunks, CAPACITY / 4);
    assert_in_range(dropped_pages, CAPACITY / 4, CAPACITY / 4 + CHUNK_PAGES);
    assert_int_equal(chunks_use(&chunks, files[FILES - 1], ahead, 0), 0);
    assert_int_equal(read_files(0, CAPACITY / 50), 0);
}

static void noreuse_gives_way_to_what_is_adopted(void **state)
{
    struct page_range half = {0, CAPACITY / 2};

    catalog.files[files[0]].flags |= FILE_NOREUSE;
    chunks_use(&chunks, files[0], (struct page_range){0, 2 * CAPACITY}, 0);
    assert_int_equal(chunks_adopt(&chunks, files[1], half), half.end);
    chunks_use(&chunks, files[0], (struct page_range){0, 2 * CAPACITY}, 0);
    assert_int_equal(chunks_use(&chunks, files[1], half, 0), 0);
}

static void two_names_of_an_inode_share_its_chunks(void **state)
{
    char path[PATH_MAX];

    catalog.files[files[1]].inode_key = catalog.files[files[0]].inode_key;
    assert_int_equal(chunks_use(&chunks, files[0], (struct page_range){3, 20}, 0), 17);
    assert_int_equal(chunks_use(&chunks, files[1], (struct page_range){0, 21}, 0), 4);
    assert_string_equal(
        catalog_path(&catalog, catalog_find(&catalog, path_key("/set/1/21", 9)), path),
        "/set/1/21");
}

static void pins_give_way_only_to_a_smaller_budget(void **state)
{
    assert_int_equal(chunks_pin(&chunks, files[FILES - 1], (struct page_range){0, CAPACITY / 2}),
                     CAPACITY / 2);
    for (int pass = 0; pass < 3; pass++)
        read_files(0, CAPACITY);
    assert_int_equal(chunks.pinned_pages, CAPACITY / 2);
    chunks_resize(&chunks, CAPACITY / 4);
    assert_in_range(chunks.pinned_pages, CAPACITY / 5, CAPACITY / 4);
    assert_true(chunks.pages <= CAPACITY / 4);
}

/* ---- The automatic budget ---- */

static const struct budget_view machine = {
    {8 * GIB, 6 * GIB}, .min_bytes = 8 * MIB, .max_bytes = 7 * GIB};

static void the_budget_shrinks_at_once_and_grows_after_a_calm(void **state)
{
    struct job_budget budget = {0};
    struct budget_view view = machine;
    uint64_t first = budget_follow(&budget, &view);

    assert_in_range(first, 5 * GIB + GIB / 2, 6 * GIB - 64 * MIB);
    view.machine.available_bytes -= MIB;
    assert_int_equal(budget_follow(&budget, &view), first);
    view.machine.available_bytes = 2 * GIB;
    uint64_t shrunk = budget_follow(&budget, &view);
    assert_true(shrunk < 2 * GIB);
    view = machine;
    view.now_ns = NS_PER_S;
    assert_int_equal(budget_follow(&budget, &view), shrunk);
    view.now_ns = 3 * NS_PER_S;
    assert_int_equal(budget_follow(&budget, &view), first);
}

static void the_reserve_grows_only_when_the_kernel_takes_kept_pages(void **state)
{
    struct job_budget budget = {0};
    struct budget_view view = machine;
    uint64_t first = budget_follow(&budget, &view);

    view.device_bytes += GIB; /* as of files that are not governed */
    assert_int_equal(budget_follow(&budget, &view), first);
    view.device_bytes += GIB; /* beside another program that thrashes */
    view.missed_bytes += GIB;
    view.refaulted_bytes += GIB;
    assert_int_equal(budget_follow(&budget, &view), first);
    view.device_bytes += GIB;
    view.refaulted_bytes += GIB;
    assert_in_range(budget_follow(&budget, &view), first - first / 32, first - first / 128);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(paths_of_any_length_pass_and_a_full_ring_refuses),
        cmocka_unit_test(a_writer_that_died_in_mid_event_is_passed_after_a_while),
        cmocka_unit_test_setup_teardown(
            a_loop_of_uneven_files_keeps_the_budget_and_a_new_set_gets_in, make_files, free_files),
        cmocka_unit_test_setup_teardown(a_single_pass_keeps_its_beginning, make_files, free_files),
        cmocka_unit_test_setup_teardown(pages_that_were_used_once_give_way_to_those_that_lie_ahead,
                                        make_files, free_files),
        cmocka_unit_test_setup_teardown(noreuse_gives_way_to_what_is_adopted, make_files,
                                        free_files),
        cmocka_unit_test_setup_teardown(two_names_of_an_inode_share_its_chunks, make_files,
                                        free_files),
        cmocka_unit_test_setup_teardown(pins_give_way_only_to_a_smaller_budget, make_files,
                                        free_files),
        cmocka_unit_test(the_budget_shrinks_at_once_and_grows_after_a_calm),
        cmocka_unit_test(the_reserve_grows_only_when_the_kernel_takes_kept_pages),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
