#include "util/units.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#define BLANKS " \t\r\n"
#define NUMERALS "0123456789."
#define MAX_SPELLINGS 6

struct unit {
    uint64_t scale;
    const char *spellings[MAX_SPELLINGS]; /* the first is the one that we print */
};

/* Each table goes from large to small, and ends with a scale of 0. */
static const struct unit size_units[] = {
    {1024 * GIB, {"T", "TB", "TiB", "Ti"}},
    {GIB, {"G", "GB", "GiB", "Gi"}},
    {MIB, {"M", "MB", "MiB", "Mi"}},
    {KIB, {"K", "KB", "KiB", "Ki"}},
    {1, {"", "B", "bytes"}},
    {0},
};

static const struct unit duration_units[] = {
    {86400000, {"d", "day", "days"}},
    {3600000, {"h", "hr", "hrs", "hour", "hours"}},
    {60000, {"m", "min", "mins", "minute", "minutes"}},
    {1000, {"s", "", "sec", "secs", "second", "seconds"}},
    {1, {"ms", "msec"}},
    {0},
};

static const struct unit percent_units[] = {{PARTS_PER_WHOLE / 100, {"%"}}, {0}};

char *trim(char *text)
{
    text += strspn(text, BLANKS);
    size_t len = strlen(text);
    while (len && strchr(BLANKS, text[len - 1]))
        len--;
    if (len >= 2 && (*text == '"' || *text == '\'') && text[len - 1] == *text) {
        text++;
        len -= 2;
    }
    text[len] = '\0';
    return text;
}

static bool is_spelling(const char *text, const char *const spellings[MAX_SPELLINGS])
{
    for (int i = 0; i < MAX_SPELLINGS && spellings[i]; i++)
        if (strcasecmp(text, spellings[i]) == 0)
            return true;
    return false;
}

/* Not strtod, whose decimal point follows the program's locale. */
static bool parse_quantity(const char *text, const struct unit *units, uint64_t *value)
{
    uint64_t digits = 0;
    uint64_t divisor = 1;
    bool has_digit = false;
    bool has_point = false;

    for (; isdigit((unsigned char)*text) || (*text == '.' && !has_point); text++) {
        if (*text == '.') {
            has_point = true;
            continue;
        }
        has_digit = true;
        if (__builtin_mul_overflow(digits, 10, &digits) ||
            __builtin_add_overflow(digits, *text - '0', &digits) ||
            __builtin_mul_overflow(divisor, has_point ? 10 : 1, &divisor))
            return false;
    }
    text += strspn(text, " \t");
    for (; has_digit && units->scale; units++) {
        if (is_spelling(text, units->spellings)) {
            __uint128_t scaled = (__uint128_t)digits * units->scale / divisor;
            *value = (uint64_t)scaled;
            return scaled <= INT64_MAX;
        }
    }
    return false;
}

bool parse_size(const char *text, uint64_t *bytes)
{
    return parse_quantity(text, size_units, bytes);
}

bool parse_percentage(const char *text, uint64_t *parts)
{
    return parse_quantity(text, percent_units, parts);
}

/* The first part of "1h 30m", with its unit. Returns its length, or 0 if there is no such part. */
static size_t parse_duration_part(const char *text, uint64_t *ms, uint64_t *scale)
{
    char part[2 * UNIT_TEXT_BYTES];
    size_t unit_at = strspn(text, NUMERALS " \t");
    size_t len = unit_at + strcspn(text + unit_at, NUMERALS " \t");

    if (len == unit_at || len >= sizeof part)
        return 0;
    snprintf(part, sizeof part, "1%.*s", (int)(len - unit_at), text + unit_at);
    if (!parse_quantity(part, duration_units, scale))
        return 0;
    snprintf(part, sizeof part, "%.*s", (int)len, text);
    return parse_quantity(part, duration_units, ms) ? len : 0;
}

bool parse_duration(const char *text, uint64_t *ms)
{
    uint64_t last_scale = UINT64_MAX;

    if (parse_quantity(text, duration_units, ms))
        return true;
    *ms = 0;
    do {
        uint64_t part_ms;
        uint64_t scale;
        size_t len = parse_duration_part(text, &part_ms, &scale);
        if (len == 0 || scale >= last_scale || (*ms += part_ms) > INT64_MAX)
            return false;
        last_scale = scale;
        text += len + strspn(text + len, " \t");
    } while (*text);
    return true;
}

bool parse_switch(const char *text, uint64_t *on)
{
    static const char *const yes[MAX_SPELLINGS] = {"on", "yes", "true", "1"};
    static const char *const no[MAX_SPELLINGS] = {"off", "no", "false", "0"};

    *on = is_spelling(text, yes);
    return *on || is_spelling(text, no);
}

const char *format_duration(uint64_t ms, char text[UNIT_TEXT_BYTES])
{
    const struct unit *unit = duration_units + 1; /* scripts that read this know no days */

    while (ms % unit->scale)
        unit++;
    snprintf(text, UNIT_TEXT_BYTES, "%" PRIu64 "%s", ms / unit->scale,
             ms ? unit->spellings[0] : "");
    return text;
}

const char *format_rough_size(uint64_t bytes, char text[UNIT_TEXT_BYTES])
{
    const struct unit *unit = size_units;

    while (unit->scale > max_u64(bytes, 1))
        unit++;
    double amount = (double)bytes / (double)unit->scale;
    snprintf(text, UNIT_TEXT_BYTES, "%.*f%s", unit->scale > 1 && amount < 100, amount,
             unit->spellings[0]);
    return text;
}
