/*
 * memory=auto for a job. Its pages are the kernel's cache, and so count as available: the budget is
 * what is available, less a reserve. A budget that is a little too small costs that little, but one
 * that is too large lets the kernel evict, and a loop then loses everything. So the reserve grows
 * when kept pages turn out to be gone. Logic alone.
 */
#pragma once

#include "util/machine.h"

struct budget_view {
    struct machine_memory machine;
    uint64_t now_ns;
    uint64_t min_bytes, max_bytes;
    /* Ever. */
    uint64_t missed_bytes, device_bytes, refaulted_bytes;
};

struct job_budget {
    uint64_t bytes;
    uint64_t extra_reserve_bytes;
    uint64_t tight_ns;       /* when there was last no room to grow */
    struct budget_view mark; /* when the reserve was last judged */
};

/* It stays as it is while the view changes little. */
uint64_t budget_follow(struct job_budget *budget, const struct budget_view *view);

/*
 * While the job's cached pages are still being looked for, its room may in truth be full of them.
 * The kernel would then make room with the oldest, which a loop needs next, and so on through all.
 * Returns how much of what was just loaded has to go, for the kernel not to begin that.
 */
uint64_t budget_overdraft(const struct machine_memory *machine, uint64_t loaded_bytes);
