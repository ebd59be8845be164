/* Requests on the data of open files. */
#include <fcntl.h>
#include <semaphore.h>
#include <stdlib.h>
#include <unistd.h>

#include "mount/ops/ops.h"
#include "rules/rules.h"

#define STREAM_SLACK_BYTES (4 * MIB) /* the kernel's requests overtake each other */
#define DROP_STEP_BYTES (8 * MIB)
#define COPY_BUFFER_BYTES (256 * KIB)
#define COPY_MAX_BYTES (64 * MIB) /* in one request, so that a long copy can be interrupted */

/* Buffers for copies lie outside the budget. More are made only when the source seems stalled. */
#define MAX_BUFFERS 6
#define BUFFER_PATIENCE_SECONDS 2

static sem_t buffer_slots;

struct buffer {
    char *bytes; /* or NULL */
    bool has_slot;
};

static struct buffer buffer_get(size_t size)
{
    struct timespec deadline;

    clock_gettime(CLOCK_MONOTONIC, &deadline);
    deadline.tv_sec += BUFFER_PATIENCE_SECONDS;
    bool has_slot =
        size > PAGE_BYTES && sem_clockwait(&buffer_slots, CLOCK_MONOTONIC, &deadline) == 0;
    return (struct buffer){malloc(size), has_slot};
}

static void buffer_put(struct buffer buffer)
{
    free(buffer.bytes);
    if (buffer.has_slot)
        sem_post(&buffer_slots);
}

/* A stream's start stays in front, for a loop. Beyond what fits, it would only push others out. */
static void drop_behind_stream(struct mount *mount, struct open_file *file, uint64_t offset,
                               size_t len)
{
    uint64_t fitting_bytes =
        excess(mount->ram_bytes, engine_counter(mount->engine, MEMORY_BUDGET)) / 2;

    pthread_mutex_lock(&file->stream_mutex);
    if (offset > file->stream_end + STREAM_SLACK_BYTES ||
        offset + STREAM_SLACK_BYTES < file->stream_end)
        file->stream_start = file->stream_end = file->dropped_end = offset;
    file->stream_end = max_u64(file->stream_end, offset + len);
    uint64_t start = max_u64(file->dropped_end, file->stream_start + fitting_bytes);
    bool is_due = offset >= start + DROP_STEP_BYTES + STREAM_SLACK_BYTES;
    file->dropped_end = is_due ? start + DROP_STEP_BYTES : start;
    pthread_mutex_unlock(&file->stream_mutex);
    if (!is_due)
        return;
    mount_lock(mount);
    front_drop_later(mount, (struct front_range){file->inode, (off_t)start, DROP_STEP_BYTES});
    mount_unlock(mount);
}

struct reading {
    fuse_req_t request;
    struct open_file *file;
    unsigned source_calls; /* of this thread, when it began */
    int error;
};

/* Unless they prove to be of another version of the file. */
static void reply_bytes(void *context, const struct iovec *iov, int count)
{
    struct reading *reading = context;

    if (reading->file->mount->skips_opens)
        reading->error = unopened_admit_read(reading->file, engine_source_calls_of_thread() !=
                                                                reading->source_calls);
    if (!reading->error)
        fuse_reply_iov(reading->request, iov, count);
}

/* For a budget too small, or too busy, to hold the whole range at once. */
static int reply_with_copy(struct reading *reading, size_t size, uint64_t offset)
{
    struct open_file *file = reading->file;
    struct buffer buffer = buffer_get(size);
    ssize_t len = buffer.bytes ? file->operations->read(file, buffer.bytes, size, offset) : -ENOMEM;

    if (len >= 0)
        reply_bytes(reading, &(struct iovec){buffer.bytes, (size_t)len}, 1);
    buffer_put(buffer);
    return len < 0 ? (int)len : 0;
}

static void note_front_pages(struct open_file *file)
{
    struct mount *mount = file->mount;

    if (!mount->skips_opens && !file->inode->has_pages) { /* or unopened.c keeps track */
        mount_lock(mount);
        file->inode->has_pages = true;
        mount_unlock(mount);
    }
}

/* The kernel is about to get these pages. */
static void note_front_read(struct open_file *file, uint64_t offset, size_t size)
{
    note_front_pages(file);
    if (file->mount->has_front)
        drop_behind_stream(file->mount, file, offset, size);
}

bool serve_read_hit(struct mount *mount, const struct request *request)
{
    struct open_file *file = open_file_of(&(struct fuse_file_info){.fh = request->files[0]});

    if (!file || !file->is_ordinary || mount->skips_opens)
        return false;
    if (request->is_for_pages)
        note_front_read(file, request->offset, request->size);
    return handle_read_hit(file->handle, request->offset, request->size, session_reply_pieces,
                           mount);
}

/* Leaves the answer to the caller if it fails. */
static int serve_read(fuse_req_t request, struct open_file *file, size_t size, uint64_t offset)
{
    struct reading reading = {request, file, engine_source_calls_of_thread()};

    if (request_in_service()->is_for_pages)
        note_front_read(file, offset, size);
    int error = file->is_ordinary
                    ? handle_read_in_place(file->handle, offset, size, reply_bytes, &reading)
                    : -EAGAIN;
    if (error == -EAGAIN)
        error = reply_with_copy(&reading, size, offset);
    return error ?: reading.error;
}

static void on_read(fuse_req_t request, fuse_ino_t number, size_t size, off_t offset,
                    struct fuse_file_info *info)
{
    struct mount *mount = mount_of(request);
    struct inode *inode = inode_at(mount, number);
    struct open_file *file = open_file_of(info);
    struct open_file *implicit = NULL;
    int error = file ? 0 : implicit_open(mount, inode, paying_user(request), &implicit);

    if (!error)
        error = serve_read(request, file ?: implicit, size, (uint64_t)offset);
    if (error == -ESTALE && !mount->checks_opens) {
        implicit_close(mount, inode);
        notify_attributes(mount, inode); /* so the next open finds out, and looks the name up */
    }
    if (error)
        reply_status(request, error);
    if (implicit)
        open_file_put(implicit);
}

static void reply_written(fuse_req_t request, const struct open_file *file, off_t offset,
                          ssize_t count)
{
    if (count > 0)
        growth_note(file->mount, file->inode, (uint64_t)(offset + count));
    if (count > 0 && (file->rule_flags & RULE_WRITE_THROUGH))
        count = handle_flush(file->handle) ?: count;
    if (count < 0)
        reply_status(request, count);
    else
        fuse_reply_write(request, (size_t)count);
}

/* A write of the caller's own, as opposed to the kernel's write-back. */
static ssize_t write_for_caller(fuse_req_t request, struct open_file *file,
                                const struct iovec *bytes, uint64_t offset, int flags)
{
    struct mount *mount = file->mount;
    /* The kernel's idea of the end may be outdated, unless it alone writes. */
    bool appends = (flags & O_APPEND) &&
                   !(mount->coherence == COHERENCE_EXCLUSIVE && file->access.is_exclusive);
    uint64_t position = offset;
    int error = file->is_direct ? drop_capability(mount, file->inode) : 0;
    if (error)
        return error;

    drop_setid_bits(request, file->inode);
    bool skips_pages = file->is_direct || (flags & O_DIRECT);
    ssize_t written = file->is_direct || (skips_pages && appends)
                          ? write_direct(file, bytes, &position, appends)
                          : file->operations->write(file, bytes, &position, appends);
    if (written > 0 && position != offset) {
        mount_lock(mount);
        front_drop_later(mount, (struct front_range){file->inode});
        mount_unlock(mount);
    }
    /* The kernel sends an fsync only after a write through its pages. */
    if (written > 0 && skips_pages && (flags & O_DSYNC)) {
        error = file->operations->sync(file, pages_of_bytes(position, (uint64_t)written),
                                       (flags & O_SYNC) != O_SYNC);
        return error ?: written;
    }
    return written;
}

static void on_write(fuse_req_t request, fuse_ino_t number, const char *bytes, size_t size,
                     off_t offset, struct fuse_file_info *info)
{
    struct open_file *file = open_file_of(info);
    struct iovec iov = {(void *)bytes, size};
    ssize_t written;

    if (!file->is_direct)
        note_front_pages(file);
    if (info->writepage) /* the kernel then takes a page for clean, whatever we answer */
        written = write_pages_back(file, &iov, (uint64_t)offset) ?: (ssize_t)size;
    else
        written = write_for_caller(request, file, &iov, (uint64_t)offset, info->flags);
    reply_written(request, file, offset, written);
}

static void on_fsync(fuse_req_t request, fuse_ino_t number, int data_only,
                     struct fuse_file_info *info)
{
    struct open_file *file = open_file_of(info);

    if (!file) {
        quiesce_serve_fsync(request);
        return;
    }
    front_begin_fsync(file->mount, file->inode);
    int error = file->operations->sync(file, ALL_PAGES, data_only);
    front_end_fsync(file->mount, file->inode);
    reply_status(request, error);
}

static void on_fallocate(fuse_req_t request, fuse_ino_t number, int mode, off_t offset, off_t len,
                         struct fuse_file_info *info)
{
    struct open_file *file = open_file_of(info);

    drop_setid_bits(request, file->inode);
    int error = file->operations->allocate(file, mode, (uint64_t)offset, (uint64_t)len);
    if (!error && !(mode & FALLOC_FL_KEEP_SIZE))
        growth_note(file->mount, file->inode, (uint64_t)(offset + len));
    reply_status(request, error ?: open_file_sync_change(file, ALL_PAGES));
}

static void on_lseek(fuse_req_t request, fuse_ino_t number, off_t offset, int whence,
                     struct fuse_file_info *info)
{
    struct open_file *file = open_file_of(info);
    off_t found = file->operations->seek(file, (uint64_t)offset, whence);

    if (found < 0)
        reply_status(request, found);
    else
        fuse_reply_lseek(request, found);
}

static ssize_t copy(struct open_file *from, uint64_t from_offset, struct open_file *to,
                    uint64_t to_offset, size_t len)
{
    struct buffer buffer = buffer_get(COPY_BUFFER_BYTES);
    ssize_t moved = buffer.bytes ? 1 : -ENOMEM;
    size_t done = 0;

    while (moved > 0 && done < len) {
        uint64_t position = to_offset + done;
        moved = from->operations->read(from, buffer.bytes, min_u64(len - done, COPY_BUFFER_BYTES),
                                       from_offset + done);
        if (moved > 0)
            moved = to->operations->write(to, &(struct iovec){buffer.bytes, (size_t)moved},
                                          &position, false);
        done += moved > 0 ? (size_t)moved : 0;
    }
    buffer_put(buffer);
    if (done == 0)
        return moved > 0 ? 0 : moved;
    return open_file_sync_change(to, pages_of_bytes(to_offset, done)) ?: (ssize_t)done;
}

static void on_copy_file_range(fuse_req_t request, fuse_ino_t from_number, off_t from_offset,
                               struct fuse_file_info *from, fuse_ino_t to_number, off_t to_offset,
                               struct fuse_file_info *to, size_t len, int flags)
{
    /* The kernel then copies by itself, through the shared memory. */
    if (!open_file_of(from)->is_ordinary || !open_file_of(to)->is_ordinary) {
        reply_status(request, -EOPNOTSUPP);
        return;
    }
    drop_setid_bits(request, open_file_of(to)->inode);
    reply_written(request, open_file_of(to), to_offset,
                  copy(open_file_of(from), (uint64_t)from_offset, open_file_of(to),
                       (uint64_t)to_offset, min_u64(len, COPY_MAX_BYTES)));
}

void add_data_operations(struct fuse_lowlevel_ops *operations)
{
    sem_init(&buffer_slots, 0, MAX_BUFFERS);
    operations->read = on_read;
    operations->write = on_write;
    operations->fsync = on_fsync;
    operations->fallocate = on_fallocate;
    operations->lseek = on_lseek;
    operations->copy_file_range = on_copy_file_range;
}
