/* vmio stat --openmetrics and --prometheus. They differ in the names. */
#include <inttypes.h>
#include <stdio.h>

#include "cli/sample.h"

#define METRIC_BYTES 80

static bool only_rises(enum name_id id)
{
    switch (id) {
    case MEMORY_BUDGET:
    case MEMORY_USED:
    case MEMORY_DATA:
    case MEMORY_META:
    case MEMORY_DIRTY:
    case MEMORY_SWAPPABLE:
    case MEMORY_PINNED:
    case RECENT_MEMORY_BYTES:
    case RECENT_TIER_BYTES:
    case RECENT_SOURCE_BYTES:
    case RECENT_REPEATED_BYTES:
    case RECENT_FRONT_BYTES:
    case RECENT_LRU_BYTES:
    case RECENT_WORKING_SET:
    case WRITEBACK_FAILED_FILES:
    case WRITEBACK_ERRNO:
    case WRITEBACK_BACKLOG:
    case RULES_BUSY:
    case TIER_USED:
    case TIER_MEMORY:
        return false;
    default:
        return !names[id].scope; /* only options have one */
    }
}

static void print_label(const char *text)
{
    char escaped[ESCAPED_BYTES];

    for (const char *at = escape(text, escaped); *at; at++)
        printf("%s%c", *at == '"' || *at == '\\' ? "\\" : "", *at);
}

static void name_metric(enum name_id id, bool is_conventional, char metric[METRIC_BYTES])
{
    const struct name *name = &names[id];
    const char *unit = name->unit == UNIT_MS ? "_seconds" : "";
    bool is_size = name->unit == UNIT_BYTES || name->unit == UNIT_SHARE;

    if (is_conventional && is_size && !strstr(name->text, "bytes"))
        unit = "_bytes";
    snprintf(metric, METRIC_BYTES, "vmio_%s%s%s", name->text, unit,
             is_conventional && only_rises(id) ? "_total" : "");
    for (char *dot; (dot = strchr(metric, '.'));)
        *dot = '_';
}

/* Leaves the labels open. */
static void begin_metric(const char *metric, const char *help, bool is_counter,
                         const char *mountpoint)
{
    printf("# HELP %s %s\n# TYPE %s %s\n%s{mount=\"", metric, help, metric,
           is_counter ? "counter" : "gauge", metric);
    print_label(mountpoint);
}

static void print_numbers(const struct sample *sample, const char *mountpoint, bool is_conventional)
{
    char metric[METRIC_BYTES];

    for (enum name_id id = 0; id < NAME_COUNT; id++) {
        if (!sample->values[id].is_number)
            continue;
        name_metric(id, is_conventional, metric);
        begin_metric(metric, names[id].help, only_rises(id), mountpoint);
        if (names[id].unit == UNIT_MS)
            printf("\"} %.3f\n", (double)sampled(sample, id) / 1000);
        else
            printf("\"} %" PRIu64 "\n", sampled(sample, id));
    }
}

void print_prometheus(const struct sample *sample, const char *mountpoint)
{
    print_numbers(sample, mountpoint, false);
}

void print_openmetrics(const struct sample *sample, const char *mountpoint)
{
    print_numbers(sample, mountpoint, true);
    if (sample->values[VERSION_TEXT].is_known) {
        begin_metric("vmio_build_info", names[VERSION_TEXT].help, false, mountpoint);
        printf("\",version=\"");
        print_label(sample->values[VERSION_TEXT].text);
        printf("\"} 1\n");
    }
    printf("# EOF\n");
}
