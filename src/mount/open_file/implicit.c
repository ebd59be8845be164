/*
 * On a read-only mount that does not check opens, the kernel is told to send none, so a warm file
 * costs no request at all. A read then comes without a file. It opens one, which is kept for a
 * while, with its descriptor and its read-ahead, for the reads that follow.
 */
#include "mount/daemon/daemon.h"
#include "mount/open_file/open_file.h"

#define MAX_KEPT 256
#define IDLE_NS (3 * NS_PER_S)

/* Under the mount's lock. Each has a reference from here. */
static struct {
    struct list files; /* least recently read first */
    unsigned count;
} kept = {{&kept.files, &kept.files}};

static struct open_file *oldest(void)
{
    return list_first(&kept.files, struct open_file, kept_link);
}

static struct open_file *kept_file_of(const struct inode *inode)
{
    struct open_file *file = inode->opens;

    while (file && list_is_empty(&file->kept_link))
        file = file->next;
    return file;
}

static void close_on_pool(struct job *job)
{
    open_file_put(CONTAINER_OF(job, struct open_file, poll_job));
}

/* Called with the lock. A close may wait for the source. */
static void let_go(struct open_file *file)
{
    list_remove(&file->kept_link);
    kept.count--;
    file->poll_job.run = close_on_pool;
    pool_submit(&file->mount->helpers, &file->poll_job);
}

/* Called with the lock, which it drops. */
static int open_and_keep(struct mount *mount, struct inode *inode, uid_t user,
                         struct open_file **file)
{
    mount_unlock(mount);
    int error = open_file_for_reads(mount, inode, user, file);
    mount_lock(mount);
    if (error)
        return error;

    if (kept.count == 0)
        housekeeping_wake();
    if (++kept.count > MAX_KEPT)
        let_go(oldest());
    return 0;
}

int implicit_open(struct mount *mount, struct inode *inode, uid_t user, struct open_file **file)
{
    mount_lock(mount);
    mount_sleep_lock(mount, &inode->opening);
    *file = kept_file_of(inode);
    int error = *file ? 0 : open_and_keep(mount, inode, user, file);
    if (!error) {
        (*file)->refs++;
        (*file)->last_read_ns = monotonic_ns();
        list_move_back(&kept.files, &(*file)->kept_link);
    }
    mount_sleep_unlock(mount, &inode->opening);
    mount_unlock(mount);
    return error;
}

void implicit_close(struct mount *mount, struct inode *inode)
{
    mount_lock(mount);
    struct open_file *file = kept_file_of(inode);
    if (file)
        let_go(file);
    mount_unlock(mount);
}

uint64_t implicit_close_idle(struct mount *mount)
{
    uint64_t now_ns = monotonic_ns();

    mount_lock(mount);
    while (oldest() && oldest()->last_read_ns + IDLE_NS <= now_ns)
        let_go(oldest());
    uint64_t next_ns = oldest() ? oldest()->last_read_ns + IDLE_NS : NEVER;
    mount_unlock(mount);
    return next_ns;
}
