/*
 * A forced unmount writes what it can, but must end though the source does not answer. No call to
 * the source can be called back, so the waiting is done by other threads, and watched from here.
 */
#include <stdlib.h>
#include <sys/socket.h>
#include <syslog.h>
#include <unistd.h>

#include "mount/daemon/daemon.h"
#include "mount/fuse/fuse.h"
#include "util/error.h"
#include "util/log.h"

#define REMOTE_PATIENCE_NS (5 * NS_PER_S)
#define LOCAL_PATIENCE_NS (30 * NS_PER_S) /* a disk may have to spin up */
#define LAST_PATIENCE_NS NS_PER_S         /* for a source that has used up its time before */
#define LOOK_US 10000

struct task {
    struct mount *mount;
    atomic_int users; /* its thread, and whoever waits for it */
    int error, socket;
};

static _Atomic uint64_t progress_at_timeout = UINT64_MAX;

static uint64_t progress_of(const struct mount *mount)
{
    return engine_counter(mount->engine, IO_WRITE_BYTES) + engine_counter(mount->engine, IO_SYNCS);
}

/* Returns false if the source stalls while both are still using the task. */
static bool await_task(struct task *task)
{
    const struct mount *mount = task->mount;
    uint64_t patience_ns = tree_is_remote(mount->tree) ? REMOTE_PATIENCE_NS : LOCAL_PATIENCE_NS;
    uint64_t progress = progress_of(mount);
    uint64_t deadline_ns =
        monotonic_ns() + (progress == progress_at_timeout ? LAST_PATIENCE_NS : patience_ns);

    while (task->users > 1 && monotonic_ns() < deadline_ns) {
        usleep(LOOK_US);
        if (progress != progress_of(mount))
            deadline_ns = monotonic_ns() + patience_ns;
        progress = progress_of(mount);
    }
    if (task->users > 1)
        progress_at_timeout = progress;
    return task->users == 1;
}

static void leave(struct task *task)
{
    if (--task->users == 0)
        free(task);
}

static struct task *start(struct mount *mount, void *(*run)(void *), int socket)
{
    struct task *task = malloc(sizeof *task);

    if (task)
        *task = (struct task){mount, 2, .socket = socket};
    if (!task || start_detached_thread("vmio-force", run, task)) {
        free(task);
        return NULL;
    }
    return task;
}

static void *sync_all(void *argument)
{
    struct task *task = argument;

    task->error = mount_sync(task->mount);
    leave(task);
    return NULL;
}

int mount_sync_or_give_up(struct mount *mount)
{
    struct task *task = start(mount, sync_all, -1);
    int error = -EAGAIN;

    if (!task)
        return fail(error, "the daemon cannot start a thread");
    if (!await_task(task))
        error = fail(-ETIMEDOUT, "the source %s does not answer", mount->source);
    else if ((error = task->error))
        fail_errno(error, "cannot write everything to %s", mount->source);
    leave(task);
    return error;
}

static void *exit_at_stall(void *argument)
{
    struct task *task = argument;

    await_task(task);
    if (files_report_unwritten(task->mount->files, log_failure, NULL) > 0)
        log_line(LOG_ERR, "that data is lost");
    /* Even our exit may have to wait for the source, and would keep the socket open. */
    shutdown(task->socket, SHUT_RDWR);
    _exit(EXIT_FAILURE);
}

int exit_when_stalled(struct mount *mount, int socket)
{
    return start(mount, exit_at_stall, dup(socket))
               ? 0
               : fail(-EAGAIN, "the daemon cannot start a thread");
}
