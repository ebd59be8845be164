#include "cache/tally.h"

#include <pthread.h>

__thread unsigned tally_own_slot;

/* A slot number is the same in every cache, and is given up when its thread exits. */
static atomic_bool slot_taken[TALLY_SLOTS];
static pthread_key_t exit_key;
static bool has_exit_key;

static void give_up_slot(void *taken)
{
    tally_own_slot = TALLY_SHARED_SLOT;
    atomic_store((atomic_bool *)taken, false);
}

static void create_exit_key(void)
{
    has_exit_key = pthread_key_create(&exit_key, give_up_slot) == 0;
}

static unsigned claim_slot(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, create_exit_key);
    for (unsigned slot = TALLY_SHARED_SLOT + 1; has_exit_key && slot < TALLY_SLOTS; slot++) {
        if (!atomic_exchange(&slot_taken[slot], true)) {
            pthread_setspecific(exit_key, &slot_taken[slot]);
            return slot;
        }
    }
    return TALLY_SHARED_SLOT;
}

void tally_add_slowly(struct tally *tally, uint64_t hit_bytes, uint64_t miss_bytes)
{
    if (tally_own_slot == 0)
        tally_own_slot = claim_slot();
    atomic_fetch_add(&tally->slots[tally_own_slot].hit_bytes, hit_bytes);
    atomic_fetch_add(&tally->slots[tally_own_slot].miss_bytes, miss_bytes);
}

void tally_sum(const struct tally *tally, uint64_t *hit_bytes, uint64_t *miss_bytes)
{
    *hit_bytes = *miss_bytes = 0;
    for (int slot = 0; slot < TALLY_SLOTS; slot++) {
        *hit_bytes += load_relaxed(&tally->slots[slot].hit_bytes);
        *miss_bytes += load_relaxed(&tally->slots[slot].miss_bytes);
    }
}
