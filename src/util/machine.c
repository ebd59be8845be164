#include "util/machine.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define UNKNOWN UINT64_MAX

struct cgroup_names {
    const char *marker; /* in /proc/self/cgroup, before the group's path */
    const char *directory, *limit, *throttle, *usage, *inactive_files, *active_files;
};

static const struct cgroup_names cgroup_versions[] = {
    {":memory:", "/sys/fs/cgroup/memory", "memory.limit_in_bytes", NULL, "memory.usage_in_bytes",
     "total_inactive_file ", "total_active_file "},
    {"0::", "/sys/fs/cgroup", "memory.max", "memory.high", "memory.current", "inactive_file ",
     "active_file "},
};

static _Atomic uint64_t last_total_bytes, last_limit_bytes;

uint64_t machine_ram_bytes(void)
{
    return (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)getpagesize();
}

/* The number after the label that begins a line. "max" is no number. */
static uint64_t read_number(const char *directory, const char *name, const char *label,
                            uint64_t otherwise)
{
    char text[2 * PATH_MAX];
    uint64_t number = otherwise;

    snprintf(text, sizeof text, "%s/%s", directory, name);
    FILE *file = fopen(text, "re");
    if (!file)
        return otherwise;
    while (fgets(text, sizeof text, file)) {
        if (strncmp(text, label, strlen(label)) == 0) {
            char *end;
            uint64_t found = strtoull(text + strlen(label), &end, 10);
            number = end > text + strlen(label) ? found : otherwise;
            break;
        }
    }
    fclose(file);
    return number;
}

static unsigned stalled_percent(const char *directory, const char *name)
{
    return (unsigned)read_number(directory, name, "full avg10=", 0);
}

static void apply_group(struct machine_memory *memory, const struct cgroup_names *names,
                        const char *directory)
{
    uint64_t limit = read_number(directory, names->limit, "", UNKNOWN);

    memory->limit_bytes = min_u64(memory->limit_bytes, limit);
    if (names->throttle)
        limit = min_u64(limit, read_number(directory, names->throttle, "", UNKNOWN));
    if (limit >= machine_ram_bytes())
        return;
    uint64_t droppable = read_number(directory, "memory.stat", names->inactive_files, 0) +
                         read_number(directory, "memory.stat", names->active_files, 0);
    uint64_t usage = read_number(directory, names->usage, "", 0);
    uint64_t needed = excess(usage, droppable);

    memory->total_bytes = min_u64(memory->total_bytes, limit);
    memory->available_bytes = min_u64(memory->available_bytes, excess(limit, needed));
    memory->free_bytes = min_u64(memory->free_bytes, excess(limit, usage));
    memory->stalled_percent =
        (unsigned)max_u64(memory->stalled_percent, stalled_percent(directory, "memory.pressure"));
}

/* A parent's limit binds too, and in a container only the root of the path may be visible. */
static void apply_groups(struct machine_memory *memory, const struct cgroup_names *names,
                         const char *group)
{
    char directory[PATH_MAX];

    snprintf(directory, sizeof directory, "%s%s/", names->directory,
             strcmp(group, "/") == 0 ? "" : group);
    while (strlen(directory) > strlen(names->directory)) {
        *strrchr(directory, '/') = '\0';
        apply_group(memory, names, directory);
    }
}

static uint64_t meminfo_bytes(const char *label)
{
    return read_number("/proc", "meminfo", label, 0) * KIB;
}

struct machine_memory machine_memory(void)
{
    struct machine_memory memory = {
        .total_bytes = machine_ram_bytes(),
        .limit_bytes = machine_ram_bytes(),
        .available_bytes = machine_available_bytes(),
        .stalled_percent = stalled_percent("/proc/pressure", "memory"),
    };
    char line[PATH_MAX];
    FILE *groups = fopen("/proc/self/cgroup", "re");

    /* MemFree would include what the kernel keeps for itself. */
    memory.free_bytes = excess(memory.available_bytes, meminfo_bytes("Active(file):") +
                                                           meminfo_bytes("Inactive(file):") +
                                                           meminfo_bytes("SReclaimable:"));
    while (groups && fgets(line, sizeof line, groups)) {
        line[strcspn(line, "\n")] = '\0';
        for (size_t i = 0; i < COUNT_OF(cgroup_versions); i++) {
            const char *marker = strstr(line, cgroup_versions[i].marker);
            if (marker)
                apply_groups(&memory, &cgroup_versions[i],
                             marker + strlen(cgroup_versions[i].marker));
        }
    }
    if (groups)
        fclose(groups);
    /* Zero stands for "never read", and memory.high may be 0. */
    store_relaxed(&last_total_bytes, max_u64(memory.total_bytes, 1));
    store_relaxed(&last_limit_bytes, memory.limit_bytes);
    return memory;
}

uint64_t machine_usable_bytes(void)
{
    return load_relaxed(&last_total_bytes) ?: machine_memory().total_bytes;
}

uint64_t machine_limit_bytes(void)
{
    return load_relaxed(&last_limit_bytes) ?: machine_memory().limit_bytes;
}

uint64_t machine_metadata_bytes(void)
{
    return meminfo_bytes("SReclaimable:") + meminfo_bytes("Buffers:");
}

uint64_t machine_available_bytes(void)
{
    return meminfo_bytes("MemAvailable:");
}

uint64_t machine_refaulted_bytes(void)
{
    return read_number("/proc", "vmstat", "workingset_refault_file ", 0) * (uint64_t)getpagesize();
}

uint64_t device_readahead_bytes(unsigned major, unsigned minor)
{
    char directory[64];

    snprintf(directory, sizeof directory, "/sys/dev/block/%u:%u", major, minor);
    uint64_t of_whole_disk = read_number(directory, "../queue/read_ahead_kb", "", KIB);
    snprintf(directory, sizeof directory, "/sys/class/bdi/%u:%u", major, minor);
    return read_number(directory, "read_ahead_kb", "", of_whole_disk) * KIB;
}

uint64_t process_device_bytes(int pid)
{
    char directory[32];

    snprintf(directory, sizeof directory, "/proc/%d", pid);
    return read_number(directory, "io", "read_bytes:", 0);
}
