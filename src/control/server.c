#include "control/server.h"

#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "util/error.h"

#define ACCEPT_RETRY_MS 100

/* What guests can take of the daemon's threads, descriptors and time. */
#define MAX_GUESTS 32
#define MAX_GUESTS_OF_USER 8
#define GUEST_PAUSE_MS 20 /* before each answer */

/* Guarded by mutex. */
static struct {
    pthread_mutex_t mutex;
    uid_t users[MAX_GUESTS];
    unsigned count;
} guests = {PTHREAD_MUTEX_INITIALIZER};

static int seat_guest(uid_t user)
{
    unsigned same = 0;

    pthread_mutex_lock(&guests.mutex);
    for (unsigned i = 0; i < guests.count; i++)
        same += guests.users[i] == user;
    bool has_room = guests.count < MAX_GUESTS && same < MAX_GUESTS_OF_USER;
    if (has_room)
        guests.users[guests.count++] = user;
    pthread_mutex_unlock(&guests.mutex);
    return has_room ? 0 : fail(-EUSERS, "too many are reading the counters at once; try again");
}

static void unseat_guest(uid_t user)
{
    unsigned i = 0;

    pthread_mutex_lock(&guests.mutex);
    while (guests.users[i] != user)
        i++;
    guests.users[i] = guests.users[--guests.count];
    pthread_mutex_unlock(&guests.mutex);
}

static void free_connection(struct connection *connection)
{
    if (connection->is_guest)
        unseat_guest(connection->user);
    free(connection);
}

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

    for (size_t i = 0; i < count; i++) {
        bool fits = handlers[i].arguments == PAIRS ? request->count > 1 && request->count % 2
                                                   : request->count == 1 + handlers[i].arguments;
        if (!fits || strcmp(request->words[0], handlers[i].name) != 0)
            continue;
        if (connection->is_guest && !handlers[i].is_public)
            return fail(-EPERM,
                        "only the owner and root may do that; others can read the counters");
        return handlers[i].perform(connection);
    }
    return fail(-EINVAL, "the daemon does not know this request; it may be of another version");
}

int server_send_curve(const struct connection *connection, const struct curve_report *report)
{
    static const char *const kinds[] = {
        [POINT_OTHER] = "", [POINT_NOW] = "now", [POINT_WORKING_SET] = "all"};
    int error = 0;

    for (int i = 0; i < report->point_count && !error; i++) {
        const struct curve_point *point = &report->points[i];
        error =
            SEND(connection->socket, MORE_FOLLOWS, DECIMAL(point->budget_bytes),
                 DECIMAL(point->hit_bytes), DECIMAL(report->repeated_bytes), kinds[point->kind]);
    }
    return error;
}

static void *serve_connection(void *argument)
{
    struct connection *connection = argument;

    for (int error = 0; !error;) {
        error = message_receive(connection->socket, &connection->request);
        if (connection->is_guest && error != -ECONNRESET)
            poll(NULL, 0, GUEST_PAUSE_MS);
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
    free_connection(connection);
    return NULL;
}

/* The first message says whether we will listen. */
static int welcome(const struct server *server, int socket)
{
    struct ucred peer;

    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}))
        return fail_errno(-errno, "the daemon cannot tell who is asking");
    struct connection *connection = malloc(sizeof *connection);
    if (!connection)
        return fail(-ENOMEM, "the daemon is out of memory");

    connection->daemon = server->daemon;
    connection->server = server;
    connection->socket = socket;
    connection->user = peer.uid;
    connection->is_guest = false;
    int error = server->admit(connection);
    if (!error && connection->is_guest)
        error = seat_guest(connection->user);
    if (error) {
        free(connection);
        return error;
    }
    if ((error = send_status(socket, 0)) ||
        (error = server->start_thread("vmio-control", serve_connection, connection))) {
        free_connection(connection);
        return fail_errno(error, "the daemon cannot start a thread");
    }
    return 0;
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
