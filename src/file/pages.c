#include "file/pages.h"

#include <string.h>

#include "cache/budget.h"
#include "file/mapped.h"
#include "file/write/dirty.h"
#include "file/write/partial.h"

/* What a page's successor in another frame takes over. */
#define INHERITED_FLAGS                                                                            \
    (PAGE_UNWRITTEN | PAGE_DIRTY | PAGE_WRITING | PAGE_DEFERRED | PAGE_FAILED | PAGE_PINNED |      \
     PAGE_MARKED | PAGE_SLOW_RELEASE | PAGE_MAPPED)

static uint64_t key_of(const struct file *file, uint64_t number)
{
    return mix64(mix64(file->node.key ^ (file->device->id << 40)) + number);
}

uint64_t pages_key(const struct page *page)
{
    return key_of(load_relaxed(&page->file), page_number(page));
}

static bool is_pinned_number(const struct file *file, uint64_t number)
{
    return ranges_contain(&file->pins, number) || ranges_contain(&file->wired, number) ||
           (file->pinning && number >= file->pinning->range.first &&
            number < file->pinning->range.end);
}

/* ---- Entering ---- */

static void link_page(struct file *file, struct page *page, uint64_t number)
{
    struct cache *cache = cache_of(file);

    index_insert(&cache->index, page, file, number);
    frame_list_add(cache->arena.pages, &file->first_page, frame_of(&cache->arena, page));
    file->page_count++;
}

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
    page->written_epoch = 0;
    link_page(file, page, number);
    policy_insert(&cache->policy, frame, queue);
    set_pinned(cache, page, is_pinned_number(file, number));
    reveal_tail(file->device->files);
    return page;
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
    if (load_relaxed(&page->file) && !page_is(page, PAGE_MAPPED))
        page_set(page, PAGE_READABLE);
    page_clear(page, PAGE_READING | PAGE_CHANGING);
    cache_wake(cache, page);
    pages_release(cache, page);
}

/* ---- Leaving ---- */

/* The page is closed, and the policy has let it go. */
static void make_orphan(struct cache *cache, struct page *page)
{
    struct file *file = load_relaxed(&page->file);

    index_remove(&cache->index, page);
    frame_list_remove(cache->arena.pages, &file->first_page, frame_of(&cache->arena, page));
    file->page_count--;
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
    dirty_note_departure(page);
    if (file->writes)
        partial_forget(file->writes, page_number(page));
    mapped_leave(file->device->files, page);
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
    link_page(file, page, page_number(old));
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

/* ---- Ranges ---- */

void pages_visit(struct file *file, struct page_range range, void (*visit)(struct page *, void *),
                 void *context)
{
    struct page *pages = cache_of(file)->arena.pages;

    /* In order where that costs little more, since neighbours leave a mapping together. */
    if (excess(range.end, range.first) <= (file->mappings ? UINT64_C(16) : 1) * file->page_count) {
        for (uint64_t number = range.first; number < range.end; number++) {
            struct page *page = pages_find(file, number);
            if (page)
                visit(page, context);
        }
        return;
    }
    for (uint32_t frame = file->first_page; frame;) {
        struct page *page = &pages[frame];
        frame = page->next;
        if (page_number(page) >= range.first && page_number(page) < range.end)
            visit(page, context);
    }
}

static void visit_to_drop(struct page *page, void *drop)
{
    pages_drop(page, *(enum drop *)drop);
}

void pages_drop_range(struct file *file, struct page_range range, enum drop drop)
{
    pages_visit(file, range, visit_to_drop, &drop);
}

static void apply_rules(struct page *page, void *file)
{
    set_pinned(cache_of(file), page, is_pinned_number(file, page_number(page)));
    dirty_apply_rules(page);
}

void pages_apply_rules(struct file *file, struct page_range range)
{
    pages_visit(file, range, apply_rules, file);
}
