/*
 * What the program's descriptors stand for, and what is read through them. For a file that is
 * opened by a path within --data, this takes no system call. It takes no lock either: a race, or a
 * call that we miss, gives the governor a wrong picture and harms nothing.
 */
#pragma once

#include <sys/types.h>

#include "util/base.h"

#define AT_POSITION ((off_t)-1)

/* These three return their fd, result or position, which may be -1. */
int descriptor_opened(int fd, int directory, const char *name, int flags);
ssize_t descriptor_read(int fd, off_t offset, ssize_t result);
off_t descriptor_moved(int fd, off_t position);

/* Its position may now change without our hearing of it. */
void descriptor_share(int fd);
void descriptors_share(void);

/* The program gives advice itself, so we give no more. */
void descriptor_advised(int fd, int advice);

void descriptors_close(unsigned first, unsigned last);
void working_directory_changed(void);

/* The key of a file within --data, or 0. */
uint64_t descriptor_key(int fd);
bool descriptor_was_read(int fd);

/* Returns the length of its absolute path, or 0. */
size_t descriptor_path(int fd, char *path, size_t size);

void descriptors_flush(void);
void descriptors_forget_in_child(void);
