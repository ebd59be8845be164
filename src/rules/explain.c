#include "rules/explain.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "rules/section.h"
#include "util/path.h"

#define SHOWN_BYTES 256 /* of a path */

/* ---- One path ---- */

static int overriding_line(const struct rules *rules, const bool *matches, size_t index,
                           const struct written_setting *setting)
{
    unsigned flags = setting->flags ?: rules->sections[index].on & setting->qualified_flags;

    for (size_t i = index + 1; i < rules->section_count; i++) {
        for (size_t k = 0; matches[i] && k < rules->sections[i].setting_count; k++) {
            const struct written_setting *later = &rules->sections[i].settings[k];
            if (flags ? !(flags & ~later->flags) : strcmp(later->name, setting->name) == 0)
                return later->line;
            flags &= setting->flags ? flags : ~later->flags;
        }
    }
    return 0;
}

int rules_explain(const struct rules *rules, const char *path,
                  int (*report)(void *context, const struct explained_setting *setting),
                  void *context)
{
    bool matches[COUNT_OF(rules->sections)] = {0};
    int error = 0;

    for (size_t i = 0; i < rules->section_count; i++)
        matches[i] = section_matches(rules, &rules->sections[i], path);
    for (size_t i = 0; i < rules->section_count; i++) {
        const struct section *section = &rules->sections[i];
        for (size_t k = 0; matches[i] && k < section->setting_count && !error; k++) {
            const struct written_setting *setting = &section->settings[k];
            error = report(context, &(struct explained_setting){
                                        setting->name, setting->value, section->name, setting->line,
                                        overriding_line(rules, matches, i, setting)});
        }
    }
    return error;
}

/* ---- A tree ---- */

struct survey {
    const struct rules *rules;
    bool counts;
    uint64_t files[MAX_PATTERNS]; /* by section */
    struct finding {
        bool has_matched;
        char *other_case;     /* a path that would match if case were ignored */
    } findings[MAX_PATTERNS]; /* by written path, at the index of its first pattern */
};

struct survey *survey_create(const struct rules *rules, bool counts)
{
    struct survey *survey = calloc(1, sizeof *survey);

    if (survey) {
        survey->rules = rules;
        survey->counts = counts;
    }
    return survey;
}

void survey_destroy(struct survey *survey)
{
    for (size_t i = 0; i < survey->rules->pattern_count; i++)
        free(survey->findings[i].other_case);
    free(survey);
}

void survey_note(struct survey *survey, const char *path, bool is_directory)
{
    const struct rules *rules = survey->rules;

    for (size_t i = 0; i < rules->pattern_count; i++) {
        const struct pattern *pattern = &rules->patterns[i];
        struct finding *finding = &survey->findings[pattern->first];
        if (finding->has_matched)
            continue;
        finding->has_matched =
            pattern_matches(rules, pattern, path, pattern->section->ignores_case);
        if (!finding->other_case && pattern_matches(rules, pattern, path, true))
            finding->other_case = strdup(path);
    }
    for (size_t i = 0; survey->counts && !is_directory && i < rules->section_count; i++)
        survey->files[i] += section_matches(rules, &rules->sections[i], path);
}

bool survey_wants(const struct survey *survey, const char *directory)
{
    for (size_t i = 0; i < survey->rules->pattern_count; i++) {
        const struct pattern *pattern = &survey->rules->patterns[i];
        const struct finding *finding = &survey->findings[pattern->first];
        if ((survey->counts || !finding->has_matched) &&
            pattern_may_match_within(pattern, directory,
                                     pattern->section->ignores_case || !finding->other_case))
            return true;
    }
    return false;
}

int survey_report_counts(const struct survey *survey,
                         int (*report)(void *context, const char *section, int line,
                                       uint64_t files),
                         void *context)
{
    const struct rules *rules = survey->rules;
    int error = 0;

    for (size_t i = 0; i < rules->section_count && !error; i++)
        error = report(context, rules->sections[i].name, rules->sections[i].line, survey->files[i]);
    return error;
}

/* ---- Why a path matches nothing ---- */

static bool is_a_list(const char *text)
{
    const char *blank = strchr(text, ' ');

    if (strpbrk(text, ",;|") && !strchr(text, '{'))
        return true;
    return blank && strstr(blank, " *") && strchr(text, '*') < blank;
}

static bool may_lie_outside(const struct rules *rules, const char *text)
{
    for (const char *const *root = rules->roots; *root; root++)
        if (path_within(text, *root))
            return false;
    return *text == '/' || path_within(text, "~") || path_within(text, "..");
}

/* What the way it is written gives away, or NULL. */
static const char *slip_in(const char *text)
{
    if (is_a_list(text))
        return "a line takes one path; give each its own \"path =\" line, or write *.{nfo,jpg}";
    if (text[strlen(text) - 1] == '.')
        return "it ends in a full stop";
    if (strchr(text, '\\'))
        return "directories are divided by /, not by \\";
    return NULL;
}

/* Returns whether the cause holds even if the walk has missed something. */
static bool print_cause(FILE *out, const struct rules *rules, const struct pattern *pattern,
                        const struct finding *finding)
{
    const char *text = pattern->written;

    if (finding->other_case) {
        fprintf(out,
                ": the letter case differs from \"%.*s\"; correct it, or add \"ignore-case = yes\"",
                SHOWN_BYTES, finding->other_case);
        return true;
    }
    if (slip_in(text)) {
        fprintf(out, ": %s", slip_in(text));
        return true;
    }
    if (rules->roots[0] && may_lie_outside(rules, text))
        fprintf(out, ": it lies outside the source %.*s, which has no such path of its own",
                SHOWN_BYTES, rules->roots[0]);
    else if (*text == '.' && !strpbrk(text, "/*"))
        fprintf(out, ": for names that end so, write *%.*s", SHOWN_BYTES, text);
    else if (pattern->section->name_is_path && !strpbrk(text, "/*?"))
        fprintf(out, ": the section has no \"path =\" line, so its name is taken for the path");
    else
        fprintf(out, " so far; it will apply to files that come later");
    return false;
}

void survey_report_warnings(const struct survey *survey, bool is_complete,
                            void (*warn)(void *context, const char *text), void *context)
{
    const struct rules *rules = survey->rules;
    char text[8 * SHOWN_BYTES] = "";

    for (size_t i = 0; i < rules->pattern_count; i++) {
        const struct pattern *pattern = &rules->patterns[i];
        if (pattern->first != i || survey->findings[i].has_matched)
            continue;
        FILE *out = fmemopen(text, sizeof text - 1, "w");
        if (!out)
            return;
        fprintf(out, "%.*s:%d: \"%.*s\" %s", 2 * SHOWN_BYTES, rules->path, pattern->line,
                SHOWN_BYTES, pattern->written,
                is_complete ? "matches nothing" : "seems to match nothing");
        bool is_likely = print_cause(out, rules, pattern, &survey->findings[i]);
        fclose(out);
        if (is_complete || is_likely)
            warn(context, text);
    }
}
