#include "options/options.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "util/error.h"
#include "util/units.h"

#define MAX_VALUE_BYTES 64
#define MAX_DURATION_MS (UINT64_C(365) * 24 * 3600 * 1000)

static bool parse_choice(const struct name *name, const char *text, uint64_t *choice)
{
    for (*choice = 0; name->choices[*choice]; ++*choice)
        if (strcasecmp(text, name->choices[*choice]) == 0)
            return true;
    return false;
}

static bool parse_value(const struct name *name, const char *text, uint64_t *number, bool *is_share)
{
    *is_share = name->unit == UNIT_SHARE && parse_percentage(text, number);
    if (*is_share)
        return *number <= PARTS_PER_WHOLE;

    switch (name->unit) {
    case UNIT_MS:
        if (name == &names[OPTION_TTL] && strcasecmp(text, "forever") == 0) {
            *number = TTL_FOREVER_MS;
            return true;
        }
        return parse_duration(text, number) && *number <= MAX_DURATION_MS;
    case UNIT_SWITCH:
        return parse_switch(text, number);
    case UNIT_CHOICE:
        return parse_choice(name, text, number);
    default:
        return parse_size(text, number);
    }
}

static int refuse_value(const struct name *name, const char *value)
{
    static const char *const expected[] = {
        [UNIT_BYTES] = "a size, such as 512K or 16M",
        [UNIT_SHARE] = "a size, such as 512M or 1.5G, or a percentage up to 100%",
        [UNIT_MS] = "a duration of up to a year, such as 500ms, 30s or 1h30m",
        [UNIT_SWITCH] = "on or off",
        [UNIT_CHOICE] = "one of:",
    };

    fail(-EINVAL, "bad value \"%.64s\": %s takes %s", value, name->text, expected[name->unit]);
    for (const char *const *choice = name->choices; *choice; choice++)
        fail(-EINVAL, "%s %s", last_error(), *choice);
    return -EINVAL;
}

const char *options_path(const struct options *options, enum name_id id)
{
    switch (id) {
    case OPTION_CONFIG:
        return options->config;
    case OPTION_TIER_DIR:
        return options->tier_dir;
    case OPTION_LOG:
        return options->log;
    default:
        return options->state;
    }
}

/* Absolute, since a daemon leaves its directory. */
static int assign_path(char path[PATH_MAX], const char *value)
{
    char directory[PATH_MAX] = "";
    char whole[PATH_MAX];

    if (*value && *value != '/' && !getcwd(directory, sizeof directory))
        return fail_errno(-errno, "cannot tell where %.200s is", value);
    if (snprintf(whole, sizeof whole, "%s%s%s", directory, strlen(directory) > 1 ? "/" : "",
                 value) >= PATH_MAX)
        return fail_errno(-ENAMETOOLONG, "%.200s", value);
    memcpy(path, whole, sizeof whole);
    return 0;
}

int options_assign(struct options *options, enum name_id id, const char *value)
{
    const struct name *name = &names[id];
    char text[MAX_VALUE_BYTES];
    uint64_t number = 0;
    bool is_share = false;

    if (id >= OPTION_COUNT)
        return fail(-EINVAL, "%s is a counter, and cannot be set", name->text);
    if (!value)
        value = name->unit == UNIT_SWITCH ? "on" : "";
    if (name->unit == UNIT_PATH)
        return assign_path((char *)options_path(options, id), value);

    size_t len = strlen(value);
    if (len >= sizeof text)
        return fail(-EINVAL, "the value of %s is longer than %zu bytes", name->text,
                    sizeof text - 1);
    const char *trimmed = trim(memcpy(text, value, len + 1));
    bool is_auto = id == OPTION_MEMORY && strcasecmp(trimmed, "auto") == 0;
    if (!is_auto && !parse_value(name, trimmed, &number, &is_share))
        return refuse_value(name, value);
    if (id == OPTION_MEMORY)
        options->is_auto = is_auto;
    options->values[id].number = number;
    options->values[id].is_share = is_share;
    return 0;
}

static const char *owner_of(unsigned scope)
{
    if (scope == SCOPE_CACHE)
        return "the cache";
    if (scope & SCOPE_JOB)
        return "a mount or of vmio run";
    return scope == SCOPE_TREE ? "a mount or a tree" : "a mount";
}

static int parse_item(struct options *options, char *item, enum scope scope)
{
    char *value = strchr(item, '=');

    if (value)
        *value++ = '\0';
    item = trim(item);
    if (!*item && !value)
        return 0;

    int id = name_find(item);
    if (id < 0)
        return id;
    if (id < OPTION_COUNT && !(names[id].scope & scope))
        return fail(-EINVAL, "%s is an option of %s", names[id].text, owner_of(names[id].scope));
    if (id < OPTION_COUNT)
        options->values[id].is_given = true;
    return options_assign(options, (enum name_id)id, value ? trim(value) : NULL);
}

/* Copies up to the next comma that no backslash escapes, and returns what follows it. */
static const char *next_item(const char *text, char *item)
{
    for (; *text && *text != ','; text++) {
        if (text[0] == '\\' && (text[1] == ',' || text[1] == '\\'))
            text++;
        *item++ = *text;
    }
    *item = '\0';
    return *text ? text + 1 : text;
}

int options_parse(struct options *options, const char *text, enum scope scope)
{
    *options = (struct options){0};
    for (int id = 0; id < OPTION_COUNT; id++)
        options_assign(options, (enum name_id)id, names[id].default_text);
    return options_amend(options, text, scope);
}

int options_amend(struct options *options, const char *text, enum scope scope)
{
    char item[OPTIONS_MAX_BYTES];
    int error = 0;

    if (text && strnlen(text, sizeof item) == sizeof item)
        return fail(-E2BIG, "the options are longer than %d bytes", OPTIONS_MAX_BYTES - 1);
    while (text && *text && !error) {
        text = next_item(text, item);
        error = parse_item(options, item, scope);
    }
    return error;
}

bool options_agree(const struct options *a, const struct options *b, enum name_id id)
{
    if (names[id].unit == UNIT_PATH)
        return strcmp(options_path(a, id), options_path(b, id)) == 0;
    return a->values[id].number == b->values[id].number &&
           a->values[id].is_share == b->values[id].is_share &&
           (id != OPTION_MEMORY || a->is_auto == b->is_auto);
}

uint64_t options_value(const struct options *options, enum name_id id, uint64_t whole)
{
    uint64_t number = options->values[id].number;

    if (!options->values[id].is_share)
        return number;
    return round_down((uint64_t)((__uint128_t)whole * number / PARTS_PER_WHOLE), KIB);
}

int value_format(const struct options *options, enum name_id id, uint64_t value, char *buf,
                 size_t size)
{
    const struct name *name = &names[id];
    char digits[UNIT_TEXT_BYTES];
    const char *text = digits;

    if (name->unit == UNIT_PATH)
        text = options_path(options, id);
    else if (name->unit == UNIT_VERSION)
        text = VMIO_VERSION;
    else if (id == OPTION_MEMORY && options->is_auto)
        text = "auto";
    else if (id == OPTION_TTL && value == TTL_FOREVER_MS)
        text = "forever";
    else if (name->unit == UNIT_CHOICE)
        text = name->choices[value];
    else if (name->unit == UNIT_SWITCH)
        text = value ? "on" : "off";
    else if (id < OPTION_COUNT && name->unit == UNIT_MS)
        format_duration(value, digits);
    else
        snprintf(digits, sizeof digits, "%" PRIu64, value);

    if ((size_t)snprintf(buf, size, "%s", text) >= size)
        return fail(-ERANGE, "the value of %s needs %zu bytes", name->text, strlen(text) + 1);
    return 0;
}
