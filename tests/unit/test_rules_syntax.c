/* The forms of a rules file that INI libraries do not take. */
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../testing.h"
#include "rules/rules.h"

static unsigned flags_for(const char *text, const char *path)
{
    char name[32];
    struct rules *rules;
    int fd = memfd_create("rules", 0);

    assert_int_equal(write(fd, text, strlen(text)), strlen(text));
    snprintf(name, sizeof name, "/proc/self/fd/%d", fd);
    assert_int_equal(rules_load(name, (const char *const[]){NULL}, &rules), 0);
    unsigned flags = rules_for(rules, path).flags;
    rules_put(rules);
    close(fd);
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

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_longest_path_can_name_a_section_or_be_a_value),
        cmocka_unit_test(a_sections_name_may_have_brackets),
        cmocka_unit_test(a_repeated_section_is_a_later_one),
        cmocka_unit_test(only_the_first_sign_divides_a_setting),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
