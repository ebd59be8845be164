#include "core/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define CAUSE_BYTES 64

static __thread char message[512];

/* Formats aside, since an argument may be the last message itself. */
__attribute__((format(printf, 2, 0))) static void record(const char *cause, const char *format,
                                                         va_list arguments)
{
    char text[sizeof message - CAUSE_BYTES];

    vsnprintf(text, sizeof text, format, arguments);
    snprintf(message, sizeof message, "%s%s%.60s", text, cause ? ": " : "", cause ? cause : "");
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
