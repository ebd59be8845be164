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
#define DEFAULT_IDLE_MS 60000

enum format {
    FORMAT_TEXT,
    FORMAT_JSON = 'j',
    FORMAT_PROMETHEUS = 'p',
    FORMAT_OPENMETRICS = 'o',
    FORMAT_CURVE = 'c',
    FORMAT_WAKEUPS = 'w',
};

struct view {
    enum format format;
    uint64_t interval_ms; /* 0 for once */
    uint64_t idle_ms;     /* before a wakeup */
};

static void print_answer(const struct sample *sample)
{
    struct answer answer = plain_answer(sample);

    for (size_t i = 0; i < answer.count; i++)
        printf("%s\n", answer.lines[i]);
}

static void print_table(const struct sample *sample)
{
    char text[ESCAPED_BYTES];
    const char *gap = "\n";

    for (int id = 0; id < NAME_COUNT; id++) {
        uint64_t number = sampled(sample, (enum name_id)id);
        gap = id == OPTION_COUNT ? "\n" : gap;
        if (!sample->values[id].is_known)
            continue;
        if (names[id].unit == UNIT_BYTES || names[id].unit == UNIT_SHARE)
            snprintf(text, sizeof text, "%s", ROUGH_SIZE(number));
        else if (names[id].unit == UNIT_MS && id >= OPTION_COUNT)
            format_duration(number, text);
        else if (id == WRITEBACK_ERRNO && number)
            snprintf(text, sizeof text, "%s",
                     strerrorname_np((int)number) ?: sample->values[id].text);
        else
            escape(sample->values[id].text, text);
        printf("%s%-24s %10s\n", gap, names[id].text, text);
        gap = "";
    }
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

static int print_sample(struct client *client, const struct view *view, const struct sample *sample)
{
    switch (view->format) {
    case FORMAT_JSON:
        print_json(sample);
        return 0;
    case FORMAT_PROMETHEUS:
        print_prometheus(sample, client->mount.point);
        return 0;
    case FORMAT_OPENMETRICS:
        print_openmetrics(sample, client->mount.point);
        return 0;
    case FORMAT_WAKEUPS:
        return print_wakeups(client, view->idle_ms);
    case FORMAT_CURVE:
        print_answer(sample);
        return print_curve(client, sampled(sample, OPTION_TIER_SIZE));
    default:
        print_answer(sample);
        print_table(sample);
        return 0;
    }
}

static int show(struct client *client, const struct view *view)
{
    static struct sample samples[2];
    struct timespec interval = {(time_t)(view->interval_ms / 1000),
                                (long)(view->interval_ms % 1000) * 1000000};
    bool shows_rates = view->format == FORMAT_TEXT && view->interval_ms;
    int error = shows_rates ? sample_take(client, &samples[1]) : 0;

    for (unsigned line = 0; !error; line++) {
        struct sample *now = &samples[line % 2];
        if ((error = sample_take(client, now)))
            break;
        if (shows_rates)
            print_line(&samples[(line + 1) % 2], now, line);
        else
            error = print_sample(client, view, now);
        if (fflush(stdout) || view->interval_ms == 0)
            break;
        nanosleep(&interval, NULL);
    }
    if (!error && view->format == FORMAT_TEXT && sampled(&samples[0], WRITEBACK_FAILED_FILES))
        client_report_failures(client, false);
    return error;
}

int command_stat(int argc, char **argv)
{
    static const struct option options[] = {{"json", no_argument, NULL, FORMAT_JSON},
                                            {"openmetrics", no_argument, NULL, FORMAT_OPENMETRICS},
                                            {"prometheus", no_argument, NULL, FORMAT_PROMETHEUS},
                                            {"curve", no_argument, NULL, FORMAT_CURVE},
                                            {"wakeups", optional_argument, NULL, FORMAT_WAKEUPS},
                                            {0}};
    struct view view = {.idle_ms = DEFAULT_IDLE_MS};
    struct client client;

    for (int option; (option = next_option(argc, argv, "", options)) != -1;) {
        view.format = (enum format)option;
        if (optarg && (!parse_duration(optarg, &view.idle_ms) || view.idle_ms < 1000))
            return exit_status(fail(
                -EINVAL, "bad idle time \"%s\": expected a second or more, such as 10m", optarg));
    }
    expect_operands(argc, argv, 1, 2);
    const char *interval = argv[optind + 1];
    if (interval && (!parse_duration(interval, &view.interval_ms) || view.interval_ms == 0))
        return exit_status(fail(
            -EINVAL, "bad interval \"%s\": expected a duration, such as 1 or 500ms", interval));
    return exit_status(client_open_daemon(&client, argv[optind]) ?: show(&client, &view));
}
