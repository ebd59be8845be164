/* The command's end of the control socket. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <syslog.h>
#include <unistd.h>

#include "cli/cli.h"
#include "io/system.h"
#include "util/error.h"
#include "util/path.h"

#define LISTENING " 00010000 " /* in /proc/net/unix, where each connection has the name too */
#define CROWDED_PATIENCE_NS NS_PER_S
#define CROWDED_PAUSE_US 5000
#define FOREVER ((struct timeval){0})
#define JOIN_PATIENCE ((struct timeval){2})

int client_read_answer(struct client *client, answer_reader *reader, void *context)
{
    struct message message;
    int error;

    while ((error = message_receive(client->socket, &message)) == 0 &&
           strcmp(message.words[0], MORE_FOLLOWS) == 0)
        if (reader)
            reader(context, message.words + 1);
    if (error || message.count < 2)
        return fail_errno(error ?: -EBADMSG, "lost the daemon of %s", client->mount.point);
    error = -(int)strtol(message.words[0], NULL, 10);
    return error ? fail(error, "%s", message.words[1]) : 0;
}

int client_ask(struct client *client, answer_reader *reader, void *context,
               const char *const *words)
{
    int error = message_send(client->socket, words);

    if (error == -E2BIG)
        return fail(error, "the request is longer than %d bytes", MESSAGE_MAX_BYTES);
    if (error)
        return fail_errno(error, "cannot reach the daemon of %s", client->mount.point);
    return client_read_answer(client, reader, context);
}

void client_close(struct client *client)
{
    close(client->socket);
}

/* Gives -ENOTCONN for a socket that is not the mount's, whatever its name says, and -EAGAIN for one
 * whose queue is full. */
static int try_socket(struct client *client, const char *name, struct timeval patience)
{
    struct sockaddr_un address;
    socklen_t len = abstract_address(&address, name);
    int error = -ENOTCONN;

    /* Not blocking, since anyone may have a socket of such a name with a full queue. */
    client->socket = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (client->socket < 0)
        return fail_errno(-errno, "cannot make a socket");
    if (connect(client->socket, (struct sockaddr *)&address, len))
        error = errno == EAGAIN ? -EAGAIN : -ENOTCONN;
    else if (peer_is_trusted(client->socket, client->mount.owner) &&
             fcntl(client->socket, F_SETFL, 0) == 0 &&
             setsockopt(client->socket, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience) == 0)
        error = client_read_answer(client, NULL, NULL);
    if (error)
        client_close(client);
    return error == -ENODEV || error == -ECONNRESET ? -ENOTCONN : error;
}

static int try_sockets(struct client *client)
{
    char prefix[64];
    char line[512];
    int error = -ENOTCONN;
    bool is_crowded = false;
    FILE *sockets = fopen("/proc/net/unix", "re");

    if (!sockets)
        return fail_errno(-errno, "cannot read /proc/net/unix");
    snprintf(prefix, sizeof prefix, " @" SOCKET_PREFIX_FORMAT, major(client->mount.device),
             minor(client->mount.device));
    while ((error == -ENOTCONN || error == -EAGAIN) && fgets(line, sizeof line, sockets)) {
        line[strcspn(line, "\n")] = '\0';
        const char *name = strstr(line, prefix);
        if (name && strstr(line, LISTENING))
            error = try_socket(client, name + strlen(" @"), FOREVER);
        is_crowded |= error == -EAGAIN;
    }
    fclose(sockets);
    return error == -ENOTCONN && is_crowded ? -EAGAIN : error;
}

/* Any user can fill the queue of a daemon that lives. */
static int connect_to_daemon(struct client *client)
{
    uint64_t deadline_ns = linux_system.monotonic_ns() + CROWDED_PATIENCE_NS;
    int error;

    while ((error = try_sockets(client)) == -EAGAIN && linux_system.monotonic_ns() < deadline_ns)
        usleep(CROWDED_PAUSE_US);
    if (error == -EAGAIN)
        return fail(error, "the control socket of %s takes no more connections; try again",
                    client->mount.point);
    if (error == -ENOTCONN)
        return fail(error,
                    "the daemon of %s has died, or is in another network namespace; clear the "
                    "mount with: vmio umount %s",
                    client->mount.point, client->mount.point);
    return error;
}

static int open_client(struct client *client, const char *path, bool must_be_mountpoint)
{
    char canonical[PATH_MAX];
    int error = canonical_path(path, canonical) ?: find_mount(canonical, &client->mount);
    if (error)
        return error;

    const char *inside = path_within(canonical, client->mount.point);
    if (!client->mount.is_vmio || (must_be_mountpoint && *inside))
        return fail(-EINVAL, "%s is not %s", path,
                    must_be_mountpoint ? "a vmio mount point" : "in a vmio mount");
    snprintf(client->path, sizeof client->path, "%s/%s", client->mount.root, inside);
    return connect_to_daemon(client);
}

int client_open_mount(struct client *client, const char *mountpoint)
{
    return open_client(client, mountpoint, true);
}

int client_open_path(struct client *client, const char *path)
{
    return open_client(client, path, false);
}

int client_open_job(struct client *client, const char *name, bool is_impatient)
{
    char socket_name[JOB_SOCKET_BYTES];
    int error = check_job_name(name);
    if (error)
        return error;

    client->mount = (struct mount_entry){.owner = geteuid()};
    snprintf(client->mount.point, sizeof client->mount.point, "@%s", name);
    job_socket_name(geteuid(), name, socket_name);
    error = try_socket(client, socket_name, is_impatient ? JOIN_PATIENCE : FOREVER);
    if (error == -ENOTCONN)
        return fail(error, "no job of yours has the name @%s", name);
    return error == -EAGAIN ? fail(error, "the governor of @%s does not answer", name) : error;
}

/* A mount point may have such a name too. */
int client_open_daemon(struct client *client, const char *operand)
{
    int error = client_open_mount(client, operand);

    if (*operand == '@' && (error == -ENOENT || error == -EINVAL))
        return client_open_job(client, operand + 1, false);
    return error;
}

static void print_failure(void *context, const char *const *words)
{
    if (words[2])
        log_line(LOG_ERR, "%s: %s (%s unwritten)", words[0], words[1], words[2]);
}

void client_report_failures(struct client *client, bool with_waiting)
{
    ASK(client, print_failure, NULL, with_waiting ? "unwritten" : "failures");
}
