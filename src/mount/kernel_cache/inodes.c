/* The nodes that the kernel knows. */
#include "mount/fastmap/fastmap.h"

/* A notification can cross a reply, so even a watched answer is asked for again in the end. */
#define WATCHED_SECONDS 300.0

/* When notifications are lost, nothing says which absent names the kernel remembers. */
#define ABSENT_SECONDS 0.9

/* The kernel spends about this much on each, outside the budget. */
#define KERNEL_BYTES_PER_INODE (2 * KIB)

#define MAX_REPLACEMENTS 100 /* of one name, during one lookup */

uint64_t inode_limit(const struct mount *mount)
{
    return mount->cache->limits.budget_bytes / KERNEL_BYTES_PER_INODE;
}

static double seconds_of(uint64_t valid_ns)
{
    return valid_ns == NEVER ? WATCHED_SECONDS : (double)valid_ns / (double)NS_PER_S;
}

static bool has_rights(const struct inode *inode, const struct stat *st)
{
    return inode->uid == st->st_uid && inode->gid == st->st_gid && inode->mode == st->st_mode;
}

int inode_confirm_rights(fuse_req_t request, struct inode *inode)
{
    struct mount *mount = mount_of(request);
    uid_t caller = fuse_req_ctx(request)->uid;
    struct node_attributes attrs;

    if (caller == 0 || caller == mount->owner || mount->coherence == COHERENCE_EXCLUSIVE)
        return 0;
    node_invalidate(&inode->node);
    int error = node_stat(&inode->node, &attrs);
    cache_lock(mount->cache);
    if (!error && !has_rights(inode, &attrs.st))
        error = -ESTALE;
    cache_unlock(mount->cache);
    if (error)
        notify_attributes(mount, inode);
    return error;
}

void inode_announce_mode(struct mount *mount, struct inode *inode)
{
    cache_lock(mount->cache);
    inode->mode_is_news = mount->coherence == COHERENCE_WATCH;
    inode->mode_asker = NO_ASKER;
    cache_unlock(mount->cache);
    /* No listing is being read, since the kernel has locked the directory for this change. */
    if (inode->node.directory)
        notify_drop_pages(mount, &(struct front_range){inode});
    else
        notify_attributes(mount, inode);
}

void inode_resume_notifications(struct mount *mount, struct inode *inode)
{
    cache_lock(mount->cache);
    inode->mode_is_news = false;
    cache_unlock(mount->cache);
}

static double prepare_reply(struct mount *mount, pid_t asker, struct inode *inode,
                            struct node_attributes *attrs)
{
    /* A thread that asks again has taken in the answer before. */
    inode->mode_is_news &= asker != inode->mode_asker;
    inode->mode_asker = asker;

    /* This answer may reach the kernel after an open that follows it, or be ignored there. */
    uint64_t stamp = stamp_of(&attrs->st);
    bool is_only_one = !inode->attribute_stamp || inode->attribute_stamp == DROPPED_STAMP ||
                       inode->attribute_stamp == stamp;
    inode->least_size = min_u64(inode->attribute_stamp ? inode->least_size : UINT64_MAX,
                                (uint64_t)attrs->st.st_size);
    inode->attribute_stamp = is_only_one ? stamp : UNKNOWN_STAMP;
    fastmap_overlay(inode, attrs);
    /* tar takes a file without blocks for one hole. */
    if (!attrs->st.st_blocks && front_may_be_dirty(inode))
        attrs->st.st_blocks = attrs->st.st_size || mount->has_writeback_cache;
    inode->shows_no_blocks = attrs->st.st_size && !attrs->st.st_blocks;
    inode->told_size = (uint64_t)attrs->st.st_size;
    inode->uid = attrs->st.st_uid;
    inode->gid = attrs->st.st_gid;
    inode->mode = (uint16_t)attrs->st.st_mode;
    attrs->st.st_ino = inode->shown_number = node_shown_number(&inode->node, attrs);
    if (inode->lookups)
        list_move_back(&mount->inodes, &inode->use_link);
    return inode->mode_is_news ? 0 : seconds_of(attrs->valid_ns);
}

double inode_prepare_reply(struct mount *mount, pid_t asker, struct inode *inode,
                           struct node_attributes *attrs)
{
    cache_lock(mount->cache);
    double seconds = prepare_reply(mount, asker, inode, attrs);
    cache_unlock(mount->cache);
    return seconds;
}

/* Takes the reference over. */
static void count_lookup(struct mount *mount, struct inode *inode)
{
    if (inode == mount->root || inode->lookups++) {
        node_put(&inode->node);
        return;
    }
    list_init(&inode->use_link);
    if (++mount->inode_count > max_u64(inode_limit(mount), mount->prune_at_count))
        notifier_wake(mount);
}

void inode_enter(struct mount *mount, pid_t asker, struct inode *inode,
                 struct node_attributes *attrs, struct fuse_entry_param *entry)
{
    cache_lock(mount->cache);
    *entry = (struct fuse_entry_param){number_of(mount, &inode->node), inode->node.generation};
    count_lookup(mount, inode);
    entry->attr_timeout = prepare_reply(mount, asker, inode, attrs);
    entry->entry_timeout = seconds_of(attrs->valid_ns);
    cache_unlock(mount->cache);
    entry->attr = attrs->st;
}

static int look_up_and_keep_open(fuse_req_t request, struct node *parent, const char *name,
                                 struct node_attributes *attrs, struct node **node)
{
    for (int tries = 1;; tries++) {
        int error = tree_lookup(parent, name, attrs, node);
        if (error || estale_keep_open(request, *node) == 0 || tries == MAX_REPLACEMENTS)
            return error;
        node_release(*node);
    }
}

int inode_look_up(fuse_req_t request, struct node *parent, const char *name, bool may_wait,
                  struct fuse_entry_param *entry)
{
    struct mount *mount = mount_of(request);
    struct node_attributes attrs = {0};
    struct node *node;

    is_impatient = !may_wait;
    int error = may_wait ? look_up_and_keep_open(request, parent, name, &attrs, &node)
                         : tree_lookup(parent, name, &attrs, &node);
    is_impatient = false;
    *entry = (struct fuse_entry_param){0};
    if (error == -ENOENT && attrs.valid_ns == NEVER)
        entry->entry_timeout =
            mount->coherence == COHERENCE_EXCLUSIVE ? WATCHED_SECONDS : ABSENT_SECONDS;
    if (error)
        return error;

    pid_t asker = fuse_req_ctx(request)->pid;
    front_admit_size(mount, asker, (struct inode *)node, (uint64_t)attrs.st.st_size);
    inode_enter(mount, asker, (struct inode *)node, &attrs, entry);
    return 0;
}

void inode_forget(struct mount *mount, struct inode *inode, uint64_t lookups)
{
    if (inode == mount->root)
        return;
    cache_lock(mount->cache);
    inode->lookups -= lookups;
    if (inode->lookups == 0) {
        list_remove(&inode->use_link);
        mount->inode_count--;
        mount->prune_at_count -= mount->prune_at_count > 0;
        inode->attribute_stamp = 0;
        inode->front = (struct contents){0};
        inode->kernel_has_children = inode->mode_is_news = inode->has_pages = false;
        if (mount->shortage.last_ns)
            mount->shortage.progress_ns = mount->cache->system->monotonic_ns();
        if (inode->node.parent)
            ((struct inode *)inode->node.parent)->kernel_has_children = false;
        node_put(&inode->node);
    }
    cache_unlock(mount->cache);
}
