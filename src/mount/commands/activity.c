#include "mount/commands/activity.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/fuse.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "policy/curve.h"

#define SHOWN_PATH_BYTES 256
#define BUSY_FILES 64
#define LATEST_CALLS 32
#define HALF_LIFE_NS (5 * NS_PER_S)
#define CURVE_REVIEW_NS (100 * NS_PER_MS)
#define EXEC_NS (NS_PER_MS / 4) /* too short for a process to become another program */

/* Guarded by mutex, under which the cache's lock may be taken. */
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

/* NULL for a request that never reaches the source, or has no node. */
static const char *describe(uint32_t opcode)
{
    static const char *const words[] = {
        [FUSE_LOOKUP] = "lookup",
        [FUSE_GETATTR] = "stat",
        [FUSE_SETATTR] = "setattr",
        [FUSE_READLINK] = "readlink",
        [FUSE_SYMLINK] = "symlink",
        [FUSE_MKNOD] = "mknod",
        [FUSE_MKDIR] = "mkdir",
        [FUSE_UNLINK] = "unlink",
        [FUSE_RMDIR] = "rmdir",
        [FUSE_RENAME] = "rename",
        [FUSE_RENAME2] = "rename",
        [FUSE_LINK] = "link",
        [FUSE_OPEN] = "open",
        [FUSE_READ] = "read",
        [FUSE_WRITE] = "write",
        [FUSE_STATFS] = "statfs",
        [FUSE_FSYNC] = "fsync",
        [FUSE_FSYNCDIR] = "fsync",
        [FUSE_SETXATTR] = "setxattr",
        [FUSE_REMOVEXATTR] = "setxattr",
        [FUSE_GETXATTR] = "getxattr",
        [FUSE_LISTXATTR] = "getxattr",
        [FUSE_READDIR] = "list",
        [FUSE_READDIRPLUS] = "list",
        [FUSE_CREATE] = "create",
        [FUSE_FALLOCATE] = "allocate",
        [FUSE_COPY_FILE_RANGE] = "copy",
    };

    return opcode < COUNT_OF(words) ? words[opcode] : NULL;
}

/* By id, so that no request needs a reference to keep its node beyond the reply. */
static void shorten_path(struct mount *mount, uint64_t id, const char *name,
                         char shown[SHOWN_PATH_BYTES])
{
    char path[PATH_MAX + NAME_MAX + 1] = "(no name)";

    cache_lock(mount->cache);
    const struct node *node = tree_find_node(mount->tree, id);
    int error = node ? node_path(node, path, PATH_MAX) : -ESTALE;
    cache_unlock(mount->cache);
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

static void follow_budget(struct cache *cache, struct curve *curve)
{
    cache_lock(cache);
    struct limits limits = cache->limits;
    cache_unlock(cache);
    if (limits.budget_bytes > curve->budget_bytes + curve->budget_bytes / 4 ||
        limits.budget_bytes < curve->budget_bytes - curve->budget_bytes / 4)
        curve_start(curve, limits.budget_bytes, limits.frames, limits.readahead_pages);
}

static void note_pages(struct mount *mount, uint64_t id, struct page_range pages, uint64_t now_ns)
{
    struct curve *curve = &activity.curve;

    if (now_ns >= activity.curve_review_ns) {
        activity.curve_review_ns = now_ns + CURVE_REVIEW_NS;
        follow_budget(mount->cache, curve);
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

/* Returns whether the call repeats the last one. If not, it may still lend it the program's name.
 */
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

static void note_request(struct mount *mount, const struct fuse_in_header *header, uint64_t id,
                         bool reaches_source)
{
    /* A write's begins with the same three fields. */
    const struct fuse_read_in *range = (const void *)(header + 1);
    uint64_t now_ns = mount->cache->system->monotonic_ns();
    struct call call = {now_ns, 1, id, header->pid, describe(header->opcode)};
    bool has_name = header->opcode == FUSE_LOOKUP || header->opcode == FUSE_UNLINK ||
                    header->opcode == FUSE_RMDIR;

    pthread_mutex_lock(&activity.mutex);
    if (header->opcode == FUSE_READ || header->opcode == FUSE_WRITE)
        note_bytes(mount, id, range->size, now_ns);
    if (header->opcode == FUSE_READ && range->size)
        note_pages(mount, id, pages_of_bytes(range->offset, range->size), now_ns);
    bool is_new = reaches_source && !merge_with_last(&call, has_name);
    pthread_mutex_unlock(&activity.mutex);
    if (is_new)
        add_call(mount, &call, has_name ? (const char *)(header + 1) : NULL);
}

void activity_serve(struct mount *mount, const struct fuse_buf *request)
{
    const struct fuse_in_header *header = request->mem;
    bool is_of_interest = header->nodeid && describe(header->opcode);
    /* Once it has the reply, the kernel may forget the node. */
    uint64_t id = is_of_interest ? inode_at(mount, header->nodeid)->node.link.key : 0;
    unsigned calls_before = backing_calls_of_thread;

    fuse_session_process_buf(mount->session, request);

    /* A write wakes the disks too, a little later. */
    bool reaches_source = backing_calls_of_thread != calls_before || header->opcode == FUSE_WRITE;
    if (is_of_interest && (reaches_source || header->opcode == FUSE_READ))
        note_request(mount, header, id, reaches_source);
}

/* ---- Answers. They are copied first, since the socket may block. ---- */

int activity_send(struct connection *connection)
{
    uint64_t now_ns = connection->mount->cache->system->monotonic_ns();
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
