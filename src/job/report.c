/* What "vmio run" says when its program ends. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "job/governor.h"
#include "util/units.h"

#define NOTABLE_BYTES (16 * MIB)
#define EXAMPLE_BYTES 256

/* Each line ends in NUL, since a path may hold any other byte. */
static void end_line(FILE *lines)
{
    fputc('\0', lines);
}

static void print_obstacles(const struct governor *governor, FILE *lines)
{
    static const char *const reasons[OBSTACLE_COUNT] = {
        [OBSTACLE_OUTSIDE] = "outside --data",
        [OBSTACLE_IN_MEMORY] = "on a file system that has them only in memory",
        [OBSTACLE_DIRECT] = "opened with O_DIRECT, which bypasses the cache",
        [OBSTACLE_LOCKED] = "locked in memory by the program",
        [OBSTACLE_PRIVATE] =
            "mapped private and writable, by a user who neither owns nor may write them",
        [OBSTACLE_UNREACHABLE] = "deleted, or out of vmio's reach by that path",
        [OBSTACLE_TOO_MANY] = "beyond a limit on files or mappings",
        [OBSTACLE_NO_SCANNER] =
            "mapped by a process that cannot start a thread or read its page map",
    };
    char path[PATH_MAX];

    for (int obstacle = OBSTACLE_NONE + 1; obstacle < OBSTACLE_COUNT; obstacle++) {
        uint64_t count = governor->obstacles[obstacle].count;
        if (count == 0)
            continue;
        fprintf(lines, "not governed, %s:", reasons[obstacle]);
        for (uint64_t i = 0; i < min_u64(count, EXAMPLES); i++) {
            uint32_t file = governor->obstacles[obstacle].examples[i];
            fprintf(lines, "%s %.*s", i ? "," : "", EXAMPLE_BYTES,
                    file ? catalog_path(&governor->catalog, file, path) : "a file");
        }
        if (count > EXAMPLES)
            fprintf(lines, " and %" PRIu64 " more", count - EXAMPLES);
        end_line(lines);
    }
}

static void print_blind_spots(const struct governor *governor, const struct report_request *request,
                              FILE *lines)
{
    const struct member *member = &governor->channel->members[request->member];
    uint64_t missed = governor->usage[request->member].missed_bytes;
    uint64_t of_unseen_processes = excess(request->all_device_bytes, member->device_bytes);
    uint64_t unexplained = excess(member->device_bytes, missed);

    if (of_unseen_processes > max_u64(NOTABLE_BYTES, member->device_bytes / 8)) {
        fprintf(lines,
                "not governed: %s from the device, in programs that are static or were started "
                "without vmio's environment",
                ROUGH_SIZE(of_unseen_processes));
        end_line(lines);
    }
    if (unexplained > max_u64(NOTABLE_BYTES, missed / 2)) {
        fprintf(
            lines,
            "not foreseen: %s from the device, for other files, unused read-ahead, pages that the "
            "kernel took back, or calls past the C library such as io_uring",
            ROUGH_SIZE(unexplained));
        end_line(lines);
    }
    if (member->lost_events) {
        fprintf(lines, "the governor fell behind, and missed %" PRIu64 " of the job's calls",
                member->lost_events);
        end_line(lines);
    }
}

static void print_figures(const struct governor *governor, const struct report_request *request,
                          FILE *lines)
{
    const struct member *member = &governor->channel->members[request->member];
    const struct usage *usage = &governor->usage[request->member];
    uint64_t device = max_u64(member->device_bytes, usage->remote_missed_bytes);
    uint64_t from_memory = excess(usage->used_bytes, device);

    if (request->has_data)
        fprintf(lines,
                "In all, the job used %s: %s from memory, %s (%" PRIu64 " bytes) from the device; "
                "at most %s kept, of a budget of %s",
                ROUGH_SIZE(usage->used_bytes), ROUGH_SIZE(from_memory), ROUGH_SIZE(device), device,
                ROUGH_SIZE(usage->peak_bytes), ROUGH_SIZE(governor->budget_bytes));
    else /* as scripts know it */
        fprintf(lines,
                "served %" PRIu64 " mappings (0 handed back): hits %s, misses %s, read %s (%" PRIu64
                " bytes), peak memory %s",
                member->mappings, ROUGH_SIZE(from_memory),
                ROUGH_SIZE(usage->used_bytes - from_memory), ROUGH_SIZE(device), device,
                ROUGH_SIZE(usage->peak_bytes));
    end_line(lines);
}

static void print_report(const struct governor *governor, const struct report_request *request,
                         FILE *lines)
{
    const struct member *member = &governor->channel->members[request->member];
    bool has_governed =
        governor->usage[request->member].used_bytes || (!request->has_data && member->mappings);

    if (has_governed && !member->wants_stats)
        return;
    if (has_governed) {
        print_figures(governor, request, lines);
    } else if (!request->is_warned) {
        fprintf(lines, "%s, so the program ran as it would have without vmio",
                request->has_data ? "no read of a file in --data was governed"
                                  : "no mapping matched");
        end_line(lines);
    }
    print_obstacles(governor, lines);
    if (request->has_data)
        print_blind_spots(governor, request, lines);
}

void write_report(struct governor *governor, const struct report_request *request,
                  line_writer *write_line, void *context)
{
    char *text;
    size_t len;
    FILE *lines = open_memstream(&text, &len);
    if (!lines)
        return;

    governor_lock(governor);
    print_report(governor, request, lines);
    governor_unlock(governor);
    fclose(lines);
    for (const char *line = text; line < text + len; line += strlen(line) + 1)
        write_line(context, line);
    free(text);
}
