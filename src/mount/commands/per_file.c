/* The commands that act on a file, or on all the files of a tree. Each file gets a message. */
#include <string.h>
#include <sys/statvfs.h>

#include "mount/commands/commands.h"
#include "mount/fastmap/fastmap.h"
#include "mount/kernel_cache/kernel_cache.h"
#include "mount/rules/apply.h"
#include "util/error.h"

#define MAP_CELLS 64
#define STEP_PAGES 4096

struct per_file {
    struct walk walk;
    struct connection *connection;
    int (*act)(struct vmio_file *handle, void *own);
    struct node *node;
};

static char sign_of(unsigned any_states, uint64_t present_pages, uint64_t pages)
{
    if (any_states & VMIO_PAGE_DIRTY)
        return 'D';
    if (any_states & VMIO_PAGE_PINNED)
        return 'P';
    if (present_pages == 0)
        return '.';
    return present_pages == pages ? '#' : '+';
}

/* Sends: the path, its size, the bytes resident, dirty and pinned, a map, and those in the tier. */
static int describe(struct vmio_file *handle, void *context)
{
    const struct per_file *own = context;
    unsigned char states[STEP_PAGES];
    uint64_t size = handle_size(handle);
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
        map[cell] = sign_of(any[cell], present[cell], cell_pages);
    }
    return SEND(own->connection->socket, MORE_FOLLOWS, own->walk.path, DECIMAL(size),
                DECIMAL(resident), DECIMAL(dirty), DECIMAL(pinned), map,
                DECIMAL(handle_bytes_in_tier(handle)));
}

/* A fastmap is all in memory of its own, and nobody knows what is dirty until the next commit. */
static int describe_any(struct vmio_file *handle, void *context)
{
    const struct per_file *own = context;
    uint64_t bytes;

    if (!fastmap_size(own->walk.mount, inode_of(own->node), &bytes))
        return describe(handle, context);
    const char *size = DECIMAL(bytes);
    return SEND(own->connection->socket, MORE_FOLLOWS, own->walk.path, size, size, "0", size,
                "fastmap");
}

/* Sends: the path, and the bytes that have been done since the last message. */
static int send_progress(void *context, uint64_t bytes)
{
    const struct per_file *own = context;

    return SEND(own->connection->socket, MORE_FOLLOWS, own->walk.path, DECIMAL(bytes));
}

static int pin(struct vmio_file *handle, void *own)
{
    return handle_pin(handle, ALL_PAGES) ?: send_progress(own, handle_size(handle));
}

static int unpin(struct vmio_file *handle, void *own)
{
    return handle_unpin(handle, ALL_PAGES) ?: send_progress(own, handle_size(handle));
}

static int evict(struct vmio_file *handle, void *context)
{
    const struct per_file *own = context;

    front_drop(own->walk.mount, inode_of(own->node));
    handle_leave_tier(handle);
    return handle_evict(handle) ?: send_progress(context, handle_size(handle));
}

static int visit(struct walk *walk, struct node *node)
{
    struct per_file *own = (struct per_file *)walk;

    own->node = node;
    int error = S_ISDIR(node_type(node)) ? 0 : with_file(walk->mount, node, own->act, own);
    return error ? fail(error, "%s: %s", walk->path, last_error()) : 0;
}

int act_per_file(struct connection *connection)
{
    static const struct {
        const char *command;
        int (*act)(struct vmio_file *, void *);
    } acts[] = {{"resident", describe_any}, {"pin", pin}, {"unpin", unpin}, {"evict", evict}};
    struct per_file own = {{connection->mount, visit}, connection};

    for (size_t i = 0; i < COUNT_OF(acts); i++)
        if (strcmp(connection->request.words[0], acts[i].command) == 0)
            own.act = acts[i].act;
    int error = walk_set_path(&own.walk, connection->request.words[1]) ?: walk_tree(&own.walk);
    return (own.act == evict ? files_commit_tier_drops(connection->mount->files) : 0) ?: error;
}

int refresh_path(struct connection *connection)
{
    struct mount *mount = connection->mount;
    int error = tree_refresh(mount->tree, connection->request.words[1]);

    if (!error) { /* now, since the source may be asleep or away at the next scan */
        tree_refill_kept(mount->tree, mount_reads_xattrs(mount));
        node_statvfs(tree_root(mount->tree), &(struct statvfs){0});
    }
    return error;
}
