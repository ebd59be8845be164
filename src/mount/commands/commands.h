/* What the daemon does for the command. protocol.h has the framing. */
#pragma once

#include "control/server.h"
#include "mount/fuse/fuse.h"

/* ---- server.c ---- */

int commands_start(struct mount *mount);

/* ---- dispatch.c ---- */

int dispatch_command(struct connection *connection);

/* ---- per_file.c ---- */

/* resident, pin, unpin, warm and evict. */
int act_per_file(struct connection *connection);

/* ---- activity.c ---- */

/* Serves one of the kernel's requests, and takes note of it. */
void activity_serve(struct mount *mount, const struct request *request);

int activity_send(struct connection *connection);
int activity_send_curve(struct connection *connection);
