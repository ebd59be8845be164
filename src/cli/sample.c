#include "cli/sample.h"

#include <stdio.h>
#include <stdlib.h>

#include "io/system.h"

/* A newer daemon may have names that we do not. */
static void record(void *context, const char *const *words)
{
    struct sample *sample = context;
    int id = words[2] ? name_find(words[0]) : -1;

    if (id < 0)
        return;
    sample->values[id].is_known = true;
    sample->values[id].is_number = *words[2] != '\0';
    sample->values[id].number = strtoull(words[2], NULL, 10);
    snprintf(sample->values[id].text, sizeof sample->values[id].text, "%s", words[1]);
}

int sample_take(struct client *client, struct sample *sample)
{
    sample->time_ns = linux_system.monotonic_ns();
    return ASK(client, record, sample, "get-all");
}

static uint64_t growth(const struct sample *before, const struct sample *now, enum name_id id)
{
    return excess(sampled(now, id), sampled(before, id));
}

uint64_t sample_rate(const struct sample *before, const struct sample *now, enum name_id id)
{
    return (uint64_t)((double)growth(before, now, id) * (double)NS_PER_S /
                      (double)max_u64(now->time_ns - before->time_ns, 1));
}

double sample_hit_percent(const struct sample *before, const struct sample *now)
{
    uint64_t hit = growth(before, now, READ_HIT_BYTES);
    uint64_t all = hit + growth(before, now, READ_MISS_BYTES);

    return all ? 100.0 * (double)hit / (double)all : -1;
}
