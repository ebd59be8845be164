/* Opening and closing. Each of these opens gets a descriptor of its own, so the kernel checks it.
 */
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "file/files.h"
#include "file/read/streams.h"
#include "file/read/tiered.h"
#include "file/write/state.h"
#include "util/error.h"

/* The cache does what these ask for. */
#define OWN_FLAGS (O_DIRECT | O_SYNC | O_DSYNC | O_APPEND | O_TRUNC | O_NOATIME)

static int open_backing(struct files *files, const struct open_request *request, bool *is_limited)
{
    const struct system *system = files->cache->system;
    int access = request->flags & O_ACCMODE;
    /* Opening a FIFO must not hang. set_direct takes the flag off again. */
    int flags = (request->flags & ~(OWN_FLAGS | O_ACCMODE)) | O_NONBLOCK;

    if (access == O_ACCMODE || (request->flags & O_PATH))
        return fail(-EINVAL, "cannot open %s: the flags give no way to read or write it",
                    request->path);
    if (access == O_RDONLY && (request->flags & O_TRUNC))
        return fail(-EINVAL, "cannot open %s: O_TRUNC needs write access", request->path);

    /* Write-back must read the rest of a page, and write it anywhere. */
    cache_count(files->cache, IO_META_CALLS, 1);
    int fd = system->open(request->dirfd, request->path, flags | (access ? O_RDWR : O_RDONLY),
                          request->mode);
    if (fd == -EWOULDBLOCK) { /* a regular file, whose lease is being broken */
        flags &= ~O_NONBLOCK;
        fd = system->open(request->dirfd, request->path, flags | (access ? O_RDWR : O_RDONLY),
                          request->mode);
    }
    *is_limited = access != O_RDONLY && (fd == -EACCES || fd == -EPERM);
    if (*is_limited)
        fd = system->open(request->dirfd, request->path,
                          flags | access | (request->flags & O_APPEND), request->mode);
    return fd < 0 ? fail_errno(fd, "cannot open %s", request->path) : fd;
}

static int examine(struct backing *backing, const char *path, struct file_status *status)
{
    int error = backing->system->status(backing->fd, status);
    if (error)
        return fail_errno(error, "cannot stat %s", path);
    if (S_ISDIR(status->st.st_mode))
        return fail_errno(-EISDIR, "cannot open %s", path);
    if (!S_ISREG(status->st.st_mode) && !S_ISBLK(status->st.st_mode))
        return fail(-EINVAL, "cannot open %s: it is neither a regular file nor a block device",
                    path);

    uint32_t alignment = status->direct_alignment;
    if (alignment && alignment <= PAGE_BYTES &&
        backing->system->set_direct(backing->fd, true) == 0) {
        backing->alignment = alignment;
        return 0;
    }
    error = backing->system->set_direct(backing->fd, false);
    return error ? fail_errno(error, "cannot set up %s", path) : 0;
}

static bool may_set_time(const struct stat *st)
{
    uid_t self = geteuid();

    return S_ISBLK(st->st_mode) || self == 0 || self == st->st_uid;
}

static void reload_pins(struct vmio_file *handle)
{
    struct page_range pin = {0, 0};

    if (!handle->readable || !handle->file->lacks_pins || handle_connect(handle, CHANGE_ACCEPTED))
        return;
    handle->file->lacks_pins = false;
    while ((pin = ranges_next(&handle->file->pins, pin.end)).first < END_OF_PAGES)
        load_range(handle, pin, true);
}

void handle_reload_pins(struct vmio_file *handle)
{
    cache_lock(handle->cache);
    reload_pins(handle);
    cache_unlock(handle->cache);
}

/* A stat of a new descriptor, and when it was asked for. */
struct sample {
    struct file_status status;
    struct timespec time;
    uint64_t ticket;
};

/* sample may be NULL. */
static int revalidate(struct vmio_file *handle, struct sample *sample)
{
    struct file *file = handle->file;

    /* If nobody has written the file through us since the sample, a second stat can add nothing. */
    if (!sample || file->refs > 1 || pages_are_many(file) ||
        files_overlay(file->device->files, &sample->status.st, sample->ticket) != OVERLAY_NONE)
        return file_refresh(file, handle->backing->fd, REFRESH_OPEN);
    file_adopt(file, &sample->status.st, sample->time);
    return 0;
}

/* Takes over the reference to the owner, which may be NULL. */
static int find_record(struct files *files, struct vmio_file *handle, struct sample *sample,
                       void *owner)
{
    int error = file_get(files, handle->backing->fd, &sample->status, owner, &handle->file);

    if (!error && owner && !handle->file->owner) {
        handle->file->owner = owner;
        handle->file->is_unreachable = false;
    } else if (owner) {
        files->release_owner(owner);
    }
    if (!error)
        sample->status.st.st_ino = handle->file->node.key;
    return error;
}

static int attach(struct files *files, struct vmio_file *handle, struct sample *sample, void *owner)
{
    const struct stat *st = &sample->status.st;
    int error = find_record(files, handle, sample, owner);
    if (error)
        return error;

    struct file *file = handle->file;
    handle->backing->closer = &file->device->queue->pool;
    handle->backing->generation = file->device->generation;
    /* A block device cannot tell us of changes, so its pages last while it is open. */
    bool is_current = file->is_block_device ? file->handles > 0 : file->stamp == stamp_of(st);
    error = is_current ? 0 : revalidate(handle, file->is_block_device ? NULL : sample);
    if (!error)
        reload_pins(handle);
    if (!error && handle->writable)
        error = writes_attach(handle, st);
    if (error) {
        file_put(file);
        return error;
    }
    file->handles++;
    list_move_back(&files->handles, &handle->link);
    cache_count(files->cache, handle->backing->alignment ? IO_DIRECT_OPENS : IO_BUFFERED_OPENS, 1);
    return 0;
}

static int set_up(struct files *files, struct vmio_file *handle, const struct open_request *request,
                  bool is_limited)
{
    struct sample sample = {.time = files->cache->system->wall_time(),
                            .ticket = files_overlay_ticket(files)};
    struct stat *st = &sample.status.st;
    int error = examine(handle->backing, request->path, &sample.status);
    if (error)
        return error;

    handle->backing->can_write_back = handle->writable && !is_limited;
    handle->backing->can_set_time = may_set_time(st);
    handle->backing->only_appends = is_limited && (handle->flags & O_APPEND);
    handle->is_fresh = (handle->flags & O_TRUNC) || ((handle->flags & O_CREAT) && st->st_size == 0);
    cache_lock(files->cache);
    struct stat as_in_source = *st;
    void *owner = NULL;
    if (request->identify)
        error = request->identify(request->context, handle->backing->fd, &sample.status, &owner);
    handle->is_exclusive =
        request->is_exclusive || options_value(&files->cache->options, OPTION_WRITE_EXCLUSIVE, 0);
    if (!error)
        error = attach(files, handle, &sample, owner);
    if (!error)
        tiered_open(handle, &as_in_source);
    if (!error && !request->identify) /* a tree knows when it gives a file a name */
        handle->file->is_anonymous |= st->st_nlink == 0;
    cache_unlock(files->cache);
    return error;
}

static int empty_if_asked(struct vmio_file *handle)
{
    bool was_just_made =
        (handle->flags & O_CREAT) && file_size(handle->file) == 0 && (handle->flags & O_EXCL);

    if (!(handle->flags & O_TRUNC) || handle->file->is_block_device || was_just_made)
        return 0;
    return handle_truncate(handle, 0);
}

static int make_handle(struct files *files, const struct open_request *request, int fd,
                       bool is_limited, struct vmio_file **result)
{
    struct vmio_file *handle = malloc(sizeof *handle);
    struct backing *backing = malloc(sizeof *backing);
    int access = request->flags & O_ACCMODE;
    int error = -ENOMEM;

    if (handle && backing) {
        *backing = (struct backing){.system = files->cache->system, .fd = fd, .refs = 1};
        *handle = (struct vmio_file){
            .cache = files->cache,
            .backing = backing,
            .flags = request->flags,
            .user = request->user,
            .readable = access != O_WRONLY,
            .writable = access != O_RDONLY,
        };
        list_init(&handle->link);
        list_init(&handle->stream_link);
        error = set_up(files, handle, request, is_limited);
    } else {
        fail(error, "out of memory");
    }
    if (error) {
        files->cache->system->close(fd);
        free(backing);
        free(handle);
        return error;
    }
    error = empty_if_asked(handle);
    if (error)
        handle_close(handle, false);
    else
        *result = handle;
    return error;
}

int handle_open(struct files *files, const struct open_request *request, struct vmio_file **handle)
{
    bool is_limited = false;
    int fd = open_backing(files, request, &is_limited);

    return fd < 0 ? fd : make_handle(files, request, fd, is_limited, handle);
}

int handle_open_cached(struct files *files, const struct stat *st, struct backing *backing,
                       struct vmio_file **result)
{
    struct file *file = file_find(files, st);

    if (file && file->writes && file->writes->backing->can_write_back)
        backing = file->writes->backing;
    if (!file || !backing)
        return -ESTALE;
    struct vmio_file *handle = malloc(sizeof *handle);
    if (!handle)
        return fail(-ENOMEM, "out of memory");

    *handle = (struct vmio_file){
        file, files->cache, backing, .flags = O_RDONLY, .user = NO_USER, .readable = true};
    list_init(&handle->link);
    list_init(&handle->stream_link);
    list_move_back(&files->handles, &handle->link);
    backing_get(backing);
    file->refs++;
    file->handles++;
    handle->is_borrowed = true;
    *result = handle;
    return 0;
}

int handle_close(struct vmio_file *handle, bool write_first)
{
    struct cache *cache = handle->cache;
    struct file *file = handle->file;
    struct device *device = file->device;
    int error = 0;

    cache_lock(cache);
    if (handle->lazy)
        handle->lazy->release(handle->lazy);
    list_remove(&handle->link);
    streams_leave(handle);
    tier_name_put(handle->tier_name);
    if (--file->handles == 0 && handle->backing &&
        ((file->writes && !handle->is_borrowed) || file->may_be_deleted))
        file_drop_if_deleted(file, handle->backing);
    if (handle->writable) {
        if (write_first || file->is_anonymous)
            error = writes_for_close(file->writes);
        writes_put(file->writes);
    }
    ranges_clear(&handle->sequential, &cache->records);
    ranges_clear(&handle->random, &cache->records);
    ranges_clear(&handle->noreuse, &cache->records);
    file_put(file);
    int close_error = handle->backing ? backing_put_and_wait(cache, handle->backing) : 0;
    if (handle->writable && !device->files->stopping)
        writes_limit_closed(device);
    cache_unlock(cache);
    free(handle);
    return error ? error : close_error;
}

struct handle_access handle_access(const struct vmio_file *handle)
{
    return (struct handle_access){
        .readable = handle->readable,
        .writable = handle->writable,
        .is_exclusive = handle->is_exclusive,
        .can_write_back = handle->writable && handle->backing->can_write_back,
        .user = handle->user,
        .is_lazy = handle->lazy != NULL,
    };
}

uint64_t handle_size(const struct vmio_file *handle)
{
    return file_size(handle->file);
}

struct file_version handle_version(struct vmio_file *handle)
{
    const struct file *file = handle->file;

    cache_lock(handle->cache);
    struct file_version version = {file->stamp, file->seen_stamp, file->data_generation,
                                   writes_are_settled(file->writes), file->lacks_pins};
    cache_unlock(handle->cache);
    return version;
}

/* Pages that were written must not go on mere suspicion: a failed fsync will need them. */
static bool may_have_changed(const struct file *file, const struct stat *st)
{
    const struct writes *writes = file->writes;

    if (writes && (writes->syncing || writes->unsynced) && !file->is_suspect &&
        stamp_of(st) == file->seen_stamp)
        return false;
    return stamp_of(st) != file->stamp;
}

static int revalidate_by_descriptor(struct vmio_file *handle)
{
    struct file_status status;

    /* First without the file's sleep lock, so that a stalled source does not stop its writers. */
    int error = file_status(handle->file, handle->backing->fd, &status);
    if (!error && may_have_changed(handle->file, &status.st))
        error = file_refresh(handle->file, handle->backing->fd, REFRESH_POLL);
    return error;
}

int handle_revalidate(struct vmio_file *handle)
{
    cache_lock(handle->cache);
    int error =
        handle->backing ? revalidate_by_descriptor(handle) : handle->lazy->revalidate(handle->lazy);
    cache_unlock(handle->cache);
    return error;
}

int handle_stat(struct vmio_file *handle, struct stat *st)
{
    struct files *files = handle->file->device->files;
    struct file_status status = {0};
    uint64_t ticket;
    ino_t number;
    int error;

    cache_lock(handle->cache);
    do {
        ticket = files_overlay_ticket(files);
        error = file_status(handle->file, handle->backing->fd, &status);
        number = status.st.st_ino;
        status.st.st_ino = handle->file->node.key;
    } while (!error && files_overlay(files, &status.st, ticket) == OVERLAY_STALE);
    status.st.st_ino = number;
    status.st.st_size = (off_t)file_size(handle->file);
    cache_unlock(handle->cache);
    if (!error)
        *st = status.st;
    return error;
}

static int set_backing_times(void *backing, const struct timespec times[2])
{
    const struct backing *own = backing;
    int error = own->system->set_times(own->fd, times);

    return error ? backing_fail(own, error, "set the times of") : 0;
}

struct stat handle_identity(struct vmio_file *handle)
{
    cache_lock(handle->cache);
    struct stat identity = file_identity(handle->file);
    cache_unlock(handle->cache);
    return identity;
}

int handle_set_times(struct vmio_file *handle, const struct timespec times[2])
{
    struct stat identity = handle_identity(handle);

    cache_count(handle->cache, IO_META_CALLS, 1);
    return files_set_times(handle->file->device->files, &identity, times, set_backing_times,
                           handle->backing);
}
