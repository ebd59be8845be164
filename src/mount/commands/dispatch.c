
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "mount/commands/commands.h"
#include "mount/daemon/daemon.h"
#include "mount/fastmap/fastmap.h"
#include "mount/kernel_cache/kernel_cache.h"
#include "mount/rules/apply.h"
#include "util/error.h"
#include "util/units.h"

#define PAIRS (-1) /* as a count of arguments */

/* Sends: the name, the value as text, and the value as a number unless it is a choice. */
static int send_value(const struct connection *connection, enum name_id id)
{
    char text[PATH_MAX];
    struct vmio_cache *engine = connection->mount->engine;
    bool is_number = names[id].unit <= UNIT_MS;

    return engine_get_text(engine, id, text, sizeof text)
               ?: SEND(connection->socket, MORE_FOLLOWS, names[id].text, text,
                       is_number ? DECIMAL(engine_get(engine, id)) : "");
}

static int get_all(struct connection *connection)
{
    int error = 0;

    for (int id = 0; id < NAME_COUNT && !error; id++)
        error = send_value(connection, (enum name_id)id);
    return error;
}

static int get(struct connection *connection)
{
    int id = name_find(connection->request.words[1]);

    return id < 0 ? id : send_value(connection, (enum name_id)id);
}

/* Takes pairs of a name and a value, and puts all of them in force or none. */
static int set(struct connection *connection)
{
    const char *const *words = connection->request.words + 1;
    struct mount *mount = connection->mount;
    struct setting settings[MESSAGE_MAX_WORDS / 2] = {0};
    const char *config = NULL;
    struct rules *rules = NULL;
    size_t count = 0;

    for (; words[0] && words[1]; words += 2) {
        int id = name_find(words[0]);
        if (id < 0)
            return id;
        settings[count++] = (struct setting){(enum name_id)id, words[1]};
        if (id == OPTION_CONFIG)
            config = words[1];
    }
    int error = config ? read_rules(mount, config, &rules) : 0;
    if (error || (error = engine_set(mount->engine, settings, count))) {
        rules_put(rules);
        return error;
    }
    mount_follow_options(mount);
    if (config)
        install_rules(mount, rules);
    for (size_t i = 0; i < count && !error; i++)
        error = send_value(connection, settings[i].id);
    return error;
}

static void send_failure(void *context, const char *path, int error, uint64_t unwritten_bytes)
{
    const struct connection *connection = context;
    char size[UNIT_TEXT_BYTES];

    SEND(connection->socket, MORE_FOLLOWS, path, strerrordesc_np(-error) ?: "unknown error",
         format_rough_size(unwritten_bytes, size));
}

static int list_failures(struct connection *connection)
{
    int count = files_report_failures(connection->mount->files, send_failure, connection);

    return count < 0 ? count : 0;
}

static int list_unwritten(struct connection *connection)
{
    int count = files_report_unwritten(connection->mount->files, send_failure, connection);

    return count < 0 ? count : 0;
}

static int sync_all(struct connection *connection)
{
    return mount_sync(connection->mount);
}

static int sync_or_give_up(struct connection *connection)
{
    return mount_sync_or_give_up(connection->mount);
}

static int quit(struct connection *connection)
{
    int error = exit_when_stalled(connection->mount, connection->socket);

    kill(getpid(), SIGUSR2);
    return error;
}

static int discard_node(struct mount *mount, struct node *node)
{
    struct vmio_file *handle;

    if (node_type(node) != S_IFREG)
        return S_ISDIR(node_type(node)) ? -EISDIR : -EINVAL;
    /* For reading, since a failed file may be read-only by now. */
    int error =
        node_open_cached(node, &handle) ? node_open_file(node, O_RDONLY, NO_USER, &handle) : 0;
    if (error)
        return error;
    front_drop(mount, inode_of(node)); /* first too, since that hands us the kernel's dirty pages */
    error = fastmap_discard(mount, inode_of(node), handle);
    handle_close(handle, false);
    node_invalidate(node);
    front_drop(mount, inode_of(node));
    return error;
}

static int discard(struct connection *connection)
{
    const char *path = connection->request.words[1];
    struct node *node = node_find_unwritten(tree_root(connection->mount->tree), path);
    int error = node ? 0 : tree_resolve(connection->mount->tree, path, &node);

    if (!error) {
        error = discard_node(connection->mount, node);
        node_release(node);
    }
    return error ? fail_errno(error, "cannot discard") : 0;
}

int dispatch_command(struct connection *connection)
{
    static const struct {
        const char *name;
        int arguments;
        int (*perform)(struct connection *);
    } commands[] = {
        {"get-all", 0, get_all},
        {"get", 1, get},
        {"set", PAIRS, set},
        {"failures", 0, list_failures},
        {"unwritten", 0, list_unwritten},
        {"sync", 0, sync_all},
        {"sync-or-give-up", 0, sync_or_give_up},
        {"quit", 0, quit},
        {"activity", 0, activity_send},
        {"curve", 0, activity_send_curve},
        {"resident", 1, act_per_file},
        {"pin", 1, act_per_file},
        {"unpin", 1, act_per_file},
        {"warm", 1, warm_path},
        {"warm-list", 0, warm_list},
        {"evict", 1, act_per_file},
        {"refresh", 1, refresh_path},
        {"discard", 1, discard},
    };
    const struct message *request = &connection->request;

    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (strcmp(request->words[0], commands[i].name) == 0 &&
            (commands[i].arguments == PAIRS ? request->count > 1 && request->count % 2
                                            : request->count == 1 + commands[i].arguments))
            return commands[i].perform(connection);
    return fail(-EINVAL, "the daemon does not know this request; it may be of another version");
}
