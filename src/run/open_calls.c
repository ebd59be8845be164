/* The calls that make, move and end descriptors. */
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>

#include "run/descriptors.h"
#include "run/hook.h"

/* Declares mode, the argument that follows flags if they need one. */
#define TAKE_MODE(flags)                                                                           \
    va_list arguments;                                                                             \
    va_start(arguments, flags);                                                                    \
    mode_t mode =                                                                                  \
        ((flags)&O_CREAT) || ((flags)&O_TMPFILE) == O_TMPFILE ? va_arg(arguments, mode_t) : 0;     \
    va_end(arguments)

HOOK(int, open, const char *name, int flags, ...)
{
    TAKE_MODE(flags);
    return descriptor_opened(NEXT(open)(name, flags, mode), AT_FDCWD, name, flags);
}
HOOK_ALIAS(open64, open);

HOOK(int, openat, int directory, const char *name, int flags, ...)
{
    TAKE_MODE(flags);
    return descriptor_opened(NEXT(openat)(directory, name, flags, mode), directory, name, flags);
}
HOOK_ALIAS(openat64, openat);

HOOK(int, __open_2, const char *name, int flags)
{
    return descriptor_opened(NEXT(__open_2)(name, flags), AT_FDCWD, name, flags);
}
HOOK_ALIAS(__open64_2, __open_2);

HOOK(int, __openat_2, int directory, const char *name, int flags)
{
    return descriptor_opened(NEXT(__openat_2)(directory, name, flags), directory, name, flags);
}
HOOK_ALIAS(__openat64_2, __openat_2);

HOOK(int, close, int fd)
{
    descriptors_close((unsigned)fd, (unsigned)fd);
    return NEXT(close)(fd);
}

HOOK(int, close_range, unsigned first, unsigned last, int flags)
{
    descriptors_close(first, last);
    return NEXT(close_range)(first, last, flags);
}

HOOK(void, closefrom, int first)
{
    descriptors_close((unsigned)first, UINT_MAX);
    NEXT(closefrom)(first);
}

HOOK(int, closedir, DIR *directory)
{
    if (directory)
        descriptors_close((unsigned)dirfd(directory), (unsigned)dirfd(directory));
    return NEXT(closedir)(directory);
}

static int duplicated(int old, int new)
{
    descriptor_share(old);
    descriptors_close((unsigned)new, (unsigned)new);
    return new;
}

HOOK(int, dup, int old)
{
    return duplicated(old, NEXT(dup)(old));
}

HOOK(int, dup2, int old, int new)
{
    return duplicated(old, NEXT(dup2)(old, new));
}

HOOK(int, dup3, int old, int new, int flags)
{
    return duplicated(old, NEXT(dup3)(old, new, flags));
}

HOOK(off_t, lseek, int fd, off_t offset, int whence)
{
    return descriptor_moved(fd, NEXT(lseek)(fd, offset, whence));
}
HOOK_ALIAS(lseek64, lseek);

HOOK(int, posix_fadvise, int fd, off_t offset, off_t len, int advice)
{
    descriptor_advised(fd, advice);
    return NEXT(posix_fadvise)(fd, offset, len, advice);
}
HOOK_ALIAS(posix_fadvise64, posix_fadvise);

HOOK(int, chdir, const char *path)
{
    int result = NEXT(chdir)(path);

    working_directory_changed();
    return result;
}

HOOK(int, fchdir, int fd)
{
    int result = NEXT(fchdir)(fd);

    working_directory_changed();
    return result;
}
