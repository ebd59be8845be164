#include "control/utab.h"

#include <libmount/libmount.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Not the real source: mount(8) would take the entry for its own, and not record _netdev. */
#define MARKER_SOURCE "vmio"
#define MARKER_OPTIONS "helper=fuse.vmio"
#define MAX_ENTRIES 2 /* of one mount: the marker, and mount(8)'s own */

/* libmount shows only the entries that match a mount, so this reads the lines. */
static bool has_marker(const char *utab, const char *mountpoint)
{
    char wanted[4 * PATH_MAX + 32];
    char *target = mnt_mangle(mountpoint);
    FILE *file = target ? fopen(utab, "re") : NULL;
    char *line = NULL;
    size_t size = 0;
    bool is_found = false;

    if (file) {
        snprintf(wanted, sizeof wanted, "SRC=" MARKER_SOURCE " TARGET=%s ", target);
        while (!is_found && getline(&line, &size, file) > 0)
            is_found = strstr(line, wanted);
        fclose(file);
    }
    free(line);
    free(target);
    return is_found;
}

void utab_remove_marker(const char *mountpoint)
{
    struct libmnt_update *update = mnt_new_update();

    /* Each round removes the last entry for the path. */
    for (int round = 0; update && round < MAX_ENTRIES; round++)
        if (mnt_update_set_fs(update, 0, mountpoint, NULL) ||
            !has_marker(mnt_update_get_filename(update), mountpoint) ||
            mnt_update_table(update, NULL))
            break;
    mnt_free_update(update);
}

void utab_add_marker(const char *mountpoint)
{
    struct libmnt_update *update = mnt_new_update();
    struct libmnt_fs *marker = mnt_new_fs();

    utab_remove_marker(mountpoint); /* fusermount3 leaves it behind */
    if (update && marker && mnt_fs_set_source(marker, MARKER_SOURCE) == 0 &&
        mnt_fs_set_target(marker, mountpoint) == 0 &&
        mnt_fs_set_options(marker, MARKER_OPTIONS) == 0 &&
        mnt_update_set_fs(update, 0, NULL, marker) == 0)
        mnt_update_table(update, NULL);
    mnt_unref_fs(marker);
    mnt_free_update(update);
}
