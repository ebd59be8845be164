/* What a file of rules is made of. Only this folder sees it. */
#pragma once

#include <locale.h>

#include "rules/rules.h"

#define MAX_PATTERNS 1024
#define MAX_SETTINGS 16 /* there are no more names */
#define MAX_ROOTS 2

struct pattern {
    const char *text;    /* from the root */
    const char *written; /* with braces, it gives several patterns */
    size_t first;        /* the index of the first of those */
    const struct section *section;
    int line;
    bool is_anchored;     /* to the root; otherwise it may match any one name of a path */
    bool is_as_it_stands; /* with its braces, for a name that has them */
};

struct section {
    const char *name;
    int line;
    bool name_is_path, ignores_case;
    const struct pattern *patterns;
    size_t pattern_count;

    unsigned on, off;
    bool has_commit;
    uint64_t commit_ms;
    struct file_ends ends;

    struct written_setting {
        const char *name, *value;
        unsigned flags;           /* that it turns on or off */
        unsigned qualified_flags; /* it counts only with those that its section turns on */
        int line;
    } settings[MAX_SETTINGS];
    size_t setting_count;
};

struct rules {
    _Atomic unsigned refs;
    locale_t bytes;   /* in the user's, fnmatch would go by characters, and convert at each call */
    locale_t letters; /* for ignoring case; without it, only that of ASCII is ignored */
    struct kept_text {
        struct kept_text *next;
        char text[];
    } * texts; /* all that the rest points to */
    const char *path, *roots[MAX_ROOTS + 1], *options[OPTION_COUNT];
    size_t section_count, pattern_count;
    struct pattern patterns[MAX_PATTERNS];
    struct section sections[MAX_PATTERNS + 1];
};

/* ---- rules.c ---- */

/* Returns a copy that lasts as long as the rules, or NULL. */
const char *rules_keep_text(struct rules *rules, const char *text);

/* ---- pattern.c ---- */

int section_add_path(struct rules *rules, struct section *section, const char *written, int line);
bool section_matches(const struct rules *rules, const struct section *section, const char *path);

bool pattern_matches(const struct rules *rules, const struct pattern *pattern, const char *path,
                     bool ignores_case);

/* Whether it might match the directory, or anything below it. */
bool pattern_may_match_within(const struct pattern *pattern, const char *directory,
                              bool ignores_case);
