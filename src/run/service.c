/*
 * The engine runs on threads with a descriptor table of their own. So the program cannot close our
 * descriptors, does not see them, and keeps its POSIX locks when we close a file.
 */
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/inotify.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "run/preload.h"
#include "util/error.h"

#define REPORT_EVERY_MS 500

/* Sent to our thread alone. Not SIGIO, since we would also take those that are the program's. */
#define LEASE_SIGNAL SIGSTKFLT

struct vmio_cache *_Atomic run_engine;

/*
 * (r) the ranges' lock; (h) handed between its holder and the service's thread by the semaphores;
 * (c) constant once that thread has set up
 */
static struct service {
    bool is_started; /* (r) */
    sem_t asked, answered;
    int (*task)(void *);   /* (h) */
    void *argument;        /* (h) */
    int result;            /* (h) */
    int start_error;       /* (c) */
    int inotify;           /* (c) */
    _Atomic pid_t watcher; /* (c) */
} service;

EXPORTED const char *__asan_default_options(void);
const char *__asan_default_options(void)
{
    return RUN_ASAN_OPTIONS;
}

/* ---- Noticing changes ---- */

/*
 * A lease holds a writer's open back until we have let go. Only the owner gets one; for others,
 * inotify tells of a change a moment after it.
 */
int service_watch(const struct vmio_file *handle)
{
    struct f_owner_ex owner = {F_OWNER_TID, service.watcher};
    char path[FD_PATH_BYTES];
    int fd = handle->backing->fd;

    if (fcntl(fd, F_SETOWN_EX, &owner) == 0 && fcntl(fd, F_SETSIG, LEASE_SIGNAL) == 0 &&
        fcntl(fd, F_SETLEASE, F_RDLCK) == 0)
        return 0;
    if (errno == EAGAIN && handle->file->device->traits.local)
        return fail(-EBUSY, "the file is open for writing");
    int watch = inotify_add_watch(service.inotify, fd_path(fd, path), IN_MODIFY | IN_CLOSE_WRITE);
    return watch < 0 ? fail_errno(-errno, "the file cannot be watched for changes") : watch;
}

void service_unwatch(int watch)
{
    if (watch > 0)
        inotify_rm_watch(service.inotify, watch);
}

static bool has_lost_lease(const struct vmio_file *handle, int watch, void *context)
{
    return watch == 0 && fcntl(handle->backing->fd, F_GETLEASE) != F_RDLCK;
}

static bool is_subject_of(const struct vmio_file *handle, int watch, void *context)
{
    const struct inotify_event *event = context;

    return watch > 0 && !(event->mask & IN_IGNORED) &&
           (watch == event->wd || (event->mask & IN_Q_OVERFLOW));
}

static void *watch_files(void *started)
{
    struct signalfd_siginfo signal;
    struct inotify_event event; /* a file's events have no name */
    sigset_t lease_broken;

    sigemptyset(&lease_broken);
    sigaddset(&lease_broken, LEASE_SIGNAL);
    struct pollfd sources[] = {{signalfd(-1, &lease_broken, SFD_NONBLOCK), POLLIN},
                               {service.inotify, POLLIN}};
    service.watcher = gettid();
    sem_post(started);

    for (bool is_done = true;;) {
        poll(sources, COUNT_OF(sources), REPORT_EVERY_MS);
        if (read(sources[0].fd, &signal, sizeof signal) > 0 || !is_done)
            is_done = hand_back_changed(has_lost_lease, NULL);
        while (read(service.inotify, &event, sizeof event) > 0)
            is_done = hand_back_changed(is_subject_of, &event);
        report_counters();
    }
    return NULL;
}

/* ---- The service's thread ---- */

static int set_up(void)
{
    struct vmio_cache *engine;
    struct options options;
    pthread_t watcher;
    sem_t started;

    if (close_range(0, ~0U, CLOSE_RANGE_UNSHARE))
        return fail_errno(-errno, "cannot have descriptors of our own");
    int error = options_parse(&options, getenv(RUN_OPTIONS), SCOPE_CACHE)
                    ?: engine_create(&linux_system, &options, &engine);
    if (error)
        return error;

    service.inotify = inotify_init1(IN_NONBLOCK);
    sem_init(&started, 0, 0);
    error = linux_system.thread_start(&watcher, "vmio-watcher", watch_files, &started);
    if (error)
        return fail_errno(error, "cannot start a thread");
    TEMP_FAILURE_RETRY(sem_wait(&started));
    run_engine = engine;
    return 0;
}

static void *run_tasks(void *unused)
{
    service.start_error = set_up();
    if (service.start_error)
        report_refusal(last_error());
    for (;;) {
        TEMP_FAILURE_RETRY(sem_wait(&service.asked));
        service.result = service.start_error ?: service.task(service.argument);
        sem_post(&service.answered);
    }
    return NULL;
}

int service_call(int (*task)(void *argument), void *argument)
{
    pthread_t thread;
    int cancel_state;

    if (!service.is_started) {
        sem_init(&service.asked, 0, 0);
        sem_init(&service.answered, 0, 0);
        int error = linux_system.thread_start(&thread, "vmio-service", run_tasks, NULL);
        if (error)
            return error;
        service.is_started = true;
    }
    service.task = task;
    service.argument = argument;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    sem_post(&service.asked);
    TEMP_FAILURE_RETRY(sem_wait(&service.answered));
    pthread_setcancelstate(cancel_state, NULL);
    return service.result;
}

void service_forget_in_child(void)
{
    service = (struct service){0};
    run_engine = NULL;
}
