#include "policy/curve.h"

#include <stdlib.h>

#define SAMPLED_PAGES 2048 /* at the present budget */
#define FADE_AFTER_USES (UINT64_C(256) * SAMPLED_PAGES)

/* From a quarter to four times the budget, in equal ratios. */
static const uint32_t percents[CURVE_POINTS] = {25, 35, 50, 71, 100, 141, 200, 283, 400};

struct miniature_page {
    struct policy_node node;
    uint64_t key;
    uint32_t hash_next;
};

static uint64_t key_of(void *context, uint32_t id)
{
    return ((struct miniature *)context)->pages[id].key;
}

static bool claim(void *context, uint32_t id)
{
    return true;
}

static uint32_t *bucket_of(const struct miniature *miniature, uint64_t key)
{
    return &miniature->buckets[(key >> 32) * miniature->capacity >> 32];
}

static uint32_t *link_to(const struct miniature *miniature, uint64_t key)
{
    uint32_t *link = bucket_of(miniature, key);

    while (*link && miniature->pages[*link].key != key)
        link = &miniature->pages[*link].hash_next;
    return link;
}

static uint32_t load(struct miniature *miniature, uint64_t key)
{
    uint32_t room = miniature->capacity - miniature->count;
    enum policy_queue queue = policy_miss(&miniature->policy, key, room);
    uint32_t id = room ? ++miniature->count : policy_evict(&miniature->policy, queue);
    struct miniature_page *page = &miniature->pages[id];

    if (!room)
        *link_to(miniature, page->key) = page->hash_next;
    page->key = key;
    page->hash_next = POLICY_NONE;
    *link_to(miniature, key) = id;
    policy_insert(&miniature->policy, id, queue);
    return id;
}

/* Out of line, so that a page outside the sample costs no more than a comparison. */
__attribute__((noinline)) static void curve_use_sampled(struct curve *curve, uint64_t key)
{
    bool fades = ++curve->uses > FADE_AFTER_USES;

    /* Copying the data has emptied the processor's caches, so let the misses overlap. */
    for (int i = 0; i < CURVE_POINTS; i++)
        __builtin_prefetch(&curve->points[i].pages[*bucket_of(&curve->points[i], key)]);
    curve->uses >>= fades;
    for (struct miniature *miniature = curve->points; miniature < curve->points + CURVE_POINTS;
         miniature++) {
        uint32_t id = *link_to(miniature, key);
        miniature->hits = (miniature->hits + (id != POLICY_NONE)) >> fades;
        policy_touch(&miniature->policy, &miniature->pages[id ?: load(miniature, key)].node);
    }
}

void curve_use(struct curve *curve, uint64_t key)
{
    if (key <= curve->highest_key && curve->budget_bytes)
        curve_use_sampled(curve, mix64(key)); /* the sample's keys have their high bits in common */
}

static int start_miniature(struct miniature *miniature, uint32_t capacity, uint32_t readahead_pages)
{
    miniature->capacity = capacity;
    miniature->pages = calloc((size_t)capacity + 1, sizeof *miniature->pages);
    miniature->buckets = calloc(capacity, sizeof *miniature->buckets);
    if (!miniature->pages || !miniature->buckets)
        return -ENOMEM;

    struct policy_user user = {miniature, (char *)miniature->pages, sizeof *miniature->pages,
                               key_of, claim};
    int error = policy_init(&miniature->policy, &user, capacity);
    if (!error)
        policy_resize(&miniature->policy, capacity, readahead_pages);
    return error;
}

int curve_start(struct curve *curve, uint64_t budget_bytes, uint32_t pages,
                uint32_t readahead_pages)
{
    uint64_t sampled = min_u64(pages, SAMPLED_PAGES);
    int error = 0;

    curve_stop(curve);
    for (int i = 0; i < CURVE_POINTS && !error; i++) {
        uint64_t capacity = sampled * percents[i] / 100;
        error = start_miniature(&curve->points[i], (uint32_t)capacity,
                                (uint32_t)(capacity * readahead_pages / pages));
    }
    curve->highest_key = UINT64_MAX / pages * sampled;
    curve->budget_bytes = error ? 0 : budget_bytes;
    return error;
}

void curve_stop(struct curve *curve)
{
    for (int i = 0; i < CURVE_POINTS; i++) {
        policy_destroy(&curve->points[i].policy);
        free(curve->points[i].pages);
        free(curve->points[i].buckets);
    }
    *curve = (struct curve){0};
}

uint64_t curve_budget_at(const struct curve *curve, int point)
{
    return curve->budget_bytes / 100 * percents[point] +
           curve->budget_bytes % 100 * percents[point] / 100;
}
