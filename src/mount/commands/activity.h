/* What the mount is being asked, for "vmio top" and "vmio stat --curve". */
#pragma once

#include "mount/commands/dispatch.h"

/* Serves one request, and takes note of it. */
void activity_serve(struct mount *mount, const struct fuse_buf *request);

/* Verbs. */
int activity_send(struct conversation *conversation);
int activity_send_curve(struct conversation *conversation);
