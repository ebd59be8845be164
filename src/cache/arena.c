#include "cache/arena.h"

#define WORD_BITS 64

static uint64_t bit(uint32_t index)
{
    return UINT64_C(1) << (index % WORD_BITS);
}

static bool is_set(const uint64_t *bits, uint32_t index)
{
    return (bits[index / WORD_BITS] & bit(index)) != 0;
}

int arena_init(struct arena *arena, uint32_t max_frames)
{
    size_t slots = (size_t)max_frames + 1;
    size_t words = slots / WORD_BITS + 1;

    *arena = (struct arena){.max_frames = max_frames, .end = 1};
    int error = region_reserve_closed(&arena->byte_region, slots * PAGE_BYTES);
    if (!error)
        error = region_reserve(&arena->page_region, (slots + 1) * sizeof(struct page));
    if (!error)
        error = region_reserve(&arena->bit_region, 3 * words * sizeof(uint64_t));
    if (error) {
        arena_destroy(arena);
        return error;
    }
    arena->bytes = arena->byte_region.base;
    arena->pages = (struct page *)(void *)arena->page_region.base;
    arena->live_bits = (uint64_t *)(void *)arena->bit_region.base;
    arena->free_bits = arena->live_bits + words;
    arena->free_summary = arena->free_bits + words;
    return 0;
}

void arena_destroy(struct arena *arena)
{
    region_free(&arena->byte_region);
    region_free(&arena->page_region);
    region_free(&arena->bit_region);
}

bool arena_is_free(const struct arena *arena, uint32_t frame)
{
    return is_set(arena->free_bits, frame);
}

static void mark_free(struct arena *arena, uint32_t word, uint64_t frames, uint32_t count)
{
    if (arena->free_frames == 0 || word * WORD_BITS < arena->lowest_free)
        arena->lowest_free = word * WORD_BITS;
    arena->free_bits[word] |= frames;
    arena->free_summary[word / WORD_BITS] |= bit(word);
    arena->free_frames += count;
}

static void unmark_free(struct arena *arena, uint32_t frame)
{
    uint32_t word = frame / WORD_BITS;

    arena->free_bits[word] &= ~bit(frame);
    if (!arena->free_bits[word])
        arena->free_summary[word / WORD_BITS] &= ~bit(word);
    arena->free_frames--;
}

uint32_t arena_take(struct arena *arena)
{
    if (arena->free_frames == 0)
        return NO_FRAME;

    uint32_t group = arena->lowest_free / WORD_BITS / WORD_BITS;
    while (!arena->free_summary[group])
        group++;
    uint32_t word = group * WORD_BITS + (uint32_t)__builtin_ctzll(arena->free_summary[group]);
    uint32_t frame = word * WORD_BITS + (uint32_t)__builtin_ctzll(arena->free_bits[word]);

    unmark_free(arena, frame);
    arena->lowest_free = frame;
    arena->highest_taken = (uint32_t)max_u64(arena->highest_taken, frame);
    return frame;
}

void arena_put(struct arena *arena, uint32_t frame)
{
    assert(is_set(arena->live_bits, frame) && !arena_is_free(arena, frame));
    mark_free(arena, frame / WORD_BITS, bit(frame), 1);
}

/* Huge pages must not cover a retired frame, or they would give it memory again. */
static void advise_huge_pages(struct arena *arena, uint32_t first_retired)
{
    region_use(&arena->byte_region, arena->has_holes ? 0 : first_retired * PAGE_BYTES);
    region_use(&arena->page_region, first_retired * sizeof(struct page));
}

void arena_allow_holes(struct arena *arena)
{
    arena->has_holes = true;
    region_use(&arena->byte_region, 0);
}

void arena_grow(struct arena *arena, uint32_t live_frames)
{
    uint32_t frame = 1;

    assert(live_frames <= arena->max_frames);
    while (arena->live_frames < live_frames) {
        uint32_t word = frame / WORD_BITS;
        bool whole_word = frame % WORD_BITS == 0 && live_frames - arena->live_frames >= WORD_BITS;
        uint64_t revived = (whole_word ? UINT64_MAX : bit(frame)) & ~arena->live_bits[word];

        if (revived) {
            uint32_t count = (uint32_t)__builtin_popcountll(revived);
            arena->live_bits[word] |= revived;
            arena->live_frames += count;
            mark_free(arena, word, revived, count);
        }
        frame += whole_word ? WORD_BITS : 1;
    }
    if (frame > 1)
        advise_huge_pages(arena, frame);
    arena->end = (uint32_t)max_u64(arena->end, frame);
}

void arena_retire(struct arena *arena, uint32_t frame)
{
    unmark_free(arena, frame);
    arena->live_bits[frame / WORD_BITS] &= ~bit(frame);
    arena->live_frames--;
}

void arena_trim(struct arena *arena, uint32_t first, uint32_t end)
{
    uint32_t first_retired = 1;

    while (is_set(arena->live_bits, first_retired))
        first_retired = arena->live_bits[first_retired / WORD_BITS] == UINT64_MAX
                            ? first_retired + WORD_BITS
                            : first_retired + 1;
    advise_huge_pages(arena, first_retired);

    for (uint32_t frame = first; frame < end; frame++) {
        uint32_t start = frame;
        while (frame < end && !is_set(arena->live_bits, frame))
            frame++;
        size_t count = frame - start;
        region_release(&arena->byte_region, start * PAGE_BYTES, count * PAGE_BYTES);
        region_release(&arena->page_region, start * sizeof(struct page),
                       count * sizeof(struct page));
    }
    while (arena->end > 1 && !is_set(arena->live_bits, arena->end - 1))
        arena->end--;
    arena->highest_taken = (uint32_t)min_u64(arena->highest_taken, arena->end - 1);
}
