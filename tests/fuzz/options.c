/* The option string, and the sizes and durations in it. */
#include "fuzz.h"

#include <inttypes.h>

#include "options/options.h"
#include "util/error.h"
#include "util/units.h"

#define WHOLE (64 * GIB)

/* Each unit's scale comes from the parser, and the number before it from the C library. */
static void check_quantity(const char *text, bool (*parse)(const char *, uint64_t *),
                           const char *(*format)(uint64_t, char[UNIT_TEXT_BYTES]))
{
    char written[UNIT_TEXT_BYTES];
    uint64_t value;
    uint64_t again;
    uint64_t scale;
    char *unit;

    if (!parse(text, &value))
        return;
    assert(parse(format(value, written), &again) && again == value);

    long double number = strtold(text, &unit);
    if (strpbrk(unit, "0123456789")) /* "1h30m" */
        return;
    snprintf(written, sizeof written, "1%s", unit + strspn(unit, " \t"));
    assert(parse(written, &scale));
    assert(number * scale > value - 2.0L && number * scale < value + 2.0L);
}

static void write_option(FILE *out, const struct options *options, enum name_id id)
{
    char value[PATH_MAX];

    assert(value_format(options, id, options_value(options, id, WHOLE), value, sizeof value) == 0);
    fprintf(out, "%s=\"", names[id].text);
    for (const char *at = value; *at; at++)
        fprintf(out, "%s%c", *at == ',' || *at == '\\' ? "\\" : "", *at);
    fputs("\",", out);
}

static void check_round_trip(const struct options *options)
{
    struct options again;
    char *text;
    size_t len;
    FILE *out = open_memstream(&text, &len);

    for (enum name_id id = 0; id < OPTION_COUNT; id++)
        write_option(out, options, id);
    fclose(out);
    int error = options_parse(&again, text, SCOPE_ALL);
    free(text);
    assert(error == (len < OPTIONS_MAX_BYTES ? 0 : -E2BIG));
    if (error)
        return;
    for (enum name_id id = 0; id < OPTION_COUNT; id++) {
        assert(options_value(&again, id, WHOLE) == options_value(options, id, WHOLE));
        assert(!options->values[id].is_share || options_value(options, id, WHOLE) <= WHOLE);
    }
    assert(again.is_auto == options->is_auto);
    assert(strcmp(again.config, options->config) == 0 && strcmp(again.state, options->state) == 0);
    assert(strchr("/", *options->config) && strchr("/", *options->state));
}

static const char *format_bytes(uint64_t bytes, char text[UNIT_TEXT_BYTES])
{
    snprintf(text, UNIT_TEXT_BYTES, "%" PRIu64, bytes);
    return text;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = strndup((const char *)data, size);
    struct options options;

    check_quantity(text, parse_size, format_bytes);
    check_quantity(text, parse_duration, format_duration);

    fail(0, "%s", "");
    int error = options_parse(&options, text, SCOPE_ALL);
    if (error) {
        assert(error == -EINVAL || error == -E2BIG || error == -ENAMETOOLONG);
        assert(*last_error());
        assert(options_parse(&options, text, SCOPE_CACHE) < 0);
    } else {
        check_round_trip(&options);
    }
    free(text);
    return 0;
}
