/* The thread that has open files polled and cold inodes pruned, when that is due. */
#include "file/write/state.h"
#include "mount/mount.h"

/* ---- Polling open files ---- */

/* Even where we watch, some writers send no notification: asynchronous I/O, and mappings. */
static bool needs_polling(const struct open_file *file)
{
    const struct node *node = &file->inode->node;

    return file->needs_second_look ||
           (file == file->inode->opens && !node->is_deleted &&
            (file->mount->coherence == COHERENCE_WATCH || !node_is_watched(node)));
}

bool open_file_revalidate(struct open_file *file)
{
    struct mount *mount = file->mount;
    const struct file *record = file->handle->file;

    handle_revalidate(file->handle);
    cache_lock(mount->cache);
    /* While our own writes move the stamp it tells of no other's, and no second event may come. */
    if (!file->needs_second_look && (!writes_are_settled(record->writes) || !record->stamp)) {
        file->needs_second_look = true;
        notifier_wake(mount);
    }
    bool is_outdated = !front_is_current(file) || record->lacks_pins;
    cache_unlock(mount->cache);
    return is_outdated;
}

static void poll_now(struct job *job)
{
    struct open_file *file = CONTAINER_OF(job, struct open_file, poll_job);
    struct cache *cache = file->mount->cache;

    cache_lock(cache);
    do {
        file->wants_poll = file->needs_second_look = false;
        cache_unlock(cache);
        if (open_file_revalidate(file))
            front_renew(file);
        handle_reload_pins(file->handle);
        cache_lock(cache);
    } while (file->wants_poll);
    file->is_polled = false;
    cache_unlock(cache);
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

/* Called with the lock. */
static void poll_open_files(struct mount *mount)
{
    list_for_each (struct open_file, file, &mount->opens, link)
        if (needs_polling(file) && !file->is_polled)
            poll_soon(file);
}

void open_file_poll_soon(struct open_file *file)
{
    cache_lock(file->mount->cache);
    poll_soon(file);
    cache_unlock(file->mount->cache);
}

/* ---- The thread ---- */

void notifier_wake(struct mount *mount)
{
    pthread_cond_signal(&mount->notifier_work);
}

static bool has_files_to_poll(const struct mount *mount)
{
    list_for_each (struct open_file, file, &mount->opens, link)
        if (needs_polling(file))
            return true;
    return false;
}

/* Does one thing, or sleeps. Called with the lock. */
static void take_step(struct mount *mount)
{
    const struct system *system = mount->cache->system;
    uint64_t now_ns = system->monotonic_ns();

    if (mount->shortage.wants_pruning ||
        mount->inode_count > max_u64(inode_limit(mount), mount->prune_at_count)) {
        prune_inodes(mount);
    } else if (mount->next_chores_ns <= now_ns) {
        chores_begin(mount);
    } else if (mount->next_poll_ns <= now_ns) {
        mount->next_poll_ns = NEVER;
        poll_open_files(mount);
    } else {
        if (mount->next_poll_ns == NEVER && has_files_to_poll(mount))
            mount->next_poll_ns =
                now_ns + max_u64(mount->ttl_ns - mount->ttl_ns / 8, 10 * NS_PER_MS);
        system->wait(&mount->notifier_work, &mount->cache->lock,
                     min_u64(mount->next_poll_ns, mount->next_chores_ns));
    }
}

static void *run(void *argument)
{
    struct mount *mount = argument;

    cache_lock(mount->cache);
    for (;;)
        take_step(mount);
    return NULL;
}

int notifier_start(struct mount *mount)
{
    pthread_t thread;

    return pool_start(&mount->helpers, mount->cache->system)
               ?: mount->cache->system->thread_start(&thread, "vmio-notifier", run, mount);
}
