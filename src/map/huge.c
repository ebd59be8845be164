#include "map/huge.h"

#include <sys/mman.h>

bool may_be_huge(const struct mapping *mapping, struct page_range range)
{
    return range.end - range.first == CHUNK_PAGES && range.end <= mapping->huge_end &&
           range.end <= pages_for(file_size(mapping->handle->file)) &&
           !space_is_barred(mapping, range);
}

bool huge_is_under_way(const struct mapping *mapping, struct page_range chunk)
{
    list_for_each (struct huge_fill, fill, &mapping->maps->huge_fills, link)
        if (fill->mapping == mapping && fill->chunk.first == chunk.first)
            return true;
    return false;
}

bool huge_begin(struct huge_fill *fill, struct mapping *mapping, struct page_range chunk)
{
    fill->mapping = mapping;
    fill->chunk = chunk;
    fill->region = (struct region){0};
    if (region_reserve(&fill->region, HUGE_PAGE_BYTES)) {
        region_free(&fill->region);
        return false;
    }
    region_use(&fill->region, HUGE_PAGE_BYTES);
    list_init(&fill->link);
    list_move_back(&mapping->maps->huge_fills, &fill->link);
    return true;
}

/* The kernel may have no huge page to give. If it had, one touch has brought in all of it. */
void huge_obtain_memory(struct huge_fill *fill)
{
    unsigned char is_resident = 0;

    fill->region.base[0] = 0;
    mincore(fill->region.base + HUGE_PAGE_BYTES - PAGE_BYTES, PAGE_BYTES, &is_resident);
    fill->is_huge = is_resident & 1;
}

bool huge_swap_in(const struct huge_fill *fill)
{
    struct mapping *mapping = fill->mapping;
    struct files *files = mapping->maps->files;
    char *start = address_of(mapping, fill->chunk.first);

    mapped_flush(files);
    if (space_is_barred(mapping, fill->chunk) ||
        mprotect(fill->region.base, HUGE_PAGE_BYTES, PROT_READ))
        return false;
    /* It arrives unregistered, which does no harm while every page is there. */
    bool has_moved = mremap(fill->region.base, HUGE_PAGE_BYTES, HUGE_PAGE_BYTES,
                            MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP, start) != MAP_FAILED;
    if (!space_register_again(mapping, fill->chunk) || !has_moved)
        return false;
    for (size_t i = 0; i < CHUNK_PAGES; i++)
        install_page(mapping, &files->cache->arena.pages[fill->frames[i]],
                     MAPPED_READ_ONLY | (fill->is_huge ? MAPPED_HUGE : 0));
    return true;
}

void huge_end(struct huge_fill *fill)
{
    region_free(&fill->region);
    list_remove(&fill->link);
    cache_wake(fill->mapping->handle->cache, &fill->mapping->maps->huge_fills);
}
