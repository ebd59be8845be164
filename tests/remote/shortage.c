/*
 * Preloaded into a daemon without sanitizers, this refuses it what a machine can run out of. While
 * $GATES/no-buffers, no-threads or no-unshare exists, such a call fails and makes NAME.reached.
 */
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define BUFFER_BYTES (128 << 10) /* or more */

void *glibc_malloc(size_t size) __asm__("__libc_malloc");

static bool is_refused(const char *name)
{
    char path[PATH_MAX];

    snprintf(path, sizeof path, "%s/%s", getenv("GATES"), name);
    if (access(path, F_OK))
        return false;
    snprintf(path, sizeof path, "%s/%s.reached", getenv("GATES"), name);
    mknod(path, S_IFREG, 0);
    errno = ENOMEM;
    return true;
}

void *malloc(size_t size)
{
    return size >= BUFFER_BYTES && is_refused("no-buffers") ? NULL : glibc_malloc(size);
}

void *mmap(void *addr, size_t len, int prot, int flags, int fd, off_t offset)
{
    if (!addr && fd < 0 && len >= BUFFER_BYTES && is_refused("no-buffers"))
        return MAP_FAILED;
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): the kernel gives an address */
    return (void *)syscall(SYS_mmap, addr, len, prot, flags, fd, offset);
}

int pthread_create(pthread_t *newthread, const pthread_attr_t *attr, void *(*start_routine)(void *),
                   void *arg)
{
    __typeof__(pthread_create) *create = dlsym(RTLD_NEXT, "pthread_create");

    return is_refused("no-threads") ? EAGAIN : create(newthread, attr, start_routine, arg);
}

int unshare(int flags)
{
    return is_refused("no-unshare") ? -1 : (int)syscall(SYS_unshare, flags);
}
