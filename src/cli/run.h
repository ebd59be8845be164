/* The parts of vmio run. */
#pragma once

#include "job/governor.h"

struct run_request {
    struct options options;
    char *options_text;
    const char *name; /* or NULL */
    bool wants_stats, is_warned;
    struct job_tree trees[MAX_TREES];
    unsigned tree_count;
};

/* ---- run_environment.c ---- */

void environment_reset(void);
int environment_add_tree(const struct job_tree *tree);
int environment_add_glob(const char *glob);
int environment_preload(void);

/* ---- run_member.c ---- */

/* Makes this process a member of a job: of a new governor's, or of the one that has the name. */
int become_member(const struct run_request *request);

/* After a failed exec. */
void cancel_report(void);
