/* The forms of a rules file that INI libraries do not take. */
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "util/error.h" /* before cmocka makes "fail" a macro */

#include "../testing.h"
#include "rules/rules.h"
#include "util/units.h"

static int load(const char *text, struct rules **rules)
{
    char name[32];
    int fd = memfd_create("rules", 0);

    assert_int_equal(write(fd, text, strlen(text)), strlen(text));
    snprintf(name, sizeof name, "/proc/self/fd/%d", fd);
    int error = rules_load(name, (const char *const[]){NULL}, rules);
    close(fd);
    return error;
}

static void assert_refused(const char *text, const char *words)
{
    struct rules *rules;

    assert_true(load(text, &rules) < 0);
    assert_non_null(strstr(last_error(), words));
}

static unsigned flags_for(const char *text, const char *path)
{
    struct rules *rules;

    assert_int_equal(load(text, &rules), 0);
    unsigned flags = rules_for(rules, path).flags;
    rules_put(rules);
    return flags;
}

static void the_longest_path_can_name_a_section_or_be_a_value(void **state)
{
    char path[PATH_MAX] = "";
    char text[2 * PATH_MAX + 64];

    memset(path, 'x', sizeof path - 1);
    snprintf(text, sizeof text, "[%s]\npin = yes\n[b]\npath = %s\nwarm = yes\n", path, path);
    assert_int_equal(flags_for(text, path), RULE_PIN | RULE_WARM);
    path[sizeof path - 2] = 'y';
    assert_int_equal(flags_for(text, path), 0);
}

static void a_sections_name_may_have_brackets(void **state)
{
    assert_int_equal(flags_for("[film [1080p]] # [new]\npin = yes\n", "film [1080p]"), RULE_PIN);
}

static void a_repeated_section_is_a_later_one(void **state)
{
    assert_int_equal(flags_for("[a]\npin = yes\n[.]\npin = no\n[a]\nwarm = yes\n", "a"), RULE_WARM);
}

static void only_the_first_sign_divides_a_setting(void **state)
{
    assert_int_equal(flags_for("[x]\npath: a=b:c\n    pin=yes", "a=b:c"), RULE_PIN);
}

static void braces_give_choices(void **state)
{
    assert_int_equal(flags_for("[*.{nfo, jpg}]\npin = yes\n", "d/a.jpg"), RULE_PIN);
    assert_int_equal(flags_for("[*.{nfo,jpg}]\npin = yes\n", "d/a.png"), 0);
    assert_int_equal(flags_for("[{a,b/{c,d}}/*.{e,f}]\npin = yes\n", "b/d/x.e"), RULE_PIN);
    assert_int_equal(flags_for("[{a,b}]\npin = yes\n", "{a,b}"), RULE_PIN);
    assert_int_equal(flags_for("[x {id}/{a,b}]\npin = yes\n", "x {id}/b"), RULE_PIN);
    assert_int_equal(flags_for("[\\{a,b}]\npin = yes\n", "a"), 0);
    assert_refused("[{a,b,c,d}{a,b,c,d}{a,b,c,d}{a,b,c,d}{a,b,c,d}{a,b}]\n", "1024 paths");
}

static void a_section_can_ignore_case(void **state)
{
    assert_int_equal(flags_for("[*.nfo]\npin = yes\n", "B.NFO"), 0);
    assert_int_equal(flags_for("[*.nfo]\npin = yes\nIgnore_Case = on\n", "B.NFO"), RULE_PIN);
    assert_int_equal(flags_for("[été/*]\nignore-case = yes\npin = yes\n", "ÉTÉ/a"), RULE_PIN);
    assert_int_equal(flags_for("[a]\nignore-case = yes\n[b]\npin = yes\n", "B"), 0);
}

static void a_section_named_vmio_holds_options_or_rules(void **state)
{
    assert_int_equal(flags_for("[vmio]\nmemory = 1G\n[vmio]\npin = yes\n", "vmio/a"), RULE_PIN);
    assert_refused("\n[vmio]\nmemory = 1G\npin = yes\n", ":2: [vmio] has both");
    assert_refused("[a]\nmemory = 1G\n", "put it in a [vmio] section");
    assert_refused("[vmio]\nmemroy = 1G\n", "did you mean \"memory\"");
    assert_refused("[vmio]\nio.reads = 1\n", "is a counter");
    assert_refused("[vmio]\nconfig = other\n", "config cannot");
}

static void a_duration_may_have_several_parts(void **state)
{
    static const char *const bad[] = {"", "1h30", "30m1h", "1m1m", "1 2s", "1h,30m", "h", "1h-1m"};
    uint64_t ms;

    assert_true(parse_duration("1d", &ms) && ms == 86400000);
    assert_true(parse_duration("1h30m", &ms) && ms == 5400000);
    assert_true(parse_duration("1 Hour 2 min 1.5s", &ms) && ms == 3721500);
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_false(parse_duration(bad[i], &ms));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_longest_path_can_name_a_section_or_be_a_value),
        cmocka_unit_test(a_sections_name_may_have_brackets),
        cmocka_unit_test(a_repeated_section_is_a_later_one),
        cmocka_unit_test(only_the_first_sign_divides_a_setting),
        cmocka_unit_test(braces_give_choices),
        cmocka_unit_test(a_section_can_ignore_case),
        cmocka_unit_test(a_section_named_vmio_holds_options_or_rules),
        cmocka_unit_test(a_duration_may_have_several_parts),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
