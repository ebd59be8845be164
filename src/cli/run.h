/* The parts of vmio run. */
#pragma once

#include "control/protocol.h"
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

/* ---- run_reporter.c ---- */

struct membership {
    char name[JOB_NAME_MAX_BYTES + 1];
    struct member *member;
    struct report_request report;
    int program_fd; /* a pidfd */
    pid_t program;
    uint64_t earlier_device_bytes; /* of that process */
};

/* Prints the report when the program ends, and returns when that is gone. */
void run_reporter(const struct membership *own);
void await_program(const struct membership *membership);
