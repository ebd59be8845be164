#pragma once

#include <stdbool.h>

/* Whether fd is on a FUSE mount of this type, such as "fuse.rclone". It does not ask the server. */
bool is_on_fuse_type(int fd, const char *type);
