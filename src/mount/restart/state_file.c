#include "mount/restart/state_file.h"

#define LIBBSD_NETBSD_VIS
#include <bsd/vis.h>
#include <ctype.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <syslog.h>
#include <unistd.h>

#include "control/mount_table.h"
#include "mount/rules/walk.h"
#include "util/error.h"
#include "util/log.h"

#define MAGIC "vmio-state "
#define HEADER MAGIC "1\n"
#define TEMPORARY_SUFFIX ".XXXXXX"
#define TRAILER "end\n"
#define LINE_BYTES (ESCAPED_BYTES + 64)
#define LISTED_AT_ONCE 32

static bool is_header_of_any_version(const char *text)
{
    if (strncmp(text, MAGIC, strlen(MAGIC)) != 0)
        return false;
    const char *version = text + strlen(MAGIC);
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

/* ---- Lines ---- */

void state_write_line(FILE *out, const struct state_line *line)
{
    char encoded[ESCAPED_BYTES];

    if (line->kind == 'r') {
        fprintf(out, "r %" PRIu64 " %" PRIu64 "\n", line->number, line->count);
        return;
    }
    /* In a UTF-8 locale, libbsd garbles the characters that come before an invalid byte. */
    strvis(encoded, line->path, VIS_WHITE | VIS_OCTAL | VIS_NOLOCALE);
    fprintf(out, "%c %" PRIu64 " /%s\n", line->kind, line->number, encoded);
}

/* Returns what follows the number and the byte that must end it, or NULL. */
static char *parse_number(char *text, char ending, uint64_t *number)
{
    char *end;

    *number = strtoull(text, &end, 10);
    return isdigit((unsigned char)*text) && *end == ending && *number < END_OF_PAGES ? end + 1
                                                                                     : NULL;
}

/* The path is decoded into room, which is as large as a line. */
static bool parse_line(char *text, struct state_line *line, char room[LINE_BYTES])
{
    char *newline = strchr(text, '\n');

    *line = (struct state_line){text[0]};
    char *rest = newline && strchr("dfr", text[0]) && text[1] == ' '
                     ? parse_number(text + 2, ' ', &line->number)
                     : NULL;
    if (!rest)
        return false;
    if (line->kind == 'r')
        return parse_number(rest, '\n', &line->count) != NULL;
    *newline = '\0';
    line->path = room;
    int len = *rest == '/' ? strunvis(room, rest + 1) : -1;
    return len >= 0 && len < PATH_MAX && (size_t)len == strlen(room);
}

int state_read(FILE *in, int (*take)(void *context, const struct state_line *line), void *context)
{
    char text[LINE_BYTES];
    char path[LINE_BYTES];
    struct state_line line;
    int error = fgets(text, sizeof text, in) && strcmp(text, HEADER) == 0 ? 0 : -EBADMSG;

    while (!error && fgets(text, sizeof text, in)) {
        if (strcmp(text, TRAILER) == 0)
            return 0;
        error = parse_line(text, &line, path) ? take(context, &line) : -EBADMSG;
    }
    return error ?: -EBADMSG;
}

/* ---- Saving ---- */

struct saver {
    struct mount *mount;
    FILE *out;
    uint64_t *numbers; /* of one file's pages */
    size_t count;
};

static void note_page(struct page *page, void *context)
{
    struct saver *saver = context;

    saver->numbers[saver->count++] = page_number(page);
}

static int ascending(const void *a, const void *b)
{
    return (*(const uint64_t *)a > *(const uint64_t *)b) -
           (*(const uint64_t *)a < *(const uint64_t *)b);
}

static void save_file(void *context, const char *path, const struct stat *st)
{
    struct saver *saver = context;
    const struct device *device = device_find(&saver->mount->engine->files, st->st_dev);
    struct file *file = device ? (struct file *)treap_find(device->records, st->st_ino) : NULL;

    if (!file || !file->page_count ||
        !(saver->numbers = malloc(file->page_count * sizeof *saver->numbers)))
        return;
    saver->count = 0;
    pages_visit(file, ALL_PAGES, note_page, saver);
    qsort(saver->numbers, saver->count, sizeof *saver->numbers, ascending);
    state_write_line(saver->out, &(struct state_line){'f', saver->count, .path = path});
    for (size_t first = 0, end = 1; first < saver->count; first = end++) {
        while (end < saver->count && saver->numbers[end] == saver->numbers[end - 1] + 1)
            end++;
        state_write_line(saver->out, &(struct state_line){'r', saver->numbers[first], end - first});
    }
    free(saver->numbers);
}

static void save_directory(void *context, const char *path, bool has_attributes)
{
    state_write_line(((struct saver *)context)->out,
                     &(struct state_line){'d', has_attributes, .path = path});
}

/* Closes fd. */
static int write_state(struct mount *mount, int fd)
{
    struct saver saver = {mount, fdopen(fd, "w")};

    if (!saver.out) {
        close(fd);
        return -ENOMEM;
    }
    fputs(HEADER, saver.out);
    tree_describe(mount->tree, &(struct tree_describer){&saver, save_directory, save_file});
    bool failed =
        fputs(TRAILER, saver.out) < 0 || fflush(saver.out) || ferror(saver.out) || fsync(fd);
    return fclose(saver.out) || failed ? -(errno ?: EIO) : 0;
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

/* ---- Restoring ---- */

struct restorer {
    struct mount *mount;
    struct vmio_file *handle; /* of the last file, if that is still there */
    unsigned missing;
};

static void list_directory(struct node *node, bool wants_attributes)
{
    struct listed listed[LISTED_AT_ONCE];

    for (int count = tree_list(node, LISTING_START, wants_attributes, listed, LISTED_AT_ONCE);
         count > 0;)
        count =
            tree_list(node, listed[count - 1].position, wants_attributes, listed, LISTED_AT_ONCE);
}

static void close_last_file(struct restorer *restorer)
{
    if (restorer->handle)
        handle_close(restorer->handle, false);
    restorer->handle = NULL;
}

static void restore_path(struct restorer *restorer, const struct state_line *line)
{
    struct node *node;

    close_last_file(restorer);
    if (tree_resolve(restorer->mount->tree, line->path, &node)) {
        restorer->missing++;
        return;
    }
    if (line->kind == 'd')
        list_directory(node, line->number != 0);
    else if (node->type == S_IFREG && node_open_file(node, O_RDONLY, NO_USER, &restorer->handle))
        restorer->handle = NULL;
    node_release(node);
}

/* Gives -ENOBUFS when the cache is full. */
static int restore_line(void *context, const struct state_line *line)
{
    struct restorer *restorer = context;
    struct page_range run = {line->number, line->number + line->count};

    if (line->kind != 'r')
        restore_path(restorer, line);
    else if (restorer->handle && warm_gently(restorer->handle, run) == -ENOBUFS)
        return -ENOBUFS;
    return 0;
}

/* In a directory such as /tmp, another user may have been first, and would choose what is loaded.
 */
static FILE *open_own_file(const struct mount *mount, const char *path)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    struct stat st;
    FILE *in = NULL;

    if (fd >= 0 && fstat(fd, &st) == 0 && st.st_uid != mount->owner && st.st_uid != 0)
        log_line(LOG_WARNING, "the state file %s is another user's, so the cache starts cold",
                 path);
    else if ((fd < 0 || !(in = fdopen(fd, "r"))) && errno != ENOENT)
        log_line(LOG_WARNING, "cannot read the state file %s: %s", path, strerror(errno));
    if (fd >= 0 && !in)
        close(fd);
    return in;
}

void state_restore(struct mount *mount, const char *path)
{
    struct restorer restorer = {mount};
    FILE *in = open_own_file(mount, path);

    if (!in)
        return;
    int error = state_read(in, restore_line, &restorer);
    close_last_file(&restorer);
    fclose(in);
    if (error == -EBADMSG)
        log_line(LOG_WARNING,
                 "the state file %s is damaged or of another version, so the cache starts colder",
                 path);
    else if (restorer.missing)
        log_line(LOG_WARNING, "%u paths of the state file %s are gone", restorer.missing, path);
}
