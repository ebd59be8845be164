#include "policy/curve.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "io/system.h"
#include "policy/curve_models.h"
#include "util/page_range.h"

/*
 * Each page has a place between 0 and 2^64, and a sample of one in N takes the lowest Nth. The
 * pages of a file are a golden section apart, so that any run of them is sampled evenly.
 */
#define PAGE_STEP UINT64_C(0x9e3779b97f4a7c15)
#define DENSEST_ONE_IN 16 /* sets the cost for each page that is read */
#define LARGE_READ_BYTES (128 * KIB)
#define MIN_MINIATURE_PAGES 4
#define HISTORIES 5
#define HISTORY_THINNING 16

#define QUEUE_SLOTS 8192
#define BATCH_SLOTS                                                                                \
    2048 /* each model takes so many in a row, while the processor has it cached                   \
          */
#define PREFETCH_SLOTS 8

#define PERIOD_REPEATS 8
#define PERIOD_MAX_NS (NS_PER_S * 24 * 3600)

/* Of the budget. Those from FAR_POINTS on are reported only below the working set. */
static const uint32_t percents[] = {25,  35,  50,   71,   100,  141,   200,   283,
                                    400, 800, 1600, 3200, 6400, 25600, 102400};
#define POINTS ((int)COUNT_OF(percents))
#define NOW_POINT 4
#define FAR_POINTS 9
static_assert(POINTS < CURVE_MAX_POINTS, "the working set is a point too");

/* The pages of a large read share their fate, so fewer tell as much; and each costs less to serve.
 */
static const struct sampling {
    uint32_t one_in, max_pages; /* of a miniature */
} for_small_reads = {DENSEST_ONE_IN, 1024}, for_large_reads = {3 * DENSEST_ONE_IN, 384};

/* Estimates, in bytes. The misses are those of repeated reads. */
struct counts {
    double first, misses[POINTS], lru_misses;
};

struct period {
    struct counts counts;
    struct curve_cache start;
    uint64_t start_read_bytes, start_large_bytes;
};

struct history {
    struct lru lru;
    struct mark {
        uint32_t batch;
        uint16_t used, repeated; /* in which period, last */
    } marks[MODEL_MAX_PAGES + 1];
};

/* A sampled read of one page. */
struct use {
    uint64_t place, key;
    uint32_t bytes;
    uint32_t one_in;     /* of the history that remembers the page, or 0 */
    uint32_t last_batch; /* in which the page was used before, or 0 */
};

/* (a) atomic; the rest is guarded by mutex */
struct curve {
    _Atomic uint64_t read_bytes;  /* (a) */
    _Atomic uint64_t large_bytes; /* (a) of those, in large reads */
    _Atomic uint64_t queued;      /* (a) ever */
    /* (a) A page's place, with the bytes that were read of it in the lowest bits; 0 if taken. */
    _Atomic uint64_t queue[QUEUE_SLOTS];

    pthread_mutex_t mutex;
    uint64_t taken;
    uint32_t batch; /* its number */
    struct use uses[BATCH_SLOTS];
    struct history *histories;
    struct curve_cache modelled;
    const struct sampling *sampling; /* NULL while there are no models */
    struct point {
        struct miniature miniature;
        double one_in;
        uint32_t last_miss_batch;
    } points[POINTS];
    struct lru lru; /* with the sample of NOW_POINT */
    struct period period, last_period;
    uint16_t period_number;
    uint64_t period_start_ns;
    double repeated_pages; /* different ones, in this period */
};

static uint64_t history_one_in(int level)
{
    uint64_t one_in = DENSEST_ONE_IN;

    while (level--)
        one_in *= HISTORY_THINNING;
    return one_in;
}

static uint64_t last_place(double one_in)
{
    return (uint64_t)(0x1p64 / one_in);
}

/* ---- The models ---- */

static void stop_models(struct curve *curve)
{
    for (int i = 0; i < POINTS; i++)
        miniature_stop(&curve->points[i].miniature);
    lru_stop(&curve->lru);
    curve->sampling = NULL;
}

static void restart_models(struct curve *curve, const struct sampling *sampling)
{
    const struct curve_cache *cache = &curve->modelled;
    int error = 0;

    stop_models(curve);
    for (int i = 0; i < POINTS && !error; i++) {
        struct point *point = &curve->points[i];
        uint64_t pages = (uint64_t)cache->pages * percents[i] / 100;
        uint64_t sampled =
            clamp_u64(pages / sampling->one_in, MIN_MINIATURE_PAGES, sampling->max_pages);
        point->one_in =
            sampled < sampling->max_pages ? sampling->one_in : (double)pages / (double)sampled;
        point->last_miss_batch = curve->batch;
        error = miniature_start(&point->miniature, (uint32_t)sampled,
                                (uint32_t)(sampled * cache->readahead_pages / cache->pages));
    }
    if (!error && !lru_start(&curve->lru, curve->points[NOW_POINT].miniature.index.capacity))
        curve->sampling = sampling;
}

static void follow_read_size(struct curve *curve)
{
    const struct period *since = &curve->last_period;
    uint64_t all = load_relaxed(&curve->read_bytes) - since->start_read_bytes;
    uint64_t large = load_relaxed(&curve->large_bytes) - since->start_large_bytes;

    if (curve->sampling == &for_small_reads && large > all - all / 4)
        restart_models(curve, &for_large_reads);
    else if (curve->sampling == &for_large_reads && large < all / 2)
        restart_models(curve, &for_small_reads);
}

/* ---- Taking reads in ---- */

static void remember(struct curve *curve, struct use *use)
{
    double *first = &curve->period.counts.first;
    uint16_t period = curve->period_number;
    uint32_t one_in = DENSEST_ONE_IN;
    uint64_t last = UINT64_MAX / DENSEST_ONE_IN;

    for (int level = 0; level < HISTORIES && use->place <= last; level++) {
        struct history *history = &curve->histories[level];
        bool is_known = lru_use(&history->lru, use->key) == MODEL_HIT;
        struct mark *mark = &history->marks[lru_newest(&history->lru)];
        if (level == 0 && !is_known)
            *first += use->bytes * DENSEST_ONE_IN;
        if (is_known && use->one_in == 0) {
            use->one_in = one_in;
            use->last_batch = mark->batch;
            *first -= level ? (double)use->bytes * one_in : 0; /* its like were taken for new */
            curve->repeated_pages += mark->repeated == period ? 0 : one_in;
        }
        *mark = (struct mark){curve->batch, period, (uint16_t)(period - !is_known)};
        one_in *= HISTORY_THINNING;
        last /= HISTORY_THINNING;
    }
}

/* A model that still has room is younger than the page's last read, or it would have had a hit. */
static double missed_bytes(const struct use *use, enum model_result result, double one_in)
{
    if (result != MODEL_REPLACED || use->one_in == 0)
        return 0;
    return use->bytes * (use->one_in > one_in ? use->one_in : one_in);
}

/* Returns how many of the batch's uses are left. */
static size_t thin_out(struct use *uses, size_t count, double one_in)
{
    uint64_t last = last_place(one_in);
    size_t left = 0;

    for (size_t i = 0; i < count; i++) {
        uses[left] = uses[i];
        left += uses[i].place <= last;
    }
    return left;
}

static double simulate(struct curve *curve, struct point *point, size_t count)
{
    double missed = 0;

    for (const struct use *use = curve->uses; use < curve->uses + count; use++) {
        /* The policy's time stands still between misses, so this hit would change nothing. */
        if (use->last_batch > point->last_miss_batch)
            continue;
        enum model_result result = miniature_use(&point->miniature, use->key);
        point->last_miss_batch = result == MODEL_HIT ? point->last_miss_batch : curve->batch;
        missed += missed_bytes(use, result, point->one_in);
    }
    return missed;
}

static void take_batch(struct curve *curve, size_t count)
{
    struct counts *counts = &curve->period.counts;
    struct use *uses = curve->uses;
    double one_in = DENSEST_ONE_IN;

    follow_read_size(curve);
    curve->batch++;
    for (size_t i = 0; i < count; i++) {
        lru_prefetch(&curve->histories[0].lru, uses[min_u64(i + PREFETCH_SLOTS, count - 1)].key);
        remember(curve, &uses[i]);
    }
    for (int i = 0; i < POINTS && curve->sampling; i++) {
        struct point *point = &curve->points[i];
        if (point->one_in > one_in)
            count = thin_out(uses, count, one_in = point->one_in);
        counts->misses[i] += simulate(curve, point, count);
        for (size_t k = 0; i == NOW_POINT && k < count; k++)
            counts->lru_misses += missed_bytes(&uses[k], lru_use(&curve->lru, uses[k].key), one_in);
    }
}

/* A slot that its writer has not filled yet is taken on the next lap, if at all. */
static void take_queue(struct curve *curve)
{
    uint64_t queued = load_relaxed(&curve->queued);

    curve->taken = max_u64(curve->taken, excess(queued, QUEUE_SLOTS));
    while (curve->taken < queued) {
        size_t count = 0;
        while (curve->taken < queued && count < BATCH_SLOTS) {
            _Atomic uint64_t *slot = &curve->queue[curve->taken++ % QUEUE_SLOTS];
            uint64_t entry = load_relaxed(slot);
            uint64_t place = round_down(entry, PAGE_BYTES);
            if (!entry)
                continue;
            store_relaxed(slot, 0);
            curve->uses[count++] = (struct use){place, mix64(place), (uint32_t)(entry - place) + 1};
        }
        take_batch(curve, count);
    }
}

static void enqueue(struct curve *curve, uint64_t place, uint64_t bytes)
{
    uint64_t number = atomic_fetch_add_explicit(&curve->queued, 1, memory_order_relaxed);

    store_relaxed(&curve->queue[number % QUEUE_SLOTS], round_down(place, PAGE_BYTES) + bytes - 1);
    if ((number + 1) % BATCH_SLOTS == 0 && pthread_mutex_trylock(&curve->mutex) == 0) {
        take_queue(curve);
        pthread_mutex_unlock(&curve->mutex);
    }
}

void curve_read(struct curve *curve, uint64_t file, uint64_t offset, uint64_t len)
{
    uint64_t end = offset + len;
    uint64_t place = mix64(mix64(file) + PAGE_STEP) + page_of(offset) * PAGE_STEP;

    atomic_fetch_add_explicit(&curve->read_bytes, len, memory_order_relaxed);
    if (len >= LARGE_READ_BYTES)
        atomic_fetch_add_explicit(&curve->large_bytes, len, memory_order_relaxed);
    for (uint64_t at = round_down(offset, PAGE_BYTES); len && at < end; at += PAGE_BYTES) {
        if (unlikely(place <= UINT64_MAX / DENSEST_ONE_IN))
            enqueue(curve, place, min_u64(at + PAGE_BYTES, end) - max_u64(at, offset));
        place += PAGE_STEP;
    }
}

/* ---- Following the budget and the time ---- */

static void begin_period(struct curve *curve, const struct curve_cache *cache)
{
    curve->last_period = curve->period;
    curve->period = (struct period){.start = *cache,
                                    .start_read_bytes = load_relaxed(&curve->read_bytes),
                                    .start_large_bytes = load_relaxed(&curve->large_bytes)};
}

/* The histories stay: they do not depend on the budget. */
static void follow_budget(struct curve *curve, const struct curve_cache *cache)
{
    uint64_t modelled = curve->modelled.budget_bytes;

    if (cache->pages == 0 || (cache->budget_bytes <= modelled + modelled / 10 &&
                              cache->budget_bytes >= modelled - modelled / 10))
        return;
    curve->modelled = *cache;
    restart_models(curve, &for_small_reads);
    begin_period(curve, cache);
    curve->last_period = curve->period;
}

static bool period_is_over(const struct curve *curve, uint64_t now_ns)
{
    const struct period *period = &curve->period;
    double repeated_pages = ((double)(load_relaxed(&curve->read_bytes) - period->start_read_bytes) -
                             period->counts.first) /
                            (double)PAGE_BYTES;

    return now_ns >= curve->period_start_ns + PERIOD_MAX_NS ||
           (repeated_pages > PERIOD_REPEATS * curve->repeated_pages &&
            repeated_pages > PERIOD_REPEATS * (double)curve->modelled.pages);
}

void curve_review(struct curve *curve, const struct curve_cache *cache, uint64_t now_ns)
{
    pthread_mutex_lock(&curve->mutex);
    take_queue(curve);
    follow_budget(curve, cache);
    if (!curve->period_start_ns)
        curve->period_start_ns = now_ns;
    if (period_is_over(curve, now_ns)) {
        begin_period(curve, cache);
        curve->period_number++;
        curve->period_start_ns = now_ns;
        curve->repeated_pages = 0;
    }
    pthread_mutex_unlock(&curve->mutex);
}

/* ---- The report ---- */

/* From the densest history that has room for them all. */
static uint64_t pages_used_lately(const struct curve *curve)
{
    for (int level = 0;; level++) {
        const struct history *history = &curve->histories[level];
        uint64_t count = 0;
        for (uint32_t id = lru_newest(&history->lru);
             id && (uint16_t)(curve->period_number - history->marks[id].used) <= 1;
             id = history->lru.links[id].older)
            count++;
        if (count < MODEL_MAX_PAGES || level == HISTORIES - 1)
            return count * history_one_in(level);
    }
}

static uint64_t whole_bytes(double bytes, uint64_t most)
{
    return bytes > 0 ? min_u64((uint64_t)bytes, most) : 0;
}

static uint64_t misses_at(const struct curve *curve, int point, uint64_t most)
{
    return whole_bytes(curve->period.counts.misses[point] + curve->last_period.counts.misses[point],
                       most);
}

static uint64_t first_bytes(const struct curve *curve, const struct curve_report *report)
{
    uint64_t source_bytes = report->source_bytes;
    uint64_t told_bytes = load_relaxed(&curve->read_bytes) - curve->last_period.start_read_bytes;
    uint64_t untold_bytes = excess(report->memory_bytes + source_bytes, told_bytes);
    uint64_t first = whole_bytes(curve->period.counts.first + curve->last_period.counts.first +
                                     (double)untold_bytes,
                                 source_bytes);
    double gap = (double)(source_bytes - first);
    double variance = (double)source_bytes * DENSEST_ONE_IN * (double)PAGE_BYTES;

    /* While everything fits, the exact count is better, unless chance cannot explain the gap. */
    if (misses_at(curve, NOW_POINT, UINT64_MAX) == 0 && gap * gap <= 9 * variance)
        return source_bytes;
    return first;
}

static void add_points(const struct curve *curve, struct curve_report *report)
{
    uint64_t repeated = report->repeated_bytes;
    struct curve_point whole = {report->working_set_bytes, repeated, POINT_WORKING_SET};
    bool lacks_whole = whole.budget_bytes != 0;

    for (int i = 0; i < POINTS; i++) {
        uint64_t budget = (uint64_t)((__uint128_t)curve->modelled.budget_bytes * percents[i] / 100);
        if (lacks_whole && budget >= whole.budget_bytes) {
            report->points[report->point_count++] = whole;
            lacks_whole = false;
        }
        if (i < FAR_POINTS || lacks_whole)
            report->points[report->point_count++] =
                (struct curve_point){budget, repeated - misses_at(curve, i, repeated),
                                     i == NOW_POINT ? POINT_NOW : POINT_OTHER};
    }
    if (lacks_whole)
        report->points[report->point_count++] = whole;
}

static struct curve_report make_report(const struct curve *curve, const struct curve_cache *cache)
{
    const struct curve_cache *start = &curve->last_period.start;
    struct curve_report report = {
        .memory_bytes = excess(cache->memory_bytes, start->memory_bytes),
        .source_bytes = excess(cache->source_bytes, start->source_bytes),
        .front_bytes = excess(cache->front_bytes, start->front_bytes),
        .working_set_bytes = pages_used_lately(curve) * (cache->budget_bytes / cache->pages),
    };
    uint64_t first = first_bytes(curve, &report);

    report.tier_bytes = min_u64(excess(cache->tier_bytes, start->tier_bytes), report.source_bytes);
    report.repeated_bytes = report.memory_bytes + report.source_bytes - first;
    report.lru_bytes =
        first + whole_bytes(curve->period.counts.lru_misses + curve->last_period.counts.lru_misses,
                            report.repeated_bytes);
    if (report.repeated_bytes >= DENSEST_ONE_IN * PAGE_BYTES) /* less is below one sample */
        add_points(curve, &report);
    return report;
}

struct curve_report curve_report(struct curve *curve, const struct curve_cache *cache)
{
    struct curve_report report = {0};

    pthread_mutex_lock(&curve->mutex);
    take_queue(curve);
    follow_budget(curve, cache);
    if (curve->sampling && cache->pages)
        report = make_report(curve, cache);
    pthread_mutex_unlock(&curve->mutex);
    return report;
}

bool curve_counter(const struct curve_report *report, enum name_id id, uint64_t *value)
{
    const uint64_t values[] = {
        report->memory_bytes,     report->tier_bytes,  report->source_bytes - report->tier_bytes,
        report->repeated_bytes,   report->front_bytes, report->lru_bytes,
        report->working_set_bytes};
    static_assert(COUNT_OF(values) == RECENT_WORKING_SET - RECENT_MEMORY_BYTES + 1, "in order");

    if (id < RECENT_MEMORY_BYTES || id > RECENT_WORKING_SET)
        return false;
    *value = values[id - RECENT_MEMORY_BYTES];
    return true;
}

struct curve *curve_create(void)
{
    struct curve *curve = aligned_alloc(_Alignof(struct curve), sizeof *curve);
    if (!curve)
        return NULL;

    memset(curve, 0, sizeof *curve);
    pthread_mutex_init(&curve->mutex, NULL);
    curve->histories = calloc(HISTORIES, sizeof *curve->histories);
    int error = curve->histories ? 0 : -ENOMEM;
    for (int level = 0; level < HISTORIES && !error; level++)
        error = lru_start(&curve->histories[level].lru, MODEL_MAX_PAGES);
    if (error) {
        curve_destroy(curve);
        return NULL;
    }
    return curve;
}

void curve_destroy(struct curve *curve)
{
    stop_models(curve);
    for (int level = 0; curve->histories && level < HISTORIES; level++)
        lru_stop(&curve->histories[level].lru);
    free(curve->histories);
    pthread_mutex_destroy(&curve->mutex);
    free(curve);
}
