#include "file/writeback/pace.h"

#include "file/read/readahead.h"
#include "io/system.h"

#define MEMORY_NS (500 * NS_PER_MS)
#define GUESSED_BYTES_PER_S MIB

/* A device's first bytes go into its own cache, so trust grows only with what it has taken. */
#define FIRST_TRUST_BYTES (2 * MIB)
#define TRUST_PER_BYTE 4

#define MIN_DIRTY_PAGES 32
#define MIN_REQUEST_PAGES 16
#define MAX_FLIGHT_PAGES (16 * MAX_REQUEST_PAGES)

/* A writer at the limit waits for one request, and a read for all that are in flight. */
#define REQUEST_NS (25 * NS_PER_MS)
#define FLIGHT_NS (100 * NS_PER_MS)

static uint64_t scale(uint64_t value, uint64_t numerator, uint64_t denominator)
{
    __uint128_t scaled = (__uint128_t)value * numerator / denominator;

    return scaled > INT64_MAX ? INT64_MAX : (uint64_t)scaled;
}

void pace_record(struct pace *pace, uint64_t bytes, uint64_t busy_ns)
{
    if (pace->recent_ns > MEMORY_NS) {
        pace->recent_bytes = scale(pace->recent_bytes, MEMORY_NS, pace->recent_ns);
        pace->recent_ns = MEMORY_NS;
    }
    pace->recent_bytes += bytes;
    pace->recent_ns += busy_ns;
    pace->total_bytes += bytes;
}

uint64_t pace_bytes_per_s(const struct pace *pace)
{
    if (pace->recent_ns == 0)
        return GUESSED_BYTES_PER_S;
    return max_u64(1, scale(pace->recent_bytes, NS_PER_S, pace->recent_ns));
}

struct pace_limits pace_limits(const struct pace *pace, uint64_t backlog_ns,
                               uint32_t dirty_max_pages)
{
    uint64_t speed = pace_bytes_per_s(pace);
    uint64_t trusted_bytes = FIRST_TRUST_BYTES + TRUST_PER_BYTE * pace->total_bytes;
    uint64_t backlog_bytes = min_u64(scale(speed, backlog_ns, NS_PER_S), trusted_bytes);
    uint64_t dirty = clamp_u64(page_of(backlog_bytes), MIN_DIRTY_PAGES, dirty_max_pages);

    uint64_t request = min_u64(page_of(scale(speed, REQUEST_NS, NS_PER_S)), dirty / 16);
    request = clamp_u64(request, MIN_REQUEST_PAGES, clamp_u64(dirty / 4, 1, MAX_REQUEST_PAGES));
    /* A power of two, so that a stream's requests fall on erase blocks and stripes. */
    request = UINT64_C(1) << (63 - __builtin_clzll(request));

    uint64_t flight = min_u64(page_of(scale(speed, FLIGHT_NS, NS_PER_S)), dirty / 4);
    flight = clamp_u64(flight, 2 * request, (uint64_t)MAX_FLIGHT_PAGES);
    return (struct pace_limits){(uint32_t)dirty, (uint32_t)request, (uint32_t)flight};
}

bool share_has_room(uint64_t limit, uint64_t total, uint64_t own)
{
    uint64_t left_by_others = excess(limit, total - own);

    return own < left_by_others - left_by_others / 8;
}
