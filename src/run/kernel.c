/* Not through dlsym, which may allocate, and so come back here. */
#include <sys/syscall.h>
#include <unistd.h>

#include "run/preload.h"

static void *address_of(long result)
{
    return (void *)result; /* NOLINT(performance-no-int-to-ptr) */
}

void *kernel_mmap(void *address, size_t len, int prot, int flags, int fd, off_t offset)
{
    return address_of(syscall(SYS_mmap, address, len, (long)prot, (long)flags, (long)fd, offset));
}

void *kernel_mremap(void *old, size_t old_len, size_t len, int flags, void *address)
{
    return address_of(syscall(SYS_mremap, old, old_len, len, (long)flags, address));
}

int kernel_munmap(void *address, size_t len)
{
    return (int)syscall(SYS_munmap, address, len);
}

int kernel_mprotect(void *address, size_t len, int prot)
{
    return (int)syscall(SYS_mprotect, address, len, (long)prot);
}

int kernel_madvise(void *address, size_t len, int advice)
{
    return (int)syscall(SYS_madvise, address, len, (long)advice);
}

int kernel_mlock(const void *address, size_t len, unsigned flags)
{
    return (int)syscall(SYS_mlock2, address, len, (long)flags);
}

int kernel_munlock(const void *address, size_t len)
{
    return (int)syscall(SYS_munlock, address, len);
}

int kernel_mincore(void *address, size_t len, unsigned char *states)
{
    return (int)syscall(SYS_mincore, address, len, states);
}
