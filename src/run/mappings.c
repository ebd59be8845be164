#include "run/mappings.h"

#include <pthread.h>
#include <signal.h>
#include <string.h>

#include "run/attach.h"
#include "run/page_tables.h"
#include "run/scanner.h"

#define MAX_MAPPINGS 16384

/* Sorted by address. version is odd during a change, so that a search can go without the lock. */
static struct {
    pthread_mutex_t lock;
    _Atomic uint64_t version;
    _Atomic size_t count;
    _Atomic bool has_missed_change;
    struct mapping list[MAX_MAPPINGS];
} table;

static size_t index_after(uintptr_t address)
{
    size_t low = 0;

    for (size_t high = load_relaxed(&table.count); low < high;) {
        size_t middle = (low + high) / 2;
        if (__atomic_load_n(&table.list[middle].end, __ATOMIC_RELAXED) <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct mapping *mapping_after(uintptr_t address)
{
    size_t index = index_after(address);

    return index < load_relaxed(&table.count) ? &table.list[index] : NULL;
}

struct mapping *mapping_next(struct mapping *mapping)
{
    return mapping + 1 < table.list + table.count ? mapping + 1 : NULL;
}

bool mappings_exist(void)
{
    return table.count;
}

void mappings_lock(void)
{
    pthread_mutex_lock(&table.lock);
}

void mappings_unlock(void)
{
    pthread_mutex_unlock(&table.lock);
}

/* Allocators call munmap all the time, and with locks of their own. */
static bool may_overlap(uintptr_t start, uintptr_t end)
{
    uint64_t version = load_acquire(&table.version);
    const struct mapping *mapping = mapping_after(start);
    bool overlaps = mapping && __atomic_load_n(&mapping->start, __ATOMIC_RELAXED) < end;

    atomic_thread_fence(memory_order_acquire);
    return overlaps || version % 2 || version != load_relaxed(&table.version);
}

/* Signals are blocked meanwhile, since a handler may map or exit. */
static bool enter(sigset_t *blocked)
{
    sigset_t all;

    if (!is_attached_process()) {
        table.has_missed_change = true; /* as in a fork handler that runs before ours */
        return false;
    }
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, blocked);
    mappings_lock();
    return true;
}

static void leave(const sigset_t *blocked)
{
    mappings_unlock();
    pthread_sigmask(SIG_SETMASK, blocked, NULL);
}

/* Replaces so many mappings at an index by others. */
static void splice_table(size_t index, size_t removed, const struct mapping *added, size_t count)
{
    table.version++;
    atomic_thread_fence(memory_order_release);
    memmove(&table.list[index + count], &table.list[index + removed],
            (table.count - index - removed) * sizeof *added);
    memcpy(&table.list[index], added, count * sizeof *added);
    table.count += count - removed;
    table.version++;
}

static void remove_range(uintptr_t start, uintptr_t end)
{
    size_t first = index_after(start);
    size_t stop = first;
    struct mapping rests[2];
    size_t count = 0;

    while (stop < table.count && table.list[stop].start < end)
        stop++;
    if (stop == first)
        return;
    if (table.list[first].start < start) {
        rests[count] = table.list[first];
        rests[count++].end = start;
    }
    if (table.list[stop - 1].end > end && (count == 0 || table.count < MAX_MAPPINGS)) {
        rests[count] = table.list[stop - 1];
        rests[count].offset += end - rests[count].start;
        rests[count++].start = end;
    }
    splice_table(first, stop - first, rests, count);
}

bool mappings_add(const struct mapping *mapping)
{
    sigset_t blocked;

    if (!enter(&blocked))
        return false;
    remove_range(mapping->start, mapping->end);
    bool is_added = table.count < MAX_MAPPINGS && page_tables_begin(mapping->start, mapping->end);
    if (is_added) {
        size_t index = index_after(mapping->start);
        splice_table(index, 0, mapping, 1);
        follow_mapping_advice(&table.list[index]);
    }
    leave(&blocked);
    return is_added;
}

void mappings_forget(uintptr_t start, uintptr_t end)
{
    sigset_t blocked;

    if (!may_overlap(start, end) || !enter(&blocked))
        return;
    bool needs_look = false;
    for_each_overlap (mapping, start, end)
        needs_look |= !report_without_look(mapping, max_u64(start, mapping->start),
                                           min_u64(end, mapping->end));
    if (needs_look) {
        mappings_unlock();
        scanner_take_last_look(start, end);
        mappings_lock();
    }
    remove_range(start, end);
    leave(&blocked);
}

void mappings_make_writable(uintptr_t start, uintptr_t end)
{
    sigset_t blocked;

    if (!may_overlap(start, end) || !enter(&blocked))
        return;
    for_each_overlap (mapping, start, end)
        mapping->flags |= mapping->is_shared ? USE_WRITABLE : USE_PRIVATE;
    leave(&blocked);
}

void mappings_note_advice(uintptr_t start, uintptr_t end, enum advice advice)
{
    sigset_t blocked;

    if (!may_overlap(start, end) || !enter(&blocked))
        return;
    for_each_overlap (mapping, start, end) {
        mapping->has_own_advice = advice != ADVICE_NORMAL;
        mapping->advice = (uint8_t)advice;
    }
    leave(&blocked);
}

void mappings_note_emptied(uintptr_t start, uintptr_t end)
{
    sigset_t blocked;

    if (!may_overlap(start, end) || !enter(&blocked))
        return;
    for_each_overlap (mapping, start, end)
        page_tables_begin(max_u64(start, mapping->start), min_u64(end, mapping->end));
    leave(&blocked);
}

bool mappings_find(uintptr_t address, struct mapping *copy)
{
    sigset_t blocked;

    if (!may_overlap(address, address + 1) || !enter(&blocked))
        return false;
    const struct mapping *mapping = mapping_after(address);
    bool is_found = mapping && mapping->start <= address;
    if (is_found)
        *copy = *mapping;
    leave(&blocked);
    return is_found;
}

void mappings_fit_limits(void)
{
    sigset_t blocked;

    if (!enter(&blocked))
        return;
    page_tables_fit_limits();
    leave(&blocked);
}

void mappings_end(void)
{
    sigset_t blocked;

    if (!enter(&blocked))
        return;
    remove_range(0, UINTPTR_MAX);
    page_tables_free();
    leave(&blocked);
}

/*
 * The lock is not taken before a fork, where it could deadlock with an allocator's. So another
 * thread may have been in mid-change, and then the child goes without its mappings.
 */
void mappings_inherit(void)
{
    table.lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    if (table.version % 2 || table.has_missed_change)
        table.count = 0;
    table.version = 0;
    table.has_missed_change = false;
}
