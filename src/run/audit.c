#include "run/audit.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "run/hook.h"
#include "run/mappings.h"

#define BUFFER_BYTES (4 * (size_t)PATH_MAX)

/* "START-END rwxp OFFSET MAJOR:MINOR INODE PATH" */
static void audit_area(char *line)
{
    uintptr_t start = strtoull(line, &line, 16);
    uintptr_t end = strtoull(line + 1, &line, 16);
    const char *device = strchr(line, ':');
    if (!device)
        return;

    bool has_inode = strtoull(strchrnul(device, ' '), NULL, 10) != 0;
    if (has_inode && (line[2] != 'w' || line[4] == 's'))
        return;
    for_each_overlap (mapping, start, end)
        mapping->flags |= USE_PRIVATE;
}

void audit_mappings(void)
{
    static char buffer[BUFFER_BYTES + 1];
    long fd = KERNEL(openat, AT_FDCWD, "/proc/thread-self/maps", O_RDONLY | O_CLOEXEC);
    size_t len = 0;

    mappings_lock();
    for (long got; fd >= 0 && (got = KERNEL(read, fd, buffer + len, BUFFER_BYTES - len)) > 0;) {
        char *line = buffer;
        len += (size_t)got;
        buffer[len] = '\0';
        for (char *end; (end = strchr(line, '\n')); line = end + 1) {
            *end = '\0';
            audit_area(line);
        }
        len = strlen(line);
        memmove(buffer, line, len);
    }
    mappings_unlock();
    KERNEL(close, fd);
}
