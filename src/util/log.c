#include "util/log.h"

#define LIBBSD_NETBSD_VIS
#include <bsd/vis.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <syslog.h>
#include <time.h>
#include <unistd.h>
#include <wchar.h>

#include "util/error.h"

static _Atomic bool uses_syslog;
static _Atomic int file_fd = -1; /* never closed: a newer file takes its number */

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

/* In one write, so that lines do not mix. */
static bool write_to_file(const char *escaped)
{
    char line[ESCAPED_BYTES + 64];
    struct tm now;

    if (file_fd < 0 || !localtime_r(&(time_t){time(NULL)}, &now))
        return false;
    size_t len = strftime(line, sizeof line, "%FT%T%z ", &now);
    len += (size_t)snprintf(line + len, sizeof line - len, "%s\n", escaped);
    return write(file_fd, line, len) == (ssize_t)len;
}

__attribute__((format(printf, 3, 0))) static void emit(int priority, bool is_for_terminal,
                                                       const char *format, va_list arguments)
{
    char text[PATH_MAX];
    char escaped[ESCAPED_BYTES];

    vsnprintf(text, sizeof text, format, arguments);
    bool is_written = write_to_file(escape(text, escaped));
    if (uses_syslog && !is_written)
        syslog(priority, "%s", escaped);
    if (!uses_syslog && is_for_terminal)
        fprintf(stderr, "vmio: %s\n", escaped);
}

void log_line(int priority, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    emit(priority, true, format, arguments);
    va_end(arguments);
}

void log_event(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    emit(LOG_INFO, false, format, arguments);
    va_end(arguments);
}

int log_to_file(const char *path)
{
    /* Not blocking, or a pipe that nobody reads would stop the daemon. */
    int fd = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NOCTTY | O_NONBLOCK, 0600);
    int error = fd < 0 ? -errno : 0;

    if (!error && file_fd < 0) {
        file_fd = fd;
    } else if (!error) {
        error = dup3(fd, file_fd, O_CLOEXEC) < 0 ? -errno : 0;
        close(fd);
    }
    return error ? fail_errno(error, "cannot write the log %s", path) : 0;
}

void log_to_syslog(void)
{
    openlog("vmio", LOG_PID, LOG_DAEMON);
    uses_syslog = true;
}
