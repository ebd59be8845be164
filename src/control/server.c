#include "control/server.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "util/error.h"

#define ACCEPT_RETRY_MS 100

static int send_status(int socket, int error)
{
    char number[16];

    snprintf(number, sizeof number, "%d", -error);
    return SEND(socket, number, error ? last_error() : "");
}

int server_dispatch(struct connection *connection, const struct request_handler *handlers,
                    size_t count)
{
    const struct message *request = &connection->request;

    for (size_t i = 0; i < count; i++)
        if (strcmp(request->words[0], handlers[i].name) == 0 &&
            (handlers[i].arguments == PAIRS ? request->count > 1 && request->count % 2
                                            : request->count == 1 + handlers[i].arguments))
            return handlers[i].perform(connection);
    return fail(-EINVAL, "the daemon does not know this request; it may be of another version");
}

static void *serve_connection(void *argument)
{
    struct connection *connection = argument;

    for (int error = 0; !error;) {
        error = message_receive(connection->socket, &connection->request);
        if (!error)
            error = send_status(connection->socket, connection->server->dispatch(connection));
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

/* The first message says whether we will listen. */
static int welcome(const struct server *server, int socket)
{
    struct connection *connection = malloc(sizeof *connection);
    if (!connection)
        return fail(-ENOMEM, "the daemon is out of memory");

    connection->daemon = server->daemon;
    connection->server = server;
    connection->socket = socket;
    int error = server->admit(connection);
    if (!error &&
        (error = send_status(socket, 0)
                     ?: server->start_thread("vmio-control", serve_connection, connection)))
        fail_errno(error, "the daemon cannot start a thread");
    if (error)
        free(connection);
    return error;
}

static void *accept_connections(void *argument)
{
    const struct server *server = argument;

    for (;;) {
        int socket = accept4(server->listener, NULL, NULL, SOCK_CLOEXEC);
        int error = socket < 0 ? poll(NULL, 0, ACCEPT_RETRY_MS) : welcome(server, socket);
        if (socket >= 0 && error) {
            send_status(socket, error);
            close(socket);
        }
    }
    return NULL;
}

int server_listen(const char *name)
{
    struct sockaddr_un address;
    socklen_t len = abstract_address(&address, name);
    int listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);

    if (listener >= 0 && bind(listener, (struct sockaddr *)&address, len) == 0 &&
        listen(listener, SOMAXCONN) == 0)
        return listener;
    int error = fail_errno(-errno, "cannot open the control socket");
    if (listener >= 0)
        close(listener);
    return error;
}

int server_start(struct server *server)
{
    int error = server->start_thread("vmio-control", accept_connections, server);

    return error ? fail_errno(error, "cannot start a thread for the control socket") : 0;
}
