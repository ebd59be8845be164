#pragma once

/* What follows directory in a path that lies within it, without a leading slash; or NULL. */
const char *path_within(const char *path, const char *directory);
