/* Having the kernel forget cold inodes. */
#include <linux/fuse.h>
#include <string.h>

#include "mount/mount.h"

#define PRUNE_BATCH 256
#define NOTIFY_PRUNE 9 /* Linux 6.18 */

/* The kernel may be using them all, or the notifier may be waiting for a lock of our own request's.
 */
#define PATIENCE_NS (2 * NS_PER_S)

__thread bool is_impatient;
static struct mount *own_mount;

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
    const struct node *node = &inode->node;
    char name[NAME_MAX + 1];

    if (!node->parent ||
        (node->directory && (node->refs > 2 || mount->inode_count < 2 * inode_limit(mount))))
        return;
    fuse_ino_t parent = number_of(mount, node->parent);
    memcpy(name, node->name, strlen(node->name) + 1);
    cache_unlock(mount->cache);
    notify_drop_name(mount, parent, name);
    cache_lock(mount->cache);
}

/* Each inode is asked for once; those in use stay, and go to the back. */
void prune_inodes(struct mount *mount)
{
    bool can_prune = ask_to_prune(mount, NULL, 0);
    uint64_t limit = inode_limit(mount);
    uint64_t numbers[PRUNE_BATCH];
    uint32_t count = 0;

    uint64_t wanted = excess(mount->inode_count, limit - limit / 8);
    if (mount->shortage.wants_pruning)
        wanted = max_u64(wanted, (mount->inode_count + 3) / 4);
    for (uint64_t left = wanted; left && mount->inode_count; left--) {
        struct inode *inode = CONTAINER_OF(mount->inodes.next, struct inode, use_link);
        list_move_back(&mount->inodes, &inode->use_link);
        if (!can_prune && !inode->opens)
            drop_name(mount, inode);
        else if (can_prune)
            numbers[count++] = number_of(mount, &inode->node);
        if (count == PRUNE_BATCH || (count && left == 1)) {
            cache_unlock(mount->cache);
            ask_to_prune(mount, numbers, count);
            cache_lock(mount->cache);
            count = 0;
        }
    }
    mount->prune_at_count = mount->inode_count + limit / 16;
    mount->shortage.wants_pruning = false;
}

static bool reclaim_inodes(struct cache *cache)
{
    struct shortage *shortage = &own_mount->shortage;
    uint64_t now_ns = cache->system->monotonic_ns();

    if (now_ns - shortage->last_ns > PATIENCE_NS)
        shortage->progress_ns = now_ns;
    shortage->last_ns = now_ns;
    shortage->wants_pruning = true;
    notifier_wake(own_mount);
    cache->reclaim_ops.launder(cache); /* unwritten files keep their nodes */
    return !is_impatient && now_ns - shortage->progress_ns < PATIENCE_NS;
}

void prune_on_demand(struct mount *mount)
{
    own_mount = mount;
    cache_lock(mount->cache);
    mount->cache->reclaim_ops.reclaim_nodes = reclaim_inodes;
    cache_unlock(mount->cache);
}
