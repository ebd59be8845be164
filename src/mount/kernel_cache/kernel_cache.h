/*
 * Keeping the kernel's cache of the mount true. Its copy of a file's pages lies in front of the
 * engine's, and is called the front copy.
 */
#pragma once

#include "mount/open_file/open_file.h"

/* Some of the kernel's pages. A length of 0 means all. */
struct front_range {
    struct inode *inode;
    off_t offset, len;
};

/* ---- front.c: the first five are called with the lock ---- */

bool front_has_writer(const struct inode *inode, const struct open_file *apart_from);
bool front_may_be_dirty(const struct inode *inode);
bool front_is_current(const struct open_file *file, struct file_version version);
void front_invalidate(struct inode *inode);
void front_drop_later(struct mount *mount, struct front_range range);

struct contents contents_of(struct file_version version);

/* Of the version of which the kernel may have pages, or 0. */
uint64_t front_held_stamp(struct mount *mount, const struct inode *inode);

/* These three may wait for reads and write-back, and for a while for the file's writers. */
void front_drop(struct mount *mount, struct inode *inode);
bool front_prepare_open(const struct open_file *file,
                        bool truncates);        /* whether it is fit for use */
void front_renew(const struct open_file *file); /* if it is not current */

/* So may this, before the kernel is given the attributes. It is called with the lock. */
void front_admit_attributes(struct mount *mount, pid_t asker, struct inode *inode,
                            const struct node_attributes *attrs);

/* While the kernel waits for an fsync, the pages can be dropped at any time. */
void front_begin_fsync(struct mount *mount, struct inode *inode);
void front_end_fsync(struct mount *mount, struct inode *inode); /* before it is answered */

/* Has the kernel send us its dirty pages. Not while serving a request. */
void front_collect_dirty(struct mount *mount);

/* ---- quiesce.c ---- */

/*
 * Collects the file's dirty pages, and then drops to_drop, if any, while no write is under way.
 * Fails if the daemon can open it by no name. Called with the lock, not while serving a request.
 */
bool quiesce(struct mount *mount, struct inode *inode, const struct front_range *to_drop);

/* Waits a while for the daemon to close its own descriptors, which would fail an unmount. */
void quiesce_await_end(struct mount *mount);

/* Whether a thread of the daemon's is in quiesce, or acts while it holds. Called with the lock. */
bool quiesce_has_caller(const struct mount *mount, pid_t thread);
bool quiesce_has_server(const struct mount *mount, pid_t thread);

/* Answers the request if it is quiesce's own. Such an open has no struct open_file. */
bool quiesce_serve_open(fuse_req_t request);
void quiesce_serve_fsync(fuse_req_t request);

/* ---- direct_write.c ---- */

/* A write that has gone round the kernel's pages. */
ssize_t write_direct(struct open_file *file, const struct iovec *bytes, uint64_t *offset,
                     bool appends);

/* The kernel's write-back of some of its pages. It may change the bytes. */
int write_pages_back(struct open_file *file, const struct iovec *bytes, uint64_t offset);

/* ---- append.c: called with the lock ---- */

/* A direct one. On its thread's stack, and in the mount's list. */
struct append {
    const struct open_file *file;
    uint64_t offset; /* as the kernel has it */
    struct list link;
};

/* Waits for its turn. Do not wait for the kernel before its end: later parts fill the queue. */
void append_begin(struct append *own);
void append_end(struct append *own, ssize_t written);

/* ---- growth.c ---- */

/* The kernel will take the file to be at least so long, by a request of its own. */
void growth_note(struct mount *mount, struct inode *inode, uint64_t size);

/* For a file that is being opened, and whose front copy is outdated. Needs the lock; sleeps. */
void growth_announce(const struct open_file *file);

/* ---- unopened.c: for a mount that skips opens ---- */

/* Called with the lock, which it may drop. */
void unopened_admit_attributes(struct mount *mount, struct inode *inode,
                               const struct node_attributes *attrs);

/* Before the kernel is given a part of a listing. */
void unopened_admit_listing(struct mount *mount, struct inode *inode);

/*
 * Before it is given bytes; -ESTALE if they are not of the version that it knows. has_fetched says
 * that some have just been asked of the source.
 */
int unopened_admit_read(const struct open_file *file, bool has_fetched);

void unopened_drop(struct mount *mount, struct inode *inode);

/* ---- changes.c ---- */

struct tree_observer changes_observer(struct mount *mount);

/* For a file that is being opened, and whose attributes in the kernel are outdated. */
void changes_found_at_open(struct mount *mount, const struct open_file *file);

/* ---- notify.c ---- */

/* Safe while serving a request. */
void notify_attributes(struct mount *mount, struct inode *inode);
int notify_store_byte(struct mount *mount, struct inode *inode, uint64_t offset, char byte);

/* These three take locks that the kernel holds during requests. For a file's pages, see front.c. */
void notify_drop_name(struct mount *mount, fuse_ino_t parent, const char *name);
void notify_name(struct mount *mount, struct node *directory, const char *name);
void notify_drop_pages(struct mount *mount, const struct front_range *range);

/* Whether a call that may wait for the workers can still be made. If so, it must be ended. */
bool notification_begin(struct mount *mount);
void notification_end(struct mount *mount);

/*
 * Must come before the workers halt: a notification that waits for an unanswered request cannot be
 * killed, so the process would never exit.
 */
void notify_stop(struct mount *mount);

/* ---- poll.c ---- */

/* Checks the file for changes in the source. Returns whether its front copy is outdated. */
bool open_file_revalidate(struct open_file *file);

/* Has a helper do that, and renew the copy. */
void open_file_poll_soon(struct open_file *file);

/* Polls the open files if that is due, and returns when it next is. */
uint64_t poll_open_files(struct mount *mount);

/* ---- prune.c ---- */

/* While this is set, the thread's calls fail at once where they would wait for inodes. */
extern __thread bool is_impatient;

/* The tree's reclaim_nodes. */
bool prune_on_demand(void *context);

bool prune_is_due(const struct mount *mount); /* called with the lock */
void prune_inodes(struct mount *mount);       /* if that is due */
void prune_note_progress(void);               /* the kernel has forgotten an inode */
