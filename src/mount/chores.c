/* What is done once a second, for as long as there is anything to do. */
#include "mount/mount.h"

#define CHORES_NS NS_PER_S

/* Under the cache's lock. */
static struct {
    struct job job;
    struct mount *mount; /* while the job is under way */
} chores;

void chores_plan(struct mount *mount)
{
    if (mount->next_chores_ns != NEVER)
        return;
    mount->next_chores_ns = mount->cache->system->monotonic_ns() + CHORES_NS;
    notifier_wake(mount);
}

static void do_chores(struct job *job)
{
    struct mount *mount = chores.mount;
    const struct files *files = &mount->engine->files;
    bool has_more = estale_expire(mount);

    if (mount->can_reconnect && files_report_failures(&mount->engine->files, NULL, NULL) > 0)
        tree_reconnect(mount->tree);
    cache_lock(mount->cache);
    has_more |= tree_release_idle(mount->tree);
    if (has_more || (mount->can_reconnect && !list_is_empty(&files->all_writes)))
        chores_plan(mount);
    chores.mount = NULL;
    cache_unlock(mount->cache);
}

void chores_begin(struct mount *mount)
{
    mount->next_chores_ns = NEVER;
    if (chores.mount) {
        chores_plan(mount);
        return;
    }
    chores.job.run = do_chores;
    chores.mount = mount;
    pool_submit(&mount->helpers, &chores.job);
}
