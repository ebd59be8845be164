/* The small caches that the curve simulates. A key is well mixed. */
#pragma once

#include "policy/policy.h"

#define MODEL_MAX_PAGES 16384
#define MODEL_BUCKETS_PER_KEY 4

/* A hash table of keys. Ids go from 1 to count. */
struct model_index {
    uint64_t *keys;
    uint16_t *next, *buckets;
    uint32_t capacity, count;
};

/* The real policy. */
struct miniature {
    struct policy policy;
    struct model_index index;
    struct policy_node *nodes;
};

struct lru {
    struct model_index index;
    struct lru_link {
        uint16_t older, newer;
    } * links; /* a ring through id 0 */
};

/* A model starts out zeroed, and can be stopped even if it has failed to start. */
int miniature_start(struct miniature *miniature, uint32_t pages, uint32_t readahead_pages);
void miniature_stop(struct miniature *miniature);
int lru_start(struct lru *lru, uint32_t pages);
void lru_stop(struct lru *lru);

enum model_result {
    MODEL_HIT,
    MODEL_FILLED, /* a miss that found room */
    MODEL_REPLACED,
};

enum model_result miniature_use(struct miniature *miniature, uint64_t key);
enum model_result lru_use(struct lru *lru, uint64_t key);

static inline uint16_t *model_bucket(const struct model_index *index, uint64_t key)
{
    return &index->buckets[(key >> 32) * index->capacity * MODEL_BUCKETS_PER_KEY >> 32];
}

static inline void lru_prefetch(const struct lru *lru, uint64_t key)
{
    uint16_t id = *model_bucket(&lru->index, key);

    __builtin_prefetch(&lru->index.keys[id]);
    __builtin_prefetch(&lru->links[id]);
}

/* The id of the key that was used last. */
static inline uint32_t lru_newest(const struct lru *lru)
{
    return lru->links[0].older;
}
