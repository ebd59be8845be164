#include "mount/rules/apply.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <syslog.h>

#include "mount/fastmap/fastmap.h"
#include "mount/fuse/fuse.h"
#include "mount/restart/state_file.h"
#include "util/error.h"
#include "util/log.h"
#include "util/path.h"

/* What must reach a file that nobody opens, and what must be taken off one again. */
#define APPLIED_UNASKED (RULE_PIN | RULE_KEEP)
#define LASTING (RULE_PIN | RULE_NOSYNC | RULE_KEEP)
#define MAX_TASKS 4096

/* A part of the tree whose settings may have changed. */
struct task {
    struct job job;
    struct rules *old_rules;
    unsigned wanted;             /* of APPLIED_UNASKED */
    bool is_blind;               /* old paths and rules are lost, so it asks the files */
    bool takes_back;             /* or may */
    const char *path, *old_path; /* in the queue, they follow the struct */
};

/* Guarded by mutex, under which the engine is asked only for paths. */
static struct {
    pthread_mutex_t mutex;
    struct rules *rules;
    struct job_list tasks;
    unsigned task_count;
    const struct task *running;
    unsigned missed_wanted; /* by the tasks that found no room */
    bool missed_takes_back;
    pthread_cond_t work;
    const char *state_path; /* while it is still to be restored */
    bool wants_warming, is_warming;
} applier = {.mutex = PTHREAD_MUTEX_INITIALIZER, .work = PTHREAD_COND_INITIALIZER};

/* ---- One file ---- */

struct change {
    unsigned old, now;
    struct file_ends pin_ends;
};

static unsigned by_rule_of(unsigned flags)
{
    return (flags & RULE_PIN ? PINNED_BY_RULE : 0U) | (flags & RULE_NOSYNC ? NOSYNC_BY_RULE : 0U);
}

static int read_flags(struct vmio_file *handle, void *flags)
{
    unsigned by_rule = handle_by_rule(handle);

    *(unsigned *)flags =
        (by_rule & PINNED_BY_RULE ? RULE_PIN : 0U) | (by_rule & NOSYNC_BY_RULE ? RULE_NOSYNC : 0U);
    return 0;
}

static int pin_range(struct vmio_file *handle, struct page_range range)
{
    return range.first >= range.end || handle_is_pinned(handle, range) ? 0
                                                                       : handle_pin(handle, range);
}

static int unpin_range(struct vmio_file *handle, struct page_range range)
{
    return range.first < range.end && handle_has_pin(handle, range) ? handle_unpin(handle, range)
                                                                    : 0;
}

/* The file's size may have changed, or the rule, so pins between and beyond the ends go. */
static int pin_ends(struct vmio_file *handle, struct file_ends ends)
{
    struct end_pages pages = end_pages_of(ends, handle_size(handle));

    if (handle_is_pinned(handle, ALL_PAGES) &&
        (handle_by_rule(handle) & (PINNED_BY_RULE | ENDS_BY_RULE)) != PINNED_BY_RULE)
        return 0; /* by hand */
    int error = unpin_range(handle, (struct page_range){pages.head.end, pages.tail.first});
    if (!error)
        error = unpin_range(handle, (struct page_range){pages.tail.end, END_OF_PAGES});
    if (!error)
        error = pin_range(handle, pages.head);
    return error ?: pin_range(handle, pages.tail);
}

static int apply_to_file(struct vmio_file *handle, void *context)
{
    const struct change *change = context;
    bool pins_ends = (change->now & RULE_PIN) && has_ends(change->pin_ends);
    int error = 0;

    if ((change->old | change->now) & RULE_NOSYNC)
        error = handle_advise(handle, ALL_PAGES,
                              change->now & RULE_NOSYNC ? VMIO_NOSYNC : VMIO_AUTOSYNC);
    if (!error && (change->now & RULE_PIN))
        error = pins_ends ? pin_ends(handle, change->pin_ends) : pin_range(handle, ALL_PAGES);
    if (!error && (change->old & ~change->now & RULE_PIN))
        error = handle_unpin(handle, ALL_PAGES);
    handle_change_by_rule(handle,
                          by_rule_of(change->old) | (change->now & RULE_PIN ? ENDS_BY_RULE : 0U),
                          by_rule_of(change->now) | (pins_ends ? ENDS_BY_RULE : 0U));
    return error == -ENOBUFS ? 0 : error;
}

unsigned flags_for_pages(unsigned flags)
{
    return flags & RULE_FASTMAP ? 0 : flags;
}

void rules_complain(struct mount *mount, const char *path)
{
    engine_count(mount->engine, RULES_ERRORS, 1);
    log_line(LOG_WARNING, "cannot follow the rules for %s: %s", path, last_error());
}

bool rules_are_in_force(const struct rules *rules)
{
    pthread_mutex_lock(&applier.mutex);
    bool are_in_force = rules == applier.rules;
    pthread_mutex_unlock(&applier.mutex);
    return are_in_force;
}

static enum vmio_advice advice_for(unsigned flags)
{
    if (flags & RULE_RANDOM)
        return VMIO_RANDOM;
    if (flags & RULE_SEQUENTIAL)
        return VMIO_SEQUENTIAL;
    return flags & RULE_NOREUSE ? VMIO_NOREUSE : VMIO_NORMAL;
}

static struct path_settings settings_and_path(const struct node *node, char path[PATH_MAX])
{
    pthread_mutex_lock(&applier.mutex);
    struct rules *rules =
        applier.rules && node_path(node, path, PATH_MAX) == 0 ? rules_get(applier.rules) : NULL;
    pthread_mutex_unlock(&applier.mutex);

    struct path_settings settings = rules_for(rules, path);
    rules_put(rules);
    return settings;
}

struct path_settings settings_for_node(const struct node *node)
{
    char path[PATH_MAX];

    return settings_and_path(node, path);
}

void apply_rules_to_open_file(struct mount *mount, struct open_file *file)
{
    char path[PATH_MAX] = "";
    struct path_settings settings = settings_and_path(node_of(file->inode), path);
    unsigned flags = flags_for_pages(settings.flags);
    unsigned old = atomic_exchange(&file->rule_flags, flags);

    /* Others are left out, or each small change to a large file would rewrite all of it. */
    if (file->access.writable && (handle_size(file->handle) == 0 || (flags & RULE_TIER_KEEP)))
        new_files_add(mount, node_of(file->inode), flags & RULE_TIER_KEEP);
    if (!flags && !old)
        return;
    if (flags & RULE_TIER_NEVER)
        handle_leave_tier(file->handle);
    if (handle_advise(file->handle, ALL_PAGES, advice_for(flags)) ||
        apply_to_file(file->handle, &(struct change){0, flags & LASTING, settings.pin_ends}))
        rules_complain(mount, path);
}

/* ---- Tasks ---- */

/* Called with the mutex. */
static void add_task(struct mount *mount, struct task plan)
{
    size_t size = strlen(plan.path) + 1;
    size_t old_size = strlen(plan.old_path) + 1;
    struct task *task =
        applier.task_count < MAX_TASKS ? malloc(sizeof *task + size + old_size) : NULL;

    plan.takes_back = plan.is_blind || (rules_within(plan.old_rules, plan.old_path) & LASTING);
    if (task) {
        *task = plan;
        task->old_rules = rules_get(plan.old_rules);
        task->path = memcpy(task + 1, plan.path, size);
        task->old_path = memcpy((char *)(task + 1) + size, plan.old_path, old_size);
        job_list_push(&applier.tasks, &task->job);
        applier.task_count++;
    } else {
        applier.missed_wanted |= plan.wanted;
        applier.missed_takes_back |= plan.takes_back;
    }
    engine_set_gauge(mount->engine, RULES_BUSY, 1);
    pthread_cond_signal(&applier.work);
}

static bool join_path(const struct node *directory, const char *name, char path[PATH_MAX])
{
    if (node_path(directory, path, PATH_MAX))
        return false;
    size_t len = strlen(path);
    return (size_t)snprintf(path + len, PATH_MAX - len, "%s%s", len ? "/" : "", name) <
           PATH_MAX - len;
}

static bool takes_back_at(const struct task *task, const char *path)
{
    return task && task->takes_back &&
           (!*task->path || path_within(path, task->path) || path_within(task->path, path));
}

/* Whether a rename from this path carries files out of a task's reach. Called with the mutex. */
static bool outruns_task(const char *path)
{
    for (const struct job *job = applier.tasks.first; job; job = job->next)
        if (takes_back_at((const struct task *)job, path))
            return true;
    return takes_back_at(applier.running, path);
}

void apply_rules_to_name(struct mount *mount, const struct node *directory, const char *name,
                         const struct node *old_directory, const char *old_name)
{
    char path[PATH_MAX];
    char old_path[PATH_MAX];
    struct task plan = {.wanted = APPLIED_UNASKED | RULE_TIER_KEEP, .path = path, .old_path = path};

    pthread_mutex_lock(&applier.mutex);
    if ((applier.rules || applier.task_count || applier.running) &&
        join_path(directory, name, path)) {
        if (old_directory && join_path(old_directory, old_name, old_path)) {
            plan.old_rules = applier.rules;
            plan.old_path = old_path;
            plan.is_blind = outruns_task(old_path);
        }
        if (plan.is_blind || rules_within(applier.rules, path) ||
            rules_within(plan.old_rules, plan.old_path))
            add_task(mount, plan);
    }
    pthread_mutex_unlock(&applier.mutex);
}

struct rule_walk {
    struct walk walk;
    const struct task *task;
    const struct rules *rules;
};

/* What a node may have from rules. Only they keep directories. */
static unsigned flags_in_force(struct mount *mount, struct node *node)
{
    unsigned flags = S_ISDIR(node_type(node)) ? RULE_KEEP : 0;

    if (!S_ISDIR(node_type(node)))
        with_file(mount, node, read_flags, &flags);
    return flags;
}

/* Even "ls -l" asks for them. A directory's first listing may clear them, so that comes before. */
static void load_xattrs(struct node *node)
{
    if (S_ISDIR(node_type(node)))
        tree_list(node, LISTING_START, false, &(struct listed){0}, 1);
    node_listxattr(node, NULL, 0);
}

static int visit(struct walk *walk, struct node *node)
{
    const struct rule_walk *own = (struct rule_walk *)walk;
    const struct task *task = own->task;
    unsigned wanted = task->wanted;
    char old_path[2 * PATH_MAX];

    snprintf(old_path, sizeof old_path, "%s%s", task->old_path, walk->path + strlen(task->path));
    unsigned old = task->is_blind ? flags_in_force(walk->mount, node)
                                  : flags_for_pages(rules_for(task->old_rules, old_path).flags);
    struct path_settings settings = rules_for(own->rules, walk->path);
    unsigned now = flags_for_pages(settings.flags);
    struct change change = {old & LASTING, now & (wanted | LASTING), settings.pin_ends};

    if ((change.now & RULE_KEEP) && mount_reads_xattrs(walk->mount))
        load_xattrs(node);
    if (S_ISDIR(node_type(node))) {
        if ((change.old | change.now) & RULE_KEEP)
            node_keep(node, change.now & RULE_KEEP);
        return task->is_blind || (rules_within(own->rules, walk->path) & wanted) ||
                       (rules_within(task->old_rules, old_path) & LASTING)
                   ? 0
                   : WALK_SKIP;
    }
    if (change.now & RULE_TIER_KEEP)
        new_files_add(walk->mount, node, true);
    if (((change.now & wanted) | (change.old & ~change.now)) & (RULE_PIN | RULE_NOSYNC) &&
        with_file(walk->mount, node, apply_to_file, &change))
        rules_complain(walk->mount, walk->path);
    return 0;
}

static bool any_file(const struct open_file *file)
{
    return true;
}

static void apply_again(struct open_file *file)
{
    apply_rules_to_open_file(file->mount, file);
}

/* Called with the mutex, which it drops. */
static void run_task(struct mount *mount, const struct task *task)
{
    struct rules *rules = rules_get(applier.rules);
    struct rule_walk walk = {
        {mount, visit, .loads_links = rules_within(rules, "") & RULE_KEEP}, task, rules};

    applier.running = task;
    pthread_mutex_unlock(&applier.mutex);
    snprintf(walk.walk.path, sizeof walk.walk.path, "%s", task->path);
    if (task->old_rules || !*task->path)
        for_each_open_file(mount, any_file, apply_again);
    int error = walk_tree(&walk.walk);
    if (error && error != -ENOENT)
        rules_complain(mount, task->path);
    rules_put(task->old_rules);
    rules_put(rules);
    pthread_mutex_lock(&applier.mutex);
    applier.running = NULL;
}

/* Takes back first: that makes room, and another name of the same file may still want its pin. */
static void catch_up(struct mount *mount)
{
    struct task taking = {
        .is_blind = true, .takes_back = applier.missed_takes_back, .path = "", .old_path = ""};
    struct task giving = {.wanted = applier.missed_wanted, .path = "", .old_path = ""};

    applier.missed_wanted = 0;
    applier.missed_takes_back = false;
    if (taking.takes_back)
        run_task(mount, &taking);
    run_task(mount, &giving);
}

/* ---- Warming. It gives way to every reader, so it has a thread of its own. ---- */

static void *warm(void *argument)
{
    struct mount *mount = argument;

    pthread_mutex_lock(&applier.mutex);
    struct rules *rules = applier.wants_warming ? rules_get(applier.rules) : NULL;
    const char *state_path = applier.state_path;
    applier.wants_warming = false;
    applier.state_path = NULL;
    pthread_mutex_unlock(&applier.mutex);

    if (rules)
        warm_by_rules(mount, rules);
    rules_put(rules);
    if (state_path)
        state_restore(mount, state_path);

    pthread_mutex_lock(&applier.mutex);
    applier.is_warming = false;
    pthread_cond_signal(&applier.work);
    pthread_mutex_unlock(&applier.mutex);
    return NULL;
}

/* Called with the mutex. Warming is only a hint, so it is left out if there is no thread for it. */
static void start_warming(struct mount *mount)
{
    applier.is_warming = start_detached_thread("vmio-warm", warm, mount) == 0;
    if (!applier.is_warming) {
        applier.wants_warming = false;
        applier.state_path = NULL;
    }
}

void apply_warming_again(struct mount *mount)
{
    pthread_mutex_lock(&applier.mutex);
    applier.wants_warming = true;
    engine_set_gauge(mount->engine, RULES_BUSY, 1);
    pthread_cond_signal(&applier.work);
    pthread_mutex_unlock(&applier.mutex);
}

/* ---- The thread ---- */

static void *run(void *argument)
{
    struct mount *mount = argument;

    pthread_mutex_lock(&applier.mutex);
    for (;;) {
        struct task *task = (struct task *)job_list_pop(&applier.tasks);
        if (task) {
            run_task(mount, task);
            free(task);
            applier.task_count--;
        } else if (applier.missed_wanted) {
            catch_up(mount);
        } else if ((applier.wants_warming || applier.state_path) && !applier.is_warming) {
            start_warming(mount);
        } else {
            engine_set_gauge(mount->engine, RULES_BUSY, applier.is_warming);
            pthread_cond_wait(&applier.work, &applier.mutex);
        }
    }
    return NULL;
}

static int check_support(struct mount *mount, const struct rules *rules)
{
    return rules_within(rules, "") & RULE_FASTMAP ? fastmap_check(mount) : 0;
}

int apply_rules_start(struct mount *mount, const char *state_path)
{
    int error = check_support(mount, applier.rules);
    if (error)
        return error;

    applier.state_path = *state_path ? state_path : NULL;
    engine_set_gauge(mount->engine, RULES_BUSY, 1);
    error = start_detached_thread("vmio-rules", run, mount);
    return error ? fail_errno(error, "cannot start a thread") : 0;
}

int read_rules(struct mount *mount, const char *path, struct rules **rules)
{
    *rules = NULL;
    int error =
        *path
            ? rules_load(path, (const char *const[]){mount->source, mount->mountpoint, NULL}, rules)
            : 0;

    if (!error && mount->session && (error = check_support(mount, *rules))) {
        fail(error, "%s: %s", path, last_error());
        rules_put(*rules);
    }
    if (error)
        *rules = NULL;
    return error;
}

void install_rules(struct mount *mount, struct rules *rules)
{
    warn_of_conflicts(mount, rules);
    files_keep_none_in_tier(mount->files);
    pthread_mutex_lock(&applier.mutex);
    struct rules *old_rules = applier.rules;
    applier.rules = rules;
    applier.wants_warming = (rules_within(rules, "") & (RULE_WARM | RULE_TIER_KEEP)) != 0;
    if (rules || old_rules)
        add_task(mount, (struct task){.old_rules = old_rules,
                                      .wanted = APPLIED_UNASKED,
                                      .path = "",
                                      .old_path = ""});
    pthread_mutex_unlock(&applier.mutex);
    rules_put(old_rules);
}
