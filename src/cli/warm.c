/*
 * vmio warm. Several paths go to a daemon as one list, so that they share its threads and its count
 * of the budget. To resolve one may take a round trip to the store, so that is done in parallel
 * too.
 */
#include <poll.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/cli.h"
#include "cli/progress.h"
#include "io/pool.h"
#include "util/error.h"
#include "util/path.h"

#define PATHS_AHEAD 32

struct resolution {
    struct job job;
    sem_t is_done;
    char *typed; /* NULL while the slot is free */
    char canonical[PATH_MAX];
    dev_t device; /* 0 if it could not be resolved */
};

struct warm {
    struct pool pool;
    struct resolution ahead[PATHS_AHEAD]; /* a ring */
    size_t count;
    struct client client;
    bool is_connected;
    bool is_full; /* the budget of the mount that is connected */
    struct progress progress;
    int status;
};

static void report(struct warm *warm, int error)
{
    progress_clear(&warm->progress);
    warm->status |= exit_status(error);
}

/* ---- Talking to the daemon: see mount/commands/warm_files.c ---- */

static void read_progress(void *context, const char *const *words)
{
    struct warm *warm = context;

    if (!words[0] || !words[1])
        return;
    int error = words[2] && words[3] ? -(int)strtol(words[2], NULL, 10) : 0;
    if (error == -ENOBUFS) /* the last answer says so, once */
        warm->is_full = true;
    else if (error)
        report(warm, fail(error, "%s: %s", words[0], words[3]));
    else
        progress_add(&warm->progress, strtoull(words[1], NULL, 10));
}

/* The daemon stops reading while it cannot send. */
static int send_path(struct warm *warm, const char *path)
{
    struct pollfd daemon = {warm->client.socket, POLLIN | POLLOUT};
    struct message message;

    while (TEMP_FAILURE_RETRY(poll(&daemon, 1, -1)) > 0 && (daemon.revents & POLLIN)) {
        int error = message_receive(daemon.fd, &message);
        if (error)
            return fail_errno(error, "lost the daemon of %s", warm->client.mount.point);
        if (strcmp(message.words[0], MORE_FOLLOWS) != 0)
            return fail(-EINVAL, "%s", message.count > 1 ? message.words[1] : "bad answer");
        read_progress(warm, message.words + 1);
    }
    int error = SEND(daemon.fd, path);
    return error ? fail_errno(error, "cannot reach the daemon of %s", warm->client.mount.point) : 0;
}

static void disconnect(struct warm *warm, int error)
{
    client_close(&warm->client);
    warm->is_connected = warm->is_full = false;
    report(warm, error);
}

static void end_list(struct warm *warm)
{
    if (warm->is_connected)
        disconnect(warm,
                   send_path(warm, "") ?: client_read_answer(&warm->client, read_progress, warm));
}

static int begin_list(struct warm *warm, const char *path)
{
    end_list(warm);
    int error = client_open_path(&warm->client, path);
    warm->is_connected = !error;
    return error ?: send_path(warm, "warm-list");
}

/* ---- Resolving ---- */

static void resolve(struct job *job)
{
    struct resolution *own = CONTAINER_OF(job, struct resolution, job);
    struct stat st;

    own->device =
        !canonical_path(own->typed, own->canonical) && !stat(own->canonical, &st) ? st.st_dev : 0;
    sem_post(&own->is_done);
}

static int warm_resolved(struct warm *warm, const struct resolution *path)
{
    struct client *client = &warm->client;
    if (!path->device) /* again, for the words */
        return canonical_path(path->typed, (char[PATH_MAX]){0})
                   ?: fail(-ENOENT, "cannot examine %s", path->typed);

    const char *inside = warm->is_connected && path->device == client->mount.device
                             ? path_within(path->canonical, client->mount.point)
                             : NULL;
    int error = inside ? 0 : begin_list(warm, path->typed);
    if (inside)
        snprintf(client->path, sizeof client->path, "%s/%s", client->mount.root, inside);
    return error || warm->is_full ? error : send_path(warm, client->path);
}

static void finish_slot(struct warm *warm, struct resolution *slot)
{
    if (!slot->typed)
        return;
    TEMP_FAILURE_RETRY(sem_wait(&slot->is_done));
    int error = warm_resolved(warm, slot);
    if (error && slot->device && warm->is_connected)
        disconnect(warm, error);
    else if (error)
        report(warm, error);
    free(slot->typed);
    slot->typed = NULL;
}

static void add_path(struct warm *warm, const char *path)
{
    struct resolution *slot = &warm->ahead[warm->count++ % PATHS_AHEAD];

    finish_slot(warm, slot);
    if (!(slot->typed = strdup(path))) {
        report(warm, fail(-ENOMEM, "out of memory"));
        return;
    }
    sem_init(&slot->is_done, 0, 0);
    slot->job.run = resolve;
    pool_submit(&warm->pool, &slot->job);
}

/* ---- The command ---- */

/* Blank lines are skipped, and a line may end as on Windows. */
static int add_listed_paths(struct warm *warm, const char *name, FILE *list)
{
    char *line = NULL;
    size_t size = 0;
    int error = 0;

    for (ssize_t len; !error && !warm->is_full && (len = getline(&line, &size, list)) >= 0;) {
        if (strlen(line) != (size_t)len)
            error = fail(-EINVAL, "%s has NUL bytes; a list has one path on each line", name);
        len -= len && line[len - 1] == '\n';
        len -= len && line[len - 1] == '\r';
        line[len] = '\0';
        if (len && !error)
            add_path(warm, line);
    }
    if (!error && ferror(list))
        error = fail_errno(-errno, "cannot read %s", name);
    free(line);
    return error;
}

static int add_list(struct warm *warm, const char *name)
{
    if (strcmp(name, "-") == 0)
        return add_listed_paths(warm, "standard input", stdin);

    FILE *list = fopen(name, "re");
    if (!list)
        return fail_errno(-errno, "cannot open the list %s", name);
    int error = add_listed_paths(warm, name, list);
    fclose(list);
    return error;
}

int command_warm(int argc, char **argv)
{
    static const struct option options[] = {{"list", required_argument, NULL, 'l'}, {0}};
    static struct warm warm;
    const char *list = NULL;

    while (next_option(argc, argv, "", options) != -1) {
        if (list)
            return exit_status(fail(-EINVAL, "--list takes one list; join several with cat"));
        list = optarg;
    }
    expect_operands(argc, argv, list ? 0 : 1, -1);
    if (!list && argc - optind == 1) { /* as a daemon of the first release takes it too */
        optind = 0;
        return command_on_paths(argc, argv);
    }

    int error = pool_start(&warm.pool, &linux_system);
    if (error)
        return exit_status(fail_errno(error, "cannot start a thread"));
    if (list)
        report(&warm, add_list(&warm, list));
    for (; optind < argc; optind++)
        add_path(&warm, argv[optind]);
    for (size_t i = 0; i < PATHS_AHEAD; i++)
        finish_slot(&warm, &warm.ahead[(warm.count + i) % PATHS_AHEAD]);
    end_list(&warm);
    pool_stop(&warm.pool);
    return warm.status;
}
