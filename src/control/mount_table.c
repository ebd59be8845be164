#include "control/mount_table.h"

#include <libmount/libmount.h>
#include <stdlib.h>
#include <string.h>

#include "util/error.h"
#include "util/path.h"

int canonical_path(const char *path, char canonical[PATH_MAX])
{
    char trimmed[PATH_MAX];
    size_t len = strlen(path);

    if (len >= sizeof trimmed)
        return fail_errno(-ENAMETOOLONG, "%.100s...", path);
    /* With a trailing slash, realpath would ask the mount whether it is a directory. */
    while (len > 1 && path[len - 1] == '/')
        len--;
    *(char *)mempcpy(trimmed, path, len) = '\0';
    return realpath(trimmed, canonical) ? 0 : fail_errno(-errno, "%s", path);
}

static void describe(struct libmnt_fs *fs, struct mount_entry *entry)
{
    char *owner;

    snprintf(entry->point, sizeof entry->point, "%s", mnt_fs_get_target(fs));
    snprintf(entry->root, sizeof entry->root, "%s", mnt_fs_get_root(fs));
    entry->device = mnt_fs_get_devno(fs);
    entry->is_vmio = strcmp(mnt_fs_get_fstype(fs), "fuse.vmio") == 0;
    entry->owner =
        mnt_fs_get_option(fs, "user_id", &owner, NULL) == 0 ? (uid_t)strtoul(owner, NULL, 10) : 0;
}

int find_mount(const char *canonical, struct mount_entry *entry)
{
    struct libmnt_table *table = mnt_new_table_from_file("/proc/self/mountinfo");
    struct libmnt_iter *iterator = mnt_new_iter(MNT_ITER_FORWARD);
    struct libmnt_fs *found = NULL;

    /* The longest match wins, and of those the one that is mounted on top. */
    for (struct libmnt_fs *fs; table && iterator && mnt_table_next_fs(table, iterator, &fs) == 0;)
        if (path_within(canonical, mnt_fs_get_target(fs)) &&
            (!found || strlen(mnt_fs_get_target(fs)) >= strlen(mnt_fs_get_target(found))))
            found = fs;
    if (found)
        describe(found, entry);
    mnt_free_iter(iterator);
    mnt_unref_table(table);
    return found ? 0
                 : fail(-ENOENT, "cannot find the mount of %s in /proc/self/mountinfo", canonical);
}
