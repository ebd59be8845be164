#include "rules/rules.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "util/error.h"
#include "util/path.h"
#include "util/units.h"

#define MAX_FILE_BYTES MIB
#define MAX_RULES 1024
#define MAX_LINE_BYTES (PATH_MAX + 62) /* before its LF */
#define BLANKS " \t\r\n\f\v"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define NO_BREAK_SPACE "\xc2\xa0"
#define PATTERNS (RULE_RANDOM | RULE_SEQUENTIAL | RULE_NOREUSE)

struct rule {
    char *pattern;
    bool is_anchored; /* to the root; otherwise it may match any one name of a path */
    unsigned on, off;
    bool has_commit;
    uint64_t commit_ms;
    struct file_ends ends;
};

struct rules {
    _Atomic unsigned refs;
    locale_t bytes; /* in the user's, fnmatch would go by characters, and convert at each call */
    size_t count;
    struct rule list[MAX_RULES];
};

/* ---- Matching ---- */

static bool matches(const struct rule *rule, const char *path)
{
    const int flags = FNM_PATHNAME | FNM_LEADING_DIR;

    /* A name such as "film [1080p]" is meant as it stands. */
    for (const char *rest = path; rest;
         rest = rule->is_anchored || !strchr(rest, '/') ? NULL : strchr(rest, '/') + 1)
        if (!*rule->pattern || path_within(rest, rule->pattern) ||
            fnmatch(rule->pattern, rest, flags) == 0)
            return true;
    return false;
}

struct path_settings rules_for(const struct rules *rules, const char *path)
{
    struct path_settings settings = {0};

    if (!rules)
        return settings;
    locale_t own = uselocale(rules->bytes);
    for (size_t i = 0; i < rules->count; i++) {
        const struct rule *rule = &rules->list[i];
        if (!matches(rule, path))
            continue;
        settings.flags = (settings.flags & ~rule->off) | rule->on;
        settings.commit_ms = rule->has_commit ? rule->commit_ms : settings.commit_ms;
        settings.pin_ends = rule->on & RULE_PIN ? rule->ends : settings.pin_ends;
        settings.warm_ends = rule->on & RULE_WARM ? rule->ends : settings.warm_ends;
    }
    uselocale(own);
    return settings;
}

unsigned rules_within(const struct rules *rules, const char *directory)
{
    size_t len = strlen(directory);
    unsigned flags = 0;

    for (size_t i = 0; rules && i < rules->count; i++) {
        const struct rule *rule = &rules->list[i];
        size_t common = min_u64(strcspn(rule->pattern, "*?[\\"), len);
        if (!rule->is_anchored || strncmp(rule->pattern, directory, common) == 0)
            flags |= rule->on;
    }
    return flags;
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
    for (size_t i = 0; i < rules->count; i++)
        free(rules->list[i].pattern);
    if (rules->bytes)
        freelocale(rules->bytes);
    free(rules);
}

void rules_put(struct rules *rules)
{
    if (rules && --rules->refs == 0)
        destroy(rules);
}

/* ---- What the settings mean ---- */

struct reader {
    const char *const *roots;
    struct rules *rules;
    int line; /* which an error is blamed on */
    char section[MAX_LINE_BYTES];
    int section_line;     /* 0 before the first */
    size_t section_first; /* its first rule */
    struct rule settings;
};

static int add_pattern(struct reader *reader, char *text)
{
    char *pattern = trim(text);
    size_t len = strlen(pattern);

    if (len == 0)
        return fail(-EINVAL, "the path is empty");
    if (reader->rules->count == MAX_RULES)
        return fail(-E2BIG, "there are more than %d paths", MAX_RULES);
    if (len >= 3 && strcmp(pattern + len - 3, "/**") == 0)
        len -= 2;
    while (len > 1 && pattern[len - 1] == '/')
        len--;
    pattern[len] = '\0';

    struct rule rule = {.is_anchored = strchr(pattern, '/') != NULL};
    const char *rest = strcmp(pattern, ".") == 0        ? ""
                       : strncmp(pattern, "./", 2) == 0 ? pattern + 2
                                                        : pattern + strspn(pattern, "/");
    for (const char *const *root = reader->roots; *root; root++)
        rest = strcmp(*root, "/") == 0 ? rest : path_within(pattern, *root) ?: rest;
    if (strncmp(rest, "**/", 3) == 0) {
        rest += 3;
        rule.is_anchored = false;
    }
    rule.pattern = strdup(rest);
    if (!rule.pattern)
        return fail(-ENOMEM, "out of memory");
    reader->rules->list[reader->rules->count++] = rule;
    return 0;
}

/* A section without a path is named by its path. */
static int end_section(struct reader *reader)
{
    struct rules *rules = reader->rules;

    if (reader->section_line && rules->count == reader->section_first) {
        int error = add_pattern(reader, reader->section);
        if (error) {
            reader->line = reader->section_line;
            return error;
        }
    }
    for (size_t i = reader->section_first; i < rules->count; i++) {
        reader->settings.pattern = rules->list[i].pattern;
        reader->settings.is_anchored = rules->list[i].is_anchored;
        rules->list[i] = reader->settings;
    }
    reader->section_first = rules->count;
    reader->settings = (struct rule){0};
    return 0;
}

static int set_switch(struct rule *settings, const char *name, const char *value)
{
    static const struct {
        const char *name;
        enum rule_flag flag;
    } switches[] = {
        {"pin", RULE_PIN},
        {"nosync", RULE_NOSYNC},
        {"random", RULE_RANDOM},
        {"sequential", RULE_SEQUENTIAL},
        {"noreuse", RULE_NOREUSE},
        {"write-through", RULE_WRITE_THROUGH},
        {"write_through", RULE_WRITE_THROUGH},
        {"writethrough", RULE_WRITE_THROUGH},
        {"warm", RULE_WARM},
        {"keep", RULE_KEEP},
        {"fastmap", RULE_FASTMAP},
    };
    uint64_t on;

    for (size_t i = 0; i < COUNT_OF(switches); i++) {
        unsigned flag = switches[i].flag;
        if (strcasecmp(name, switches[i].name) != 0)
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
        return 0;
    }
    return fail(
        -EINVAL,
        "unknown setting \"%.64s\"; there are path, pin, nosync, random, sequential, noreuse, "
        "write-through, warm, keep, fastmap, commit, head and tail",
        name);
}

static int set_end(uint64_t *bytes, const char *name, const char *value)
{
    if (!parse_size(value, bytes) || *bytes == 0)
        return fail(-EINVAL, "bad value \"%.64s\": %s takes a size, such as 64K", value, name);
    return 0;
}

static int take_setting(struct reader *reader, const char *name, char *value)
{
    if (!reader->section_line)
        return fail(-EINVAL, "\"%.64s\" comes before any [section]", name);
    /* Pasted text has them, and before a path one would silently match nothing. */
    if (strstr(name, NO_BREAK_SPACE) || strncmp(value, NO_BREAK_SPACE, 2) == 0)
        return fail(-EINVAL, "there is a no-break space; type an ordinary one in its place");
    if (strcasecmp(name, "path") == 0)
        return add_pattern(reader, value);
    if (strcasecmp(name, "head") == 0)
        return set_end(&reader->settings.ends.head_bytes, "head", trim(value));
    if (strcasecmp(name, "tail") == 0)
        return set_end(&reader->settings.ends.tail_bytes, "tail", trim(value));
    if (strcasecmp(name, "commit") != 0)
        return set_switch(&reader->settings, name, trim(value));

    reader->settings.has_commit = true;
    if (!parse_duration(trim(value), &reader->settings.commit_ms) ||
        reader->settings.commit_ms > UINT32_MAX)
        return fail(
            -EINVAL,
            "bad value \"%.64s\": commit takes a duration of up to 49 days, such as 30s or 5m",
            value);
    return 0;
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
    int error = end_section(reader);
    snprintf(reader->section, sizeof reader->section, "%.*s", (int)(end - name), name);
    reader->section_line = reader->line;
    return error;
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

int rules_load(const char *path, const char *const *roots, struct rules **rules)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    FILE *file = fd < 0 ? NULL : fdopen(fd, "r");
    if (!file)
        return fail_errno(-errno, "cannot read the rules in %s", path);

    struct reader reader = {roots, rules_get(calloc(1, sizeof *reader.rules))};
    int error = reader.rules && (reader.rules->bytes = newlocale(LC_ALL_MASK, "C", NULL))
                    ? parse(&reader, file, path)
                    : fail(-ENOMEM, "out of memory");
    fclose(file);
    if (error)
        destroy(reader.rules);
    else
        *rules = reader.rules;
    return error;
}
