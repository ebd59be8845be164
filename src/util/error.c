#include "util/error.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define CAUSE_BYTES 64
#define HEAD_BYTES 128
#define GAP "..."

static __thread char message[512];

/*
 * Formats aside, since an argument may be the last message itself. A long text loses its middle:
 * that is a path, and what went wrong comes after it.
 */
__attribute__((format(printf, 2, 0))) static void record(const char *cause, const char *format,
                                                         va_list arguments)
{
    char text[PATH_MAX + sizeof message];

    vsnprintf(text, sizeof text - CAUSE_BYTES, format, arguments);
    size_t len = strlen(text);
    if (cause)
        len += (size_t)snprintf(text + len, CAUSE_BYTES, ": %.60s", cause);
    if (len < sizeof message)
        memcpy(message, text, len + 1);
    else
        snprintf(message, sizeof message, "%.*s" GAP "%s", HEAD_BYTES, text,
                 text + len - (sizeof message - HEAD_BYTES - sizeof GAP));
}

int fail(int error, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    record(NULL, format, arguments);
    va_end(arguments);
    return error;
}

int fail_errno(int error, const char *format, ...)
{
    char cause[CAUSE_BYTES];
    va_list arguments;

    va_start(arguments, format);
    record(strerror_r(-error, cause, sizeof cause), format, arguments);
    va_end(arguments);
    return error;
}

const char *last_error(void)
{
    return message;
}
