/* The commands that act on paths within mounts. The daemon has one of the same name for each. */
#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/cli.h"
#include "cli/progress.h"
#include "util/error.h"
#include "util/units.h"

struct totals {
    uint64_t files, bytes, resident_bytes, dirty_bytes, pinned_bytes;
    struct progress progress;
};

/* The mount may not know the last parts of the path yet. Then the first of those is meant. */
static int open_name(struct client *client, const char *path)
{
    char known[PATH_MAX];
    int error = client_open_path(client, path);
    if ((error != -ENOENT && error != -ESTALE) || !*path || strlen(path) >= sizeof known)
        return error;

    char name[PATH_MAX];
    const char *parent = memcpy(known, path, strlen(path) + 1);
    do {
        snprintf(name, sizeof name, "%s", parent);
        parent = dirname(known);
    } while (access(parent, F_OK) && parent == known && strcmp(parent, name) != 0);
    if (client_open_path(client, parent))
        return fail_errno(error, "%s", path);
    size_t len = strlen(client->path);
    snprintf(client->path + len, sizeof client->path - len, "/%s", basename(name));
    return 0;
}

static int for_each_path(int argc, char **argv, answer_reader *reader, struct totals *totals)
{
    int status = EXIT_SUCCESS;

    next_option(argc, argv, "", NULL);
    expect_operands(argc, argv, 1, -1);
    for (; optind < argc; optind++) {
        struct client client;
        int error = strcmp(argv[0], "refresh") == 0 ? open_name(&client, argv[optind])
                                                    : client_open_path(&client, argv[optind]);
        if (!error) {
            error = ASK(&client, reader, totals, argv[0], client.path);
            if (error)
                fail(error, "%s: %s", argv[optind], last_error());
            client_close(&client);
        }
        progress_clear(&totals->progress);
        status |= exit_status(error);
    }
    return status;
}

static void count_progress(void *totals, const char *const *words)
{
    progress_add(&((struct totals *)totals)->progress, words[1] ? strtoull(words[1], NULL, 10) : 0);
}

int command_on_paths(int argc, char **argv)
{
    return for_each_path(argc, argv, count_progress, &(struct totals){0});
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
    printf("%s\n  %6s of %6s [%s]", escape(words[0], path), ROUGH_SIZE(resident), ROUGH_SIZE(size),
           words[5]);
    uint64_t in_tier = words[6] ? strtoull(words[6], NULL, 10) : 0;
    if (in_tier)
        printf(" %s in the tier", ROUGH_SIZE(in_tier));
    putchar('\n');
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
