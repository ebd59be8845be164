#include "core/machine.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

uint64_t machine_ram_bytes(void)
{
    return (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)getpagesize();
}

/* UINT64_MAX if the file is missing or says "max". */
static uint64_t read_limit(const char *hierarchy, const char *group, const char *name)
{
    char text[PATH_MAX + 64];
    uint64_t limit = 0;

    snprintf(text, sizeof text, "/sys/fs/cgroup%s%s/%s", hierarchy, group, name);
    FILE *file = fopen(text, "re");
    if (!file)
        return UINT64_MAX;
    if (fgets(text, sizeof text, file))
        limit = strtoull(text, NULL, 10);
    fclose(file);
    return limit ? limit : UINT64_MAX;
}

/* A parent's limit binds too, and in a container only the root of the path may be visible. */
static uint64_t lowest_limit(const char *hierarchy, char *group, const char *name)
{
    uint64_t limit = read_limit(hierarchy, group, name);

    for (char *slash; (slash = strrchr(group, '/'));) {
        *slash = '\0';
        limit = min_u64(limit, read_limit(hierarchy, group, name));
    }
    return limit;
}

uint64_t machine_usable_bytes(void)
{
    uint64_t usable = machine_ram_bytes();
    char line[PATH_MAX];
    FILE *groups = fopen("/proc/self/cgroup", "re");

    if (!groups)
        return usable;
    while (fgets(line, sizeof line, groups)) {
        line[strcspn(line, "\n")] = '\0';
        char *version1 = strstr(line, ":memory:");
        if (version1)
            usable = min_u64(usable, lowest_limit("/memory", version1 + strlen(":memory:"),
                                                  "memory.limit_in_bytes"));
        else if (strncmp(line, "0::", 3) == 0)
            usable = min_u64(usable, lowest_limit("", line + 3, "memory.max"));
    }
    fclose(groups);
    return usable;
}
