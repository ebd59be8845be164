/* vmio ctl. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/cli.h"
#include "core/names.h"
#include "core/units.h"

static void print_value(void *context, const char *const *words)
{
    char escaped[ESCAPED_BYTES];

    if (words[1])
        printf("%s = %s\n", words[0], escape(words[1], escaped));
}

/* Takes "name = value" too, as it prints it. */
static int get_or_set(struct client *client, char *name)
{
    char *value = strchr(name, '=');

    if (value)
        *value++ = '\0';
    name += strspn(name, " \t");
    name[strcspn(name, " \t")] = '\0';
    /* The daemon does not know our directory. */
    char path[PATH_MAX];
    if (value && strcasecmp(name, names[OPTION_CONFIG].text) == 0 && *(value = trim(value)) &&
        realpath(value, path))
        value = path;
    return value ? ASK(client, print_value, NULL, "set", name, value)
                 : ASK(client, print_value, NULL, "get", name);
}

int command_ctl(int argc, char **argv)
{
    struct client client;

    next_option(argc, argv, "", NULL);
    expect_operands(argc, argv, 1, -1);
    int status = exit_status(client_open_mount(&client, argv[optind++]));
    if (status)
        return status;

    if (optind == argc)
        return exit_status(ASK(&client, print_value, NULL, "get-all"));
    for (; optind < argc; optind++)
        status |= exit_status(get_or_set(&client, argv[optind]));
    return status;
}
