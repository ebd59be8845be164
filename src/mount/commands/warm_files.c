/*
 * vmio warm. A small file costs mostly round trips, so many are loaded at once. A large one has
 * requests enough of its own, and several would only make a disk seek. Several directories of a
 * remote tree are walked at once, since most FUSE sources look up only one name at a time in each.
 *
 * The command hears of progress by messages of a path and a number of bytes. If a path of a list
 * fails, an errno and its words follow those.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "mount/commands/commands.h"
#include "mount/rules/apply.h"
#include "util/error.h"

#define LARGE_BYTES (4 * MIB)
#define REMOTE_FILES_AT_ONCE 32
#define LOCAL_FILES_AT_ONCE 8
#define REMOTE_WALKERS 16

/* Under the mount's lock, but for what is constant or atomic. */
struct warmer {
    struct mount *mount;
    struct connection *connection;
    struct warming warming;
    struct pool pool;
    unsigned loading, walking; /* jobs, and threads of their own */
    bool is_list;
    int error; /* that ends it */
    char error_words[PATH_MAX];
};

struct walker {
    struct walk walk;
    struct warmer *warmer;
    bool has_begun; /* it is below its first directory */
};

struct file_job {
    struct job job;
    struct warmer *warmer;
    struct node *node; /* with a reference */
    char path[];
};

static int error_of(struct warmer *warmer)
{
    mount_lock(warmer->mount);
    int error = warmer->error;
    mount_unlock(warmer->mount);
    return error;
}

/* A list goes on after a path that fails, unless the budget is full or the command has gone. */
static void note_failure(struct warmer *warmer, const char *path, int error)
{
    struct mount *mount = warmer->mount;
    bool goes_on = warmer->is_list &&
                   SEND(warmer->connection->socket, MORE_FOLLOWS, path, "0",
                        DECIMAL((uint64_t)-error), last_error()) == 0 &&
                   error != -ENOBUFS;

    mount_lock(mount);
    if (!goes_on && !warmer->error) {
        warmer->error = error;
        snprintf(warmer->error_words, sizeof warmer->error_words, "%s: %s", path, last_error());
    }
    mount_unlock(mount);
}

static int send_progress(void *context, uint64_t bytes)
{
    return SEND(((struct warmer *)context)->connection->socket, MORE_FOLLOWS, "", DECIMAL(bytes));
}

static int load(struct vmio_file *handle, void *warmer)
{
    return warm_range(&((struct warmer *)warmer)->warming, handle, ALL_PAGES);
}

/*
 * The kernel asks for them before it lets another user open a file, and so does "ls -l", which the
 * next mount may have to answer from the tier. A directory's first listing may clear them.
 */
static void load_xattrs(const struct mount *mount, struct node *node)
{
    bool is_for_tier = mount->shows_xattrs && engine_get(mount->engine, OPTION_TIER_SIZE) &&
                       engine_get(mount->engine, OPTION_TTL) == TTL_FOREVER_MS;

    if (mount->checks_opens || !(mount->admits_others || is_for_tier))
        return;
    if (S_ISDIR(node_type(node)))
        tree_list(node, LISTING_START, false, &(struct listed){0}, 1);
    node_listxattr(node, NULL, 0);
}

static void warm_file(struct warmer *warmer, struct node *node, const char *path)
{
    int error = with_file(warmer->mount, node, load, warmer);

    if (error)
        note_failure(warmer, path, error);
    else
        load_xattrs(warmer->mount, node);
}

static void count_down(struct warmer *warmer, unsigned *count)
{
    struct mount *mount = warmer->mount;

    mount_lock(mount);
    --*count;
    mount_wake(mount, count);
    mount_unlock(mount);
}

/* Called with the lock. */
static void await_fewer_than(struct warmer *warmer, const unsigned *count, unsigned limit)
{
    while (*count >= limit)
        mount_sleep(warmer->mount, count);
}

static void warm_on_pool(struct job *job)
{
    struct file_job *own = CONTAINER_OF(job, struct file_job, job);
    struct warmer *warmer = own->warmer;

    warm_file(warmer, own->node, own->path);
    node_release(own->node);
    free(own);
    count_down(warmer, &warmer->loading);
}

static void *walk_on_thread(void *argument)
{
    struct walker *walker = argument;
    struct warmer *warmer = walker->warmer;
    int error = walk_tree(&walker->walk);

    if (error && error != -ENOENT && !error_of(warmer))
        note_failure(warmer, walker->walk.path, error);
    free(walker);
    count_down(warmer, &warmer->walking);
    return NULL;
}

/* Returns whether another thread has taken the directory over. */
static bool hand_over(const struct walker *own)
{
    struct warmer *warmer = own->warmer;

    mount_lock(warmer->mount);
    bool has_room = tree_is_remote(warmer->mount->tree) && warmer->walking < REMOTE_WALKERS;
    warmer->walking += has_room;
    mount_unlock(warmer->mount);
    if (!has_room)
        return false;

    struct walker *other = malloc(sizeof *other);
    if (other) {
        *other = (struct walker){own->walk, warmer};
        if (start_detached_thread("vmio-warm", walk_on_thread, other) == 0)
            return true;
    }
    free(other);
    count_down(warmer, &warmer->walking);
    return false;
}

static int visit(struct walk *walk, struct node *node)
{
    struct walker *walker = (struct walker *)walk;
    struct warmer *warmer = walker->warmer;
    struct mount *mount = walk->mount;
    struct node_attributes attrs;

    if (S_ISDIR(node_type(node))) {
        if (walker->has_begun && hand_over(walker))
            return WALK_SKIP;
        walker->has_begun = true;
        load_xattrs(mount, node);
        return error_of(warmer);
    }
    bool is_small = node_stat(node, &attrs) == 0 && (uint64_t)attrs.st.st_size < LARGE_BYTES;
    struct file_job *own = is_small ? malloc(sizeof *own + strlen(walk->path) + 1) : NULL;
    if (!own) {
        warm_file(warmer, node, walk->path);
        return error_of(warmer);
    }

    *own = (struct file_job){{.run = warm_on_pool}, warmer, node};
    memcpy(own->path, walk->path, strlen(walk->path) + 1);
    node_retain(node);
    mount_lock(mount);
    await_fewer_than(warmer, &warmer->loading,
                     tree_is_remote(mount->tree) ? REMOTE_FILES_AT_ONCE : LOCAL_FILES_AT_ONCE);
    warmer->loading++;
    mount_unlock(mount);
    pool_submit(&warmer->pool, &own->job);
    return error_of(warmer);
}

static int warm_tree(struct warmer *warmer, const char *path)
{
    struct walker walker = {{warmer->mount, visit, .loads_links = true}, warmer};
    int error = walk_set_path(&walker.walk, path) ?: walk_tree(&walker.walk);

    mount_lock(warmer->mount);
    await_fewer_than(warmer, &warmer->walking, 1);
    mount_unlock(warmer->mount);
    return error;
}

/* It reads up to the empty path that ends the list in any case, since requests follow that. */
static int warm_each(struct warmer *warmer)
{
    struct message *message = &warmer->connection->request;
    int error;

    while (!(error = message_receive(warmer->connection->socket, message)) && *message->words[0]) {
        int failure = error_of(warmer) ? 0 : warm_tree(warmer, message->words[0]);
        if (failure && !error_of(warmer))
            note_failure(warmer, message->words[0], failure);
    }
    return error ? fail_errno(error, "cannot read the list") : 0;
}

/* Without a path, a list follows. */
static int run_warmer(struct connection *connection, const char *path)
{
    struct mount *mount = connection->mount;
    struct warmer warmer = {mount,
                            connection,
                            {mount, .progress = send_progress, .context = &warmer},
                            .is_list = !path};
    int error = pool_start(&warmer.pool, &mount->system);
    if (error)
        return fail_errno(error, "cannot start a thread");

    error = path ? warm_tree(&warmer, path) : warm_each(&warmer);
    mount_lock(mount);
    await_fewer_than(&warmer, &warmer.loading, 1);
    mount_unlock(mount);
    pool_stop(&warmer.pool);
    return warmer.error ? fail(warmer.error, "%s", warmer.error_words) : error;
}

int warm_path(struct connection *connection)
{
    return run_warmer(connection, connection->request.words[1]);
}

int warm_list(struct connection *connection)
{
    return run_warmer(connection, NULL);
}
