/* Requests that open and close files. */
#include <fcntl.h>
#include <stdlib.h>

#include "mount/fastmap/fastmap.h"
#include "mount/rules/apply.h"

/* The sync flags are obeyed here, since the kernel sends an fsync for most writes by itself. */
#define PASSED_FLAGS (O_ACCMODE | O_TRUNC | O_APPEND | O_CREAT | O_EXCL)

/* Linux takes O_ACCMODE as a mode that needs both rights, and then refuses reads and writes. */
static int passed_flags(int flags)
{
    return flags & PASSED_FLAGS & ((flags & O_ACCMODE) == O_ACCMODE ? ~O_WRONLY : ~0);
}

/* Returns whether the kernel's attributes of the file are outdated. */
static bool enlist(struct mount *mount, struct open_file *file)
{
    struct inode *inode = file->inode;

    cache_lock(mount->cache);
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): no number is 0 */
    while (inode->blocks_writers && file->handle->writable)
        cache_sleep(mount->cache, &inode->blocks_writers, WAIT_LOCK);
    node_get(&inode->node);
    node_keep_open(&inode->node, file->handle->backing);
    file->next = inode->opens;
    inode->opens = file;
    list_init(&file->link);
    list_move_back(&mount->opens, &file->link);
    if (mount->next_poll_ns == NEVER &&
        (mount->coherence == COHERENCE_WATCH || !node_is_watched(&inode->node)))
        notifier_wake(mount);
    if (file->handle->writable && mount->can_reconnect)
        chores_plan(mount);

    bool is_outdated = (!file->handle->is_exclusive || mount->coherence != COHERENCE_EXCLUSIVE) &&
                       inode->attribute_stamp != file->handle->file->stamp;
    is_outdated |= inode->shows_no_blocks && front_may_be_dirty(inode);
    cache_unlock(mount->cache);
    return is_outdated;
}

/* Whether its reads and writes must go round the kernel's pages. */
static bool must_be_direct(struct mount *mount, const struct inode *inode,
                           const struct vmio_file *handle)
{
    cache_lock(mount->cache);
    bool is_mirror = node_is_mirror(&inode->node);
    cache_unlock(mount->cache);
    /* A kernel that gathers writes sends whole pages, at any place. */
    return !mount->has_front || is_mirror ||
           (mount->has_writeback_cache && handle->writable &&
            !(handle->is_exclusive && handle->backing->can_write_back));
}

/* Takes the handle over. Returns NULL if there is no memory. */
static struct open_file *make_file(struct mount *mount, struct inode *inode,
                                   struct vmio_file *handle, int flags, bool is_direct)
{
    struct open_file *file = malloc(sizeof *file);
    if (!file) {
        handle_close(handle, false);
        return NULL;
    }
    *file = (struct open_file){
        .mount = mount,
        .inode = inode,
        .handle = handle,
        .operations = &engine_operations,
        .sync_flags = mount->is_synchronous ? O_SYNC : flags & O_SYNC,
        .writes_on_close =
            handle->writable && ((flags & O_TRUNC) || mount->coherence == COHERENCE_TTL ||
                                 mount->always_writes_on_close),
        .is_direct = is_direct,
        .refs = 1,
    };
    return file;
}

/* Takes the handle over. */
static int set_up(struct mount *mount, struct inode *inode, struct vmio_file *handle, int flags,
                  struct fuse_file_info *info)
{
    struct open_file *file =
        make_file(mount, inode, handle, flags, must_be_direct(mount, inode, handle));
    bool truncates = (flags & O_TRUNC) != 0;
    if (!file)
        return -ENOMEM;

    bool is_outdated = enlist(mount, file);
    bool is_fit = front_prepare_open(file, truncates);
    if (is_outdated)
        changes_found_at_open(mount, file);
    apply_rules_to_open_file(mount, file);
    int backing_id = fastmap_open(mount, file, truncates);
    session_pass_through(backing_id);

    cache_lock(mount->cache);
    /* We hear of no write that passes through, so we could not sync it. */
    file->is_direct =
        backing_id ? handle->writable && file->sync_flags : file->is_direct || !is_fit;
    cache_unlock(mount->cache);
    info->keep_cache = !backing_id;
    info->fh = (uintptr_t)file;
    info->direct_io = file->is_direct;
    info->noflush = !handle->writable;
    return 0;
}

int open_file_for_change(fuse_req_t request, struct inode *inode, struct open_file **file)
{
    struct mount *mount = mount_of(request);
    struct vmio_file *handle;
    int error = estale_open(request, &inode->node, O_WRONLY, &handle);

    if (error || !(*file = make_file(mount, inode, handle, 0, true)))
        return error ?: -ENOMEM;
    (*file)->writes_on_close = false;
    enlist(mount, *file);
    fastmap_join(*file);
    return 0;
}

int open_file_offline(struct mount *mount, struct inode *inode, struct open_file **file)
{
    struct vmio_file *handle;
    int error = node_open_cached(&inode->node, &handle);

    if (error || !(*file = make_file(mount, inode, handle, 0, true)))
        return error ?: -ENOMEM;
    (*file)->is_ordinary = true;
    enlist(mount, *file);
    return 0;
}

int open_file_sync_change(struct open_file *file, struct page_range range)
{
    return file->sync_flags ? file->operations->sync(file, range, file->sync_flags != O_SYNC) : 0;
}

void open_file_put(struct open_file *file)
{
    struct mount *mount = file->mount;
    struct inode *inode = file->inode;

    cache_lock(mount->cache);
    bool is_last = --file->refs == 0;
    if (is_last) {
        struct open_file **link = &inode->opens;
        while (*link != file)
            link = &(*link)->next;
        *link = file->next;
        cache_wake(mount->cache, &inode->opens);
        list_remove(&file->link);
        node_allow_close(&inode->node);
        node_put(&inode->node);
    }
    cache_unlock(mount->cache);
    if (is_last) {
        handle_close(file->handle, file->writes_on_close); /* a mapping may write after the flush */
        free(file);
    }
}

void for_each_open_file(struct mount *mount, bool (*is_wanted)(const struct open_file *),
                        void (*visit)(struct open_file *))
{
    struct open_file *visited = NULL; /* its reference keeps our place in the list */

    cache_lock(mount->cache);
    for (struct list *link = mount->opens.prev; link != &mount->opens; link = link->prev) {
        struct open_file *file = CONTAINER_OF(link, struct open_file, link);
        if (!is_wanted(file))
            continue;
        file->refs++;
        cache_unlock(mount->cache);
        if (visited)
            open_file_put(visited);
        visited = file;
        visit(file);
        cache_lock(mount->cache);
    }
    cache_unlock(mount->cache);
    if (visited)
        open_file_put(visited);
}

static void on_open(fuse_req_t request, fuse_ino_t number, struct fuse_file_info *info)
{
    struct mount *mount = mount_of(request);
    struct inode *inode = inode_at(mount, number);
    bool truncates = (info->flags & O_TRUNC) != 0;
    uint32_t changes_heard = inode->changes_heard;
    struct vmio_file *handle;

    if (quiesce_serve_open(request))
        return;
    int error = inode_confirm_rights(request, inode);
    if (!error)
        error = estale_open(request, &inode->node, passed_flags(info->flags), &handle);
    if (!error)
        error = set_up(mount, inode, handle, info->flags, info);
    if (!error && truncates && mount->is_synchronous &&
        (error = open_file_sync_change(open_file_of(info), ALL_PAGES))) {
        session_pass_through(0);
        open_file_put(open_file_of(info));
    }
    if (error) {
        reply_status(request, error);
        return;
    }
    if (inode->changes_heard != changes_heard) /* perhaps after our stat, and before enlist */
        open_file_poll_soon(open_file_of(info));
    if (truncates)
        drop_setid_bits(request, inode);
    if (fuse_reply_open(request, info))
        open_file_put(open_file_of(info));
}

/* Both give a handle and an entry that is counted, or else neither. */
static int create_named(fuse_req_t request, struct node *parent, struct open_request wanted,
                        struct vmio_file **handle, struct fuse_entry_param *entry)
{
    struct mount *mount = mount_of(request);
    bool is_exclusive = (wanted.flags & O_EXCL) != 0;

    wanted.flags |= O_CREAT | O_EXCL;
    int error = tree_open_file(parent, wanted, handle);
    /* Someone has just made it in the source. The kernel must look again, and check the rights. */
    if (error)
        return error == -EEXIST && !is_exclusive ? -ESTALE : error;

    if (mount->syncs_directories)
        error = node_sync_directory(parent, false);
    if (!error && !(error = inode_look_up(request, parent, wanted.path, true, entry))) {
        cache_lock(mount->cache);
        error = node_has_handle(&inode_at(mount, entry->ino)->node, *handle) ? 0 : -ESTALE;
        cache_unlock(mount->cache);
        if (error)
            inode_forget(mount, inode_at(mount, entry->ino), 1);
    }
    if (error)
        handle_close(*handle, false);
    return error;
}

/* The node has a hold too. */
static int create_anonymous(fuse_req_t request, struct node *parent, struct open_request wanted,
                            struct vmio_file **handle, struct fuse_entry_param *entry)
{
    struct mount *mount = mount_of(request);
    struct node_attributes attrs;
    struct node *node;

    wanted.flags &= O_ACCMODE | O_APPEND | O_EXCL;
    int error = tree_open_anonymous(parent, wanted, &node, handle);
    if (error)
        return error;
    if (!(error = node_stat(node, &attrs))) {
        attrs.st.st_nlink = 1; /* the kernel takes one off, as for a name that it removes */
        attrs.valid_ns = 0;
        inode_enter(mount, fuse_req_ctx(request)->pid, (struct inode *)node, &attrs, entry);
        return 0;
    }
    cache_lock(mount->cache);
    node_allow_close(node);
    node_put(node);
    cache_unlock(mount->cache);
    handle_close(*handle, false);
    return error;
}

static void on_create(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode,
                      struct fuse_file_info *info)
{
    struct mount *mount = mount_of(request);
    struct open_request wanted = {.path = name,
                                  .flags = passed_flags(info->flags),
                                  .mode = mode,
                                  .user = paying_user(request)};
    bool is_anonymous = session_opcode() == OPCODE_TMPFILE;
    struct fuse_entry_param entry;
    struct vmio_file *handle;

    if ((info->flags & O_ACCMODE) == O_RDONLY)
        wanted.flags &= ~O_TRUNC;
    become_caller(request);
    int error = (is_anonymous ? create_anonymous : create_named)(request, node_at(request, parent),
                                                                 wanted, &handle, &entry);
    become_self(mount);
    if (error) {
        reply_status(request, error);
        return;
    }

    struct inode *inode = inode_at(mount, entry.ino);
    error = set_up(mount, inode, handle, info->flags & ~O_TRUNC, info);
    if (is_anonymous) {
        cache_lock(mount->cache);
        node_allow_close(&inode->node);
        cache_unlock(mount->cache);
    }
    if (error)
        reply_status(request, error);
    else if ((error = fuse_reply_create(request, &entry, info)))
        open_file_put(open_file_of(info));
    if (error)
        inode_forget(mount, inode, 1);
}

static void on_flush(fuse_req_t request, fuse_ino_t number, struct fuse_file_info *info)
{
    struct open_file *file = open_file_of(info);

    reply_status(request, file && file->handle->writable ? file->operations->flush(file) : 0);
}

static void on_release(fuse_req_t request, fuse_ino_t number, struct fuse_file_info *info)
{
    /* First, since the close may wait for the source, and reads queue behind a release. */
    reply_status(request, 0);
    if (open_file_of(info))
        open_file_put(open_file_of(info));
}

void add_open_operations(struct fuse_lowlevel_ops *operations)
{
    operations->open = on_open;
    operations->create = on_create;
    operations->flush = on_flush;
    operations->release = on_release;
}
