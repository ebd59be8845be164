/* All of a mount's options and counters at one moment. */
#pragma once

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

/* A counter's growth per second. */
uint64_t sample_rate(const struct sample *before, const struct sample *now, enum name_id id);

/* The share of bytes that came from memory between two samples, or -1 if none were read. */
double sample_hit_percent(const struct sample *before, const struct sample *now);
