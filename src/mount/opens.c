/* Requests that open and close files. */
#include <fcntl.h>
#include <stdlib.h>

#include "mount/fastmap.h"
#include "mount/steer.h"

/* The kernel sends fsync for O_SYNC, except on the direct path, where data.c sees to it. */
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
    while (inode->bars_writers && file->handle->writable)
        cache_sleep(mount->cache, &inode->bars_writers, WAIT_LOCK);
    node_get(&inode->node);
    node_hold(&inode->node, file->handle->backing);
    file->next = inode->opens;
    inode->opens = file;
    list_init(&file->link);
    list_move_back(&mount->opens, &file->link);
    if (!node_is_watched(&inode->node))
        notifier_wake(mount);

    bool is_outdated = mount->coherence != COHERENCE_EXCLUSIVE &&
                       inode->attribute_stamp != file->handle->file->stamp;
    cache_unlock(mount->cache);
    return is_outdated;
}

/* Takes the handle over. */
static int set_up(struct mount *mount, struct inode *inode, struct vmio_file *handle,
                  bool replaces_contents, struct fuse_file_info *info)
{
    struct open_file *file = malloc(sizeof *file);
    if (!file) {
        handle_close(handle, false);
        return -ENOMEM;
    }
    *file = (struct open_file){
        .mount = mount,
        .inode = inode,
        .handle = handle,
        .writes_on_close =
            handle->writable && (replaces_contents || mount->coherence == COHERENCE_TTL),
        .refs = 1,
    };
    bool is_outdated = enlist(mount, file);
    front_prepare_open(file, replaces_contents);
    if (is_outdated)
        changes_found_at_open(mount, file);
    steer_open(mount, file);
    int backing_id = fastmap_open(mount, file, replaces_contents);
    session_pass_through(backing_id);
    info->keep_cache = !backing_id;
    info->fh = (uintptr_t)file;
    info->direct_io = !mount->has_front && !backing_id;
    info->noflush = !file->writes_on_close;
    return 0;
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
        node_unhold(&inode->node);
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
        error =
            node_open_file(&inode->node, passed_flags(info->flags), paying_user(request), &handle)
                ?: set_up(mount, inode, handle, truncates, info);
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

static int create(fuse_req_t request, struct node *parent, const char *name, mode_t mode, int flags,
                  struct vmio_file **handle)
{
    struct open_request wanted = {.path = name,
                                  .flags = passed_flags(flags) | O_CREAT | O_EXCL,
                                  .mode = mode,
                                  .user = paying_user(request)};

    if ((flags & O_ACCMODE) == O_RDONLY)
        wanted.flags &= ~O_TRUNC;
    become_caller(request);
    int error = tree_open_file(parent, wanted, handle);
    become_self(mount_of(request));
    /* Someone has just made it in the source. The kernel must look again, and check the rights to
     * it. */
    return error == -EEXIST && !(flags & O_EXCL) ? -ESTALE : error;
}

static void on_create(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode,
                      struct fuse_file_info *info)
{
    struct mount *mount = mount_of(request);
    struct fuse_entry_param entry;
    struct vmio_file *handle;
    int error = create(request, node_at(request, parent), name, mode, info->flags, &handle);
    if (error) {
        reply_status(request, error);
        return;
    }

    error = inode_look_up(request, node_at(request, parent), name, true, &entry);
    struct inode *inode = error ? NULL : inode_at(mount, entry.ino);
    cache_lock(mount->cache);
    if (inode && !node_has_handle(&inode->node, handle))
        error = -ESTALE;
    cache_unlock(mount->cache);
    if (error)
        handle_close(handle, false);
    else
        error = set_up(mount, inode, handle, false, info);

    if (error)
        reply_status(request, error);
    else if ((error = fuse_reply_create(request, &entry, info)))
        open_file_put(open_file_of(info));
    if (error && inode)
        inode_forget(mount, inode, 1);
}

static void on_flush(fuse_req_t request, fuse_ino_t number, struct fuse_file_info *info)
{
    const struct open_file *file = open_file_of(info);
    int result = file && file->writes_on_close ? fastmap_commit(mount_of(request), file->inode) : 0;

    reply_status(request, result == NOT_FASTMAP ? handle_publish(file->handle) : result);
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
