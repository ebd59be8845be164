/* The estimates, on reads whose truth is known. */
#include "../testing.h"
#include "io/system.h"
#include "policy/curve.h"

#define BUDGET (32 * MIB)
#define DAY_NS (NS_PER_S * 24 * 3600)

static struct curve *curve;
static struct curve_cache cache;
static uint64_t now_ns;

static int start(void **state)
{
    curve = curve_create();
    cache = (struct curve_cache){BUDGET, BUDGET / (4 * KIB)};
    now_ns = NS_PER_S;
    curve_review(curve, &cache, now_ns);
    return 0;
}

static int stop(void **state)
{
    curve_destroy(curve);
    return 0;
}

static void read_file(uint64_t file, uint64_t bytes, int times)
{
    for (int i = 0; i < times; i++) {
        curve_read(curve, file, 0, bytes);
        cache.source_bytes += bytes;
        curve_review(curve, &cache, now_ns);
    }
}

static void assert_near(uint64_t value, uint64_t truth, uint64_t percent)
{
    assert_in_range(value, truth - truth * percent / 100, truth + truth * percent / 100);
}

static void a_scan_repeats_nothing(void **state)
{
    read_file(1, GIB, 1);
    cache.memory_bytes++; /* a stray byte makes no curve */
    struct curve_report report = curve_report(curve, &cache);
    assert_int_equal(report.point_count, 0);
    assert_int_equal(report.lru_bytes, GIB);
    assert_near(report.working_set_bytes, GIB, 2);
}

static void the_curve_reaches_a_loop_far_beyond_the_budget(void **state)
{
    read_file(1, 3 * GIB, 3);
    struct curve_report report = curve_report(curve, &cache);
    const struct curve_point *last = &report.points[report.point_count - 1];
    assert_near(report.repeated_bytes, 6 * GIB, 2);
    assert_near(report.lru_bytes, 9 * GIB, 2);
    assert_int_equal(last->kind, POINT_WORKING_SET);
    assert_near(last->budget_bytes, 3 * GIB, 2);
    assert_int_equal(last[-1].budget_bytes, 2 * GIB);
    assert_near(last[-1].hit_bytes, 4 * GIB, 5);
}

static void an_old_working_set_is_forgotten(void **state)
{
    read_file(1, GIB, 2);
    read_file(2, 64 * MIB, 200);
    assert_near(curve_report(curve, &cache).working_set_bytes, 64 * MIB, 2);
    for (int day = 0; day < 2; day++) {
        now_ns += DAY_NS;
        read_file(3, 8 * MIB, 2);
    }
    assert_near(curve_report(curve, &cache).working_set_bytes, 8 * MIB, 5);
}

static void a_new_budget_still_knows_what_was_read(void **state)
{
    read_file(1, 48 * MIB, 2);
    cache.budget_bytes *= 2;
    cache.pages *= 2;
    curve_review(curve, &cache, now_ns);
    curve_read(curve, 1, 0, 48 * MIB);
    cache.memory_bytes += 24 * MIB;
    cache.source_bytes += 24 * MIB;
    struct curve_report report = curve_report(curve, &cache);
    assert_int_equal(report.source_bytes, 24 * MIB);
    assert_int_equal(report.repeated_bytes, 48 * MIB);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_scan_repeats_nothing, start, stop),
        cmocka_unit_test_setup_teardown(the_curve_reaches_a_loop_far_beyond_the_budget, start,
                                        stop),
        cmocka_unit_test_setup_teardown(an_old_working_set_is_forgotten, start, stop),
        cmocka_unit_test_setup_teardown(a_new_budget_still_knows_what_was_read, start, stop),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
