/* The values of the options, from and into text. */
#pragma once

#include <limits.h>

#include "options/table.h"

#define OPTIONS_MAX_BYTES 16384

struct options {
    struct {
        uint64_t number; /* in the option's unit, or millionths if is_share */
        bool is_share;
        bool is_given; /* in the text that was parsed */
    } values[OPTION_COUNT];
    bool is_auto; /* memory is; its number is then the budget for now */
    char config[PATH_MAX], state[PATH_MAX], log[PATH_MAX], tier_dir[PATH_MAX];
};

/* Fills options with the defaults, and then with "name=value,...". text may be NULL. */
int options_parse(struct options *options, const char *text, enum scope scope);

/* Changes only what text names. */
int options_amend(struct options *options, const char *text, enum scope scope);

/* value is NULL for a bare name, which turns a switch on. */
int options_assign(struct options *options, enum name_id id, const char *value);

/* The value of an option whose unit is UNIT_PATH. */
const char *options_path(const struct options *options, enum name_id id);

/* Whether both have the same value for an option. */
bool options_agree(const struct options *a, const struct options *b, enum name_id id);

/* An option's number. whole is what a percentage is taken of. */
uint64_t options_value(const struct options *options, enum name_id id, uint64_t whole);

/* Writes a value as options_assign reads it. A path, or "auto", comes from options instead. */
int value_format(const struct options *options, enum name_id id, uint64_t value, char *buf,
                 size_t size);
