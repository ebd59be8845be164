#include "common.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#include <vmio.h>

void die(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    fprintf(stderr, "%s: ", program_invocation_short_name);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    _exit(EXIT_FAILURE);
}

int64_t must(int64_t system_result, const char *what)
{
    if (system_result < 0)
        die("%s: %s", what, strerror(errno));
    return system_result;
}

int64_t must_vmio(int64_t vmio_result)
{
    if (vmio_result < 0)
        die("%s", vmio_last_error());
    return vmio_result;
}

void *allocate(size_t bytes)
{
    void *memory;

    if (posix_memalign(&memory, VMIO_PAGE_SIZE, bytes))
        die("out of memory");
    explicit_bzero(memory, bytes);
    return memory;
}

double now_s(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}
