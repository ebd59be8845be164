/* Rules by path. The first line of an input is a path to ask about, and the rest is the file. */
#include "fuzz.h"

#include <limits.h>
#include <locale.h>
#include <sys/mman.h>
#include <unistd.h>

#include "rules/explain.h"
#include "util/error.h"

#define MAX_INPUT_BYTES 2000 /* so that what is added to it passes no limit */

static int load(const char *text, struct rules **rules)
{
    char path[32];
    int fd = memfd_create("rules", 0);

    assert(write(fd, text, strlen(text)) == (ssize_t)strlen(text));
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    int error = rules_load(path, (const char *const[]){"/srv", "/mnt", NULL}, rules);
    close(fd);
    return error;
}

/* Frees text. */
static void expect_verdict(char *text, const char *path, struct path_settings expected)
{
    struct rules *rules;

    assert(load(text, &rules) == 0);
    struct path_settings settings = rules_for(rules, path);
    assert(settings.flags == expected.flags && settings.commit_ms == expected.commit_ms);
    rules_put(rules);
    free(text);
}

/* The same file from Windows, indented, and with a comment after each line. */
static char *dressed(const char *text)
{
    char *result;
    size_t len;
    FILE *out = open_memstream(&result, &len);

    fputs("\xef\xbb\xbf", out);
    for (; *text; text += *text == '\n') {
        int line_len = (int)strcspn(text, "\n");
        fprintf(out, "\f \t%.*s \r\n\r\n# [a] = b\r\n", line_len, text);
        text += line_len;
    }
    fclose(out);
    return result;
}

static char *with_pin_for(const char *text, const char *path)
{
    char *result;
    size_t len;
    FILE *out = open_memstream(&result, &len);

    fprintf(out, "%s\n[last]\npin = yes\npath = \"./", text);
    for (; *path; path++)
        fprintf(out, "%s%c", strchr("*?[{\\", *path) ? "\\" : "", *path);
    fputs("\" ; this one\n", out);
    fclose(out);
    return result;
}

/* A walk leaves out the directories for which rules_within promises nothing. */
static void check_ancestors(const struct rules *rules, const char *path, unsigned flags)
{
    for (size_t len = 0; len <= strlen(path); len++) {
        char *directory = strndup(path, len);
        assert((len && !strchr("/", path[len])) || !(flags & ~rules_within(rules, directory)));
        free(directory);
    }
}

static int note_pin(void *is_pinned, const struct explained_setting *setting)
{
    if (strcmp(setting->name, "pin") == 0 && !setting->overriding_line)
        *(bool *)is_pinned |= strcmp(setting->value, "yes") == 0;
    return 0;
}

static void check_warning(void *context, const char *text)
{
    assert(strstr(text, "matches nothing"));
}

static void check_explanation(const struct rules *rules, const char *path, unsigned flags)
{
    struct survey *survey = survey_create(rules, true);
    bool is_pinned = false;

    rules_explain(rules, path, note_pin, &is_pinned);
    assert(is_pinned == !!(flags & RULE_PIN));
    survey_note(survey, path, false);
    survey_report_warnings(survey, true, check_warning, NULL);
    survey_destroy(survey);
}

static void check_rules(struct rules *rules, const char *text, const char *path)
{
    struct path_settings settings = rules_for(rules, path);

    assert(__builtin_popcount(settings.flags & (RULE_RANDOM | RULE_SEQUENTIAL | RULE_NOREUSE)) < 2);
    assert(__builtin_popcount(settings.flags & (RULE_NOSYNC | RULE_WRITE_THROUGH)) < 2);
    check_ancestors(rules, path, settings.flags);
    expect_verdict(dressed(text), path, settings);

    assert(setlocale(LC_CTYPE, "C.UTF-8"));
    assert(rules_for(rules, path).flags == settings.flags);
    setlocale(LC_CTYPE, "C");

    check_explanation(rules, path, settings.flags);

    settings.flags |= RULE_PIN;
    if (!strpbrk(path, "\"\r"))
        expect_verdict(with_pin_for(text, path), path, settings);
}

/* The line that is blamed has something on it. */
static void check_refusal(const char *text)
{
    long line = strtol(strchr(last_error(), ':') + 1, NULL, 10);

    assert(line > 0);
    while (--line) {
        text = strchr(text, '\n');
        assert(text);
        text++;
    }
    assert(!strchr("\n", text[strspn(text, " \t")]));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *path = strndup((const char *)data, min_u64(size, MAX_INPUT_BYTES));
    char *text = strchr(path, '\n');
    struct rules *rules;

    if (text)
        *text++ = '\0';
    if (text && *path && *path != '/' && !strstr(path, "//") && path[strlen(path) - 1] != '/') {
        if (load(text, &rules)) {
            check_refusal(text);
        } else {
            check_rules(rules, text, path);
            rules_put(rules);
        }
    }
    free(path);
    return 0;
}
