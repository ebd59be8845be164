/* vmio rules. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/cli.h"
#include "util/error.h"
#include "util/path.h"

static void print_section(void *context, const char *const *words)
{
    int *count = context;
    char name[ESCAPED_BYTES];

    if (print_if_warning(words) || !words[3])
        return;
    if ((*count)++ == 0)
        printf(" line     files  section\n");
    printf("%5s %9s  [%s]\n", words[2], words[3], escape(words[1], name));
}

/* words: the name, the value, the section, the line, and the line that overrides it or 0. */
static void print_setting(void *context, const char *const *words)
{
    int *count = context;
    char escaped[ESCAPED_BYTES];

    if (!words[4])
        return;
    ++*count;
    int width = printf("  %s = %s", words[0], escape(words[1], escaped));
    printf("%*s line %s, in [%s]", width < 24 ? 24 - width : 0, "", words[3],
           escape(words[2], escaped));
    if (strcmp(words[4], "0") != 0)
        printf("; overridden by line %s", words[4]);
    printf("\n");
}

/* A relative path that does not lead into the mount starts at its root. It need not exist. */
static int path_in_mount(const struct mount_entry *mount, const char *typed, char *path,
                         size_t size)
{
    char canonical[PATH_MAX];
    const char *inside = realpath(typed, canonical) ? path_within(canonical, mount->point) : NULL;

    if (!inside)
        inside = *typed == '/' ? path_within(typed, mount->point) : path_within(typed, ".") ?: typed;
    if (!inside || path_within(inside, ".."))
        return fail(-EINVAL, "%s is not in the mount %s", typed, mount->point);
    snprintf(path, size, "%s/%s", mount->root, inside);
    return 0;
}

static int explain(struct client *client, const char *typed)
{
    char escaped[ESCAPED_BYTES];
    int count = 0;
    int error = path_in_mount(&client->mount, typed, client->path, sizeof client->path);
    if (error)
        return error;

    printf("%s\n", escape(typed, escaped));
    error = ASK(client, print_setting, &count, "rules-for", client->path);
    if (!error && count == 0)
        printf("  no rule applies\n");
    return error;
}

int command_rules(int argc, char **argv)
{
    struct client client;
    int count = 0;

    next_option(argc, argv, "", NULL);
    expect_operands(argc, argv, 1, -1);
    int status = exit_status(client_open_mount(&client, argv[optind++]));
    if (status)
        return status;

    setlinebuf(stdout); /* so that it keeps its order with the warnings */
    if (optind == argc) {
        status = exit_status(ASK(&client, print_section, &count, "rules"));
        if (!status && count == 0)
            printf("The configuration file has no rules.\n");
    }
    for (; optind < argc; optind++)
        status |= exit_status(explain(&client, argv[optind]));
    return status;
}
