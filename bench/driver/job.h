/* One command of the driver: a verb, and then words of the form name=value. */
#pragma once

#include "common.h"

#define JOB_TEXT_BYTES 256

struct job {
    char verb[JOB_TEXT_BYTES];
    char name[JOB_TEXT_BYTES];  /* of a file or a counter */
    char order[JOB_TEXT_BYTES]; /* sequential, shuffled (each block once) or random */
    char meter[JOB_TEXT_BYTES]; /* a block device's stat file, to watch unwritten bytes */
    uint64_t files;             /* if not 0, the job is done on NAME.first and so on, in turn */
    uint64_t first;
    uint64_t offset, bytes; /* the range of the file */
    uint64_t block;         /* bytes in a call */
    uint64_t stride;        /* from one block to the next; the default is block */
    uint64_t count;         /* calls in each thread; the default is one for each block */
    uint64_t threads;
    uint64_t seed;    /* of the order */
    uint64_t version; /* of the contents */
    /* Switches: 0 or 1. */
    uint64_t check_all;    /* every byte, instead of samples */
    uint64_t no_readahead; /* by advice */
    uint64_t direct;       /* O_DIRECT */
    uint64_t sync;         /* end with an fsync, which is timed */
    uint64_t background;   /* the answer comes to the command "wait" */
};

struct job job_parse(char *line);

/* The offsets of a job's calls. */
struct walk {
    uint64_t offset, stride, blocks;
    uint64_t position;
    uint64_t random_state; /* 0 unless the order is random */
    uint64_t *shuffled;    /* NULL unless it is shuffled */
};

struct walk walk_begin(const struct job *job, uint64_t thread);
void walk_end(struct walk *walk);

static inline uint64_t walk_next(struct walk *walk)
{
    if (walk->random_state)
        return walk->offset + random_below(&walk->random_state, walk->blocks) * walk->stride;
    if (walk->position == walk->blocks)
        walk->position = 0;
    uint64_t step = walk->position++;
    return walk->offset + (walk->shuffled ? walk->shuffled[step] : step) * walk->stride;
}
