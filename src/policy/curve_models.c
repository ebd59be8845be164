#include "policy/curve_models.h"

#include <stdlib.h>

/* ---- The index ---- */

static int index_start(struct model_index *index, uint32_t capacity)
{
    *index = (struct model_index){
        .keys = calloc((size_t)capacity + 1, sizeof *index->keys),
        .next = calloc((size_t)capacity + 1, sizeof *index->next),
        .buckets = calloc((size_t)capacity * MODEL_BUCKETS_PER_KEY, sizeof *index->buckets),
        .capacity = capacity,
    };
    return index->keys && index->next && index->buckets ? 0 : -ENOMEM;
}

static void index_stop(struct model_index *index)
{
    free(index->keys);
    free(index->next);
    free(index->buckets);
}

static uint16_t *link_to(const struct model_index *index, uint64_t key)
{
    uint16_t *link = model_bucket(index, key);

    while (*link && index->keys[*link] != key)
        link = &index->next[*link];
    return link;
}

/* Gives the key the victim's id, or a new one if victim is 0. */
static uint32_t index_add(struct model_index *index, uint64_t key, uint32_t victim)
{
    uint32_t id = victim ?: ++index->count;

    if (victim)
        *link_to(index, index->keys[victim]) = index->next[victim];
    *link_to(index, key) = (uint16_t)id;
    index->keys[id] = key;
    index->next[id] = 0;
    return id;
}

/* ---- The real policy ---- */

static uint64_t key_of(void *miniature, uint32_t id)
{
    return ((struct miniature *)miniature)->index.keys[id];
}

static bool claim(void *miniature, uint32_t id)
{
    return true;
}

int miniature_start(struct miniature *miniature, uint32_t pages, uint32_t readahead_pages)
{
    miniature->nodes = calloc((size_t)pages + 1, sizeof *miniature->nodes);
    if (!miniature->nodes || index_start(&miniature->index, pages))
        return -ENOMEM;

    struct policy_user user = {miniature, (char *)miniature->nodes, sizeof *miniature->nodes,
                               key_of, claim};
    int error = policy_init(&miniature->policy, &user, pages);
    if (!error)
        policy_resize(&miniature->policy, pages, readahead_pages);
    return error;
}

void miniature_stop(struct miniature *miniature)
{
    policy_destroy(&miniature->policy);
    index_stop(&miniature->index);
    free(miniature->nodes);
    *miniature = (struct miniature){0};
}

enum model_result miniature_use(struct miniature *miniature, uint64_t key)
{
    struct policy *policy = &miniature->policy;
    enum model_result result = MODEL_HIT;
    uint32_t id = *link_to(&miniature->index, key);

    if (!id) {
        uint32_t room = miniature->index.capacity - miniature->index.count;
        enum policy_queue queue = policy_miss(policy, key, room);
        id = index_add(&miniature->index, key, room ? 0 : policy_evict(policy, queue));
        policy_insert(policy, id, queue);
        result = room ? MODEL_FILLED : MODEL_REPLACED;
    }
    policy_touch(policy, &miniature->nodes[id]);
    return result;
}

/* ---- LRU ---- */

int lru_start(struct lru *lru, uint32_t pages)
{
    lru->links = calloc((size_t)pages + 1, sizeof *lru->links);
    return lru->links ? index_start(&lru->index, pages) : -ENOMEM;
}

void lru_stop(struct lru *lru)
{
    index_stop(&lru->index);
    free(lru->links);
    *lru = (struct lru){0};
}

enum model_result lru_use(struct lru *lru, uint64_t key)
{
    struct lru_link *links = lru->links;
    enum model_result result = MODEL_HIT;
    uint32_t id = *link_to(&lru->index, key);

    if (!id) {
        result = lru->index.count < lru->index.capacity ? MODEL_FILLED : MODEL_REPLACED;
        id = index_add(&lru->index, key, result == MODEL_FILLED ? 0 : links[0].newer);
    }
    if (result != MODEL_FILLED) {
        links[links[id].older].newer = links[id].newer;
        links[links[id].newer].older = links[id].older;
    }
    links[id] = (struct lru_link){.older = links[0].older};
    links[links[0].older].newer = (uint16_t)id;
    links[0].older = (uint16_t)id;
    return result;
}
