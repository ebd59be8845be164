#include "file/mapped.h"

#include <string.h>
#include <sys/mman.h>

#include "file/pages.h"
#include "io/userfault.h"

static struct files *files_of(const struct page *page)
{
    return load_relaxed(&page->file)->device->files;
}

void mapped_enter(struct page *page, char *address, unsigned tags)
{
    page->address = address + tags;
    page_set(page, PAGE_MAPPED);
}

void mapped_vacate_frames(struct cache *cache, const uint32_t *frames, size_t count)
{
    for (size_t first = 0, end = 1; first < count; first = end++) {
        while (end < count && frames[end] == frames[end - 1] + 1)
            end++;
        region_release(&cache->arena.byte_region, frames[first] * PAGE_BYTES,
                       (end - first) * PAGE_BYTES);
    }
}

void mapped_flush(struct files *files)
{
    if (files->left_bytes)
        madvise(files->left_address, files->left_bytes, MADV_DONTNEED_LOCKED);
    files->left_bytes = 0;
}

/* Taking any part of a huge page away splits it. */
static void note_split(const struct page *page)
{
    const struct file *file = load_relaxed(&page->file);
    uint64_t first = page_number(page) - page_of((uintptr_t)mapped_address(page) % HUGE_PAGE_BYTES);

    for (uint64_t number = first; number < first + page_of(HUGE_PAGE_BYTES); number++) {
        struct page *part = pages_find(file, number);
        if (part && mapped_is(part, MAPPED_HUGE))
            part->address -= MAPPED_HUGE;
    }
}

void mapped_leave(struct files *files, struct page *page)
{
    if (mapped_is(page, MAPPED_HUGE))
        note_split(page);
    if (page_is(page, PAGE_MAPPED) && !mapped_is(page, MAPPED_NO_USERFAULT)) {
        if (mapped_address(page) != files->left_address + files->left_bytes ||
            files->left_bytes >= HUGE_PAGE_BYTES)
            mapped_flush(files);
        if (files->left_bytes == 0)
            files->left_address = mapped_address(page);
        files->left_bytes += PAGE_BYTES;
    }
    page_clear(page, PAGE_MAPPED);
}

/* ---- Stores ---- */

int mapped_open(struct page *page)
{
    int error =
        userfault_protect(files_of(page)->userfault, mapped_address(page), PAGE_BYTES, false);

    if (!error && !mapped_is(page, MAPPED_OPEN))
        page->address += MAPPED_OPEN;
    return error;
}

static bool can_be_closed(const struct page *page)
{
    return page && mapped_is(page, MAPPED_OPEN) && !mapped_is(page, MAPPED_NO_USERFAULT);
}

void mapped_clear_past_end(struct file *file)
{
    size_t used = file_size(file) % PAGE_BYTES;
    struct page *last = used ? pages_find(file, page_of(file_size(file))) : NULL;

    if (last && mapped_is(last, MAPPED_OPEN))
        mapped_patch(last, used, NULL, PAGE_BYTES - used);
}

/* A page that the kernel will not protect stays open, and so dirty. */
static void close_to_stores(struct file *file, struct page_range range)
{
    if (range.end * PAGE_BYTES > file_size(file))
        mapped_clear_past_end(file);
    for (uint64_t first = range.first, end; first < range.end; first = max_u64(end, first + 1)) {
        char *start = NULL;
        for (end = first; end < range.end; end++) {
            const struct page *page = pages_find(file, end);
            if (!can_be_closed(page) ||
                (start && mapped_address(page) != start + (end - first) * PAGE_BYTES))
                break;
            start = start ?: mapped_address(page);
        }
        if (start && userfault_protect(file->device->files->userfault, start,
                                       (end - first) * PAGE_BYTES, true) == 0)
            for (uint64_t number = first; number < end; number++)
                pages_find(file, number)->address -= MAPPED_OPEN;
    }
}

/* A store past the end of the file must not come back as its data. */
static void copy_out(const struct page *page, char *to)
{
    size_t len = min_u64(
        excess(file_size(load_relaxed(&page->file)), page_number(page) * PAGE_BYTES), PAGE_BYTES);

    RACY(memcpy(to, mapped_address(page), len));
    memset(to + len, 0, PAGE_BYTES - len);
}

static void copy_to_frame(struct page *page)
{
    copy_out(page, page_bytes(&files_of(page)->cache->arena, page));
}

void mapped_snapshot(struct file *file, struct page_range range)
{
    close_to_stores(file, range);
    for (uint64_t number = range.first; number < range.end; number++) {
        struct page *page = pages_find(file, number);
        if (page_is(page, PAGE_MAPPED))
            copy_to_frame(page);
    }
}

void mapped_end_snapshot(struct cache *cache, const uint32_t *frames, size_t count)
{
    for (size_t first = 0, end; first < count; first = end + 1) {
        for (end = first; end < count && page_is(&cache->arena.pages[frames[end]], PAGE_MAPPED);)
            end++;
        mapped_vacate_frames(cache, frames + first, end - first);
    }
}

/* ---- The engine's own reads and writes ---- */

struct page *mapped_copy(struct page *page)
{
    struct cache *cache = files_of(page)->cache;

    pages_hold(page);
    struct page *copy = pages_add_scratch(cache);
    if (copy) {
        copy_out(page, page_bytes(&cache->arena, copy));
        store_relaxed(&copy->policy.hits, 0);
        page_set(copy, PAGE_READABLE);
        policy_touch(&cache->policy, &page->policy);
    }
    pages_release(cache, page);
    return copy;
}

static int allow_patch(const struct page *page, bool allowed)
{
    if (mapped_is(page, MAPPED_READ_ONLY))
        return (int)errno_result(
            mprotect(mapped_address(page), PAGE_BYTES, PROT_READ | (allowed ? PROT_WRITE : 0)));
    return 0;
}

int mapped_patch(struct page *page, size_t within, const void *bytes, size_t len)
{
    int error = mapped_is(page, MAPPED_READ_ONLY | MAPPED_OPEN) ? allow_patch(page, true)
                                                                : mapped_open(page);
    if (error)
        return error;

    if (bytes)
        memcpy(mapped_address(page) + within, bytes, len);
    else
        memset(mapped_address(page) + within, 0, len);
    return allow_patch(page, false);
}

bool mapped_move_back(struct page *page)
{
    struct file *file = load_relaxed(&page->file);
    struct cache *cache = cache_of(file);

    if (page_is(page, PAGE_HOLDS))
        return false;
    close_to_stores(file, (struct page_range){page_number(page), page_number(page) + 1});
    if (can_be_closed(page))
        return false;
    copy_to_frame(page);
    mapped_leave(file->device->files, page);
    pages_hold(page);
    pages_make_readable(cache, page);
    return true;
}
