/*
 * A thread that tells the kernel to drop pages, or uses the mount, may wait there for a request's
 * answer, and cannot be killed meanwhile. If the daemon dies at that moment, the thread keeps the
 * connection open, and every user of the mount waits for ever. Only another process can then end
 * the connection.
 */
#include <fcntl.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "mount/daemon/daemon.h"
#include "mount/fuse/fuse.h"
#include "util/error.h"

/* Containers seldom have the control file system, but root can make one that nobody else sees. */
static int open_private_connections(void)
{
    int context = fsopen("fusectl", FSOPEN_CLOEXEC);

    if (context < 0)
        return -1;
    int root = fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0)
                   ? -1
                   : fsmount(context, FSMOUNT_CLOEXEC, 0);
    close(context);
    return root;
}

/* The file stays with this connection, even when a later one has the same number. */
static int open_abort_file(int connections, dev_t device)
{
    char path[32];

    if (connections < 0)
        return -1;
    snprintf(path, sizeof path, "%u/abort", minor(device));
    int fd = openat(connections, path, O_WRONLY | O_CLOEXEC);
    close(connections);
    return fd;
}

static _Noreturn void guard(pid_t daemon, int abort_fd)
{
    sigset_t signals;

    dup2(abort_fd, 0);
    closefrom(1);
    setsid();
    prctl(PR_SET_NAME, "vmio-guard");
    sigfillset(&signals);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    /* The signal comes when our parent thread ends, and the parent changes when the last one does.
     */
    prctl(PR_SET_PDEATHSIG, SIGRTMIN);
    sigemptyset(&signals);
    sigaddset(&signals, SIGRTMIN);
    while (getppid() == daemon && sigwaitinfo(&signals, NULL) < 0)
        ;
    _exit(write(0, "1", 1) != 1);
}

struct birth {
    int abort_fd, error;
    sem_t has_happened;
};

/*
 * The guard hears of the end of this thread, which nothing can delay. Any other may be waiting for
 * the mount, if only in closing the daemon's descriptors, so this one shares none.
 */
static void *be_parent(void *argument)
{
    struct birth *birth = argument;
    pid_t daemon = getpid();
    pid_t child = fork();

    if (child == 0)
        guard(daemon, birth->abort_fd);
    birth->error = child < 0 ? -errno : 0;
    close_range(0, ~0U, CLOSE_RANGE_UNSHARE);
    sem_post(&birth->has_happened);
    for (;;)
        pause();
}

int guard_start(const struct mount *mount)
{
    static struct birth birth;
    int fd = open_abort_file(open("/sys/fs/fuse/connections", O_PATH | O_CLOEXEC), mount->device);

    if (fd < 0)
        fd = open_abort_file(open_private_connections(), mount->device);
    if (fd < 0)
        return 0; /* "umount -f" does the same by hand */
    birth.abort_fd = fd;
    sem_init(&birth.has_happened, 0, 0);
    int error = start_detached_thread("vmio-parent", be_parent, &birth);
    if (!error) {
        TEMP_FAILURE_RETRY(sem_wait(&birth.has_happened));
        error = birth.error;
    }
    close(fd);
    return error ? fail_errno(error, "cannot start the daemon's guard") : 0;
}
