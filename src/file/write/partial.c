#include "file/write/partial.h"

#include <string.h>

#include "cache/turn.h"
#include "file/pages.h"

#define MASK_WORDS (PAGE_BYTES / 64)

/* A bit for each byte. */
struct partial {
    struct treap node; /* by page number */
    uint64_t dirty[MASK_WORDS], unsynced[MASK_WORDS];
};

static struct heap *heap_of(const struct writes *writes)
{
    return &cache_of(writes->file)->records;
}

static struct partial *find(const struct writes *writes, uint64_t number)
{
    return (struct partial *)treap_find(writes->partials, number);
}

static void set_bits(uint64_t *mask, size_t start, size_t end)
{
    for (size_t count; start < end; start += count) {
        count = min_u64(end - start, 64 - start % 64);
        mask[start / 64] |= UINT64_MAX >> (64 - count) << start % 64;
    }
}

/* The first bit from start on that has this value, or PAGE_BYTES. */
static size_t find_bit(const uint64_t *mask, size_t start, bool value)
{
    for (; start < PAGE_BYTES; start = round_down(start, 64) + 64) {
        uint64_t word = (value ? mask[start / 64] : ~mask[start / 64]) >> start % 64;
        if (word)
            return start + (size_t)__builtin_ctzll(word);
    }
    return PAGE_BYTES;
}

bool partial_reserve(struct writes *writes)
{
    if (!writes->spare_partial)
        writes->spare_partial = heap_alloc(heap_of(writes), sizeof(struct partial));
    return writes->spare_partial != NULL;
}

void partial_note(struct page *page, size_t within, size_t len)
{
    struct writes *writes = load_relaxed(&page->file)->writes;
    struct partial *partial = find(writes, page_number(page));

    if (!partial && page_is(page, PAGE_DIRTY))
        return;
    if (!partial) {
        partial = writes->spare_partial;
        writes->spare_partial = NULL;
        partial->node.key = page_number(page);
        treap_insert(&writes->partials, &partial->node);
        if (page_is(page, PAGE_UNWRITTEN) ||
            epoch_is_after(page->written_epoch, writes->synced_epoch))
            set_bits(partial->unsynced, 0, PAGE_BYTES);
    }
    set_bits(partial->dirty, within, within + len);
    if (find_bit(partial->dirty, 0, false) == PAGE_BYTES)
        partial_forget(writes, page_number(page));
}

void partial_forget(struct writes *writes, uint64_t number)
{
    struct partial *partial = find(writes, number);

    if (partial) {
        treap_remove(&writes->partials, &partial->node);
        heap_free(heap_of(writes), partial, sizeof *partial);
    }
}

size_t partial_next_piece(const struct writes *writes, uint64_t number, size_t *start, size_t end)
{
    const struct partial *partial = find(writes, number);

    if (partial) {
        *start = find_bit(partial->dirty, *start, true);
        end = min_u64(end, find_bit(partial->dirty, *start, false));
    }
    return excess(end, *start);
}

bool partial_is_ours(const struct writes *writes, uint64_t number, size_t within)
{
    const struct partial *partial = find(writes, number);

    return !partial ||
           ((partial->dirty[within / 64] | partial->unsynced[within / 64]) >> within % 64 & 1);
}

void partial_begin_write(struct writes *writes, uint64_t number)
{
    struct partial *partial = find(writes, number);

    for (size_t i = 0; partial && i < MASK_WORDS; i++) {
        partial->unsynced[i] |= partial->dirty[i];
        partial->dirty[i] = 0;
    }
}

void partial_rewrite(struct writes *writes, uint64_t number)
{
    struct partial *partial = find(writes, number);

    for (size_t i = 0; partial && i < MASK_WORDS; i++)
        partial->dirty[i] |= partial->unsynced[i];
}

void partials_note_sync(struct writes *writes)
{
    struct turn turn = {cache_of(writes->file)};
    struct treap *node;

    for (uint64_t number = 0; (node = treap_ceiling(writes->partials, number));
         number++, turn_step(&turn)) {
        const struct page *page = pages_find(writes->file, number = node->key);
        if (page_is(page, PAGE_WRITING) ||
            epoch_is_after(page->written_epoch, writes->synced_epoch))
            continue;
        if (page_is(page, PAGE_UNWRITTEN))
            memset(((struct partial *)node)->unsynced, 0, MASK_WORDS * sizeof(uint64_t));
        else
            partial_forget(writes, number);
    }
}

void partials_destroy(struct writes *writes)
{
    while (writes->partials)
        partial_forget(writes, writes->partials->key);
    if (writes->spare_partial)
        heap_free(heap_of(writes), writes->spare_partial, sizeof(struct partial));
}
