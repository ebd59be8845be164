/* Read-ahead, pacing and replacement, with no I/O under them. */
#include <string.h>

#include "../testing.h"
#include "file/read/chain.h"
#include "file/read/readahead.h"
#include "file/writeback/pace.h"
#include "io/system.h"

/* ---- Read-ahead ---- */

#define WINDOW_MAX 1024

static struct readahead_plan read_page(struct readahead *readahead, uint64_t number, bool missed)
{
    struct page_range page = {number, number + 1};

    return readahead_plan(readahead, &(struct read_event){page, page, missed, false, WINDOW_MAX});
}

static void random_reads_load_nothing_ahead(void **state)
{
    struct readahead readahead = {0};
    uint64_t seed = 1;

    for (int i = 0; i < 1000; i++) {
        struct readahead_plan plan = read_page(&readahead, 1 + random_below(&seed, GIB), true);
        assert_int_equal(plan.ahead.end, plan.ahead.first);
    }
}

static void interleaved_streams_each_reach_the_full_window(void **state)
{
    struct readahead readahead = {0};
    uint64_t planned[3] = {0};

    for (uint64_t step = 0; step < UINT64_C(2) * WINDOW_MAX; step++) {
        for (uint64_t i = 0; i < COUNT_OF(planned); i++) {
            uint64_t number = i * GIB + step;
            bool missed = number >= planned[i];
            struct readahead_plan plan = read_page(&readahead, number, missed);
            assert_true(!missed || step < 2);
            if (plan.ahead.end > plan.ahead.first) {
                assert_int_equal(plan.ahead.first, max_u64(planned[i], number + 1));
                planned[i] = plan.ahead.end;
            }
            assert_true(planned[i] <= number + 1 + WINDOW_MAX + MAX_REQUEST_PAGES);
            assert_true(step > WINDOW_MAX / 8 || !plan.full_window);
            assert_true(step < WINDOW_MAX || plan.full_window);
        }
    }
}

static void two_neighbouring_records_are_no_stream(void **state)
{
    struct readahead readahead = {0};

    for (uint64_t i = 1; i <= 3; i++) {
        struct page_range record = {32 * i, 32 * (i + 1)};
        struct readahead_plan plan = readahead_plan(
            &readahead, &(struct read_event){record, record, true, false, WINDOW_MAX});
        assert_int_equal(plan.ahead.end > plan.ahead.first, i == 3);
    }
}

/* Reads the first pages of a file, four at a time. Returns how many were planned beyond them. */
static uint64_t read_head(uint32_t *lone_heads, uint64_t pages)
{
    struct readahead readahead = {0};
    uint64_t planned = pages;

    for (uint64_t first = 0; first < pages; first += 4) {
        struct page_range call = {first, first + 4};
        struct read_event event = {call, call, .window_max = WINDOW_MAX, .file_pages = GIB};
        event.lone_heads = lone_heads;
        planned = max_u64(planned, readahead_plan(&readahead, &event).ahead.end);
    }
    return planned - pages;
}

static void a_scanner_of_headers_gets_what_it_asks_until_a_reader_goes_on(void **state)
{
    uint32_t lone_heads = 0;

    for (int file = 0; file < 20; file++)
        assert_int_equal(read_head(&lone_heads, 16) > 0, file < 3);
    assert_true(read_head(&lone_heads, UINT64_C(2) * HEAD_PAGES) > HEAD_PAGES);
    assert_true(read_head(&lone_heads, 16) > 0);
}

/* ---- Depth ---- */

#define WINDOW_READS 32

static struct {
    struct chains chains;
    struct chain_link links[WINDOW_READS];
    uint64_t ends_ns[WINDOW_READS];
    uint64_t now_ns, link_free_ns, next_page;
    bool is_download; /* or else it answers each request after 10 ms */
    unsigned in_flight, most_in_flight;
} store;

/* A download arrives in bursts of eight requests. */
static void begin_read(struct chain_link *link)
{
    bool is_buffered = link->pages.first % (UINT64_C(8) * DEPTH_TEST_PAGES) != 0;

    store.link_free_ns =
        max_u64(store.link_free_ns, store.now_ns) + (is_buffered ? NS_PER_MS / 2 : 20 * NS_PER_MS);
    store.ends_ns[link - store.links] =
        store.is_download ? store.link_free_ns : store.now_ns + 10 * NS_PER_MS;
    store.most_in_flight = (unsigned)max_u64(store.most_in_flight, ++store.in_flight);
}

/* Keeps a window of reads planned. Returns the most that were at the store together. */
static unsigned stream_for(uint64_t ms)
{
    store.most_in_flight = 0;
    for (uint64_t end_ns = store.now_ns + ms * NS_PER_MS; store.now_ns < end_ns;) {
        uint64_t first = store.next_page;
        size_t slot = first / DEPTH_TEST_PAGES % WINDOW_READS;
        struct chain_link *link = &store.links[slot];
        if (link->descriptor) {
            assert_false(link->is_waiting);
            store.now_ns = max_u64(store.now_ns, store.ends_ns[slot]);
            store.in_flight--;
            chain_leave(&store.chains, link, store.now_ns, false);
        }
        store.next_page += DEPTH_TEST_PAGES;
        *link = (struct chain_link){&store, {first, store.next_page}, begin_read};
        chain_join(&store.chains, link, store.now_ns);
        if (!link->is_waiting)
            begin_read(link);
    }
    return store.most_in_flight;
}

static void depth_is_used_only_while_it_pays(void **state)
{
    store.is_download = true;
    assert_in_range(stream_for(200), 1, 4);
    assert_int_equal(stream_for(500), 1);
    assert_in_range(stream_for(100000), 1, 4);

    store.is_download = false;
    stream_for(17000);
    assert_int_equal(stream_for(1000), WINDOW_READS);

    store.is_download = true;
    stream_for(20000);
    assert_in_range(stream_for(1000), 1, 4);
}

static void scattered_reads_do_not_wait_for_each_other(void **state)
{
    struct chains chains = {.depth.way = DEPTH_SINGLE};
    struct chain_link links[8];

    for (uint64_t i = 0; i < COUNT_OF(links); i++) {
        links[i] = (struct chain_link){&chains, {10 * i, 10 * i + 1}};
        chain_join(&chains, &links[i], 0);
        assert_false(links[i].is_waiting);
    }
    for (size_t i = 0; i < COUNT_OF(links); i++)
        chain_leave(&chains, &links[i * 3 % COUNT_OF(links)], 1, false);
    assert_null(chains.lasts);
}

/* ---- Pacing ---- */

static void run_device(struct pace *pace, uint64_t bytes_per_s, int seconds)
{
    for (int i = 0; i < 100 * seconds; i++)
        pace_record(pace, bytes_per_s / 100, NS_PER_S / 100);
}

static uint64_t backlog_bytes(const struct pace *pace)
{
    return pace_limits(pace, 2 * NS_PER_S, 1000000).dirty_pages * PAGE_BYTES;
}

static void the_limit_is_cautious_and_then_follows_the_speed(void **state)
{
    struct pace pace = {0};

    assert_in_range(backlog_bytes(&pace), 1, 4 * MIB);
    pace_record(&pace, MIB, 1000); /* the device's own cache took it */
    assert_in_range(backlog_bytes(&pace), 1, 16 * MIB);
    run_device(&pace, 100 * MIB, 5);
    assert_in_range(backlog_bytes(&pace), 190 * MIB, 210 * MIB);
    run_device(&pace, 4 * MIB, 5);
    assert_in_range(backlog_bytes(&pace), 7 * MIB, 9 * MIB);
}

static void limits_are_usable_at_any_speed(void **state)
{
    uint64_t seed = 1;

    for (int i = 0; i < 10000; i++) {
        struct pace pace = {0};
        uint32_t most = 1 + (uint32_t)random_below(&seed, UINT64_C(1) << (i % 31));
        pace_record(&pace, random_below(&seed, UINT64_C(1) << (i % 41)),
                    random_below(&seed, UINT64_C(1) << (i % 43)));
        struct pace_limits limits = pace_limits(&pace, random_below(&seed, 10 * NS_PER_S), most);
        assert_in_range(limits.dirty_pages, 1, most);
        assert_in_range(limits.request_pages, 1, min_u64(limits.dirty_pages, MAX_REQUEST_PAGES));
        assert_true(limits.flight_pages >= limits.request_pages);
    }
}

static void a_newcomer_finds_room(void **state)
{
    uint64_t first = 0;

    while (share_has_room(1000, first, first))
        first++;
    assert_in_range(first, 800, 950);
    assert_true(share_has_room(1000, first, 0));
    assert_false(share_has_room(1000, 1000, 0));
}

/* ---- Replacement ---- */

#define CAPACITY UINT64_C(2000)
#define KEYS (16 * CAPACITY)

static struct {
    struct policy policy;
    struct policy_node nodes[CAPACITY + 1];
    uint64_t keys[CAPACITY + 1];
    uint32_t ids[KEYS];
    uint32_t used;
} toy;

static uint64_t key_of(void *context, uint32_t id)
{
    return policy_page_key(1, toy.keys[id]);
}

static struct page_range held_keys;

static bool claim(void *context, uint32_t id)
{
    if (toy.keys[id] >= held_keys.first && toy.keys[id] < held_keys.end)
        return false;
    toy.ids[toy.keys[id]] = POLICY_NONE;
    return true;
}

static int begin_toy(void **state)
{
    struct policy_user user = {NULL, (char *)toy.nodes, sizeof *toy.nodes, key_of, claim};

    memset(&toy, 0, sizeof toy);
    assert_int_equal(policy_init(&toy.policy, &user, CAPACITY), 0);
    policy_resize(&toy.policy, CAPACITY, 0);
    return 0;
}

static int end_toy(void **state)
{
    policy_destroy(&toy.policy);
    return 0;
}

/* Reads each key of a range once. Returns the hits. */
static uint64_t pass(uint64_t first, uint64_t count)
{
    uint64_t hits = 0;

    for (uint64_t key = first; key < first + count; key++) {
        hits += toy.ids[key] != POLICY_NONE;
        if (toy.ids[key] == POLICY_NONE) {
            enum policy_queue queue =
                policy_miss(&toy.policy, policy_page_key(1, key), CAPACITY - toy.used);
            uint32_t id = toy.used < CAPACITY ? ++toy.used : policy_evict(&toy.policy, queue);
            toy.ids[key] = id;
            toy.keys[id] = key;
            policy_insert(&toy.policy, id, queue);
        }
        policy_touch(&toy.policy, &toy.nodes[toy.ids[key]]);
    }
    return hits;
}

static void a_loop_keeps_a_cache_of_itself_until_it_is_abandoned(void **state)
{
    const uint64_t new_set = CAPACITY * 8 / 10;

    pass(0, 2 * CAPACITY);
    for (int i = 0; i < 5; i++)
        assert_in_range(pass(0, 2 * CAPACITY), CAPACITY * 9 / 10, CAPACITY);
    pass(4 * CAPACITY, new_set);
    pass(4 * CAPACITY, new_set);
    assert_in_range(pass(4 * CAPACITY, new_set), new_set * 95 / 100, new_set);
}

/* As in a mount, where one reply still holds its pages when the next request loads its own. */
static uint64_t pass_with_replies_held(uint64_t count)
{
    const uint64_t reply = CAPACITY / 100;
    uint64_t hits = 0;

    for (uint64_t first = 0; first < count; first += reply) {
        held_keys = (struct page_range){excess(first, reply), first};
        for (uint64_t key = held_keys.first; key < held_keys.end; key++)
            if (toy.ids[key] && policy_may_demote(&toy.nodes[toy.ids[key]]))
                policy_demote(&toy.policy, toy.ids[key], toy.ids[key]);
        hits += pass(first, reply);
        for (uint64_t key = held_keys.first; key < held_keys.end; key++)
            if (toy.ids[key])
                policy_unpark(&toy.policy, toy.ids[key]);
    }
    held_keys.end = 0;
    return hits;
}

static void brief_holds_do_not_wear_a_loop_away(void **state)
{
    policy_resize(&toy.policy, CAPACITY, CAPACITY / 24);
    pass_with_replies_held(3 * CAPACITY);
    for (int i = 0; i < 5; i++)
        assert_in_range(pass_with_replies_held(3 * CAPACITY), CAPACITY * 9 / 10, CAPACITY);
    assert_int_equal(toy.policy.refused_pages, 0);
}

/* Each request holds its own pages, and some have more than the window. */
static uint64_t pass_in_requests(uint64_t count)
{
    uint64_t hits = 0;

    for (uint64_t first = 0, n = 0; first < count; first = held_keys.end) {
        held_keys =
            (struct page_range){first, min_u64(first + CAPACITY / (++n % 2 ? 20 : 40), count)};
        hits += pass(first, held_keys.end - first);
        for (uint64_t key = first; key < held_keys.end; key++)
            policy_unpark(&toy.policy, toy.ids[key]);
    }
    held_keys.end = 0;
    return hits;
}

static void holds_beyond_the_window_do_not_either(void **state)
{
    pass_in_requests(3 * CAPACITY);
    for (int i = 0; i < 5; i++)
        assert_in_range(pass_in_requests(3 * CAPACITY), CAPACITY * 8 / 10, CAPACITY);
}

static void the_second_shuffled_epoch_hits_as_the_later_ones_do(void **state)
{
    const uint64_t files = 50;
    const uint64_t size = CAPACITY * 5 / 4 / files;
    uint64_t hits = 0;

    pass(0, files * size);
    for (uint64_t i = 0; i < files; i++)
        hits += pass((i * 29 + 16) % files * size, size);
    assert_in_range(hits, CAPACITY * 97 / 100, CAPACITY);
}

static void a_page_can_return_while_all_the_others_are_pinned(void **state)
{
    const uint64_t evicted = CAPACITY;

    pass(0, CAPACITY + CAPACITY / 10);
    assert_int_equal(toy.ids[evicted], POLICY_NONE);
    for (uint32_t id = 1; id <= CAPACITY; id++)
        policy_remove(&toy.policy, id);
    for (uint64_t key = evicted; key < evicted + 10; key++)
        assert_int_equal(
            policy_evict(&toy.policy, policy_miss(&toy.policy, policy_page_key(1, key), 0)),
            POLICY_NONE);
}

static void the_search_for_a_victim_can_be_made_in_parts(void **state)
{
    const uint32_t patience = 100;
    uint32_t parts = 1;

    pass(0, CAPACITY);
    held_keys = (struct page_range){1, CAPACITY};
    store_relaxed(&toy.nodes[toy.ids[0]].hits, POLICY_MAX_HITS);
    for (; !policy_evict_soon(&toy.policy, POLICY_WINDOW, patience); parts++)
        assert_true(policy_queued(&toy.policy) >= patience);
    assert_int_equal(toy.ids[0], POLICY_NONE);
    assert_in_range(parts, CAPACITY / patience - 1, CAPACITY / patience);
    held_keys.end = 0;
}

static void a_hot_set_survives_a_scan(void **state)
{
    const uint64_t hot = CAPACITY / 2;

    for (int i = 0; i < 3; i++)
        pass(0, hot);
    pass(CAPACITY, 10 * CAPACITY);
    assert_in_range(pass(0, hot), hot * 95 / 100, hot);
}

/* Loads a run, and only then uses it. Returns how many pages were recycled. */
static uint64_t load_run(struct page_range run, bool may_recycle)
{
    uint64_t recycled = 0;

    for (uint64_t key = run.first; key < run.end;) {
        uint32_t ids[GHOST_STRETCH_KEYS];
        uint32_t absent = 0;
        while (key + absent < run.end && !toy.ids[key + absent])
            absent++;
        uint32_t count = may_recycle && absent && toy.used == CAPACITY
                             ? policy_recycle(&toy.policy, policy_page_key(1, key), absent, ids)
                             : 0;
        recycled += count;
        if (absent && !count) {
            enum policy_queue queue =
                policy_miss(&toy.policy, policy_page_key(1, key), CAPACITY - toy.used);
            ids[count++] = toy.used < CAPACITY ? ++toy.used : policy_evict(&toy.policy, queue);
            policy_insert(&toy.policy, ids[0], queue);
        }
        for (uint32_t i = 0; i < count; i++)
            toy.keys[toy.ids[key + i] = ids[i]] = key + i;
        key += count ?: 1;
    }
    for (uint64_t key = run.first; key < run.end; key++)
        if (toy.ids[key])
            policy_touch(&toy.policy, &toy.nodes[toy.ids[key]]);
    return recycled;
}

/* Returns a hash of what is cached along the way. */
static uint64_t load_runs(bool may_recycle)
{
    uint64_t seed = 1, history = 0, recycled = 0;

    begin_toy(NULL);
    policy_resize(&toy.policy, CAPACITY, CAPACITY / 24);
    for (int i = 0; i < 3000; i++) {
        uint64_t first = random_below(&seed, i % 3 ? KEYS - 100 : CAPACITY);
        recycled +=
            load_run((struct page_range){first, first + 1 + random_below(&seed, 80)}, may_recycle);
        for (uint32_t id = 1; id <= toy.used; id++)
            history = history * 31 + toy.keys[id];
    }
    assert_int_equal(recycled > 10 * CAPACITY, may_recycle);
    end_toy(NULL);
    return history;
}

static void recycling_a_run_decides_as_single_misses_do(void **state)
{
    assert_int_equal(load_runs(true), load_runs(false));
}

/* As a reader without the lock may, which has just copied from the page that was there before. */
static bool claim_and_touch_the_last(void *context, uint32_t id)
{
    policy_touch(&toy.policy, &toy.nodes[toy.nodes[id].prev]);
    return true;
}

static void a_late_hit_does_not_have_a_page_recycled_twice(void **state)
{
    uint32_t ids[GHOST_STRETCH_KEYS];

    pass(0, 2 * CAPACITY);
    uint32_t window = toy.policy.queues[POLICY_WINDOW].length;
    assert_in_range(window, 2, GHOST_STRETCH_KEYS - 1);
    toy.policy.user.claim = claim_and_touch_the_last;
    assert_int_equal(policy_recycle(&toy.policy, policy_page_key(2, 0), GHOST_STRETCH_KEYS, ids),
                     window);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_reads_load_nothing_ahead),
        cmocka_unit_test(interleaved_streams_each_reach_the_full_window),
        cmocka_unit_test(two_neighbouring_records_are_no_stream),
        cmocka_unit_test(a_scanner_of_headers_gets_what_it_asks_until_a_reader_goes_on),
        cmocka_unit_test(depth_is_used_only_while_it_pays),
        cmocka_unit_test(scattered_reads_do_not_wait_for_each_other),
        cmocka_unit_test(the_limit_is_cautious_and_then_follows_the_speed),
        cmocka_unit_test(limits_are_usable_at_any_speed),
        cmocka_unit_test(a_newcomer_finds_room),
        cmocka_unit_test(recycling_a_run_decides_as_single_misses_do),
        cmocka_unit_test_setup_teardown(a_late_hit_does_not_have_a_page_recycled_twice, begin_toy,
                                        end_toy),
        cmocka_unit_test_setup_teardown(a_loop_keeps_a_cache_of_itself_until_it_is_abandoned,
                                        begin_toy, end_toy),
        cmocka_unit_test_setup_teardown(brief_holds_do_not_wear_a_loop_away, begin_toy, end_toy),
        cmocka_unit_test_setup_teardown(holds_beyond_the_window_do_not_either, begin_toy, end_toy),
        cmocka_unit_test_setup_teardown(the_second_shuffled_epoch_hits_as_the_later_ones_do,
                                        begin_toy, end_toy),
        cmocka_unit_test_setup_teardown(a_page_can_return_while_all_the_others_are_pinned,
                                        begin_toy, end_toy),
        cmocka_unit_test_setup_teardown(the_search_for_a_victim_can_be_made_in_parts, begin_toy,
                                        end_toy),
        cmocka_unit_test_setup_teardown(a_hot_set_survives_a_scan, begin_toy, end_toy),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
