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

#include <stdio.h>

#include "util/base.h"

#define STATE_MAGIC "vmio-state "
#define STATE_HEADER STATE_MAGIC "1\n"
#define STATE_TRAILER "end\n"

struct state_line {
    char kind;
    uint64_t number;
    uint64_t count;   /* of an 'r' */
    const char *path; /* of the others, without its leading slash */
};

void state_write_line(FILE *out, const struct state_line *line);

/* Reads a whole file, and stops at an error of take's. Gives -EBADMSG where it is damaged. */
int state_read(FILE *in, int (*take)(void *context, const struct state_line *line), void *context);

/* ---- save.c ---- */

struct mount;

/* Fails if the file could not be saved later, or is something else that saving would destroy. */
int state_check(const char *path, const char *mountpoint);

void state_save(struct mount *mount, const char *path); /* only warns */

/* ---- restore.c ---- */

void state_restore(struct mount *mount, const char *path); /* only warns */
