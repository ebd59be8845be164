/* The threads that serve faults. One is always free, so a fault never waits for another's I/O. */
#include <sys/mman.h>
#include <unistd.h>

#include "cache/budget.h"
#include "file/write/dirty.h"
#include "file/writeback/sweep.h"
#include "io/userfault.h"
#include "map/mapping.h"

/* Fewer used pages before a fault are as likely to be chance. */
#define MIN_RUN_PAGES 8

/* A fault wakes every thread that reads the descriptor, so the other idle handlers wait apart. */
#define MAX_LISTENERS 4

/* ---- Loads ---- */

/* It needs no state, so it also follows threads that share one pass between them. */
static uint64_t run_before(const struct mapping *mapping, uint64_t number, uint64_t limit)
{
    uint64_t run = 0;

    while (run < min_u64(limit, number) &&
           is_used(pages_find(mapping->handle->file, number - run - 1)))
        run++;
    return run;
}

static bool is_resident(const struct file *file, struct page_range range)
{
    for (uint64_t number = range.first; number < range.end; number++) {
        const struct page *page = pages_find(file, number);
        if (!page || !page_is(page, PAGE_READABLE) || page_is(page, PAGE_MARKED))
            return false;
    }
    return true;
}

struct fill_plan {
    struct page_range now, ahead;
    bool is_stream; /* stream.c reads ahead, and the loads must not */
};

static struct fill_plan plan_fill(const struct mapping *mapping, uint64_t number)
{
    const struct vmio_file *handle = mapping->handle;
    struct page_range chunk = chunk_of(mapping, number);
    uint64_t most = fill_max_pages(mapping);
    uint64_t run =
        ranges_contain(&handle->sequential, number) ? most : run_before(mapping, number, most);

    if (run < MIN_RUN_PAGES || ranges_contain(&handle->random, number))
        return (struct fill_plan){
            is_resident(handle->file, chunk) ? chunk : (struct page_range){number, number + 1}};

    struct fill_plan plan = {{number, min_u64(number + run, chunk.end)}};
    plan.is_stream = run == CHUNK_PAGES && stream_is_possible(mapping, chunk);
    /* Only a reader that has come to a gap is at the head of its stream. */
    if (run == CHUNK_PAGES && !is_mapped_in(mapping, pages_find(handle->file, plan.now.end - 1)))
        plan.ahead = (struct page_range){chunk.end, chunk.end + fill_ahead_pages(mapping)};
    return plan;
}

/* ---- Stores ---- */

/* Returns -EAGAIN after a wait. A failed file takes stores while there is memory, as it must. */
static int admit_store(struct mapping *mapping, uint64_t number)
{
    struct file *file = mapping->handle->file;
    struct cache *cache = cache_of(file);
    struct writes *writes = file->writes;

    if (file->changing) {
        cache_sleep(cache, &file->changing, WAIT_LOCK);
        return -EAGAIN;
    }
    if (!bitset_reserve(&writes->unwritten, &cache->records))
        return budget_wait(cache) ?: -EAGAIN;

    struct page *page = pages_find(file, number);
    if (!is_mapped_in(mapping, page))
        return -EAGAIN;
    if (!page_is(page, PAGE_UNWRITTEN) && !dirty_is_deferred(file, number) &&
        !writes_error(writes) && !writeback_has_room(writes))
        return writeback_throttle(writes) ?: -EAGAIN;

    dirty_mark(page);
    policy_touch(&cache->policy, &page->policy);
    writes_touch(writes);
    return mapped_open(page);
}

/* ---- One fault ---- */

static void wake_range(const struct mapping *mapping, struct page_range range)
{
    struct files *files = mapping->maps->files;

    range = intersect(range, mapping->pages);
    if (bytes_of(range) == 0)
        return;
    cache_unlock(files->cache);
    userfault_wake(files->userfault, address_of(mapping, range.first), bytes_of(range));
    cache_lock(files->cache);
}

/* Like a kernel mapping, it answers what it cannot serve with SIGBUS. */
static void refuse(struct mapping *mapping, uint64_t number)
{
    struct file *file = mapping->handle->file;

    unmap_range(mapping, (struct page_range){number, number + 1});
    cache_count(cache_of(file), MAPPING_ERRORS, 1);
    space_bar(mapping, (struct page_range){number, number < pages_for(file_size(file))
                                                       ? number + 1
                                                       : mapping->pages.end});
}

static void serve(struct mapping *mapping, uint64_t number, bool is_store)
{
    struct file *file = mapping->handle->file;
    struct fill_plan plan = plan_fill(mapping, number);
    struct page_range own = {number, number + 1};
    int error = 0;

    mapped_flush(mapping->maps->files);
    if (plan.is_stream)
        stream_advance(mapping, chunk_of(mapping, number));
    /* An error in its neighbours is none of this page's. */
    if (!is_mapped_in(mapping, pages_find(file, number)) &&
        fill_range(mapping, plan.now, !plan.is_stream))
        plan = (struct fill_plan){own};
    do {
        if (!is_mapped_in(mapping, pages_find(file, number))) {
            error = fill_range(mapping, own, false);
            if (!error && number >= pages_for(file_size(file)))
                error = -ENXIO;
        }
        if ((!error || error == -EAGAIN) && is_store)
            error = admit_store(mapping, number);
    } while (error == -EAGAIN);
    if (error)
        refuse(mapping, number);
    if (is_store)
        writeback_pump(file->device);
    wake_range(mapping, plan.now);

    for (uint64_t first = plan.ahead.first;
         !error && first < plan.ahead.end && !mapping->is_changing; first += CHUNK_PAGES) {
        struct page_range chunk = {first, first + CHUNK_PAGES};
        if (plan.is_stream && !is_resident(file, chunk))
            break;
        error = fill_range(mapping, chunk, !plan.is_stream);
        wake_range(mapping, chunk);
    }
}

static void handle_fault(struct maps *maps, const struct fault *fault)
{
    struct mapping *mapping = mapping_between(maps, fault->page, fault->page + PAGE_BYTES);

    cache_count(maps->files->cache, MAPPING_FAULTS, 1);
    if (!mapping) {
        userfault_wake(maps->files->userfault, fault->page, PAGE_BYTES);
        return;
    }
    mapping->users++;
    serve(mapping, number_at(mapping, fault->page), fault->is_store && mapping->writable);
    mapping_put(mapping);
}

/* ---- The threads ---- */

static void *handle_faults(void *argument);

static int add_handler(struct maps *maps)
{
    int error = maps->files->cache->system->thread_start(&maps->handlers[maps->handler_count],
                                                         "vmio-fault", handle_faults, maps);

    maps->handler_count += !error;
    maps->idle_handlers += !error;
    return error;
}

static bool is_doorbell(const struct maps *maps, const char *page)
{
    return (uintptr_t)page - (uintptr_t)maps->doorbell < MAX_FAULT_HANDLERS * PAGE_BYTES;
}

static int await_fault(struct maps *maps, struct fault *fault)
{
    TEMP_FAILURE_RETRY(sem_wait(&maps->listeners));
    int error = userfault_read(maps->files->userfault, fault);
    sem_post(&maps->listeners);
    return error;
}

static void *handle_faults(void *argument)
{
    static const char zeros[PAGE_BYTES];
    struct maps *maps = argument;
    struct files *files = maps->files;
    struct fault fault;

    while (await_fault(maps, &fault) == 0) {
        if (is_doorbell(maps, fault.page)) {
            /* A signal can make one touch fault twice, and only one of those fills the page. */
            int error = userfault_fill(files->userfault, fault.page, zeros, PAGE_BYTES, false);
            userfault_wake(files->userfault, fault.page, PAGE_BYTES);
            if (!error)
                break;
            continue;
        }
        cache_lock(files->cache);
        if (--maps->idle_handlers == 0 && maps->handler_count < MAX_FAULT_HANDLERS &&
            !maps->stopping)
            add_handler(maps);
        handle_fault(maps, &fault);
        maps->idle_handlers++;
        cache_unlock(files->cache);
    }
    return NULL;
}

int handlers_start(struct maps *maps)
{
    size_t len = MAX_FAULT_HANDLERS * PAGE_BYTES;

    sem_init(&maps->listeners, 0, MAX_LISTENERS);
    /* Only a fault ends a blocking read. The doorbell is closed until then, or mlockall rings it.
     */
    maps->doorbell = mmap(NULL, len, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (maps->doorbell == MAP_FAILED)
        return -errno;
    madvise(maps->doorbell, len, MADV_DONTDUMP);
    int error =
        userfault_register(maps->files->userfault, maps->doorbell, len, false) ?: add_handler(maps);
    if (error)
        munmap(maps->doorbell, len);
    return error;
}

void handlers_stop(struct maps *maps)
{
    struct cache *cache = maps->files->cache;

    cache_lock(cache);
    maps->stopping = true;
    cache_unlock(cache);
    mprotect(maps->doorbell, MAX_FAULT_HANDLERS * PAGE_BYTES, PROT_READ);
    for (unsigned i = 0; i < maps->handler_count; i++)
        (void)*(volatile char *)(maps->doorbell + i * PAGE_BYTES);
    for (unsigned i = 0; i < maps->handler_count; i++)
        cache->system->thread_join(maps->handlers[i]);
    munmap(maps->doorbell, MAX_FAULT_HANDLERS * PAGE_BYTES);
}
