#include "file/pages.h"

#include <string.h>

#include "cache/budget.h"
#include "file/mapped.h"
#include "file/write/dirty.h"
#include "file/write/partial.h"

/* What a page's successor in another frame takes over. */
#define INHERITED_FLAGS                                                                            \
    (PAGE_UNWRITTEN | PAGE_DIRTY | PAGE_WRITING | PAGE_DEFERRED | PAGE_FAILED | PAGE_PINNED |      \
     PAGE_MARKED | PAGE_SLOW_RELEASE | PAGE_MAPPED | PAGE_IN_DOUBT)

static uint64_t key_of(const struct file *file, uint64_t number)
{
    return policy_page_key(file->node.key ^ (file->device->id << 40), number);
}

uint64_t pages_key(const struct page *page)
{
    return key_of(load_relaxed(&page->file), page_number(page));
}

uint32_t pages_count_absent(const struct file *file, struct page_range range)
{
    const struct page_index *index = &cache_of(file)->index;
    uint64_t number = range.first;

    while (number < range.end && !index_walk(index, file, number, UINT32_MAX))
        number++;
    return (uint32_t)(number - range.first);
}

static bool is_pinned_number(const struct file *file, uint64_t number)
{
    return ranges_contain(&file->pins, number) || ranges_contain(&file->wired, number) ||
           (file->pinning && number >= file->pinning->range.first &&
            number < file->pinning->range.end);
}

static inline void join_file(struct cache *cache, struct page *page, struct file *file,
                             uint64_t number)
{
    page->written_epoch = 0;
    index_insert(&cache->index, page, file, number);
    frame_list_add(cache->arena.pages, &file->first_page, frame_of(&cache->arena, page));
    file->page_count++;
}

static inline void leave_file(struct cache *cache, struct page *page)
{
    struct file *file = load_relaxed(&page->file);

    index_remove(&cache->index, page);
    if (file->walk_frame == frame_of(&cache->arena, page))
        file->walk_frame = page->next;
    frame_list_remove(cache->arena.pages, &file->first_page, frame_of(&cache->arena, page));
    file->page_count--;
}

static inline void note_eviction(struct page *page)
{
    struct file *file = load_relaxed(&page->file);

    if (file->writes) {
        dirty_note_departure(page);
        partial_forget(file->writes, page_number(page));
    }
    if (page_is(page, PAGE_MAPPED))
        mapped_leave(file->device->files, page);
}

/* ---- Entering ---- */

static void set_pinned(struct cache *cache, struct page *page, bool pinned)
{
    if (pinned == page_is(page, PAGE_PINNED))
        return;
    if (pinned) {
        page_set(page, PAGE_PINNED);
        policy_remove(&cache->policy, frame_of(&cache->arena, page));
        cache->pinned_pages++;
        struct pinning *pinning = load_relaxed(&page->file)->pinning;
        if (pinning && pinning->promised_pages) {
            pinning->promised_pages--;
            cache->promised_pages--;
        }
    } else {
        page_clear(page, PAGE_PINNED);
        policy_unpark(&cache->policy, frame_of(&cache->arena, page));
        cache->pinned_pages--;
        cache_wake(cache, &cache->arena);
    }
}

void pages_apply_pins(struct page *page)
{
    struct file *file = load_relaxed(&page->file);

    set_pinned(cache_of(file), page, is_pinned_number(file, page_number(page)));
}

/* Hits on a mapped page go unseen, and the policy must hear of those on the one under its hand. */
static void reveal_tail(struct files *files)
{
    struct page *page = &files->cache->arena.pages[files->cache->policy.tail];

    if (page_is(page, PAGE_MAPPED) && mapped_move_back(page))
        mapped_flush(files);
}

struct page *pages_add(struct file *file, uint64_t number, uint64_t state, enum placement placement)
{
    struct cache *cache = cache_of(file);

    enum policy_queue queue =
        policy_miss(&cache->policy, key_of(file, number), cache->arena.free_frames);
    if (placement != PLACE_BY_POLICY)
        queue = placement == PLACE_KEEP ? POLICY_MAIN : POLICY_WINDOW;
    uint32_t frame = budget_take_frame(cache, queue);
    if (frame == NO_FRAME)
        return NULL;

    struct page *page = &cache->arena.pages[frame];
    cache_reset_page(cache, page, state + 1);
    join_file(cache, page, file, number);
    policy_insert(&cache->policy, frame, queue);
    set_pinned(cache, page, is_pinned_number(file, number));
    reveal_tail(file->device->files);
    return page;
}

/* The short way for a stream through a full cache. Returns how many pages could take it. */
static uint32_t add_recycled(struct file *file, struct page_range range, uint32_t *frames)
{
    struct cache *cache = cache_of(file);
    uint32_t count = budget_recycle(cache, key_of(file, range.first),
                                    (uint32_t)(range.end - range.first), frames);

    for (uint32_t i = 0; i < count; i++) {
        struct page *page = &cache->arena.pages[frames[i]];
        struct file *old_file = load_relaxed(&page->file);

        note_eviction(page);
        leave_file(cache, page);
        if (old_file->page_count == 0)
            file_forget_if_unused(old_file);
        /* It got a new version as it was closed. */
        store_relaxed(&page->state,
                      (load_relaxed(&page->state) & PAGE_VERSION) | (PAGE_READING + 1));
        join_file(cache, page, file, range.first + i);
    }
    if (count)
        reveal_tail(file->device->files);
    return count;
}

uint32_t pages_add_run(struct file *file, struct page_range range, enum placement placement,
                       uint32_t *frames)
{
    bool may_recycle = placement != PLACE_KEEP && range.end - range.first > 1 && !file->pinning &&
                       !file->wired.root &&
                       ranges_next(&file->pins, range.first).first >= range.end;
    uint32_t count = 0;

    for (uint32_t failures = 0, singles = 0; range.first + count < range.end;) {
        struct page_range rest = {range.first + count, range.end};
        if (may_recycle && singles == 0) {
            uint32_t recycled = add_recycled(file, rest, frames + count);
            count += recycled;
            failures = recycled ? 0 : failures + 1;
            singles = failures * failures; /* so that a run which cannot pays little for trying */
            continue;
        }
        struct page *page = pages_add(file, rest.first, PAGE_READING, placement);
        if (!page)
            break;
        frames[count++] = frame_of(&cache_of(file)->arena, page);
        singles -= may_recycle;
    }
    return count;
}

struct page *pages_add_scratch(struct cache *cache)
{
    uint32_t frame = budget_take_frame(cache, POLICY_WINDOW);

    if (frame == NO_FRAME)
        return NULL;
    cache_reset_page(cache, &cache->arena.pages[frame], PAGE_SLOW_RELEASE + 1);
    return &cache->arena.pages[frame];
}

/* ---- Holds ---- */

void pages_hold(struct page *page)
{
    atomic_fetch_add(&page->state, 1);
}

void pages_reconsider(struct cache *cache, struct page *page)
{
    if (!page_is(page, PAGE_SLOW_RELEASE) || page_is(page, PAGE_UNEVICTABLE))
        return;
    page_clear(page, PAGE_SLOW_RELEASE);
    if (!load_relaxed(&page->file)) {
        budget_put_frame(cache, frame_of(&cache->arena, page));
        return;
    }
    policy_unpark(&cache->policy, frame_of(&cache->arena, page));
    cache_wake(cache, &cache->arena);
}

void pages_release(struct cache *cache, struct page *page)
{
    atomic_fetch_sub(&page->state, 1);
    pages_reconsider(cache, page);
}

bool pages_release_unlocked(struct cache *cache, struct page *page)
{
    if (page_try_release(page))
        return true;

    cache_lock(cache);
    bool was_held = page_is(page, PAGE_HOLDS);
    if (was_held)
        pages_release(cache, page);
    cache_unlock(cache);
    return was_held;
}

void pages_make_readable(struct cache *cache, struct page *page)
{
    uint64_t before = load_relaxed(&page->state);
    uint64_t after = (before & ~(PAGE_READING | PAGE_CHANGING)) - 1;

    if (load_relaxed(&page->file) && !(before & PAGE_MAPPED))
        after |= PAGE_READABLE;
    /* Whoever waits for a read has a hold, and nobody gets one of a closed page without the lock.
     */
    if ((before & (PAGE_READING | PAGE_HOLDS | PAGE_SLOW_RELEASE)) == PAGE_READING + 1) {
        store_release(&page->state, after);
        return;
    }
    /* Only the holds change without the lock, so one addition does it all. */
    atomic_fetch_add(&page->state, after - before);
    cache_wake(cache, page);
    pages_reconsider(cache, page);
}

/* ---- Leaving ---- */

/* The page is closed, and the policy has let it go. */
static void make_orphan(struct cache *cache, struct page *page)
{
    leave_file(cache, page);

    /* A closed page gets no new hold, so without any, nobody else can change its state. */
    uint64_t state = load_acquire(&page->state);
    if (!(state & PAGE_HOLDS)) {
        store_relaxed(&page->state, state & ~INHERITED_FLAGS);
        budget_put_frame(cache, frame_of(&cache->arena, page));
        return;
    }
    page_clear(page, INHERITED_FLAGS & ~PAGE_SLOW_RELEASE);
    page_set(page, PAGE_SLOW_RELEASE);
    pages_reconsider(cache, page);
}

void pages_evict(struct page *page)
{
    struct file *file = load_relaxed(&page->file);
    struct cache *cache = cache_of(file);

    if (load_relaxed(&page->policy.hits) == POLICY_UNUSED)
        cache_count(cache, READAHEAD_WASTED_BYTES, PAGE_BYTES);
    note_eviction(page);
    make_orphan(cache, page);
    file_forget_if_unused(file);
}

static bool is_dropped(const struct page *page, enum drop drop)
{
    switch (drop) {
    case DROP_UNPINNED:
        return !page_is(page, PAGE_UNWRITTEN | PAGE_WRITING | PAGE_CHANGING | PAGE_PINNED);
    case DROP_CLEAN:
        return !page_is(page, PAGE_UNWRITTEN | PAGE_WRITING | PAGE_CHANGING);
    case DROP_UNWRITTEN:
        return page_is(page, PAGE_UNWRITTEN);
    default:
        return true;
    }
}

void pages_drop(struct page *page, enum drop drop)
{
    struct file *file = load_relaxed(&page->file);
    struct cache *cache = cache_of(file);

    if (!is_dropped(page, drop))
        return;
    assert(!page_is(page, PAGE_WRITING));
    if (drop != DROP_ERASED)
        dirty_note_departure(page);
    dirty_forget(page);
    if (file->writes)
        partial_forget(file->writes, page_number(page));
    mapped_leave(file->device->files, page);
    set_pinned(cache, page, false);
    policy_remove(&cache->policy, frame_of(&cache->arena, page));
    cache_try_close_page(cache, page, 0);
    make_orphan(cache, page);
}

/* ---- Changing frames ---- */

static struct page *succeed(struct cache *cache, struct page *old, uint32_t frame, uint64_t state)
{
    struct page *page = &cache->arena.pages[frame];
    struct file *file = load_relaxed(&old->file);

    cache_try_close_page(cache, old, 0);
    cache_reset_page(cache, page, state | (load_relaxed(&old->state) & INHERITED_FLAGS));
    if (!page_is(old, PAGE_MAPPED))
        memcpy(frame_bytes(&cache->arena, frame), page_bytes(&cache->arena, old), PAGE_BYTES);
    else
        mapped_vacate_frames(cache, &frame, 1);
    page->address = old->address;
    page->written_epoch = old->written_epoch;
    policy_replace(&cache->policy, frame_of(&cache->arena, old), frame);
    index_insert(&cache->index, page, file, page_number(old));
    /* In its place, so that a walk meets exactly one of the two. */
    frame_list_add_after(cache->arena.pages, frame_of(&cache->arena, old), frame);
    file->page_count++;
    make_orphan(cache, old);
    return page;
}

struct page *pages_begin_change(struct page *page)
{
    struct cache *cache = cache_of(load_relaxed(&page->file));

    if (cache_try_close_page(cache, page, PAGE_HOLDS)) {
        atomic_fetch_add(&page->state, PAGE_CHANGING + 1);
        return page;
    }
    pages_hold(page); /* the others may let go, and it must not be evicted for its own copy */
    uint32_t frame = budget_take_frame(cache, POLICY_WINDOW);
    struct page *copy = frame ? succeed(cache, page, frame, PAGE_CHANGING + 1) : NULL;
    pages_release(cache, page);
    return copy;
}

bool pages_move(struct page *page)
{
    struct cache *cache = cache_of(load_relaxed(&page->file));

    if (!cache_try_close_page(cache, page, PAGE_HOLDS))
        return false;
    pages_make_readable(cache, succeed(cache, page, arena_take(&cache->arena), PAGE_CHANGING + 1));
    return true;
}
