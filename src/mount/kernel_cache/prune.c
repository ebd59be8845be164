/* Having the kernel forget cold inodes. */
#include <linux/fuse.h>

#include "mount/daemon/daemon.h"
#include "mount/kernel_cache/kernel_cache.h"

#define PRUNE_BATCH 256
#define NOTIFY_PRUNE 9 /* Linux 6.18 */

/* The kernel may be using them all, or our pruning may wait for a lock of the waiting request. */
#define PATIENCE_NS (2 * NS_PER_S)

__thread bool is_impatient;

/* Atomic, since the engine reports it under its own lock. */
static struct {
    _Atomic uint64_t last_ns;     /* when the budget last asked for inodes */
    _Atomic uint64_t progress_ns; /* when that began, or one was last forgotten */
    atomic_bool wants_pruning;
} shortage;

static bool ask_to_prune(const struct mount *mount, const uint64_t *numbers, uint32_t count)
{
    struct {
        struct fuse_out_header header;
        uint32_t count, padding;
        uint64_t spare;
    } message = {{(uint32_t)(sizeof message + count * sizeof *numbers), NOTIFY_PRUNE, 0}, count};
    struct iovec iov[] = {{&message, sizeof message}, {(void *)numbers, count * sizeof *numbers}};

    return writev(mount->channel, iov, COUNT_OF(iov)) > 0;
}

/* Older kernels can only drop a name, which for a directory would disturb whoever is in it. */
static void drop_name(struct mount *mount, const struct inode *inode)
{
    const struct node *node = node_of(inode);
    char name[NAME_MAX + 1];

    if (S_ISDIR(node_type(node)) &&
        (node_state(node).references > 2 || mount->inode_count < 2 * inode_limit(mount)))
        return;
    struct node *parent = node_parent(node, name);
    if (!parent)
        return;
    fuse_ino_t number = number_of(mount, inode_of(parent));
    node_release(parent);
    mount_unlock(mount);
    notify_drop_name(mount, number, name);
    mount_lock(mount);
}

/* Each inode is asked for once; those in use stay, and go to the back. */
static void prune(struct mount *mount)
{
    bool can_prune = ask_to_prune(mount, NULL, 0);
    uint64_t limit = inode_limit(mount);
    uint64_t numbers[PRUNE_BATCH];
    uint32_t count = 0;

    uint64_t wanted = excess(mount->inode_count, limit - limit / 8);
    if (shortage.wants_pruning)
        wanted = max_u64(wanted, (mount->inode_count + 3) / 4);
    for (uint64_t left = wanted; left && mount->inode_count; left--) {
        struct inode *inode = CONTAINER_OF(mount->inodes.next, struct inode, use_link);
        list_move_back(&mount->inodes, &inode->use_link);
        if (!can_prune && !inode->opens)
            drop_name(mount, inode);
        else if (can_prune)
            numbers[count++] = number_of(mount, inode);
        if (count == PRUNE_BATCH || (count && left == 1)) {
            mount_unlock(mount);
            ask_to_prune(mount, numbers, count);
            mount_lock(mount);
            count = 0;
        }
    }
    mount->prune_at_count = mount->inode_count + limit / 16;
    shortage.wants_pruning = false;
}

bool prune_is_due(const struct mount *mount)
{
    return mount->inode_count > max_u64(inode_limit(mount), mount->prune_at_count);
}

void prune_inodes(struct mount *mount)
{
    mount_lock(mount);
    if (shortage.wants_pruning || prune_is_due(mount))
        prune(mount);
    mount_unlock(mount);
}

void prune_note_progress(void)
{
    if (shortage.last_ns)
        shortage.progress_ns = monotonic_ns();
}

bool prune_on_demand(void *context)
{
    uint64_t now_ns = monotonic_ns();

    if (now_ns - atomic_exchange(&shortage.last_ns, now_ns) > PATIENCE_NS)
        shortage.progress_ns = now_ns;
    shortage.wants_pruning = true;
    housekeeping_wake();
    return !is_impatient && now_ns < shortage.progress_ns + PATIENCE_NS;
}
