/*
 * The governor of "vmio run": one process beside a job, or beside all that share a name. The job
 * reads and maps its files natively. The governor hears what it uses, runs the policy, and has the
 * kernel drop the rest, so that the kernel never has to choose.
 */
#pragma once

#include <pthread.h>

#include "job/budget.h"
#include "job/streams.h"
#include "options/options.h"
#include "policy/curve.h"
#include "rules/rules.h"

#define MAX_TREES 256
#define EXAMPLES 3
#define BUSY_FILES 64
#define LARGE_FILE_PAGES 256 /* a smaller file has been read by the time that we hear of it */

struct job_tree {
    char *spelling, *canonical;
    struct rules *rules;
    bool is_directory;
};

/* Of one member, or of all. */
struct usage {
    uint64_t used_bytes, mapped_bytes, missed_bytes, remote_missed_bytes, peak_bytes;
    uint64_t device_bytes; /* of all: what members have read whose numbers are in use again */
};

/* (c) constant; all else is guarded by lock */
struct governor {
    struct channel *channel; /* (c) */
    int channel_fd;          /* (c) */
    uint64_t token;          /* (c) */

    pthread_mutex_t lock;
    struct channel_reader reader;
    struct options options;
    bool is_ending; /* takes no more members */

    struct catalog catalog;
    struct chunks chunks;
    struct streams streams;
    struct drops drops;
    uint64_t governed_pages; /* the sum of the files' sizes */

    struct curve *curve;
    struct job_budget auto_budget;
    uint64_t budget_bytes, review_ns, active_ns;
    uint64_t reviewed_device_bytes;

    struct job_tree trees[MAX_TREES]; /* of --data */
    unsigned tree_count;
    struct rules *other_rules; /* for files outside them */
    uint64_t rule_errors;

    struct survey {
        bool is_running;
        unsigned next_tree;
        uint32_t next_file;
    } survey;

    uint64_t joins;
    struct usage usage[MAX_MEMBERS], total;
    struct {
        uint64_t count;
        uint32_t examples[EXAMPLES];
    } obstacles[OBSTACLE_COUNT];
    struct busy_file {
        uint32_t file;
        uint64_t bytes;
    } busy[BUSY_FILES];
};

static inline void governor_lock(struct governor *governor)
{
    pthread_mutex_lock(&governor->lock);
}

static inline void governor_unlock(struct governor *governor)
{
    pthread_mutex_unlock(&governor->lock);
}

/* ---- governor.c ---- */

/* Makes the channel too, and starts no thread, so that a fork can follow. */
int governor_create(const struct options *options, struct governor **result);

int governor_start(struct governor *governor, int listener);

/* Returns, with the lock, when no process is attached any more and nothing is left to drop. */
void governor_finish(struct governor *governor);

int start_job_thread(const char *name, void *(*run)(void *), void *argument);

/* The calls below need the lock once the governor has started. */

/* Returns its number, which is taken for as long as the process in its reporter field lives. */
int governor_add_member(struct governor *governor, pid_t process);
uint64_t governor_device_bytes(const struct governor *governor);
struct curve_report governor_estimate(const struct governor *governor);

/* Puts them in force, with the rules that they name; on failure the old ones stay. */
int governor_configure(struct governor *governor, const struct options *options,
                       bool reloads_rules);

/* Acts on the events that have been posted so far. */
void governor_catch_up(struct governor *governor);

/* ---- events.c ---- */

void handle_event(struct governor *governor, const struct event *event, const char *path);

/* Returns the file's entry, or NO_FILE if it cannot be governed. */
uint32_t enter_file(struct governor *governor, const char *path, const struct stat *st);
void note_obstacle(struct governor *governor, uint32_t file, enum obstacle obstacle);
void apply_file_rules(struct governor *governor, uint32_t file);
bool is_short_of_memory(const struct governor *governor);

/* ---- trees.c ---- */

int governor_add_tree(struct governor *governor, const char *spelling, const char *canonical);
int governor_load_rules(struct governor *governor, const char *config);

/* The rules for a path, and in *rest the path as they see it. */
struct rules *rules_at(const struct governor *governor, const char *path, const char **rest);

/* ---- survey.c ---- */

/* Adopts, warms and pins in the background: the trees that are new, and the files FILE_TO_SURVEY.
 */
void survey_start(struct governor *governor);

/* ---- commands.c ---- */

int job_commands_start(struct governor *governor, int listener);

/* ---- report.c ---- */

struct report_request {
    uint8_t member;
    bool has_data;
    bool is_warned;            /* that the program itself cannot be seen */
    uint64_t all_device_bytes; /* of the program and its children, seen or not; 0 if unknown */
};

typedef void line_writer(void *context, const char *line);

/* Takes the lock itself, and writes without it. */
void write_report(struct governor *governor, const struct report_request *request,
                  line_writer *write_line, void *context);
