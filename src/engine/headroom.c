#include "engine/headroom.h"

#include "io/system.h"

#define STALLED_PERCENT 25
#define CALM_NS (2 * NS_PER_S)
#define FASTEST_PROGRAM_BYTES_PER_MS (8 * MIB)

/* What others may take before we have noticed. The kernel's front copy lives there meanwhile. */
static uint64_t headroom_bytes(const struct headroom_view *view)
{
    uint64_t headroom = clamp_u64(view->machine.total_bytes / 10, 16 * MIB, 4 * GIB);

    return headroom + min_u64(view->dirty_bytes / 2, headroom) +
           (view->machine.stalled_percent >= STALLED_PERCENT ? headroom / 2 : 0);
}

uint64_t headroom_budget(const struct headroom_view *view)
{
    uint64_t headroom = headroom_bytes(view);
    uint64_t fitting = excess(view->resident_bytes + view->machine.available_bytes, headroom);
    uint64_t budget = view->budget_bytes;
    bool may_grow = view->calm_ns >= CALM_NS && view->machine.stalled_percent < STALLED_PERCENT;

    /* With nothing left, what we have just given back may still be on its way to someone. */
    if (view->machine.available_bytes < headroom / 4)
        budget = min_u64(budget, excess(fitting, headroom));
    else if (fitting + headroom / 4 < budget || (may_grow && fitting > budget + headroom / 4))
        budget = fitting;
    return clamp_u64(round_down(budget, KIB), view->min_bytes, view->max_bytes);
}

uint64_t headroom_pause_ns(const struct machine_memory *machine)
{
    return clamp_u64(machine->available_bytes / FASTEST_PROGRAM_BYTES_PER_MS / 2, 20, 250) *
           NS_PER_MS;
}
