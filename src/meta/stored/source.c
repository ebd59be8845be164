/* A tree that starts from the tier, and opens its source when it first needs it. */
#include <fcntl.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "meta/tree.h"
#include "util/error.h"

#define ABSENT_DEVICE (NO_DEVICE - 1)

struct stored_source tree_describe_source(const struct vmio_tree *tree)
{
    const struct statvfs *space = &node_volume(tree->root)->space;

    return (struct stored_source){
        .root_number = tree->root->number,
        .space = {space->f_bsize, space->f_frsize, space->f_blocks, space->f_bfree, space->f_bavail,
                  space->f_files, space->f_ffree},
        .type = tree->source->traits.type,
        .name_max = (uint16_t)space->f_namemax,
        .is_mount_point = tree->is_mount_point,
        .no_xattrs_errno = (uint8_t)-tree->no_xattrs_error,
    };
}

static struct statvfs space_of(const struct stored_source *source)
{
    return (struct statvfs){
        .f_bsize = source->space[0],
        .f_frsize = source->space[1],
        .f_blocks = source->space[2],
        .f_bfree = source->space[3],
        .f_bavail = source->space[4],
        .f_files = source->space[5],
        .f_ffree = source->space[6],
        .f_favail = source->space[6],
        .f_namemax = source->name_max,
    };
}

bool tree_has_source(const struct vmio_tree *tree, const struct stored_source *source)
{
    const struct filesystem_traits *traits = &tree->source->traits;

    return source->type == traits->type && (source->is_mount_point != 0) == tree->is_mount_point &&
           (traits->has_weak_numbers || source->root_number == tree->root->number);
}

/* What is at the source's path now. */
struct probe {
    const char *path;
    int fd, error;
    struct file_status status;
    struct statvfs space;
    struct filesystem_traits traits;
    struct stored_source source;
};

static void *examine(void *argument)
{
    struct probe *probe = argument;

    probe->fd = linux_system.open(AT_FDCWD, probe->path, O_PATH | O_DIRECTORY, 0);
    probe->error = probe->fd < 0 ? probe->fd : linux_system.traits(probe->fd, &probe->traits);
    if (!probe->error)
        probe->error = status_at(probe->fd, "", 0, &probe->status)
                           ?: (int)errno_result(fstatvfs(probe->fd, &probe->space));
    probe->source = (struct stored_source){.root_number = probe->status.st.st_ino,
                                           .type = probe->traits.type,
                                           .is_mount_point = probe->status.is_mount_root};
    return NULL;
}

/* Without the lock. On a new thread, since this one may have taken a caller's rights. */
static int run_probe(const struct vmio_tree *tree, struct probe *probe)
{
    const struct system *system = tree->cache->system;
    pthread_t thread;

    *probe = (struct probe){tree->path, .fd = -1};
    int error = system->thread_start(&thread, "vmio-source", examine, probe);
    if (!error)
        system->thread_join(thread);
    return error ?: probe->error;
}

static void end_probe(struct vmio_tree *tree, const struct probe *probe)
{
    if (probe->fd < 0)
        return;
    cache_unlock(tree->cache);
    close(probe->fd);
    cache_lock(tree->cache);
}

static bool is_there(struct vmio_tree *tree, const struct stored_source *source)
{
    struct probe probe;
    int error = SOURCE_CALL(tree, run_probe(tree, &probe));

    end_probe(tree, &probe);
    return !error && probe.source.type == source->type &&
           probe.source.is_mount_point == source->is_mount_point;
}

static bool add_root(struct vmio_tree *tree, const struct stored_header *header,
                     const struct stored_entry *self, struct filesystem_traits traits)
{
    struct statvfs space = space_of(&header->source);

    if (device_add(tree->meta->files, ABSENT_DEVICE, traits, &tree->source))
        return false;
    struct volume *volume = tree_stored_volume(tree, self->block_size);
    struct node_attributes attrs = {
        {.st_ino = header->source.root_number, .st_mode = self->mode}, self->birth_ns, volume};
    if (!volume || !(tree->root = tree_add_node(tree, attrs.st.st_ino, &attrs)))
        return false;

    node_get(tree->root);
    volume_note_space(tree, volume, &space);
    tree->is_mount_point = header->source.is_mount_point != 0;
    tree->no_xattrs_error = -header->source.no_xattrs_errno ?: -EOPNOTSUPP;
    list_move_back(&tree->meta->trees, &tree->link);
    return true;
}

bool tree_start_from_tier(struct vmio_tree *tree)
{
    struct stored_header header;
    struct stored_entry self;

    if (!tree->stored.tier || !tree_stands_alone(tree) || tree->observer.hides_source ||
        !tree_recall_root(tree, &header, &self))
        return false;

    struct filesystem_traits traits = traits_of_type(header.source.type);
    bool wants_watch =
        tree->coherence == COHERENCE_WATCH || (tree->coherence == COHERENCE_AUTO && traits.local);
    return !(wants_watch && is_there(tree, &header.source)) &&
           add_root(tree, &header, &self, traits);
}

/* ---- Attaching ---- */

static void start_watching(struct node *node, const void *context)
{
    if (!node->directory)
        return;
    directory_expire(node->directory);
    node->directory->trusted_since_ns = 0;
    if (node->directory->is_kept)
        directory_plan_refill(node->directory);
}

static void adopt(struct vmio_tree *tree, const struct probe *probe, struct backing *descriptor)
{
    tree->source->id = probe->status.st.st_dev;
    if (probe->traits.keeps_download) /* which its type does not tell */
        tree->source->chains.depth = depth_of_download();
    tree->root_mount_id = tree->source->mount_id = probe->status.mount_id;
    for (unsigned i = 0; i < tree->volume_count; i++) {
        struct volume *volume = tree->volume_table[i];
        volume->mount_id = tree->root_mount_id;
        volume->is_read_only = (probe->space.f_flag & ST_RDONLY) != 0;
        volume_note_space(tree, volume, &probe->space);
    }
    tree->root->kept_open = descriptor;
    if (tree->coherence == COHERENCE_WATCH) {
        tree_for_each_node(tree, start_watching, NULL);
        tree->has_missed_events = true;
    }
}

static int attach(struct vmio_tree *tree)
{
    struct probe probe;

    if (SOURCE_CALL(tree, run_probe(tree, &probe)) || !tree_has_source(tree, &probe.source)) {
        end_probe(tree, &probe);
        return fail(-ENOTCONN, "the source %s is not there", tree->path);
    }
    struct backing *descriptor = tree_wrap_descriptor(tree, probe.fd);
    if (descriptor)
        adopt(tree, &probe, descriptor);
    return descriptor ? 0 : -ENOMEM;
}

int tree_attach(struct vmio_tree *tree)
{
    if (tree_is_attached(tree))
        return 0;
    sleep_lock(tree->cache, &tree->reconnecting);
    int error = tree_is_attached(tree) ? 0 : attach(tree);
    sleep_unlock(tree->cache, &tree->reconnecting);
    return error;
}
