/* Feeds the mount's reads to policy/curve.h, and hands out what that makes of them. */
#include "mount/commands/commands.h"
#include "policy/curve.h"
#include "util/error.h"

#define REVIEW_NS (100 * NS_PER_MS)

static struct {
    struct curve *curve; /* constant */
    _Atomic uint64_t review_ns, front_bytes;
} estimate;

static struct curve_cache describe_cache(struct vmio_cache *engine)
{
    struct capacity capacity = engine_capacity(engine);

    return (struct curve_cache){
        .budget_bytes = capacity.budget_bytes,
        .pages = capacity.frames,
        .readahead_pages = capacity.readahead_pages,
        .memory_bytes = engine_get(engine, READ_HIT_BYTES),
        .source_bytes = engine_get(engine, READ_MISS_BYTES),
        .tier_bytes = engine_get(engine, TIER_HIT_BYTES),
        .front_bytes = load_relaxed(&estimate.front_bytes),
    };
}

void estimate_review(struct mount *mount)
{
    struct curve_cache cache = describe_cache(mount->engine);

    curve_review(estimate.curve, &cache, monotonic_ns());
}

int estimate_start(struct mount *mount)
{
    if (!(estimate.curve = curve_create()))
        return fail(-ENOMEM, "out of memory");
    estimate_review(mount);
    return 0;
}

void estimate_note_read(struct mount *mount, const struct request *request, uint64_t id,
                        uint64_t bytes, uint64_t now_ns)
{
    uint64_t review_ns = load_relaxed(&estimate.review_ns);

    curve_read(estimate.curve, id, request->offset, bytes);
    if (request->is_for_pages)
        atomic_fetch_add_explicit(&estimate.front_bytes, bytes, memory_order_relaxed);
    if (now_ns >= review_ns &&
        atomic_compare_exchange_strong(&estimate.review_ns, &review_ns, now_ns + REVIEW_NS))
        estimate_review(mount);
}

static struct curve_report make_report(struct mount *mount)
{
    struct curve_cache cache = describe_cache(mount->engine);

    return curve_report(estimate.curve, &cache);
}

void estimate_set_counters(struct mount *mount)
{
    struct curve_report report = make_report(mount);
    uint64_t value;

    for (enum name_id id = OPTION_COUNT; id < NAME_COUNT; id++)
        if (curve_counter(&report, id, &value))
            engine_set_gauge(mount->engine, id, value);
}

int estimate_send_curve(struct connection *connection)
{
    struct curve_report report = make_report(connection->mount);

    return server_send_curve(connection, &report);
}
