/*
 * The kernel's copy of a file's pages.
 *
 * A write puts its bytes in that copy and unlocks the page before it tells us. If the page is
 * dropped in between, a reader can load the old bytes again, and they stay; a mapping may even
 * write them back. So pages are dropped only while no write can be under way, and never by the
 * kernel at an open.
 */
#include <stdlib.h>

#include "mount/kernel_cache/kernel_cache.h"

/* The inode's lock may be held for long: by a slow fsync, or by the very thread that is opening. */
#define PATIENCE_NS NS_PER_S
#define SIZE_PATIENCE_NS (100 * NS_PER_MS)

/* What a helper has yet to drop of a file with writers. Under the mount's lock. */
struct pending_drop {
    struct job job;
    struct mount *mount;
    struct front_range range;     /* its inode has a reference */
    uint64_t wanted, begun, done; /* tickets */
    uint64_t since_ns;            /* when the helper was called, or last finished a drop */
};

/* ---- Which contents it has ---- */

void front_invalidate(struct inode *inode)
{
    inode->front = (struct contents){UNKNOWN_STAMP};
}

struct contents contents_of(struct file_version version)
{
    return (struct contents){version.stamp, version.data_generation};
}

uint64_t front_held_stamp(struct mount *mount, const struct inode *inode)
{
    mount_lock(mount);
    uint64_t stamp = inode->has_pages ? inode->front.stamp : 0;
    mount_unlock(mount);
    return stamp;
}

/* Our own writes pass through the copy, so it lasts as long as the engine's pages do. */
bool front_is_current(const struct open_file *file, struct file_version version)
{
    struct contents front = file->inode->front;

    if (file->mount->coherence == COHERENCE_EXCLUSIVE && file->access.is_exclusive)
        return front.stamp != UNKNOWN_STAMP;
    return front.data_generation == version.data_generation ||
           (version.stamp && front.stamp == version.stamp);
}

/* ---- Dropping. The static functions are called with the lock. ---- */

bool front_has_writer(const struct inode *inode, const struct open_file *apart_from)
{
    for (const struct open_file *file = inode->opens; file; file = file->next)
        if (file != apart_from && file->access.writable)
            return true;
    return false;
}

static bool may_dirty_pages(const struct open_file *file)
{
    return file->access.writable && (file->access.readable || file->mount->has_writeback_cache) &&
           !file->inode->fastmap;
}

bool front_may_be_dirty(const struct inode *inode)
{
    for (const struct open_file *file = inode->opens; file; file = file->next)
        if (may_dirty_pages(file))
            return true;
    return false;
}

/* A direct write never puts its bytes in the copy. */
static bool has_cached_writer(const struct inode *inode, const struct open_file *apart_from)
{
    for (const struct open_file *file = inode->opens; file; file = file->next)
        if (file != apart_from && file->access.writable && !file->is_direct)
            return !inode->fastmap;
    return false;
}

static void drop_at_once(struct mount *mount, const struct front_range *range)
{
    mount_unlock(mount);
    notify_drop_pages(mount, range);
    mount_lock(mount);
}

/* Does nothing unless the file has no writer. opening is a file that the kernel cannot use yet. */
static bool drop_if_still(struct mount *mount, const struct front_range *range,
                          const struct open_file *opening)
{
    struct inode *inode = range->inode;

    mount_sleep_lock(mount, &inode->blocks_writers);
    bool is_still = inode->is_syncing || !has_cached_writer(inode, opening);
    if (is_still)
        drop_at_once(mount, range);
    mount_sleep_unlock(mount, &inode->blocks_writers);
    return is_still;
}

static void drop_on_pool(struct job *job)
{
    struct pending_drop *pending = CONTAINER_OF(job, struct pending_drop, job);
    struct mount *mount = pending->mount;

    mount_lock(mount);
    struct inode *inode = pending->range.inode;
    while (pending->done != pending->wanted) {
        struct front_range range = pending->range;
        pending->begun = pending->wanted;
        if (drop_if_still(mount, &range, NULL) || quiesce(mount, inode, &range))
            inode->dropped_ticket = range.len ? inode->dropped_ticket : (uint32_t)pending->begun;
        else if (range.len == 0)
            front_invalidate(inode); /* polls try again, and new opens go round the copy */
        pending->done = pending->begun;
        pending->since_ns = monotonic_ns();
        mount_wake(mount, &inode->pending_drop);
    }
    inode->pending_drop = NULL;
    node_release(node_of(inode));
    mount_unlock(mount);
    free(pending);
}

/* Returns the request's ticket, or 0 if there is no memory for it. */
static uint64_t request_drop(struct mount *mount, struct front_range range)
{
    struct pending_drop *pending = range.inode->pending_drop;

    if (!pending) {
        if (!(pending = malloc(sizeof *pending)))
            return 0;
        uint64_t last = mount->drop_tickets;
        *pending = (struct pending_drop){{.run = drop_on_pool}, mount, range, last, last, last,
                                         monotonic_ns()};
        range.inode->pending_drop = pending;
        node_retain(node_of(range.inode));
        pool_submit(&mount->helpers, &pending->job);
    }
    /* Of two parts that wait, the kernel is left to reclaim the first by itself. */
    if (pending->begun == pending->wanted || pending->range.len)
        pending->range = range;
    return pending->wanted = ++mount->drop_tickets;
}

/* Has a helper drop all the pages. Returns whether it has done so in time. */
static bool drop_by_helper(struct mount *mount, struct inode *inode, uint64_t deadline_ns)
{
    uint64_t ticket = request_drop(mount, (struct front_range){inode});

    while (ticket && inode->pending_drop && inode->pending_drop->done < ticket) {
        if (monotonic_ns() >= deadline_ns)
            return false;
        mount_sleep_until(mount, &inode->pending_drop, deadline_ns);
    }
    return ticket && inode->dropped_ticket - (uint32_t)ticket <= mount->drop_tickets - ticket;
}

static bool drop_all(struct mount *mount, struct inode *inode, const struct open_file *opening)
{
    return drop_if_still(mount, &(struct front_range){inode}, opening) ||
           drop_by_helper(mount, inode, monotonic_ns() + PATIENCE_NS);
}

void front_drop(struct mount *mount, struct inode *inode)
{
    mount_lock(mount);
    if (!drop_all(mount, inode, NULL))
        front_invalidate(inode);
    mount_unlock(mount);
}

void front_drop_later(struct mount *mount, struct front_range range)
{
    if (range.len == 0) /* an open must not get ahead of the helper */
        front_invalidate(range.inode);
    request_drop(mount, range);
}

void front_begin_fsync(struct mount *mount, struct inode *inode)
{
    mount_lock(mount);
    inode->is_syncing = true;
    mount_unlock(mount);
}

void front_end_fsync(struct mount *mount, struct inode *inode)
{
    mount_lock(mount);
    inode->is_syncing = false;
    mount_await_owner(mount, &inode->blocks_writers); /* a drop may be counting on it */
    mount_unlock(mount);
}

/* ---- Changes in the source ---- */

bool front_prepare_open(const struct open_file *file, bool truncates)
{
    struct mount *mount = file->mount;
    struct inode *inode = file->inode;
    bool is_fit = true;

    mount_lock(mount);
    struct file_version version = handle_version(file->handle);
    if (!front_is_current(file, version)) {
        bool is_empty = !inode->front.stamp && !inode->front.data_generation;
        growth_announce(file);
        is_fit = is_empty || truncates || drop_all(mount, inode, file);
    }
    if (is_fit)
        inode->front = contents_of(version);
    if (truncates)
        inode->told_size = 0;
    mount_unlock(mount);
    return is_fit;
}

/*
 * Whoever asks for the size may have the inode's lock, for which the helper is waiting. So all who
 * ask share one deadline, or each of those in line for that lock would add a wait of its own.
 */
static uint64_t deadline_for_size(const struct inode *inode)
{
    const struct pending_drop *pending = inode->pending_drop;

    return (pending ? pending->since_ns : monotonic_ns()) + SIZE_PATIENCE_NS;
}

/* The kernel drops the copy by itself when it hears of another size, and holds no writer still. */
static void admit_size(struct mount *mount, pid_t asker, struct inode *inode, uint64_t size)
{
    if (node_type(node_of(inode)) != S_IFREG || mount->has_writeback_cache)
        return;
    bool is_safe = (size == inode->told_size && !inode->size_is_withheld) ||
                   !has_cached_writer(inode, NULL) || quiesce_has_server(mount, asker);
    /* The helper asks too, when it opens the file, and does not hold the writers still yet. */
    if (!is_safe && !quiesce_has_caller(mount, asker))
        is_safe = drop_by_helper(mount, inode, deadline_for_size(inode));
    inode->size_is_withheld = !is_safe;
    if (is_safe)
        return;
    mount_unlock(mount);
    notify_attributes(mount, inode); /* it ignores an answer that a notification overtakes */
    mount_lock(mount);
}

void front_admit_attributes(struct mount *mount, pid_t asker, struct inode *inode,
                            const struct node_attributes *attrs)
{
    if (mount->skips_opens)
        unopened_admit_attributes(mount, inode, attrs);
    else
        admit_size(mount, asker, inode, (uint64_t)attrs->st.st_size);
}

void front_renew(const struct open_file *file)
{
    struct mount *mount = file->mount;

    mount_lock(mount);
    struct file_version version = handle_version(file->handle);
    if (!front_is_current(file, version)) {
        node_invalidate(node_of(file->inode));
        if (drop_all(mount, file->inode, NULL))
            file->inode->front = contents_of(version);
    }
    mount_unlock(mount);
}

/* ---- Dirty pages ---- */

static bool may_be_dirty(const struct open_file *file)
{
    return may_dirty_pages(file) && !node_state(node_of(file->inode)).is_deleted;
}

static void collect(struct open_file *file)
{
    mount_lock(file->mount);
    /* The kernel also writes a dirty page, and waits for the answer, before it drops it. */
    if (!quiesce(file->mount, file->inode, NULL))
        drop_at_once(file->mount, &(struct front_range){file->inode});
    mount_unlock(file->mount);
}

void front_collect_dirty(struct mount *mount)
{
    for_each_open_file(mount, may_be_dirty, collect);
}
