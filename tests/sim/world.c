#include "world.h"

#include "invariants.h"

struct system world_system;
vmio_cache *world_cache;

void world_check(void)
{
    if (world_cache && !world_cache->files.stopping)
        check_invariants(world_cache);
}

void world_begin(uint64_t seed)
{
    faults = (struct faults){0};
    scheduler_start(seed, world_check);
    scheduler_provide(&world_system);
    disk_provide(&world_system);
    disk_reset();
}

void world_create_cache(const char *text)
{
    struct options options;

    sim_check(options_parse(&options, text, SCOPE_CACHE) == 0);
    sim_check(engine_create(&world_system, &options, &world_cache) == 0);
    /* So that even these small files are gone through in turns. */
    world_cache->cache.turn_steps = 1U << sim_random(8);
    world_cache->cache.turn_ns = 0;
}

int world_destroy_cache(void)
{
    int error = vmio_destroy(world_cache);
    if (error)
        return error;

    world_cache = NULL;
    for (struct disk_file *file = disk.files; file < disk.files + DISK_FILES; file++)
        if (file->links)
            disk_check_synced(file, 0, FILE_PAGES, file->model.now);
    return 0;
}

uint64_t world_end(void)
{
    sim_check(!world_cache && disk_open_descriptors() == 0);
    return scheduler_stop();
}

ssize_t world_write(struct disk_file *file, vmio_file *handle, uint64_t offset, size_t len,
                    bool append)
{
    struct model *model = &file->model;
    const uint8_t *bytes = model_fresh_bytes();
    struct change *change =
        model_begin(model, (struct change){offset, offset + len, bytes,
                                           max_u64(model->size, offset + len), true});
    size_t cut = sim_random(len + 1);
    struct iovec iov[] = {{(void *)(bytes + offset), cut},
                          {(void *)(bytes + offset + cut), len - cut}};
    off_t place = (off_t)offset;
    ssize_t written = append ? vmio_append(handle, bytes + offset, len, &place)
                             : vmio_pwritev(handle, iov, 2, place);

    sim_check(place == (off_t)offset);
    change->end = offset + (written > 0 ? (size_t)written : 0);
    change->size = written > 0 ? max_u64(model->size, change->end) : model->size;
    model_commit(model);
    return written;
}

int world_sync(struct disk_file *file, vmio_file *handle, uint64_t offset, uint64_t len)
{
    size_t since = file->model.now;
    int error = len ? vmio_sync_range(handle, (off_t)offset, (off_t)len) : vmio_fsync(handle);

    if (!error)
        disk_check_synced(file, len ? page_of(offset) : 0,
                          len ? pages_for(offset + len) : FILE_PAGES, since);
    return error;
}

void world_discard(struct disk_file *file, vmio_file *handle)
{
    sim_check(vmio_discard(handle) == 0);
    model_check_synced(&file->model, file->bytes, 0, FILE_BYTES);
    model_adopt(&file->model, file->bytes, file->size);
}
