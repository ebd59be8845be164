/* Inside the mount's daemon. It holds no caching logic: it maps the kernel's requests to the
 * engine. */
#pragma once

#define FUSE_USE_VERSION 312
#include <fuse_lowlevel.h>

#include "engine/engine.h"

#define WALKER_SLOTS 16
#define NO_ASKER (-1)

/* Like UNKNOWN_STAMP, but the next answer will be the kernel's only one. */
#define DROPPED_STAMP 4

#define MAX_WRITE_BYTES MIB

/* Newer than libfuse 3.14, which is given them as CREATE and GETATTR. */
#define OPCODE_TMPFILE 51 /* Linux 6.1 */
#define OPCODE_STATX 52   /* Linux 6.6 */

/* Which version of a file some pages are of. Either of the two identifies it: see struct file. */
struct contents {
    uint64_t stamp;
    uint32_t data_generation;
};

/* A node as the kernel knows it, by its address. Under the cache's lock. */
struct inode {
    struct node node;
    uint64_t lookups;         /* the kernel's count; one reference stands for them all */
    struct list use_link;     /* while the kernel knows it, least recently used first */
    struct open_file *opens;  /* each has a hold on the node */
    uint64_t attribute_stamp; /* of the attributes that the kernel has */
    struct contents front;    /* of its pages; zeros until it has opened the file */
    uint64_t shown_number;    /* the inode number that the kernel has */
    uint64_t least_size;      /* that the kernel may take the file to have */
    uint64_t told_size;       /* that we last gave it, or that it has written */
    struct fastmap *fastmap;
    struct direct_write *direct_writes; /* that the kernel's pages may lack */
    struct pending_drop *pending_drop;
    uint32_t dropped_ticket;        /* of the last drop of all its pages that succeeded */
    _Atomic uint32_t changes_heard; /* read without the lock */
    uid_t uid;                      /* with gid and mode, the rights that the kernel has */
    gid_t gid;
    pid_t mode_asker; /* who has asked for the attributes since mode_is_news was set */
    uint16_t mode;
    bool mode_is_news;     /* see inode_announce_mode */
    bool blocks_writers;   /* a sleep lock: no open for writing completes meanwhile */
    bool writing;          /* a sleep lock: see direct_write.c */
    bool has_pages;        /* the kernel may have, if only for a mapping */
    bool size_is_withheld; /* it has ignored told_size: see front_admit_size */
    bool shows_no_blocks;
    bool is_syncing;          /* for a caller, so the kernel keeps its writers out */
    bool kernel_has_children; /* a listing gave it their attributes, and it has forgotten none */
};

/* Where an open file's data lives: in the engine, or in a fastmap. */
struct data_operations {
    ssize_t (*read)(struct open_file *file, void *buf, size_t len, uint64_t offset);
    /* If it appends, *offset receives where the bytes went. */
    ssize_t (*write)(struct open_file *file, const struct iovec *bytes, uint64_t *offset,
                     bool appends);
    int (*sync)(struct open_file *file, struct page_range range, bool data_only);
    int (*flush)(struct open_file *file); /* at each close */
    int (*truncate)(struct open_file *file, uint64_t size);
    int (*allocate)(struct open_file *file, int mode, uint64_t offset, uint64_t len);
    off_t (*seek)(struct open_file *file, uint64_t offset, int whence);
};

extern const struct data_operations engine_operations;

/* (c) constant once its open is answered; the rest is under the cache's lock */
struct open_file {
    struct mount *mount;                      /* (c) */
    struct inode *inode;                      /* (c) */
    struct vmio_file *handle;                 /* (c) */
    const struct data_operations *operations; /* (c) */
    int sync_flags;                           /* (c) O_SYNC, O_DSYNC or 0 */
    bool writes_on_close;                     /* (c) */
    bool is_direct;         /* (c) its reads and writes go round the kernel's pages */
    struct open_file *next; /* of the inode */
    struct list link;       /* of the mount */
    _Atomic unsigned rule_flags;
    _Atomic bool is_ordinary; /* known not to pass through */
    unsigned refs;
    struct job poll_job;
    bool needs_second_look; /* though it is watched */
    bool wants_poll;
    bool is_polled;                                 /* just now */
    uint64_t stream_start, stream_end, dropped_end; /* of its sequential reads, in bytes */
};

/* Some of the kernel's pages. A length of 0 means all. */
struct front_range {
    struct inode *inode;
    off_t offset, len;
};

/* (c) constant once the mount serves; (l) the cache's lock; (a) atomic */
struct mount {
    struct vmio_cache *engine;        /* (c) */
    struct cache *cache;              /* (c) */
    struct vmio_tree *tree;           /* (c) */
    struct inode *root;               /* (c) */
    struct fuse_session *session;     /* (c) */
    int channel;                      /* (c) a descriptor of the session */
    dev_t device;                     /* (c) */
    const char *source;               /* (c) */
    const char *mountpoint;           /* (c) */
    uid_t owner;                      /* (c) */
    enum coherence coherence;         /* (c) */
    uint64_t ttl_ns;                  /* (c) */
    bool has_front, is_read_only;     /* (c) */
    bool is_synchronous;              /* (c) "-o sync" */
    bool syncs_directories;           /* (c) that, or "-o dirsync" */
    bool always_writes_on_close;      /* (c) */
    bool has_birth_times;             /* (c) */
    bool can_reconnect;               /* (c) the source's path does not lead into the mount */
    bool acts_for_others;             /* (c) root, with allow_other */
    uint64_t ram_bytes;               /* (c) */
    _Atomic bool has_writeback_cache; /* (a) the kernel's write-back cache is on */
    bool can_pass_through;            /* (c) */
    _Atomic bool has_fastmaps;        /* (a) or has had */
    _Atomic bool can_expire;          /* (a) the kernel can expire a name without dropping it */

    struct list inodes, opens; /* (l) */
    struct list quiescences;   /* (l) */
    uint64_t inode_count;      /* (l) */
    uint64_t prune_at_count;   /* (l) */
    struct walker {
        pid_t pid;
        unsigned file_lookups;
    } walkers[WALKER_SLOTS]; /* (l) */

    struct pool helpers; /* they wait for the source, which the notifier must not */
    pthread_cond_t notifier_work;
    uint64_t drop_tickets;   /* (l) ever */
    uint64_t next_poll_ns;   /* (l) */
    uint64_t next_chores_ns; /* (l) */
    struct shortage {
        uint64_t last_ns;     /* when the budget last asked for inodes */
        uint64_t progress_ns; /* when that began, or one was last forgotten */
        bool wants_pruning;
    } shortage;             /* (l) */
    unsigned notifications; /* (l) being sent, and perhaps waiting in the kernel */
    bool is_silent;         /* (l) */
};

static inline struct mount *mount_of(fuse_req_t request)
{
    return fuse_req_userdata(request);
}

static inline struct inode *inode_at(const struct mount *mount, fuse_ino_t number)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): the kernel hands our address back */
    return number == FUSE_ROOT_ID ? mount->root : (struct inode *)(uintptr_t)number;
}

static inline struct node *node_at(fuse_req_t request, fuse_ino_t number)
{
    return &inode_at(mount_of(request), number)->node;
}

static inline fuse_ino_t number_of(const struct mount *mount, const struct node *node)
{
    return node == &mount->root->node ? FUSE_ROOT_ID : (uintptr_t)node;
}

static inline struct open_file *open_file_of(const struct fuse_file_info *info)
{
    return (struct open_file *)(uintptr_t)info->fh; /* NOLINT(performance-no-int-to-ptr) */
}

/* Answers with a negative errno, or else with success. The request may be tried again instead. */
void reply_status(fuse_req_t request, long result);

/* Each adds its handlers to the table. */
void add_name_operations(struct fuse_lowlevel_ops *operations);
void add_attribute_operations(struct fuse_lowlevel_ops *operations);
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

/* ---- inodes.c ---- */

/* Looks a name up and counts that as the kernel's. On -ENOENT, entry is a negative one. */
int inode_look_up(fuse_req_t request, struct node *parent, const char *name, bool may_wait,
                  struct fuse_entry_param *entry);
void inode_forget(struct mount *mount, struct inode *inode, uint64_t lookups);

/* The same for a node that has been found, and whose reference is taken over. */
void inode_enter(struct mount *mount, pid_t asker, struct inode *inode,
                 struct node_attributes *attrs, struct fuse_entry_param *entry);

/* Makes an answer fit for the kernel, and returns how many seconds it may keep it. */
double inode_prepare_reply(struct mount *mount, pid_t asker, struct inode *inode,
                           struct node_attributes *attrs);

/*
 * For a change of mode that no reply carries. The kernel has to ask, and checks rights by the old
 * mode if a notification overtakes our answer. So until it has shown that it has the new one, it
 * may keep no attributes, and needs no notification of them.
 */
void inode_announce_mode(struct mount *mount, struct inode *inode);

/* The kernel is about to keep something that only a notification would take from it. */
void inode_resume_notifications(struct mount *mount, struct inode *inode);

/*
 * The kernel has checked another user's rights against attributes that may be old. Gives -ESTALE if
 * the source's differ, on which the kernel looks the file up again and checks anew.
 */
int inode_confirm_rights(fuse_req_t request, struct inode *inode);

/* The most inodes that the kernel should know. Called with the lock. */
uint64_t inode_limit(const struct mount *mount);

/* ---- opens.c ---- */

/* For a change by name, which the kernel makes without a file of its own. */
int open_file_for_change(fuse_req_t request, struct inode *inode, struct open_file **file);

/* Opens a file with unwritten data for reading, without a word to the source. */
int open_file_offline(struct mount *mount, struct inode *inode, struct open_file **file);

void open_file_put(struct open_file *file);

/* Makes a change durable if the file or the mount asks for that. */
int open_file_sync_change(struct open_file *file, struct page_range range);

/* Calls visit, without the lock, on each open file that is wanted. */
void for_each_open_file(struct mount *mount, bool (*is_wanted)(const struct open_file *),
                        void (*visit)(struct open_file *));

/* ---- front.c: these five are called with the lock ---- */

bool front_has_writer(const struct inode *inode, const struct open_file *apart_from);
bool front_may_be_dirty(const struct inode *inode);
bool front_is_current(const struct open_file *file);
void front_invalidate(struct inode *inode);
void front_drop_later(struct mount *mount, struct front_range range);

/* These four may wait for reads and write-back, and for a while for the file's writers. */
void front_drop(struct mount *mount, struct inode *inode);
bool front_prepare_open(const struct open_file *file,
                        bool truncates); /* whether it is fit for use */
void front_admit_size(struct mount *mount, pid_t asker, struct inode *inode, uint64_t size);
void front_renew(const struct open_file *file); /* if it is not current */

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

/* ---- estale_retry.c ---- */

/* The caller has been given ESTALE. */
void estale_expect_retry(struct mount *mount, pid_t caller);

/* After a lookup. Gives -ESTALE if the name has passed on already, and should be looked up anew. */
int estale_keep_open(fuse_req_t request, struct node *node);

/* node_open_file, which falls back on what the caller's lookup has held. */
int estale_open(fuse_req_t request, struct node *node, int flags, struct vmio_file **handle);

/* Returns whether any are left. */
bool estale_expire(struct mount *mount);

/* ---- growth.c ---- */

/* The kernel will take the file to be at least so long, by a request of its own. */
void growth_note(struct mount *mount, struct inode *inode, uint64_t size);

/* For a file that is being opened, and whose front copy is outdated. Called with the lock; sleeps.
 */
void growth_announce(const struct open_file *file);

/* ---- caller.c ---- */

/* Called before any thread starts. */
int prepare_to_act_for_others(void);

/* A new thread would inherit the ids of the caller that this one is acting for. */
int start_thread_as_self(pthread_t *thread, const char *name, void *(*run)(void *), void *argument);

/* What this thread creates between these two gets the caller's owner, group and umask. */
void become_caller(fuse_req_t request);
void become_self(const struct mount *mount);

/* Between these the thread has all the caller's ids, for a server that does not trust root. */
void impersonate_caller(fuse_req_t request);
void end_impersonation(const struct mount *mount);

/* Whose quota pays for the caller's writes. */
uid_t paying_user(fuse_req_t request);

bool caller_is_in_group(fuse_req_t request, gid_t group);

/* Takes setuid and setgid off a file that the caller is changing, as the kernel would. */
void drop_setid_bits(fuse_req_t request, struct inode *inode);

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

/* ---- notifier.c ---- */

int notifier_start(struct mount *mount);

/* Checks the file for changes in the source. Returns whether its front copy is outdated. */
bool open_file_revalidate(struct open_file *file);

/* Has a helper do that, and renew the copy. */
void open_file_poll_soon(struct open_file *file);

/* Called with the lock, when there may be inodes to prune or open files to poll. */
void notifier_wake(struct mount *mount);

/* ---- chores.c ---- */

/* Both are called with the lock. The first has the chores done in a second or less. */
void chores_plan(struct mount *mount);
void chores_begin(struct mount *mount);

/* ---- prune.c ---- */

/* Lets the budget ask for inodes back. */
void prune_on_demand(struct mount *mount);

/* While this is set, the thread's calls fail at once where they would wait for inodes. */
extern __thread bool is_impatient;

/* Called by the notifier with the lock, which it drops. */
void prune_inodes(struct mount *mount);

/* ---- session.c ---- */

/* fuse_options are libfuse's. */
int session_mount(struct mount *mount, const char *fuse_options);
void session_unmount(struct mount *mount);

/* Reads the next request into room for REQUEST_BYTES. Gives an error once the mount has ended. */
#define REQUEST_BYTES (MAX_WRITE_BYTES + 4 * KIB)
int session_receive(const struct mount *mount, struct fuse_buf *request);

/* Answers a request behind libfuse's back. */
int session_reply(const struct mount *mount, uint64_t unique, int error, const void *bytes,
                  size_t len);

/* What the kernel called the request that this thread is serving. */
uint32_t session_opcode(void);

/* Has this thread's next reply, which is to an open, pass the file through; 0 for none. */
void session_pass_through(int backing_id);

/* ---- guard.c ---- */

/* Starts a process that ends the session when the daemon dies. */
int guard_start(const struct mount *mount);

/* ---- workers.c ---- */

/* When the session ends, the process gets SIGUSR1. */
int workers_start(struct mount *mount);

bool workers_have_ended(void);
bool workers_are_serving(void); /* neither ended nor halted */

/* Starts the thread that could not be started before. Returns whether it is still lacking. */
bool workers_replenish(struct mount *mount);

/* Waits a moment for the requests that the kernel has queued to be served. */
void workers_drain(struct mount *mount);

/* Lets the requests in progress finish, and serves no more. */
void workers_halt(void);

/* ---- control.c ---- */

int control_start(struct mount *mount);

/* Writes and syncs everything, the kernel's dirty pages included. */
int mount_sync(struct mount *mount);

/* ---- force.c ---- */

/* mount_sync, which gives -ETIMEDOUT when the source makes no progress. */
int mount_sync_or_give_up(struct mount *mount);

/* From now on, the process exits when the source makes no progress. It hangs up on socket first. */
int exit_when_stalled(struct mount *mount, int socket);

/* A failure_report for the log. */
void log_failure(void *context, const char *path, int error, uint64_t unwritten_bytes);
