#include "mount/fastmap/fastmap.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <syslog.h>
#include <unistd.h>
#include <xxhash.h>

#include "mount/rules/apply.h"
#include "util/error.h"
#include "util/log.h"
#include "util/units.h"

/* Linux 6.9. */
struct backing_map {
    int32_t fd;
    uint32_t flags;
    uint64_t padding;
};
#define BACKING_OPEN _IOW(229, 1, struct backing_map)
#define BACKING_CLOSE _IOW(229, 2, uint32_t)

#define STEP_BYTES (256 * KIB)
#define TICK_US 250000

/* (c) constant; (t) under the sleep lock; the rest is under the cache's lock */
struct fastmap {
    struct list link;
    struct inode *inode;      /* (c) with a reference */
    struct vmio_file *handle; /* (c) */
    int memory, backing_id;   /* (c) */
    XXH128_hash_t *hashes;    /* (t) of the pages as they were last given to the engine */
    uint64_t hashed_pages;    /* (t) */
    uint64_t reserved_bytes;  /* (t) of the budget */
    uint64_t committed_ns;    /* (t) */
};

/* One turn for them all: they are few, and it also keeps the list and inode->fastmap still. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct list fastmaps = {&fastmaps, &fastmaps};
static bool has_timer;

int fastmap_check(struct mount *mount)
{
    if (geteuid() != 0)
        return fail(-EPERM, "fastmap needs root, since only root may use FUSE passthrough");
    if (!mount->can_pass_through)
        return fail(-EOPNOTSUPP, "fastmap needs FUSE passthrough: Linux 6.9 or later, and not "
                                 "coherence=exclusive with front=on");
    return mount->is_read_only
               ? fail(-EROFS, "fastmap is for a writable mount; pin does the same for reading")
               : 0;
}

static struct fastmap *fastmap_of(struct mount *mount, const struct inode *inode)
{
    cache_lock(mount->cache);
    struct fastmap *fastmap = inode->fastmap;
    cache_unlock(mount->cache);
    return fastmap;
}

static uint64_t size_of(const struct fastmap *fastmap)
{
    struct stat st = {0};

    fstat(fastmap->memory, &st);
    return (uint64_t)st.st_size;
}

/* ---- Memory ---- */

static int reserve(struct mount *mount, struct fastmap *fastmap, uint64_t size)
{
    uint64_t bytes = pages_for(size) * (PAGE_BYTES + sizeof *fastmap->hashes);
    int error = bytes == fastmap->reserved_bytes
                    ? 0
                    : engine_set_aside(mount->engine, (int64_t)(bytes - fastmap->reserved_bytes));

    fastmap->reserved_bytes = error ? fastmap->reserved_bytes : bytes;
    return error;
}

/* New pages get a hash that no page has. */
static int resize_hashes(struct fastmap *fastmap, uint64_t pages)
{
    XXH128_hash_t *hashes = reallocarray(fastmap->hashes, pages + 1, sizeof *hashes);
    if (!hashes)
        return fail(-ENOMEM, "out of memory");

    memset(hashes + min_u64(fastmap->hashed_pages, pages), 0,
           excess(pages, fastmap->hashed_pages) * sizeof *hashes);
    fastmap->hashes = hashes;
    fastmap->hashed_pages = pages;
    return 0;
}

/* Returns whether the page differs from the last time. */
static bool rehash(struct fastmap *fastmap, uint64_t number, const char *bytes, size_t len)
{
    XXH128_hash_t hash = XXH3_128bits(bytes, min_u64(len, PAGE_BYTES));
    bool differs = !XXH128_isEqual(hash, fastmap->hashes[number]);

    fastmap->hashes[number] = hash;
    return differs;
}

static int load(struct fastmap *fastmap, char *buffer)
{
    for (uint64_t offset = 0; offset < fastmap->hashed_pages * PAGE_BYTES; offset += STEP_BYTES) {
        ssize_t len =
            handle_read(fastmap->handle, buffer,
                        min_u64(STEP_BYTES, fastmap->hashed_pages * PAGE_BYTES - offset), offset);
        if (len <= 0)
            return (int)len;
        if (pwrite(fastmap->memory, buffer, (size_t)len, (off_t)offset) != len)
            return fail(-ENOMEM, "the system has no shared memory left");
        for (size_t done = 0; done < (size_t)len; done += PAGE_BYTES)
            rehash(fastmap, page_of(offset + done), buffer + done, (size_t)len - done);
        handle_advise(fastmap->handle, pages_of_bytes(offset, (uint64_t)len), VMIO_DONTNEED);
    }
    return 0;
}

/* ---- Committing ---- */

static int write_run(struct fastmap *fastmap, char *bytes, size_t len, uint64_t offset)
{
    ssize_t written =
        handle_write(fastmap->handle, &(struct iovec){bytes, len}, len, &offset, false);

    return written == (ssize_t)len ? 0
           : written < 0           ? (int)written
                                   : fail(-EIO, "a write was cut short");
}

/* The bytes are a copy, so the hashes are of exactly what is written, whoever stores meanwhile. */
static int write_changes(struct fastmap *fastmap, char *bytes, size_t len, uint64_t offset)
{
    int error = 0;

    for (size_t start = 0, end = 0; !error && start < len; start = end += PAGE_BYTES) {
        while (end < len && rehash(fastmap, page_of(offset + end), bytes + end, len - end))
            end += PAGE_BYTES;
        if (end > start)
            error = write_run(fastmap, bytes + start, min_u64(end, len) - start, offset + start);
    }
    if (error)
        memset(fastmap->hashes + page_of(offset), 0, pages_for(len) * sizeof *fastmap->hashes);
    return error;
}

static int write_all(struct mount *mount, struct fastmap *fastmap, uint64_t size)
{
    char *buffer = malloc(STEP_BYTES);
    int error = buffer ? resize_hashes(fastmap, pages_for(size)) : fail(-ENOMEM, "out of memory");

    reserve(mount, fastmap, size); /* it has grown by writes already, so we cannot refuse */
    if (!error && size < file_size(fastmap->handle->file))
        error = handle_truncate(fastmap->handle, size);
    for (uint64_t offset = 0; !error && offset < size; offset += STEP_BYTES) {
        long len = errno_result(
            pread(fastmap->memory, buffer, min_u64(STEP_BYTES, size - offset), (off_t)offset));
        error = len < 0 ? fail_errno((int)len, "cannot read shared memory")
                        : write_changes(fastmap, buffer, (size_t)len, offset);
    }
    free(buffer);
    if (!error)
        error = handle_sync(fastmap->handle, ALL_PAGES, false);
    if (!error) /* after a failure, the engine needs its copy to write it again */
        handle_advise(fastmap->handle, ALL_PAGES, VMIO_DONTNEED);
    return error;
}

static int commit(struct mount *mount, struct fastmap *fastmap)
{
    uint64_t size = size_of(fastmap);
    /* One write far out gives it any size, and we would hash and write all the zeros before it. */
    int error =
        size <= mount->ram_bytes
            ? write_all(mount, fastmap, size)
            : fail(-EFBIG, "a fastmap file of %s is larger than the machine's memory; truncate it",
                   ROUGH_SIZE(size));

    fastmap->committed_ns = mount->cache->system->monotonic_ns();
    return error;
}

static int commit_inode(struct mount *mount, struct inode *inode)
{
    if (!fastmap_of(mount, inode))
        return 0;
    pthread_mutex_lock(&mutex);
    int error = inode->fastmap ? commit(mount, inode->fastmap) : 0;
    pthread_mutex_unlock(&mutex);
    return error;
}

static int reload(struct mount *mount, struct fastmap *fastmap)
{
    uint64_t size = file_size(fastmap->handle->file);
    char *buffer = malloc(STEP_BYTES);
    int error = buffer ? reserve(mount, fastmap, size) : fail(-ENOMEM, "out of memory");

    if (!error)
        error = resize_hashes(fastmap, pages_for(size));
    if (!error && ftruncate(fastmap->memory, (off_t)size))
        error = fail_errno(-errno, "cannot resize shared memory");
    if (!error)
        error = load(fastmap, buffer);
    free(buffer);
    return error;
}

int fastmap_discard(struct mount *mount, struct inode *inode, struct vmio_file *handle)
{
    if (!fastmap_of(mount, inode))
        return handle_discard(handle);
    pthread_mutex_lock(&mutex);
    int error = handle_discard(handle);
    if (!error && inode->fastmap) {
        error = reload(mount, inode->fastmap);
    }
    if (error && inode->fastmap) /* the next commit writes it all */
        inode->fastmap->hashed_pages = 0;
    pthread_mutex_unlock(&mutex);
    return error;
}

int fastmap_commit_name(struct mount *mount, struct node *directory, const char *name)
{
    struct node_attributes attrs;
    struct node *node;

    if (!mount->has_fastmaps || tree_lookup(directory, name, &attrs, &node))
        return 0;
    int error = commit_inode(mount, (struct inode *)node);
    node_release(node);
    return error;
}

int fastmap_commit_all(struct mount *mount)
{
    int error = 0;

    fastmap_review(mount);
    pthread_mutex_lock(&mutex);
    list_for_each (struct fastmap, fastmap, &fastmaps, link)
        error = commit(mount, fastmap) ?: error;
    pthread_mutex_unlock(&mutex);
    return error;
}

/* ---- Beginning and ending ---- */

static void set_fastmap(struct mount *mount, struct inode *inode, struct fastmap *fastmap)
{
    cache_lock(mount->cache);
    inode->fastmap = fastmap;
    inode->node.is_open_elsewhere = fastmap != NULL;
    front_invalidate(inode);
    if (fastmap)
        node_get(&inode->node);
    else
        node_put(&inode->node);
    cache_unlock(mount->cache);
}

static void destroy(struct mount *mount, struct fastmap *fastmap)
{
    if (fastmap->backing_id > 0)
        ioctl(fuse_session_fd(mount->session), BACKING_CLOSE, &fastmap->backing_id);
    if (fastmap->memory >= 0)
        close(fastmap->memory);
    if (fastmap->handle)
        handle_close(fastmap->handle, false);
    reserve(mount, fastmap, 0);
    free(fastmap->hashes);
    free(fastmap);
}

/* A mapping outlives the release of its file. The kernel grants this lease only if none is left. */
static bool is_mapped(const struct fastmap *fastmap)
{
    return fcntl(fastmap->memory, F_SETLEASE, F_WRLCK) ||
           fcntl(fastmap->memory, F_SETLEASE, F_UNLCK);
}

static void end_if_unwanted(struct mount *mount, struct fastmap *fastmap)
{
    struct inode *inode = fastmap->inode;
    struct stat st;

    cache_lock(mount->cache);
    bool is_open = inode->opens != NULL;
    bool has_name = inode->node.parent != NULL;
    cache_unlock(mount->cache);
    if (is_open || (has_name && (settings_for_node(mount, &inode->node).flags & RULE_FASTMAP)) ||
        is_mapped(fastmap))
        return;
    if ((handle_stat(fastmap->handle, &st) || st.st_nlink > 0) && commit(mount, fastmap))
        return;
    list_remove(&fastmap->link);
    set_fastmap(mount, inode, NULL);
    destroy(mount, fastmap);
}

void fastmap_review(struct mount *mount)
{
    if (!mount->has_fastmaps)
        return;
    pthread_mutex_lock(&mutex);
    for (struct list *link = fastmaps.next, *next; link != &fastmaps; link = next) {
        next = link->next;
        end_if_unwanted(mount, CONTAINER_OF(link, struct fastmap, link));
    }
    pthread_mutex_unlock(&mutex);
}

static void tick(struct mount *mount, struct fastmap *fastmap)
{
    uint64_t interval_ns = settings_for_node(mount, &fastmap->inode->node).commit_ms * NS_PER_MS;

    reserve(mount, fastmap, size_of(fastmap));
    if (interval_ns &&
        mount->cache->system->monotonic_ns() - fastmap->committed_ns >= interval_ns &&
        commit(mount, fastmap))
        log_line(LOG_ERR, "%s", last_error());
}

/* Runs while there are fastmaps, whose growth and whose last close we would not notice otherwise.
 */
static void *keep_time(void *argument)
{
    for (bool is_needed = true; is_needed;) {
        usleep(TICK_US);
        fastmap_review(argument);
        pthread_mutex_lock(&mutex);
        list_for_each (struct fastmap, fastmap, &fastmaps, link)
            tick(argument, fastmap);
        is_needed = has_timer = !list_is_empty(&fastmaps);
        pthread_mutex_unlock(&mutex);
    }
    return NULL;
}

/* Opened anew, since leases do not count the descriptor that memfd_create gives. */
static int open_memory(void)
{
    char path[FD_PATH_BYTES];
    int first = memfd_create("vmio-fastmap", MFD_CLOEXEC);
    if (first < 0)
        return -errno;

    int fd = (int)errno_result(open(fd_path(first, path), O_RDWR | O_CLOEXEC));
    close(first);
    return fd;
}

static int fill(struct mount *mount, struct fastmap *fastmap, uid_t user)
{
    int error = node_open_file(&fastmap->inode->node, O_RDWR, user, &fastmap->handle);
    if (error) {
        fastmap->handle = NULL;
        return fail_errno(error, "cannot open it for writing");
    }
    if ((fastmap->memory = open_memory()) < 0)
        return fail_errno(fastmap->memory, "cannot get shared memory");
    if ((error = handle_unpin(fastmap->handle, ALL_PAGES)) || (error = reload(mount, fastmap)))
        return error;
    fastmap->backing_id = ioctl(fuse_session_fd(mount->session), BACKING_OPEN,
                                &(struct backing_map){fastmap->memory});
    return fastmap->backing_id > 0 ? 0 : fail_errno(-errno, "the kernel refuses passthrough");
}

static int begin(struct mount *mount, const struct open_file *file)
{
    struct fastmap *fastmap = malloc(sizeof *fastmap);
    pthread_t thread;
    if (!fastmap)
        return fail(-ENOMEM, "out of memory");

    *fastmap = (struct fastmap){
        .inode = file->inode, .memory = -1, .committed_ns = mount->cache->system->monotonic_ns()};
    int error = fill(mount, fastmap, file->handle->user);
    if (error) {
        destroy(mount, fastmap);
        return error;
    }
    list_init(&fastmap->link);
    list_move_back(&fastmaps, &fastmap->link);
    set_fastmap(mount, file->inode, fastmap);
    if (!has_timer && (has_timer = mount->cache->system->thread_start(&thread, "vmio-fastmap",
                                                                      keep_time, mount) == 0))
        pthread_detach(thread);
    return 0;
}

/* The kernel allows no mixing: while one open passes through, all must, and the other way round. */
static bool has_ordinary_open(struct mount *mount, const struct inode *inode)
{
    bool found = false;

    cache_lock(mount->cache);
    for (const struct open_file *other = inode->opens; other; other = other->next)
        found |= other->is_ordinary;
    cache_unlock(mount->cache);
    return found;
}

bool fastmap_has_writer(struct mount *mount, const struct inode *inode)
{
    cache_lock(mount->cache);
    bool found = inode->fastmap && front_has_writer(inode, NULL);
    cache_unlock(mount->cache);
    return found;
}

static const struct data_operations operations;

/* Called with the sleep lock. */
static void join(struct open_file *file)
{
    file->is_ordinary = !file->inode->fastmap;
    if (!file->is_ordinary)
        file->operations = &operations;
}

void fastmap_join(struct open_file *file)
{
    file->is_ordinary = !fastmap_of(file->mount, file->inode);
    if (file->is_ordinary)
        return;
    pthread_mutex_lock(&mutex);
    join(file);
    pthread_mutex_unlock(&mutex);
}

int fastmap_open(struct mount *mount, struct open_file *file, bool truncates)
{
    struct inode *inode = file->inode;
    bool is_wanted = (settings_for_node(mount, &inode->node).flags & RULE_FASTMAP) != 0;

    if (is_wanted)
        mount->has_fastmaps = true;
    /* An ordinary file must not wait for the sleep lock, which a commit keeps for long. */
    file->is_ordinary = !is_wanted && !fastmap_of(mount, inode);
    if (file->is_ordinary)
        return 0;

    pthread_mutex_lock(&mutex);
    if (is_wanted && !inode->fastmap && !has_ordinary_open(mount, inode) && begin(mount, file)) {
        cache_count(mount->cache, RULES_ERRORS, 1);
        log_line(LOG_WARNING, "a fastmap file is served as an ordinary one: %s", last_error());
    }
    if (inode->fastmap && truncates && ftruncate(inode->fastmap->memory, 0) == 0)
        inode->fastmap->hashed_pages = 0;
    int backing_id = inode->fastmap ? inode->fastmap->backing_id : 0;
    join(file);
    pthread_mutex_unlock(&mutex);
    return backing_id;
}

/* ---- The data of an open one, which keeps it from ending ---- */

static ssize_t read_bytes(struct open_file *file, void *buf, size_t len, uint64_t offset)
{
    return errno_result(pread(file->inode->fastmap->memory, buf, len, (off_t)offset));
}

static ssize_t write_bytes(struct open_file *file, const struct iovec *bytes, uint64_t *offset,
                           bool appends)
{
    const struct fastmap *fastmap = file->inode->fastmap;

    if (appends) /* the kernel keeps other writers out */
        *offset = size_of(fastmap);
    return errno_result(pwritev(fastmap->memory, bytes, 1, (off_t)*offset));
}

static int sync_range(struct open_file *file, struct page_range range, bool data_only)
{
    return commit_inode(file->mount, file->inode);
}

/* One that has grown needs room in the source, and its writer must hear if there is none. */
static int flush(struct open_file *file)
{
    bool has_grown = size_of(file->inode->fastmap) > file_size(file->handle->file);

    return file->writes_on_close || has_grown ? commit_inode(file->mount, file->inode)
                                              : handle_reserve(file->handle);
}

static int set_size(struct open_file *file, uint64_t size)
{
    struct fastmap *fastmap = file->inode->fastmap;

    pthread_mutex_lock(&mutex);
    int error = reserve(file->mount, fastmap, size)
                    ? -ENOSPC
                    : (int)errno_result(ftruncate(fastmap->memory, (off_t)size));
    pthread_mutex_unlock(&mutex);
    return error;
}

static int allocate(struct open_file *file, int mode, uint64_t offset, uint64_t len)
{
    struct fastmap *fastmap = file->inode->fastmap;
    int error = -ENOSPC;

    pthread_mutex_lock(&mutex);
    if ((mode & FALLOC_FL_PUNCH_HOLE) ||
        reserve(file->mount, fastmap, max_u64(offset + len, size_of(fastmap))) == 0)
        error = (int)errno_result(fallocate(fastmap->memory, mode, (off_t)offset, (off_t)len));
    pthread_mutex_unlock(&mutex);
    return error;
}

static off_t seek(struct open_file *file, uint64_t offset, int whence)
{
    return errno_result(lseek(file->inode->fastmap->memory, (off_t)offset, whence));
}

static const struct data_operations operations = {read_bytes, write_bytes, sync_range, flush,
                                                  set_size,   allocate,    seek};

/* ---- Size ---- */

bool fastmap_size(struct mount *mount, const struct inode *inode, uint64_t *size)
{
    cache_lock(mount->cache);
    bool is_fastmap = inode->fastmap != NULL;
    if (is_fastmap)
        *size = size_of(inode->fastmap);
    cache_unlock(mount->cache);
    return is_fastmap;
}

void fastmap_overlay(const struct inode *inode, struct node_attributes *attrs)
{
    if (!inode->fastmap)
        return;
    attrs->st.st_size = (off_t)size_of(inode->fastmap);
    attrs->st.st_blocks = (blkcnt_t)(round_up((uint64_t)attrs->st.st_size, PAGE_BYTES) / 512);
}
