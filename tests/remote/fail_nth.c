/*
 * Preloaded into a daemon without sanitizers, this counts $GATES/countdown down at each allocation
 * and each call to the source that its workers and its watcher make. The call that brings it to 0
 * fails with ENOMEM.
 */
#include <dlfcn.h>
#include <errno.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/prctl.h>

#include "shared_count.h"

void *glibc_malloc(size_t size) __asm__("__libc_malloc");

static _Atomic long *countdown;

__attribute__((constructor)) static void start(void)
{
    countdown = map_count("countdown");
}

static bool is_in_program(const void *address)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): the kernel gives an address */
    const void *entry = (const void *)getauxval(AT_ENTRY);
    Dl_info caller;
    Dl_info program;

    return dladdr(address, &caller) && dladdr(entry, &program) &&
           caller.dli_fbase == program.dli_fbase;
}

static bool must_fail(const void *caller)
{
    char thread[16];

    if (!countdown || *countdown <= 0 || prctl(PR_GET_NAME, thread))
        return false;
    if (strcmp(thread, "vmio-fuse") != 0 && strcmp(thread, "vmio-watcher") != 0)
        return false;
    if (!is_in_program(caller) || atomic_fetch_sub(countdown, 1) != 1)
        return false;
    errno = ENOMEM;
    return true;
}

void *malloc(size_t size)
{
    return must_fail(__builtin_return_address(0)) ? NULL : glibc_malloc(size);
}

/* Each of these takes at most six words, and gives -1 for a failure. */
typedef long call(long, long, long, long, long, long);

#define MAY_FAIL(name)                                                                             \
    call failing_##name __asm__(#name);                                                            \
    long failing_##name(long a, long b, long c, long d, long e, long f)                            \
    {                                                                                              \
        if (must_fail(__builtin_return_address(0)))                                                \
            return -1;                                                                             \
        return ((call *)dlsym(RTLD_NEXT, #name))(a, b, c, d, e, f);                                \
    }

MAY_FAIL(chmod)
MAY_FAIL(fallocate64)
MAY_FAIL(fchownat)
MAY_FAIL(fdatasync)
MAY_FAIL(fstatfs64)
MAY_FAIL(fstatvfs64)
MAY_FAIL(fsync)
MAY_FAIL(ftruncate64)
MAY_FAIL(getdents64)
MAY_FAIL(getxattr)
MAY_FAIL(inotify_add_watch)
MAY_FAIL(linkat)
MAY_FAIL(listxattr)
MAY_FAIL(mkdirat)
MAY_FAIL(mknodat)
MAY_FAIL(openat64)
MAY_FAIL(readlinkat)
MAY_FAIL(removexattr)
MAY_FAIL(renameat2)
MAY_FAIL(setxattr)
MAY_FAIL(statx)
MAY_FAIL(symlinkat)
MAY_FAIL(unlinkat)
MAY_FAIL(utimensat)
