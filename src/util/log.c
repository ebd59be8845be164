#include "util/log.h"

#define LIBBSD_NETBSD_VIS
#include <bsd/vis.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <syslog.h>
#include <wchar.h>

static _Atomic bool uses_syslog;

const char *escape(const char *text, char escaped[ESCAPED_BYTES])
{
    size_t len = strnlen(text, PATH_MAX);
    const char *rest = text;
    mbstate_t state = {0};
    /* After an invalid byte, libbsd would write the characters before it as raw control bytes. */
    bool is_text = len < PATH_MAX && mbsrtowcs(NULL, &rest, 0, &state) != (size_t)-1;

    strvisx(escaped, text, len,
            VIS_CSTYLE | VIS_OCTAL | VIS_NL | VIS_TAB | (is_text ? 0 : VIS_NOLOCALE));
    return escaped;
}

__attribute__((format(printf, 2, 0))) static void emit(int priority, const char *format,
                                                       va_list arguments)
{
    char text[PATH_MAX];
    char escaped[ESCAPED_BYTES];

    vsnprintf(text, sizeof text, format, arguments);
    if (uses_syslog)
        syslog(priority, "%s", escape(text, escaped));
    else
        fprintf(stderr, "vmio: %s\n", escape(text, escaped));
}

void log_line(int priority, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    emit(priority, format, arguments);
    va_end(arguments);
}

void log_event(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    if (uses_syslog)
        emit(LOG_INFO, format, arguments);
    va_end(arguments);
}

void log_to_syslog(void)
{
    openlog("vmio", LOG_PID, LOG_DAEMON);
    uses_syslog = true;
}
