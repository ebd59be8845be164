/* The commands that act on a file, or on all the files of a tree. Each file gets a message. */
#include <string.h>

#include "mount/commands/dispatch.h"
#include "mount/fastmap/fastmap.h"
#include "mount/rules/walk.h"
#include "util/error.h"

#define MAP_CELLS 64
#define STEP_PAGES 4096
#define PROGRESS_PAGES UINT64_C(16384)

struct per_file {
    struct walk walk;
    struct connection *connection;
    int (*act)(struct vmio_file *handle, void *own);
    struct node *node;
    uint64_t warmed_pages;
};

/* Sends: the path, its size, how much of it is resident, dirty and pinned, and a map of that. */
static int describe(struct vmio_file *handle, void *context)
{
    const struct per_file *own = context;
    unsigned char states[STEP_PAGES];
    uint64_t size = file_size(handle->file);
    uint64_t pages = pages_for(size);
    uint64_t cells = min_u64(pages, MAP_CELLS);
    uint64_t resident = 0;
    uint64_t dirty = 0;
    uint64_t pinned = 0;
    unsigned any[MAP_CELLS] = {0};
    uint64_t present[MAP_CELLS] = {0};
    char map[MAP_CELLS + 1] = "";

    /* From page to page, since a sparse file may be vast. */
    for (uint64_t first = 0; (first = handle_next_resident(handle, first)) < pages;
         first += STEP_PAGES) {
        handle_residency(handle, first, STEP_PAGES, states);
        for (uint64_t i = 0; i < min_u64(STEP_PAGES, pages - first); i++) {
            uint64_t bytes = min_u64(size - (first + i) * PAGE_BYTES, PAGE_BYTES);
            uint64_t cell = (first + i) * cells / pages;
            resident += states[i] ? bytes : 0;
            dirty += states[i] & VMIO_PAGE_DIRTY ? bytes : 0;
            pinned += states[i] & VMIO_PAGE_PINNED ? bytes : 0;
            present[cell] += states[i] != 0;
            any[cell] |= states[i];
        }
    }
    for (uint64_t cell = 0; cell < cells; cell++) {
        uint64_t cell_pages =
            ((cell + 1) * pages + cells - 1) / cells - (cell * pages + cells - 1) / cells;
        const char *sign = any[cell] & VMIO_PAGE_DIRTY    ? "D"
                           : any[cell] & VMIO_PAGE_PINNED ? "P"
                           : present[cell] == cell_pages  ? "#"
                           : present[cell]                ? "+"
                                                          : ".";
        map[cell] = *sign;
    }
    return SEND(own->connection->socket, MORE_FOLLOWS, own->walk.path, DECIMAL(size),
                DECIMAL(resident), DECIMAL(dirty), DECIMAL(pinned), map);
}

/* A fastmap is all in memory of its own, and nobody knows what is dirty until the next commit. */
static int describe_any(struct vmio_file *handle, void *context)
{
    const struct per_file *own = context;
    uint64_t bytes;

    if (!fastmap_size(own->walk.mount, (struct inode *)own->node, &bytes))
        return describe(handle, context);
    const char *size = DECIMAL(bytes);
    return SEND(own->connection->socket, MORE_FOLLOWS, own->walk.path, size, size, "0", size,
                "fastmap");
}

/* Sends: the path, and the bytes that have been done since the last message. */
static int send_progress(const struct per_file *own, uint64_t bytes)
{
    return SEND(own->connection->socket, MORE_FOLLOWS, own->walk.path, DECIMAL(bytes));
}

static int pin(struct vmio_file *handle, void *own)
{
    return handle_pin(handle, ALL_PAGES) ?: send_progress(own, file_size(handle->file));
}

static int unpin(struct vmio_file *handle, void *own)
{
    return handle_unpin(handle, ALL_PAGES) ?: send_progress(own, file_size(handle->file));
}

/* Beyond the budget it would only push out its own start. */
static int warm(struct vmio_file *handle, void *context)
{
    struct per_file *own = context;
    uint64_t end = pages_for(file_size(handle->file));
    int error = 0;

    for (uint64_t first = 0; !error && first < end;) {
        cache_lock(handle->cache);
        const struct limits *limits = &handle->cache->limits;
        uint64_t room = excess(limits->frames, own->warmed_pages + limits->data_min_frames +
                                                   handle->cache->meta.frames);
        uint64_t count = min_u64(min_u64(end - first, PROGRESS_PAGES), room);
        error = count ? load_range(handle, (struct page_range){first, first + count}, true)
                      : fail(-ENOBUFS, "the budget is full, so the rest stays cold");
        cache_unlock(handle->cache);
        first += count;
        own->warmed_pages += count;
        error = error ?: send_progress(own, count * PAGE_BYTES);
    }
    return error;
}

static int evict(struct vmio_file *handle, void *context)
{
    const struct per_file *own = context;
    struct mount *mount = own->walk.mount;
    struct stat inode = handle_identity(handle);

    front_drop(mount, (struct inode *)own->node);
    int error = files_write_inode(&mount->engine->files, &inode)
                    ?: handle_advise(handle, ALL_PAGES, VMIO_DONTNEED);
    return error ?: send_progress(own, file_size(handle->file));
}

static int visit(struct walk *walk, struct node *node)
{
    struct per_file *own = (struct per_file *)walk;

    own->node = node;
    int error = node->directory ? 0 : with_file(node, own->act, own);
    return error ? fail(error, "%s: %s", walk->path, last_error()) : 0;
}

int act_per_file(struct connection *connection)
{
    static const struct {
        const char *command;
        int (*act)(struct vmio_file *, void *);
    } acts[] = {{"resident", describe_any},
                {"pin", pin},
                {"unpin", unpin},
                {"warm", warm},
                {"evict", evict}};
    struct per_file own = {{connection->mount, visit, true}, connection};
    const char *path = connection->request.words[1];

    for (size_t i = 0; i < COUNT_OF(acts); i++)
        if (strcmp(connection->request.words[0], acts[i].command) == 0)
            own.act = acts[i].act;
    path += strspn(path, "/");
    if (strlen(path) >= sizeof own.walk.path)
        return fail(-ENAMETOOLONG, "the path is longer than %d bytes", PATH_MAX - 1);
    memcpy(own.walk.path, path, strlen(path) + 1);
    return walk_tree(&own.walk);
}
