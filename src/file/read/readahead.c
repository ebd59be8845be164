#include "file/read/readahead.h"

#define MIN_WINDOW_PAGES 4
#define STEPS_PER_WINDOW 4
#define LARGE_READ_PAGES 8

/* For each such time that the source takes, the window grows by the usual factor again. */
#define NEAR_NS UINT64_C(1000000)
#define MAX_DISTANCE 8
#define DISTANT_STEP_PAGES 32 /* a smaller request takes as long */

/* Large records are few, so in a shuffled order two of them are often neighbours. */
#define EVIDENCE_SMALL_READS 2
#define EVIDENCE_LARGE_READS 3

#define SCANNER_HEADS 3

uint64_t readahead_latency_ns(uint64_t latency_ns, uint64_t read_ns)
{
    /* One read that sat out a stall says little about the next. */
    read_ns = min_u64(read_ns, NEAR_NS * 4 * MAX_DISTANCE);
    return latency_ns ? (3 * latency_ns + read_ns) / 4 : read_ns;
}

static uint64_t distance(uint64_t latency_ns)
{
    return clamp_u64(latency_ns / NEAR_NS, 1, MAX_DISTANCE);
}

bool readahead_is_distant(uint64_t latency_ns)
{
    return distance(latency_ns) > 1;
}

/* How far from its last event a read may lie and still belong to a stream. */
static uint64_t reach(const struct stream *stream, const struct read_event *event)
{
    uint64_t count = event->pages.end - event->pages.first;
    /* Large reads come from the kernel's own read-ahead, whose threads overtake each other. */
    uint64_t reordering = count >= LARGE_READ_PAGES ? 2 * count : 0;

    return reordering + min_u64(stream->window, UINT64_C(2) * MAX_REQUEST_PAGES);
}

static struct stream *find_stream(struct readahead *readahead, const struct read_event *event)
{
    for (int i = 0; i < READAHEAD_STREAMS; i++) {
        struct stream *stream = &readahead->streams[i];
        if (stream->position && event->pages.first >= stream->start &&
            event->pages.first <= stream->position + reach(stream, event) &&
            event->pages.end + reach(stream, event) > stream->position)
            return stream;
    }
    return NULL;
}

/* Takes the place of the stalest stream. One that reads ahead outlasts a burst of random reads. */
static struct stream *new_stream(struct readahead *readahead, uint64_t start)
{
    struct stream *stalest = NULL;
    uint64_t worst = 0;

    for (int i = 0; i < READAHEAD_STREAMS; i++) {
        struct stream *stream = &readahead->streams[i];
        uint64_t staleness =
            (uint64_t)(readahead->events - stream->last_event) * (stream->window ? 1 : 64);
        if (!stalest || staleness > worst) {
            stalest = stream;
            worst = staleness;
        }
    }
    *stalest = (struct stream){.start = start, .position = start, .ahead = start};
    return stalest;
}

static void count_heads(const struct stream *stream, const struct read_event *event)
{
    uint64_t head_end = min_u64(HEAD_PAGES + 1, event->file_pages);

    if (!event->lone_heads || stream->start > 0 || stream->position >= head_end)
        return;
    if (event->pages.end < head_end)
        *event->lone_heads += stream->position == 0 && *event->lone_heads <= SCANNER_HEADS;
    else if (stream->position > 0)
        *event->lone_heads = 0;
}

/* How many files in a row were only begun, this one included, if it is still at its head. */
static uint32_t lone_heads(const struct stream *stream, const struct read_event *event)
{
    bool is_at_head = event->pages.end - stream->start <= HEAD_PAGES;

    return event->lone_heads && is_at_head ? *event->lone_heads : 0;
}

static uint64_t wanted_window(const struct stream *stream, const struct read_event *event)
{
    bool is_large = event->call.end - event->call.first >= LARGE_READ_PAGES;
    bool has_evidence = stream->start == 0 ||
                        stream->reads >= (is_large ? EVIDENCE_LARGE_READS : EVIDENCE_SMALL_READS);
    uint32_t heads = lone_heads(stream, event);
    uint64_t factor = heads > 1 ? 2 : 2 * distance(event->latency_ns);
    uint64_t grown = factor * (event->pages.end - stream->start);
    uint64_t guess = has_evidence && heads <= SCANNER_HEADS ? max_u64(grown, MIN_WINDOW_PAGES) : 0;
    uint64_t certain = event->call.end - event->pages.end;

    return event->sequential ? UINT64_MAX : max_u64(guess, certain);
}

static uint64_t step_for(uint64_t window, const struct read_event *event)
{
    uint64_t count = event->pages.end - event->pages.first;
    /* A store may serve a large request piece by piece, so depth counts for more than size. */
    uint64_t step =
        readahead_is_distant(event->latency_ns)
            ? max_u64(window / STEPS_PER_WINDOW / distance(event->latency_ns), DISTANT_STEP_PAGES)
            : max_u64(window / STEPS_PER_WINDOW, count);

    return clamp_u64(step, MIN_WINDOW_PAGES, min_u64(window, MAX_REQUEST_PAGES));
}

/* What was loaded for the stream did not last until it was needed, so ask for half as much. */
static void back_off(struct stream *stream, const struct read_event *event)
{
    uint64_t evidence = stream->window / 4 / distance(event->latency_ns);

    stream->start = max_u64(stream->start, excess(event->pages.end, evidence));
    stream->ahead = event->pages.end;
}

struct readahead_plan readahead_plan(struct readahead *readahead, const struct read_event *event)
{
    struct readahead_plan plan = {0};
    struct stream *stream = find_stream(readahead, event);

    readahead->events++;
    if (!stream)
        stream = new_stream(readahead, event->pages.first);
    stream->last_event = readahead->events;
    if (event->pages.first <= stream->position && event->pages.end == event->call.end)
        stream->reads += stream->reads < EVIDENCE_LARGE_READS;
    if (event->pages.end <= stream->position)
        return plan; /* a straggler */
    count_heads(stream, event);
    if (event->missed && event->pages.end <= stream->ahead)
        back_off(stream, event);

    uint64_t count = event->pages.end - event->pages.first;
    plan.passed = (struct page_range){max_u64(excess(stream->position, count), stream->start),
                                      event->pages.first};
    stream->position = event->pages.end;
    stream->ahead = max_u64(stream->ahead, stream->position);
    uint64_t window = wanted_window(stream, event);
    plan.is_stream = window > 0;
    stream->window = (uint32_t)min_u64(window, event->window_max);
    if (stream->window == 0)
        return plan;

    plan.full_window = stream->window == event->window_max;
    plan.step = (uint32_t)step_for(stream->window, event);
    uint64_t wanted = excess(stream->position + stream->window, stream->ahead);
    bool only_certain = stream->position + stream->window == event->call.end;
    plan.ahead = (struct page_range){
        stream->ahead, stream->ahead + (only_certain ? wanted : round_up(wanted, plan.step))};
    stream->ahead = plan.ahead.end;
    return plan;
}
