/*
 * The state of the mount's daemon, and its lock.
 *
 * "The lock" in this folder is the mount's, and never the cache's. Under it, the engine may be
 * called only for what waits neither for the source nor for memory.
 */
#pragma once

#define FUSE_USE_VERSION 312
#include <fuse_lowlevel.h>

#include "engine/engine.h"
#include "io/pool.h"
#include "io/sleep.h"
#include "util/list.h"

/* (c) constant once the mount serves; (l) lock; (a) atomic */
struct mount {
    struct system system;             /* (c) its threads start with the daemon's own ids */
    struct vmio_cache *engine;        /* (c) */
    struct files *files;              /* (c) */
    struct vmio_tree *tree;           /* (c) */
    struct inode *root;               /* (c) */
    struct fuse_session *session;     /* (c) */
    int channel;                      /* (c) a descriptor of the session */
    dev_t device;                     /* (c) */
    const char *source;               /* (c) */
    const char *mountpoint;           /* (c) */
    uid_t owner;                      /* (c) */
    enum coherence coherence;         /* (c) */
    bool checks_opens, shows_xattrs;  /* (c) */
    bool admits_others;               /* (c) allow_other */
    bool skips_opens;                 /* (c) the kernel sends none: see open_file/implicit.c */
    bool has_front, is_read_only;     /* (c) */
    bool is_synchronous;              /* (c) "-o sync" */
    bool syncs_directories;           /* (c) that, or "-o dirsync" */
    bool has_birth_times;             /* (c) */
    bool can_reconnect;               /* (c) the source's path does not lead into the mount */
    bool acts_for_others;             /* (c) root, with allow_other */
    uint64_t ram_bytes;               /* (c) */
    _Atomic bool has_writeback_cache; /* (a) the kernel's write-back cache is on */
    bool can_pass_through;            /* (c) */
    _Atomic bool has_fastmaps;        /* (a) or has had */
    _Atomic bool can_expire;          /* (a) the kernel can expire a name without dropping it */

    pthread_mutex_t lock;
    struct sleep_queues sleep_queues; /* (l) */
    struct list inodes, opens;        /* (l) */
    struct list quiescences, appends; /* (l) */
    uint64_t inode_count;             /* (l) */
    uint64_t prune_at_count;          /* (l) */
    uint64_t drop_tickets;            /* (l) ever */
    uint64_t ttl_ns, next_poll_ns;    /* (l) */
    unsigned notifications;           /* (l) being sent, and perhaps waiting in the kernel */
    bool is_silent;                   /* (l) */

    struct pool helpers; /* they wait for the source, which the housekeeper must not */
};

static inline struct mount *mount_of(fuse_req_t request)
{
    return fuse_req_userdata(request);
}

/* Even under xattr=off, other users are checked against the ACLs. */
static inline bool mount_reads_xattrs(const struct mount *mount)
{
    return mount->shows_xattrs || mount->admits_others;
}

static inline void mount_lock(struct mount *mount)
{
    pthread_mutex_lock(&mount->lock);
}

static inline void mount_unlock(struct mount *mount)
{
    pthread_mutex_unlock(&mount->lock);
}

static inline uint64_t monotonic_ns(void)
{
    return linux_system.monotonic_ns();
}

/* Takes its settings from the engine, once that has opened the source. */
void mount_read_options(struct mount *mount);

/* Puts into force what has been changed with engine_set. Not while serving a request. */
void mount_follow_options(struct mount *mount);

/* These are called with the lock. The first two drop it meanwhile: see io/sleep.h. */
void mount_sleep(struct mount *mount, const void *channel);
void mount_sleep_until(struct mount *mount, const void *channel, uint64_t deadline_ns);
void mount_wake(struct mount *mount, const void *channel);

/*
 * A sleep lock may be kept across sleeps and I/O. It goes to those who wait for it in the order of
 * their coming. Under the lock; zeros are a free one.
 */
struct turns {
    uint16_t next, current;
};

void mount_sleep_lock(struct mount *mount, struct turns *turns);
void mount_sleep_unlock(struct mount *mount, struct turns *turns);

/* Waits for whoever has the sleep lock now, but not for those in line. */
void mount_await_owner(struct mount *mount, const struct turns *turns);
