/*
 * TailWatch, the replacement policy. It is logic alone, on nodes that its user embeds.
 *
 * New pages enter a small FIFO, the window. The rest live in main, a CLOCK. Ghosts remember when
 * evicted pages were last used. Time is the number of pages loaded, so it stands still while
 * everything hits. A returning page displaces main's next victim only if
 *
 *   (a) the victim has been idle for longer than the returner was away, and
 *   (b) no page was hit while it waited under main's hand in that time.
 *
 * While even main's worst page earns hits, as in a loop or in shuffled epochs, main stays frozen
 * and keeps a cache's worth of the working set. When those hits stop, second-time pages get in.
 *
 * A node is one page, or an extent that weighs several. Lengths and time are counted in pages.
 *
 * A miss is policy_miss, then policy_evict unless there is room, then policy_insert. All calls but
 * policy_touch need the user's lock.
 */
#pragma once

#include "policy/ghosts.h"

#define POLICY_NONE 0 /* not a node's id */
#define POLICY_UNUSED (-1)
#define POLICY_MAX_HITS 3
#define POLICY_RECENT_KEYS 32

enum policy_queue {
    POLICY_WINDOW,
    POLICY_MAIN,
};

struct policy_node {
    _Atomic uint32_t last_use;
    uint32_t prev, next;
    _Atomic int8_t hits; /* POLICY_UNUSED until its first use */
    uint8_t queue : 1;
    bool parked : 1;  /* off its queue */
    bool refused : 1; /* because it could not be evicted */
    uint16_t weight;  /* in pages */
};

struct policy_user {
    void *context;
    char *nodes;   /* the node of id 0 */
    size_t stride; /* bytes from one node to the next */
    /* Stays the same when a page leaves and returns. Well mixed, or a policy_page_key. */
    uint64_t (*key_of)(void *context, uint32_t id);
    /* Takes the page out of use so that it can be evicted, or refuses; it is then parked. */
    bool (*claim)(void *context, uint32_t id);
};

struct policy {
    /* What a hit reads, on a line that only a miss changes. */
    _Alignas(CACHE_LINE_BYTES) _Atomic uint32_t now;
    _Atomic uint32_t burst; /* uses closer together than this count as one */

    _Alignas(CACHE_LINE_BYTES) struct policy_user user;
    struct {
        uint32_t front, length, evictions;
    } queues[2];
    uint32_t capacity; /* as of the last miss */
    uint32_t refused_pages;
    uint32_t highest_id, heaviest; /* of all nodes so far */
    uint32_t main_victims;         /* nodes, ever */
    uint32_t
        last_returned; /* to the front of the window; the next follows it, to keep their order */
    uint32_t window_target, window_min;
    uint32_t overflow; /* how far pages in use have lately outgrown window_min */
    uint32_t readahead_pages;
    uint32_t eviction_shift; /* fits a count of evictions into a ghost */
    uint32_t tail;           /* the page under main's hand, if it has no hits */
    uint32_t last_tail_hit;
    uint32_t returns;       /* misses that found a ghost, ever */
    uint32_t early_returns; /* before the first tail hit */
    uint32_t strikes;       /* pages that came back just after main evicted them */
    uint32_t returning_run; /* misses in a row for pages that main evicted lately */
    uint32_t credit;        /* strangers that may enter main, in a loop beyond the ghosts' reach */
    uint32_t recent_keys[POLICY_RECENT_KEYS];
    struct ghosts ghosts;
};

int policy_init(struct policy *policy, const struct policy_user *user, uint32_t max_nodes);
void policy_destroy(struct policy *policy);

/* readahead_pages is the most that may be loaded and not yet used. extents sizes the ghosts. */
void policy_resize_extents(struct policy *policy, uint32_t pages, uint32_t readahead_pages,
                           uint32_t extents);

/* room is how many pages fit without an eviction. Returns the queue that the extent deserves. */
enum policy_queue policy_miss_extent(struct policy *policy, uint64_t key, uint16_t weight,
                                     uint32_t room);

/*
 * Makes room, of which to_main pages are for main. Returns the claimed victim, or POLICY_NONE. The
 * caller repeats it until there is room enough.
 */
uint32_t policy_evict_extent(struct policy *policy, uint32_t to_main, uint32_t room);

/* The extent starts out unused; its first policy_touch is no sign of reuse. */
void policy_insert_extent(struct policy *policy, uint32_t id, uint16_t weight,
                          enum policy_queue queue);

bool policy_main_has_room(const struct policy *policy, uint32_t weight);

/* In place of an insertion, for a miss that the user does not keep: it leaves only its ghost. */
void policy_pass_extent(struct policy *policy, uint64_t key, uint16_t weight);

/* For an extent that has grown or shrunk. */
void policy_reweigh(struct policy *policy, uint32_t id, uint16_t weight);

/* The first four, for a user whose nodes are single pages. */
static inline void policy_resize(struct policy *policy, uint32_t pages, uint32_t readahead_pages)
{
    policy_resize_extents(policy, pages, readahead_pages, pages);
}

static inline enum policy_queue policy_miss(struct policy *policy, uint64_t key, uint32_t room)
{
    return policy_miss_extent(policy, key, 1, room);
}

static inline uint32_t policy_evict(struct policy *policy, enum policy_queue incoming)
{
    return policy_evict_extent(policy, incoming == POLICY_MAIN, 0);
}

static inline void policy_insert(struct policy *policy, uint32_t id, enum policy_queue queue)
{
    policy_insert_extent(policy, id, 1, queue);
}

/* file is any number that names it. */
static inline uint64_t policy_page_key(uint64_t file, uint64_t number)
{
    uint64_t stretch = mix64(file * UINT64_C(0x9e3779b97f4a7c15) + number / GHOST_STRETCH_KEYS);

    return round_down(stretch, GHOST_STRETCH_KEYS) + number % GHOST_STRETCH_KEYS;
}

/*
 * Miss, eviction and insertion at once, for a stream through a full cache: pages that have no
 * history take the ids and places of the window's oldest. key is the first one's. Returns how many
 * could, which is at most the rest of its stretch, and gives the claimed ids.
 */
uint32_t policy_recycle(struct policy *policy, uint64_t key, uint32_t pages, uint32_t *ids);

/* policy_evict, but it gives up after so many refusals, if more pages than that are left to try. */
uint32_t policy_evict_soon(struct policy *policy, enum policy_queue incoming, uint32_t patience);

/* Forgets a page without leaving a ghost. */
void policy_remove(struct policy *policy, uint32_t id);

/* Gives a page's place and history to another id. */
void policy_replace(struct policy *policy, uint32_t old_id, uint32_t new_id);

/* Returns a parked page to its queue. */
void policy_unpark(struct policy *policy, uint32_t id);

/* Turns main's hand to one of its pages, which is then the next victim. */
void policy_condemn(struct policy *policy, uint32_t id);

/* Whether it is in the window, and was used exactly once. */
static inline bool policy_may_demote(const struct policy_node *node)
{
    return !node->parked && node->queue == POLICY_WINDOW && load_relaxed(&node->hits) == 0;
}

/* Makes such pages the next victims. They follow each other in the window, from first to last. */
void policy_demote(struct policy *policy, uint32_t first, uint32_t last);

static inline uint32_t policy_queued(const struct policy *policy)
{
    return policy->queues[POLICY_WINDOW].length + policy->queues[POLICY_MAIN].length;
}

/* Notes a use, and returns whether it was the first. Takes no lock: a lost update is harmless. */
static inline bool policy_touch(const struct policy *policy, struct policy_node *node)
{
    uint32_t now = load_relaxed(&policy->now);
    int hits = load_relaxed(&node->hits);

    if (likely(hits != POLICY_UNUSED &&
               now - load_relaxed(&node->last_use) < load_relaxed(&policy->burst)))
        return false;
    store_relaxed(&node->last_use, now);
    store_relaxed(&node->hits, (int8_t)(hits < POLICY_MAX_HITS ? hits + 1 : hits));
    return hits == POLICY_UNUSED;
}
