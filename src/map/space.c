/* The addresses of mappings. No step leaves a moment in which a load could read a false zero. */
#include <sys/mman.h>

#include "io/userfault.h"
#include "map/mapping.h"

#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)

struct mapping *mapping_from(const struct maps *maps, const char *address)
{
    struct mapping *mapping = (struct mapping *)treap_floor(maps->by_address, (uintptr_t)address);

    if (mapping && address < address_of(mapping, mapping->pages.end))
        return mapping;
    return (struct mapping *)treap_ceiling(maps->by_address, (uintptr_t)address);
}

struct mapping *mapping_between(struct maps *maps, const char *start, const char *end)
{
    for (;;) {
        struct mapping *mapping = mapping_from(maps, start);
        if (start >= end || !mapping || mapping->start >= end)
            return NULL;
        if (!mapping->is_changing)
            return mapping;
        cache_sleep(maps->files->cache, maps, WAIT_LOCK);
    }
}

void mapping_put(struct mapping *mapping)
{
    if (--mapping->users == 0 && mapping->is_changing)
        cache_wake(mapping->maps->files->cache, mapping->maps);
}

/* Replaces a range with absent pages. A touch meanwhile raises SIGSEGV. */
static int space_reset(struct mapping *mapping, struct page_range range)
{
    char *start = address_of(mapping, range.first);
    size_t len = bytes_of(range);

    /* A child has no handler, so it must not have the addresses either. */
    if (mmap(start, len, PROT_NONE, ANONYMOUS | MAP_FIXED, -1, 0) == MAP_FAILED ||
        madvise(start, len, MADV_DONTFORK))
        return -errno;
    munlock(start, len); /* after mlockall(MCL_FUTURE), mprotect would fault it all in */
    madvise(start, len, MADV_DONTDUMP);
    if (!mapping->has_userfault)
        return 0; /* each page becomes accessible when it is filled */
    return userfault_register(mapping->maps->files->userfault, start, len, mapping->writable)
               ?: (int)errno_result(
                      mprotect(start, len, PROT_READ | (mapping->writable ? PROT_WRITE : 0)));
}

int space_reserve(struct mapping *mapping)
{
    size_t len = bytes_of(mapping->pages);
    char *room = mmap(NULL, len + HUGE_PAGE_BYTES, PROT_NONE, ANONYMOUS, -1, 0);
    if (room == MAP_FAILED)
        return -errno;

    size_t lead = (mapping->pages.first * PAGE_BYTES - (uintptr_t)room) % HUGE_PAGE_BYTES;
    mapping->start = room + lead;
    if (lead)
        munmap(room, lead);
    munmap(mapping->start + len, HUGE_PAGE_BYTES - lead);
    int error = space_reset(mapping, mapping->pages);
    if (error)
        munmap(mapping->start, len);
    return error;
}

/* A failed mremap mostly leaves its target alone, but may have unmapped it. */
bool space_register_again(struct mapping *mapping, struct page_range range)
{
    int error =
        userfault_register(mapping->maps->files->userfault, address_of(mapping, range.first),
                           bytes_of(range), mapping->writable);

    if (error)
        space_reset(mapping, range);
    return !error;
}

/* Pages that are in place must stay, so a bar is only ever put on absent ones. */
void space_bar(struct mapping *mapping, struct page_range range)
{
    char *start = address_of(mapping, range.first);

    mapped_flush(mapping->maps->files);
    if (mapping->bar_count == MAX_BARS)
        space_unbar(mapping);
    if (mmap(start, bytes_of(range), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED | MAP_NORESERVE,
             mapping->maps->barrier, 0) == MAP_FAILED)
        mprotect(start, bytes_of(range), PROT_NONE);
    madvise(start, bytes_of(range), MADV_DONTFORK);
    mapping->bars[mapping->bar_count++] = range;
}

void space_unbar(struct mapping *mapping)
{
    while (mapping->bar_count)
        space_reset(mapping, mapping->bars[--mapping->bar_count]);
}

bool space_is_barred(const struct mapping *mapping, struct page_range range)
{
    for (unsigned i = 0; i < mapping->bar_count; i++)
        if (bytes_of(intersect(mapping->bars[i], range)))
            return true;
    return false;
}
