/* statfs gives all FUSE mounts one type. Only the table of mounts has the server's name. */
#include "io/fuse_type.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define BEFORE_TYPE " - " /* the paths before it have their spaces escaped */

static bool has_type(const char *line, const char *type)
{
    const char *separator = strstr(line, BEFORE_TYPE);
    const char *own = separator ? separator + strlen(BEFORE_TYPE) : "";

    return strcspn(own, " ") == strlen(type) && strncmp(own, type, strlen(type)) == 0;
}

bool is_on_fuse_type(int fd, const char *type)
{
    struct statx x;
    if (statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_MNT_ID, &x))
        return false;
    FILE *table = fopen("/proc/self/mountinfo", "re");
    if (!table)
        return false;

    char *line = NULL;
    bool is_found = false;
    for (size_t size = 0; !is_found && getline(&line, &size, table) > 0;)
        is_found = strtoull(line, NULL, 10) == x.stx_mnt_id && has_type(line, type);
    free(line);
    fclose(table);
    return is_found;
}
