/*
 * After ESTALE the kernel looks a path up once more, and a second ESTALE reaches the program. A
 * file that is being replaced again and again would be gone a second time. So that lookup keeps
 * what it finds open, until the call that follows is over.
 *
 * An open may get a file that has lost its name only if no cached name can have led there: if the
 * open is the repetition of one that we refused, as through /proc/PID/fd, or if the kernel was
 * never allowed to cache that name. It is not while a lookup keeps the file open, since we cannot
 * tell whether that was for an open or for a stat.
 */
#include <fcntl.h>

#include "mount/daemon/daemon.h"
#include "mount/ops/ops.h"

#define SLOTS 64
#define MAX_LOOKUPS 4 /* the kernel asks twice for a name that leads elsewhere */
#define PATIENCE_NS NS_PER_S

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

/* Guarded by mutex, under which only the housekeeper's is taken. */
static struct estale_retry {
    pid_t caller;
    unsigned lookups_left;
    uint64_t until_ns;
    bool is_open;             /* the request that got ESTALE */
    struct node *node;        /* with a reference and kept open, or NULL */
    struct vmio_file *handle; /* of a regular file: a server keeps only what is really open */
} tries[SLOTS];

static _Atomic unsigned try_count;

/* Returns SLOTS if there is none. */
static size_t slot_of(pid_t caller)
{
    size_t slot = 0;

    while (slot < SLOTS && !(tries[slot].until_ns && tries[slot].caller == caller))
        slot++;
    return slot;
}

static struct estale_retry take(size_t slot)
{
    struct estale_retry taken = {0};

    if (slot < SLOTS) {
        taken = tries[slot];
        tries[slot] = (struct estale_retry){0};
        try_count--;
    }
    return taken;
}

static struct estale_retry take_for(pid_t caller)
{
    if (!try_count)
        return (struct estale_retry){0};
    pthread_mutex_lock(&mutex);
    struct estale_retry taken = take(slot_of(caller));
    pthread_mutex_unlock(&mutex);
    return taken;
}

static void let_go(const struct estale_retry *try)
{
    if (!try->node)
        return;
    inode_of(try->node)->retries--;
    node_allow_close(try->node);
    node_release(try->node);
    if (try->handle)
        handle_close(try->handle, false);
}

static void put(const struct estale_retry *try)
{
    size_t slot = 0;

    pthread_mutex_lock(&mutex);
    while (slot < SLOTS && tries[slot].until_ns)
        slot++;
    if (slot < SLOTS) {
        tries[slot] = *try;
        try_count++;
        housekeeping_plan_chores();
    }
    pthread_mutex_unlock(&mutex);
    if (slot == SLOTS)
        let_go(try);
}

void estale_expect_retry(pid_t caller, bool is_open)
{
    struct estale_retry earlier = take_for(caller);

    let_go(&earlier);
    put(&(struct estale_retry){caller, MAX_LOOKUPS, monotonic_ns() + PATIENCE_NS, is_open});
}

static int keep_open(struct estale_retry *try, struct node *node)
{
    int error = node_type(node) == S_IFREG ? node_open_named(node, O_RDONLY, NO_USER, &try->handle)
                                           : -EINVAL;

    if (error)
        try->handle = NULL;
    if (error && error != -ESTALE)
        error = node_keep_path_open(node);
    if (error)
        return error;
    if (try->handle)
        node_keep_open(node, try->handle);
    node_retain(try->node = node);
    inode_of(node)->retries++;
    return 0;
}

int estale_keep_open(fuse_req_t request, struct node *node)
{
    struct estale_retry try =
        S_ISDIR(node_type(node)) ? (struct estale_retry){0} : take_for(fuse_req_ctx(request)->pid);

    let_go(&try);
    if (!try.lookups_left)
        return 0;
    try.node = NULL;
    int error = keep_open(&try, node);
    try.lookups_left -= error != -ESTALE;
    put(&try);
    return error == -ESTALE ? error : 0;
}

int estale_open(fuse_req_t request, struct node *node, int flags, struct vmio_file **handle)
{
    struct estale_retry try = take_for(fuse_req_ctx(request)->pid);
    struct mount *mount = mount_of(request);
    bool needs_name = !try.is_open && inode_of(node)->name_may_be_cached &&
                      (flags != O_RDONLY || mount->checks_opens);
    int error = 0;

    if (needs_name) {
        error = node_open_named(node, flags, paying_user(request), handle);
    } else if (try.node == node && try.handle && flags == O_RDONLY) {
        *handle = try.handle;
        try.handle = NULL;
    } else if (flags == O_RDONLY && try.node != node) {
        error = node_open_for_reading(node, front_held_stamp(mount, inode_of(node)),
                                      paying_user(request), handle);
    } else {
        error = node_open_file(node, flags, paying_user(request), handle);
        if (error == -ESTALE &&
            try.node == node) /* now that it has no name, by the kept descriptor */
            error = node_open_file(node, flags, paying_user(request), handle);
    }
    let_go(&try);
    return error;
}

bool estale_expire(void)
{
    uint64_t now_ns = monotonic_ns();

    for (size_t slot = 0; slot < SLOTS && try_count; slot++) {
        pthread_mutex_lock(&mutex);
        struct estale_retry try =
            take(tries[slot].until_ns && tries[slot].until_ns <= now_ns ? slot : SLOTS);
        pthread_mutex_unlock(&mutex);
        let_go(&try);
    }
    return try_count > 0;
}
