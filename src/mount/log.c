#include "mount/log.h"

#define LIBBSD_NETBSD_VIS
#include <bsd/vis.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <syslog.h>

static _Atomic bool uses_syslog;

const char *escape(const char *text, char escaped[ESCAPED_BYTES])
{
    strvisx(escaped, text, strnlen(text, PATH_MAX), VIS_CSTYLE | VIS_OCTAL | VIS_NL | VIS_TAB);
    return escaped;
}

void log_line(int priority, const char *format, ...)
{
    char text[PATH_MAX];
    char escaped[ESCAPED_BYTES];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (uses_syslog)
        syslog(priority, "%s", escape(text, escaped));
    else
        fprintf(stderr, "vmio: %s\n", escape(text, escaped));
}

void log_to_syslog(void)
{
    openlog("vmio", LOG_PID, LOG_DAEMON);
    uses_syslog = true;
}
