/* The control socket. Each connection has a thread, so that a sync stalls no other. */
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "mount/commands/commands.h"
#include "util/error.h"

#define ACCEPT_RETRY_MS 100

static int listener = -1;

static int send_status(int socket, int error)
{
    char number[16];

    snprintf(number, sizeof number, "%d", -error);
    return SEND(socket, number, error ? last_error() : "");
}

static void *serve_connection(void *argument)
{
    struct connection *connection = argument;

    for (int error = 0; !error;) {
        error = message_receive(connection->socket, &connection->request);
        if (!error)
            error = send_status(connection->socket, dispatch_command(connection));
        else if (error == -EBADMSG)
            error = send_status(
                connection->socket,
                fail(error,
                     "a request must be at most %d bytes, in at most %d words that each end in NUL",
                     MESSAGE_MAX_BYTES, MESSAGE_MAX_WORDS));
    }
    close(connection->socket);
    free(connection);
    return NULL;
}

/* The first message says whether we will listen. Once unmounted, our device number is another's. */
static int welcome(struct mount *mount, int socket)
{
    if (!peer_is_trusted(socket, mount->owner))
        return fail(-EPERM, "only the mount's owner and root may control it");
    if (workers_have_ended())
        return fail(-ENODEV, "the mount has ended");

    struct connection *connection = malloc(sizeof *connection);
    if (!connection)
        return fail(-ENOMEM, "the daemon is out of memory");
    connection->mount = mount;
    connection->socket = socket;
    int error = send_status(socket, 0)
                    ?: start_detached_thread("vmio-control", serve_connection, connection);
    if (error) {
        free(connection);
        return fail_errno(error, "the daemon cannot start a thread");
    }
    return 0;
}

static void *listen_for_commands(void *argument)
{
    for (;;) {
        int socket = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
        int error = socket < 0 ? poll(NULL, 0, ACCEPT_RETRY_MS) : welcome(argument, socket);
        if (socket >= 0 && error) {
            send_status(socket, error);
            close(socket);
        }
    }
    return NULL;
}

int commands_start(struct mount *mount)
{
    struct sockaddr_un address;
    char name[sizeof address.sun_path];
    uint64_t secret = 0;

    int error = (int)errno_result(getrandom(&secret, sizeof secret, GRND_INSECURE) < 0 ? -1 : 0);
    snprintf(name, sizeof name, SOCKET_PREFIX_FORMAT "%016" PRIx64, major(mount->device),
             minor(mount->device), secret);
    socklen_t len = abstract_address(&address, name);
    listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (!error && (listener < 0 || bind(listener, (struct sockaddr *)&address, len) ||
                   listen(listener, SOMAXCONN)))
        error = -errno;
    if (!error)
        error = start_detached_thread("vmio-control", listen_for_commands, mount);
    return error ? fail_errno(error, "cannot open the control socket") : 0;
}
