/* Messages for people. Names are bytes, so control characters and broken UTF-8 are escaped. */
#pragma once

#include <limits.h>

#define ESCAPED_BYTES (4 * PATH_MAX + 1)

const char *escape(const char *text, char escaped[ESCAPED_BYTES]);

/* One line, to standard error or, after log_to_syslog, to the system's log. */
void log_line(int priority, const char *format, ...) __attribute__((format(printf, 2, 3)));
void log_to_syslog(void);

/* The file gets every line too, and the system's log only those that it cannot take. */
int log_to_file(const char *path);

/* What went well belongs in a log, but not on a terminal. */
void log_event(const char *format, ...) __attribute__((format(printf, 1, 2)));
