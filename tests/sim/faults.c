#include "faults.h"

#include "cache/heap.h"
#include "scheduler.h"

struct faults faults;

bool fault_strikes(enum fault_kind kind)
{
    if (!(faults.kinds & kind))
        return false;
    bool strikes = ++faults.chances == faults.nth || (faults.one_in && !sim_random(faults.one_in));
    faults.struck += strikes;
    if (strikes)
        sim_log("  a fault of kind %d", kind);
    return strikes;
}

/* The linker puts these around the engine's allocations. The simulation's own use calloc. */
void *__real_malloc(size_t size);
void *__wrap_malloc(size_t size);
void *__real_heap_alloc(struct heap *heap, size_t size);
void *__wrap_heap_alloc(struct heap *heap, size_t size);

void *__wrap_malloc(size_t size)
{
    return fault_strikes(FAULT_MEMORY) ? NULL : __real_malloc(size);
}

void *__wrap_heap_alloc(struct heap *heap, size_t size)
{
    return fault_strikes(FAULT_MEMORY) ? NULL : __real_heap_alloc(heap, size);
}
