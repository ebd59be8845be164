/*
 * After ESTALE the kernel looks a path up once more, and a second ESTALE reaches the program. A
 * file that is being replaced again and again would be gone a second time. So that lookup holds
 * what it finds, until the call that follows is over.
 */
#include <fcntl.h>

#include "mount/mount.h"

#define SLOTS 64
#define MAX_LOOKUPS 4 /* the kernel asks twice for a name that leads elsewhere */
#define PATIENCE_NS NS_PER_S

/* Under the cache's lock. */
static struct estale_retry {
    pid_t caller;
    unsigned lookups_left;
    uint64_t until_ns;
    struct node *node;        /* with a reference and a hold, or NULL */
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

static struct estale_retry take_for(struct mount *mount, pid_t caller)
{
    if (!try_count)
        return (struct estale_retry){0};
    cache_lock(mount->cache);
    struct estale_retry taken = take(slot_of(caller));
    cache_unlock(mount->cache);
    return taken;
}

static void let_go(struct mount *mount, const struct estale_retry *try)
{
    if (!try->node)
        return;
    cache_lock(mount->cache);
    node_allow_close(try->node);
    node_put(try->node);
    cache_unlock(mount->cache);
    if (try->handle)
        handle_close(try->handle, false);
}

static void put(struct mount *mount, const struct estale_retry *try)
{
    size_t slot = 0;

    cache_lock(mount->cache);
    while (slot < SLOTS && tries[slot].until_ns)
        slot++;
    if (slot < SLOTS) {
        tries[slot] = *try;
        try_count++;
        chores_plan(mount);
    }
    cache_unlock(mount->cache);
    if (slot == SLOTS)
        let_go(mount, try);
}

void estale_expect_retry(struct mount *mount, pid_t caller)
{
    struct estale_retry earlier = take_for(mount, caller);

    let_go(mount, &earlier);
    put(mount, &(struct estale_retry){caller, MAX_LOOKUPS,
                                      mount->cache->system->monotonic_ns() + PATIENCE_NS});
}

static int hold(fuse_req_t request, struct estale_retry *try, struct node *node)
{
    struct cache *cache = mount_of(request)->cache;
    int error =
        node->type == S_IFREG ? node_open_file(node, O_RDONLY, NO_USER, &try->handle) : -EINVAL;

    if (error)
        try->handle = NULL;
    if (error && error != -ESTALE)
        error = node_keep_path_open(node);
    if (error)
        return error;
    cache_lock(cache);
    if (try->handle)
        node_keep_open(node, try->handle->backing);
    node_get(try->node = node);
    cache_unlock(cache);
    return 0;
}

int estale_keep_open(fuse_req_t request, struct node *node)
{
    struct mount *mount = mount_of(request);
    struct estale_retry try =
        node->directory ? (struct estale_retry){0} : take_for(mount, fuse_req_ctx(request)->pid);
    int error = 0;

    if (try.node != node || !try.lookups_left) {
        let_go(mount, &try);
        try.node = NULL;
        try.handle = NULL;
    }
    if (!try.lookups_left)
        return 0;
    if (!try.node)
        error = hold(request, &try, node);
    try.lookups_left -= error != -ESTALE;
    put(mount, &try);
    return error == -ESTALE ? error : 0;
}

int estale_open(fuse_req_t request, struct node *node, int flags, struct vmio_file **handle)
{
    struct estale_retry try = take_for(mount_of(request), fuse_req_ctx(request)->pid);
    int error = 0;

    if (try.node == node && try.handle && flags == O_RDONLY) {
        *handle = try.handle;
        try.handle = NULL;
    } else {
        error = node_open_file(node, flags, paying_user(request), handle);
        if (error == -ESTALE && try.node == node) /* now that it has no name, by the hold */
            error = node_open_file(node, flags, paying_user(request), handle);
    }
    let_go(mount_of(request), &try);
    return error;
}

bool estale_expire(struct mount *mount)
{
    uint64_t now_ns = mount->cache->system->monotonic_ns();

    for (size_t slot = 0; slot < SLOTS && try_count; slot++) {
        cache_lock(mount->cache);
        struct estale_retry try =
            take(tries[slot].until_ns && tries[slot].until_ns <= now_ns ? slot : SLOTS);
        cache_unlock(mount->cache);
        let_go(mount, &try);
    }
    return try_count > 0;
}
