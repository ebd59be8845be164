/* Saving the state file, without harm to any other file. */
#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <syslog.h>
#include <unistd.h>

#include "mount/mount.h"
#include "mount/restart/state_file.h"
#include "util/error.h"
#include "util/log.h"
#include "util/path.h"

#define TEMPORARY_SUFFIX ".XXXXXX"

static bool is_header_of_any_version(const char *text)
{
    if (strncmp(text, STATE_MAGIC, strlen(STATE_MAGIC)) != 0)
        return false;
    const char *version = text + strlen(STATE_MAGIC);
    size_t digits = strspn(version, "0123456789");
    return digits > 0 && version[digits] == '\n';
}

/* Only a state file may be replaced, or an empty one, as mktemp makes it. */
static int check_replaceable(const char *path)
{
    char start[32] = "";
    struct stat st;

    if (lstat(path, &st))
        return errno == ENOENT ? 0 : fail_errno(-errno, "cannot keep the state file %s", path);
    if (!S_ISREG(st.st_mode))
        return fail(-EINVAL, "the state file %s is not a regular file", path);

    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    long len = errno_result(fd < 0 ? -1 : read(fd, start, sizeof start - 1));
    if (fd >= 0)
        close(fd);
    if (len < 0)
        return fail_errno((int)len, "cannot tell whether %s is a state file", path);
    if (len > 0 && !is_header_of_any_version(start))
        return fail(-EEXIST, "%s is not a state file, and is left alone; name another or remove it",
                    path);
    return 0;
}

int state_check(const char *path, const char *mountpoint)
{
    char copy[PATH_MAX];
    char directory[PATH_MAX];

    if (!*path)
        return 0;
    snprintf(copy, sizeof copy, "%s", path);
    bool is_found = realpath(dirname(copy), directory) != NULL;
    if (path_within(is_found ? directory : path, mountpoint))
        return fail(-EINVAL, "the state file %s must lie outside the mount", path);
    if (!is_found || access(directory, W_OK | X_OK))
        return fail_errno(-errno, "cannot keep the state file %s", path);
    if (strlen(strrchr(path, '/') ?: path) + strlen(TEMPORARY_SUFFIX) > NAME_MAX)
        return fail(-ENAMETOOLONG, "the name of the state file %s is too long", path);
    return check_replaceable(path);
}

static void save_file(void *out, const char *path, const uint64_t *pages, size_t count)
{
    state_write_line(out, &(struct state_line){'f', count, .path = path});
    for (size_t first = 0, end = 1; first < count; first = end++) {
        while (end < count && pages[end] == pages[end - 1] + 1)
            end++;
        state_write_line(out, &(struct state_line){'r', pages[first], end - first});
    }
}

static void save_directory(void *out, const char *path, bool has_attributes)
{
    state_write_line(out, &(struct state_line){'d', has_attributes, .path = path});
}

/* Closes fd. */
static int write_state(struct mount *mount, int fd)
{
    FILE *out = fdopen(fd, "w");

    if (!out) {
        close(fd);
        return -ENOMEM;
    }
    fputs(STATE_HEADER, out);
    tree_describe(mount->tree, &(struct tree_describer){out, save_directory, save_file});
    bool failed = fputs(STATE_TRAILER, out) < 0 || fflush(out) || ferror(out) || fsync(fd);
    return fclose(out) || failed ? -(errno ?: EIO) : 0;
}

/* The name may have been given to another file since the mount began. */
static int replace(const char *temporary, const char *path)
{
    int error = check_replaceable(path);

    if (!error && rename(temporary, path))
        return fail_errno(-errno, "cannot replace %s", path);
    return error;
}

void state_save(struct mount *mount, const char *path)
{
    char temporary[PATH_MAX + sizeof TEMPORARY_SUFFIX];

    snprintf(temporary, sizeof temporary, "%s" TEMPORARY_SUFFIX, path);
    int fd = mkostemp(temporary, O_CLOEXEC);
    int error = fd < 0 ? -errno : write_state(mount, fd);

    error = error ? fail_errno(error, "cannot write %s", temporary) : replace(temporary, path);
    if (error) {
        log_line(LOG_WARNING, "cannot save the state file: %s", last_error());
        if (fd >= 0)
            unlink(temporary);
    }
}
