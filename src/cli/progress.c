#include "cli/progress.h"

#include <stdio.h>
#include <unistd.h>

#include "io/system.h"
#include "util/units.h"

#define EVERY_NS (100 * NS_PER_MS)

void progress_add(struct progress *progress, uint64_t bytes)
{
    uint64_t now_ns = linux_system.monotonic_ns();

    progress->bytes += bytes;
    if (!progress->start_ns)
        progress->start_ns = now_ns;
    if (now_ns - progress->shown_ns < EVERY_NS || !isatty(STDERR_FILENO))
        return;
    progress->shown_ns = now_ns;
    fprintf(stderr, "\r%s done", ROUGH_SIZE(progress->bytes));
    uint64_t spent_ms = (now_ns - progress->start_ns) / NS_PER_MS;
    if (spent_ms >= 1000)
        fprintf(stderr, ", %s/s", ROUGH_SIZE(progress->bytes / spent_ms * 1000));
    fprintf(stderr, "\033[K");
}

void progress_clear(struct progress *progress)
{
    if (progress->shown_ns)
        fprintf(stderr, "\r\033[K");
    progress->shown_ns = 0;
}
