#include "cache/bitset.h"

#define WORD_BITS 64

struct bitset_word {
    struct treap node; /* by number / WORD_BITS */
    uint64_t bits;     /* never zero while in the tree */
};

static struct bitset_word *word_of(const struct bitset *set, uint64_t number)
{
    return (struct bitset_word *)treap_find(set->root, number / WORD_BITS);
}

bool bitset_reserve(struct bitset *set, struct heap *heap)
{
    if (!set->spare)
        set->spare = heap_alloc(heap, sizeof *set->spare);
    return set->spare != NULL;
}

void bitset_add(struct bitset *set, uint64_t number)
{
    struct bitset_word *word = word_of(set, number);

    if (!word) {
        word = set->spare;
        set->spare = NULL;
        word->node.key = number / WORD_BITS;
        treap_insert(&set->root, &word->node);
    }
    word->bits |= UINT64_C(1) << (number % WORD_BITS);
}

void bitset_remove(struct bitset *set, struct heap *heap, uint64_t number)
{
    struct bitset_word *word = word_of(set, number);

    word->bits &= ~(UINT64_C(1) << (number % WORD_BITS));
    if (word->bits)
        return;
    treap_remove(&set->root, &word->node);
    heap_free(heap, word, sizeof *word);
}

void bitset_destroy(struct bitset *set, struct heap *heap)
{
    assert(!set->root);
    if (set->spare)
        heap_free(heap, set->spare, sizeof *set->spare);
}

uint64_t bitset_next(const struct bitset *set, uint64_t number)
{
    const struct bitset_word *word = word_of(set, number);
    uint64_t bits = word ? word->bits & (UINT64_MAX << (number % WORD_BITS)) : 0;

    if (!bits) {
        word = (struct bitset_word *)treap_ceiling(set->root, number / WORD_BITS + 1);
        if (!word)
            return END_OF_PAGES;
        bits = word->bits;
    }
    return word->node.key * WORD_BITS + (uint64_t)__builtin_ctzll(bits);
}

uint64_t bitset_end(const struct bitset *set)
{
    const struct bitset_word *word = (struct bitset_word *)treap_floor(set->root, UINT64_MAX);

    return word ? (word->node.key + 1) * WORD_BITS - (uint64_t)__builtin_clzll(word->bits) : 0;
}
