/* Going through the cached pages of a file, at once or in turns. */
#include "cache/turn.h"
#include "file/mapped.h"
#include "file/pages.h"
#include "file/write/dirty.h"

bool pages_are_many(const struct file *file)
{
    return file->page_count > turn_few_steps(cache_of(file));
}

uint32_t pages_count_clean(const struct file *file)
{
    return file->page_count - (file->writes ? file->writes->unwritten_pages : 0);
}

/* In order where that costs little more, since neighbours leave a mapping together. */
static bool goes_by_number(const struct file *file, struct page_range range)
{
    return excess(range.end, range.first) <= (file->mappings ? UINT64_C(16) : 1) * file->page_count;
}

static bool lies_in(const struct page *page, struct page_range range)
{
    return page_number(page) >= range.first && page_number(page) < range.end;
}

static void step(struct file *file, struct turn *turn)
{
    if (!turn_is_over(turn))
        return;
    mapped_flush(file->device->files);
    turn_pass(turn);
}

static void go_by_number(struct file *file, struct page_range range, page_visitor *visit,
                         void *context)
{
    struct turn turn = {cache_of(file)};

    for (uint64_t number = range.first; number < range.end; number++) {
        struct page *page = pages_find(file, number);
        if (page)
            visit(page, context);
        step(file, &turn);
    }
}

static void go_by_list(struct file *file, struct page_range range, page_visitor *visit,
                       void *context)
{
    struct cache *cache = cache_of(file);
    struct turn turn = {cache};

    sleep_lock(cache, &file->walking);
    for (file->walk_frame = file->first_page; file->walk_frame;) {
        struct page *page = &cache->arena.pages[file->walk_frame];
        file->walk_frame = page->next;
        if (lies_in(page, range))
            visit(page, context);
        step(file, &turn);
    }
    sleep_unlock(cache, &file->walking);
}

void pages_walk(struct file *file, struct page_range range, page_visitor *visit, void *context)
{
    if (goes_by_number(file, range))
        go_by_number(file, range, visit, context);
    else
        go_by_list(file, range, visit, context);
}

static void visit_to_drop(struct page *page, void *drop)
{
    pages_drop(page, *(enum drop *)drop);
}

void pages_drop_range(struct file *file, struct page_range range, enum drop drop)
{
    for (uint64_t number = range.first; number < range.end; number++) {
        struct page *page = pages_find(file, number);
        if (page)
            pages_drop(page, drop);
    }
}

void pages_drop_rest(struct file *file, enum drop drop)
{
    struct page *pages = cache_of(file)->arena.pages;

    /* The list begins with the newest pages, so it ends with those that a walk has left. */
    for (uint32_t frame = file->first_page;
         frame && (drop != DROP_CLEAN || pages_count_clean(file));) {
        struct page *page = &pages[frame];
        frame = page->next;
        pages_drop(page, drop);
    }
}

void pages_drop_in_turns(struct file *file, struct page_range range, enum drop drop)
{
    pages_walk(file, range, visit_to_drop, &drop);
}

static void apply_rules(struct page *page, void *unused)
{
    pages_apply_pins(page);
    dirty_apply_rules(page);
}

void pages_apply_rules(struct file *file, struct page_range range)
{
    pages_walk(file, range, apply_rules, NULL);
}
