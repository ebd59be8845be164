/* Files that are to enter the tier once the source has them: new ones, and those a rule keeps. */
#include <stdlib.h>

#include "mount/daemon/daemon.h"
#include "mount/rules/apply.h"

#define MAX_FILES 4096 /* of the others, a walk finds those that are kept */
#define DELAY_NS (2 * NS_PER_S)
#define MAX_TRIES 8 /* a server's clock may be some seconds off */

struct new_file {
    struct list link;
    struct node *node; /* with a reference */
    uint64_t due_ns;
    unsigned tries;
};

/* Guarded by the mount's lock. */
static struct {
    struct job job;
    struct mount *mount;
    struct list waiting;
    unsigned count;
    bool is_under_way, has_missed_kept;
} queue = {.waiting = {&queue.waiting, &queue.waiting}};

void new_files_add(struct mount *mount, struct node *node, bool is_kept)
{
    struct new_file *file =
        engine_get(mount->engine, OPTION_TIER_SIZE) ? malloc(sizeof *file) : NULL;
    if (!file)
        return;

    *file = (struct new_file){.node = node, .due_ns = monotonic_ns() + DELAY_NS};
    list_init(&file->link);
    mount_lock(mount);
    if (queue.count < MAX_FILES) {
        node_retain(node);
        queue.count++;
        list_move_back(&queue.waiting, &file->link);
        file = NULL;
    } else {
        queue.has_missed_kept |= is_kept;
    }
    mount_unlock(mount);
    free(file);
    housekeeping_plan_chores();
}

static int enter(struct vmio_file *handle, void *context)
{
    struct path_settings *settings = context;

    if (flags_for_pages(settings->flags) & RULE_TIER_KEEP)
        return keep_in_tier(handle, &settings->tier_ends);
    if (!handle_is_ready_for_tier(handle))
        return -EAGAIN;
    handle_copy_to_tier(handle, ALL_PAGES, false);
    return 0;
}

/* Returns whether it must wait longer. */
static bool try_to_enter(struct mount *mount, struct new_file *file)
{
    char path[PATH_MAX];

    if (node_is_being_written(file->node))
        file->due_ns = monotonic_ns() + DELAY_NS;
    if (monotonic_ns() < file->due_ns)
        return !node_state(file->node).is_deleted;
    struct path_settings settings = settings_for_node(file->node);
    if (node_path(file->node, path, sizeof path) || (settings.flags & RULE_TIER_NEVER))
        return false;

    int error = with_file(mount, file->node, enter, &settings);
    if (error && error != -EAGAIN && (settings.flags & RULE_TIER_KEEP))
        rules_complain(mount, path);
    file->due_ns = monotonic_ns() + DELAY_NS;
    return error == -EAGAIN && ++file->tries < MAX_TRIES;
}

static void try_all(struct job *job)
{
    struct mount *mount = queue.mount;

    mount_lock(mount);
    for (unsigned rest = queue.count; rest; rest--) {
        struct new_file *file = list_first(&queue.waiting, struct new_file, link);
        list_remove(&file->link);
        mount_unlock(mount);
        bool must_wait = try_to_enter(mount, file);
        if (!must_wait) {
            node_release(file->node);
            free(file);
        }
        mount_lock(mount);
        if (must_wait)
            list_move_back(&queue.waiting, &file->link);
        else
            queue.count--;
    }
    bool must_walk = queue.has_missed_kept && queue.count < MAX_FILES;
    queue.has_missed_kept &= !must_walk;
    queue.is_under_way = false;
    mount_unlock(mount);
    if (must_walk)
        apply_warming_again(mount);
}

bool new_files_try(struct mount *mount)
{
    mount_lock(mount);
    bool has_any = queue.count > 0;
    bool starts = has_any && !queue.is_under_way;
    if (starts) {
        queue.job.run = try_all;
        queue.mount = mount;
        queue.is_under_way = true;
    }
    mount_unlock(mount);
    if (starts)
        pool_submit(&mount->helpers, &queue.job);
    return has_any;
}
