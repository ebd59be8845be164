#include "options/table.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "util/error.h"

#define MAX_NAME_BYTES 40

/* clang-format off */
const struct name names[NAME_COUNT] = {
    [OPTION_MEMORY] = {"memory", UNIT_SHARE,
        "the budget: a size, a percentage of RAM or of the container's limit, or auto",
        SCOPE_CACHE, "25%"},
    [OPTION_MEMORY_MIN] = {"memory.min", UNIT_SHARE,
        "the least budget under memory=auto", SCOPE_CACHE, "8M"},
    [OPTION_MEMORY_MAX] = {"memory.max", UNIT_SHARE,
        "the largest budget under memory=auto", SCOPE_CACHE, "90%"},
    [OPTION_META_MIN] = {"meta.min", UNIT_SHARE,
        "what file data cannot take from names and attributes; a size or a share of the budget",
        SCOPE_CACHE, "5%"},
    [OPTION_DIRTY_MAX] = {"dirty.max", UNIT_SHARE,
        "most unwritten bytes; a size or a share of the budget, of which it takes 75% at most",
        SCOPE_CACHE, "50%"},
    [OPTION_DIRTY_BACKLOG] = {"dirty.backlog", UNIT_MS,
        "most time that a device may need for its unwritten bytes", SCOPE_CACHE, "2s"},
    [OPTION_DIRTY_AGE] = {"dirty.age", UNIT_MS,
        "longest that a byte stays unwritten", SCOPE_CACHE, "30s"},
    [OPTION_WRITE_EXCLUSIVE] = {"write.exclusive", UNIT_SWITCH,
        "nobody else writes the files, so unchanged bytes may be rewritten to save requests",
        SCOPE_CACHE, "off", true},
    [OPTION_WRITE_ON_CLOSE] = {"write.on_close", UNIT_SWITCH,
        "every close writes the file's data to the source", SCOPE_CACHE, "off"},
    [OPTION_READAHEAD_MAX] = {"readahead.max", UNIT_BYTES,
        "largest read-ahead window of one stream; 0 turns read-ahead off", SCOPE_CACHE, "16M"},
    [OPTION_READAHEAD_BEHIND] = {"readahead.behind", UNIT_SWITCH,
        "cache-behind: evict what a long stream has passed before other new pages",
        SCOPE_CACHE, "on"},
    [OPTION_IO_ENGINE] = {"io.engine", UNIT_CHOICE,
        "what performs asynchronous I/O; reads back as the one in use",
        SCOPE_CACHE, "auto", true, {"auto", "uring", "threads"}},
    [OPTION_TIER_DIR] = {"tier.dir", UNIT_PATH,
        "a directory on a local disk, for a second level of the cache that survives a restart",
        SCOPE_CACHE, "", true},
    [OPTION_TIER_SIZE] = {"tier.size", UNIT_BYTES,
        "the most space that the tier takes there", SCOPE_CACHE, "0"},
    [OPTION_TIER_WRITE_LIMIT] = {"tier.write_limit", UNIT_BYTES,
        "most bytes written to the tier in a day; 0 is no limit", SCOPE_CACHE, "0"},
    [OPTION_COHERENCE] = {"coherence", UNIT_CHOICE,
        "how changes made directly in the source are seen; reads back as the mode in use",
        SCOPE_TREE, "auto", true, {"auto", "watch", "ttl", "exclusive"}},
    [OPTION_TTL] = {"ttl", UNIT_MS,
        "how long an answer is trusted where nothing reports changes, or forever",
        SCOPE_TREE, "1s"},
    [OPTION_OPEN_CHECK] = {"open.check", UNIT_CHOICE,
        "whether each open asks the source if the file has changed; reads back as the mode in use",
        SCOPE_MOUNT, "auto", true, {"auto", "on", "off"}},
    [OPTION_FRONT] = {"front", UNIT_SWITCH,
        "keep the kernel's cache in front of the mount", SCOPE_MOUNT, "on", true},
    [OPTION_CONFIG] = {"config", UNIT_PATH,
        "an INI file of options and rules; SIGHUP, or setting it again, reloads it", SCOPE_MOUNT | SCOPE_JOB, ""},
    [OPTION_STATE] = {"state", UNIT_PATH,
        "a file that records what was cached, for a warm restart", SCOPE_MOUNT, "", true},
    [OPTION_RO] = {"ro", UNIT_SWITCH, "mount read-only", SCOPE_MOUNT, "off", true},
    [OPTION_ALLOW_OTHER] = {"allow_other", UNIT_SWITCH,
        "let other users in, with the rights that the source gives them", SCOPE_MOUNT, "off", true},
    [OPTION_SOURCE_MOUNTED] = {"source.mounted", UNIT_SWITCH,
        "refuse a source that is no mount point, as when its disk is missing",
        SCOPE_MOUNT, "off", true},
    [OPTION_XATTR] = {"xattr", UNIT_SWITCH,
        "show extended attributes; without them, ls -l makes fewer requests",
        SCOPE_MOUNT, "on", true},
    [OPTION_LOG] = {"log", UNIT_PATH,
        "a file that takes the log in place of syslog; SIGHUP opens it again",
        SCOPE_MOUNT, "", true},
    [OPTION_STAT_PUBLIC] = {"stat.public", UNIT_SWITCH,
        "let any user read the counters, but no names of files", SCOPE_MOUNT, "off"},

    [MEMORY_BUDGET] = {"memory.budget", UNIT_BYTES, "the budget now"},
    [MEMORY_USED] = {"memory.used", UNIT_BYTES, "in use, with its bookkeeping"},
    [MEMORY_DATA] = {"memory.data", UNIT_BYTES, "file data"},
    [MEMORY_META] = {"memory.meta", UNIT_BYTES, "names, attributes and the mount's nodes"},
    [MEMORY_DIRTY] = {"memory.dirty", UNIT_BYTES, "file data that is not written back yet"},
    [MEMORY_SWAPPABLE] = {"memory.swappable", UNIT_BYTES,
        "pinned data that the system would not lock against swap"},
    [MEMORY_PINNED] = {"memory.pinned", UNIT_BYTES, "file data that is pinned"},
    [READ_HIT_BYTES] = {"read.hit_bytes", UNIT_BYTES, "read from memory"},
    [READ_MISS_BYTES] = {"read.miss_bytes", UNIT_BYTES,
        "read from pages that had to be loaded, on demand or ahead"},
    [READ_ERRORS] = {"read.errors", UNIT_COUNT, "backing reads that failed"},
    [RECENT_MEMORY_BYTES] = {"recent.memory_bytes", UNIT_BYTES, "read from memory lately"},
    [RECENT_TIER_BYTES] = {"recent.tier_bytes", UNIT_BYTES, "read from the tier lately"},
    [RECENT_SOURCE_BYTES] = {"recent.source_bytes", UNIT_BYTES, "read from the source lately"},
    [RECENT_REPEATED_BYTES] = {"recent.repeated_bytes", UNIT_BYTES,
        "read lately, and not for the first time; an estimate"},
    [RECENT_FRONT_BYTES] = {"recent.front_bytes", UNIT_BYTES,
        "read lately into the kernel's copy, whose hits vmio does not see"},
    [RECENT_LRU_BYTES] = {"recent.lru_bytes", UNIT_BYTES,
        "what an LRU cache of the same size would have read from the source; an estimate"},
    [RECENT_WORKING_SET] = {"recent.working_set", UNIT_BYTES,
        "the budget that would hold all that was read lately; an estimate"},
    [IO_READS] = {"io.reads", UNIT_COUNT, "backing reads"},
    [IO_READ_BYTES] = {"io.read_bytes", UNIT_BYTES, "their size"},
    [IO_WRITES] = {"io.writes", UNIT_COUNT, "backing writes"},
    [IO_WRITE_BYTES] = {"io.write_bytes", UNIT_BYTES, "their size"},
    [IO_SYNCS] = {"io.syncs", UNIT_COUNT, "backing fsyncs"},
    [IO_META_CALLS] = {"io.meta_calls", UNIT_COUNT,
        "backing calls on names and attributes, opens among them"},
    [IO_DIRECT_OPENS] = {"io.direct_opens", UNIT_COUNT, "files opened for direct I/O"},
    [IO_BUFFERED_OPENS] = {"io.buffered_opens", UNIT_COUNT,
        "files opened for buffered I/O, where the source has no other"},
    [READAHEAD_BYTES] = {"readahead.bytes", UNIT_BYTES, "loaded before anyone asked"},
    [READAHEAD_WASTED_BYTES] = {"readahead.wasted_bytes", UNIT_BYTES, "evicted without being read"},
    [TIER_USED] = {"tier.used", UNIT_BYTES, "file data in the tier"},
    [TIER_MEMORY] = {"tier.memory", UNIT_BYTES, "what its index and buffers take of the budget"},
    [TIER_HIT_BYTES] = {"tier.hit_bytes", UNIT_BYTES, "loaded from the tier, and not the source"},
    [TIER_WRITTEN_BYTES] = {"tier.written_bytes", UNIT_BYTES, "written to it, with its index"},
    [TIER_BAD_BLOCKS] = {"tier.bad_blocks", UNIT_COUNT,
        "its blocks that were damaged or unreadable, and came from the source again"},
    [WRITEBACK_WAKEUPS] = {"writeback.wakeups", UNIT_COUNT, "times that the flusher woke"},
    [WRITEBACK_IDLE_WAKEUPS] = {"writeback.idle_wakeups", UNIT_COUNT,
        "times that it found nothing to do"},
    [WRITEBACK_ERRORS] = {"writeback.errors", UNIT_COUNT, "backing writes and fsyncs that failed"},
    [WRITEBACK_FAILED_FILES] = {"writeback.failed_files", UNIT_COUNT,
        "files whose data cannot be written now"},
    [WRITEBACK_ERRNO] = {"writeback.errno", UNIT_COUNT, "the errno of one of them, or 0"},
    [WRITEBACK_BACKLOG] = {"writeback.backlog", UNIT_MS,
        "time that the busiest device needs for its unwritten bytes"},
    [MAPPING_FAULTS] = {"map.faults", UNIT_COUNT, "faults in the library's mappings"},
    [MAPPING_ERRORS] = {"map.errors", UNIT_COUNT, "those that were answered with SIGBUS"},
    [META_EVICTIONS] = {"meta.evictions", UNIT_COUNT, "directories that were evicted"},
    [META_UNWATCHED] = {"meta.unwatched", UNIT_COUNT,
        "times that a directory got no watch, and fell back to ttl"},
    [META_OVERFLOWS] = {"meta.overflows", UNIT_COUNT,
        "times that notifications were lost, and everything was revalidated"},
    [RULES_ERRORS] = {"rules.errors", UNIT_COUNT,
        "times that a rule could not be followed; the log says why"},
    [RULES_BUSY] = {"rules.busy", UNIT_COUNT,
        "1 while rules or the state file are being applied in the background"},
    [WAIT_READ] = {"wait.read", UNIT_COUNT, "sleeps for another thread's backing read"},
    [WAIT_WRITE] = {"wait.write", UNIT_COUNT, "sleeps for backing writes, as in an fsync"},
    [WAIT_THROTTLE] = {"wait.throttle", UNIT_COUNT, "sleeps of writers that were over a limit"},
    [WAIT_MEMORY] = {"wait.memory", UNIT_COUNT, "sleeps for a frame"},
    [WAIT_TIER] = {"wait.tier", UNIT_COUNT, "sleeps for writes to the tier"},
    [WAIT_LOCK] = {"wait.lock", UNIT_COUNT, "sleeps for a file, page or directory in use"},
    [WAIT_INTERRUPTED] = {"wait.interrupted", UNIT_COUNT,
        "requests of the mount whose caller was stopped by a signal while they waited"},
    [VERSION_TEXT] = {"version", UNIT_VERSION, "the version of vmio that is running"},
};
/* clang-format on */

/* Levenshtein's distance. known is one of our names, so a row has room for it. */
static size_t edit_distance(const char *typed, const char *known)
{
    size_t known_len = strlen(known);
    size_t row[MAX_NAME_BYTES + 1];

    for (size_t k = 0; k <= MAX_NAME_BYTES; k++)
        row[k] = k;
    for (size_t t = 0; typed[t] && t < MAX_NAME_BYTES; t++) {
        size_t diagonal = row[0]++;
        for (size_t k = 1; k <= known_len; k++) {
            size_t replaced = diagonal + (tolower((unsigned char)typed[t]) != known[k - 1]);
            diagonal = row[k];
            row[k] = min_u64(replaced, min_u64(row[k], row[k - 1]) + 1);
        }
    }
    return row[known_len];
}

int name_find(const char *text)
{
    for (int id = 0; id < NAME_COUNT; id++)
        if (strcasecmp(text, names[id].text) == 0)
            return id;

    const char *nearest = NULL;
    size_t least = strlen(text) / 3 + 1; /* any more is no slip of the finger */
    for (int id = 0; id < NAME_COUNT; id++) {
        /* "mem" is nearer to "memory" than to "ro". */
        bool begins_it = strncasecmp(text, names[id].text, strlen(text)) == 0;
        size_t distance = begins_it ? 1 : edit_distance(text, names[id].text);
        if (distance < least) {
            least = distance;
            nearest = names[id].text;
        }
    }
    if (!nearest)
        return fail(-EINVAL, "unknown option or counter \"%.64s\"; vmio(5) lists them", text);
    return fail(-EINVAL, "unknown option or counter \"%.64s\"; did you mean \"%s\"?", text,
                nearest);
}
