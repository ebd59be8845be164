/* The governor, on a machine that is only arithmetic. */
#include "../testing.h"
#include "engine/headroom.h"
#include "io/system.h"

#define TOTAL (4 * GIB)

/* Returns how often the budget changed. The cache fills whatever it is given. */
static int run_beside(struct headroom_view *view, uint64_t others_bytes, uint64_t jitter_bytes)
{
    uint64_t random = 1;
    int changes = 0;

    for (int step = 0; step < 200; step++) {
        view->resident_bytes = view->budget_bytes;
        view->machine.available_bytes = excess(TOTAL, others_bytes + view->resident_bytes +
                                                          random_below(&random, jitter_bytes + 1));
        uint64_t budget = headroom_budget(view);
        view->calm_ns = budget < view->budget_bytes ? 0 : view->calm_ns + NS_PER_S / 10;
        changes += budget != view->budget_bytes;
        view->budget_bytes = budget;
    }
    return changes;
}

static struct headroom_view fresh_view(void)
{
    return (struct headroom_view){
        {TOTAL}, .min_bytes = 8 * MIB, .max_bytes = TOTAL, .calm_ns = NEVER};
}

static void it_takes_what_is_idle_gives_it_back_and_takes_it_again(void **state)
{
    struct headroom_view view = fresh_view();

    run_beside(&view, GIB / 2, 0);
    uint64_t alone = view.budget_bytes;
    assert_in_range(alone, (TOTAL - GIB / 2) / 4 * 3, TOTAL - GIB / 2 - TOTAL / 16);
    run_beside(&view, 3 * GIB, 0);
    assert_in_range(view.budget_bytes, GIB / 4, GIB - TOTAL / 16);
    run_beside(&view, GIB / 2, 0);
    assert_int_equal(view.budget_bytes, alone);
}

static void it_does_not_follow_noise(void **state)
{
    struct headroom_view view = fresh_view();

    assert_int_equal(run_beside(&view, GIB, 64 * MIB), 1);
}

static void it_does_not_grow_while_the_machine_stalls(void **state)
{
    struct headroom_view view = fresh_view();

    view.budget_bytes = 64 * MIB;
    view.machine.stalled_percent = 50;
    assert_int_equal(run_beside(&view, GIB, 0), 0);
}

static void unwritten_data_earns_more_headroom(void **state)
{
    struct headroom_view clean = fresh_view();
    struct headroom_view dirty = fresh_view();

    dirty.dirty_bytes = GIB / 2;
    run_beside(&clean, GIB, 0);
    run_beside(&dirty, GIB, 0);
    assert_in_range(dirty.budget_bytes, GIB, clean.budget_bytes - GIB / 8);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_takes_what_is_idle_gives_it_back_and_takes_it_again),
        cmocka_unit_test(it_does_not_follow_noise),
        cmocka_unit_test(it_does_not_grow_while_the_machine_stalls),
        cmocka_unit_test(unwritten_data_earns_more_headroom),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
