/*
 * What enters the tier. While there is room, everything does. After that only what the policy would
 * put into its main queue does; its window would rewrite the disk at every miss, and RAM does that
 * job already.
 *
 * A reader keeps to one verdict for each run of its file. A tier holds few large files, and chance
 * alone often makes one of them look better to the policy than another. So their blocks have a test
 * of their own: the victim must have been idle for well longer than three reads of the block took.
 * In shuffled epochs those span more than one epoch, and no victim is idle for two.
 */
#include "tier/state.h"

#define PIECES_TO_TURN 4 /* a run whose first piece was refused */
#define HOLES_ONE_IN 8   /* of what follows, for a hole to be filled whatever the policy says */
#define LARGE_FILE_PAGES 1024
#define NEAR_PAGES 512 /* reads end out of order, and RAM has pieces between them */
#define IDLE_PERCENT 140
#define TICKS_IN_TIER 2048 /* the unit in which a ghost has its earlier absence */

/* An eviction leaves less than a block over, in which slivers of any file would gather. */
static uint32_t room_of(const struct extents *extents)
{
    uint32_t free_slots = extents->space.free_slots;

    return extents->count < extents->capacity && free_slots >= TIER_BLOCK_PAGES ? free_slots : 0;
}

/* Leaves a ghost for the block, and returns how long ago it was missed before last. */
static uint64_t note_block(struct tier_name *name, uint64_t page)
{
    struct extents *extents = &name->tier->extents;
    uint64_t key = extents_policy_key(name->key, page);
    uint32_t now = load_relaxed(&extents->policy.now);
    uint64_t tick = extents->space.slots / TICKS_IN_TIER + 1;
    struct ghost last = {.eviction = UINT16_MAX};
    uint64_t absence =
        ghosts_take(&extents->run_ghosts, key, &last) ? now - last.last_use : UINT32_MAX;

    if (absence < extents_run_pages(extents)) { /* another piece of the same read */
        ghosts_add(&extents->run_ghosts, key, last);
        return UINT32_MAX;
    }
    ghosts_add(&extents->run_ghosts, key,
               (struct ghost){now, .eviction = (uint16_t)min_u64(absence / tick, UINT16_MAX)});
    return last.eviction == UINT16_MAX ? UINT32_MAX : absence + last.eviction * tick;
}

static void judge_block(struct tier_name *name, uint64_t page)
{
    struct run *run = &name->run;
    uint64_t span = page % RUN_GHOST_PAGES < TIER_BLOCK_PAGES
                        ? note_block(name, round_down(page, TIER_BLOCK_PAGES))
                        : UINT32_MAX;

    if (span == UINT32_MAX || run->is_admitted || run->judged_blocks++ >= PIECES_TO_TURN)
        return;
    run->is_admitted = span * IDLE_PERCENT / 100 < extents_longest_idle(&name->tier->extents);
}

static void judge_piece(struct run *run, bool is_deserved)
{
    run->deserved_in_a_row = is_deserved ? run->deserved_in_a_row + 1 : 0;
    run->is_admitted |= run->deserved_in_a_row >= PIECES_TO_TURN;
}

static void follow_run(struct tier_name *name, struct page_range piece)
{
    uint64_t run_pages = extents_run_pages(&name->tier->extents);
    struct run *run = &name->run;
    bool is_first =
        run->number != piece.first / run_pages || run->pages == 0 || run->pages >= run_pages;

    if (is_first)
        *run = (struct run){piece.first / run_pages, run->end, .near_in_a_row = run->near_in_a_row,
                            .deserved_in_a_row = PIECES_TO_TURN - 1};
    bool is_near = piece.first + NEAR_PAGES >= run->end && piece.first <= run->end + NEAR_PAGES;
    run->near_in_a_row = is_near ? run->near_in_a_row + 1 : 0;
    run->end = piece.end;
    run->pages += (uint32_t)(piece.end - piece.first);
}

static bool is_small_hole(struct tier_name *name, uint64_t page)
{
    const struct extent *next = name_extent_from(name, page);
    uint64_t hole = next ? extent_pages(next).first - page : 0;
    uint64_t wanted = max_u64(hole, TIER_BLOCK_PAGES) * HOLES_ONE_IN;
    uint64_t held = 0;

    if (wanted > extents_run_pages(&name->tier->extents))
        return false;
    for (; held < wanted && next && extent_pages(next).first == page + hole + held;
         next = name_extent_from(name, page + hole + held))
        held += next->pages;
    return held >= wanted;
}

bool admission_grant(struct tier_name *name, struct page_range piece)
{
    struct extents *extents = &name->tier->extents;
    uint16_t pages = (uint16_t)(piece.end - piece.first);
    uint64_t key = extents_policy_key(name->key, piece.first);
    bool is_deserved =
        policy_miss_extent(&extents->policy, key, pages, room_of(extents)) == POLICY_MAIN;

    if (room_of(extents) && !name->run.is_admitted)
        return true;
    follow_run(name, piece);
    bool is_large = name->file_pages >= LARGE_FILE_PAGES;
    bool is_stream =
        is_large && (name->run.near_in_a_row >= PIECES_TO_TURN ||
                     (pages == TIER_BLOCK_PAGES &&
                      (name->run.near_in_a_row || piece.first % RUN_GHOST_PAGES == 0)));
    if (is_stream)
        judge_block(name, piece.first);
    else if (!is_large)
        judge_piece(&name->run, is_deserved);
    /* A small read in a large file stands for itself. */
    if (tier_is_admitting(name) ||
        (is_large && !name->run.near_in_a_row && !is_stream && is_deserved) ||
        is_small_hole(name, piece.first))
        return true;
    if (!is_stream)
        policy_pass_extent(&extents->policy, key, pages);
    return false;
}

bool tier_is_admitting(const struct tier_name *name)
{
    return name->is_wanted || name->run.is_admitted || room_of(&name->tier->extents);
}
