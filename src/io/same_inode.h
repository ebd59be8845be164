/* Whether the kernel has one inode behind two descriptors, whatever their inode numbers say. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/*
 * Differs between any two files that are open, and is 0 where the file system has no file handles.
 * On FUSE it lasts only while the kernel remembers the file.
 */
uint64_t file_handle_hash(int fd);

/* False also if the kernel will not tell. The descriptors may be O_PATH. */
bool is_same_inode(int fd, int other);
