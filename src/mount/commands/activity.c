/* What the mount is being asked, for "vmio top" and "vmio stat --wakeups". */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "mount/commands/commands.h"
#include "mount/daemon/daemon.h"
#include "mount/kernel_cache/inode.h"
#include "util/path.h"

#define SHOWN_PATH_BYTES 256
#define BUSY_FILES 64
#define LATEST_CALLS 32
#define HALF_LIFE_NS (5 * NS_PER_S)
#define HIT_STEP_BYTES (256 * KIB) /* a thread notes one hit for so many bytes of them */
#define WAKEUPS 32
#define SHORT_IDLE_NS NS_PER_S
#define LONG_IDLE_NS (60 * NS_PER_S)
#define EXEC_NS (NS_PER_MS / 4) /* too short for a process to become another program */

/* Guarded by mutex, under which the engine may be asked for a path. */
static struct {
    pthread_mutex_t mutex;
    struct busy_file {
        uint64_t id, bytes, aged_ns;
        char path[SHOWN_PATH_BYTES];
    } files[BUSY_FILES]; /* by a hash of the id; the busier of two keeps the slot */
    struct call {
        uint64_t time_ns, count, id;
        uint64_t idle_ns; /* of the source, before it */
        time_t date;      /* of a wakeup */
        uint32_t pid;
        bool is_resolving; /* it may be only a step along a path */
        bool has_name;     /* within the directory that has the id */
        const char *what;
        char program[16], path[SHOWN_PATH_BYTES];
    } calls[LATEST_CALLS];
    unsigned last_call;
    uint64_t last_call_ns;
    struct wakeups {
        struct call calls[WAKEUPS];
        uint64_t count;            /* ever */
    } short_wakeups, long_wakeups; /* apart, so that a busy hour does not push out a night's */
} activity = {PTHREAD_MUTEX_INITIALIZER};

/* By id, so that no request needs a reference to keep its node beyond the reply. */
static void shorten_path(struct mount *mount, uint64_t id, const char *name,
                         char shown[SHOWN_PATH_BYTES])
{
    char path[PATH_MAX + NAME_MAX + 1] = "(no name)";

    int error = tree_path_of_id(mount->tree, id, path, PATH_MAX);
    if (!error && name)
        snprintf(path + strlen(path), NAME_MAX + 2, "%s%s", *path ? "/" : "", name);
    snprintf(shown, SHOWN_PATH_BYTES, "%s",
             *path ? path + excess(strlen(path), SHOWN_PATH_BYTES - 1) : ".");
}

static void age(struct busy_file *file, uint64_t now_ns)
{
    uint64_t halvings = excess(now_ns, file->aged_ns) / HALF_LIFE_NS;

    file->bytes = halvings < 64 ? file->bytes >> halvings : 0;
    file->aged_ns += halvings * HALF_LIFE_NS;
}

static void note_bytes(struct mount *mount, uint64_t id, uint32_t bytes, uint64_t now_ns)
{
    struct busy_file *file = &activity.files[mix64(id) % BUSY_FILES];

    age(file, now_ns);
    if (file->id != id && file->bytes > bytes) {
        file->bytes -= bytes;
        return;
    }
    if (file->id != id) {
        file->id = id;
        file->bytes = 0;
        shorten_path(mount, id, NULL, file->path);
    }
    file->bytes += bytes;
}

/* Now, since the program may be gone when someone looks. */
static void name_program(struct call *call)
{
    static struct {
        pthread_mutex_t mutex;
        uint32_t pid;
        int fd; /* kept, since one program makes most calls, and an open costs more than a read */
    } last = {PTHREAD_MUTEX_INITIALIZER, 0, -1};
    const size_t room = sizeof call->program - 1;
    char path[32];

    pthread_mutex_lock(&last.mutex);
    ssize_t len = last.pid == call->pid ? pread(last.fd, call->program, room, 0) : -1;
    if (len < 0 && call->pid) {
        if (last.fd >= 0)
            close(last.fd);
        snprintf(path, sizeof path, "/proc/%" PRIu32 "/comm", call->pid);
        last.pid = call->pid;
        last.fd = open(path, O_RDONLY | O_CLOEXEC);
        len = pread(last.fd, call->program, room, 0);
    }
    pthread_mutex_unlock(&last.mutex);
    if (len < 0)
        snprintf(call->program, sizeof call->program, "%s", call->pid ? "?" : "(kernel)");
    call->program[strcspn(call->program, "\n")] = '\0';
}

/* Returns whether the call repeats the last one, which may otherwise lend it its names. */
static bool merge_with_last(struct call *call)
{
    struct call *last = &activity.calls[activity.last_call];

    if (!last->what || last->pid != call->pid || call->idle_ns >= SHORT_IDLE_NS)
        return false;
    if (last->what == call->what && last->id == call->id && !call->has_name) {
        last->time_ns = call->time_ns;
        last->count++;
        return true;
    }
    if (excess(call->time_ns, last->time_ns) >= EXEC_NS)
        return false;
    memcpy(call->program, last->program, sizeof call->program);
    if (last->id == call->id && !last->has_name && !call->has_name)
        memcpy(call->path, last->path, sizeof call->path);
    return false;
}

/* A path is resolved name by name, and the first of those says little. */
static bool leads_further(const struct call *wakeup, const struct call *call)
{
    return wakeup->is_resolving && wakeup->pid == call->pid && call->idle_ns < SHORT_IDLE_NS &&
           (strcmp(wakeup->path, ".") == 0 || path_within(call->path, wakeup->path));
}

static void note_wakeup(struct wakeups *wakeups, const struct call *call, uint64_t least_idle_ns)
{
    struct call *last = &wakeups->calls[(wakeups->count + WAKEUPS - 1) % WAKEUPS];

    if (call->idle_ns >= least_idle_ns) {
        last = &wakeups->calls[wakeups->count++ % WAKEUPS];
        *last = *call;
        last->date = time(NULL);
    } else if (leads_further(last, call)) {
        last->what = call->what;
        last->is_resolving = call->is_resolving;
        memcpy(last->path, call->path, sizeof last->path);
    } else {
        last->is_resolving = false;
    }
}

/* Called without the mutex, since reading /proc is slow. */
static void add_call(struct mount *mount, struct call *call, const char *name)
{
    if (!*call->program)
        name_program(call);
    if (!*call->path)
        shorten_path(mount, call->id, name, call->path);
    pthread_mutex_lock(&activity.mutex);
    activity.last_call = (activity.last_call + 1) % LATEST_CALLS;
    activity.calls[activity.last_call] = *call;
    note_wakeup(&activity.short_wakeups, call, SHORT_IDLE_NS);
    note_wakeup(&activity.long_wakeups, call, LONG_IDLE_NS);
    pthread_mutex_unlock(&activity.mutex);
}

static void note_call(struct mount *mount, const struct request *request, uint64_t id,
                      uint32_t bytes, uint64_t start_ns)
{
    uint64_t now_ns = monotonic_ns();
    struct call call = {now_ns, 1, id, .pid = request->header->pid, .what = request->word};

    call.has_name = request->name != NULL;
    call.is_resolving = request->header->opcode == FUSE_LOOKUP ||
                        request->header->opcode == FUSE_GETATTR || request->xattr;
    pthread_mutex_lock(&activity.mutex);
    if (bytes)
        note_bytes(mount, id, bytes, now_ns);
    call.idle_ns = excess(start_ns, activity.last_call_ns);
    activity.last_call_ns = max_u64(activity.last_call_ns, now_ns);
    bool is_new = !merge_with_last(&call);
    pthread_mutex_unlock(&activity.mutex);
    if (is_new)
        add_call(mount, &call, request->name);
}

static void note_hit(struct mount *mount, uint64_t id, uint32_t bytes, uint64_t now_ns)
{
    static __thread uint32_t unnoted_bytes;

    unnoted_bytes += bytes;
    if (unnoted_bytes < HIT_STEP_BYTES || pthread_mutex_trylock(&activity.mutex))
        return;
    note_bytes(mount, id, unnoted_bytes, now_ns);
    pthread_mutex_unlock(&activity.mutex);
    unnoted_bytes = 0;
}

void activity_start(void)
{
    activity.last_call_ns = monotonic_ns();
}

void activity_serve(struct mount *mount, const struct request *request)
{
    if (!request->inodes[0] || !request->word) {
        session_serve(mount, request);
        return;
    }
    /* Once it has the reply, the kernel may forget the node. */
    uint64_t id = node_id(node_of(inode_at(mount, request->inodes[0])));
    unsigned calls_before = engine_source_calls_of_thread();
    uint64_t start_ns = monotonic_ns();
    bool is_read = request->kernel_opcode == FUSE_READ;

    session_serve(mount, request);

    uint32_t bytes = is_read ? workers_replied_bytes() : request->size;
    if (is_read)
        estimate_note_read(mount, request, id, bytes, start_ns);
    /* A write wakes the disks too, a little later. */
    if (engine_source_calls_of_thread() != calls_before || request->kernel_opcode == FUSE_WRITE)
        note_call(mount, request, id, bytes, start_ns);
    else if (is_read)
        note_hit(mount, id, bytes, start_ns);
    if (request->may_have_file &&
        (request->effect == CHANGE || request->kernel_opcode == FUSE_FSYNC))
        housekeeping_plan_chores(); /* they log it if writing fails */
}

/* ---- Answers. They are copied first, since the socket may block. ---- */

int activity_send(struct connection *connection)
{
    uint64_t now_ns = monotonic_ns();
    struct busy_file files[BUSY_FILES];
    struct call calls[LATEST_CALLS];
    int error = 0;

    pthread_mutex_lock(&activity.mutex);
    memcpy(files, activity.files, sizeof files);
    for (unsigned i = 0; i < LATEST_CALLS; i++)
        calls[i] = activity.calls[(activity.last_call + LATEST_CALLS - i) % LATEST_CALLS];
    pthread_mutex_unlock(&activity.mutex);

    for (struct busy_file *file = files; file < files + BUSY_FILES && !error; file++) {
        age(file, now_ns);
        if (file->bytes)
            error =
                SEND(connection->socket, MORE_FOLLOWS, "file", file->path, DECIMAL(file->bytes));
    }
    for (const struct call *call = calls; call < calls + LATEST_CALLS && call->what && !error;
         call++)
        error = SEND(connection->socket, MORE_FOLLOWS, "call", call->path, DECIMAL(call->count),
                     DECIMAL(excess(now_ns, call->time_ns) / NS_PER_S), DECIMAL(call->pid),
                     call->program, call->what);
    return error;
}

/* Takes the least idle time in milliseconds. Sends the oldest first. */
int activity_send_wakeups(struct connection *connection)
{
    uint64_t idle_ms = strtoull(connection->request.words[1], NULL, 10);
    int error = 0;

    pthread_mutex_lock(&activity.mutex);
    struct wakeups wakeups =
        idle_ms >= LONG_IDLE_NS / NS_PER_MS ? activity.long_wakeups : activity.short_wakeups;
    pthread_mutex_unlock(&activity.mutex);

    for (uint64_t i = excess(wakeups.count, WAKEUPS); i < wakeups.count && !error; i++) {
        const struct call *call = &wakeups.calls[i % WAKEUPS];
        if (call->idle_ns / NS_PER_MS >= idle_ms)
            error = SEND(connection->socket, MORE_FOLLOWS, DECIMAL((uint64_t)call->date),
                         DECIMAL(call->idle_ns / NS_PER_S), DECIMAL(call->pid), call->program,
                         call->what, call->path);
    }
    return error;
}
