#include "mount/state.h"

#define LIBBSD_NETBSD_VIS
#include <bsd/vis.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <syslog.h>
#include <unistd.h>

#include "core/error.h"
#include "mount/log.h"
#include "mount/table.h"
#include "mount/walk.h"

#define HEADER "vmio-state 1\n"
#define TRAILER "end\n"
#define LINE_BYTES (ESCAPED_BYTES + 64)
#define LISTED_AT_ONCE 32

int state_check(const char *path, const char *mountpoint)
{
    char directory[PATH_MAX];
    struct stat st;

    if (!*path)
        return 0;
    if (path_within(path, mountpoint))
        return fail(-EINVAL, "the state file %s must lie outside the mount", path);
    if (lstat(path, &st) == 0 && !S_ISREG(st.st_mode))
        return fail(-EINVAL, "the state file %s is not a regular file", path);
    snprintf(directory, sizeof directory, "%s", path);
    return access(dirname(directory), W_OK | X_OK)
               ? fail_errno(-errno, "cannot keep the state file %s", path)
               : 0;
}

/* ---- Saving ---- */

struct saver {
    struct mount *mount;
    FILE *out;
    uint64_t *numbers; /* of one file's pages */
    size_t count;
};

static void put_line(FILE *out, char kind, uint64_t number, const char *path)
{
    char encoded[ESCAPED_BYTES];

    strvis(encoded, path, VIS_WHITE | VIS_OCTAL);
    fprintf(out, "%c %" PRIu64 " /%s\n", kind, number, encoded);
}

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
    put_line(saver->out, 'f', saver->count, path);
    for (size_t first = 0, end = 1; first < saver->count; first = end++) {
        while (end < saver->count && saver->numbers[end] == saver->numbers[end - 1] + 1)
            end++;
        fprintf(saver->out, "r %" PRIu64 " %zu\n", saver->numbers[first], end - first);
    }
    free(saver->numbers);
}

static void save_directory(void *context, const char *path, bool has_attributes)
{
    put_line(((struct saver *)context)->out, 'd', has_attributes, path);
}

void state_save(struct mount *mount, const char *path)
{
    char temporary[PATH_MAX + 8];

    snprintf(temporary, sizeof temporary, "%s.XXXXXX", path);
    int fd = mkostemp(temporary, O_CLOEXEC);
    struct saver saver = {mount, fd < 0 ? NULL : fdopen(fd, "w")};
    bool failed = !saver.out;

    if (saver.out) {
        fputs(HEADER, saver.out);
        tree_describe(mount->tree, &(struct tree_describer){&saver, save_directory, save_file});
        failed =
            fputs(TRAILER, saver.out) < 0 || fflush(saver.out) || ferror(saver.out) || fsync(fd);
        failed = fclose(saver.out) || failed || rename(temporary, path);
    }
    if (failed) {
        log_line(LOG_WARNING, "cannot save the state file %s: %s", path, strerror(errno));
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

static int restore_path(struct restorer *restorer, char kind, uint64_t number, const char *encoded)
{
    char path[LINE_BYTES];
    struct node *node;

    close_last_file(restorer);
    if (*encoded != '/' || strunvis(path, encoded) < 0)
        return -EBADMSG;
    if (tree_resolve(restorer->mount->tree, path, &node)) {
        restorer->missing++;
        return 0;
    }
    if (kind == 'd')
        list_directory(node, number != 0);
    else if (node->type == S_IFREG && node_open_file(node, O_RDONLY, NO_USER, &restorer->handle))
        restorer->handle = NULL;
    node_release(node);
    return 0;
}

/* Gives -EBADMSG for a damaged line, and -ENOBUFS when the cache is full. */
static int restore_line(struct restorer *restorer, char *line)
{
    char *rest;

    if (!strchr(line, '\n') || line[0] == '\n' || line[1] != ' ')
        return -EBADMSG;
    line[strcspn(line, "\n")] = '\0';
    uint64_t number = strtoull(line + 2, &rest, 10);
    if (*rest++ != ' ' || number >= END_OF_PAGES)
        return -EBADMSG;
    if (line[0] == 'd' || line[0] == 'f')
        return restore_path(restorer, line[0], number, rest);

    uint64_t count = strtoull(rest, &rest, 10);
    if (line[0] != 'r' || *rest || count >= END_OF_PAGES)
        return -EBADMSG;
    bool is_full =
        restorer->handle &&
        warm_gently(restorer->handle, (struct page_range){number, number + count}) == -ENOBUFS;
    return is_full ? -ENOBUFS : 0;
}

void state_restore(struct mount *mount, const char *path)
{
    struct restorer restorer = {mount};
    char line[LINE_BYTES];
    FILE *in = fopen(path, "re");

    if (!in) {
        if (errno != ENOENT)
            log_line(LOG_WARNING, "cannot read the state file %s: %s", path, strerror(errno));
        return;
    }
    int error = fgets(line, sizeof line, in) && strcmp(line, HEADER) == 0 ? 0 : -EBADMSG;
    while (!error && !(error = fgets(line, sizeof line, in) ? 0 : -EBADMSG) &&
           strcmp(line, TRAILER) != 0)
        error = restore_line(&restorer, line);
    close_last_file(&restorer);
    fclose(in);
    if (error == -EBADMSG)
        log_line(LOG_WARNING,
                 "the state file %s is damaged or of another version, so the cache starts colder",
                 path);
    else if (restorer.missing)
        log_line(LOG_WARNING, "%u paths of the state file %s are gone", restorer.missing, path);
}
