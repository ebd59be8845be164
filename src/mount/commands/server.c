/* The mount's control socket: its name, and who may use it. */
#include <inttypes.h>
#include <stdio.h>
#include <sys/random.h>
#include <sys/sysmacros.h>

#include "mount/commands/commands.h"
#include "util/error.h"

static int check_access(const struct connection *connection)
{
    if (connection->is_guest && !engine_get(connection->mount->engine, OPTION_STAT_PUBLIC))
        return fail(-EPERM, "only the mount's owner and root may control it; with the option "
                            "stat.public, others can read its counters");
    return 0;
}

/* Once unmounted, our device number is another's. */
static int admit(struct connection *connection)
{
    connection->is_guest = !peer_is_trusted(connection->socket, connection->mount->owner);
    return workers_have_ended() ? fail(-ENODEV, "the mount has ended") : check_access(connection);
}

/* stat.public may have been turned off since. */
static int dispatch(struct connection *connection)
{
    return check_access(connection) ?: dispatch_command(connection);
}

int commands_start(struct mount *mount)
{
    static struct server server = {
        .start_thread = start_detached_thread, .admit = admit, .dispatch = dispatch};
    char name[64];
    uint64_t secret;

    if (getrandom(&secret, sizeof secret, GRND_INSECURE) < 0)
        return fail_errno(-errno, "cannot name the control socket");
    snprintf(name, sizeof name, SOCKET_PREFIX_FORMAT "%016" PRIx64, major(mount->device),
             minor(mount->device), secret);
    server.daemon = mount;
    server.listener = server_listen(name);
    return server.listener < 0 ? server.listener : server_start(&server);
}
