/* What the mount is being asked, for "vmio top" and "vmio stat --curve". */
#pragma once

#include "mount/commands/dispatch.h"

/* Serves one request, and takes note of it. */
void activity_serve(struct mount *mount, const struct fuse_buf *request);

/* Commands. */
int activity_send(struct connection *connection);
int activity_send_curve(struct connection *connection);
