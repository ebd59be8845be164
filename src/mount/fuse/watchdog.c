#include "mount/fuse/watchdog.h"

#include <unistd.h>

#include "mount/ops/ops.h"

#define TICK_US 250000
#define TICKS_FOR_THE_DYING 2
#define TICKS_FOR_OFFLINE 5
#define TICKS_FOR_THE_ASKED 5 /* programs do not expect EINTR from a disk that is merely busy */
#define MAX_RETRIED 256       /* a program that tries again leaves a thread behind each time */

/*
 * Written under mutex, under which no other lock is taken. A request reads the atomic ones without
 * it, and takes it only if they are not as usual.
 */
static struct {
    pthread_mutex_t mutex;
    pthread_cond_t work, change;
    struct list services;
    _Atomic unsigned abandoned;
    unsigned answered_offline; /* of those: so the source is still not answering */
    _Atomic bool is_watching;
} watchdog = {PTHREAD_MUTEX_INITIALIZER,
              PTHREAD_COND_INITIALIZER,
              PTHREAD_COND_INITIALIZER,
              {&watchdog.services, &watchdog.services}};

static __thread struct service *own_service;

/* ---- What a request is about ---- */

/*
 * The kernel has told the writer of a cached page that it is written. And with its write-back
 * cache, it takes a file's size from nobody, so it must hear how each change of one ends.
 */
static bool must_be_answered(const struct mount *mount, const struct request *request)
{
    if (request->kernel_opcode == FUSE_WRITE && request->is_for_pages)
        return true;
    return mount->has_writeback_cache && request->effect == CHANGE &&
           (request->may_have_file || request->kernel_opcode == FUSE_OPEN);
}

static bool concerns(const struct request *request, uint64_t number)
{
    return number && (request->inodes[0] == number || request->inodes[1] == number);
}

/* ---- Answering in its thread's place ---- */

/* Once it has an answer, the kernel may release and forget what the thread is using. */
static void take_references(struct mount *mount, struct service *service)
{
    const struct request *request = service->request;

    for (size_t i = 0; i < COUNT_OF(request->inodes); i++) {
        service->inodes[i] = request->inodes[i] ? inode_at(mount, request->inodes[i]) : NULL;
        if (service->inodes[i])
            node_retain(node_of(service->inodes[i]));
        if ((service->files[i] = open_file_of(&(struct fuse_file_info){.fh = request->files[i]})))
            service->files[i]->refs++;
    }
}

/* Returns whether it is now the caller's to answer. */
static bool take_over(struct mount *mount, struct service *service, bool offline)
{
    mount_lock(mount);
    bool is_taken = !service->is_answered &&
                    (!offline || offline_can_answer(mount, service->request)) &&
                    !atomic_exchange(&service->is_answered, true);
    if (is_taken)
        take_references(mount, service);
    if (is_taken && service->request->kernel_opcode == FUSE_FSYNC)
        service->inodes[0]->is_syncing = false;
    mount_unlock(mount);
    if (!is_taken)
        return false;

    pthread_mutex_lock(&watchdog.mutex);
    service->is_abandoned = true;
    service->is_answered_offline = offline;
    watchdog.abandoned++;
    watchdog.answered_offline += offline;
    pthread_mutex_unlock(&watchdog.mutex);
    return true;
}

static bool answer_offline(struct mount *mount, struct service *service)
{
    if (!tree_is_remote(mount->tree) || !take_over(mount, service, true))
        return false;
    offline_answer(mount, service->request);
    return true;
}

bool watchdog_answer_offline(struct mount *mount)
{
    return own_service && answer_offline(mount, own_service);
}

/* ---- Serving ---- */

/* A direct write drops the kernel's pages, which writes them back first: see direct_write.c. */
static bool may_wait_for(const struct request *request, const struct request *later)
{
    return request->kernel_opcode == FUSE_WRITE && later->is_for_pages;
}

/* The kernel kept these apart with its locks, until it got EINTR. */
static bool must_wait(const struct service *service)
{
    const struct request *request = service->request;

    if (!watchdog.abandoned || service->is_abandoned || request->kernel_opcode == FUSE_READ)
        return false;
    list_for_each (struct service, earlier, &watchdog.services, link)
        if (earlier->is_abandoned && earlier->request->effect == CHANGE &&
            !may_wait_for(earlier->request, request) &&
            (concerns(earlier->request, request->inodes[0]) ||
             concerns(earlier->request, request->inodes[1])))
            return true;
    return false;
}

static void start_watching(void)
{
    if (!watchdog.is_watching)
        pthread_cond_signal(&watchdog.work);
    watchdog.is_watching = true;
}

void watchdog_wake(void)
{
    pthread_mutex_lock(&watchdog.mutex);
    start_watching();
    pthread_mutex_unlock(&watchdog.mutex);
}

void watchdog_add(struct service *service, const struct request *request)
{
    *service = (struct service){.request = request};
    list_init(&service->link);
    pthread_mutex_lock(&watchdog.mutex);
    list_move_back(&watchdog.services, &service->link);
    pthread_mutex_unlock(&watchdog.mutex);
}

void watchdog_remove(struct service *service)
{
    pthread_mutex_lock(&watchdog.mutex);
    list_remove(&service->link);
    pthread_mutex_unlock(&watchdog.mutex);
}

bool watchdog_begin(struct mount *mount, struct service *service)
{
    if (service->request->effect == UNTOUCHABLE)
        return true;

    own_service = service;
    service->ticks = 0;
    store_relaxed(&service->is_answered, false);
    service->state = SERVICE_BUSY;
    /* The watchdog looks at all services after it has cleared is_watching. */
    if (watchdog.is_watching && !watchdog.abandoned)
        return true;

    pthread_mutex_lock(&watchdog.mutex);
    start_watching();
    while (must_wait(service))
        pthread_cond_wait(&watchdog.change, &watchdog.mutex);
    bool is_wanted = !service->is_abandoned;
    bool is_offline = watchdog.answered_offline > 0;
    pthread_mutex_unlock(&watchdog.mutex);
    return is_wanted && !(is_offline && answer_offline(mount, service));
}

bool watchdog_claim_reply(uint64_t unique)
{
    return !own_service || own_service->request->header->unique != unique ||
           !atomic_exchange(&own_service->is_answered, true);
}

/* The kernel believes that the request failed. */
static void clean_up(struct mount *mount, const struct service *service)
{
    const struct request *request = service->request;

    if (request->new_name)
        notify_name(mount, node_of(service->inodes[0]), request->new_name);
    for (size_t i = 0; i < COUNT_OF(service->inodes); i++) {
        if (service->files[i])
            open_file_put(service->files[i]);
        if (!service->inodes[i])
            continue;
        mount_lock(mount);
        if (request->effect == CHANGE)
            front_drop_later(mount, (struct front_range){service->inodes[i]});
        node_release(node_of(service->inodes[i]));
        mount_unlock(mount);
    }
}

void watchdog_end(struct mount *mount, struct service *service)
{
    if (own_service != service)
        return;
    own_service = NULL;
    /* Not if the thread itself has given it up, to answer from memory. */
    if (!service->is_abandoned &&
        atomic_compare_exchange_strong(&service->state, &(enum service_state){SERVICE_BUSY},
                                       SERVICE_IDLE))
        return;

    pthread_mutex_lock(&watchdog.mutex);
    while (service->state == SERVICE_EXAMINED)
        pthread_cond_wait(&watchdog.change, &watchdog.mutex);
    service->state = SERVICE_IDLE;
    bool was_abandoned = atomic_exchange(&service->is_abandoned, false);
    if (was_abandoned) {
        watchdog.abandoned--;
        watchdog.answered_offline -= service->is_answered_offline;
        pthread_cond_broadcast(&watchdog.change);
    }
    pthread_mutex_unlock(&watchdog.mutex);
    if (was_abandoned)
        clean_up(mount, service);
}

/* ---- The watchdog ---- */

static void abandon(struct mount *mount, struct service *service)
{
    if (take_over(mount, service, false) &&
        session_reply(mount, service->request->header->unique, -EINTR, NULL, 0) == 0)
        engine_count(mount->engine, WAIT_INTERRUPTED, 1);
}

/* Called with the mutex, which it drops. */
static void examine(struct mount *mount, struct service *service)
{
    bool may_be_asked = service->ticks >= TICKS_FOR_THE_ASKED && watchdog.abandoned < MAX_RETRIED &&
                        service->request->effect == QUESTION;
    bool is_overdue = service->ticks >= TICKS_FOR_OFFLINE;

    pthread_mutex_unlock(&watchdog.mutex);
    enum signal_state signal_state = signal_state_of((pid_t)service->request->header->pid);
    if (signal_state == SIGNAL_FATAL || (signal_state == SIGNAL_CAUGHT_STOP && may_be_asked))
        abandon(mount, service);
    else if (is_overdue)
        answer_offline(mount, service);
    pthread_mutex_lock(&watchdog.mutex);
}

/* Called with the mutex, which it may drop. */
static void tick(struct mount *mount, struct service *service)
{
    if (!atomic_compare_exchange_strong(&service->state, &(enum service_state){SERVICE_BUSY},
                                        SERVICE_EXAMINED))
        return;
    watchdog.is_watching = true;
    if (++service->ticks >= TICKS_FOR_THE_DYING && !service->is_answered &&
        !must_be_answered(mount, service->request))
        examine(mount, service);
    service->state = service->is_abandoned ? SERVICE_ABANDONED : SERVICE_BUSY;
    pthread_cond_broadcast(&watchdog.change);
}

static void *watch(void *argument)
{
    pthread_mutex_lock(&watchdog.mutex);
    for (;;) {
        while (!watchdog.is_watching)
            pthread_cond_wait(&watchdog.work, &watchdog.mutex);
        watchdog.is_watching = false;
        pthread_mutex_unlock(&watchdog.mutex);
        usleep(TICK_US);
        bool lacks_worker = workers_replenish(argument);
        pthread_mutex_lock(&watchdog.mutex);
        list_for_each (struct service, service, &watchdog.services, link)
            tick(argument, service);
        if (lacks_worker)
            watchdog.is_watching = true;
    }
    return NULL;
}

int watchdog_start(struct mount *mount)
{
    return start_detached_thread("vmio-watchdog", watch, mount);
}
