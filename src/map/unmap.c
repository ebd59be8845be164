/* Moving pages out of a mapping, back into their frames. */
#include <sys/mman.h>

#include "file/write/dirty.h"
#include "map/mapping.h"

struct unmapping {
    const struct mapping *mapping;
    bool is_complete;
};

static void unmap_page(struct page *page, void *context)
{
    struct unmapping *unmapping = context;

    if (!is_mapped_in(unmapping->mapping, page))
        return;
    char *address = mapped_address(page);
    bool lacks_userfault = mapped_is(page, MAPPED_NO_USERFAULT);
    if (!mapped_move_back(page)) {
        unmapping->is_complete = false;
        return;
    }
    dirty_apply_rules(page);
    if (lacks_userfault)
        madvise(address, PAGE_BYTES, MADV_DONTNEED_LOCKED);
}

void unmap_range(struct mapping *mapping, struct page_range range)
{
    struct file *file = mapping->handle->file;
    struct cache *cache = cache_of(file);

    for (struct unmapping unmapping = {mapping}; !unmapping.is_complete;) {
        unmapping.is_complete = true;
        pages_walk(file, range, unmap_page, &unmapping);
        if (!unmapping.is_complete) /* only a write's hold ends with a wake-up */
            cache_sleep_until(cache, file, WAIT_WRITE, cache->system->monotonic_ns() + NS_PER_MS);
    }
    mapped_flush(mapping->maps->files);
}
