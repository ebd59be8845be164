/* A line on standard error that says how far a command is, if that is a terminal. */
#pragma once

#include "util/base.h"

/* Starts as zeros. */
struct progress {
    uint64_t bytes;
    uint64_t start_ns, shown_ns;
};

void progress_add(struct progress *progress, uint64_t bytes);

/* Before anything else is printed. */
void progress_clear(struct progress *progress);
