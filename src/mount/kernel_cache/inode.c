/* The nodes that the kernel knows. */
#include "mount/daemon/daemon.h"
#include "mount/fastmap/fastmap.h"
#include "mount/ops/ops.h"

/* A notification can cross a reply, so even a watched answer is asked for again in the end. */
#define WATCHED_SECONDS 300.0

/* When notifications are lost, nothing says which absent names the kernel remembers. */
#define ABSENT_SECONDS 0.9

/* The kernel spends about this much on each, outside the budget. */
#define KERNEL_BYTES_PER_INODE (2 * KIB)

#define MAX_REPLACEMENTS 100 /* of one name, during one lookup */

uint64_t inode_limit(const struct mount *mount)
{
    return engine_counter(mount->engine, MEMORY_BUDGET) / KERNEL_BYTES_PER_INODE;
}

static double seconds_of(uint64_t valid_ns)
{
    return valid_ns == NEVER ? WATCHED_SECONDS : (double)valid_ns / (double)NS_PER_S;
}

static double seconds_of_absence(const struct mount *mount, uint64_t valid_ns)
{
    if (mount->coherence == COHERENCE_EXCLUSIVE && valid_ns == NEVER)
        return WATCHED_SECONDS;
    if (mount->checks_opens && (mount->coherence != COHERENCE_WATCH || valid_ns != NEVER))
        return 0;
    return seconds_of(valid_ns) < ABSENT_SECONDS ? seconds_of(valid_ns) : ABSENT_SECONDS;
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

    if (caller == 0 || caller == mount->owner || mount->coherence == COHERENCE_EXCLUSIVE ||
        !mount->checks_opens)
        return 0;
    node_invalidate(node_of(inode));
    int error = node_stat(node_of(inode), &attrs);
    mount_lock(mount);
    if (!error && !has_rights(inode, &attrs.st))
        error = -ESTALE;
    mount_unlock(mount);
    if (error)
        notify_attributes(mount, inode);
    return error;
}

void inode_announce_mode(struct mount *mount, struct inode *inode)
{
    mount_lock(mount);
    inode->mode_is_news = mount->coherence == COHERENCE_WATCH;
    inode->mode_asker = NO_ASKER;
    mount_unlock(mount);
    /* No listing is being read, since the kernel has locked the directory for this change. */
    if (S_ISDIR(node_type(node_of(inode))))
        notify_drop_pages(mount, &(struct front_range){inode});
    else
        notify_attributes(mount, inode);
}

void inode_resume_notifications(struct mount *mount, struct inode *inode)
{
    mount_lock(mount);
    inode->mode_is_news = false;
    mount_unlock(mount);
}

static double prepare_reply(struct mount *mount, pid_t asker, struct inode *inode,
                            struct node_attributes *attrs)
{
    /* A thread that asks again has taken in the answer before. */
    inode->mode_is_news &= asker != inode->mode_asker;
    inode->mode_asker = asker;

    /* Its write-back cache takes a size from nobody, but another name may have changed the file. */
    if (mount->has_writeback_cache && attrs->valid_ns && attrs->valid_ns != NEVER &&
        inode->attribute_stamp && S_ISREG(attrs->st.st_mode) && !front_has_writer(inode, NULL))
        inode->size_is_withheld |= inode->told_size != (uint64_t)attrs->st.st_size;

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
    attrs->st.st_ino = inode->shown_number = node_shown_number(node_of(inode), attrs);
    if (inode->lookups)
        list_move_back(&mount->inodes, &inode->use_link);
    return inode->mode_is_news ? 0 : seconds_of(attrs->valid_ns);
}

double inode_prepare_reply(struct mount *mount, pid_t asker, struct inode *inode,
                           struct node_attributes *attrs, enum front_check check)
{
    mount_lock(mount);
    if (check == FRONT_CHECKED)
        front_admit_attributes(mount, asker, inode, attrs);
    double seconds = prepare_reply(mount, asker, inode, attrs);
    mount_unlock(mount);
    return seconds;
}

struct stat inode_told_attributes(struct mount *mount, const struct inode *inode)
{
    mount_lock(mount);
    struct stat st = {.st_ino = inode->shown_number,
                      .st_mode = inode->mode,
                      .st_nlink = 1,
                      .st_uid = inode->uid,
                      .st_gid = inode->gid,
                      .st_size = (off_t)inode->told_size};
    mount_unlock(mount);
    return st;
}

/* Takes the reference over. */
static void count_lookup(struct mount *mount, struct inode *inode)
{
    if (inode == mount->root || inode->lookups++) {
        node_release(node_of(inode));
        return;
    }
    list_init(&inode->use_link);
    mount->inode_count++;
    if (prune_is_due(mount))
        housekeeping_wake();
}

/* Another generation has the kernel make a new inode, and so take the size. */
static uint32_t generation_for(const struct mount *mount, struct inode *inode)
{
    if (mount->has_writeback_cache && inode->size_is_withheld && !inode->opens) {
        inode->size_is_withheld = false;
        inode->renewals++;
    }
    return node_generation(node_of(inode)) + ((uint32_t)inode->renewals << 24);
}

void inode_enter(struct mount *mount, pid_t asker, struct inode *inode,
                 struct node_attributes *attrs, enum front_check check,
                 struct fuse_entry_param *entry)
{
    mount_lock(mount);
    if (check == FRONT_CHECKED)
        front_admit_attributes(mount, asker, inode, attrs);
    *entry = (struct fuse_entry_param){number_of(mount, inode)};
    count_lookup(mount, inode);
    entry->attr_timeout = prepare_reply(mount, asker, inode, attrs);
    entry->entry_timeout = inode->retries ? 0 : seconds_of(attrs->valid_ns);
    if (entry->entry_timeout > 0)
        inode->name_may_be_cached = true;
    entry->generation = generation_for(mount, inode);
    mount_unlock(mount);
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
    if (error == -ENOENT)
        entry->entry_timeout = seconds_of_absence(mount, attrs.valid_ns);
    if (error)
        return error;

    inode_enter(mount, fuse_req_ctx(request)->pid, inode_of(node), &attrs, FRONT_CHECKED, entry);
    return 0;
}

void inode_forget(struct mount *mount, struct inode *inode, uint64_t lookups)
{
    if (inode == mount->root)
        return;
    mount_lock(mount);
    inode->lookups -= lookups;
    if (inode->lookups == 0) {
        list_remove(&inode->use_link);
        mount->inode_count--;
        mount->prune_at_count -= mount->prune_at_count > 0;
        inode->attribute_stamp = 0;
        inode->front = (struct contents){0};
        inode->kernel_has_children = inode->mode_is_news = false;
        inode->has_pages = false;
        inode->name_may_be_cached = false;
        prune_note_progress();
        struct node *parent = node_parent(node_of(inode), NULL);
        if (parent) {
            inode_of(parent)->kernel_has_children = false;
            node_release(parent);
        }
        node_release(node_of(inode));
    }
    mount_unlock(mount);
}
