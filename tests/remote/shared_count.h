/* A number that a preloaded library shares with a test, in a file in $GATES. */
#pragma once

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static inline _Atomic long *map_count(const char *name)
{
    char path[PATH_MAX];

    snprintf(path, sizeof path, "%s/%s", getenv("GATES"), name);
    int fd = (int)syscall(SYS_openat, AT_FDCWD, path, O_RDWR);
    void *count = mmap(NULL, sizeof(long), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (count == MAP_FAILED)
        abort();
    close(fd);
    return count;
}
