/* The handlers of the kernel's requests, in a file for each group. */
#pragma once

#include "mount/fuse/fuse.h"
#include "mount/kernel_cache/kernel_cache.h"

/* Each adds its handlers to the table. */
void add_name_operations(struct fuse_lowlevel_ops *operations);
void add_attribute_operations(struct fuse_lowlevel_ops *operations);
void add_xattr_operations(struct fuse_lowlevel_ops *operations);
void add_directory_operations(struct fuse_lowlevel_ops *operations);
void add_open_operations(struct fuse_lowlevel_ops *operations);
void add_data_operations(struct fuse_lowlevel_ops *operations);

/* ---- attributes.c ---- */

/* The kernel's fuse_statx_out, which older headers lack. */
struct statx_reply {
    uint64_t valid_seconds;
    uint32_t valid_ns, flags;
    uint64_t spare[2];
    struct statx statx;
};

struct statx_reply statx_reply_of(const struct node_attributes *attrs, double valid_seconds);

/* ---- directories.c ---- */

/* A process that looks at files will get attributes with its listings. */
void note_file_lookup(pid_t pid);

/* ---- xattrs.c ---- */

/* The kernel takes a file's capabilities off before a write, but not before a direct one. */
int drop_capability(const struct mount *mount, struct inode *inode);

/* ---- estale.c ---- */

/* The caller has been given ESTALE. */
void estale_expect_retry(pid_t caller, bool is_open);

/* After a lookup. Gives -ESTALE if the name has passed on already, and should be looked up anew. */
int estale_keep_open(fuse_req_t request, struct node *node);

/* node_open_file, which falls back on what the caller's lookup has kept open. */
int estale_open(fuse_req_t request, struct node *node, int flags, struct vmio_file **handle);

/* Returns whether any are left. */
bool estale_expire(void);

/* ---- io.c ---- */

/* Answers a read, if its bytes are cached, without libfuse and its lock. Returns whether it has. */
bool serve_read_hit(struct mount *mount, const struct request *request);

/* ---- offline.c ---- */

/* Called with the lock, while the request is unanswered. */
bool offline_can_answer(struct mount *mount, const struct request *request);

/* The request's inode must have a reference. */
void offline_answer(struct mount *mount, const struct request *request);
