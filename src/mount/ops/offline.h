/*
 * Answers from memory alone, while the source is stopped or dead. They keep open files usable, and
 * let unwritten data be copied out. The kernel may keep none of them.
 */
#pragma once

#include <linux/fuse.h>

#include "mount/mount.h"

/* Called with the lock, while the request is unanswered. */
bool offline_can_answer(struct mount *mount, const struct fuse_in_header *header);

/* opcode is the kernel's own. The request's inode must have a reference. */
void offline_answer(struct mount *mount, const struct fuse_in_header *header, uint32_t opcode);
