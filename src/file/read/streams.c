#include "file/read/streams.h"

void streams_join(struct vmio_file *handle)
{
    struct files *files = handle->file->device->files;

    files->stream_count += list_is_empty(&handle->stream_link);
    list_move_back(&files->streams, &handle->stream_link);
    handle->streamed_at = load_relaxed(&handle->cache->policy.now);
}

void streams_leave(struct vmio_file *handle)
{
    handle->file->device->files->stream_count -= !list_is_empty(&handle->stream_link);
    list_remove(&handle->stream_link);
}

/* What a stream that rests for so long has read ahead is gone in any case. */
static uint32_t count_others(struct vmio_file *handle)
{
    struct files *files = handle->file->device->files;
    uint32_t now = load_relaxed(&handle->cache->policy.now);

    for (struct vmio_file *stalest;
         (stalest = list_first(&files->streams, struct vmio_file, stream_link)) &&
         now - stalest->streamed_at > 2 * handle->cache->limits.readahead_pages;)
        streams_leave(stalest);
    return files->stream_count - !list_is_empty(&handle->stream_link);
}

uint64_t streams_latency_ns(const struct device *device)
{
    return device->chains.depth.last_result == DEPTH_SINGLE ? 0 : device->latency_ns;
}

uint32_t streams_window_max(struct vmio_file *handle, uint32_t held_pages, uint32_t lag_pages)
{
    const struct limits *limits = &handle->cache->limits;
    uint32_t others = count_others(handle);
    uint64_t room = limits->readahead_pages - min_u64(lag_pages, limits->readahead_pages / 2);
    uint64_t spare = handle->cache->arena.free_frames / 2 / (others + 1);

    /* A window may be overshot by a step. Beyond its share it would push the others' out unread. */
    if (others)
        room = max_u64(excess(room / (others + 1), held_pages) / 5 * 4, spare);
    uint64_t most = limits->window_max_pages;
    /* Small reads hold little of the share, and a fast disk has a use for the rest. */
    if (!others && !lag_pages && handle->file->device->traits.local)
        most = clamp_u64(excess(room, UINT64_C(8) * held_pages) / 4 * 3, most,
                         limits->lent_window_pages);
    room = min_u64(room, most);
    /* Only free memory is lent to a distant source. Any other would cost a loop its hits. */
    if (readahead_is_distant(streams_latency_ns(handle->file->device)))
        room = clamp_u64(spare, room, limits->lent_window_pages);
    return (uint32_t)room;
}
