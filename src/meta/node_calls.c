/* Calls on a node itself. Most go through /proc, since an O_PATH descriptor allows little else. */
#include <fcntl.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "meta/tree.h"
#include "util/error.h"

/* ---- Opening ---- */

struct file_attempt {
    struct node *node;
    struct open_request request;
    struct vmio_file *handle;
    uint64_t name_key;
    struct file *unchanged;             /* the record that must still be current, or NULL */
    const struct timespec *known_ctime; /* stands for the source's in that comparison, or NULL */
    bool needs_name;
};

static int identify(void *context, int fd, struct file_status *status, void **owner)
{
    struct file_attempt *attempt = context;
    struct node *node = attempt->node;
    struct node_attributes attrs;
    int error = tree_take_status(node->tree, fd, "", status, &attrs);

    if (!error && !node_recognizes(node, attempt->name_key, fd, &attrs))
        error = -ESTALE;
    if (attempt->known_ctime)
        status->st.st_ctim = *attempt->known_ctime;
    if (!error && attempt->unchanged && !file_is_as_cached(attempt->unchanged, fd, &status->st))
        error = -ECANCELED;
    if (error)
        return fail_errno(error, "cannot open %s", attempt->request.path);
    attempt->request.is_exclusive =
        node->tree->coherence == COHERENCE_EXCLUSIVE && !node_may_have_twin(node, &attrs);
    if ((attempt->request.flags & O_ACCMODE) != O_RDONLY)
        node_note_writer(node, &attrs);
    node_claim_file(node, status, owner);
    return 0;
}

static int open_by_name(void *context, int dirfd, const char *name)
{
    struct file_attempt *attempt = context;
    struct vmio_tree *tree = attempt->node->tree;

    attempt->request.dirfd = dirfd;
    attempt->request.path = name;
    attempt->name_key = attempt->node->name_link.key;
    cache_unlock(tree->cache);
    int error = handle_open(tree->meta->files, &attempt->request, &attempt->handle);
    cache_lock(tree->cache);
    return error == -EISDIR || error == -EINVAL || error == -ENXIO ? -ESTALE : error;
}

static int open_kept(struct file_attempt *attempt)
{
    struct backing *kept_open = attempt->node->kept_open;
    char path[FD_PATH_BYTES];

    if (attempt->needs_name && !attempt->node->is_unlinked)
        return -ESTALE;
    attempt->request.flags &= ~O_NOFOLLOW;
    backing_get(kept_open);
    int error = open_by_name(attempt, AT_FDCWD, fd_path(kept_open->fd, path));
    backing_put(attempt->node->tree->cache, kept_open);
    /* A reconnection has taken its name, which may lead to another file now. */
    return error == -ENOTCONN && tree_generation(attempt->node->tree) ? -ESTALE : error;
}

static int open_file(struct file_attempt *attempt)
{
    struct node *node = attempt->node;

    if (node->is_superseded)
        return -ESTALE;
    attempt->request.flags |= O_NOFOLLOW;
    attempt->request.identify = identify;
    attempt->request.context = attempt;
    int error = node->kept_open && !node->parent ? open_kept(attempt)
                                                 : node_reach(node, open_by_name, attempt);
    if (error == -ESTALE && node->kept_open && node->is_deleted) /* while we looked for it */
        error = open_kept(attempt);
    if (error || !node->is_superseded) /* that too may have happened meanwhile */
        return error;
    cache_unlock(node->tree->cache);
    handle_close(attempt->handle, false);
    cache_lock(node->tree->cache);
    return -ESTALE;
}

int node_open_unchanged(struct node *node, struct file *record, struct vmio_file **handle)
{
    struct file_attempt attempt = {node, {.flags = O_RDONLY, .user = NO_USER}, .unchanged = record};
    struct node_attributes known;

    /* Nobody else writes an exclusive source, so a change time tells only of a mode or a link. */
    if (record && node->tree->coherence == COHERENCE_EXCLUSIVE) {
        cache_unlock(node->tree->cache);
        if (node_stat(node, &known) == 0)
            attempt.known_ctime = &known.st.st_ctim;
        cache_lock(node->tree->cache);
    }
    int error = open_file(&attempt);
    *handle = attempt.handle;
    return error;
}

static int open_node(struct node *node, int flags, uid_t user, bool needs_name,
                     struct vmio_file **handle)
{
    /* Nothing is truncated until we know that it is the right file. */
    struct file_attempt attempt = {node,
                                   {.flags = flags & ~(O_TRUNC | O_CREAT | O_EXCL), .user = user},
                                   .needs_name = needs_name};
    struct own_change change;

    if ((flags & O_TRUNC) && (flags & O_ACCMODE) == O_RDONLY)
        attempt.request.flags |= O_RDWR;
    bool writes = (attempt.request.flags & O_ACCMODE) != O_RDONLY;
    cache_lock(node->tree->cache);
    int error = change_begin(&change, writes ? node : NULL) ?: open_file(&attempt);
    if (!error && writes)
        node_invalidate_locked(node);
    change_end(&change);
    cache_unlock(node->tree->cache);

    if (!error && (flags & O_TRUNC) && (error = handle_truncate(attempt.handle, 0)))
        handle_close(attempt.handle, false);
    *handle = attempt.handle;
    return error;
}

int node_open_file(struct node *node, int flags, uid_t user, struct vmio_file **handle)
{
    return open_node(node, flags, user, false, handle);
}

int node_open_named(struct node *node, int flags, uid_t user, struct vmio_file **handle)
{
    return open_node(node, flags, user, true, handle);
}

/* ---- Attributes ---- */

/* One call on a node, made without the lock. */
struct call {
    struct node *node;
    struct backing *descriptor;
    struct stat record;
    struct own_change change;
    char path[FD_PATH_BYTES];
};

enum call_effect {
    CALL_READS,
    CALL_CHANGES,
    CALL_DISTURBS, /* it may change a file's stamp, or our right to open what lies in a directory */
};

static int begin_call(struct call *call, struct node *node, enum call_effect effect)
{
    call->node = node;
    cache_lock(node->tree->cache);
    int error = effect == CALL_DISTURBS
                    ? change_begin(&call->change, node)
                    : change_announce(&call->change, effect == CALL_CHANGES ? node : NULL);
    if (!error)
        error = node_descriptor(node, &call->descriptor);
    if (error)
        change_end(&call->change);
    call->record = node_record(node);
    cache_unlock(node->tree->cache);
    if (!error)
        fd_path(call->descriptor->fd, call->path);
    cache_count(node->tree->cache, IO_META_CALLS, 1);
    return error;
}

static int end_call(struct call *call, bool may_have_changed, long result)
{
    struct node *node = call->node;
    struct cache *cache = node->tree->cache;
    struct node_attributes attrs;

    cache_lock(cache);
    if (may_have_changed)
        node_invalidate_locked(node);
    /* An overlay may have copied it up, under a new number. */
    if (may_have_changed && has_weak_numbers(node_volume(node)) &&
        node_volume(node)->device->traits.local &&
        tree_ask(node->tree, call->descriptor->fd, "", &attrs) == 0)
        node_confirm(node, &attrs);
    change_end(&call->change);
    backing_put_and_wait(cache, call->descriptor);
    cache_unlock(cache);
    return (int)result;
}

/* A write takes privileges off a file, so one that came before them must not reach it after. */
static int write_before_privileges(const struct call *call)
{
    return files_write_inode(call->node->tree->meta->files, &call->record);
}

int node_chmod(struct node *node, mode_t mode)
{
    struct call call;
    int error = begin_call(&call, node, CALL_DISTURBS);
    if (error)
        return error;

    if (node->type == S_IFREG && (mode & (S_ISUID | S_ISGID)))
        error = write_before_privileges(&call);
    return end_call(&call, true, error ?: errno_result(chmod(call.path, mode & ALLPERMS)));
}

int node_chown(struct node *node, uid_t uid, gid_t gid)
{
    struct call call;
    int error = begin_call(&call, node, CALL_DISTURBS);
    if (error)
        return error;

    return end_call(&call, true,
                    errno_result(fchownat(call.descriptor->fd, "", uid, gid, AT_EMPTY_PATH)));
}

static int set_times(void *path, const struct timespec times[2])
{
    return (int)errno_result(utimensat(AT_FDCWD, path, times, 0));
}

int node_set_times(struct node *node, const struct timespec times[2])
{
    struct call call;
    int error = begin_call(&call, node, node->directory ? CALL_CHANGES : CALL_DISTURBS);
    if (error)
        return error;

    return end_call(
        &call, true,
        files_set_times(node->tree->meta->files, &call.record, times, set_times, call.path));
}

int node_setxattr(struct node *node, const char *name, const void *value, size_t size, int flags)
{
    struct call call;
    int error = begin_call(&call, node, CALL_DISTURBS);
    if (error)
        return error;

    if (value && strcmp(name, "security.capability") == 0)
        error = write_before_privileges(&call);
    if (!error)
        error = (int)errno_result(value ? setxattr(call.path, name, value, size, flags)
                                        : removexattr(call.path, name));
    if (error == node->tree->no_xattrs_error) /* or "cp -p" would fail */
        error = -EOPNOTSUPP;
    return end_call(&call, true, error);
}

int node_sync_directory(struct node *node, bool data_only)
{
    const struct system *system = node->tree->cache->system;
    struct call call;
    int error = begin_call(&call, node, CALL_READS);
    if (error)
        return error;

    int fd = system->open(AT_FDCWD, call.path, O_RDONLY | O_DIRECTORY, 0);
    if (fd < 0)
        return end_call(&call, false, fd);
    cache_count(node->tree->cache, IO_SYNCS, 1);
    error = system->sync(fd, data_only);
    system->close(fd);
    return end_call(&call, false, error);
}

int node_file_attributes(struct node *node, unsigned long request, bool changes, void *argument)
{
    const struct system *system = node->tree->cache->system;
    struct call call;
    int error = begin_call(&call, node, changes ? CALL_DISTURBS : CALL_READS);
    if (error)
        return error;

    /* An immutable or append-only file could not take what is still unwritten. */
    if (changes && (error = files_write_inode(node->tree->meta->files, &call.record)))
        return end_call(&call, false, error);
    int fd = system->open(AT_FDCWD, call.path, O_RDONLY | O_NONBLOCK, 0);
    if (fd < 0)
        return end_call(&call, false, fd);
    error = (int)errno_result(ioctl(fd, request, argument));
    system->close(fd);
    return end_call(&call, changes, error);
}
