/* Noticing that someone else has changed a file. */
#include <stdlib.h>

#include "file/mapped.h"
#include "file/pages.h"
#include "file/writeback/sweep.h"
#include "util/error.h"

#define KERNEL_TICK_NS (20 * NS_PER_MS) /* two of the longest */
#define COARSE_TICK_NS (2 * NS_PER_S)   /* FAT's */
#define MAX_SKEW_NS (10 * NS_PER_S)     /* between a server's clock and ours */

/* Linux sets a file's times before it moves the data, and a write may take this long. */
#define LONG_WRITE_NS NS_PER_S

static uint64_t ns_of(struct timespec time)
{
    return (uint64_t)time.tv_sec * NS_PER_S + (uint64_t)time.tv_nsec;
}

uint64_t stamp_of(const struct stat *st)
{
    return mix64(mix64(mix64((uint64_t)st->st_size) ^ ns_of(st->st_mtim)) ^ ns_of(st->st_ctim)) | 1;
}

static uint64_t distance_ns(struct timespec a, struct timespec b)
{
    return (uint64_t)llabs((int64_t)(ns_of(a) - ns_of(b)));
}

/*
 * Two changes within one tick of the source's clock look alike. The tick is surely over if the
 * change lies far enough back by our clock, or if we have known of it for that long.
 */
uint64_t trusted_stamp(struct file *file, const struct stat *st, struct timespec sampled_at)
{
    const struct filesystem_traits *traits = &file->device->traits;
    uint64_t tick_ns = traits->exact_times ? 0 : KERNEL_TICK_NS;
    uint64_t stamp = stamp_of(st);

    if (st->st_ctim.tv_nsec % (long)(10 * NS_PER_MS) == 0)
        tick_ns = COARSE_TICK_NS;
    if (stamp != file->seen_stamp) {
        file->seen_stamp = stamp;
        file->seen_ns = ns_of(cache_of(file)->system->wall_time());
    }
    /* A time far in the future comes from another clock, and says nothing about a race. */
    bool is_over =
        distance_ns(sampled_at, st->st_ctim) >= tick_ns + (traits->local ? 0 : MAX_SKEW_NS) ||
        ns_of(sampled_at) >= file->seen_ns + tick_ns;
    return is_over && !file->is_block_device ? stamp : 0;
}

int file_status(struct file *file, int fd, struct file_status *status)
{
    struct cache *cache = cache_of(file);

    cache_count(cache, IO_META_CALLS, 1);
    cache_unlock(cache);
    int error = cache->system->status(fd, status);
    cache_lock(cache);
    return error ? fail_errno(error, "cannot stat the backing file") : 0;
}

void file_begin_freeze(struct file *file)
{
    sleep_lock(cache_of(file), &file->changing);
    file->writeback_paused = true;
}

void file_freeze(struct file *file)
{
    file_begin_freeze(file);
    while (file->writes && !list_is_empty(&file->writes->in_flight))
        cache_sleep(cache_of(file), file, WAIT_WRITE);
}

void file_thaw(struct file *file)
{
    mapped_flush(file->device->files);
    file->writeback_paused = false;
    sleep_unlock(cache_of(file), &file->changing);
    writeback_pump(file->device);
    if (file->writes)
        writes_clean_up(file->writes);
}

/* The backing file wins, but for the pages that we have not written yet. */
void file_adopt(struct file *file, const struct stat *st, struct timespec sampled_at)
{
    struct writes *writes = file->writes;
    uint64_t unwritten_end = writes ? bitset_end(&writes->unwritten) * PAGE_BYTES : 0;

    if (writes)
        writes->has_rival |= stamp_of(st) != file->seen_stamp;
    file->stamp = trusted_stamp(file, st, sampled_at);
    file->disk_size = (uint64_t)st->st_size;
    file->resizes++;
    file->data_generation = 2 * file->device->files->data_generations++ + 1;
    store_release(&file->size, max_u64(file->disk_size, min_u64(unwritten_end, file_size(file))));
    pages_drop_rest(file, DROP_CLEAN);
    file->lacks_pins = file->pins.root != NULL;
    file->has_own_stamp = file->is_reported = false;
    /* The rest of a page that we wrote in part is outdated too, and can go once that is written. */
    file->is_suspect = unwritten_end && writes->partials;
    if (file->is_suspect)
        writeback_sweep_file(writes, SWEEP_ORDINARY);
    if (writes && !unwritten_end)
        writes->has_mtime = false;
}

/* Leaves file_adopt little to drop. To readers this is an eviction, so they may load more. */
static void drop_most(struct file *file)
{
    for (uint32_t before = UINT32_MAX;
         pages_are_many(file) && pages_count_clean(file) < before / 2;) {
        before = pages_count_clean(file);
        pages_drop_in_turns(file, ALL_PAGES, DROP_CLEAN);
    }
}

int file_refresh(struct file *file, int fd, enum refresh_reason reason)
{
    struct file_status status;

    /* While our own writes are changing the stamp, it cannot tell of anyone else's. */
    if (reason != REFRESH_EARLY_END && !writes_are_settled(file->writes))
        return 0;

    file_freeze(file);
    bool comparable = writes_are_settled(file->writes);
    struct timespec now = cache_of(file)->system->wall_time();
    int error = file_status(file, fd, &status);
    if (!error && ((comparable && stamp_of(&status.st) != file->stamp) ||
                   (uint64_t)status.st.st_size < file->disk_size)) {
        bool has_just_changed = stamp_of(&status.st) != file->seen_stamp &&
                                distance_ns(now, status.st.st_ctim) < LONG_WRITE_NS;
        drop_most(file);
        file_adopt(file, &status.st, now);
        if (reason == REFRESH_POLL && has_just_changed)
            file->stamp = 0;
    }
    file_thaw(file);
    return error;
}
