/* Reading. A hit takes no lock: it reads the page's version, copies, and reads the version again.
 */
#include <string.h>

#include "file/files.h"
#include "util/error.h"

#define MAX_UNLOCKED_STEPS 8
#define MAX_RUN_PAGES 64

static size_t bytes_before_end(const struct file *file, uint64_t offset, size_t len)
{
    return min_u64(len, excess(file_size(file), offset));
}

static inline struct page *find_unlocked(const struct vmio_file *handle, uint64_t offset)
{
    return index_walk(&handle->cache->index, handle->file, page_of(offset), MAX_UNLOCKED_STEPS);
}

/* Returns the page's state if it can serve a hit, and otherwise 0. */
static inline uint64_t hit_state(const struct page *page, const struct file *file, uint64_t number)
{
    uint64_t state = load_acquire(&page->state);

    if (likely((state & (PAGE_READABLE | PAGE_MARKED)) == PAGE_READABLE &&
               page_belongs(page, file, number)))
        return state;
    return 0;
}

/* Returns how many of len bytes, from offset in a page on, lie in it and count - 1 more. */
static size_t bytes_in_pages(uint64_t offset, size_t len, size_t count)
{
    return min_u64(len, count * PAGE_BYTES - offset % PAGE_BYTES);
}

static inline void note_use(struct cache *cache, struct page *page, size_t bytes)
{
    bool is_first_use = policy_touch(&cache->policy, &page->policy);

    tally_add(&cache->tally, is_first_use ? 0 : bytes, is_first_use ? bytes : 0);
}

static void note_run_use(struct cache *cache, struct page *page, uint64_t offset, size_t len)
{
    for (size_t done = 0, part; done < len; done += part) {
        part = bytes_in_pages(offset + done, len - done, 1);
        note_use(cache, page++, part);
    }
}

/* ---- Copying ---- */

/* The same as copy_cached below, for bytes of one page. */
static inline bool copy_from_page(struct vmio_file *handle, char *buf, size_t len, uint64_t offset)
{
    struct page *page = find_unlocked(handle, offset);
    uint64_t state = page ? hit_state(page, handle->file, page_of(offset)) : 0;

    if (unlikely(!state))
        return false;
    RACY(memcpy(buf, page_bytes(&handle->cache->arena, page) + offset % PAGE_BYTES, len));
    atomic_thread_fence(memory_order_acquire);
    if (unlikely(!page_unchanged(state, load_relaxed(&page->state)))) {
        memset(buf, 0, len);
        return false;
    }
    note_use(handle->cache, page, len);
    return true;
}

/* Copies from pages that lie side by side in one memcpy. Returns 0 if the first is no hit. */
static size_t copy_cached(struct vmio_file *handle, char *buf, size_t len, uint64_t offset)
{
    struct page *pages = find_unlocked(handle, offset);
    size_t wanted = min_u64(pages_for(offset % PAGE_BYTES + len), MAX_RUN_PAGES);
    uint64_t states[MAX_RUN_PAGES];
    size_t count = 0;

    while (pages && count < wanted &&
           (states[count] = hit_state(&pages[count], handle->file, page_of(offset) + count)))
        count++;
    if (count == 0)
        return 0;

    len = bytes_in_pages(offset, len, count);
    RACY(memcpy(buf, page_bytes(&handle->cache->arena, pages) + offset % PAGE_BYTES, len));
    atomic_thread_fence(memory_order_acquire);
    for (size_t i = 0; i < count; i++) {
        if (unlikely(!page_unchanged(states[i], load_relaxed(&pages[i].state)))) {
            memset(buf, 0, len); /* it may be another file's, and the next attempt may fail */
            return 0;
        }
    }
    note_run_use(handle->cache, pages, offset, len);
    return len;
}

/* Holds the first pages of a range, and returns how many of its bytes they have. */
static ssize_t load_bytes(struct load *load, uint64_t offset, size_t len, uint64_t call_offset)
{
    struct cache *cache = load->handle->cache;

    load->pages = pages_of_bytes(offset, len);
    load->call = (struct page_range){page_of(call_offset), load->pages.end};
    cache_lock(cache);
    int error = load_pages(load);
    len = load->count ? bytes_in_pages(offset, len, load->count) : 0;
    len = bytes_before_end(load->handle->file, offset, len);
    cache_unlock(cache);
    return error ? error : (ssize_t)len;
}

/* Describes len bytes of a load, and notes their use. Returns the number of iovecs. */
static int use_loaded(const struct load *load, uint64_t offset, size_t len, struct iovec *iov)
{
    struct cache *cache = load->handle->cache;
    struct transfer pieces = {.iov = iov};
    const uint32_t *frame = load->frames;

    for (size_t done = 0, part; done < len; done += part, frame++) {
        part = bytes_in_pages(offset + done, len - done, 1);
        note_use(cache, &cache->arena.pages[*frame], part);
        transfer_append(&pieces, frame_bytes(&cache->arena, *frame) + (offset + done) % PAGE_BYTES,
                        part);
    }
    return pieces.iov_count;
}

__attribute__((noinline)) static ssize_t
copy_loading(struct vmio_file *handle, char *buf, size_t len, uint64_t offset, uint64_t call_offset)
{
    struct iovec iov[MAX_REQUEST_PAGES];
    struct load load;

    load.handle = handle;
    ssize_t loaded = load_bytes(&load, offset, len, call_offset);
    int count = loaded > 0 ? use_loaded(&load, offset, (size_t)loaded, iov) : 0;
    for (int i = 0; i < count; i++)
        buf = mempcpy(buf, iov[i].iov_base, iov[i].iov_len);
    load_end(&load, 0);
    return loaded;
}

__attribute__((noinline)) static ssize_t copy_all(struct vmio_file *handle, void *buf, size_t len,
                                                  uint64_t offset)
{
    size_t done = 0;

    while (done < len) {
        char *to = (char *)buf + done;
        ssize_t copied = (ssize_t)copy_cached(handle, to, len - done, offset + done);
        if (unlikely(copied == 0))
            copied = copy_loading(handle, to, len - done, offset + done, offset);
        if (unlikely(copied < 0))
            return copied;
        if (unlikely(copied == 0))
            break;
        done += (size_t)copied;
    }
    return (ssize_t)done;
}

ssize_t handle_read(struct vmio_file *handle, void *buf, size_t len, uint64_t offset)
{
    len = bytes_before_end(handle->file, offset, len);
    if (len == 0 || offset % PAGE_BYTES + len > PAGE_BYTES ||
        !copy_from_page(handle, buf, len, offset)) {
        ssize_t copied = copy_all(handle, buf, len, offset);
        if (copied < 0)
            return copied;
        len = (size_t)copied;
    }
    /* A truncation meanwhile may have zeroed the end of what was copied. */
    return (ssize_t)bytes_before_end(handle->file, offset, len);
}

uint64_t handle_prefetch_room(struct vmio_file *handle)
{
    return load_relaxed(&handle->cache->policy.burst) * PAGE_BYTES;
}

void handle_prefetch(struct vmio_file *handle, uint64_t offset, size_t len)
{
    len = min_u64(len, handle_prefetch_room(handle));
    if (len == 0 || (len <= bytes_in_pages(offset, len, 1) && find_unlocked(handle, offset)))
        return;
    cache_lock(handle->cache);
    fetch_range(handle, pages_of_bytes(offset, len), FETCH_EXACT);
    cache_unlock(handle->cache);
}

int handle_read_in_place(struct vmio_file *handle, uint64_t offset, size_t len,
                         void (*use)(void *context, const struct iovec *iov, int count),
                         void *context)
{
    struct iovec iov[MAX_REQUEST_PAGES];
    struct load load;

    load.handle = handle;
    load.count = 0;
    ssize_t loaded = len ? load_bytes(&load, offset, len, offset) : 0;
    if (loaded < 0)
        return (int)loaded;

    bool is_whole = (size_t)loaded == bytes_before_end(handle->file, offset, len);
    if (is_whole)
        use(context, iov, use_loaded(&load, offset, (size_t)loaded, iov));
    load_end(&load, 0);
    return is_whole ? 0 : -EAGAIN;
}

bool handle_read_hit(struct vmio_file *handle, uint64_t offset, size_t len,
                     void (*use)(void *context, const struct iovec *iov, int count), void *context)
{
    struct cache *cache = handle->cache;
    struct iovec iov[MAX_REQUEST_PAGES];
    struct load load = {.handle = handle};

    len = bytes_before_end(handle->file, offset, len);
    struct page_range range = pages_of_bytes(offset, len);
    if (len == 0 || range.end - range.first > MAX_REQUEST_PAGES)
        return false;

    atomic_fetch_add(&cache->brief_holders, 1);
    for (uint64_t number = range.first; number < range.end; number++) {
        struct page *page = find_unlocked(handle, number * PAGE_BYTES);
        uint64_t state = page ? hit_state(page, handle->file, number) : 0;
        if (!state || !page_try_hold(page, state))
            break;
        load.frames[load.count++] = frame_of(&cache->arena, page);
    }
    /* A truncation meanwhile may have zeroed the end. */
    bool is_hit =
        load.count == range.end - range.first && bytes_before_end(handle->file, offset, len) == len;
    if (is_hit)
        use(context, iov, use_loaded(&load, offset, len, iov));
    for (uint32_t i = 0; i < load.count; i++)
        pages_release_unlocked(cache, &cache->arena.pages[load.frames[i]]);
    atomic_fetch_sub(&cache->brief_holders, 1);
    return is_hit;
}

/* ---- Lending ---- */

/* Holds the hits that lie side by side from page on, and returns their number. */
static size_t hold_cached(const struct file *file, struct page *page, struct page_range range)
{
    size_t count = 0;

    for (; page && range.first + count < range.end; count++) {
        uint64_t state = hit_state(&page[count], file, range.first + count);
        if (!state || !page_try_hold(&page[count], state))
            break;
    }
    return count;
}

__attribute__((noinline)) static ssize_t hold_loading(struct vmio_file *handle, uint64_t offset,
                                                      size_t len, struct page **first)
{
    struct load load;
    uint32_t count = 0;

    load.handle = handle;
    ssize_t loaded = load_bytes(&load, offset, len, offset);
    if (loaded > 0)
        *first = &handle->cache->arena.pages[load.frames[0]];
    while (loaded > 0 && count < load.count && load.frames[count] == load.frames[0] + count &&
           (load_relaxed(&(*first)[count].state) & PAGE_HOLDS) <= PAGE_MAX_SHARED_HOLDS)
        count++;
    load_end(&load, count);
    if (loaded > 0 && count == 0)
        return fail(-EOVERFLOW, "a page cannot be borrowed more than %d times",
                    PAGE_MAX_SHARED_HOLDS);
    return loaded < 0 ? loaded : (ssize_t)count;
}

ssize_t handle_borrow(struct vmio_file *handle, uint64_t offset, size_t len, const void **data)
{
    struct cache *cache = handle->cache;

    len = bytes_before_end(handle->file, offset, len);
    if (len == 0)
        return 0;
    struct page *pages = find_unlocked(handle, offset);
    ssize_t count = (ssize_t)hold_cached(handle->file, pages, pages_of_bytes(offset, len));
    if (unlikely(count == 0))
        count = hold_loading(handle, offset, len, &pages);
    if (unlikely(count <= 0))
        return count;

    len = bytes_before_end(handle->file, offset, bytes_in_pages(offset, len, (size_t)count));
    for (size_t i = len ? pages_for(offset % PAGE_BYTES + len) : 0; i < (size_t)count; i++)
        pages_release_unlocked(cache, &pages[i]); /* truncated meanwhile */
    note_run_use(cache, pages, offset, len);
    *data = page_bytes(&cache->arena, pages) + offset % PAGE_BYTES;
    return (ssize_t)len;
}

int cache_release_borrowed(struct cache *cache, const void *data, size_t len)
{
    uint64_t start = (uintptr_t)data - (uintptr_t)cache->arena.bytes;
    uint64_t arena_bytes = (cache->arena.max_frames + UINT64_C(1)) * PAGE_BYTES;
    bool was_borrowed = len <= excess(arena_bytes, start);

    for (uint64_t frame = page_of(start); len && was_borrowed && frame < pages_for(start + len);
         frame++)
        was_borrowed = pages_release_unlocked(cache, &cache->arena.pages[frame]);
    return was_borrowed ? 0 : fail(-EINVAL, "these bytes were not borrowed from this cache");
}
