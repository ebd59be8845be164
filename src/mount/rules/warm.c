/* Loading files that nobody is reading: for "vmio warm", the rule, and a warm restart. */
#include <unistd.h>

#include "mount/rules/apply.h"
#include "util/error.h"

#define STEP_PAGES page_of(64 * MIB)
#define GENTLE_STEP_PAGES page_of(MIB)
#define GIVE_WAY_US 50000

/* Returns the count of missed bytes, once it stands still. */
static uint64_t give_way(struct vmio_cache *engine, uint64_t missed)
{
    for (uint64_t now; (now = engine_get(engine, READ_MISS_BYTES)) != missed; missed = now)
        usleep(GIVE_WAY_US);
    return missed;
}

/* Beyond the budget, it would only push out its own start. */
static uint64_t next_step_pages(const struct warming *warming)
{
    struct capacity capacity = engine_capacity(warming->mount->engine);

    if (warming->is_gentle)
        return min_u64(capacity.free_pages, GENTLE_STEP_PAGES);
    return min_u64(excess(capacity.data_pages, warming->pages), STEP_PAGES);
}

int warm_range(struct warming *warming, struct vmio_file *handle, struct page_range range)
{
    uint64_t missed = engine_get(warming->mount->engine, READ_MISS_BYTES);
    int error = 0;

    range.end = min_u64(range.end, pages_for(handle_size(handle)));
    while (!error && range.first < range.end) {
        if (warming->is_gentle)
            missed = give_way(warming->mount->engine, missed);
        uint64_t count = min_u64(range.end - range.first, next_step_pages(warming));
        if (count == 0)
            return fail(-ENOBUFS, "the budget is full, so the rest stays cold");
        error = handle_load(handle, (struct page_range){range.first, range.first + count});
        range.first += count;
        warming->pages += count;
        if (!error && warming->progress)
            error = warming->progress(warming->context, count * PAGE_BYTES);
    }
    return error;
}

struct warm_walk {
    struct walk walk;
    const struct rules *rules;
};

static int warm_file(struct vmio_file *handle, void *mount)
{
    int error = warm_range(&(struct warming){mount, .is_gentle = true}, handle, ALL_PAGES);

    return error == -ENOBUFS ? 0 : error;
}

static int visit(struct walk *walk, struct node *node)
{
    const struct rules *rules = ((struct warm_walk *)walk)->rules;

    if (!rules_are_in_force(rules))
        return -ECANCELED;
    if (S_ISDIR(node_type(node)))
        return rules_within(rules, walk->path) & RULE_WARM ? 0 : WALK_SKIP;
    if ((flags_for_pages(rules_for(rules, walk->path).flags) & RULE_WARM) &&
        with_file(node, warm_file, walk->mount))
        rules_complain(walk->mount, walk->path);
    return 0;
}

void warm_by_rules(struct mount *mount, const struct rules *rules)
{
    struct warm_walk walk = {{mount, visit}, rules};
    int error = walk_tree(&walk.walk);

    if (error && error != -ECANCELED)
        rules_complain(mount, "");
}
