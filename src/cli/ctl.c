/* vmio ctl. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/cli.h"
#include "options/table.h"
#include "util/error.h"
#include "util/units.h"

static void print_value(void *context, const char *const *words)
{
    char escaped[ESCAPED_BYTES];

    if (words[1] && !print_if_warning(words))
        printf("%s = %s\n", words[0], escape(words[1], escaped));
}

/* Takes "name = value" too, as it prints it. */
static char *clean_name(char *name)
{
    name += strspn(name, " \t");
    name[strcspn(name, " \t")] = '\0';
    return name;
}

/* Sends every assignment among the operands in one request, so that all take effect or none. */
static int set_all(struct client *client, char **operands, char **end)
{
    const char *words[MESSAGE_MAX_WORDS + 1] = {"set"};
    char path[PATH_MAX];
    int count = 1;

    for (; operands < end; operands++) {
        char *value = strchr(*operands, '=');
        if (!value)
            continue;
        if (count + 2 > MESSAGE_MAX_WORDS)
            return fail(-E2BIG, "at most %d options can be set at once", count / 2);
        *value++ = '\0';
        const char *name = clean_name(*operands);
        /* The daemon does not know our directory. */
        if (strcasecmp(name, names[OPTION_CONFIG].text) == 0 && *(value = trim(value)) &&
            realpath(value, path))
            value = path;
        words[count++] = name;
        words[count++] = value;
        *operands = NULL;
    }
    return client_ask(client, print_value, NULL, words);
}

int command_ctl(int argc, char **argv)
{
    struct client client;

    next_option(argc, argv, "", NULL);
    expect_operands(argc, argv, 1, -1);
    int status = exit_status(client_open_daemon(&client, argv[optind++]));
    if (status)
        return status;

    if (optind == argc)
        return exit_status(ASK(&client, print_value, NULL, "get-all"));
    for (bool has_set = false; optind < argc; optind++) {
        if (argv[optind] && !strchr(argv[optind], '=')) {
            status |= exit_status(ASK(&client, print_value, NULL, "get", clean_name(argv[optind])));
        } else if (!has_set) {
            status |= exit_status(set_all(&client, argv + optind, argv + argc));
            has_set = true;
        }
    }
    return status;
}
