/* vmio stat --wakeups. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "cli/sample.h"
#include "util/error.h"
#include "util/units.h"

#define LAYOUT "%-19s %8s %8s %-15s %-8s %s\n"

static const char *format_idle(uint64_t seconds, char text[UNIT_TEXT_BYTES])
{
    if (seconds >= 3600)
        snprintf(text, UNIT_TEXT_BYTES, "%" PRIu64 "h%02" PRIu64 "m", seconds / 3600,
                 seconds / 60 % 60);
    else
        snprintf(text, UNIT_TEXT_BYTES, "%" PRIu64 "m%02" PRIu64 "s", seconds / 60, seconds % 60);
    return text;
}

/* words: the time, the seconds of idleness, the pid, the program, the call and the path. */
static void print_wakeup(void *context, const char *const *words)
{
    int *count = context;
    char program[ESCAPED_BYTES];
    char path[ESCAPED_BYTES];
    char idle[UNIT_TEXT_BYTES];
    char date[32] = "";
    struct tm local;

    if (!words[5])
        return;
    if (localtime_r(&(time_t){strtoll(words[0], NULL, 10)}, &local))
        strftime(date, sizeof date, "%F %T", &local);
    if ((*count)++ == 0)
        printf(LAYOUT, "time", "idle for", "pid", "program", "call", "path");
    printf(LAYOUT, date, format_idle(strtoull(words[1], NULL, 10), idle), words[2],
           escape(words[3], program), words[4], escape(words[5], path));
}

int print_wakeups(struct client *client, uint64_t idle_ms)
{
    char idle[UNIT_TEXT_BYTES];
    int count = 0;

    if (!client->mount.is_vmio)
        return fail(-EINVAL, "only a mount keeps a list of wakeups");
    int error = ASK(client, print_wakeup, &count, "wakeups", DECIMAL(idle_ms));
    if (!error && count == 0)
        printf("No call has reached the source after it had been idle for %s.\n",
               format_duration(idle_ms, idle));
    return error;
}
