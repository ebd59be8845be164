#include "file/writeback/flusher.h"

#include "cache/turn.h"
#include "file/writeback/sweep.h"
#include "util/error.h"

#define FIRST_BACKOFF_NS (100 * NS_PER_MS)
#define MAX_BACKOFF_NS (30 * NS_PER_S)

/* Early enough that the device can work off a full backlog before dirty.age. */
static uint64_t due_ns(const struct device *device)
{
    const struct limits *limits = &device->files->cache->limits;
    const struct writes *oldest = list_first(&device->dirty_files, struct writes, dirty_link);

    return oldest ? oldest->dirtied_ns + limits->dirty_age_ns - writeback_backlog_ns(limits)
                  : NEVER;
}

void flusher_rearm(struct files *files)
{
    uint64_t next_ns = files->resume_ns;

    list_for_each (struct device, device, &files->devices, link)
        next_ns = min_u64(next_ns, due_ns(device));
    list_for_each (struct writes, writes, &files->retrying, retry_link)
        next_ns = min_u64(next_ns, writes->retry_ns);
    if (next_ns == files->alarm_ns || files->flusher_awake || files->stopping)
        return;
    files->alarm_ns = next_ns;
    files->cache->system->alarm_set(files->alarm, next_ns);
}

static void back_off(struct writes *writes, uint64_t now_ns)
{
    writes->backoff_ns = clamp_u64(2 * writes->backoff_ns, FIRST_BACKOFF_NS, MAX_BACKOFF_NS);
    writes->retry_ns = now_ns + writes->backoff_ns;
}

void flusher_schedule_retry(struct writes *writes)
{
    struct files *files = writes->file->device->files;

    back_off(writes, files->cache->system->monotonic_ns());
    list_move_back(&files->retrying, &writes->retry_link);
    flusher_rearm(files);
}

void flusher_resume_soon(struct files *files)
{
    files->resume_ns =
        min_u64(files->resume_ns, files->cache->system->monotonic_ns() + TURN_PAUSE_NS);
    flusher_rearm(files);
}

/* Returns whether anything was due. */
static bool start_what_is_due(struct files *files)
{
    uint64_t now_ns = files->cache->system->monotonic_ns();
    bool found = files->resume_ns != NEVER;

    files->resume_ns = NEVER;
    list_for_each (struct writes, writes, &files->retrying, retry_link) {
        if (writes->retry_ns <= now_ns) {
            back_off(writes, now_ns);
            writeback_sweep_file(writes, SWEEP_ORDINARY);
            found = true;
        }
    }
    list_for_each (struct device, device, &files->devices, link) {
        for (; due_ns(device) <= now_ns; found = true)
            writeback_sweep_file(list_first(&device->dirty_files, struct writes, dirty_link),
                                 SWEEP_ORDINARY);
        writeback_pump(device);
    }
    return found;
}

static void *run(void *argument)
{
    struct files *files = argument;
    struct cache *cache = files->cache;

    for (;;) {
        cache->system->alarm_wait(files->alarm);
        cache_lock(cache);
        if (files->stopping)
            break;
        cache_count(cache, WRITEBACK_WAKEUPS, 1);
        /* Keeps the alarm still while the lists change, and has it set afresh afterwards. */
        files->flusher_awake = true;
        if (!start_what_is_due(files))
            cache_count(cache, WRITEBACK_IDLE_WAKEUPS, 1);
        files->flusher_awake = false;
        files->alarm_ns = 0;
        flusher_rearm(files);
        cache_unlock(cache);
    }
    cache_unlock(cache);
    return NULL;
}

int flusher_start(struct files *files)
{
    const struct system *system = files->cache->system;

    files->alarm_ns = files->resume_ns = NEVER;
    files->alarm = system->alarm_open();
    if (files->alarm < 0)
        return fail_errno(files->alarm, "cannot create the flusher's timer");
    int error = system->thread_start(&files->flusher, "vmio-flusher", run, files);
    if (!error)
        return 0;
    system->close(files->alarm);
    return fail_errno(error, "cannot start the flusher");
}

void flusher_stop(struct files *files)
{
    const struct system *system = files->cache->system;

    cache_lock(files->cache);
    files->stopping = true;
    system->alarm_set(files->alarm, 0);
    cache_unlock(files->cache);
    system->thread_join(files->flusher);
    system->close(files->alarm);
}
