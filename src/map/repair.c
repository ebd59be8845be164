/* Keeping mappings right when a call changes their file. */
#include <sys/mman.h>

#include "map/mapping.h"
#include "util/error.h"

void maps_prepare_slowly(struct vmio_file *handle)
{
    cache_lock(handle->cache);
    mapped_clear_past_end(handle->file);
    cache_unlock(handle->cache);
}

/* A pinned page is always in place, so that a system call can be given its address. */
static int fill_pins(struct mapping *mapping, struct page_range range)
{
    const struct file *file = mapping->handle->file;
    int error = 0;

    for (struct page_range pin = {0, range.first};
         !error && (pin = ranges_next(&file->pins, pin.end)).first < range.end;) {
        struct page_range part = intersect(pin, range);
        error = fill_range(mapping, part, false);
        mapping->has_locks = true;
        if (mlock2(address_of(mapping, part.first), bytes_of(part), MLOCK_ONFAULT))
            mapping->handle->cache->has_swappable_pins = true;
    }
    return error;
}

int mapping_repair(struct mapping *mapping, struct page_range range)
{
    const struct file *file = mapping->handle->file;

    space_unbar(mapping);
    if (mapping->has_locks && !file->pins.root) {
        munlock(mapping->start, bytes_of(mapping->pages));
        mapping->has_locks = false;
    }
    range = intersect(range, mapping->pages);
    if (mapping->has_userfault)
        return bytes_of(range) ? fill_pins(mapping, range) : 0;

    int error = fill_range(mapping, range, false);
    struct page_range past_end =
        intersect((struct page_range){pages_for(file_size(file)), END_OF_PAGES}, mapping->pages);
    if (bytes_of(past_end))
        space_bar(mapping, past_end);
    return error;
}

int maps_repair_slowly(struct maps *maps, struct vmio_file *handle, struct page_range range)
{
    int error = 0;

    cache_lock(handle->cache);
    for (struct mapping *mapping = mapping_from(maps, NULL); mapping;
         mapping = next_mapping(mapping)) {
        if (mapping->handle->file != handle->file)
            continue;
        if (mapping->is_changing) { /* it may be waiting for our caller */
            mapping->missed_repair = true;
            continue;
        }
        mapping->users++;
        int own_error = mapping_repair(mapping, range);
        error = error ?: own_error;
        mapping_put(mapping);
    }
    cache_unlock(handle->cache);
    return error ? fail_errno(error, "cannot load the file into its mapping") : 0;
}
