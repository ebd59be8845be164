#include "file/read/depth.h"

#include "io/system.h"
#include "util/page_range.h"

#define TEST_WIDTH 4
#define OVERLAPPED_READS 8
#define SINGLE_READS 3
#define SINGLE_NS (25 * NS_PER_MS)
#define FROM_MEMORY_NS 300000 /* a store that answers so soon has read ahead by itself */
#define CLEAR_GAIN 1.5
#define WATCH_NS (100 * NS_PER_MS)
#define SINGLE_REST_NS NS_PER_S
#define FULL_REST_NS (8 * NS_PER_S) /* a test costs such a store more */
#define BRIDGE_NS_PER_PAGE 4000
#define MAX_BRIDGE_PAGES 768
#define DOWNLOAD_BRIDGE_NS (100 * NS_PER_MS)
#define MAX_DOWNLOAD_BRIDGE_PAGES 8192 /* about what rclone and its socket hold in advance */
#define MAX_REPEATS 4                  /* each doubles the rest */

static double speed(uint64_t bytes, uint64_t ns)
{
    return (double)bytes / (double)max_u64(ns, 1);
}

uint32_t depth_width(const struct depth *depth)
{
    if (depth->way == DEPTH_FULL)
        return UINT32_MAX;
    return depth->way == DEPTH_TEST_OVERLAPPED ? TEST_WIDTH : 1;
}

/* A jump starts the download again, and wastes what was on its way. */
uint32_t depth_bridge_pages(const struct depth *depth, uint64_t latency_ns)
{
    if (depth->last_result != DEPTH_SINGLE)
        return 0;
    /* The faster it answers, the more it has downloaded already. */
    if (depth->is_known)
        return (uint32_t)clamp_u64(
            page_of((uint64_t)(speed(depth->bytes, depth->busy_ns) * DOWNLOAD_BRIDGE_NS)),
            MAX_BRIDGE_PAGES, MAX_DOWNLOAD_BRIDGE_PAGES);
    return (uint32_t)min_u64(latency_ns / BRIDGE_NS_PER_PAGE, MAX_BRIDGE_PAGES);
}

static void clear_sums(struct depth *depth)
{
    depth->reads = depth->bytes = depth->busy_ns = 0;
}

static void fade_sums(struct depth *depth)
{
    if (depth->busy_ns < SINGLE_REST_NS)
        return;
    depth->bytes /= 2;
    depth->busy_ns /= 2;
}

static void change_way(struct depth *depth, enum depth_way way)
{
    depth->way = way;
    depth->phase++;
    depth->rested_ns = 0;
    clear_sums(depth);
}

static void conclude(struct depth *depth, enum depth_way way)
{
    depth->repeats =
        way == depth->last_result ? (uint32_t)min_u64(depth->repeats + 1, MAX_REPEATS) : 0;
    depth->last_result = way;
    change_way(depth, way);
}

static void judge_single(struct depth *depth, uint64_t bytes, uint64_t busy_ns)
{
    if (busy_ns < FROM_MEMORY_NS || CLEAR_GAIN * speed(bytes, busy_ns) > depth->overlapped_speed)
        conclude(depth, DEPTH_SINGLE);
    else if (depth->reads >= SINGLE_READS && depth->busy_ns >= SINGLE_NS)
        conclude(depth, DEPTH_FULL);
}

static void watch_full(struct depth *depth)
{
    if (depth->busy_ns < WATCH_NS || depth->reads < OVERLAPPED_READS)
        return;
    if (depth->rested_ns >= FULL_REST_NS << depth->repeats ||
        2 * speed(depth->bytes, depth->busy_ns) < depth->overlapped_speed)
        change_way(depth, DEPTH_TEST_OVERLAPPED);
    clear_sums(depth);
}

void depth_record(struct depth *depth, uint32_t phase, uint64_t bytes, uint64_t busy_ns)
{
    if (phase != depth->phase || (depth_is_tested(depth) && bytes > DEPTH_TEST_PAGES * PAGE_BYTES))
        return;
    depth->reads++;
    depth->bytes += bytes;
    depth->busy_ns += busy_ns;
    depth->rested_ns += busy_ns;
    switch (depth->way) {
    case DEPTH_TEST_OVERLAPPED:
        depth->overlapped_speed = speed(depth->bytes, depth->busy_ns);
        if (depth->reads >= OVERLAPPED_READS)
            change_way(depth, DEPTH_TEST_SINGLE);
        break;
    case DEPTH_TEST_SINGLE:
        judge_single(depth, bytes, busy_ns);
        break;
    case DEPTH_SINGLE:
        if (depth->is_known)
            fade_sums(depth);
        else if (depth->rested_ns >= SINGLE_REST_NS << depth->repeats)
            change_way(depth, DEPTH_TEST_OVERLAPPED);
        break;
    case DEPTH_FULL:
        watch_full(depth);
    }
}
