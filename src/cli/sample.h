/* All of a daemon's options and counters at one moment. One that it did not send is 0. */
#pragma once

#include <string.h>

#include "cli/cli.h"
#include "options/table.h"

struct sample {
    uint64_t time_ns;
    struct {
        bool is_known, is_number;
        uint64_t number;
        char text[PATH_MAX];
    } values[NAME_COUNT];
};

int sample_take(struct client *client, struct sample *sample);

static inline uint64_t sampled(const struct sample *sample, enum name_id id)
{
    return sample->values[id].number;
}

static inline bool sample_is_on(const struct sample *sample, enum name_id id)
{
    return strcmp(sample->values[id].text, "on") == 0;
}

/* A counter's growth per second. */
uint64_t sample_rate(const struct sample *before, const struct sample *now, enum name_id id);

/* The share of bytes that came from memory between two samples, or -1 if none were read. */
double sample_hit_percent(const struct sample *before, const struct sample *now);

/* ---- answer.c ---- */

struct answer {
    size_t count;
    char lines[5][160];
};

/* Whether vmio helps, in sentences. It says less if counters are not known. */
struct answer plain_answer(const struct sample *sample);

/* ---- stat_*.c ---- */

int print_curve(struct client *client, uint64_t tier_bytes);
int print_wakeups(struct client *client, uint64_t idle_ms);
void print_prometheus(const struct sample *sample, const char *mountpoint);
void print_openmetrics(const struct sample *sample, const char *mountpoint);
