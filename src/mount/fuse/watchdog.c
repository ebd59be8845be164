#include "mount/fuse/watchdog.h"

#include <fcntl.h>
#include <unistd.h>

#include "mount/fuse/signals.h"
#include "mount/ops/offline.h"

#define TICK_US 250000
#define TICKS_FOR_THE_DYING 2
#define TICKS_FOR_OFFLINE 5
#define TICKS_FOR_THE_ASKED 5 /* programs do not expect EINTR from a disk that is merely busy */
#define MAX_RETRIED 256       /* a program that tries again leaves a thread behind each time */

enum effect {
    UNTOUCHABLE,
    QUESTION, /* any program can take EINTR for it */
    WAIT,     /* it changes nothing, but EINTR would look like lost data, or bring SIGBUS */
    CHANGE,
};

/* Places are in the bytes after the header, plus one; 0 for none. */
#define AT(type, member) (offsetof(struct type, member) + 1)
#define AFTER(type) (sizeof(struct type) + 1)

static const struct layout {
    enum effect effect;
    uint8_t file_at, other_file_at, other_inode_at, new_name_at;
} layouts[] = {
    [FUSE_LOOKUP] = {QUESTION},
    [FUSE_GETATTR] = {QUESTION},
    [FUSE_READLINK] = {QUESTION},
    [FUSE_STATFS] = {QUESTION},
    [FUSE_GETXATTR] = {QUESTION},
    [FUSE_LISTXATTR] = {QUESTION},
    [FUSE_READDIR] = {QUESTION},
    [FUSE_READDIRPLUS] = {QUESTION},
    [FUSE_OPEN] = {QUESTION},
    [FUSE_READ] = {QUESTION, AT(fuse_read_in, fh)},
    [FUSE_LSEEK] = {QUESTION, AT(fuse_lseek_in, fh)},
    [FUSE_FLUSH] = {WAIT, AT(fuse_flush_in, fh)},
    [FUSE_FSYNC] = {WAIT, AT(fuse_fsync_in, fh)},
    [FUSE_FSYNCDIR] = {WAIT},
    [FUSE_WRITE] = {CHANGE, AT(fuse_write_in, fh)},
    [FUSE_SETATTR] = {CHANGE, AT(fuse_setattr_in, fh)},
    [FUSE_FALLOCATE] = {CHANGE, AT(fuse_fallocate_in, fh)},
    [FUSE_COPY_FILE_RANGE] = {CHANGE, AT(fuse_copy_file_range_in, fh_in),
                              AT(fuse_copy_file_range_in, fh_out),
                              AT(fuse_copy_file_range_in, nodeid_out)},
    [FUSE_IOCTL] = {CHANGE},
    [FUSE_SETXATTR] = {CHANGE},
    [FUSE_REMOVEXATTR] = {CHANGE},
    [FUSE_UNLINK] = {CHANGE},
    [FUSE_RMDIR] = {CHANGE},
    [FUSE_RENAME] = {CHANGE, .other_inode_at = AT(fuse_rename_in, newdir)},
    [FUSE_RENAME2] = {CHANGE, .other_inode_at = AT(fuse_rename2_in, newdir)},
    [FUSE_LINK] = {CHANGE, .other_inode_at = AT(fuse_link_in, oldnodeid),
                   .new_name_at = AFTER(fuse_link_in)},
    [FUSE_SYMLINK] = {CHANGE, .new_name_at = 1},
    [FUSE_MKNOD] = {CHANGE, .new_name_at = AFTER(fuse_mknod_in)},
    [FUSE_MKDIR] = {CHANGE, .new_name_at = AFTER(fuse_mkdir_in)},
    [FUSE_CREATE] = {CHANGE, .new_name_at = AFTER(fuse_create_in)},
};

/* Guarded by mutex, under which no other lock is taken. */
static struct {
    pthread_mutex_t mutex;
    pthread_cond_t work, change;
    struct list services;
    const struct service *examined; /* by the watchdog, so it must not end */
    unsigned abandoned;
    unsigned answered_offline; /* of those: so the source is still not answering */
    bool is_watching;
} watchdog = {PTHREAD_MUTEX_INITIALIZER,
              PTHREAD_COND_INITIALIZER,
              PTHREAD_COND_INITIALIZER,
              {&watchdog.services, &watchdog.services}};

static __thread struct service *own_service;

/* ---- What a request is about ---- */

static const void *argument_at(const struct fuse_in_header *header, uint8_t place)
{
    return (const char *)(header + 1) + place - 1;
}

static uint64_t number_at(const struct fuse_in_header *header, uint8_t place)
{
    return place ? *(const uint64_t *)argument_at(header, place) : 0;
}

static enum effect effect_of(const struct fuse_in_header *header)
{
    const void *in = header + 1;

    if (header->opcode == FUSE_OPEN && (((const struct fuse_open_in *)in)->flags & O_TRUNC))
        return CHANGE;
    /* Only a read that goes round the kernel's cache has an owner. */
    if (header->opcode == FUSE_READ &&
        !(((const struct fuse_read_in *)in)->read_flags & FUSE_READ_LOCKOWNER))
        return WAIT;
    return header->opcode < COUNT_OF(layouts) ? layouts[header->opcode].effect : UNTOUCHABLE;
}

/*
 * The kernel has told the writer of a cached page that it is written. And while it gathers writes,
 * it takes a file's size from nobody, so it must hear how each change of one ends.
 */
static bool must_be_answered(const struct mount *mount, const struct fuse_in_header *header)
{
    const struct fuse_write_in *in = (const void *)(header + 1);

    if (header->opcode == FUSE_WRITE && (in->write_flags & FUSE_WRITE_CACHE))
        return true;
    return mount->has_writeback_cache && effect_of(header) == CHANGE &&
           (layouts[header->opcode].file_at || header->opcode == FUSE_OPEN);
}

static bool concerns(const struct fuse_in_header *header, uint64_t number)
{
    return number && (header->nodeid == number ||
                      number_at(header, layouts[header->opcode].other_inode_at) == number);
}

/* ---- Answering in its thread's place ---- */

/* Once it has an answer, the kernel may release and forget what the thread is using. Needs the
 * lock. */
static void take_references(struct mount *mount, struct service *service)
{
    const struct fuse_in_header *header = service->header;
    const struct layout *layout = &layouts[header->opcode];
    uint64_t inodes[] = {header->nodeid, number_at(header, layout->other_inode_at)};
    /* The kernel leaves a 0 in a change of attributes that is not made through a file. */
    uint64_t files[] = {number_at(header, layout->file_at),
                        number_at(header, layout->other_file_at)};

    for (size_t i = 0; i < COUNT_OF(inodes); i++) {
        if (inodes[i])
            node_get(&(service->inodes[i] = inode_at(mount, inodes[i]))->node);
        if ((service->files[i] = open_file_of(&(struct fuse_file_info){.fh = files[i]})))
            service->files[i]->refs++;
    }
}

/* Returns whether it is now the caller's to answer. */
static bool take_over(struct mount *mount, struct service *service, bool offline)
{
    cache_lock(mount->cache);
    bool is_taken = !service->is_answered &&
                    (!offline || offline_can_answer(mount, service->header)) &&
                    !atomic_exchange(&service->is_answered, true);
    if (is_taken)
        take_references(mount, service);
    if (is_taken && service->opcode == FUSE_FSYNC)
        service->inodes[0]->is_syncing = false;
    cache_unlock(mount->cache);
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
    offline_answer(mount, service->header, service->opcode);
    return true;
}

bool watchdog_answer_offline(struct mount *mount)
{
    return own_service && answer_offline(mount, own_service);
}

/* ---- Serving ---- */

/* The kernel kept these apart with its locks, until it got EINTR. */
static bool must_wait(const struct service *service)
{
    const struct fuse_in_header *header = service->header;

    if (!watchdog.abandoned || service->is_abandoned || header->opcode == FUSE_READ)
        return false;
    list_for_each (struct service, earlier, &watchdog.services, link)
        if (earlier->is_abandoned && effect_of(earlier->header) == CHANGE &&
            (concerns(earlier->header, header->nodeid) ||
             concerns(earlier->header, number_at(header, layouts[header->opcode].other_inode_at))))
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

bool watchdog_begin(struct mount *mount, struct service *service, const struct fuse_buf *request)
{
    *service = (struct service){.header = request->mem, .opcode = session_opcode()};
    list_init(&service->link);
    if (effect_of(service->header) == UNTOUCHABLE)
        return true;

    own_service = service;
    pthread_mutex_lock(&watchdog.mutex);
    list_move_back(&watchdog.services, &service->link);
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
    return !own_service || own_service->header->unique != unique ||
           !atomic_exchange(&own_service->is_answered, true);
}

/* The kernel believes that the request failed. */
static void clean_up(struct mount *mount, const struct service *service)
{
    const struct fuse_in_header *header = service->header;
    uint8_t name_at = layouts[header->opcode].new_name_at;

    if (name_at && service->opcode != OPCODE_TMPFILE)
        notify_name(mount, &service->inodes[0]->node, argument_at(header, name_at));
    for (size_t i = 0; i < COUNT_OF(service->inodes); i++) {
        if (service->files[i])
            open_file_put(service->files[i]);
        if (!service->inodes[i])
            continue;
        cache_lock(mount->cache);
        if (effect_of(header) == CHANGE)
            front_drop_later(mount, (struct front_range){service->inodes[i]});
        node_put(&service->inodes[i]->node);
        cache_unlock(mount->cache);
    }
}

void watchdog_end(struct mount *mount, struct service *service)
{
    if (own_service != service)
        return;
    own_service = NULL;
    pthread_mutex_lock(&watchdog.mutex);
    while (watchdog.examined == service)
        pthread_cond_wait(&watchdog.change, &watchdog.mutex);
    list_remove(&service->link);
    watchdog.abandoned -= service->is_abandoned;
    watchdog.answered_offline -= service->is_answered_offline;
    if (service->is_abandoned)
        pthread_cond_broadcast(&watchdog.change);
    pthread_mutex_unlock(&watchdog.mutex);
    if (service->is_abandoned)
        clean_up(mount, service);
}

/* ---- The watchdog ---- */

static void abandon(struct mount *mount, struct service *service)
{
    if (take_over(mount, service, false) &&
        session_reply(mount, service->header->unique, -EINTR, NULL, 0) == 0)
        cache_count(mount->cache, WAIT_INTERRUPTED, 1);
}

/* Called with the mutex, which it drops. */
static void examine(struct mount *mount, struct service *service)
{
    bool may_be_asked = service->ticks >= TICKS_FOR_THE_ASKED && watchdog.abandoned < MAX_RETRIED &&
                        effect_of(service->header) == QUESTION;
    bool is_overdue = service->ticks >= TICKS_FOR_OFFLINE;

    watchdog.examined = service;
    pthread_mutex_unlock(&watchdog.mutex);
    enum signal_state signal_state = signal_state_of((pid_t)service->header->pid);
    if (signal_state == SIGNAL_FATAL || (signal_state == SIGNAL_CAUGHT_STOP && may_be_asked))
        abandon(mount, service);
    else if (is_overdue)
        answer_offline(mount, service);
    pthread_mutex_lock(&watchdog.mutex);
    watchdog.examined = NULL;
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
            if (++service->ticks >= TICKS_FOR_THE_DYING && !service->is_answered &&
                !must_be_answered(argument, service->header))
                examine(argument, service);
        watchdog.is_watching |= lacks_worker || !list_is_empty(&watchdog.services);
    }
    return NULL;
}

int watchdog_start(struct mount *mount)
{
    pthread_t thread;

    return mount->cache->system->thread_start(&thread, "vmio-watchdog", watch, mount);
}
