/* The commands that act on paths within mounts. The daemon has one of the same name for each. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli/cli.h"
#include "io/system.h"
#include "util/error.h"
#include "util/units.h"

#define PROGRESS_EVERY_NS (100 * NS_PER_MS)

struct totals {
    uint64_t files, bytes, resident_bytes, dirty_bytes, pinned_bytes;
    uint64_t shown_ns; /* when progress last was */
};

static int for_each_path(int argc, char **argv, answer_reader *reader, struct totals *totals)
{
    int status = EXIT_SUCCESS;

    next_option(argc, argv, "", NULL);
    expect_operands(argc, argv, 1, -1);
    for (; optind < argc; optind++) {
        struct client client;
        int error = client_open_path(&client, argv[optind]);
        if (!error) {
            error = ASK(&client, reader, totals, argv[0], client.path);
            if (error)
                fail(error, "%s: %s", argv[optind], last_error());
            client_close(&client);
        }
        if (totals->shown_ns)
            fprintf(stderr, "\r\033[K");
        status |= exit_status(error);
    }
    return status;
}

static void show_progress(void *context, const char *const *words)
{
    struct totals *totals = context;
    uint64_t now_ns = linux_system.monotonic_ns();

    totals->bytes += words[1] ? strtoull(words[1], NULL, 10) : 0;
    if (now_ns - totals->shown_ns < PROGRESS_EVERY_NS || !isatty(STDERR_FILENO))
        return;
    totals->shown_ns = now_ns;
    fprintf(stderr, "\r%s done\033[K", ROUGH_SIZE(totals->bytes));
}

int command_on_paths(int argc, char **argv)
{
    return for_each_path(argc, argv, show_progress, &(struct totals){0});
}

static void print_resident(void *context, const char *const *words)
{
    struct totals *totals = context;
    char path[ESCAPED_BYTES];

    if (!words[5])
        return;
    uint64_t size = strtoull(words[1], NULL, 10);
    uint64_t resident = strtoull(words[2], NULL, 10);
    totals->files++;
    totals->bytes += size;
    totals->resident_bytes += resident;
    totals->dirty_bytes += strtoull(words[3], NULL, 10);
    totals->pinned_bytes += strtoull(words[4], NULL, 10);
    printf("%s\n  %6s of %6s [%s]\n", escape(words[0], path), ROUGH_SIZE(resident),
           ROUGH_SIZE(size), words[5]);
}

int command_resident(int argc, char **argv)
{
    struct totals totals = {0};
    int status = for_each_path(argc, argv, print_resident, &totals);

    if (totals.files || status == EXIT_SUCCESS)
        printf("%" PRIu64 " %s: %s of %s resident (#; + in part), %s dirty (D), %s pinned (P)\n",
               totals.files, totals.files == 1 ? "file" : "files",
               ROUGH_SIZE(totals.resident_bytes), ROUGH_SIZE(totals.bytes),
               ROUGH_SIZE(totals.dirty_bytes), ROUGH_SIZE(totals.pinned_bytes));
    return status;
}
