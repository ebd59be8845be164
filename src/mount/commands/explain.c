/* "vmio rules", and the look for mistakes when rules are loaded. */
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "mount/commands/commands.h"
#include "mount/rules/apply.h"
#include "rules/explain.h"
#include "util/error.h"

#define LISTED_AT_ONCE 16
#define GLANCE_NS (NS_PER_S / 2)
#define GLANCE_MIN_NAMES 32 /* however busy the machine is */
#define GLANCE_MAX_NAMES 10000

/* Unlike walk_tree, it asks nothing about the files themselves. */
struct name_walk {
    struct survey *survey;
    uint64_t deadline_ns, max_names, names;
    int socket; /* the walk ends if it is hung up; or -1 */
    bool is_cut_short;
    char path[PATH_MAX];
};

static bool may_go_on(struct name_walk *walk)
{
    struct pollfd hangup = {walk->socket, POLLRDHUP};
    bool is_late = walk->names >= GLANCE_MIN_NAMES && monotonic_ns() > walk->deadline_ns;

    if (is_late || walk->names >= walk->max_names || poll(&hangup, 1, 0) > 0) {
        walk->is_cut_short = true;
        return false;
    }
    return true;
}

static void walk_names(struct name_walk *walk, struct node *directory);

static void note_name(struct name_walk *walk, struct node *directory, const struct listed *listed)
{
    size_t len = strlen(walk->path);
    size_t room = sizeof walk->path - len;
    bool is_directory = S_ISDIR(listed->st.st_mode);
    struct node_attributes attrs;
    struct node *child;

    walk->names++;
    if (!is_directory && !S_ISREG(listed->st.st_mode))
        return;
    if ((size_t)snprintf(walk->path + len, room, "%s%s", len ? "/" : "", listed->name) < room) {
        survey_note(walk->survey, walk->path, is_directory);
        if (is_directory && survey_wants(walk->survey, walk->path) && may_go_on(walk) &&
            tree_lookup(directory, listed->name, &attrs, &child) == 0) {
            walk_names(walk, child);
            node_release(child);
        }
    }
    walk->path[len] = '\0';
}

static void walk_names(struct name_walk *walk, struct node *directory)
{
    struct listed *listed = malloc(LISTED_AT_ONCE * sizeof *listed);
    int count = listed ? 1 : -ENOMEM;

    for (uint64_t position = LISTING_START;
         count > 0 && survey_wants(walk->survey, walk->path) && may_go_on(walk);) {
        count = tree_list(directory, position, false, listed, LISTED_AT_ONCE);
        for (int i = 0; i < count; i++) {
            position = listed[i].position;
            note_name(walk, directory, &listed[i]);
        }
    }
    walk->is_cut_short |= count < 0 && count != -ENOENT && count != -ESTALE && count != -EACCES;
    free(listed);
}

static void walk_source(struct mount *mount, struct name_walk *walk)
{
    survey_note(walk->survey, "", true);
    walk_names(walk, tree_root(mount->tree));
}

void glance_at_rules(struct mount *mount, const struct rules *rules, warning_sink *warn,
                     void *context)
{
    struct name_walk walk = {rules ? survey_create(rules, false) : NULL, monotonic_ns() + GLANCE_NS,
                             GLANCE_MAX_NAMES, .socket = -1};

    if (!walk.survey)
        return;
    walk_source(mount, &walk);
    survey_report_warnings(walk.survey, !walk.is_cut_short, warn, context);
    survey_destroy(walk.survey);
}

static int get_rules(struct rules **rules)
{
    *rules = settings_get_rules();
    return *rules ? 0 : fail(-ENOENT, "the mount has no rules; the option config names their file");
}

static int send_count(void *context, const char *section, int line, uint64_t files)
{
    const struct connection *connection = context;

    return SEND(connection->socket, MORE_FOLLOWS, "section", section, DECIMAL((uint64_t)line),
                DECIMAL(files));
}

int explain_sections(struct connection *connection)
{
    struct rules *rules;
    int error = get_rules(&rules);
    if (error)
        return error;

    struct name_walk walk = {survey_create(rules, true), NEVER, UINT64_MAX,
                             .socket = connection->socket};
    if (walk.survey) {
        walk_source(connection->mount, &walk);
        error = survey_report_counts(walk.survey, send_count, connection);
        survey_report_warnings(walk.survey, !walk.is_cut_short, send_warning, connection);
        survey_destroy(walk.survey);
    }
    rules_put(rules);
    if (!walk.survey)
        return fail(-ENOMEM, "the daemon is out of memory");
    return walk.is_cut_short ? fail(-EIO, "a part of the source could not be listed") : error;
}

static int send_setting(void *context, const struct explained_setting *setting)
{
    const struct connection *connection = context;

    return SEND(connection->socket, MORE_FOLLOWS, setting->name, setting->value, setting->section,
                DECIMAL((uint64_t)setting->line), DECIMAL((uint64_t)setting->overriding_line));
}

int explain_path(struct connection *connection)
{
    const char *path = connection->request.words[1];
    struct rules *rules;
    int error = get_rules(&rules);

    if (!error)
        error = rules_explain(rules, path + strspn(path, "/"), send_setting, connection);
    rules_put(rules);
    return error;
}
