#include "mount/rules/apply.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <syslog.h>

#include "control/mount_table.h"
#include "mount/fastmap/fastmap.h"
#include "mount/restart/state_file.h"
#include "mount/rules/walk.h"
#include "util/error.h"
#include "util/log.h"

/* What must reach a file that nobody opens, and what must be taken off one again. */
#define APPLIED_UNASKED (RULE_PIN | RULE_KEEP)
#define LASTING (RULE_PIN | RULE_NOSYNC | RULE_KEEP)
#define MAX_ERRANDS 4096

/* A part of the tree whose verdicts may have changed. */
struct errand {
    struct job job;
    struct rules *old_rules;
    unsigned wanted;             /* of APPLIED_UNASKED */
    bool is_blind;               /* old paths and rules are lost, so it goes by the marks */
    bool takes_back;             /* or may */
    const char *path, *old_path; /* in the queue, they follow the struct */
};

/* Guarded by the cache's lock. */
static struct {
    struct rules *rules;
    struct job_list errands;
    unsigned errand_count;
    const struct errand *running;
    unsigned missed_wanted; /* by the errands that found no room */
    bool missed_takes_back;
    pthread_cond_t work;
    const char *state_path; /* while it is still to be restored */
    bool wants_warming, is_warming;
} steering = {.work = PTHREAD_COND_INITIALIZER};

/* ---- One file ---- */

struct change {
    unsigned old, now;
};

/* A pin by hand leaves no mark, and its end takes none away. Called with the lock. */
static unsigned marks_in_force(const struct file *file)
{
    return file->marks & ((file->pins.root ? RULE_PIN : 0) | (file->nosync.root ? RULE_NOSYNC : 0));
}

static void mark_file(const struct vmio_file *handle, const struct change *change)
{
    cache_lock(handle->cache);
    handle->file->marks = (uint16_t)((marks_in_force(handle->file) & ~change->old) | change->now);
    cache_unlock(handle->cache);
}

static int read_marks(struct vmio_file *handle, void *flags)
{
    cache_lock(handle->cache);
    *(unsigned *)flags = marks_in_force(handle->file);
    cache_unlock(handle->cache);
    return 0;
}

static int apply_to_file(struct vmio_file *handle, void *context)
{
    const struct change *change = context;
    int error = 0;

    if ((change->old | change->now) & RULE_NOSYNC)
        error = handle_advise(handle, ALL_PAGES,
                              change->now & RULE_NOSYNC ? VMIO_NOSYNC : VMIO_AUTOSYNC);
    if (!error && (change->now & RULE_PIN) && !handle_is_pinned(handle))
        error = handle_pin(handle, ALL_PAGES);
    if (!error && (change->old & ~change->now & RULE_PIN))
        error = handle_unpin(handle, ALL_PAGES);
    mark_file(handle, change);
    return error == -ENOBUFS ? 0 : error;
}

/* A fastmap file is pinned and nosync in memory of its own. */
static unsigned flags_for_pages(unsigned flags)
{
    return flags & RULE_FASTMAP ? 0 : flags;
}

static void complain(struct mount *mount, const char *path)
{
    cache_count(mount->cache, RULES_ERRORS, 1);
    log_line(LOG_WARNING, "cannot follow the rules for %s: %s", path, last_error());
}

static struct verdict verdict_and_path(struct mount *mount, const struct node *node,
                                       char path[PATH_MAX])
{
    cache_lock(mount->cache);
    struct rules *rules =
        steering.rules && node_path(node, path, PATH_MAX) == 0 ? rules_get(steering.rules) : NULL;
    cache_unlock(mount->cache);

    struct verdict verdict = rules_for(rules, path);
    rules_put(rules);
    return verdict;
}

struct verdict steer_verdict(struct mount *mount, const struct node *node)
{
    char path[PATH_MAX];

    return verdict_and_path(mount, node, path);
}

void steer_open(struct mount *mount, struct open_file *file)
{
    char path[PATH_MAX] = "";
    unsigned flags = flags_for_pages(verdict_and_path(mount, &file->inode->node, path).flags);
    unsigned old = atomic_exchange(&file->rule_flags, flags);

    if (!flags && !old)
        return;
    enum vmio_advice advice = flags & RULE_RANDOM       ? VMIO_RANDOM
                              : flags & RULE_SEQUENTIAL ? VMIO_SEQUENTIAL
                              : flags & RULE_NOREUSE    ? VMIO_NOREUSE
                                                        : VMIO_NORMAL;
    if (handle_advise(file->handle, ALL_PAGES, advice) ||
        apply_to_file(file->handle, &(struct change){0, flags & LASTING}))
        complain(mount, path);
}

/* ---- Errands ---- */

/* Called with the lock. */
static void add_errand(struct mount *mount, struct errand plan)
{
    size_t size = strlen(plan.path) + 1;
    size_t old_size = strlen(plan.old_path) + 1;
    struct errand *errand =
        steering.errand_count < MAX_ERRANDS ? malloc(sizeof *errand + size + old_size) : NULL;

    plan.takes_back = plan.is_blind || (rules_within(plan.old_rules, plan.old_path) & LASTING);
    if (errand) {
        *errand = plan;
        errand->old_rules = rules_get(plan.old_rules);
        errand->path = memcpy(errand + 1, plan.path, size);
        errand->old_path = memcpy((char *)(errand + 1) + size, plan.old_path, old_size);
        job_list_push(&steering.errands, &errand->job);
        steering.errand_count++;
    } else {
        steering.missed_wanted |= plan.wanted;
        steering.missed_takes_back |= plan.takes_back;
    }
    store_relaxed(&mount->cache->counters[RULES_BUSY], 1);
    pthread_cond_signal(&steering.work);
}

static bool join_path(const struct node *directory, const char *name, char path[PATH_MAX])
{
    if (node_path(directory, path, PATH_MAX))
        return false;
    size_t len = strlen(path);
    return (size_t)snprintf(path + len, PATH_MAX - len, "%s%s", len ? "/" : "", name) <
           PATH_MAX - len;
}

static bool takes_back_at(const struct errand *errand, const char *path)
{
    return errand && errand->takes_back &&
           (!*errand->path || path_within(path, errand->path) || path_within(errand->path, path));
}

/* Whether a rename from this path carries files out of an errand's reach. Called with the lock. */
static bool outruns_errand(const char *path)
{
    for (const struct job *job = steering.errands.first; job; job = job->next)
        if (takes_back_at((const struct errand *)job, path))
            return true;
    return takes_back_at(steering.running, path);
}

void steer_name(struct mount *mount, const struct node *directory, const char *name,
                const struct node *old_directory, const char *old_name)
{
    char path[PATH_MAX];
    char old_path[PATH_MAX];
    struct errand plan = {.wanted = APPLIED_UNASKED, .path = path, .old_path = path};

    cache_lock(mount->cache);
    if ((steering.rules || steering.errand_count || steering.running) &&
        join_path(directory, name, path)) {
        if (old_directory && join_path(old_directory, old_name, old_path)) {
            plan.old_rules = steering.rules;
            plan.old_path = old_path;
            plan.is_blind = outruns_errand(old_path);
        }
        if (plan.is_blind || rules_within(steering.rules, path) ||
            rules_within(plan.old_rules, plan.old_path))
            add_errand(mount, plan);
    }
    cache_unlock(mount->cache);
}

struct rule_walk {
    struct walk walk;
    const struct errand *errand;
    const struct rules *rules;
};

/* What a node may have from rules. Only they keep directories. */
static unsigned marked_flags(struct node *node)
{
    unsigned flags = node->directory ? RULE_KEEP : 0;

    if (!node->directory)
        with_file(node, read_marks, &flags);
    return flags;
}

static int visit(struct walk *walk, struct node *node)
{
    const struct rule_walk *own = (struct rule_walk *)walk;
    const struct errand *errand = own->errand;
    unsigned wanted = errand->wanted;
    char old_path[2 * PATH_MAX];

    snprintf(old_path, sizeof old_path, "%s%s", errand->old_path,
             walk->path + strlen(errand->path));
    unsigned old = errand->is_blind ? marked_flags(node)
                                    : flags_for_pages(rules_for(errand->old_rules, old_path).flags);
    unsigned now = flags_for_pages(rules_for(own->rules, walk->path).flags);
    struct change change = {old & LASTING, now & (wanted | LASTING)};

    if (change.now & RULE_KEEP)
        node_listxattr(node, NULL, 0); /* loads them: even "ls -l" asks */
    if (node->directory) {
        if ((change.old | change.now) & RULE_KEEP)
            node_keep(node, change.now & RULE_KEEP);
        return errand->is_blind || (rules_within(own->rules, walk->path) & wanted) ||
                       (rules_within(errand->old_rules, old_path) & LASTING)
                   ? 0
                   : WALK_SKIP;
    }
    if (((change.now & wanted) | (change.old & ~change.now)) & ~(unsigned)RULE_KEEP &&
        with_file(node, apply_to_file, &change))
        complain(walk->mount, walk->path);
    return 0;
}

static bool any_file(const struct open_file *file)
{
    return true;
}

static void steer_again(struct open_file *file)
{
    steer_open(file->mount, file);
}

/* Called with the lock, which it drops. */
static void run_errand(struct mount *mount, const struct errand *errand)
{
    struct rules *rules = rules_get(steering.rules);
    struct rule_walk walk = {{mount, visit, true}, errand, rules};

    steering.running = errand;
    cache_unlock(mount->cache);
    snprintf(walk.walk.path, sizeof walk.walk.path, "%s", errand->path);
    if (errand->old_rules || !*errand->path)
        for_each_open_file(mount, any_file, steer_again);
    int error = walk_tree(&walk.walk);
    if (error && error != -ENOENT)
        complain(mount, errand->path);
    rules_put(errand->old_rules);
    rules_put(rules);
    cache_lock(mount->cache);
    steering.running = NULL;
}

/* Takes back first: that makes room, and another name of the same file may still want its pin. */
static void catch_up(struct mount *mount)
{
    struct errand taking = {
        .is_blind = true, .takes_back = steering.missed_takes_back, .path = "", .old_path = ""};
    struct errand giving = {.wanted = steering.missed_wanted, .path = "", .old_path = ""};

    steering.missed_wanted = 0;
    steering.missed_takes_back = false;
    if (taking.takes_back)
        run_errand(mount, &taking);
    run_errand(mount, &giving);
}

/* ---- Warming. It gives way to every reader, so it has a thread of its own. ---- */

static int warm_file(struct vmio_file *handle, void *context)
{
    int error = warm_gently(handle, ALL_PAGES);

    return error == -ENOBUFS ? 0 : error;
}

static int visit_to_warm(struct walk *walk, struct node *node)
{
    const struct rules *rules = ((struct rule_walk *)walk)->rules;

    cache_lock(walk->mount->cache);
    bool is_outdated = rules != steering.rules;
    cache_unlock(walk->mount->cache);
    if (is_outdated)
        return -ECANCELED;
    if (node->directory)
        return rules_within(rules, walk->path) & RULE_WARM ? 0 : WALK_SKIP;
    if ((flags_for_pages(rules_for(rules, walk->path).flags) & RULE_WARM) &&
        with_file(node, warm_file, NULL))
        complain(walk->mount, walk->path);
    return 0;
}

static void *warm(void *argument)
{
    struct mount *mount = argument;

    cache_lock(mount->cache);
    struct rules *rules = steering.wants_warming ? rules_get(steering.rules) : NULL;
    const char *state_path = steering.state_path;
    steering.wants_warming = false;
    steering.state_path = NULL;
    cache_unlock(mount->cache);

    struct rule_walk walk = {{mount, visit_to_warm, true}, NULL, rules};
    int error = rules ? walk_tree(&walk.walk) : 0;
    if (error && error != -ECANCELED)
        complain(mount, "");
    rules_put(rules);
    if (state_path)
        state_restore(mount, state_path);

    cache_lock(mount->cache);
    steering.is_warming = false;
    pthread_cond_signal(&steering.work);
    cache_unlock(mount->cache);
    return NULL;
}

/* Called with the lock. Warming is only a hint, so it is left out if there is no thread for it. */
static void start_warming(struct mount *mount)
{
    pthread_t thread;

    steering.is_warming =
        mount->cache->system->thread_start(&thread, "vmio-warm", warm, mount) == 0;
    if (steering.is_warming) {
        pthread_detach(thread);
    } else {
        steering.wants_warming = false;
        steering.state_path = NULL;
    }
}

/* ---- The thread ---- */

static void *run(void *argument)
{
    struct mount *mount = argument;

    cache_lock(mount->cache);
    for (;;) {
        struct errand *errand = (struct errand *)job_list_pop(&steering.errands);
        if (errand) {
            run_errand(mount, errand);
            free(errand);
            steering.errand_count--;
        } else if (steering.missed_wanted) {
            catch_up(mount);
        } else if ((steering.wants_warming || steering.state_path) && !steering.is_warming) {
            start_warming(mount);
        } else {
            store_relaxed(&mount->cache->counters[RULES_BUSY], steering.is_warming);
            mount->cache->system->wait(&steering.work, &mount->cache->lock, NEVER);
        }
    }
    return NULL;
}

static int check_support(struct mount *mount, const struct rules *rules)
{
    return rules_within(rules, "") & RULE_FASTMAP ? fastmap_check(mount) : 0;
}

int steer_start(struct mount *mount, const char *state_path)
{
    pthread_t thread;
    int error = check_support(mount, steering.rules);
    if (error)
        return error;

    steering.state_path = *state_path ? state_path : NULL;
    store_relaxed(&mount->cache->counters[RULES_BUSY], 1);
    error = mount->cache->system->thread_start(&thread, "vmio-steer", run, mount);
    return error ? fail_errno(error, "cannot start a thread") : 0;
}

int steer_read(struct mount *mount, const char *path, struct rules **rules)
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

void steer_install(struct mount *mount, struct rules *rules)
{
    cache_lock(mount->cache);
    struct rules *old_rules = steering.rules;
    steering.rules = rules;
    steering.wants_warming = (rules_within(rules, "") & RULE_WARM) != 0;
    if (rules || old_rules)
        add_errand(mount, (struct errand){.old_rules = old_rules,
                                          .wanted = APPLIED_UNASKED,
                                          .path = "",
                                          .old_path = ""});
    cache_unlock(mount->cache);
    rules_put(old_rules);
}

int steer_load(struct mount *mount, const char *path)
{
    struct rules *rules;
    int error = steer_read(mount, path, &rules);

    if (!error)
        steer_install(mount, rules);
    return error;
}
