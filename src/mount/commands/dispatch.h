/* What the daemon does for the command. protocol.h has the framing. */
#pragma once

#include "control/protocol.h"
#include "mount/mount.h"

struct connection {
    struct mount *mount;
    int socket;
    struct message request;
};

/* Sends the "+" messages, and returns the errno for the last one, with its words in last_error. */
int dispatch_command(struct connection *connection);

/* resident, pin, unpin, warm and evict. */
int act_per_file(struct connection *connection);
