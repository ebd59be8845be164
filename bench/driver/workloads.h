/* The loops that are timed. Each is the same for vmio and for the kernel, but for one call. */
#pragma once

#include <vmio.h>

#include "job.h"

struct outcome {
    double seconds;
    double longest_call_s;         /* with a meter */
    uint64_t most_unwritten_bytes; /* with a meter */
};

/* Does a job on its files: through the cache, or through the kernel if that is NULL. */
struct outcome workload_run(vmio_cache *cache, const struct job *job);
