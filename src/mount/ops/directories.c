/*
 * Requests on open directories. They need no state, since a position is a name's hash.
 *
 * Attributes cost a cold walk its inode reads, and the kernel a kilobyte each, so a listing carries
 * them only for a process that has shown that it looks at files.
 */
#include <linux/fuse.h>
#include <string.h>

#include "mount/ops/ops.h"

#define WALKER_SLOTS 16
#define WALKER_LOOKUPS 4
#define REPLY_BYTES 65536
#define LISTED_AT_ONCE 32

struct reply {
    fuse_req_t request;
    struct node *directory;
    bool is_plus, wants_attributes;
    size_t used, size;
    _Alignas(struct fuse_direntplus) char bytes[REPLY_BYTES];
};

/* By a hash of the process. Only a guess, so an update may be lost. */
static struct walker {
    _Atomic pid_t pid;
    _Atomic unsigned file_lookups;
} walkers[WALKER_SLOTS];

void note_file_lookup(pid_t pid)
{
    struct walker *walker = &walkers[pid % WALKER_SLOTS];
    unsigned before = walker->pid == pid ? walker->file_lookups : 0;

    if (before >= WALKER_LOOKUPS)
        return;
    store_relaxed(&walker->file_lookups, before + 1);
    store_relaxed(&walker->pid, pid);
}

static bool caller_wants_attributes(fuse_req_t request)
{
    pid_t pid = fuse_req_ctx(request)->pid;
    const struct walker *walker = &walkers[pid % WALKER_SLOTS];

    return walker->pid == pid && walker->file_lookups >= WALKER_LOOKUPS;
}

static void on_opendir(fuse_req_t request, fuse_ino_t number, struct fuse_file_info *info)
{
    struct mount *mount = mount_of(request);
    struct inode *inode = inode_at(mount, number);

    mount_lock(mount);
    bool wants_attributes = caller_wants_attributes(request);
    info->cache_readdir = mount->has_front && node_state(node_of(inode)).is_watched;
    /* The kernel's copy of a listing has no attributes, and a lookup of each name costs more. */
    info->keep_cache = info->cache_readdir && (inode->kernel_has_children || !wants_attributes);
    inode->kernel_has_children |= wants_attributes;
    mount_unlock(mount);
    fuse_reply_open(request, info);
}

static size_t encode(struct reply *reply, size_t room, const char *name,
                     const struct fuse_entry_param *entry, uint64_t position)
{
    char *to = reply->bytes + reply->used;

    return reply->is_plus
               ? fuse_add_direntry_plus(reply->request, to, room, name, entry, (off_t)position)
               : fuse_add_direntry(reply->request, to, room, name, &entry->attr, (off_t)position);
}

/* Returns false if the reply is full. */
static bool add_entry(struct reply *reply, const char *name, uint64_t number, mode_t mode,
                      uint64_t position)
{
    struct fuse_entry_param entry = {0};
    size_t room = reply->size - reply->used;

    if (encode(reply, 0, name, &entry, position) > room)
        return false;
    if (!reply->wants_attributes || position <= LISTING_START ||
        inode_look_up(reply->request, reply->directory, name, false, &entry))
        entry = (struct fuse_entry_param){.attr = {.st_ino = number, .st_mode = mode}};
    reply->used += encode(reply, room, name, &entry, position);
    return true;
}

static uint64_t parent_id(const struct node *directory)
{
    struct node *parent = node_parent(directory, NULL);
    uint64_t id = node_id(parent ?: directory);

    if (parent)
        node_release(parent);
    return id;
}

static int fill(struct reply *reply, uint64_t position)
{
    struct node *directory = reply->directory;
    struct listed listed[LISTED_AT_ONCE];

    reply->wants_attributes = reply->is_plus && caller_wants_attributes(reply->request);
    if ((position < 1 && !add_entry(reply, ".", node_id(directory), S_IFDIR, 1)) ||
        (position < 2 && !add_entry(reply, "..", parent_id(directory), S_IFDIR, 2)))
        return 0;
    for (;;) {
        int count = tree_list(directory, position, reply->wants_attributes, listed, LISTED_AT_ONCE);
        if (count <= 0)
            return count;
        for (const struct listed *next = listed; next < listed + count; next++) {
            position = next->position;
            if (!add_entry(reply, next->name, next->number, next->st.st_mode, position))
                return 0;
        }
    }
}

/* The kernel has not counted the entries of a reply that it did not take. */
static void take_back(struct mount *mount, const struct reply *reply)
{
    for (size_t offset = 0; reply->is_plus && offset < reply->used;) {
        const struct fuse_direntplus *entry = (const void *)(reply->bytes + offset);
        if (entry->entry_out.nodeid)
            inode_forget(mount, inode_at(mount, entry->entry_out.nodeid), 1);
        offset += FUSE_DIRENTPLUS_SIZE(entry);
    }
}

static void list(fuse_req_t request, fuse_ino_t number, size_t size, off_t position, bool is_plus)
{
    struct mount *mount = mount_of(request);
    struct reply reply;

    reply.request = request;
    reply.directory = node_at(request, number);
    reply.is_plus = is_plus;
    reply.used = 0;
    reply.size = min_u64(size, sizeof reply.bytes);
    inode_resume_notifications(mount, inode_at(mount, number));
    if (mount->skips_opens)
        unopened_admit_listing(mount, inode_at(mount, number));
    int error = fill(&reply, (uint64_t)position);

    /* Entries that are in the reply have been counted, so the error waits for the next request. */
    if (error && reply.used == 0)
        reply_status(request, error);
    else if (fuse_reply_buf(request, reply.bytes, reply.used))
        take_back(mount, &reply);
}

static void on_readdir(fuse_req_t request, fuse_ino_t number, size_t size, off_t position,
                       struct fuse_file_info *info)
{
    list(request, number, size, position, false);
}

static void on_readdirplus(fuse_req_t request, fuse_ino_t number, size_t size, off_t position,
                           struct fuse_file_info *info)
{
    list(request, number, size, position, true);
}

static void on_fsyncdir(fuse_req_t request, fuse_ino_t number, int data_only,
                        struct fuse_file_info *info)
{
    reply_status(request, node_sync_directory(node_at(request, number), data_only));
}

void add_directory_operations(struct fuse_lowlevel_ops *operations)
{
    operations->opendir = on_opendir;
    operations->readdir = on_readdir;
    operations->readdirplus = on_readdirplus;
    operations->fsyncdir = on_fsyncdir;
}
