/* The one table of options and counters. Every front end takes its names, defaults and help from
 * here.
 */
#pragma once

#include "util/base.h"

enum name_id {
    OPTION_MEMORY,
    OPTION_MEMORY_MIN,
    OPTION_MEMORY_MAX,
    OPTION_META_MIN,
    OPTION_DIRTY_MAX,
    OPTION_DIRTY_BACKLOG,
    OPTION_DIRTY_AGE,
    OPTION_WRITE_EXCLUSIVE,
    OPTION_WRITE_ON_CLOSE,
    OPTION_READAHEAD_MAX,
    OPTION_READAHEAD_BEHIND,
    OPTION_IO_ENGINE,
    OPTION_TIER_DIR,
    OPTION_TIER_SIZE,
    OPTION_TIER_WRITE_LIMIT,
    OPTION_COHERENCE,
    OPTION_TTL,
    OPTION_OPEN_CHECK,
    OPTION_FRONT,
    OPTION_CONFIG,
    OPTION_STATE,
    OPTION_RO,
    OPTION_ALLOW_OTHER,
    OPTION_SOURCE_MOUNTED,
    OPTION_XATTR,
    OPTION_LOG,
    OPTION_STAT_PUBLIC,
    OPTION_COUNT,

    MEMORY_BUDGET = OPTION_COUNT,
    MEMORY_USED,
    MEMORY_DATA,
    MEMORY_META,
    MEMORY_DIRTY,
    MEMORY_SWAPPABLE,
    MEMORY_PINNED,
    READ_HIT_BYTES,
    READ_MISS_BYTES,
    READ_ERRORS,
    RECENT_MEMORY_BYTES,
    RECENT_TIER_BYTES,
    RECENT_SOURCE_BYTES,
    RECENT_REPEATED_BYTES,
    RECENT_FRONT_BYTES,
    RECENT_LRU_BYTES,
    RECENT_WORKING_SET,
    IO_READS,
    IO_READ_BYTES,
    IO_WRITES,
    IO_WRITE_BYTES,
    IO_SYNCS,
    IO_META_CALLS,
    IO_DIRECT_OPENS,
    IO_BUFFERED_OPENS,
    READAHEAD_BYTES,
    READAHEAD_WASTED_BYTES,
    TIER_USED,
    TIER_MEMORY,
    TIER_HIT_BYTES,
    TIER_WRITTEN_BYTES,
    TIER_BAD_BLOCKS,
    WRITEBACK_WAKEUPS,
    WRITEBACK_IDLE_WAKEUPS,
    WRITEBACK_ERRORS,
    WRITEBACK_FAILED_FILES,
    WRITEBACK_ERRNO,
    WRITEBACK_BACKLOG,
    MAPPING_FAULTS,
    MAPPING_ERRORS,
    META_EVICTIONS,
    META_UNWATCHED,
    META_OVERFLOWS,
    RULES_ERRORS,
    RULES_BUSY,
    WAIT_READ,
    WAIT_WRITE,
    WAIT_THROTTLE,
    WAIT_MEMORY,
    WAIT_TIER,
    WAIT_LOCK,
    WAIT_INTERRUPTED,
    VERSION_TEXT,
    NAME_COUNT,
};

enum unit_kind {
    UNIT_COUNT,
    UNIT_BYTES,
    UNIT_SHARE, /* bytes, which may be given as a percentage */
    UNIT_MS,    /* the last that is a number */
    UNIT_SWITCH,
    UNIT_CHOICE,
    UNIT_PATH,
    UNIT_VERSION,
};

/* Who takes an option. A mount takes all. */
enum scope {
    SCOPE_CACHE = 1,
    SCOPE_TREE = 2,
    SCOPE_MOUNT = 4,
    SCOPE_JOB = 8, /* of "vmio run" */
    SCOPE_ALL = SCOPE_CACHE | SCOPE_TREE | SCOPE_MOUNT | SCOPE_JOB,
};

#define TTL_FOREVER_MS (UINT64_C(100) * 365 * 24 * 3600 * 1000) /* still fits in nanoseconds */

enum open_check {
    OPEN_CHECK_AUTO,
    OPEN_CHECK_ON,
    OPEN_CHECK_OFF,
};

enum coherence {
    COHERENCE_AUTO,
    COHERENCE_WATCH,
    COHERENCE_TTL,
    COHERENCE_EXCLUSIVE,
};

struct name {
    const char *text;
    enum unit_kind unit;
    const char *help;
    /* Options only. */
    enum scope scope;
    const char *default_text;
    bool fixed;             /* cannot change once the cache runs */
    const char *choices[5]; /* in the order of their enum */
};

extern const struct name names[NAME_COUNT];

/* Returns the id, or an error that suggests a name if one is near. Letter case does not matter. */
int name_find(const char *text);
