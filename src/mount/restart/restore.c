/* Loading what the state file lists. */
#include <fcntl.h>
#include <string.h>
#include <syslog.h>
#include <unistd.h>

#include "mount/restart/state_file.h"
#include "mount/rules/apply.h"
#include "util/log.h"

#define LISTED_AT_ONCE 32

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
    else if (node_type(node) == S_IFREG &&
             node_open_for_reading(node, 0, NO_USER, &restorer->handle))
        restorer->handle = NULL;
    if (restorer->handle && (settings_for_node(node).flags & RULE_TIER_NEVER))
        handle_leave_tier(restorer->handle);
    node_release(node);
}

/* Gives -ENOBUFS when the cache is full. */
static int restore_line(void *context, const struct state_line *line)
{
    struct restorer *restorer = context;
    struct page_range run = {line->number, line->number + line->count};
    struct warming warming = {restorer->mount, .is_gentle = true};

    if (line->kind != 'r')
        restore_path(restorer, line);
    else if (restorer->handle && warm_range(&warming, restorer->handle, run) == -ENOBUFS)
        return -ENOBUFS;
    return 0;
}

/* In a directory such as /tmp, another user may have been first, to choose what is loaded. */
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
