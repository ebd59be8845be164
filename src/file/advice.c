/* What users say about ranges of a file: advice, pins and holds. */
#include "cache/budget.h"
#include "cache/turn.h"
#include "file/files.h"
#include "file/mapped.h"
#include "file/read/tiered.h"
#include "file/write/dirty.h"
#include "file/writeback/sweep.h"
#include "util/error.h"
#include "util/units.h"

#define MAX_SCANNED_PAGES page_of(2048 * GIB)

static int assign(struct cache *cache, struct ranges *ranges, struct page_range range, bool member)
{
    int error = 0;

    while (!error && !ranges_assign(ranges, &cache->records, range, member))
        error = budget_wait(cache);
    return error;
}

static void apply_to_unwritten(struct file *file, struct page_range range)
{
    struct turn turn = {cache_of(file)};

    for (uint64_t number = range.first;
         file->writes && (number = bitset_next(&file->writes->unwritten, number)) < range.end;
         number++) {
        dirty_apply_rules(pages_find(file, number));
        turn_step(&turn);
    }
}

/* For nosync and held_back, which concern only unwritten pages. */
static int assign_rule(struct file *file, struct ranges *rule, struct page_range range, bool member)
{
    int error = 0;

    /* Sweeps go by the rule already. A page that one has passed must be deferred before it ends. */
    sleep_lock(cache_of(file), &file->deferring);
    /* The mount repeats a rule at every open, which must not cost a visit to every page. */
    if (!member || ranges_end_at(rule, range.first) < range.end) {
        error = assign(cache_of(file), rule, range, member);
        apply_to_unwritten(file, range);
        writeback_pump(file->device);
    }
    sleep_unlock(cache_of(file), &file->deferring);
    return error;
}

static int set_pattern(struct vmio_file *handle, struct page_range range, enum vmio_advice advice)
{
    int error = assign(handle->cache, &handle->sequential, range, advice == VMIO_SEQUENTIAL);

    if (!error)
        error = assign(handle->cache, &handle->random, range, advice == VMIO_RANDOM);
    if (!error)
        error = assign(handle->cache, &handle->noreuse, range, advice == VMIO_NOREUSE);
    return error;
}

static uint64_t pinnable_pages(const struct cache *cache)
{
    const struct limits *limits = &cache->limits;

    return excess(limits->frames, (uint64_t)limits->data_min_frames + cache->pinned_pages +
                                      cache->promised_pages + cache->records.frames +
                                      min_u64(cache->meta.frames, limits->meta_min_frames));
}

static int advise(struct vmio_file *handle, struct page_range range, enum vmio_advice advice)
{
    struct file *file = handle->file;

    switch (advice) {
    case VMIO_NORMAL:
    case VMIO_SEQUENTIAL:
    case VMIO_RANDOM:
    case VMIO_NOREUSE:
        return set_pattern(handle, range, advice);
    case VMIO_WILLNEED:
        /* More would push out the start of the range. It is a hint, so errors are silent. */
        range.end = min_u64(range.end, range.first + excess(pinnable_pages(handle->cache),
                                                            handle->cache->meta.frames));
        if (handle->readable)
            load_range(handle, range, false);
        return 0;
    case VMIO_DONTNEED:
        pages_drop_in_turns(file, range, DROP_UNPINNED);
        mapped_flush(file->device->files);
        return 0;
    case VMIO_NOSYNC:
    case VMIO_AUTOSYNC:
        return assign_rule(file, &file->nosync, range, advice == VMIO_NOSYNC);
    }
    return fail(-EINVAL, "unknown advice %d", (int)advice);
}

int handle_advise(struct vmio_file *handle, struct page_range range, enum vmio_advice advice)
{
    cache_lock(handle->cache);
    int error = advise(handle, range, advice);
    cache_unlock(handle->cache);
    return error;
}

/* Beforehand, or the first requests would not be started as those of a load. */
static int connect_for_load(struct vmio_file *handle, struct page_range range)
{
    range.end = min_u64(range.end, pages_for(file_size(handle->file)));
    for (struct turn turn = {handle->cache};
         !handle->backing && range.first < range.end &&
         (pages_find(handle->file, range.first) || tiered_holds(handle, range.first));
         range.first++)
        turn_step(&turn);
    return range.first < range.end ? handle_connect(handle, CHANGE_REFUSED) : 0;
}

int handle_load(struct vmio_file *handle, struct page_range range)
{
    cache_lock(handle->cache);
    int error = connect_for_load(handle, range) ?: load_range(handle, range, true);
    cache_unlock(handle->cache);
    return error;
}

int handle_evict(struct vmio_file *handle)
{
    struct stat identity = handle_identity(handle);
    int error = files_write_inode(handle->file->device->files, &identity);

    return error ?: handle_advise(handle, ALL_PAGES, VMIO_DONTNEED);
}

static unsigned by_rule_in_force(const struct file *file)
{
    return file->by_rule & ((file->pins.root ? PINNED_BY_RULE | ENDS_BY_RULE : 0U) |
                            (file->nosync.root ? NOSYNC_BY_RULE : 0U));
}

unsigned handle_by_rule(struct vmio_file *handle)
{
    cache_lock(handle->cache);
    unsigned settings = by_rule_in_force(handle->file);
    cache_unlock(handle->cache);
    return settings;
}

void handle_change_by_rule(struct vmio_file *handle, unsigned removed, unsigned added)
{
    cache_lock(handle->cache);
    handle->file->by_rule = (uint8_t)((by_rule_in_force(handle->file) & ~removed) | added);
    cache_unlock(handle->cache);
}

int handle_hold_back(struct vmio_file *handle, struct page_range range, bool held_back)
{
    cache_lock(handle->cache);
    int error = assign_rule(handle->file, &handle->file->held_back, range, held_back);
    cache_unlock(handle->cache);
    return error;
}

/* ---- Pins ---- */

static void count_pinned(struct page *page, void *count)
{
    *(uint64_t *)count += page_is(page, PAGE_PINNED);
}

/* *pages receives how many more it would pin. */
static int check_pin_fits(struct file *file, struct page_range range, uint32_t *pages)
{
    struct files *files = file->device->files;
    char needed[UNIT_TEXT_BYTES];
    char left[UNIT_TEXT_BYTES];
    uint64_t pinned = 0;

    pages_walk(file, range, count_pinned, &pinned);
    uint64_t wanted = excess(min_u64(range.end, pages_for(file_size(file))), range.first + pinned);
    /* The files that are ending may have had pins. */
    while (wanted > pinnable_pages(files->cache) && files->emptyings)
        cache_sleep(files->cache, &files->emptyings, WAIT_MEMORY);
    uint64_t room = pinnable_pages(files->cache);
    *pages = (uint32_t)wanted;
    if (wanted <= room)
        return 0;
    return fail(-ENOMEM, "cannot pin %s: the budget has room for %s more",
                format_rough_size(wanted * PAGE_BYTES, needed),
                format_rough_size(room * PAGE_BYTES, left));
}

static void lock_pins_if(struct cache *cache, bool is_needed)
{
    if (!is_needed)
        return;
    sleep_lock(cache, &cache->resizing);
    budget_lock_pins(cache);
    sleep_unlock(cache, &cache->resizing);
}

/* A file's pins are changed by one thread at a time. Sleeps. */
static void begin_pinning(struct file *file, struct pinning *pinning)
{
    while (file->pinning)
        cache_sleep(cache_of(file), &file->pinning, WAIT_LOCK);
    *pinning = (struct pinning){0};
    file->pinning = pinning;
}

static void end_pinning(struct file *file)
{
    file->pinning = NULL;
    cache_wake(cache_of(file), &file->pinning);
}

/* The range joins the pins only once all of it is in, so a failure leaves them as they were. */
static int load_and_keep(struct vmio_file *handle, struct ranges *pins, struct page_range range)
{
    struct cache *cache = handle->cache;
    struct file *file = handle->file;
    uint32_t pages;
    int error = check_pin_fits(file, range, &pages);
    if (error)
        return error;

    cache->promised_pages += pages;
    *file->pinning = (struct pinning){range, pages};
    pages_apply_rules(file, range);
    error = load_range(handle, range, true) ?: assign(cache, pins, range, true);
    cache->promised_pages -= file->pinning->promised_pages;
    *file->pinning = (struct pinning){0};
    if (error)
        pages_apply_rules(file, range);
    return error;
}

static int pin(struct vmio_file *handle, struct ranges *pins, struct page_range range)
{
    struct pinning pinning;

    begin_pinning(handle->file, &pinning);
    int error = load_and_keep(handle, pins, range);
    end_pinning(handle->file);
    lock_pins_if(handle->cache, !handle->cache->is_locked);
    return error;
}

int handle_wire(struct vmio_file *handle, struct page_range range)
{
    return pin(handle, &handle->file->wired, range);
}

int handle_pin(struct vmio_file *handle, struct page_range range)
{
    cache_lock(handle->cache);
    int error = connect_for_load(handle, range) ?: pin(handle, &handle->file->pins, range);
    cache_unlock(handle->cache);
    return error;
}

bool handle_is_pinned(struct vmio_file *handle, struct page_range range)
{
    cache_lock(handle->cache);
    bool is_pinned = ranges_end_at(&handle->file->pins, range.first) >= range.end;
    cache_unlock(handle->cache);
    return is_pinned;
}

bool handle_has_pin(struct vmio_file *handle, struct page_range range)
{
    cache_lock(handle->cache);
    bool has_pin = ranges_next(&handle->file->pins, range.first).first < range.end;
    cache_unlock(handle->cache);
    return has_pin;
}

int handle_unpin(struct vmio_file *handle, struct page_range range)
{
    struct file *file = handle->file;
    struct pinning pinning;

    cache_lock(handle->cache);
    begin_pinning(file, &pinning);
    int error = assign(handle->cache, &file->pins, range, false);
    pages_apply_rules(file, range);
    end_pinning(file);
    lock_pins_if(handle->cache, handle->cache->pinned_pages == 0);
    cache_unlock(handle->cache);
    return error;
}

static unsigned char public_state(const struct page *page)
{
    if (!page || page_is(page, PAGE_READING))
        return 0;
    return VMIO_PAGE_RESIDENT | (page_is(page, PAGE_UNWRITTEN) ? VMIO_PAGE_DIRTY : 0) |
           (page_is(page, PAGE_PINNED) ? VMIO_PAGE_PINNED : 0) |
           (mapped_is(page, MAPPED_HUGE) ? VMIO_PAGE_HUGE : 0);
}

static void note_lowest(struct page *page, void *lowest)
{
    *(uint64_t *)lowest = min_u64(*(uint64_t *)lowest, page_number(page));
}

uint64_t handle_next_resident(struct vmio_file *handle, uint64_t first)
{
    struct file *file = handle->file;
    uint64_t lowest = END_OF_PAGES;

    cache_lock(handle->cache);
    /* A search costs a look at each of its pages, which pays only where they are few and far apart.
     */
    if (pages_for(file_size(file)) <= MAX_SCANNED_PAGES)
        lowest = first;
    else
        pages_walk(file, (struct page_range){first, END_OF_PAGES}, note_lowest, &lowest);
    cache_unlock(handle->cache);
    return lowest;
}

size_t handle_residency(struct vmio_file *handle, uint64_t first, size_t count,
                        unsigned char *states)
{
    size_t resident = 0;

    for (size_t i = 0; i < count; i++) {
        cache_lock(handle->cache);
        unsigned char state = public_state(pages_find(handle->file, first + i));
        cache_unlock(handle->cache);
        states[i] = state; /* the caller's memory may fault */
        resident += state != 0;
    }
    return resident;
}
