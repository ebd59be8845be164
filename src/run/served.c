/* The addresses that we serve. Changes need the lock; is_served reads without it. */
#include <fcntl.h>

#include "run/preload.h"
#include "util/error.h"

#define MAX_RANGES 1024

struct range {
    char *_Atomic start, *_Atomic end; /* end is NULL in a free slot */
    char *shadow;
    int watch;
    bool is_stale; /* its file has changed, but it could not be handed back yet */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct range ranges[MAX_RANGES];
static _Atomic size_t range_count; /* slots that have ever been used */
/* A split moves addresses to a slot that a reader may have passed. */
static _Atomic uint64_t splits;

static char *end_of(const void *start, size_t len)
{
    return (char *)start +
           min_u64(round_up(min_u64(len, INT64_MAX), PAGE_BYTES), UINTPTR_MAX - (uintptr_t)start);
}

static bool overlaps(const struct range *range, const char *start, const char *end)
{
    return start < range->end && range->start < end;
}

bool is_served(const void *start, size_t len)
{
    uint64_t splits_before;

    do {
        splits_before = splits;
        for (size_t i = 0; len && i < range_count; i++)
            if (overlaps(&ranges[i], start, end_of(start, len)))
                return true;
    } while (splits != splits_before);
    return false;
}

static struct range *free_slot(void)
{
    for (size_t i = 0; i < range_count; i++)
        if (!ranges[i].end)
            return &ranges[i];
    return range_count < MAX_RANGES ? &ranges[range_count++] : NULL;
}

static char *shadow_of(const struct range *range, const char *address)
{
    return range->shadow + (address - range->start);
}

static void occupy(struct range *slot, char *start, char *end, char *shadow, int watch)
{
    slot->is_stale = false;
    slot->shadow = shadow;
    slot->watch = watch;
    slot->start = start;
    slot->end = end;
}

/* ---- Serving ---- */

static void unwatch_if_unused(int watch)
{
    for (size_t i = 0; i < range_count; i++)
        if (ranges[i].end && ranges[i].watch == watch)
            return;
    service_unwatch(watch);
}

static int map_handle(struct served_request *request, struct vmio_file *handle)
{
    struct map_request wanted = {(uint64_t)request->offset, request->len, false, request->address,
                                 true};
    struct range *slot = free_slot();
    void *address;
    if (!slot)
        return fail(-ENOMEM, "%d mappings are being served already", MAX_RANGES);

    int watch = service_watch(handle);
    if (watch < 0)
        return watch;
    /* It may have changed between the open and the watch. */
    int error =
        handle_revalidate(handle) ?: map_create(&run_engine->maps, handle, &wanted, &address);
    if (error) {
        unwatch_if_unused(watch);
        return error;
    }
    request->address = address;
    occupy(slot, address, end_of(address, request->len), request->shadow, watch);
    return 0;
}

static int open_and_map(void *argument)
{
    struct served_request *request = argument;
    struct open_request wanted = {AT_FDCWD, request->path, O_RDONLY, 0, NO_USER};
    struct vmio_file *handle;
    int error = handle_open(&run_engine->files, &wanted, &handle);

    if (!error) {
        error = map_handle(request, handle);
        maps_close_handle(&run_engine->maps, handle, false);
    }
    if (error)
        report_refusal(last_error());
    return error;
}

char *serve(struct served_request *request)
{
    pthread_mutex_lock(&lock);
    int error = service_call(open_and_map, request);
    pthread_mutex_unlock(&lock);
    if (error)
        return NULL;
    report_served();
    return request->address;
}

/* ---- Letting go ---- */

struct release {
    char *start, *end;
    enum release_cause cause;
};

static int move_shadow(const struct range *range, char *start, size_t len)
{
    void *moved =
        kernel_mremap(shadow_of(range, start), len, len, MREMAP_MAYMOVE | MREMAP_FIXED, start);

    return moved == MAP_FAILED ? -ENOMEM : 0;
}

struct replacement {
    const struct range *range;
    const struct release *release;
};

/* mremap fails near the limit on areas. A munmap that makes no hole works even there. */
static bool is_sure_to_go(const struct range *range, const struct release *release, const char *end)
{
    return release->cause == RELEASE_TO_UNMAP && end <= release->end &&
           (release->start <= range->start || range->end <= release->end);
}

/* The shadow goes into place even if the range is given up, since the program's call may fail. */
static int replace_part(char *start, size_t len, void *context)
{
    const struct replacement *replacement = context;
    int error = move_shadow(replacement->range, start, len);

    if (error && is_sure_to_go(replacement->range, replacement->release, start + len)) {
        kernel_munmap(shadow_of(replacement->range, start), len);
        return 0;
    }
    /* Here, because a program that sees the move and exits must wait for the cache's lock. */
    if (!error && replacement->release->cause == RELEASE_TO_KERNEL)
        report_handed_back();
    return error;
}

static int remove_from_engine(const struct range *range, const struct release *release, char *start,
                              const char *end)
{
    size_t len = (size_t)(end - start);
    /* A small file may be mapped again soon. Moving a large one out would take seconds. */
    bool keeps_pages =
        release->cause != RELEASE_TO_KERNEL && len <= engine_get(run_engine, MEMORY_BUDGET) / 4;
    struct replacement replacement = {range, release};
    struct mapped_part part;

    if (maps_find(&run_engine->maps, start, len, &part))
        handle_unpin(part.handle, pages_of_bytes(part.offset, part.len));
    return maps_remove(&run_engine->maps, start, len,
                       (struct removal){!keeps_pages, replace_part, &replacement});
}

static int release_part(struct range *range, const struct release *release)
{
    char *start = release->start > range->start ? release->start : range->start;
    struct range *rest = release->end < range->end ? free_slot() : NULL;

    report_counters();
    if (rest && remove_from_engine(range, release, start, release->end) == 0) {
        occupy(rest, release->end, range->end, shadow_of(range, release->end), range->watch);
        rest->is_stale = range->is_stale;
        splits++;
    } else {
        /* A rest takes a slot, memory and more areas. Without them, it goes back too. */
        int error = remove_from_engine(range, release, start, range->end);
        if (error)
            return error;
    }
    range->end = start > range->start ? start : NULL;
    unwatch_if_unused(range->watch);
    return 0;
}

static int release_all(void *argument)
{
    const struct release *release = argument;
    int error = 0;

    for (size_t i = 0; !error && i < range_count; i++)
        if (overlaps(&ranges[i], release->start, release->end))
            error = release_part(&ranges[i], release);
    return error;
}

int release_served(const void *start, size_t len, enum release_cause cause)
{
    /* The kernel will refuse an unaligned address. */
    if (!is_served(start, len) || (uintptr_t)start % PAGE_BYTES)
        return 0;
    pthread_mutex_lock(&lock);
    int error =
        service_call(release_all, &(struct release){(char *)start, end_of(start, len), cause});
    pthread_mutex_unlock(&lock);
    return error;
}

bool hand_back_changed(bool (*has_changed)(const struct vmio_file *handle, int watch,
                                           void *context),
                       void *context)
{
    struct mapped_part part;
    bool is_done = true;

    pthread_mutex_lock(&lock);
    for (struct range *range = ranges; range < ranges + range_count; range++) {
        if (!range->end || !maps_find(&run_engine->maps, range->start, 1, &part))
            continue;
        range->is_stale = range->is_stale || has_changed(part.handle, range->watch, context);
        if (range->is_stale &&
            release_part(range, &(struct release){range->start, range->end, RELEASE_TO_KERNEL}))
            is_done = false;
    }
    pthread_mutex_unlock(&lock);
    return is_done;
}

/* ---- Calls on served addresses ---- */

struct served_call {
    struct release range;
    int (*task)(const struct mapped_part *, char *shadow, void *context);
    void *context;
    bool was_made;
};

static int call_or_release(void *argument)
{
    struct served_call *call = argument;
    char *start = call->range.start;
    struct mapped_part part;

    for (const struct range *range = ranges; range < ranges + range_count; range++) {
        call->was_made =
            range->end && range->start <= start && call->range.end <= range->end &&
            maps_find(&run_engine->maps, start, (size_t)(call->range.end - start), &part);
        if (call->was_made)
            return call->task(&part, shadow_of(range, start), call->context);
    }
    return release_all(&call->range);
}

bool with_served(const void *start, size_t len,
                 int (*task)(const struct mapped_part *, char *shadow, void *context),
                 void *context, int *result)
{
    struct served_call call = {
        {(char *)start, end_of(start, len), RELEASE_TO_KERNEL}, task, context};

    if (!is_served(start, len) || (uintptr_t)start % PAGE_BYTES)
        return false;
    pthread_mutex_lock(&lock);
    *result = service_call(call_or_release, &call);
    pthread_mutex_unlock(&lock);
    return call.was_made || *result;
}

int hand_back_unless_whole(const void *start, size_t len)
{
    bool is_whole = false;

    for (size_t i = 0; i < range_count; i++)
        is_whole |= ranges[i].start == start && ranges[i].end == end_of(start, len);
    return is_whole ? 0 : hand_back(start, len);
}

/* ---- fork ---- */

static void before_fork(void)
{
    pthread_mutex_lock(&lock);
}

static void after_fork_in_parent(void)
{
    pthread_mutex_unlock(&lock);
}

static void after_fork_in_child(void)
{
    for (struct range *range = ranges; range < ranges + range_count; range++) {
        if (range->end) /* it fails after MADV_DONTFORK, as it should */
            move_shadow(range, range->start, (size_t)(range->end - range->start));
        range->end = NULL;
    }
    service_forget_in_child();
    report_forget_in_child();
    pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void watch_for_forks(void)
{
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}
