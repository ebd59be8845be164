/* Going through the cached pages of a file, at once or in turns. */
#include "cache/turn.h"
#include "file/mapped.h"
#include "file/pages.h"
#include "file/write/dirty.h"

#define MANY_PAGES_PER_TURN_STEP 16

bool pages_are_many(const struct file *file)
{
    return file->page_count > MANY_PAGES_PER_TURN_STEP * cache_of(file)->turn_steps;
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

/* turn is NULL for a visit. */
static void step(struct file *file, struct turn *turn)
{
    if (!turn || !turn_is_over(turn))
        return;
    mapped_flush(file->device->files);
    turn_pass(turn);
}

static void go_by_number(struct file *file, struct page_range range, page_visitor *visit,
                         void *context, struct turn *turn)
{
    for (uint64_t number = range.first; number < range.end; number++) {
        struct page *page = pages_find(file, number);
        if (page)
            visit(page, context);
        step(file, turn);
    }
}

static void go_by_list(struct file *file, struct page_range range, page_visitor *visit,
                       void *context, struct turn *turn, uint32_t *next)
{
    struct page *pages = cache_of(file)->arena.pages;

    for (*next = file->first_page; *next;) {
        struct page *page = &pages[*next];
        *next = page->next;
        if (lies_in(page, range))
            visit(page, context);
        step(file, turn);
    }
}

void pages_visit(struct file *file, struct page_range range, page_visitor *visit, void *context)
{
    if (goes_by_number(file, range))
        go_by_number(file, range, visit, context, NULL);
    else
        go_by_list(file, range, visit, context, NULL, &(uint32_t){0});
}

void pages_walk(struct file *file, struct page_range range, page_visitor *visit, void *context)
{
    struct cache *cache = cache_of(file);
    struct turn turn = {cache};

    if (goes_by_number(file, range)) {
        go_by_number(file, range, visit, context, &turn);
        return;
    }
    sleep_lock(cache, &file->walking);
    go_by_list(file, range, visit, context, &turn, &file->walk_frame);
    sleep_unlock(cache, &file->walking);
}

static void visit_to_drop(struct page *page, void *drop)
{
    pages_drop(page, *(enum drop *)drop);
}

void pages_drop_range(struct file *file, struct page_range range, enum drop drop)
{
    pages_visit(file, range, visit_to_drop, &drop);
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
