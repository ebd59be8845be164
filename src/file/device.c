/* The file systems and block devices that a cache's files are on. */
#include <stdlib.h>

#include "file/writeback/sweep.h"
#include "util/error.h"

struct device *device_find(const struct files *files, dev_t id)
{
    list_for_each (struct device, device, &files->devices, link)
        if (device->id == id)
            return device;
    return NULL;
}

int device_add(struct files *files, dev_t id, struct filesystem_traits traits,
               struct device **result)
{
    struct device *device = malloc(sizeof *device);
    if (!device)
        return fail(-ENOMEM, "out of memory");

    *device = (struct device){.files = files, .id = id, .traits = traits};
    device->queue = traits.local ? &files->cache->queue : &device->own_queue;
    /* Not on io_uring, which gives a file system that can only block four threads per CPU. */
    int error =
        traits.local ? 0 : queue_start(device->queue, files->cache->system, IO_ENGINE_THREADS);
    if (error) {
        free(device);
        return fail_errno(error, "cannot start a thread for the file system");
    }
    if (traits.keeps_download)
        device->chains.depth = depth_of_download();
    list_init(&device->link);
    list_init(&device->sweeps);
    list_init(&device->dirty_files);
    list_init(&device->closed);
    list_move_back(&files->devices, &device->link);
    device_update_limits(device);
    *result = device;
    return 0;
}

/* An unmounted file system leaves its device number to the next, which may be of any kind. */
int device_get(struct files *files, int fd, dev_t id, uint64_t mount_id, struct device **result)
{
    struct filesystem_traits traits;

    if ((*result = device_find(files, id)) && (*result)->mount_id == mount_id)
        return 0;
    cache_unlock(files->cache);
    int error = files->cache->system->traits(fd, &traits);
    cache_lock(files->cache);
    if (error)
        return fail_errno(error, "cannot examine the file system");

    if ((*result = device_find(files, id)) && (*result)->traits.type != traits.type) {
        (*result)->id = NO_DEVICE;
        *result = NULL;
    }
    if (!*result)
        error = device_add(files, id, traits, result);
    if (*result)
        (*result)->mount_id = mount_id;
    return error;
}

void devices_stop(struct files *files)
{
    list_for_each (struct device, device, &files->devices, link)
        if (device->queue == &device->own_queue)
            queue_stop(device->queue);

    cache_lock(files->cache);
    for (struct list *link = files->devices.next; link != &files->devices;) {
        struct device *device = CONTAINER_OF(link, struct device, link);
        link = link->next;
        free(device);
    }
    list_init(&files->devices);
    cache_unlock(files->cache);
}
