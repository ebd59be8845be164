#include "policy/policy.h"

#define HAND_MAX_STEPS 256
#define ADMISSION_TRIES 16
#define STRIKES_PER_TAIL_HIT 8
#define RETURNING_RUN_PAGES 16
#define LONG_LOOP_CAPACITIES 4
#define LONG_LOOP_CREDIT 32
#define OVERFLOW_PAGES 512 /* what any cache may need for its requests in flight */
#define OVERFLOW_FADES_EVERY 128
#define REUSE_PROBES 4

static struct policy_node *node(const struct policy *policy, uint32_t id)
{
    return (struct policy_node *)(void *)(policy->user.nodes + id * policy->user.stride);
}

static int hits(const struct policy *policy, uint32_t id)
{
    return load_relaxed(&node(policy, id)->hits);
}

static uint32_t age(const struct policy *policy, uint32_t time)
{
    return load_relaxed(&policy->now) - time;
}

static uint32_t idle_time(const struct policy *policy, uint32_t id)
{
    return age(policy, load_relaxed(&node(policy, id)->last_use));
}

/* ---- The two queues, each a ring ---- */

static void link_before(struct policy *policy, uint32_t id, uint32_t successor)
{
    struct policy_node *n = node(policy, id);

    n->next = successor;
    n->prev = node(policy, successor)->prev;
    node(policy, n->prev)->next = id;
    node(policy, successor)->prev = id;
}

static void push_back(struct policy *policy, uint32_t id, enum policy_queue queue)
{
    struct policy_node *n = node(policy, id);

    n->queue = queue == POLICY_MAIN;
    n->parked = false;
    policy->queues[queue].length += n->weight;
    if (policy->queues[queue].front)
        link_before(policy, id, policy->queues[queue].front);
    else
        n->prev = n->next = policy->queues[queue].front = id;
}

static void unlink_node(struct policy *policy, uint32_t id)
{
    const struct policy_node *n = node(policy, id);

    node(policy, n->prev)->next = n->next;
    node(policy, n->next)->prev = n->prev;
    policy->queues[n->queue].length -= n->weight;
    if (policy->queues[n->queue].length == 0)
        policy->queues[n->queue].front = POLICY_NONE;
    else if (policy->queues[n->queue].front == id)
        policy->queues[n->queue].front = n->next;
    if (policy->last_returned == id)
        policy->last_returned = POLICY_NONE;
    if (policy->tail == id)
        policy->tail = POLICY_NONE;
}

static void pass_main_front(struct policy *policy)
{
    policy->queues[POLICY_MAIN].front = node(policy, policy->queues[POLICY_MAIN].front)->next;
}

/* Turns main's hand to its next victim. Main must not be empty. */
static uint32_t hand(struct policy *policy)
{
    for (int step = 0; step < HAND_MAX_STEPS; step++) {
        uint32_t id = policy->queues[POLICY_MAIN].front;
        int count = hits(policy, id);
        if (count <= 0)
            break;
        store_relaxed(&node(policy, id)->hits, (int8_t)(count - 1));
        pass_main_front(policy);
    }
    return policy->queues[POLICY_MAIN].front;
}

static uint32_t window_floor(const struct policy *policy)
{
    return policy->window_min + policy->overflow;
}

static uint32_t main_target(const struct policy *policy)
{
    return (uint32_t)excess(policy->capacity, max_u64(policy->window_target, window_floor(policy)));
}

/*
 * A few pages that are held for a moment still count. Otherwise main would give up a page for each,
 * take others when they return, and so slowly turn into a FIFO.
 */
static void measure_capacity(struct policy *policy, uint32_t room)
{
    policy->capacity = policy_queued(policy) + room +
                       (uint32_t)min_u64(policy->refused_pages, window_floor(policy));
}

static void set_refused(struct policy *policy, uint32_t id, bool refused)
{
    policy->refused_pages +=
        ((uint32_t)refused - node(policy, id)->refused) * node(policy, id)->weight;
    node(policy, id)->refused = refused;
}

bool policy_main_has_room(const struct policy *policy, uint32_t weight)
{
    return policy->queues[POLICY_MAIN].length + weight <= main_target(policy);
}

/* ---- Admission ---- */

static void set_window_target(struct policy *policy, uint32_t target)
{
    policy->window_target =
        (uint32_t)max_u64(min_u64(target, policy->capacity / 2), policy->window_min);
}

static void note_tail_hit(struct policy *policy)
{
    policy->last_tail_hit = load_relaxed(&policy->now);
    policy->strikes = 0;
}

/* Whether any of so many keys in a row did. */
static bool left_main_recently(const struct policy *policy, uint64_t key, uint32_t count)
{
    int matches = 0;

    for (int i = 0; i < POLICY_RECENT_KEYS; i++)
        matches += policy->recent_keys[i] - (uint32_t)key < count;
    return matches != 0;
}

static void track_tail(struct policy *policy, uint64_t key, uint32_t weight)
{
    if (policy->tail && hits(policy, policy->tail) > 0) {
        note_tail_hit(policy);
        set_window_target(policy, policy->window_target - policy->window_target / 8);
    }
    if (!left_main_recently(policy, key, 1))
        return;
    policy->strikes += weight;
    if (policy->strikes >= STRIKES_PER_TAIL_HIT)
        note_tail_hit(policy);
}

/* Test (a). One lively page under the hand must not shield the stale ones behind it. */
static bool finds_staler_victim(struct policy *policy, uint64_t absence, int retries)
{
    if (policy->queues[POLICY_MAIN].length == 0)
        return true;
    for (; idle_time(policy, hand(policy)) <= absence; retries--) {
        if (retries == 0)
            return false;
        pass_main_front(policy);
    }
    return true;
}

static uint16_t coarse_evictions(const struct policy *policy, enum policy_queue queue)
{
    return (uint16_t)(policy->queues[queue].evictions >> policy->eviction_shift);
}

static bool was_just_evicted(const struct policy *policy, const struct ghost *ghost)
{
    uint16_t since = (uint16_t)(coarse_evictions(policy, ghost->from_main) - ghost->eviction);

    return since < (policy->capacity >> policy->eviction_shift) / 10;
}

/* One large record is more pages than recent_keys holds, so its return is told by its length. */
static void track_runs(struct policy *policy, bool just_left_main, uint32_t weight)
{
    policy->returning_run = just_left_main ? policy->returning_run + weight : 0;
    if (policy->returning_run >= RETURNING_RUN_PAGES)
        note_tail_hit(policy);
}

/* A queue that only just lost a page which came back deserves more room. */
static void adapt_window(struct policy *policy, const struct ghost *ghost, bool admitted,
                         uint32_t weight)
{
    if (!was_just_evicted(policy, ghost))
        return;
    if (ghost->from_main)
        set_window_target(policy, (uint32_t)excess(policy->window_target, weight));
    else if (admitted)
        set_window_target(policy, policy->window_target + weight);
}

/*
 * Main is first filled with whatever comes, so its tail has no record yet. If the other pages turn
 * out to be read again, the first to return are part of an epoch, and no new working set.
 */
static bool awaits_record(struct policy *policy, uint32_t weight)
{
    if (policy->last_tail_hit || policy->queues[POLICY_MAIN].length == 0)
        return false;
    for (uint64_t i = 0; i < REUSE_PROBES; i++) {
        uint64_t draw = mix64((uint64_t)load_relaxed(&policy->now) * REUSE_PROBES + i);
        uint32_t id = 1 + (uint32_t)(draw % min_u64(policy->capacity, policy->highest_id));
        if (node(policy, id)->queue == POLICY_MAIN && hits(policy, id) == 1)
            note_tail_hit(policy);
    }
    policy->early_returns += weight;
    return policy->early_returns <= policy->capacity / 16;
}

static bool admits(struct policy *policy, uint64_t key, uint32_t weight)
{
    uint64_t long_loop = (uint64_t)LONG_LOOP_CAPACITIES * policy->capacity;
    struct ghost ghost;
    bool has_returned = ghosts_take(&policy->ghosts, key, &ghost);

    track_runs(policy, has_returned && ghost.from_main && was_just_evicted(policy, &ghost), weight);
    if (!has_returned) {
        if (policy->credit == 0)
            return false;
        policy->credit = (uint32_t)excess(policy->credit, weight);
        return finds_staler_victim(policy, long_loop, 0);
    }
    policy->returns++;
    /* A page that is read ahead seems to be back early, and in a loop would displace its equals. */
    uint32_t absence = age(policy, ghost.last_use) + policy->readahead_pages;
    bool admitted = !awaits_record(policy, weight) &&
                    absence < age(policy, policy->last_tail_hit) && /* test (b) */
                    finds_staler_victim(policy, absence, ADMISSION_TRIES);

    adapt_window(policy, &ghost, admitted, weight);
    if (admitted && absence > long_loop)
        policy->credit = LONG_LOOP_CREDIT * weight;
    return admitted || policy_main_has_room(policy, weight);
}

enum policy_queue policy_miss_extent(struct policy *policy, uint64_t key, uint16_t weight,
                                     uint32_t room)
{
    measure_capacity(policy, room);
    store_relaxed(&policy->now, load_relaxed(&policy->now) + weight);
    track_tail(policy, key, weight);
    policy->overflow -= policy->overflow && load_relaxed(&policy->now) % OVERFLOW_FADES_EVERY == 0;

    bool admitted = admits(policy, key, weight);
    /* Extents never fill a cache exactly, so a small one often finds room in a full cache. */
    if (room >= policy->heaviest)
        admitted = false;
    return admitted || (room >= weight && policy_main_has_room(policy, weight)) ? POLICY_MAIN
                                                                                : POLICY_WINDOW;
}

static void choose_tail(struct policy *policy)
{
    policy->tail = POLICY_NONE;
    if (policy_queued(policy) + policy->refused_pages + policy->heaviest > policy->capacity &&
        policy->queues[POLICY_MAIN].length && hits(policy, hand(policy)) <= 0)
        policy->tail = policy->queues[POLICY_MAIN].front;
}

void policy_insert_extent(struct policy *policy, uint32_t id, uint16_t weight,
                          enum policy_queue queue)
{
    policy->highest_id = (uint32_t)max_u64(policy->highest_id, id);
    policy->heaviest = (uint32_t)max_u64(policy->heaviest, weight);
    node(policy, id)->weight = weight;
    store_relaxed(&node(policy, id)->last_use, load_relaxed(&policy->now));
    store_relaxed(&node(policy, id)->hits, POLICY_UNUSED);
    node(policy, id)->refused = false;
    push_back(policy, id, queue);
    choose_tail(policy);
}

void policy_pass_extent(struct policy *policy, uint64_t key, uint16_t weight)
{
    policy->queues[POLICY_WINDOW].evictions += weight;
    ghosts_add(&policy->ghosts, key,
               (struct ghost){.last_use = load_relaxed(&policy->now),
                              .eviction = coarse_evictions(policy, POLICY_WINDOW)});
    choose_tail(policy);
}

/* ---- Eviction ---- */

/* If main took its page back at the next chance, it would lose another to the next burst. */
static void note_overflow(struct policy *policy)
{
    uint64_t most = min_u64(max_u64(policy->window_min, OVERFLOW_PAGES), policy->capacity / 4);

    policy->overflow = (uint32_t)min_u64(policy->overflow + 1, most);
}

static uint32_t choose_victim(struct policy *policy, uint32_t to_main)
{
    for (;;) {
        uint32_t main_length = policy->queues[POLICY_MAIN].length;
        uint32_t oldest = policy->queues[POLICY_WINDOW].front;

        if (!oldest && policy->refused_pages)
            note_overflow(policy);
        if (main_length && (!oldest || main_length + to_main > main_target(policy)))
            return hand(policy);
        if (!oldest || hits(policy, oldest) <= 0)
            return oldest;
        unlink_node(policy, oldest);
        store_relaxed(&node(policy, oldest)->hits, 0);
        push_back(policy, oldest, POLICY_MAIN);
    }
}

static inline void leave_ghost(struct policy *policy, uint32_t id)
{
    const struct policy_node *n = node(policy, id);
    uint64_t key = policy->user.key_of(policy->user.context, id);

    policy->queues[n->queue].evictions += n->weight;
    if (n->queue == POLICY_MAIN)
        policy->recent_keys[++policy->main_victims % POLICY_RECENT_KEYS] = (uint32_t)key;
    ghosts_add(&policy->ghosts, key,
               (struct ghost){
                   .last_use = load_relaxed(&n->last_use),
                   .from_main = n->queue == POLICY_MAIN,
                   .eviction = coarse_evictions(policy, n->queue),
               });
}

static uint32_t evict(struct policy *policy, uint32_t to_main, uint32_t room, uint32_t patience)
{
    for (uint32_t refusals = 0; refusals < patience || policy_queued(policy) <= patience;
         refusals++) {
        measure_capacity(policy, room);
        uint32_t id = choose_victim(policy, to_main);
        if (id == POLICY_NONE)
            return id;

        unlink_node(policy, id);
        node(policy, id)->parked = true;
        if (policy->user.claim(policy->user.context, id)) {
            if (hits(policy, id) != POLICY_UNUSED)
                leave_ghost(policy, id);
            return id;
        }
        set_refused(policy, id, true);
    }
    return POLICY_NONE;
}

uint32_t policy_evict_extent(struct policy *policy, uint32_t to_main, uint32_t room)
{
    return evict(policy, to_main, room, UINT32_MAX);
}

uint32_t policy_evict_soon(struct policy *policy, enum policy_queue incoming, uint32_t patience)
{
    return evict(policy, incoming == POLICY_MAIN, 0, patience);
}

/* How many of the pages a miss would only put into the window, at the cost of its oldest. */
static uint32_t count_strangers(struct policy *policy, uint64_t key, uint32_t pages)
{
    uint32_t now = load_relaxed(&policy->now);

    pages = (uint32_t)min_u64(pages, GHOST_STRETCH_KEYS - key % GHOST_STRETCH_KEYS);
    /* A late hit can make a page that was just recycled look like the oldest again. */
    pages = (uint32_t)min_u64(pages, policy->queues[POLICY_WINDOW].length);
    if (policy->overflow)
        pages = (uint32_t)min_u64(pages, OVERFLOW_FADES_EVERY - 1 - now % OVERFLOW_FADES_EVERY);
    measure_capacity(policy, 0);
    if (policy->credit || (policy->tail && hits(policy, policy->tail) > 0) ||
        policy->queues[POLICY_MAIN].length > main_target(policy) ||
        left_main_recently(policy, key, pages))
        return 0;
    return ghosts_count_absent(&policy->ghosts, key, pages);
}

uint32_t policy_recycle(struct policy *policy, uint64_t key, uint32_t pages, uint32_t *ids)
{
    uint32_t strangers = count_strangers(policy, key, pages);
    uint32_t now = load_relaxed(&policy->now);
    uint32_t id = policy->queues[POLICY_WINDOW].front;
    uint32_t count = 0;

    /* The window is a ring, so its front becomes its back without a change of links. */
    for (;
         count < strangers && hits(policy, id) == 0 && policy->user.claim(policy->user.context, id);
         id = node(policy, id)->next) {
        leave_ghost(policy, id);
        store_relaxed(&node(policy, id)->last_use, ++now);
        store_relaxed(&node(policy, id)->hits, POLICY_UNUSED);
        if (policy->last_returned == id)
            policy->last_returned = POLICY_NONE;
        ids[count++] = id;
    }
    if (count) {
        policy->queues[POLICY_WINDOW].front = id;
        store_relaxed(&policy->now, now);
        policy->returning_run = 0;
        choose_tail(policy);
    }
    return count;
}

/* ---- What happens to pages between misses ---- */

void policy_remove(struct policy *policy, uint32_t id)
{
    if (!node(policy, id)->parked)
        unlink_node(policy, id);
    node(policy, id)->parked = true;
    set_refused(policy, id, false);
}

void policy_replace(struct policy *policy, uint32_t old_id, uint32_t new_id)
{
    const struct policy_node *old = node(policy, old_id);
    struct policy_node *new = node(policy, new_id);

    store_relaxed(&new->last_use, load_relaxed(&old->last_use));
    store_relaxed(&new->hits, load_relaxed(&old->hits));
    new->queue = old->queue;
    new->weight = old->weight;
    new->parked = old->parked;
    new->refused = old->refused;
    node(policy, old_id)->refused = false;
    if (old->parked)
        return;
    link_before(policy, new_id, old->next);
    policy->queues[old->queue].length += old->weight;
    policy_remove(policy, old_id);
}

void policy_reweigh(struct policy *policy, uint32_t id, uint16_t weight)
{
    struct policy_node *n = node(policy, id);
    uint32_t growth = (uint32_t)weight - n->weight;

    if (n->refused)
        policy->refused_pages += growth;
    if (!n->parked)
        policy->queues[n->queue].length += growth;
    policy->heaviest = (uint32_t)max_u64(policy->heaviest, weight);
    n->weight = weight;
}

static void return_to_front(struct policy *policy, uint32_t id)
{
    if (policy->last_returned) {
        link_before(policy, id, node(policy, policy->last_returned)->next);
        node(policy, id)->parked = false;
        policy->queues[POLICY_WINDOW].length += node(policy, id)->weight;
    } else {
        push_back(policy, id, POLICY_WINDOW);
        policy->queues[POLICY_WINDOW].front = id;
    }
    policy->last_returned = id;
}

void policy_unpark(struct policy *policy, uint32_t id)
{
    const struct policy_node *n = node(policy, id);
    /* It was the victim already, and at the back it would outlast pages that wait for their reader.
     */
    bool is_next_victim = n->refused && n->queue == POLICY_WINDOW && hits(policy, id) == 0;

    set_refused(policy, id, false);
    if (is_next_victim)
        return_to_front(policy, id);
    else if (n->parked)
        push_back(policy, id, n->queue);
}

void policy_condemn(struct policy *policy, uint32_t id)
{
    unlink_node(policy, id);
    push_back(policy, id, POLICY_MAIN);
    policy->queues[POLICY_MAIN].front = id;
    store_relaxed(&node(policy, id)->hits, 0);
}

void policy_demote(struct policy *policy, uint32_t first, uint32_t last)
{
    uint32_t front = policy->queues[POLICY_WINDOW].front;
    uint32_t before = node(policy, first)->prev;
    uint32_t after = node(policy, last)->next;

    policy->queues[POLICY_WINDOW].front = first;
    if (first == front || after == front)
        return;
    node(policy, before)->next = after;
    node(policy, after)->prev = before;
    node(policy, first)->prev = node(policy, front)->prev;
    node(policy, node(policy, first)->prev)->next = first;
    node(policy, last)->next = front;
    node(policy, front)->prev = last;
}

int policy_init(struct policy *policy, const struct policy_user *user, uint32_t max_nodes)
{
    *policy = (struct policy){.user = *user, .heaviest = 1};
    return ghosts_init(&policy->ghosts, max_nodes);
}

void policy_destroy(struct policy *policy)
{
    ghosts_destroy(&policy->ghosts);
}

void policy_resize_extents(struct policy *policy, uint32_t pages, uint32_t readahead_pages,
                           uint32_t extents)
{
    /* Read-ahead must neither push itself out of the window nor make one use look like two. */
    uint32_t span = (uint32_t)max_u64(pages / 100, readahead_pages);

    store_relaxed(&policy->burst, (uint32_t)max_u64(1, span));
    policy->capacity = pages;
    policy->readahead_pages = readahead_pages;
    policy->window_min = (uint32_t)max_u64(2, span);
    set_window_target(policy, policy->window_target);
    for (policy->eviction_shift = 0; (pages >> policy->eviction_shift) >= 2048;)
        policy->eviction_shift++;
    ghosts_resize(&policy->ghosts, extents);
}
