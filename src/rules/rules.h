/* Rules by path, from an INI file. docs/configuration.md has the syntax. */
#pragma once

#include "util/base.h"

enum rule_flag {
    RULE_PIN = 1,
    RULE_NOSYNC = 2,
    RULE_RANDOM = 4,
    RULE_SEQUENTIAL = 8,
    RULE_NOREUSE = 16,
    RULE_WRITE_THROUGH = 32,
    RULE_WARM = 64,
    RULE_KEEP = 128,
    RULE_FASTMAP = 256,
};

struct file_ends {
    uint64_t head_bytes, tail_bytes;
};

struct path_settings {
    unsigned flags;
    uint64_t commit_ms; /* 0 for never */
    /* If either is not 0, pin or warm applies only to so many bytes at the ends of the file. */
    struct file_ends pin_ends, warm_ends;
};

struct rules;

/* A pattern that begins with one of roots, which ends with NULL, means the same without it. */
int rules_load(const char *path, const char *const *roots, struct rules **rules);

/* Rules are constant, and shared by reference. These calls take NULL for "no rules". */
struct rules *rules_get(struct rules *rules);
void rules_put(struct rules *rules);

/* path is from the root of the source, without a leading slash. */
struct path_settings rules_for(const struct rules *rules, const char *path);

/* The flags that some file at or below a directory might get. */
unsigned rules_within(const struct rules *rules, const char *directory);
