#include "rules/rules.h"

#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "rules/section.h"
#include "util/error.h"
#include "util/units.h"

#define MAX_FILE_BYTES MIB
#define MAX_LINE_BYTES (PATH_MAX + 62) /* before its LF */
#define BLANKS " \t\r\n\f\v"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define NO_BREAK_SPACE "\xc2\xa0"
#define OPTIONS_SECTION "vmio"
#define PATTERNS (RULE_RANDOM | RULE_SEQUENTIAL | RULE_NOREUSE)

/* ---- Looking up ---- */

struct path_settings rules_for(const struct rules *rules, const char *path)
{
    struct path_settings settings = {0};

    for (size_t i = 0; rules && i < rules->section_count; i++) {
        const struct section *section = &rules->sections[i];
        if (!section_matches(rules, section, path))
            continue;
        settings.flags = (settings.flags & ~section->off) | section->on;
        settings.commit_ms = section->has_commit ? section->commit_ms : settings.commit_ms;
        settings.pin_ends = section->on & RULE_PIN ? section->ends : settings.pin_ends;
        settings.warm_ends = section->on & RULE_WARM ? section->ends : settings.warm_ends;
        settings.tier_ends = section->on & RULE_TIER_KEEP ? section->ends : settings.tier_ends;
    }
    return settings;
}

unsigned rules_within(const struct rules *rules, const char *directory)
{
    unsigned flags = 0;

    for (size_t i = 0; rules && i < rules->pattern_count; i++) {
        const struct pattern *pattern = &rules->patterns[i];
        if (pattern_may_match_within(pattern, directory, pattern->section->ignores_case))
            flags |= pattern->section->on;
    }
    return flags;
}

const char *rules_option(const struct rules *rules, enum name_id id)
{
    return rules ? rules->options[id] : NULL;
}

static int fill_options(const struct rules *rules, struct options *options)
{
    int error = 0;

    for (enum name_id id = 0; id < OPTION_COUNT && !error; id++)
        if (rules_option(rules, id) && !options->values[id].is_given)
            error = options_assign(options, id, rules_option(rules, id));
    return error;
}

struct rules *rules_get(struct rules *rules)
{
    if (rules)
        rules->refs++;
    return rules;
}

static void destroy(struct rules *rules)
{
    if (!rules)
        return;
    for (struct kept_text *next; rules->texts; rules->texts = next) {
        next = rules->texts->next;
        free(rules->texts);
    }
    if (rules->bytes)
        freelocale(rules->bytes);
    if (rules->letters)
        freelocale(rules->letters);
    free(rules);
}

void rules_put(struct rules *rules)
{
    if (rules && --rules->refs == 0)
        destroy(rules);
}

/* ---- What the settings mean ---- */

struct reader {
    struct rules *rules;
    int line;                /* which an error is blamed on */
    struct section *section; /* NULL before the first; not counted until its end */
    bool has_options;        /* the section has */
};

const char *rules_keep_text(struct rules *rules, const char *text)
{
    struct kept_text *kept = malloc(sizeof *kept + strlen(text) + 1);

    if (!kept)
        return NULL;
    kept->next = rules->texts;
    rules->texts = kept;
    return memcpy(kept->text, text, strlen(text) + 1);
}

static bool is_options_section(const struct section *section)
{
    return strcasecmp(section->name, OPTIONS_SECTION) == 0;
}

/* A section without a path is named by its path. */
static int end_section(struct reader *reader)
{
    struct section *section = reader->section;
    int error = 0;

    if (!section)
        return 0;
    bool is_rule = section->pattern_count || section->setting_count;
    if (is_options_section(section) && !is_rule)
        return 0;
    if (reader->has_options) {
        error = fail(-EINVAL,
                     "[vmio] has both options and rules; give the rules a section of their own");
    } else if (section->pattern_count == 0) {
        section->name_is_path = true;
        error = section_add_path(reader->rules, section, section->name, section->line);
    }
    if (error)
        reader->line = section->line;
    else
        reader->rules->section_count++;
    return error;
}

static int begin_section(struct reader *reader, char *name)
{
    struct rules *rules = reader->rules;
    int error = end_section(reader);
    if (error)
        return error;

    reader->has_options = false;
    reader->section = &rules->sections[rules->section_count];
    *reader->section = (struct section){
        .name = rules_keep_text(rules, trim(name)),
        .line = reader->line,
        .patterns = &rules->patterns[rules->pattern_count],
    };
    return reader->section->name ? 0 : fail(-ENOMEM, "out of memory");
}

/* Keeps a setting as it was written, for "vmio rules". A repeated one replaces the earlier. */
static int note_setting(struct reader *reader, struct written_setting setting)
{
    struct section *section = reader->section;
    size_t i = 0;

    while (i < section->setting_count && strcmp(section->settings[i].name, setting.name) != 0)
        i++;
    assert(i < MAX_SETTINGS);
    section->setting_count += i == section->setting_count;
    setting.value = rules_keep_text(reader->rules, setting.value);
    setting.line = reader->line;
    section->settings[i] = setting;
    return setting.value ? 0 : fail(-ENOMEM, "out of memory");
}

/* A relative path starts at the file's directory, wherever the mount is made or reloaded from. */
static int set_option(struct reader *reader, const char *name, const char *value)
{
    struct rules *rules = reader->rules;
    char path[2 * MAX_LINE_BYTES];
    char copy[PATH_MAX];
    struct options trial;
    int id = name_find(name);

    if (id < 0)
        return id;
    if (id == OPTION_CONFIG)
        return fail(-EINVAL, "config cannot be set in the file that it names");
    if (names[id].unit == UNIT_PATH && value && *value && *value != '/') {
        snprintf(copy, sizeof copy, "%s", rules->path);
        snprintf(path, sizeof path, "%s/%s", dirname(copy), value);
        value = path;
    }
    if (!value)
        value = names[id].unit == UNIT_SWITCH ? "on" : "";
    int error = options_assign(&trial, (enum name_id)id, value);
    if (error)
        return error;
    reader->has_options = true;
    rules->options[id] = rules_keep_text(rules, value);
    return rules->options[id] ? 0 : fail(-ENOMEM, "out of memory");
}

static int take_other_setting(struct reader *reader, const char *name, const char *value)
{
    if (is_options_section(reader->section))
        return set_option(reader, name, value);
    int id = name_find(name);
    if (id >= 0 && id < OPTION_COUNT)
        return fail(-EINVAL, "%s is an option of the whole mount; put it in a [vmio] section",
                    names[id].text);
    return fail(
        -EINVAL,
        "unknown setting \"%.64s\"; there are path, ignore-case, pin, nosync, random, sequential, "
        "noreuse, write-through, warm, keep, fastmap, commit, tier, head and tail",
        name);
}

/* Their words may be joined by "-", by "_", by a blank or by nothing. */
static bool is_named(const char *typed, const char *name)
{
    for (; *name; name++) {
        if (*name == '-')
            typed += *typed && strchr("-_ ", *typed);
        else if (strncasecmp(typed++, name, 1) != 0)
            return false;
    }
    return !*typed;
}

static int set_switch(struct reader *reader, const char *name, const char *value)
{
    static const struct {
        const char *name;
        enum rule_flag flag;
    } switches[] = {
        {"pin", RULE_PIN},         {"nosync", RULE_NOSYNC},
        {"random", RULE_RANDOM},   {"sequential", RULE_SEQUENTIAL},
        {"noreuse", RULE_NOREUSE}, {"write-through", RULE_WRITE_THROUGH},
        {"warm", RULE_WARM},       {"keep", RULE_KEEP},
        {"fastmap", RULE_FASTMAP},
    };
    struct section *settings = reader->section;
    uint64_t on;

    for (size_t i = 0; i < COUNT_OF(switches); i++) {
        unsigned flag = switches[i].flag;
        if (!is_named(name, switches[i].name))
            continue;
        if (!parse_switch(value, &on))
            return fail(-EINVAL, "bad value \"%.64s\": %s takes yes or no", value,
                        switches[i].name);
        unsigned rivals = flag & PATTERNS ? PATTERNS : flag;
        if (flag & (RULE_NOSYNC | RULE_WRITE_THROUGH))
            rivals = RULE_NOSYNC | RULE_WRITE_THROUGH;
        if (on && (settings->on & rivals & ~flag))
            return fail(-EINVAL, "%s contradicts an earlier setting of this section",
                        switches[i].name);
        settings->off |= on ? rivals : flag;
        settings->on = on ? settings->on | flag : settings->on & ~flag;
        return note_setting(reader, (struct written_setting){switches[i].name, on ? "yes" : "no",
                                                             on ? rivals : flag});
    }
    return take_other_setting(reader, name, value);
}

static int set_end(struct reader *reader, uint64_t *bytes, const char *name, const char *value)
{
    if (!parse_size(value, bytes) || *bytes == 0)
        return fail(-EINVAL, "bad value \"%.64s\": %s takes a size, such as 64K", value, name);
    return note_setting(
        reader, (struct written_setting){name, value,
                                         .qualified_flags = RULE_PIN | RULE_WARM | RULE_TIER_KEEP});
}

static int set_commit(struct reader *reader, const char *value)
{
    struct section *section = reader->section;

    section->has_commit = true;
    if (!parse_duration(value, &section->commit_ms) || section->commit_ms > UINT32_MAX)
        return fail(
            -EINVAL,
            "bad value \"%.64s\": commit takes a duration of up to 49 days, such as 30s or 5m",
            value);
    return note_setting(reader, (struct written_setting){"commit", value});
}

static int set_tier(struct reader *reader, const char *value)
{
    const unsigned both = RULE_TIER_KEEP | RULE_TIER_NEVER;
    bool keeps = is_named(value, "keep");

    if (!keeps && !is_named(value, "never"))
        return fail(-EINVAL, "bad value \"%.64s\": tier takes keep or never", value);
    reader->section->off |= both;
    reader->section->on =
        (reader->section->on & ~both) | (keeps ? RULE_TIER_KEEP : RULE_TIER_NEVER);
    return note_setting(reader, (struct written_setting){"tier", keeps ? "keep" : "never", both});
}

static int set_ignore_case(struct section *section, const char *value)
{
    uint64_t on;

    if (!parse_switch(value, &on))
        return fail(-EINVAL, "bad value \"%.64s\": ignore-case takes yes or no", value);
    section->ignores_case = on;
    return 0;
}

static int take_setting(struct reader *reader, const char *name, char *value)
{
    struct section *section = reader->section;

    if (!section)
        return fail(-EINVAL, "\"%.64s\" comes before any [section]; options belong under [vmio]",
                    name);
    /* Pasted text has them, and before a path one would silently match nothing. */
    if (strstr(name, NO_BREAK_SPACE) || strncmp(value, NO_BREAK_SPACE, 2) == 0)
        return fail(-EINVAL, "there is a no-break space; type an ordinary one in its place");
    value = trim(value);
    if (is_named(name, "path"))
        return section_add_path(reader->rules, section, value, reader->line);
    if (is_named(name, "ignore-case"))
        return set_ignore_case(section, value);
    if (is_named(name, "head"))
        return set_end(reader, &section->ends.head_bytes, "head", value);
    if (is_named(name, "tail"))
        return set_end(reader, &section->ends.tail_bytes, "tail", value);
    if (is_named(name, "tier"))
        return set_tier(reader, value);
    if (is_named(name, "commit"))
        return set_commit(reader, value);
    return set_switch(reader, name, value);
}

/*
 * ---- The syntax ----
 *
 * It looks like INI, but a section's name is a pattern of any length, with brackets of its own, and
 * a path may begin with "#". The INI libraries cut or refuse these.
 */

static char *skip_blanks(char *text)
{
    return text + strspn(text, BLANKS);
}

static char *cut_blanks(char *text)
{
    size_t len = strlen(text);

    while (len && strchr(BLANKS, text[len - 1]))
        len--;
    text[len] = '\0';
    return text;
}

static bool is_comment_or_empty(const char *text)
{
    return *text == '\0' || *text == '#' || *text == ';';
}

/* A comment follows a blank, outside quotes. A name such as "#recycle" is none. */
static void cut_comment(char *value)
{
    char *closing = *value == '"' || *value == '\'' ? strchr(value + 1, *value) : NULL;

    for (char *at = closing ?: value; *at; at++) {
        if (strchr("#;", *at) && strchr(BLANKS, at == value ? at[1] : at[-1])) {
            *at = '\0';
            return;
        }
    }
}

static int parse_setting(struct reader *reader, char *text)
{
    char *sign = strpbrk(text, "=:");

    if (!sign && reader->section && is_options_section(reader->section)) {
        cut_comment(text);
        return set_option(reader, cut_blanks(text), NULL); /* a bare switch, as after -o */
    }
    if (!sign)
        return fail(-EINVAL, "expected \"[section]\" or \"name = value\"");
    *sign = '\0';
    char *value = cut_blanks(skip_blanks(sign + 1));
    cut_comment(value);
    return take_setting(reader, cut_blanks(text), value);
}

/* The name ends at the bracket that is followed by nothing but a comment. */
static int parse_header(struct reader *reader, char *name)
{
    char *end = strchr(name, ']');

    while (end && !is_comment_or_empty(skip_blanks(end + 1)))
        end = strchr(end + 1, ']');
    if (!end)
        return fail(-EINVAL, "a section's name must stand alone between [ and ]");
    *end = '\0';
    return begin_section(reader, name);
}

static int parse_line(struct reader *reader, char *line, size_t len)
{
    if (len != strlen(line))
        return fail(-EINVAL, "there is a NUL byte; the file must be UTF-8, not UTF-16");
    /* A file with such line ends would be one line, and after a comment it would say nothing. */
    if (*skip_blanks(strchrnul(line, '\r')))
        return fail(-EINVAL, "lines must end in LF or CR LF, not in CR alone");
    if (strcspn(line, "\n") > MAX_LINE_BYTES)
        return fail(-E2BIG, "the line is longer than %d bytes", MAX_LINE_BYTES);

    char *text = skip_blanks(line);
    while (strncmp(text, BYTE_ORDER_MARK, 3) == 0) /* at any line, as files may have been joined */
        text = skip_blanks(text + 3);
    if (is_comment_or_empty(text))
        return 0;
    return *text == '[' ? parse_header(reader, text + 1) : parse_setting(reader, text);
}

static int parse(struct reader *reader, FILE *file, const char *path)
{
    struct stat st;
    char *line = NULL;
    size_t room = 0;
    int error = 0;

    if (fstat(fileno(file), &st) || !S_ISREG(st.st_mode) || (uint64_t)st.st_size > MAX_FILE_BYTES)
        return fail(-EINVAL, "%s: the rules must be a regular file of at most 1M", path);

    for (ssize_t len; !error && (len = getline(&line, &room, file)) > 0;) {
        reader->line++;
        error = parse_line(reader, line, (size_t)len);
    }
    free(line);
    if (!error)
        error = feof(file) ? end_section(reader) : fail(-EIO, "cannot read it");
    return error ? fail(error, "%s:%d: %s", path, reader->line, last_error()) : 0;
}

static struct rules *create(const char *path, const char *const *roots)
{
    struct rules *rules = rules_get(calloc(1, sizeof *rules));
    if (!rules)
        return NULL;

    rules->bytes = newlocale(LC_ALL_MASK, "C", NULL);
    rules->letters = newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL);
    rules->path = rules_keep_text(rules, path);
    bool is_whole = rules->bytes && rules->path;
    for (size_t i = 0; i < MAX_ROOTS && roots[i] && is_whole; i++)
        is_whole = (rules->roots[i] = rules_keep_text(rules, roots[i])) != NULL;
    if (is_whole)
        return rules;
    destroy(rules);
    return NULL;
}

int rules_load(const char *path, const char *const *roots, struct rules **rules)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    FILE *file = fd < 0 ? NULL : fdopen(fd, "r");
    if (!file)
        return fail_errno(-errno, "cannot read the rules in %s", path);

    struct reader reader = {create(path, roots)};
    int error = reader.rules ? parse(&reader, file, path) : fail(-ENOMEM, "out of memory");
    fclose(file);
    if (error)
        destroy(reader.rules);
    else
        *rules = reader.rules;
    return error;
}

int rules_load_options(struct options *options)
{
    struct rules *rules = NULL;
    int error =
        *options->config ? rules_load(options->config, (const char *const[]){NULL}, &rules) : 0;

    if (!error)
        error = fill_options(rules, options);
    destroy(rules);
    return error;
}
