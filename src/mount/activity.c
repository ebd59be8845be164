#include "mount/activity.h"

#include <inttypes.h>
#include <linux/fuse.h>
#include <stdio.h>
#include <string.h>

#include "core/curve.h"

#define SHOWN_PATH_BYTES 256
#define BUSY_FILES 64
#define LATEST_CALLS 32
#define HALF_LIFE_NS (5 * NS_PER_S)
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

static void shorten_path(struct mount *mount, const struct node *node, const char *name,
                         char shown[SHOWN_PATH_BYTES])
{
    char path[PATH_MAX + NAME_MAX + 1] = "(no name)";

    cache_lock(mount->cache);
    int error = node_path(node, path, PATH_MAX);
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

static void note_bytes(struct mount *mount, const struct node *node, uint32_t bytes)
{
    struct busy_file *file = &activity.files[mix64(node->link.key) % BUSY_FILES];

    age(file, mount->cache->system->monotonic_ns());
    if (file->id != node->link.key && file->bytes > bytes) {
        file->bytes -= bytes;
        return;
    }
    if (file->id != node->link.key) {
        file->id = node->link.key;
        file->bytes = 0;
        shorten_path(mount, node, NULL, file->path);
    }
    file->bytes += bytes;
}

static void note_pages(const struct limits *limits, uint64_t id, struct page_range pages)
{
    struct curve *curve = &activity.curve;

    if (limits->budget_bytes > curve->budget_bytes + curve->budget_bytes / 4 ||
        limits->budget_bytes < curve->budget_bytes - curve->budget_bytes / 4)
        curve_start(curve, limits->budget_bytes, limits->frames, limits->readahead_pages);
    for (; pages.first < pages.end; pages.first++)
        curve_use(curve, mix64(mix64(id) + pages.first));
}

/* Now, since the program may be gone when someone looks. */
static void name_program(struct call *call)
{
    char path[32];

    snprintf(path, sizeof path, "/proc/%" PRIu32 "/comm", call->pid);
    FILE *file = call->pid ? fopen(path, "re") : NULL;
    if (!file || !fgets(call->program, sizeof call->program, file))
        snprintf(call->program, sizeof call->program, "%s", call->pid ? "?" : "(kernel)");
    call->program[strcspn(call->program, "\n")] = '\0';
    if (file)
        fclose(file);
}

static void note_call(struct mount *mount, const struct node *node,
                      const struct fuse_in_header *header, const char *what)
{
    struct call *last = &activity.calls[activity.last_call];
    uint64_t now_ns = mount->cache->system->monotonic_ns();
    bool has_name = header->opcode == FUSE_LOOKUP || header->opcode == FUSE_UNLINK ||
                    header->opcode == FUSE_RMDIR;

    if (last->pid != header->pid || last->what != what || last->id != node->link.key || has_name) {
        activity.last_call = (activity.last_call + 1) % LATEST_CALLS;
        struct call *call = &activity.calls[activity.last_call];
        *call = (struct call){.id = node->link.key, .pid = header->pid, .what = what};
        if (last->what && last->pid == call->pid && now_ns - last->time_ns < EXEC_NS)
            memcpy(call->program, last->program, sizeof call->program);
        else
            name_program(call);
        shorten_path(mount, node, has_name ? (const char *)(header + 1) : NULL, call->path);
        last = call;
    }
    last->time_ns = now_ns;
    last->count++;
}

void activity_serve(struct mount *mount, const struct fuse_buf *request)
{
    const struct fuse_in_header *header = request->mem;
    /* A write's begins with the same three fields. */
    const struct fuse_read_in *range = (const void *)(header + 1);
    const char *what = header->nodeid ? describe(header->opcode) : NULL;

    if (!what) {
        fuse_session_process_buf(mount->session, request);
        return;
    }
    /* Once it has the reply, the kernel may forget the node. */
    struct node *node = &inode_at(mount, header->nodeid)->node;
    cache_lock(mount->cache);
    node_get(node);
    struct limits limits = mount->cache->limits;
    cache_unlock(mount->cache);

    unsigned calls_before = backing_calls_of_thread;
    fuse_session_process_buf(mount->session, request);

    pthread_mutex_lock(&activity.mutex);
    if (header->opcode == FUSE_READ || header->opcode == FUSE_WRITE)
        note_bytes(mount, node, range->size);
    if (header->opcode == FUSE_READ && range->size)
        note_pages(&limits, node->link.key, pages_of_bytes(range->offset, range->size));
    /* A write wakes the disks too, a little later. */
    if (backing_calls_of_thread != calls_before || header->opcode == FUSE_WRITE)
        note_call(mount, node, header, what);
    pthread_mutex_unlock(&activity.mutex);
    node_release(node);
}

/* ---- Answers. They are copied first, since the socket may block. ---- */

int activity_send(struct conversation *conversation)
{
    uint64_t now_ns = conversation->mount->cache->system->monotonic_ns();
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
                SEND(conversation->socket, MORE_FOLLOWS, "file", file->path, DECIMAL(file->bytes));
    }
    for (const struct call *call = calls; call < calls + LATEST_CALLS && call->what && !error;
         call++)
        error = SEND(conversation->socket, MORE_FOLLOWS, "call", call->path, DECIMAL(call->count),
                     DECIMAL(excess(now_ns, call->time_ns) / NS_PER_S), DECIMAL(call->pid),
                     call->program, call->what);
    return error;
}

int activity_send_curve(struct conversation *conversation)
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
        error = SEND(conversation->socket, MORE_FOLLOWS, DECIMAL(budgets[i]), DECIMAL(hits[i]),
                     DECIMAL(uses));
    return error;
}
