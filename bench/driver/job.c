#include "job.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "pattern.h"

/* clang-format off */
#define TEXT(name) {#name, offsetof(struct job, name), true}
#define NUMBER(name) {#name, offsetof(struct job, name), false}

static const struct field {
    const char *name;
    size_t offset;
    bool is_text;
} fields[] = {
    TEXT(name), TEXT(order), TEXT(meter), NUMBER(files), NUMBER(first), NUMBER(offset),
    NUMBER(bytes), NUMBER(block), NUMBER(stride), NUMBER(count), NUMBER(threads), NUMBER(seed),
    NUMBER(version), NUMBER(check_all), NUMBER(no_readahead), NUMBER(direct), NUMBER(sync),
    NUMBER(background),
};
/* clang-format on */

static void set_field(struct job *job, const char *name, const char *value)
{
    const struct field *field = fields;
    char *end;

    while (strcmp(field->name, name) != 0)
        if (++field == fields + COUNT_OF(fields))
            die("a job has no \"%s\"", name);
    void *place = (char *)job + field->offset;
    if (field->is_text) {
        snprintf(place, JOB_TEXT_BYTES, "%s", value);
        return;
    }
    *(uint64_t *)place = strtoull(value, &end, 10);
    if (end == value || *end)
        die("%s=%s is not a number", name, value);
}

struct job job_parse(char *line)
{
    struct job job = {.order = "sequential", .block = 131072, .threads = 1};

    snprintf(job.verb, sizeof job.verb, "%s", strsep(&line, " \n"));
    while (line && *line) {
        char *value = strsep(&line, " \n");
        const char *name = strsep(&value, "=");
        set_field(&job, name, value ? value : "");
    }
    job.stride = job.stride ? job.stride : job.block;
    if (job.block == 0 || (job.block | job.stride | job.offset) % LINE_BYTES)
        die("block, stride and offset must be multiples of %d", LINE_BYTES);
    job.count = job.count ? job.count : job.bytes / job.stride;
    return job;
}

struct walk walk_begin(const struct job *job, uint64_t thread)
{
    struct walk walk = {job->offset, job->stride, job->bytes / job->stride};
    uint64_t state = pattern_key("", job->seed) + pattern_key("", ~thread);

    if (strcmp(job->order, "random") == 0) {
        walk.random_state = state | 1;
    } else if (strcmp(job->order, "shuffled") == 0) {
        walk.shuffled = allocate(walk.blocks * sizeof *walk.shuffled);
        for (uint64_t i = 0; i < walk.blocks; i++) {
            uint64_t other = random_below(&state, i + 1);
            walk.shuffled[i] = walk.shuffled[other];
            walk.shuffled[other] = i;
        }
    } else if (strcmp(job->order, "sequential") != 0) {
        die("there is no order \"%s\"", job->order);
    }
    return walk;
}

void walk_end(struct walk *walk)
{
    free(walk->shuffled);
}
