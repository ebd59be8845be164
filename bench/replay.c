/* replay CAPACITY < TRACE: prints the hit ratio of the engine's policy on a list of page numbers.
 */
#include <stdio.h>
#include <stdlib.h>

#include "policy/policy.h"

#define MAX_PAGES (UINT32_C(1) << 24)

/* A page's id is its number and one. */
static struct {
    struct policy_node node;
    bool is_cached;
} pages[MAX_PAGES];

static uint64_t key_of(void *context, uint32_t id)
{
    return policy_page_key(0, id - 1);
}

static bool claim(void *context, uint32_t id)
{
    pages[id].is_cached = false;
    return true;
}

/* Returns whether it was a hit. */
static bool request(struct policy *policy, uint32_t capacity, uint32_t id)
{
    bool is_hit = pages[id].is_cached;

    if (!is_hit) {
        uint32_t room = capacity - policy_queued(policy);
        enum policy_queue queue = policy_miss(policy, key_of(NULL, id), room);
        if (room == 0)
            policy_evict(policy, queue);
        policy_insert(policy, id, queue);
        pages[id].is_cached = true;
    }
    policy_touch(policy, &pages[id].node);
    return is_hit;
}

int main(int argc, char **argv)
{
    static struct policy policy;
    struct policy_user user = {NULL, (char *)&pages->node, sizeof *pages, key_of, claim};
    uint32_t capacity = argc == 2 ? (uint32_t)strtoul(argv[1], NULL, 10) : 0;
    double requests = 0;
    double hits = 0;

    if (capacity == 0 || policy_init(&policy, &user, capacity)) {
        fputs("usage: replay CAPACITY < TRACE\n", stderr);
        return EXIT_FAILURE;
    }
    policy_resize(&policy, capacity, 0);
    for (char line[32], *end; fgets(line, sizeof line, stdin);) {
        unsigned long number = strtoul(line, &end, 10);
        if (end == line || number >= MAX_PAGES - 1) {
            fprintf(stderr, "replay: not a page number below %u: %s", MAX_PAGES - 1, line);
            return EXIT_FAILURE;
        }
        requests++;
        hits += request(&policy, capacity, (uint32_t)number + 1);
    }
    policy_destroy(&policy);
    printf("%.6f\n", requests > 0 ? hits / requests : 0);
    return EXIT_SUCCESS;
}
