/*
 * Warm restart. The file is a list of what was resident, and no more than a hint. Version 1 is
 * lines of text, with paths from the root encoded by strvis(3):
 *
 *     vmio-state 1
 *     d ATTRIBUTES /PATH     a listed directory; ATTRIBUTES is 1 if those were cached too
 *     f PAGES /PATH          a file, with the pages that it had
 *     r FIRST COUNT          a run of the last file's pages
 *     end
 */
#pragma once

#include "mount/mount.h"

/* Fails if the file could not be saved later, or is something else that saving would destroy. */
int state_check(const char *path, const char *mountpoint);

/* These two only warn. */
void state_save(struct mount *mount, const char *path);
void state_restore(struct mount *mount, const char *path);
