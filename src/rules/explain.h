/* What rules come to on a real tree. Logic alone: the caller walks. rules must not be NULL. */
#pragma once

#include "rules/rules.h"

/* ---- One path ---- */

struct explained_setting {
    const char *name, *value, *section;
    int line;
    int overriding_line; /* or 0 if it is in force */
};

/* Reports each setting of the sections that match. An error from report ends it. */
int rules_explain(const struct rules *rules, const char *path,
                  int (*report)(void *context, const struct explained_setting *setting),
                  void *context);

/* ---- A tree ---- */

struct survey;

/* Unless it counts, it looks for each path only until that has matched. NULL if out of memory. */
struct survey *survey_create(const struct rules *rules, bool counts);
void survey_destroy(struct survey *survey);

void survey_note(struct survey *survey, const char *path, bool is_directory);

/* Whether anything at or below a directory could change the result. */
bool survey_wants(const struct survey *survey, const char *directory);

int survey_report_counts(const struct survey *survey,
                         int (*report)(void *context, const char *section, int line,
                                       uint64_t files),
                         void *context);

/*
 * Gives a sentence for each path that has matched nothing. If the walk was cut short, only for
 * those that look like a mistake.
 */
void survey_report_warnings(const struct survey *survey, bool is_complete,
                            void (*warn)(void *context, const char *text), void *context);
