/* Writing into the cache. A call goes in slices, and never waits with the file's sleep lock. */
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "cache/budget.h"
#include "file/files.h"
#include "file/mapped.h"
#include "file/write/dirty.h"
#include "file/write/partial.h"
#include "file/writeback/sweep.h"
#include "util/error.h"
#include "util/iov.h"

#define SLICE_PAGES 64

/* A write this far past the end is checked against the file system's largest file at once. */
#define FAR_BYTES GIB

struct write_call {
    struct vmio_file *handle;
    struct iov_cursor source;
    size_t len;
    uint64_t offset;
    bool seeks_end;       /* an append that has no place yet */
    bool is_acknowledged; /* see handle_write_acknowledged */
    bool overdraws;       /* ignores the dirty limits */
};

enum obstacle {
    NO_OBSTACLE,
    OVER_LIMIT,
    NO_MEMORY,
    MAPPED,
    NOT_LOADED, /* the write leaves some of the page's old bytes, or they are on their way */
};

static void advance(struct write_call *call, size_t len)
{
    struct file *file = call->handle->file;

    call->offset += len;
    call->len -= len;
    call->seeks_end = false;
    if (call->offset > file_size(file))
        store_release(&file->size, call->offset);
    writes_touch(file->writes);
}

/* ---- Into pages ---- */

/* A failed file takes no more data, unless that would otherwise be lost. */
static bool may_add_to_failed(const struct write_call *call)
{
    const struct writes *writes = call->handle->file->writes;

    return call->is_acknowledged && writes->failed_pages &&
           writeback_has_room_for_failed(writes->file->device->files);
}

/* Gets the page that holds offset ready for len bytes: held, CHANGING and dirty. */
static enum obstacle open_page(const struct write_call *call, uint64_t offset, size_t len,
                               struct page **result)
{
    struct file *file = call->handle->file;
    struct cache *cache = cache_of(file);
    uint64_t number = page_of(offset);
    bool is_partial = len < PAGE_BYTES && !file->writes->is_exclusive;

    if (!bitset_reserve(&file->writes->unwritten, &cache->records) ||
        (is_partial && !partial_reserve(file->writes)))
        return NO_MEMORY;
    struct page *page = pages_find(file, number);
    if (!(page && page_is(page, PAGE_UNWRITTEN)) && !dirty_is_deferred(file, number) &&
        !writeback_has_room(file->writes) && !call->overdraws && !may_add_to_failed(call))
        return OVER_LIMIT;

    /* A patch in place would open it to stores, and then we could not tell which bytes are ours. */
    if (page && is_partial && page_is(page, PAGE_MAPPED) && !page_is(page, PAGE_PINNED) &&
        !mapped_is(page, MAPPED_READ_ONLY | MAPPED_OPEN | MAPPED_NO_USERFAULT) &&
        mapped_move_back(page))
        mapped_flush(file->device->files);
    if (page) {
        if (page_is(page, PAGE_READING | PAGE_MAPPED))
            return page_is(page, PAGE_MAPPED) ? MAPPED : NOT_LOADED;
        page = pages_begin_change(page);
    } else {
        uint64_t old_bytes = min_u64(excess(file->disk_size, number * PAGE_BYTES), PAGE_BYTES);
        if (old_bytes && (offset % PAGE_BYTES || len < old_bytes))
            return NOT_LOADED;
        page = pages_add(file, number, PAGE_CHANGING, PLACE_BY_POLICY);
        if (page && len < PAGE_BYTES)
            memset(page_bytes(&cache->arena, page), 0, PAGE_BYTES);
    }
    if (!page)
        return NO_MEMORY;
    if (is_partial)
        dirty_mark_bytes(page, offset % PAGE_BYTES, len);
    else
        dirty_mark(page);
    policy_touch(&cache->policy, &page->policy);
    *result = page;
    return NO_OBSTACLE;
}

static void copy_in(struct write_call *call, struct page *const *pages, size_t len)
{
    for (uint64_t offset = call->offset; offset < call->offset + len;) {
        size_t within = offset % PAGE_BYTES;
        struct iovec piece =
            iov_take(&call->source, min_u64(PAGE_BYTES - within, call->offset + len - offset));
        char *bytes =
            page_bytes(&call->handle->cache->arena, pages[page_of(offset) - page_of(call->offset)]);

        memcpy(bytes + within, piece.iov_base, piece.iov_len);
        offset += piece.iov_len;
    }
}

/* Writes as many pages as it can at once. Returns what stopped it, if that was the first. */
static enum obstacle write_slice(struct write_call *call)
{
    struct cache *cache = call->handle->cache;
    struct file *file = call->handle->file;
    struct page *pages[SLICE_PAGES];
    enum obstacle obstacle = NO_OBSTACLE;
    uint64_t offset = call->offset;
    size_t count = 0;
    size_t len = 0;

    while (count < SLICE_PAGES && len < call->len) {
        size_t part = min_u64(call->len - len, PAGE_BYTES - (offset + len) % PAGE_BYTES);
        obstacle = open_page(call, offset + len, part, &pages[count]);
        if (obstacle)
            break;
        count++;
        len += part;
    }
    if (count == 0)
        return obstacle;

    /* The caller's memory may fault, and take any time over it. */
    atomic_fetch_add(&cache->brief_holders, 1);
    cache_unlock(cache);
    copy_in(call, pages, len);
    cache_lock(cache);
    for (size_t i = 0; i < count; i++)
        pages_make_readable(cache, pages[i]);
    atomic_fetch_sub(&cache->brief_holders, 1);
    mapped_flush(file->device->files);
    advance(call, len);
    writeback_after_write(file->writes, offset, len);
    return NO_OBSTACLE;
}

/* The copy into a mapping is made under the lock, so the caller's bytes are fetched first. */
static int write_mapped(struct write_call *call)
{
    struct cache *cache = call->handle->cache;
    struct file *file = call->handle->file;
    struct write_call before = *call;
    uint64_t offset = call->offset;
    size_t len = min_u64(call->len, PAGE_BYTES - offset % PAGE_BYTES);
    char bytes[PAGE_BYTES];

    cache_unlock(cache);
    iov_gather(&call->source, bytes, len);
    cache_lock(cache);

    bool is_partial = len < PAGE_BYTES && !file->writes->is_exclusive;
    struct page *page = bitset_reserve(&file->writes->unwritten, &cache->records) &&
                                (!is_partial || partial_reserve(file->writes))
                            ? pages_find(file, page_of(offset))
                            : NULL;
    if (!page || !page_is(page, PAGE_MAPPED)) {
        *call = before;
        return 0;
    }
    if (is_partial && mapped_is(page, MAPPED_READ_ONLY))
        dirty_mark_bytes(page, offset % PAGE_BYTES, len);
    else
        dirty_mark(page);
    int error = mapped_patch(page, offset % PAGE_BYTES, bytes, len);
    if (error)
        return fail_errno(error, "cannot write into a mapping of the file");
    advance(call, len);
    writeback_after_write(file->writes, offset, len);
    return 0;
}

static int load_old_bytes(struct write_call *call)
{
    struct load load = {.handle = call->handle, .pages = pages_of_bytes(call->offset, 1)};
    int error = load_in_place(&load, 0);

    load_end_locked(&load);
    return error;
}

/* ---- Straight to the backing file ---- */

/* For a handle that could not finish the write later. The file is frozen. */
static int write_frozen(struct write_call *call)
{
    struct cache *cache = call->handle->cache;
    struct file *file = call->handle->file;
    struct writes *writes = file->writes;
    struct iovec piece = iov_take(&call->source, min_u64(call->len, MIB));
    struct transfer transfer = backing_transfer(call->handle->backing, &piece, call->offset);
    size_t len = piece.iov_len;

    transfer.is_write = true;
    transfer.iov_count = 1;
    transfer.needed_bytes = len;
    transfer.user = writes->user;
    if (transfer.mode == TRANSFER_DIRECT)
        transfer.mode = TRANSFER_UNALIGNED;
    cache_count(cache, IO_WRITES, 1);
    cache_count(cache, IO_WRITE_BYTES, len);
    writes_note_change(writes);
    cache_unlock(cache);
    transfer_perform(&transfer);
    cache_lock(cache);

    backing_note_transfer(call->handle->backing, &transfer);
    writes_note_change(writes);
    writes->departed_epoch = file->device->files->epoch;
    pages_drop_range(file, pages_of_bytes(call->offset, len), DROP_CLEAN);
    if (transfer.is_lost) {
        writeback_note_error(writes, transfer.error);
        writes_lose(writes, transfer.error, ANYWHERE);
        dirty_enlist(writes);
    }
    len -= transfer.needed_bytes;
    if (len) {
        advance(call, len);
        file->disk_size = max_u64(file->disk_size, call->offset);
    }
    return transfer.error ? backing_fail(call->handle->backing, transfer.error, "write") : 0;
}

static int write_through(struct write_call *call)
{
    struct file *file = call->handle->file;

    if (call->is_acknowledged && call->handle->backing->only_appends) /* a page from the middle */
        return backing_fail(call->handle->backing, -EPERM, "write a mapping of");
    /* An fsync meanwhile could take the report of this write's failure. */
    sleep_lock(call->handle->cache, &file->writes->syncing);
    writes_check_source(file->writes);
    file_freeze(file);
    if (call->seeks_end)
        call->offset = file_size(file);
    /* What another handle has left unwritten there must go first. */
    struct page_range range = pages_of_bytes(call->offset, min_u64(call->len, MIB));
    bool is_clear = bitset_next(&file->writes->unwritten, range.first) >= range.end;
    int error = is_clear ? write_frozen(call) : 0;
    sleep_unlock(call->handle->cache, &file->writes->syncing);
    file_thaw(file);
    return is_clear ? error : writeback_range(file->writes, range, SWEEP_ALL);
}

/* ---- The call ---- */

static int write_back_later(struct write_call *call)
{
    struct cache *cache = call->handle->cache;
    struct file *file = call->handle->file;

    sleep_lock(cache, &file->changing);
    if (call->seeks_end)
        call->offset = file_size(file);
    enum obstacle obstacle = write_slice(call);
    int error = obstacle == MAPPED ? write_mapped(call) : 0;
    sleep_unlock(cache, &file->changing);

    switch (obstacle) {
    case OVER_LIMIT:
        error = writeback_throttle(file->writes);
        /* Failed files have taken all the room, and that must not cost a sound one its data. */
        call->overdraws = error && call->is_acknowledged;
        return call->overdraws ? 0 : error;
    case NO_MEMORY:
        return budget_wait(cache);
    case NOT_LOADED:
        return load_old_bytes(call);
    default:
        return error;
    }
}

/* The device may have room again, so try before giving the old error. */
static int retry_failed(struct writes *writes)
{
    int error = writes->lost_error ? 0 : writeback_range(writes, ALL_PAGES, SWEEP_ORDINARY);

    return !error && writes_error(writes) ? writes_fail(writes, writes_error(writes)) : error;
}

static int check_reach(struct write_call *call)
{
    struct vmio_file *handle = call->handle;
    uint64_t size = file_size(handle->file);
    uint64_t start = call->seeks_end ? size : call->offset;

    if (handle->file->is_block_device) {
        call->len = min_u64(call->len, excess(size, start));
        return call->len ? 0 : backing_fail(handle->backing, -ENOSPC, "write past the end of");
    }
    if (call->len > INT64_MAX - start ||
        (start > size + FAR_BYTES &&
         handle->cache->system->seek(handle->backing->fd, (off_t)(start + call->len), SEEK_SET) ==
             -EINVAL))
        return backing_fail(handle->backing, -EFBIG, "write so far into");
    return 0;
}

/* Whether the call can go on although its file has failed. */
static bool passes_failure(const struct write_call *call)
{
    const struct file *file = call->handle->file;
    uint64_t number = page_of(call->offset);

    return call->is_acknowledged && (!file->writes->failed_pages || may_add_to_failed(call) ||
                                     bitset_next(&file->writes->unwritten, number) == number);
}

/* Write-back moves the time. Only for the sake of a mapping is it left so. */
bool handle_delays_writes(const struct vmio_file *handle)
{
    return handle->backing->can_write_back && !handle->writes_through &&
           (handle->backing->can_set_time || handle->file->mappings);
}

/* Called with the lock. */
static int write_all(struct write_call *call)
{
    struct writes *writes = call->handle->file->writes;
    int error = 0;

    while (!error && call->len) {
        if (unlikely(writes_error(writes)) && !passes_failure(call))
            error = retry_failed(writes);
        else
            error =
                handle_delays_writes(call->handle) ? write_back_later(call) : write_through(call);
    }
    return error;
}

int handle_write_acknowledged(struct vmio_file *handle, const struct iovec *bytes, uint64_t offset)
{
    struct write_call call = {handle, {bytes}, bytes->iov_len, offset, .is_acknowledged = true};
    int error = check_reach(&call);

    cache_lock(handle->cache);
    error = error ?: write_all(&call);
    if (error)
        writes_lose(handle->file->writes, error, (int64_t)call.offset);
    cache_unlock(handle->cache);
    return error;
}

ssize_t handle_write(struct vmio_file *handle, const struct iovec *iov, size_t len,
                     uint64_t *offset, bool append)
{
    struct cache *cache = handle->cache;
    struct write_call call = {handle, {iov}, len, *offset, append};
    int error = len ? check_reach(&call) : 0;
    if (error || len == 0)
        return error;

    len = call.len;
    cache_lock(cache);
    struct writes *writes = handle->file->writes;
    if (append)
        sleep_lock(cache, &writes->appending);
    error = write_all(&call);
    if (append)
        sleep_unlock(cache, &writes->appending);
    cache_unlock(cache);

    len -= call.len;
    *offset = call.offset - len;
    if (len == 0)
        return error;
    if (handle->flags & O_DSYNC) /* O_SYNC has this bit too */
        error =
            handle_sync(handle, pages_of_bytes(*offset, len), (handle->flags & O_SYNC) != O_SYNC);
    return error && (handle->flags & O_DSYNC) ? error : (ssize_t)len;
}
