/* Which files --data and --map name. Paths here are absolute. */
#pragma once

#include "util/base.h"

/* Copies them out of the environment, which a program may overwrite. */
bool selection_init(void);

bool selection_has_data(void);
bool selection_has_globs(void);

/*
 * Joins a directory and a name without asking the kernel. Returns the length, or 0 if that takes
 * more room, or if the name has "..", whose meaning depends on symbolic links.
 */
size_t join_path(const char *directory, const char *name, char *path, size_t size);

/*
 * If a path lies within --data, gives it that tree's canonical spelling, and returns its length.
 * Otherwise it returns 0.
 */
size_t select_data(char *path, size_t len, size_t size);

bool matches_glob(const char *path);
