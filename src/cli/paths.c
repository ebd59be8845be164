/* The commands that act on paths within mounts. */
#include <stdlib.h>

#include "cli/cli.h"
#include "core/error.h"

int command_discard(int argc, char **argv)
{
    int status = EXIT_SUCCESS;

    next_option(argc, argv, "", NULL);
    expect_operands(argc, argv, 1, -1);
    for (; optind < argc; optind++) {
        struct client client;
        int error = client_open_path(&client, argv[optind]);
        if (!error) {
            error = ASK(&client, NULL, NULL, "discard", client.path);
            if (error)
                fail(error, "%s: %s", argv[optind], last_error());
            client_close(&client);
        }
        status |= exit_status(error);
    }
    return status;
}
