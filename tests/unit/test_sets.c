/* The treap, the ranges and the bitset, each against a plain array. */
#include "../testing.h"
#include "engine/layers.h"

#define SPAN 300
#define STEPS 2000

static bool members[SPAN];
static uint64_t seed;
static vmio_cache *cache;

static int begin(void **state)
{
    for (size_t i = 0; i < SPAN; i++)
        members[i] = false;
    seed = 1;
    return vmio_create("memory=1M", &cache);
}

static int end(void **state)
{
    assert_int_equal(cache->cache.records.frames, 0);
    return vmio_destroy(cache);
}

/* The first number from one on that is, or is not, a member. */
static uint64_t next_with(bool is_member, uint64_t number)
{
    while (number < SPAN && members[number] != is_member)
        number++;
    return number < SPAN || !is_member ? number : END_OF_PAGES;
}

/* One past the last member below end, or 0. */
static uint64_t end_below(uint64_t end)
{
    while (end && !members[end - 1])
        end--;
    return end;
}

static void treap_is_an_ordered_set(void **state)
{
    static struct treap nodes[SPAN];
    struct treap *root = NULL;

    for (int step = 0; step < STEPS; step++) {
        uint64_t key = random_below(&seed, SPAN);
        nodes[key].key = key;
        (members[key] ? treap_remove : treap_insert)(&root, &nodes[key]);
        members[key] ^= true;

        key = random_below(&seed, SPAN);
        uint64_t above = next_with(true, key);
        uint64_t end = end_below(key + 1);
        assert_ptr_equal(treap_find(root, key), members[key] ? &nodes[key] : NULL);
        assert_ptr_equal(treap_ceiling(root, key), above < SPAN ? &nodes[above] : NULL);
        assert_ptr_equal(treap_floor(root, key), end ? &nodes[end - 1] : NULL);
    }
}

static uint64_t depth_of(const struct treap *node)
{
    return node ? 1 + max_u64(depth_of(node->left), depth_of(node->right)) : 0;
}

static void treap_stays_shallow_on_ascending_keys(void **state)
{
    static struct treap nodes[10000];
    struct treap *root = NULL;

    for (size_t i = 0; i < COUNT_OF(nodes); i++) {
        nodes[i].key = i;
        treap_insert(&root, &nodes[i]);
    }
    assert_in_range(depth_of(root), 14, 45);
}

static void ranges_merge_and_split(void **state)
{
    struct ranges ranges = {0};

    for (int step = 0; step < STEPS; step++) {
        uint64_t first = random_below(&seed, SPAN);
        struct page_range range = {first, min_u64(SPAN, first + 1 + random_below(&seed, 20))};
        bool is_member = random_below(&seed, 2);
        assert_true(ranges_assign(&ranges, &cache->cache.records, range, is_member));
        for (uint64_t number = first; number < range.end; number++)
            members[number] = is_member;

        for (uint64_t number = 0; number < SPAN; number++)
            assert_int_equal(ranges_end_at(&ranges, number),
                             members[number] ? next_with(false, number) : 0);
        first = random_below(&seed, SPAN);
        assert_int_equal(max_u64(ranges_next(&ranges, first).first, first), next_with(true, first));
    }
    ranges_clear(&ranges, &cache->cache.records);
}

static void bitset_walks_in_order(void **state)
{
    struct heap *heap = &cache->cache.records;
    struct bitset set = {0};

    for (int step = 0; step < STEPS || end_below(SPAN); step++) {
        /* Removals are the likelier, so that words empty and go. */
        uint64_t number = random_below(&seed, SPAN);
        bool adds = step < STEPS && random_below(&seed, 8) < 3;
        if (adds) {
            assert_true(bitset_reserve(&set, heap));
            bitset_add(&set, number);
            members[number] = true;
        } else if ((number = next_with(true, number)) < SPAN) {
            bitset_remove(&set, heap, number);
            members[number] = false;
        }
        number = random_below(&seed, SPAN);
        assert_int_equal(bitset_next(&set, number), next_with(true, number));
        assert_int_equal(bitset_end(&set), end_below(SPAN));
    }
    bitset_destroy(&set, heap);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(treap_is_an_ordered_set, begin, end),
        cmocka_unit_test(treap_stays_shallow_on_ascending_keys),
        cmocka_unit_test_setup_teardown(ranges_merge_and_split, begin, end),
        cmocka_unit_test_setup_teardown(bitset_walks_in_order, begin, end),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
