/*
 * Holding a file's writers still. No notification can do that, but the kernel does it for an fsync:
 * it takes the inode's lock, sends us the dirty pages, and keeps the lock until we answer. So the
 * daemon opens the file through its own mount, and acts while it serves its own fsync.
 */
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "mount/fuse/fuse.h"
#include "mount/kernel_cache/kernel_cache.h"

/* A rename may overtake us. And the kernel reports a refused page once; the engine remembers. */
#define TRIES 3
#define END_PATIENCE_NS NS_PER_S

/* Under the mount's lock. */
struct quiescence {
    struct list link;
    pid_t thread, server; /* the one that calls fsync, and the one that serves it */
    _Atomic int fd;
    const struct front_range *range;
    bool is_dropping;
};

/* ---- The daemon as a caller ---- */

static bool is_in_mount(const struct mount *mount, int fd, uint64_t number)
{
    struct statx st;

    return statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_INO, &st) == 0 &&
           makedev(st.stx_dev_major, st.stx_dev_minor) == mount->device && st.stx_ino == number;
}

/* The path may lead anywhere by now, so nothing is really opened until it is known. */
static int open_through_mount(struct mount *mount, const struct node *node)
{
    struct open_how how = {.flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_NO_SYMLINKS};
    char path[2 * PATH_MAX];
    int len = snprintf(path, PATH_MAX, "%s/", mount->mountpoint);

    int error = node_path(node, path + len, PATH_MAX);
    mount_lock(mount);
    uint64_t number = inode_of(node)->shown_number;
    mount_unlock(mount);
    int found = error ? -1 : (int)syscall(SYS_openat2, AT_FDCWD, path, &how, sizeof how);
    if (found < 0)
        return -1;

    int fd = -1;
    if (is_in_mount(mount, found, number) &&
        (fd = open(fd_path(found, path), O_RDONLY | O_NONBLOCK | O_CLOEXEC)) < 0)
        fd = open(path, O_WRONLY | O_NONBLOCK | O_CLOEXEC);
    close(found);
    return fd;
}

static bool sync_through_mount(struct mount *mount, const struct node *node, struct quiescence *own)
{
    bool is_synced = false;

    for (int tries = 0; !is_synced && tries < TRIES; tries++) {
        int fd = open_through_mount(mount, node);
        if (fd < 0)
            continue;
        own->fd = fd;
        is_synced = fsync(fd) == 0;
        close(fd);
    }
    return is_synced;
}

bool quiesce(struct mount *mount, struct inode *inode, const struct front_range *to_drop)
{
    struct quiescence own = {.thread = gettid(), .range = to_drop};
    bool succeeded = false;

    list_init(&own.link);
    list_move_back(&mount->quiescences, &own.link);
    mount_unlock(mount);
    if (notification_begin(mount)) {
        succeeded = sync_through_mount(mount, node_of(inode), &own);
        notification_end(mount);
    }
    mount_lock(mount);
    while (own.is_dropping) /* the connection was ended under us */
        mount_sleep(mount, &own);
    list_remove(&own.link);
    mount_wake(mount, &mount->quiescences);
    return succeeded;
}

void quiesce_await_end(struct mount *mount)
{
    uint64_t deadline_ns = monotonic_ns() + END_PATIENCE_NS;

    mount_lock(mount);
    while (!list_is_empty(&mount->quiescences) && monotonic_ns() < deadline_ns)
        mount_sleep_until(mount, &mount->quiescences, deadline_ns);
    mount_unlock(mount);
}

/* ---- And as the server ---- */

bool quiesce_has_caller(const struct mount *mount, pid_t thread)
{
    list_for_each (struct quiescence, own, &mount->quiescences, link)
        if (own->thread == thread)
            return true;
    return false;
}

bool quiesce_has_server(const struct mount *mount, pid_t thread)
{
    list_for_each (struct quiescence, own, &mount->quiescences, link)
        if (own->is_dropping && own->server == thread)
            return true;
    return false;
}

static struct quiescence *quiescence_of(fuse_req_t request)
{
    list_for_each (struct quiescence, own, &mount_of(request)->quiescences, link)
        if (own->thread == fuse_req_ctx(request)->pid)
            return own;
    return NULL;
}

bool quiesce_serve_open(fuse_req_t request)
{
    struct mount *mount = mount_of(request);

    mount_lock(mount);
    bool is_own = quiescence_of(request) != NULL;
    mount_unlock(mount);
    /* Direct, since the kernel lets no file pass through while a cached open of it exists. */
    if (is_own)
        fuse_reply_open(request,
                        &(struct fuse_file_info){.direct_io = 1, .keep_cache = 1, .noflush = 1});
    return is_own;
}

void quiesce_serve_fsync(fuse_req_t request)
{
    struct mount *mount = mount_of(request);

    mount_lock(mount);
    struct quiescence *own = quiescence_of(request);
    if (own && own->range) {
        own->is_dropping = true;
        own->server = gettid();
        mount_unlock(mount);
        if (own->range->len == 0) /* now is the time for the kernel to learn of a new size */
            statx(own->fd, "", AT_EMPTY_PATH | AT_STATX_FORCE_SYNC, STATX_SIZE, &(struct statx){0});
        notify_drop_pages(mount, own->range);
        mount_lock(mount);
        own->is_dropping = false;
        mount_wake(mount, own);
    }
    mount_unlock(mount);
    reply_status(request, 0);
}
