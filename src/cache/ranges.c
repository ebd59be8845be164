#include "cache/ranges.h"

struct range {
    struct treap node; /* by first page */
    uint64_t end;
};

static struct range *range_from(const struct ranges *ranges, uint64_t number)
{
    return (struct range *)treap_ceiling(ranges->root, number);
}

static struct range *range_before(const struct ranges *ranges, uint64_t number)
{
    return number ? (struct range *)treap_floor(ranges->root, number - 1) : NULL;
}

static void delete_range(struct ranges *ranges, struct heap *heap, struct range *range)
{
    treap_remove(&ranges->root, &range->node);
    heap_free(heap, range, sizeof *range);
}

static bool insert_range(struct ranges *ranges, struct range *range, uint64_t first, uint64_t end)
{
    if (!range)
        return false;
    range->node.key = first;
    range->end = end;
    treap_insert(&ranges->root, &range->node);
    return true;
}

static bool add(struct ranges *ranges, struct heap *heap, struct page_range added)
{
    struct range *host = (struct range *)treap_floor(ranges->root, added.first);

    if (!host || host->end < added.first) {
        host = heap_alloc(heap, sizeof *host);
        if (!insert_range(ranges, host, added.first, added.end))
            return false;
    }
    host->end = max_u64(host->end, added.end);
    for (struct range *next;
         (next = range_from(ranges, host->node.key + 1)) && next->node.key <= host->end;) {
        host->end = max_u64(host->end, next->end);
        delete_range(ranges, heap, next);
    }
    return true;
}

static bool subtract(struct ranges *ranges, struct heap *heap, struct page_range removed)
{
    struct range *range = range_before(ranges, removed.first);

    if (range && range->end > removed.end &&
        !insert_range(ranges, heap_alloc(heap, sizeof *range), removed.end, range->end))
        return false;
    if (range)
        range->end = min_u64(range->end, removed.first);

    while ((range = range_from(ranges, removed.first)) && range->node.key < removed.end) {
        if (range->end <= removed.end) {
            delete_range(ranges, heap, range);
        } else {
            treap_remove(&ranges->root, &range->node);
            insert_range(ranges, range, removed.end, range->end);
        }
    }
    return true;
}

bool ranges_assign(struct ranges *ranges, struct heap *heap, struct page_range range, bool member)
{
    return member ? add(ranges, heap, range) : subtract(ranges, heap, range);
}

struct page_range ranges_next(const struct ranges *ranges, uint64_t number)
{
    const struct range *range = range_before(ranges, number);

    if (!range || range->end <= number)
        range = range_from(ranges, number);
    return range ? (struct page_range){range->node.key, range->end}
                 : (struct page_range){END_OF_PAGES, END_OF_PAGES};
}

uint64_t ranges_end_at(const struct ranges *ranges, uint64_t number)
{
    const struct range *range = range_before(ranges, number + 1);

    return range && range->end > number ? range->end : 0;
}

void ranges_clear(struct ranges *ranges, struct heap *heap)
{
    while (ranges->root)
        delete_range(ranges, heap, (struct range *)ranges->root);
}
