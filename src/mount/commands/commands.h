/* What the daemon does for the command. protocol.h has the framing. */
#pragma once

#include "control/protocol.h"
#include "mount/fuse/fuse.h"

struct connection {
    struct mount *mount;
    int socket;
    struct message request;
};

/* ---- server.c ---- */

int commands_start(struct mount *mount);

/* ---- dispatch.c ---- */

/* Sends the "+" messages, and returns the errno for the last one, with its words in last_error. */
int dispatch_command(struct connection *connection);

/* ---- per_file.c ---- */

/* resident, pin, unpin and evict. */
int act_per_file(struct connection *connection);

int refresh_path(struct connection *connection);

/* ---- warm_files.c ---- */

int warm_path(struct connection *connection);
int warm_list(struct connection *connection);

/* ---- activity.c ---- */

/* Serves one of the kernel's requests, and takes note of it. */
void activity_serve(struct mount *mount, const struct request *request);

int activity_send(struct connection *connection);
int activity_send_curve(struct connection *connection);
