
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "mount/commands/commands.h"
#include "mount/daemon/daemon.h"
#include "mount/fastmap/fastmap.h"
#include "mount/kernel_cache/kernel_cache.h"
#include "util/error.h"
#include "util/units.h"

static bool may_see(const struct connection *connection, enum name_id id)
{
    return !connection->is_guest || names[id].unit != UNIT_PATH;
}

void send_warning(void *context, const char *text)
{
    const struct connection *connection = context;

    SEND(connection->socket, MORE_FOLLOWS, "warning", text);
}

/* Sends: the name, the value as text, and the value as a number unless it is a choice. */
static int send_value(const struct connection *connection, enum name_id id)
{
    char text[PATH_MAX];
    struct vmio_cache *engine = connection->mount->engine;
    bool is_number = names[id].unit <= UNIT_MS;

    if (!may_see(connection, id))
        return fail(-EPERM, "only the mount's owner and root may see %s", names[id].text);
    return engine_get_text(engine, id, text, sizeof text)
               ?: SEND(connection->socket, MORE_FOLLOWS, names[id].text, text,
                       is_number ? DECIMAL(engine_get(engine, id)) : "");
}

static int get_all(struct connection *connection)
{
    int error = 0;

    estimate_set_counters(connection->mount);
    for (enum name_id id = 0; id < NAME_COUNT && !error; id++)
        error = may_see(connection, id) ? send_value(connection, id) : 0;
    return error;
}

static int get(struct connection *connection)
{
    int id = name_find(connection->request.words[1]);

    estimate_set_counters(connection->mount);
    return id < 0 ? id : send_value(connection, (enum name_id)id);
}

/* Takes pairs of a name and a value, and puts all of them in force or none. */
static int set(struct connection *connection)
{
    const char *const *words = connection->request.words + 1;
    struct setting settings[MAX_SETTINGS_AT_ONCE] = {0};
    size_t count = 0;

    for (; words[0] && words[1]; words += 2) {
        int id = name_find(words[0]);
        if (id < 0)
            return id;
        settings[count++] = (struct setting){(enum name_id)id, words[1]};
    }
    int error = settings_change(connection->mount, settings, count, send_warning, connection);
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
    static const struct request_handler handlers[] = {
        {"get-all", 0, get_all, .is_public = true},
        {"get", 1, get, .is_public = true},
        {"set", PAIRS, set},
        {"failures", 0, list_failures},
        {"unwritten", 0, list_unwritten},
        {"sync", 0, sync_all},
        {"sync-or-give-up", 0, sync_or_give_up},
        {"quit", 0, quit},
        {"activity", 0, activity_send},
        {"wakeups", 1, activity_send_wakeups},
        {"curve", 0, estimate_send_curve, .is_public = true},
        {"rules", 0, explain_sections},
        {"rules-for", 1, explain_path},
        {"resident", 1, act_per_file},
        {"pin", 1, act_per_file},
        {"unpin", 1, act_per_file},
        {"warm", 1, warm_path},
        {"warm-list", 0, warm_list},
        {"evict", 1, act_per_file},
        {"refresh", 1, refresh_path},
        {"discard", 1, discard},
    };

    return server_dispatch(connection, handlers, COUNT_OF(handlers));
}
