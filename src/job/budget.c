#include "job/budget.h"

#include "io/system.h"

#define CALM_NS (2 * NS_PER_S)

/* For programs' code, the kernel's read-ahead, and what is read before we hear of it. */
static uint64_t reserve_bytes(const struct machine_memory *machine)
{
    return clamp_u64(excess(machine->total_bytes / 32, 4 * MIB), 4 * MIB, 4 * GIB);
}

/* Judged after each eighth of the budget from the device. Other programs refault too, hence both
 * signs. */
static void learn_from_losses(struct job_budget *budget, const struct budget_view *view)
{
    uint64_t read = excess(view->device_bytes, budget->mark.device_bytes);
    uint64_t unforeseen = excess(read, excess(view->missed_bytes, budget->mark.missed_bytes));
    uint64_t lost =
        min_u64(unforeseen, excess(view->refaulted_bytes, budget->mark.refaulted_bytes));

    if (read < budget->bytes / 8)
        return;
    if (lost > read / 8)
        budget->extra_reserve_bytes = min_u64(budget->extra_reserve_bytes + budget->bytes / 64,
                                              view->machine.available_bytes / 4);
    else
        budget->extra_reserve_bytes -= budget->extra_reserve_bytes / 128;
    budget->mark = *view;
}

uint64_t budget_follow(struct job_budget *budget, const struct budget_view *view)
{
    if (budget->bytes)
        learn_from_losses(budget, view);
    else
        budget->mark = *view;

    uint64_t fitting = excess(view->machine.available_bytes,
                              reserve_bytes(&view->machine) + budget->extra_reserve_bytes);
    uint64_t slack = fitting / 128;
    if (fitting <= budget->bytes + slack)
        budget->tight_ns = view->now_ns;
    if (!budget->bytes || fitting + slack < budget->bytes ||
        view->now_ns - budget->tight_ns >= CALM_NS) {
        budget->bytes = fitting;
        budget->tight_ns = view->now_ns;
    }
    budget->bytes = clamp_u64(round_down(budget->bytes, KIB), view->min_bytes, view->max_bytes);
    return budget->bytes;
}

uint64_t budget_overdraft(const struct machine_memory *machine, uint64_t loaded_bytes)
{
    return machine->free_bytes < reserve_bytes(machine) ? loaded_bytes : 0;
}
