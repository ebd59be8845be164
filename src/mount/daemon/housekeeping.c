/* The thread that sees to what is due: polls of open files, pruning of inodes, and chores. */
#include "mount/daemon/daemon.h"
#include "mount/ops/ops.h"
#include "mount/rules/apply.h"

#define CHORES_NS NS_PER_S

/* Guarded by mutex, under which no other lock is taken: the engine calls us under its own. */
static struct {
    pthread_mutex_t mutex;
    pthread_cond_t work;
    bool has_work;
    _Atomic uint64_t chores_ns; /* when they are due; read without the mutex too */
} housekeeper = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, .chores_ns = NEVER};

struct chores {
    struct job job;
    struct mount *mount;
    atomic_bool is_under_way;
};

void housekeeping_wake(void)
{
    pthread_mutex_lock(&housekeeper.mutex);
    housekeeper.has_work = true;
    pthread_cond_signal(&housekeeper.work);
    pthread_mutex_unlock(&housekeeper.mutex);
}

void housekeeping_plan_chores(void)
{
    if (housekeeper.chores_ns != NEVER)
        return;
    pthread_mutex_lock(&housekeeper.mutex);
    if (housekeeper.chores_ns == NEVER) {
        housekeeper.chores_ns = monotonic_ns() + CHORES_NS;
        pthread_cond_signal(&housekeeper.work);
    }
    pthread_mutex_unlock(&housekeeper.mutex);
}

/* What is done once a second, for as long as there is anything to do. */
static void do_chores(struct job *job)
{
    struct chores *chores = CONTAINER_OF(job, struct chores, job);
    struct mount *mount = chores->mount;
    bool has_more = estale_expire();

    has_more |= log_new_failures(mount);
    has_more |= tree_store_listings(mount->tree);
    has_more |= new_files_try(mount);
    if (mount->can_reconnect && files_report_failures(mount->files, NULL, NULL) > 0)
        tree_reconnect(mount->tree);
    has_more |= tree_release_idle(mount->tree);
    has_more |= tree_refill_kept(mount->tree, mount_reads_xattrs(mount));
    if (has_more || (mount->can_reconnect && files_are_being_written(mount->files)))
        housekeeping_plan_chores();
    chores->is_under_way = false;
}

/* Returns whether the chores are due. */
static bool await_work(uint64_t deadline_ns)
{
    pthread_mutex_lock(&housekeeper.mutex);
    if (!housekeeper.has_work)
        linux_system.wait(&housekeeper.work, &housekeeper.mutex,
                          min_u64(deadline_ns, housekeeper.chores_ns));
    housekeeper.has_work = false;
    bool are_due = housekeeper.chores_ns <= monotonic_ns();
    if (are_due)
        housekeeper.chores_ns = NEVER;
    pthread_mutex_unlock(&housekeeper.mutex);
    return are_due;
}

static void *keep_house(void *mount)
{
    struct chores chores = {{.run = do_chores}, mount};

    for (;;) {
        prune_inodes(mount);
        if (!await_work(poll_open_files(mount)))
            continue;
        if (atomic_exchange(&chores.is_under_way, true))
            housekeeping_plan_chores();
        else
            pool_submit(&chores.mount->helpers, &chores.job);
    }
    return NULL;
}

int housekeeping_start(struct mount *mount)
{
    int error = pool_start(&mount->helpers, &mount->system);

    return error ?: start_detached_thread("vmio-housekeep", keep_house, mount);
}
