/* vmio stat. */
#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "cli/sample.h"
#include "util/error.h"
#include "util/units.h"

#define LINES_PER_HEADER 20

enum format {
    FORMAT_TEXT,
    FORMAT_JSON = 'j',
    FORMAT_PROMETHEUS = 'p',
    FORMAT_CURVE = 'c',
};

static void print_table(const struct sample *sample)
{
    static const struct sample start;
    char text[ESCAPED_BYTES];

    for (int id = 0; id < NAME_COUNT; id++) {
        uint64_t number = sampled(sample, (enum name_id)id);
        if (!sample->values[id].is_known)
            continue;
        if (names[id].unit == UNIT_BYTES || names[id].unit == UNIT_SHARE)
            snprintf(text, sizeof text, "%s", ROUGH_SIZE(number));
        else if (names[id].unit == UNIT_MS)
            format_duration(number, text);
        else if (id == WRITEBACK_ERRNO && number)
            snprintf(text, sizeof text, "%s",
                     strerrorname_np((int)number) ?: sample->values[id].text);
        else
            escape(sample->values[id].text, text);
        printf("%s%-24s %10s\n", id == OPTION_COUNT ? "\n" : "", names[id].text, text);
    }
    if (sample_hit_percent(&start, sample) >= 0)
        printf("\n%.1f%% of the bytes read came from memory\n", sample_hit_percent(&start, sample));
}

static void print_json(const struct sample *sample)
{
    char escaped[ESCAPED_BYTES];
    json_t *object = json_object();

    for (int id = 0; id < NAME_COUNT; id++) {
        const char *text = sample->values[id].text;
        if (sample->values[id].is_number)
            json_object_set_new(object, names[id].text,
                                json_integer((json_int_t)sample->values[id].number));
        else if (sample->values[id].is_known)
            json_object_set_new(object, names[id].text,
                                json_string(text) ?: json_string(escape(text, escaped)));
    }
    json_dumpf(object, stdout, 0);
    printf("\n");
    json_decref(object);
}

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
    case WRITEBACK_FAILED_FILES:
    case WRITEBACK_ERRNO:
    case WRITEBACK_BACKLOG:
    case RULES_BUSY:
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

static void print_prometheus(const struct sample *sample, const char *mountpoint)
{
    char metric[64];

    for (int id = 0; id < NAME_COUNT; id++) {
        const struct name *name = &names[id];
        if (!sample->values[id].is_number)
            continue;
        snprintf(metric, sizeof metric, "vmio_%s%s", name->text,
                 name->unit == UNIT_MS ? "_seconds" : "");
        for (char *dot; (dot = strchr(metric, '.'));)
            *dot = '_';
        printf("# HELP %s %s\n# TYPE %s %s\n%s{mount=\"", metric, name->help, metric,
               only_rises((enum name_id)id) ? "counter" : "gauge", metric);
        print_label(mountpoint);
        if (name->unit == UNIT_MS)
            printf("\"} %.3f\n", (double)sample->values[id].number / 1000);
        else
            printf("\"} %" PRIu64 "\n", sample->values[id].number);
    }
}

static void print_line(const struct sample *before, const struct sample *now, unsigned line)
{
    static const enum name_id levels[] = {MEMORY_BUDGET, MEMORY_DATA, MEMORY_META, MEMORY_DIRTY,
                                          MEMORY_PINNED};
    static const enum name_id byte_rates[] = {READ_HIT_BYTES, IO_READ_BYTES, IO_WRITE_BYTES};
    static const enum name_id call_rates[] = {IO_READS, IO_WRITES, IO_META_CALLS};
    double hit_percent = sample_hit_percent(before, now);

    if (line % LINES_PER_HEADER == 0)
        printf(" budget   data   meta  dirty pinned   hit/s  read/s write/s  reads writes  calls  "
               "hit%%\n");
    for (size_t i = 0; i < COUNT_OF(levels); i++)
        printf("%7s", ROUGH_SIZE(sampled(now, levels[i])));
    for (size_t i = 0; i < COUNT_OF(byte_rates); i++)
        printf("%8s", ROUGH_SIZE(sample_rate(before, now, byte_rates[i])));
    for (size_t i = 0; i < COUNT_OF(call_rates); i++)
        printf(" %6" PRIu64, sample_rate(before, now, call_rates[i]));
    if (hit_percent < 0)
        printf("%6s\n", "-");
    else
        printf("%6.1f\n", hit_percent);
}

static int show(struct client *client, enum format format, uint64_t interval_ms)
{
    static struct sample samples[2];
    struct timespec interval = {(time_t)(interval_ms / 1000), (long)(interval_ms % 1000) * 1000000};
    bool shows_rates = format == FORMAT_TEXT && interval_ms;
    int error = shows_rates ? sample_take(client, &samples[1]) : 0;

    for (unsigned line = 0; !error; line++) {
        struct sample *now = &samples[line % 2];
        if ((error = sample_take(client, now)))
            break;
        if (format == FORMAT_CURVE)
            error = print_curve(client);
        else if (format == FORMAT_JSON)
            print_json(now);
        else if (format == FORMAT_PROMETHEUS)
            print_prometheus(now, client->mount.point);
        else if (shows_rates)
            print_line(&samples[(line + 1) % 2], now, line);
        else
            print_table(now);
        if (fflush(stdout) || interval_ms == 0)
            break;
        nanosleep(&interval, NULL);
    }
    if (!error && format == FORMAT_TEXT)
        client_report_failures(client, false);
    return error;
}

int command_stat(int argc, char **argv)
{
    static const struct option options[] = {{"json", no_argument, NULL, FORMAT_JSON},
                                            {"prometheus", no_argument, NULL, FORMAT_PROMETHEUS},
                                            {"curve", no_argument, NULL, FORMAT_CURVE},
                                            {0}};
    enum format format = FORMAT_TEXT;
    struct client client;
    uint64_t interval_ms = 0;

    for (int option; (option = next_option(argc, argv, "", options)) != -1;)
        format = (enum format)option;
    expect_operands(argc, argv, 1, 2);
    const char *interval = argv[optind + 1];
    if (interval && (!parse_duration(interval, &interval_ms) || interval_ms == 0))
        return exit_status(fail(
            -EINVAL, "bad interval \"%s\": expected a duration, such as 1 or 500ms", interval));
    return exit_status(client_open_daemon(&client, argv[optind])
                           ?: show(&client, format, interval_ms));
}
