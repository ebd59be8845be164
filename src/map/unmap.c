/* Moving pages out of a mapping, back into their frames. */
#include <sys/mman.h>

#include "file/write/dirty.h"
#include "map/mapping.h"

struct recall {
    const struct mapping *mapping;
    bool is_complete;
};

static void recall_page(struct page *page, void *context)
{
    struct recall *recall = context;

    if (!is_at_home(recall->mapping, page))
        return;
    char *home = home_of(page);
    bool is_unwatched = home_is(page, HOME_UNWATCHED);
    if (!home_recall(page)) {
        recall->is_complete = false;
        return;
    }
    dirty_apply_rules(page);
    if (is_unwatched)
        madvise(home, PAGE_BYTES, MADV_DONTNEED_LOCKED);
}

void recall_range(struct mapping *mapping, struct page_range range)
{
    struct file *file = mapping->handle->file;
    struct cache *cache = cache_of(file);

    for (struct recall recall = {mapping}; !recall.is_complete;) {
        recall.is_complete = true;
        pages_visit(file, range, recall_page, &recall);
        if (!recall.is_complete) /* only a write's hold ends with a wake-up */
            cache_sleep_until(cache, file, WAIT_WRITE, cache->system->monotonic_ns() + NS_PER_MS);
    }
    homes_flush(mapping->maps->files);
}
