/* What the mount is being asked, for "vmio top" and "vmio stat --curve". */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "mount/commands/commands.h"
#include "mount/kernel_cache/inode.h"
#include "policy/curve.h"

#define SHOWN_PATH_BYTES 256
#define BUSY_FILES 64
#define LATEST_CALLS 32
#define HALF_LIFE_NS (5 * NS_PER_S)
#define CURVE_REVIEW_NS (100 * NS_PER_MS)
#define EXEC_NS (NS_PER_MS / 4) /* too short for a process to become another program */

/* Guarded by mutex, under which the engine may be asked for a path or its capacity. */
static struct {
    pthread_mutex_t mutex;
    struct busy_file {
        uint64_t id, bytes, aged_ns;
        char path[SHOWN_PATH_BYTES];
    } files[BUSY_FILES]; /* by a hash of the id; the busier of two keeps the slot */
    struct call {
        uint64_t time_ns, count, id;
        uint32_t pid;
        const char *what;
        char program[16], path[SHOWN_PATH_BYTES];
    } calls[LATEST_CALLS];
    unsigned last_call;
    struct curve curve;
    uint64_t curve_review_ns; /* when to see again whether the budget has changed */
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

static void follow_budget(struct vmio_cache *engine, struct curve *curve)
{
    struct capacity limits = engine_capacity(engine);

    if (limits.budget_bytes > curve->budget_bytes + curve->budget_bytes / 4 ||
        limits.budget_bytes < curve->budget_bytes - curve->budget_bytes / 4)
        curve_start(curve, limits.budget_bytes, limits.frames, limits.readahead_pages);
}

static void note_pages(struct mount *mount, uint64_t id, struct page_range pages, uint64_t now_ns)
{
    struct curve *curve = &activity.curve;

    if (now_ns >= activity.curve_review_ns) {
        activity.curve_review_ns = now_ns + CURVE_REVIEW_NS;
        follow_budget(mount->engine, curve);
    }
    for (; pages.first < pages.end; pages.first++)
        curve_use(curve, mix64(mix64(id) + pages.first));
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

/* Returns whether the call repeats the last one, which may otherwise lend it the program's name. */
static bool merge_with_last(struct call *call, bool has_name)
{
    struct call *last = &activity.calls[activity.last_call];

    if (!last->what || last->pid != call->pid)
        return false;
    if (last->what == call->what && last->id == call->id && !has_name) {
        last->time_ns = call->time_ns;
        last->count++;
        return true;
    }
    if (excess(call->time_ns, last->time_ns) < EXEC_NS)
        memcpy(call->program, last->program, sizeof call->program);
    return false;
}

/* Called without the mutex, since reading /proc is slow. */
static void add_call(struct mount *mount, struct call *call, const char *name)
{
    if (!*call->program)
        name_program(call);
    shorten_path(mount, call->id, name, call->path);
    pthread_mutex_lock(&activity.mutex);
    activity.last_call = (activity.last_call + 1) % LATEST_CALLS;
    activity.calls[activity.last_call] = *call;
    pthread_mutex_unlock(&activity.mutex);
}

static void note_request(struct mount *mount, const struct request *request, uint64_t id,
                         bool reaches_source)
{
    uint64_t now_ns = monotonic_ns();
    struct call call = {now_ns, 1, id, request->header->pid, request->word};

    pthread_mutex_lock(&activity.mutex);
    if (request->size)
        note_bytes(mount, id, request->size, now_ns);
    if (request->size && request->kernel_opcode == FUSE_READ)
        note_pages(mount, id, pages_of_bytes(request->offset, request->size), now_ns);
    bool is_new = reaches_source && !merge_with_last(&call, request->name != NULL);
    pthread_mutex_unlock(&activity.mutex);
    if (is_new)
        add_call(mount, &call, request->name);
}

void activity_serve(struct mount *mount, const struct request *request)
{
    bool is_of_interest = request->inodes[0] && request->word;
    /* Once it has the reply, the kernel may forget the node. */
    uint64_t id = is_of_interest ? node_id(node_of(inode_at(mount, request->inodes[0]))) : 0;
    unsigned calls_before = engine_source_calls_of_thread();

    session_serve(mount, request);

    /* A write wakes the disks too, a little later. */
    bool reaches_source =
        engine_source_calls_of_thread() != calls_before || request->kernel_opcode == FUSE_WRITE;
    if (is_of_interest && (reaches_source || request->kernel_opcode == FUSE_READ))
        note_request(mount, request, id, reaches_source);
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

int activity_send_curve(struct connection *connection)
{
    uint64_t budgets[CURVE_POINTS];
    uint64_t hits[CURVE_POINTS];
    int error = 0;

    pthread_mutex_lock(&activity.mutex);
    uint64_t uses = activity.curve.uses;
    for (int i = 0; i < CURVE_POINTS; i++) {
        budgets[i] = curve_budget_at(&activity.curve, i);
        hits[i] = activity.curve.points[i].hits;
    }
    pthread_mutex_unlock(&activity.mutex);
    for (int i = 0; i < CURVE_POINTS && uses && !error; i++)
        error = SEND(connection->socket, MORE_FOLLOWS, DECIMAL(budgets[i]), DECIMAL(hits[i]),
                     DECIMAL(uses));
    return error;
}
