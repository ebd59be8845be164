#include "io/same_inode.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "io/system.h"
#include "util/base.h"

uint64_t file_handle_hash(int fd)
{
    union {
        struct file_handle handle;
        char room[sizeof(struct file_handle) + MAX_HANDLE_SZ];
    } named = {.handle.handle_bytes = MAX_HANDLE_SZ};
    uint64_t hash = 1;
    int mount_id;

    if (name_to_handle_at(fd, "", &named.handle, &mount_id, AT_EMPTY_PATH))
        return 0;
    for (unsigned i = 0; i < named.handle.handle_bytes; i++)
        hash = mix64(hash + named.handle.f_handle[i]);
    return hash;
}

/* inotify gives one inode one watch. The instance stays, since closing one takes milliseconds. */
static bool share_a_watch(int fd, int other)
{
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    static int inotify = -1;
    char path[FD_PATH_BYTES];
    char events[4 * sizeof(struct inotify_event)];

    pthread_mutex_lock(&mutex);
    if (inotify < 0)
        inotify = inotify_init1(IN_CLOEXEC | IN_NONBLOCK);
    int first = inotify_add_watch(inotify, fd_path(fd, path), IN_DELETE_SELF);
    int second = inotify_add_watch(inotify, fd_path(other, path), IN_DELETE_SELF);
    inotify_rm_watch(inotify, first);
    inotify_rm_watch(inotify, second);
    while (read(inotify, events, sizeof events) > 0)
        ;
    pthread_mutex_unlock(&mutex);
    return first >= 0 && first == second;
}

bool is_same_inode(int fd, int other)
{
    struct file_status first;
    struct file_status second;

    /* A server that is started again gives out the same handles, for other files. */
    if (status_at(fd, "", AT_STATX_DONT_SYNC, &first) ||
        status_at(other, "", AT_STATX_DONT_SYNC, &second) || first.st.st_dev != second.st.st_dev)
        return false;
    uint64_t hash = file_handle_hash(fd);
    return hash ? hash == file_handle_hash(other) : share_a_watch(fd, other);
}
