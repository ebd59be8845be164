/*
 * Preloaded into the daemon, this stops single calls on a local source. While $GATES/NAME exists,
 * such a call makes $GATES/NAME.reached, and waits.
 */
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

#define POLL_US 5000

static void pass_gate(int fd, const char *name)
{
    char gate[PATH_MAX];
    char mark[PATH_MAX];
    struct statfs fs;

    snprintf(gate, sizeof gate, "%s/%s", getenv("GATES"), name);
    if (access(gate, F_OK) || fstatfs(fd, &fs) || fs.f_type == FUSE_SUPER_MAGIC)
        return;
    snprintf(mark, sizeof mark, "%s.reached", gate);
    mknod(mark, S_IFREG, 0);
    while (access(gate, F_OK) == 0)
        usleep(POLL_US);
}

int fsync(int fd)
{
    pass_gate(fd, "fsync");
    return (int)syscall(SYS_fsync, fd);
}

/* Of an open file. This one waits afterwards, with an answer that may grow old. */
int statx(int dirfd, const char *path, int flags, unsigned mask, struct statx *buf)
{
    int result = (int)syscall(SYS_statx, dirfd, path, flags, mask, buf);

    if (result == 0 && (flags & AT_STATX_FORCE_SYNC))
        pass_gate(dirfd, "statx");
    return result;
}
