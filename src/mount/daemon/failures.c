/* Tells the log of data that cannot be written. */
#include <string.h>
#include <syslog.h>
#include <xxhash.h>

#include "mount/daemon/daemon.h"
#include "mount/mount.h"
#include "util/log.h"
#include "util/units.h"

#define MAX_LOGGED 64 /* in one spell of failures: a full disk may fail thousands of files */

/* Only the chores use it, and they never overlap. */
static struct {
    uint64_t hashes[MAX_LOGGED];
    unsigned count;
    uint64_t errors; /* the counter, as last seen */
} logged;

void log_failure(void *context, const char *path, int error, uint64_t unwritten_bytes)
{
    log_line(LOG_ERR, "cannot write %s of %s: %s", ROUGH_SIZE(unwritten_bytes), path,
             strerror(-error));
}

static void log_if_new(void *context, const char *path, int error, uint64_t unwritten_bytes)
{
    uint64_t hash = XXH3_64bits(path, strlen(path)) + (uint64_t)-error;

    for (unsigned i = 0; i < logged.count; i++)
        if (logged.hashes[i] == hash)
            return;
    if (logged.count == MAX_LOGGED)
        return;
    logged.hashes[logged.count++] = hash;
    log_failure(NULL, path, error, unwritten_bytes);
    if (logged.count == MAX_LOGGED)
        log_line(LOG_ERR, "further files are not logged; \"vmio stat\" lists them all");
}

bool log_new_failures(struct mount *mount)
{
    /* First: a write that fails after this leaves its data dirty, or is seen below. */
    bool may_fail = engine_get(mount->engine, MEMORY_DIRTY) != 0;
    uint64_t errors = engine_counter(mount->engine, WRITEBACK_ERRORS);

    if (errors != logged.errors)
        files_report_failures(mount->files, log_if_new, NULL);
    logged.errors = errors;
    if (logged.count && engine_get(mount->engine, WRITEBACK_FAILED_FILES) == 0) {
        logged.count = 0;
        log_event("no write is failing any more");
    }
    return may_fail || logged.count;
}
