/* Making, finding and removing mappings. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "cache/budget.h"
#include "file/write/dirty.h"
#include "file/writeback/sweep.h"
#include "io/userfault.h"
#include "map/mapping.h"
#include "util/error.h"

#define MAX_HUGE_CHUNKS 16384 /* a quarter of the VMAs that a process may have */

void maps_init(struct maps *maps, struct files *files)
{
    maps->files = files;
    list_init(&maps->huge_fills);
}

static int start(struct maps *maps)
{
    struct files *files = maps->files;

    if (getpagesize() != PAGE_BYTES)
        return fail(-EOPNOTSUPP, "mappings need a kernel with pages of %d bytes", VMIO_PAGE_SIZE);
    /* A page that could not be taken out of a mapping would go on showing its old bytes. */
    if (region_check_discard())
        return fail(-EOPNOTSUPP, "mappings need MADV_DONTNEED_LOCKED, which came with Linux 5.18");
    maps->barrier = memfd_create("vmio-past-the-end", MFD_CLOEXEC);
    if (maps->barrier < 0)
        return fail_errno(-errno, "cannot prepare for mappings");

    files->userfault = userfault_open(&(bool){false});
    maps->userfault_error = files->userfault < 0 ? files->userfault : handlers_start(maps);
    if (maps->userfault_error && files->userfault >= 0)
        close(files->userfault);
    arena_allow_holes(&files->cache->arena);
    maps->is_started = true;
    return 0;
}

static void note_writable(const struct mapping *mapping)
{
    struct maps *maps = mapping->maps;
    uintptr_t start = (uintptr_t)mapping->start;

    maps->writable_start = maps->writable_end ? min_u64(maps->writable_start, start) : start;
    maps->writable_end = max_u64(maps->writable_end, start + bytes_of(mapping->pages));
}

static void enlist(struct mapping *mapping)
{
    if (mapping->writable)
        note_writable(mapping);
    mapping->node.key = (uintptr_t)mapping->start;
    treap_insert(&mapping->maps->by_address, &mapping->node);
    mapping->maps->count++;
    mapping->handle->file->mappings++;
    mapping->handle->mappings++;
}

/* ---- Removing ---- */

/* The pages stay in the cache. */
static void release_range(struct mapping *mapping, struct page_range range)
{
    struct file *file = mapping->handle->file;

    unmap_range(mapping, range);
    if (mapping->has_userfault)
        return;
    if (mapping->writable)
        writes_touch(file->writes);
    ranges_assign(&file->wired, &cache_of(file)->records, range, false);
    pages_apply_rules(file, range);
    writeback_pump(file->device);
}

static void drop_if_at_home(struct page *page, void *mapping)
{
    if (is_mapped_in(mapping, page))
        pages_drop(page, DROP_ERASED);
}

static void drop_range(struct mapping *mapping, struct page_range range)
{
    file_freeze(mapping->handle->file);
    pages_walk(mapping->handle->file, range, drop_if_at_home, mapping);
    file_thaw(mapping->handle->file);
}

/*
 * Takes a range out of a mapping. rest is room for what follows the range, if anything does.
 * Returns what comes before it, or NULL.
 */
static struct mapping *cut(struct mapping *mapping, struct page_range range, struct mapping *rest)
{
    struct maps *maps = mapping->maps;

    if (rest) {
        *rest = *mapping;
        rest->start = address_of(mapping, range.end);
        rest->pages.first = range.end;
        rest->huge_chunks =
            (uint32_t)min_u64(mapping->huge_chunks, bytes_of(rest->pages) / HUGE_PAGE_BYTES);
        mapping->huge_chunks -= rest->huge_chunks;
        enlist(rest);
    }
    mapping->pages.end = range.first;
    if (bytes_of(mapping->pages))
        return mapping;
    treap_remove(&maps->by_address, &mapping->node);
    if (--maps->count == 0)
        maps->writable_end = 0;
    maps->huge_chunks -= mapping->huge_chunks;
    mapping->handle->file->mappings--;
    mapping->handle->mappings--;
    free(mapping);
    return NULL;
}

/* What is left of a mapping has lost its bars, and may have missed a change to its file. */
static void repair_remains(struct mapping *head, struct mapping *rest)
{
    struct mapping *remains[] = {head, rest};

    for (size_t i = 0; i < COUNT_OF(remains); i++)
        if (remains[i])
            remains[i]->users++;
    for (size_t i = 0; i < COUNT_OF(remains); i++) {
        if (!remains[i])
            continue;
        struct page_range range = remains[i]->missed_repair ? ALL_PAGES : (struct page_range){0, 0};
        remains[i]->missed_repair = false;
        mapping_repair(remains[i], range);
        mapping_put(remains[i]);
    }
}

/* The mapping is changing, and has no users. */
static void vacate(struct mapping *mapping, struct page_range range, bool drops_pages)
{
    space_unbar(mapping);
    if (drops_pages)
        drop_range(mapping, range);
    release_range(mapping, range);
    munmap(address_of(mapping, range.first), bytes_of(range)); /* a failure costs only addresses */
}

/* drops_pages gives them up, with any stores, instead of moving them back into frames. */
static int remove_part(struct mapping *mapping, struct page_range range, bool drops_pages)
{
    struct maps *maps = mapping->maps;
    struct vmio_file *handle = mapping->handle;
    struct mapping *rest = NULL;

    if (range.end < mapping->pages.end && !(rest = malloc(sizeof *rest)))
        return fail(-ENOMEM, "out of memory");
    mapping->is_changing = true;
    while (mapping->users)
        cache_sleep(handle->cache, maps, WAIT_LOCK);
    vacate(mapping, range, drops_pages);
    mapping->is_changing = false;
    cache_wake(handle->cache, maps);

    struct mapping *head = cut(mapping, range, rest);
    if (head || rest) {
        repair_remains(head, rest);
    } else if (handle->mappings == 0 && handle->is_closed) {
        cache_unlock(handle->cache);
        handle_close(handle, false);
        cache_lock(maps->files->cache);
    }
    return 0;
}

/* The pages of a mapping between two addresses. */
static struct page_range pages_between(const struct mapping *mapping, const char *start,
                                       const char *end)
{
    const char *own_end = address_of(mapping, mapping->pages.end);

    return (struct page_range){
        number_at(mapping, start > mapping->start ? start : mapping->start),
        number_at(mapping, (end < own_end ? end : own_end) + PAGE_BYTES - 1)};
}

int maps_remove(struct maps *maps, char *start, size_t len)
{
    struct cache *cache = maps->files->cache;
    char *end = start + len;
    int error = 0;

    cache_lock(cache);
    for (struct mapping *mapping; !error && (mapping = mapping_between(maps, start, end));) {
        struct page_range range = pages_between(mapping, start, end);
        start = address_of(mapping, range.end);
        if (mapping->sharers == 0)
            error = remove_part(mapping, range, false);
        else if (bytes_of(range) == bytes_of(mapping->pages))
            mapping->sharers--;
        else
            error = fail(-EBUSY, "the same range was mapped twice, so it must be unmapped whole");
    }
    cache_unlock(cache);
    return error;
}

void maps_stop(struct maps *maps)
{
    struct cache *cache = maps->files->cache;

    if (!maps->is_started)
        return;
    if (!maps->userfault_error)
        handlers_stop(maps);
    cache_lock(cache);
    for (struct mapping *mapping; (mapping = mapping_from(maps, NULL));)
        remove_part(mapping, mapping->pages, true);
    cache_unlock(cache);
    if (!maps->userfault_error)
        close(maps->files->userfault);
    close(maps->barrier);
}

int maps_close_handle(struct maps *maps, struct vmio_file *handle, bool write_first)
{
    if (!load_relaxed(&handle->file->mappings))
        return handle_close(handle, write_first);

    int error = write_first ? handle_flush(handle) : 0;
    cache_lock(handle->cache);
    bool is_needed = handle->is_closed = handle->mappings > 0;
    cache_unlock(maps->files->cache);
    if (is_needed)
        return error;
    return handle_close(handle, false) ?: error;
}

/* ---- Making ---- */

static struct mapping *find_overlap(const struct mapping *wanted)
{
    struct mapping *other = mapping_from(wanted->maps, NULL);

    while (other && (other->handle->file != wanted->handle->file ||
                     !bytes_of(intersect(other->pages, wanted->pages))))
        other = next_mapping(other);
    return other;
}

static void allow_huge_pages(struct mapping *mapping)
{
    struct maps *maps = mapping->maps;
    uint64_t chunks = (mapping->pages.end - mapping->pages.first) / CHUNK_PAGES;

    if (mapping->writable || !mapping->has_userfault || chunks == 0)
        return;
    mapping->huge_chunks = (uint32_t)min_u64(chunks + 1, MAX_HUGE_CHUNKS - maps->huge_chunks);
    mapping->huge_end = mapping->pages.first + mapping->huge_chunks * CHUNK_PAGES;
    maps->huge_chunks += mapping->huge_chunks;
}

/* Where nothing will tell us of faults, the whole range must be in memory for good. */
static int reserve(struct mapping *mapping)
{
    int cause = mapping->maps->userfault_error;

    mapping->has_userfault = !cause;
    if (mapping->has_userfault) {
        cause = space_reserve(mapping);
        /* -EINVAL: this kernel cannot write-protect, as on arm64 before Linux 6.10. */
        if (cause != -EINVAL || !mapping->writable)
            return cause ? fail_errno(cause, "cannot reserve addresses for the mapping") : 0;
        mapping->has_userfault = false;
    }

    int error = find_overlap(mapping) ? fail(-EBUSY, "mappings of one file cannot overlap")
                                      : handle_wire(mapping->handle, mapping->pages);
    if (error)
        return fail(error,
                    "userfaultfd is not available (%s), so a mapping is loaded at once, and %s",
                    strerrordesc_np(-cause), last_error());
    error = space_reserve(mapping);
    if (error)
        release_range(mapping, mapping->pages);
    return error ? fail_errno(error, "cannot reserve addresses for the mapping") : 0;
}

static int create(struct maps *maps, struct vmio_file *handle, const struct map_request *request,
                  void **address)
{
    struct mapping wanted = {
        .maps = maps,
        .handle = handle,
        .pages = pages_of_bytes(request->offset, request->len),
        .writable = request->writable,
    };
    struct mapping *twin = find_overlap(&wanted);

    /* A page has one address, so sharing the addresses spares it a move at every touch. */
    if (twin && !twin->is_changing && twin->writable == wanted.writable &&
        twin->pages.first == wanted.pages.first && twin->pages.end == wanted.pages.end) {
        twin->sharers++;
        *address = twin->start;
        return 0;
    }
    struct mapping *mapping = malloc(sizeof *mapping);
    if (!mapping)
        return fail(-ENOMEM, "out of memory");
    *mapping = wanted;
    int error = reserve(mapping);
    if (error) {
        free(mapping);
        return error;
    }
    allow_huge_pages(mapping);
    enlist(mapping);
    *address = mapping->start;
    return 0;
}

int map_create(struct maps *maps, struct vmio_file *handle, const struct map_request *request,
               void **address)
{
    struct cache *cache = handle->cache;

    cache_lock(cache);
    sleep_lock(cache, &maps->is_creating);
    int error = maps->is_started ? 0 : start(maps);
    if (!error)
        error = create(maps, handle, request, address);
    sleep_unlock(cache, &maps->is_creating);
    cache_unlock(cache);
    if (!error &&
        (error = maps_repair(maps, handle, pages_of_bytes(request->offset, request->len))))
        maps_remove(maps, *address, request->len);
    return error;
}

/* ---- Finding ---- */

bool maps_find(struct maps *maps, const char *start, size_t len, struct mapped_part *part)
{
    cache_lock(maps->files->cache);
    const struct mapping *mapping = mapping_from(maps, start);
    bool found = mapping && len && mapping->start < start + len;
    if (found) {
        struct page_range range = pages_between(mapping, start, start + len);
        *part = (struct mapped_part){address_of(mapping, range.first), bytes_of(range),
                                     mapping->handle, range.first * PAGE_BYTES};
    }
    cache_unlock(maps->files->cache);
    return found;
}

int maps_sync(struct maps *maps, char *start, size_t len)
{
    struct cache *cache = maps->files->cache;
    char *end = start + len;
    int error = 0;

    cache_lock(cache);
    for (struct mapping *mapping; !error && (mapping = mapping_between(maps, start, end));) {
        struct page_range range = pages_between(mapping, start, end);
        start = address_of(mapping, range.end);
        mapping->users++; /* or an unmapping meanwhile could close the handle */
        cache_unlock(cache);
        maps_repair(maps, mapping->handle, range);
        error = handle_sync(mapping->handle, range, true);
        cache_lock(cache);
        mapping_put(mapping);
    }
    cache_unlock(cache);
    return error;
}
