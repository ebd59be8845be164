/*
 * Preloaded into the daemon, this stops or fails single calls on a local source.
 *
 * While $GATES/NAME exists, such a call makes $GATES/NAME.reached, and waits. While
 * $GATES/NAME.errno does, the call fails, and that file's size is the error. The gates of reads and
 * writes, which need io.engine=threads, are named after the file, as in "read-notes".
 */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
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

static void pass_gate_of_file(int fd, const char *verb)
{
    char name[PATH_MAX];
    char path[PATH_MAX] = "";

    snprintf(name, sizeof name, "/proc/self/fd/%d", fd);
    if (readlink(name, path, sizeof path - 1) <= 0 || path[0] != '/')
        return;
    snprintf(name, sizeof name, "%s-%s", verb, strrchr(path, '/') + 1);
    pass_gate(fd, name);
}

/* Sets errno if it does. */
static int fails(const char *name)
{
    char path[PATH_MAX];
    struct stat st;

    snprintf(path, sizeof path, "%s/%s.errno", getenv("GATES"), name);
    if (stat(path, &st))
        return 0;
    errno = (int)st.st_size;
    return 1;
}

int fsync(int fd)
{
    pass_gate(fd, "fsync");
    return fails("fsync") ? -1 : (int)syscall(SYS_fsync, fd);
}

int mkdirat(int fd, const char *path, mode_t mode)
{
    pass_gate(fd, "mkdir");
    return fails("mkdir") ? -1 : (int)syscall(SYS_mkdirat, fd, path, mode);
}

ssize_t preadv(int fd, const struct iovec *iovec, int count, off_t offset)
{
    pass_gate_of_file(fd, "read");
    return fails("read") ? -1 : preadv2(fd, iovec, count, offset, 0);
}

ssize_t pwritev(int fd, const struct iovec *iovec, int count, off_t offset)
{
    pass_gate_of_file(fd, "write");
    return pwritev2(fd, iovec, count, offset, 0);
}

/* Of an open file. This one waits afterwards, with an answer that may grow old. */
int statx(int dirfd, const char *path, int flags, unsigned mask, struct statx *buf)
{
    int result = (int)syscall(SYS_statx, dirfd, path, flags, mask, buf);

    if (result == 0 && (flags & AT_STATX_FORCE_SYNC))
        pass_gate(dirfd, "statx");
    return result;
}
