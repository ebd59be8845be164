/* Rules by path, and options, from an INI file. docs/configuration.md has the syntax. */
#pragma once

#include "options/options.h"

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
    RULE_TIER_KEEP = 512,
    RULE_TIER_NEVER = 1024,
};

struct file_ends {
    uint64_t head_bytes, tail_bytes;
};

struct path_settings {
    unsigned flags;
    uint64_t commit_ms; /* 0 for never */
    /* If either is not 0, its rule applies only to so many bytes at the ends of the file. */
    struct file_ends pin_ends, warm_ends, tier_ends;
};

struct rules;

/* roots has up to two, the source first, and NULL. A path may begin with one of them. */
int rules_load(const char *path, const char *const *roots, struct rules **rules);

/* Gives the options that are not is_given their values from the file that config names, if any. */
int rules_load_options(struct options *options);

/* Rules are constant, and shared by reference. These calls take NULL for "no rules". */
struct rules *rules_get(struct rules *rules);
void rules_put(struct rules *rules);

/* path is from the root of the source, without a leading slash. */
struct path_settings rules_for(const struct rules *rules, const char *path);

/* What the [vmio] section says of an option, or NULL. */
const char *rules_option(const struct rules *rules, enum name_id id);

/* The flags that some file at or below a directory might get. */
unsigned rules_within(const struct rules *rules, const char *directory);
