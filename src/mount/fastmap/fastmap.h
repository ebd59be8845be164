/*
 * Files that live in shared memory, which the kernel reads, writes and maps by FUSE passthrough.
 * We hear of none of that, so a commit finds what has changed by a hash of each page.
 */
#pragma once

#include "mount/open_file/open_file.h"

/* Whether this process and kernel can do it; fails with the reason. */
int fastmap_check(struct mount *mount);

/*
 * Called before a file's open is answered. Returns the kernel's id for its memory, or 0 for an
 * ordinary file. A file can become a fastmap only while nobody has it open.
 */
int fastmap_open(struct mount *mount, struct open_file *file, bool truncates);

/* For a file of the daemon's own: gives it the inode's fastmap, if there is one. */
void fastmap_join(struct open_file *file);

/* Returns whether the inode is one. */
bool fastmap_size(struct mount *mount, const struct inode *inode, uint64_t *size);

/* handle_discard, after which a fastmap has the source's bytes again too. */
int fastmap_discard(struct mount *mount, struct inode *inode, struct vmio_file *handle);

/* Whether the kernel may be writing to it without a word to us. */
bool fastmap_has_writer(struct mount *mount, const struct inode *inode);

/* Called with the lock: lays the size of the shared memory over the source's. */
void fastmap_overlay(const struct inode *inode, struct node_attributes *attrs);

/* Commits the file of this name, if it is one: a rename must not publish old contents. */
int fastmap_commit_name(struct mount *mount, struct node *directory, const char *name);

int fastmap_commit_all(struct mount *mount);

/* Ends those that nobody has open, and whose rule or name has gone. */
void fastmap_review(struct mount *mount);
