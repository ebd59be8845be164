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

static int warm_beyond_budget(struct warming *warming, struct vmio_file *handle,
                              struct page_range range)
{
    uint64_t tier_pages = engine_capacity(warming->mount->engine).tier_pages;

    if (warming->is_gentle || !tier_pages)
        return fail(-ENOBUFS, "the budget is full, so the rest stays cold");
    uint64_t count = min_u64(range.end - range.first, excess(tier_pages, warming->pages));
    warming->pages += count;
    int error =
        handle_fill_tier(handle, (struct page_range){range.first, range.first + count}, false);
    if (!error && warming->progress)
        error = warming->progress(warming->context, count * PAGE_BYTES);
    if (!error && range.first + count < range.end)
        return fail(-ENOBUFS, "the budget and the tier are full, so the rest stays cold");
    return error;
}

int warm_range(struct warming *warming, struct vmio_file *handle, struct page_range range)
{
    uint64_t missed = engine_get(warming->mount->engine, READ_MISS_BYTES);
    int error = 0;

    if (!warming->is_gentle)
        handle_await_tier(handle);
    range.end = min_u64(range.end, pages_for(handle_size(handle)));
    while (!error && range.first < range.end) {
        if (warming->is_gentle)
            missed = give_way(warming->mount->engine, missed);
        uint64_t count = min_u64(range.end - range.first, next_step_pages(warming));
        if (count == 0)
            return warm_beyond_budget(warming, handle, range);
        warming->pages += count;
        struct page_range step = {range.first, range.first + count};
        error = handle_load(handle, step);
        /* A tier that is slow or full may have passed it over. */
        if (!error && !warming->is_gentle &&
            warming->pages <= engine_capacity(warming->mount->engine).tier_pages)
            handle_copy_to_tier(handle, step, true);
        range.first += count;
        if (!error && warming->progress)
            error = warming->progress(warming->context, count * PAGE_BYTES);
    }
    return error;
}

struct warm_walk {
    struct walk walk;
    const struct rules *rules;
    struct file_ends ends; /* of the file that is visited */
};

static int warm_file(struct vmio_file *handle, void *context)
{
    const struct warm_walk *own = context;
    struct warming warming = {own->walk.mount, .is_gentle = true};
    struct end_pages pages = end_pages_of(own->ends, handle_size(handle));
    int error =
        warm_range(&warming, handle, pages.head) ?: warm_range(&warming, handle, pages.tail);

    return error == -ENOBUFS ? 0 : error;
}

int keep_in_tier(struct vmio_file *handle, void *ends)
{
    handle_await_tier(handle);
    struct end_pages pages = end_pages_of(*(struct file_ends *)ends, handle_size(handle));

    return handle_fill_tier(handle, pages.head, true) ?: handle_fill_tier(handle, pages.tail, true);
}

static int visit(struct walk *walk, struct node *node)
{
    struct warm_walk *own = (struct warm_walk *)walk;
    const struct rules *rules = own->rules;

    if (!rules_are_in_force(rules))
        return -ECANCELED;
    if (S_ISDIR(node_type(node)))
        return rules_within(rules, walk->path) & (RULE_WARM | RULE_TIER_KEEP) ? 0 : WALK_SKIP;

    struct path_settings settings = rules_for(rules, walk->path);
    own->ends = settings.warm_ends;
    bool is_kept = flags_for_pages(settings.flags) & RULE_TIER_KEEP;
    if (is_kept && node_is_being_written(node))
        new_files_add(walk->mount, node, true);
    else if (is_kept && with_file(walk->mount, node, keep_in_tier, &settings.tier_ends))
        rules_complain(walk->mount, walk->path);
    if ((flags_for_pages(settings.flags) & RULE_WARM) &&
        with_file(walk->mount, node, warm_file, own))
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
