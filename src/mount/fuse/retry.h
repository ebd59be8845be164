/* A request that fails for a reason which the daemon can cure is served again, not answered. */
#pragma once

#include "mount/mount.h"

void serve_with_retries(struct mount *mount, const struct fuse_buf *request);
