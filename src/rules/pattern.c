/* The paths of rules: what they mean as people write them, and what they match. */
#include <ctype.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "rules/section.h"
#include "util/error.h"
#include "util/path.h"

#define MAX_BRACES 16 /* in one path */

/* ---- Matching ---- */

static bool begins_with_name(const char *path, const char *name, bool ignores_case)
{
    size_t len = strlen(name);

    return (ignores_case ? strncasecmp : strncmp)(path, name, len) == 0 && strchr("/", path[len]);
}

bool pattern_matches(const struct rules *rules, const struct pattern *pattern, const char *path,
                     bool ignores_case)
{
    int flags = FNM_PATHNAME | FNM_LEADING_DIR | (ignores_case ? FNM_CASEFOLD : 0);
    locale_t own = uselocale(ignores_case && rules->letters ? rules->letters : rules->bytes);
    bool is_match = !*pattern->text;

    for (const char *rest = path; rest && !is_match;) {
        /* A name such as "film [1080p]" is meant as it stands. */
        is_match = begins_with_name(rest, pattern->text, ignores_case) ||
                   fnmatch(pattern->text, rest, flags) == 0;
        rest = pattern->is_anchored ? NULL : strchr(rest, '/');
        if (rest)
            rest++;
    }
    uselocale(own);
    return is_match;
}

bool section_matches(const struct rules *rules, const struct section *section, const char *path)
{
    for (size_t i = 0; i < section->pattern_count; i++)
        if (pattern_matches(rules, &section->patterns[i], path, section->ignores_case))
            return true;
    return false;
}

bool pattern_may_match_within(const struct pattern *pattern, const char *directory,
                              bool ignores_case)
{
    const char *text = pattern->text;

    for (; pattern->is_anchored && *directory && !strchr("*?[\\", *text); text++, directory++) {
        if (ignores_case && !(isascii(*text) && isascii(*directory)))
            break;
        if (*text != *directory && !(ignores_case && isalpha(*text) && (*text ^ *directory) == ' '))
            return false;
    }
    return true;
}

/* ---- Reading ---- */

/* model has all but the text and what follows from it. */
static int add_pattern(struct rules *rules, struct pattern model, char *text)
{
    size_t len = strlen(text);

    if (len == 0)
        return fail(-EINVAL, "the path is empty");
    if (rules->pattern_count == MAX_PATTERNS)
        return fail(-E2BIG, "there are more than %d paths", MAX_PATTERNS);
    if (len >= 3 && strcmp(text + len - 3, "/**") == 0)
        len -= 2;
    while (len > 1 && text[len - 1] == '/')
        len--;
    text[len] = '\0';

    const char *rest = text + strspn(text, "/");
    if (path_within(text, "."))
        rest = path_within(text, ".");
    for (const char *const *root = rules->roots; *root; root++)
        if (strcmp(*root, "/") != 0 && path_within(text, *root))
            rest = path_within(text, *root);
    model.is_anchored = strchr(text, '/') != NULL;
    if (strncmp(rest, "**/", 3) == 0) {
        rest += 3;
        model.is_anchored = false;
    }
    if (!(model.text = rules_keep_text(rules, rest)))
        return fail(-ENOMEM, "out of memory");
    rules->patterns[rules->pattern_count++] = model;
    return 0;
}

/* Returns the first of the signs that no backslash escapes, or the end. */
static const char *find_sign(const char *text, const char *signs)
{
    for (; !strchr(signs, *text); text++)
        text += *text == '\\' && text[1];
    return text;
}

/* Finds an innermost pair that holds a comma. Others, as in "film {tmdb-1}", are plain text. */
static bool find_braces(const char *text, const char **opening, const char **closing)
{
    for (*opening = find_sign(text, "{"); **opening; *opening = find_sign(*closing, "{")) {
        *closing = find_sign(*opening + 1, "{}");
        if (**closing == '}' && find_sign(*opening, ",") < *closing)
            return true;
    }
    return false;
}

/* Takes text over, which may be NULL. */
static int add_choices(struct rules *rules, struct pattern model, char *text, int depth)
{
    const char *opening;
    const char *closing;
    int error = 0;

    if (!text)
        return fail(-ENOMEM, "out of memory");
    if (model.is_as_it_stands || !find_braces(text, &opening, &closing)) {
        error = add_pattern(rules, model, text);
    } else if (depth == MAX_BRACES) {
        error = fail(-E2BIG, "a path has more than %d pairs of braces", MAX_BRACES);
    } else {
        for (const char *end = opening; end < closing && !error;) {
            const char *choice = end + 1 + strspn(end + 1, " "); /* "{nfo, jpg}" */
            char *chosen;
            end = find_sign(choice, ",}");
            if (asprintf(&chosen, "%.*s%.*s%s", (int)(opening - text), text, (int)(end - choice),
                         choice, closing + 1) < 0)
                chosen = NULL;
            error = add_choices(rules, model, chosen, depth + 1);
        }
    }
    free(text);
    return error;
}

int section_add_path(struct rules *rules, struct section *section, const char *written, int line)
{
    struct pattern model = {
        .written = rules_keep_text(rules, written), rules->pattern_count, section, line};
    int error = add_choices(rules, model, model.written ? strdup(written) : NULL, 0);

    model.is_as_it_stands = true;
    if (!error && rules->pattern_count > model.first + 1)
        error = add_choices(rules, model, strdup(written), 0);
    section->pattern_count += rules->pattern_count - model.first;
    return error;
}
