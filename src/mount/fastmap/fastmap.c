#include "mount/fastmap/fastmap.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <syslog.h>
#include <unistd.h>

#include "mount/fastmap/memory.h"
#include "mount/fuse/fuse.h"
#include "mount/kernel_cache/kernel_cache.h"
#include "mount/rules/apply.h"
#include "util/error.h"
#include "util/log.h"

/* Linux 6.9. */
struct backing_map {
    int32_t fd;
    uint32_t flags;
    uint64_t padding;
};
#define BACKING_OPEN _IOW(229, 1, struct backing_map)
#define BACKING_CLOSE _IOW(229, 2, uint32_t)

#define TICK_US 250000

/* One for them all, since they are few. inode->fastmap changes under this and the mount's lock. */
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
    mount_lock(mount);
    struct fastmap *fastmap = inode->fastmap;
    mount_unlock(mount);
    return fastmap;
}

static int commit_inode(struct mount *mount, struct inode *inode)
{
    if (!fastmap_of(mount, inode))
        return 0;
    pthread_mutex_lock(&mutex);
    int error = inode->fastmap ? memory_commit(mount, inode->fastmap) : 0;
    pthread_mutex_unlock(&mutex);
    return error;
}

int fastmap_discard(struct mount *mount, struct inode *inode, struct vmio_file *handle)
{
    if (!fastmap_of(mount, inode))
        return handle_discard(handle);
    pthread_mutex_lock(&mutex);
    int error = handle_discard(handle);
    if (!error && inode->fastmap)
        error = memory_reload(mount, inode->fastmap);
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
    int error = commit_inode(mount, inode_of(node));
    node_release(node);
    return error;
}

int fastmap_commit_all(struct mount *mount)
{
    int error = 0;

    fastmap_review(mount);
    pthread_mutex_lock(&mutex);
    list_for_each (struct fastmap, fastmap, &fastmaps, link)
        error = memory_commit(mount, fastmap) ?: error;
    pthread_mutex_unlock(&mutex);
    return error;
}

/* ---- Beginning and ending ---- */

static void set_fastmap(struct mount *mount, struct inode *inode, struct fastmap *fastmap)
{
    mount_lock(mount);
    inode->fastmap = fastmap;
    node_set_open_elsewhere(node_of(inode), fastmap != NULL);
    front_invalidate(inode);
    if (fastmap)
        node_retain(node_of(inode));
    else
        node_release(node_of(inode));
    mount_unlock(mount);
}

static void destroy(struct mount *mount, struct fastmap *fastmap)
{
    if (fastmap->backing_id > 0)
        ioctl(fuse_session_fd(mount->session), BACKING_CLOSE, &fastmap->backing_id);
    if (fastmap->memory >= 0)
        close(fastmap->memory);
    if (fastmap->handle)
        handle_close(fastmap->handle, false);
    memory_reserve(mount, fastmap, 0);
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

    mount_lock(mount);
    bool is_open = inode->opens != NULL;
    bool has_name = node_state(node_of(inode)).has_name;
    mount_unlock(mount);
    if (is_open || (has_name && (settings_for_node(node_of(inode)).flags & RULE_FASTMAP)) ||
        is_mapped(fastmap))
        return;
    if ((handle_stat(fastmap->handle, &st) || st.st_nlink > 0) && memory_commit(mount, fastmap))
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
    uint64_t interval_ns = settings_for_node(node_of(fastmap->inode)).commit_ms * NS_PER_MS;

    memory_reserve(mount, fastmap, memory_size(fastmap));
    if (interval_ns && monotonic_ns() - fastmap->committed_ns >= interval_ns &&
        memory_commit(mount, fastmap))
        log_line(LOG_ERR, "%s", last_error());
}

/* Runs while there are fastmaps, whose growth and last close we would not notice otherwise. */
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
    int error = node_open_file(node_of(fastmap->inode), O_RDWR, user, &fastmap->handle);
    if (error) {
        fastmap->handle = NULL;
        return fail_errno(error, "cannot open it for writing");
    }
    if ((fastmap->memory = open_memory()) < 0)
        return fail_errno(fastmap->memory, "cannot get shared memory");
    if ((error = handle_unpin(fastmap->handle, ALL_PAGES)) ||
        (error = memory_reload(mount, fastmap)))
        return error;
    fastmap->backing_id = ioctl(fuse_session_fd(mount->session), BACKING_OPEN,
                                &(struct backing_map){fastmap->memory});
    return fastmap->backing_id > 0 ? 0 : fail_errno(-errno, "the kernel refuses passthrough");
}

static int begin(struct mount *mount, const struct open_file *file)
{
    struct fastmap *fastmap = malloc(sizeof *fastmap);
    if (!fastmap)
        return fail(-ENOMEM, "out of memory");

    *fastmap = (struct fastmap){.inode = file->inode, .memory = -1, .committed_ns = monotonic_ns()};
    int error = fill(mount, fastmap, file->access.user);
    if (error) {
        destroy(mount, fastmap);
        return error;
    }
    list_init(&fastmap->link);
    list_move_back(&fastmaps, &fastmap->link);
    set_fastmap(mount, file->inode, fastmap);
    if (!has_timer)
        has_timer = start_detached_thread("vmio-fastmap", keep_time, mount) == 0;
    return 0;
}

/* The kernel allows no mixing: while one open passes through, all must, and the other way round. */
static bool has_ordinary_open(struct mount *mount, const struct inode *inode)
{
    bool found = false;

    mount_lock(mount);
    for (const struct open_file *other = inode->opens; other; other = other->next)
        found |= other->is_ordinary;
    mount_unlock(mount);
    return found;
}

bool fastmap_has_writer(struct mount *mount, const struct inode *inode)
{
    mount_lock(mount);
    bool found = inode->fastmap && front_has_writer(inode, NULL);
    mount_unlock(mount);
    return found;
}

static const struct data_operations operations;

/* Called with the mutex. */
static void join(struct open_file *file)
{
    file->is_ordinary = !file->inode->fastmap;
    if (!file->is_ordinary)
        file->operations = &operations;
}

void fastmap_join(struct open_file *file)
{
    /* One that is wanted may be loading just now. */
    file->is_ordinary = !(settings_for_node(node_of(file->inode)).flags & RULE_FASTMAP) &&
                        !fastmap_of(file->mount, file->inode);
    if (file->is_ordinary)
        return;
    pthread_mutex_lock(&mutex);
    join(file);
    pthread_mutex_unlock(&mutex);
}

int fastmap_open(struct mount *mount, struct open_file *file, bool truncates)
{
    struct inode *inode = file->inode;
    bool is_wanted = (settings_for_node(node_of(inode)).flags & RULE_FASTMAP) != 0;

    if (is_wanted)
        mount->has_fastmaps = true;
    /* An ordinary file must not wait for the mutex, which a commit keeps for long. */
    file->is_ordinary = !is_wanted && !fastmap_of(mount, inode);
    if (file->is_ordinary)
        return 0;

    pthread_mutex_lock(&mutex);
    if (is_wanted && !inode->fastmap && !has_ordinary_open(mount, inode) && begin(mount, file)) {
        engine_count(mount->engine, RULES_ERRORS, 1);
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
        *offset = memory_size(fastmap);
    return errno_result(pwritev(fastmap->memory, bytes, 1, (off_t)*offset));
}

static int sync_range(struct open_file *file, struct page_range range, bool data_only)
{
    return commit_inode(file->mount, file->inode);
}

/* One that has grown needs room in the source, and its writer must hear if there is none. */
static int flush(struct open_file *file)
{
    bool has_grown = memory_size(file->inode->fastmap) > handle_size(file->handle);

    return file->writes_on_close || has_grown ? commit_inode(file->mount, file->inode)
                                              : handle_reserve(file->handle);
}

static int set_size(struct open_file *file, uint64_t size)
{
    struct fastmap *fastmap = file->inode->fastmap;

    pthread_mutex_lock(&mutex);
    int error = memory_reserve(file->mount, fastmap, size)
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
        memory_reserve(file->mount, fastmap, max_u64(offset + len, memory_size(fastmap))) == 0)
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
    mount_lock(mount);
    bool is_fastmap = inode->fastmap != NULL;
    if (is_fastmap)
        *size = memory_size(inode->fastmap);
    mount_unlock(mount);
    return is_fastmap;
}

void fastmap_overlay(const struct inode *inode, struct node_attributes *attrs)
{
    if (!inode->fastmap)
        return;
    attrs->st.st_size = (off_t)memory_size(inode->fastmap);
    attrs->st.st_blocks = (blkcnt_t)(round_up((uint64_t)attrs->st.st_size, PAGE_BYTES) / 512);
}
