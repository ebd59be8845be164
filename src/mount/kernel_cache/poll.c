/* Checking open files for changes in the source that nothing has told us of. */
#include "mount/daemon/daemon.h"
#include "mount/kernel_cache/kernel_cache.h"

/* Even where we watch, some writers send no notification: asynchronous I/O, and mappings. */
static bool needs_polling(const struct open_file *file)
{
    if (file->mount->skips_opens)
        return false;
    if (file->needs_second_look || file != file->inode->opens)
        return file->needs_second_look;

    struct node_state state = node_state(node_of(file->inode));
    return !state.is_deleted && (file->mount->coherence == COHERENCE_WATCH || !state.is_watched);
}

/* The next write must clear bits that the source has set meanwhile, and write-back as root won't.
 */
static void note_setid_bits(struct mount *mount, struct inode *inode)
{
    struct node_attributes attrs;

    if (!mount->acts_for_others || !front_has_writer(inode, NULL))
        return;
    mount_unlock(mount);
    int error = node_stat(node_of(inode), &attrs);
    mount_lock(mount);
    if (!error)
        inode->mode |= attrs.st.st_mode & (S_ISUID | S_ISGID);
}

bool open_file_revalidate(struct open_file *file)
{
    struct mount *mount = file->mount;

    handle_revalidate(file->handle);
    mount_lock(mount);
    note_setid_bits(mount, file->inode);
    struct file_version version = handle_version(file->handle);
    /* While our own writes move the stamp it tells of no other's, and no second event may come. */
    if (!file->needs_second_look && (!version.is_settled || !version.stamp)) {
        file->needs_second_look = true;
        housekeeping_wake();
    }
    bool is_outdated = !front_is_current(file, version) || version.lacks_pins;
    mount_unlock(mount);
    return is_outdated;
}

static void poll_now(struct job *job)
{
    struct open_file *file = CONTAINER_OF(job, struct open_file, poll_job);
    struct mount *mount = file->mount;

    mount_lock(mount);
    do {
        file->wants_poll = file->needs_second_look = false;
        mount_unlock(mount);
        if (open_file_revalidate(file))
            front_renew(file);
        handle_reload_pins(file->handle);
        mount_lock(mount);
    } while (file->wants_poll);
    file->is_polled = false;
    mount_unlock(mount);
    open_file_put(file);
}

/* Called with the lock. */
static void poll_soon(struct open_file *file)
{
    file->wants_poll = true;
    if (file->is_polled)
        return;
    file->refs++;
    file->is_polled = true;
    file->poll_job.run = poll_now;
    pool_submit(&file->mount->helpers, &file->poll_job);
}

void open_file_poll_soon(struct open_file *file)
{
    mount_lock(file->mount);
    poll_soon(file);
    mount_unlock(file->mount);
}

static bool has_files_to_poll(const struct mount *mount)
{
    list_for_each (struct open_file, file, &mount->opens, link)
        if (needs_polling(file))
            return true;
    return false;
}

uint64_t poll_open_files(struct mount *mount)
{
    uint64_t now_ns = monotonic_ns();

    mount_lock(mount);
    if (mount->next_poll_ns <= now_ns) {
        mount->next_poll_ns = NEVER;
        list_for_each (struct open_file, file, &mount->opens, link)
            if (needs_polling(file) && !file->is_polled)
                poll_soon(file);
    }
    if (mount->next_poll_ns == NEVER && has_files_to_poll(mount))
        mount->next_poll_ns = now_ns + max_u64(mount->ttl_ns - mount->ttl_ns / 8, 10 * NS_PER_MS);
    uint64_t next_ns = mount->next_poll_ns;
    mount_unlock(mount);
    return min_u64(next_ns, implicit_close_idle(mount));
}
