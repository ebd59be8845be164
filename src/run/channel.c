#include "run/channel.h"

#include <linux/magic.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#define TEXT_BYTES sizeof(struct event)
#define STALL_PATIENCE_NS UINT64_C(200000000)
#define ADVICE_BITS UINT64_C(3)

static bool has_path(const struct event *event)
{
    return event->kind == EVENT_NAME || event->kind == EVENT_OBSTACLE;
}

static uint64_t slots_for(const struct event *event)
{
    return 1 + (has_path(event) ? (event->len + TEXT_BYTES - 1) / TEXT_BYTES : 0);
}

bool channel_post(struct channel *channel, struct event event, const char *path)
{
    uint64_t mask = channel->slot_count - 1;
    uint64_t count = slots_for(&event);
    uint64_t first = load_relaxed(&channel->posted);

    do {
        if (first + count > load_acquire(&channel->taken) + channel->slot_count)
            return false;
    } while (!atomic_compare_exchange_weak(&channel->posted, &first, first + count));

    for (uint64_t i = 1, done = 0; i < count; i++, done += TEXT_BYTES)
        memcpy(channel->slots[(first + i) & mask].text, path + done,
               min_u64(TEXT_BYTES, event.len - done));
    channel->slots[first & mask].event = event;
    store_release(&channel->slots[first & mask].stamp, first + 1);

    /* The governor's processor has these, and the next post would wait for them. */
    for (uint64_t i = 0; i < count + 2; i += 2)
        __builtin_prefetch(&channel->slots[(first + count + 4 + i) & mask], 1);
    if (unlikely(first + count >= channel->wake_at) &&
        atomic_exchange(&channel->wake_at, UINT64_MAX) != UINT64_MAX)
        sem_post(&channel->wake);
    return true;
}

static struct event_slot *slot_at(const struct channel_reader *reader, uint64_t position)
{
    return &reader->channel->slots[position & (reader->slot_count - 1)];
}

static bool is_whole(const struct channel_reader *reader)
{
    return load_acquire(&slot_at(reader, reader->position)->stamp) == reader->position + 1;
}

static void skip_unfinished(struct channel_reader *reader, uint64_t now_ns)
{
    if (reader->position >= reader->stalled_until) {
        reader->stalled_until =
            min_u64(reader->channel->posted, reader->position + reader->slot_count);
        reader->stalled_ns = now_ns;
    } else if (now_ns - reader->stalled_ns >= STALL_PATIENCE_NS) {
        while (reader->position < reader->stalled_until && !is_whole(reader))
            reader->position++;
    }
}

bool channel_take(struct channel_reader *reader, uint64_t now_ns, struct event *event,
                  char path[PATH_MAX])
{
    if (!is_whole(reader))
        skip_unfinished(reader, now_ns);
    if (!is_whole(reader))
        return false;

    *event = slot_at(reader, reader->position++)->event;
    if (!has_path(event))
        return true;
    event->len = (uint32_t)min_u64(event->len, PATH_MAX - 1);
    for (size_t done = 0; done < event->len; done += TEXT_BYTES)
        memcpy(path + done, slot_at(reader, reader->position++)->text,
               min_u64(TEXT_BYTES, event->len - done));
    path[event->len] = '\0';
    return true;
}

static _Atomic uint64_t *advice_slot(struct channel *channel, uint64_t key)
{
    return &channel->advice[(key >> 32) % ADVICE_SLOTS];
}

void channel_advise(struct channel *channel, uint64_t key, enum advice advice)
{
    store_relaxed(advice_slot(channel, key), (key & ~ADVICE_BITS) | advice);
    if (!load_relaxed(&channel->has_advice))
        store_relaxed(&channel->has_advice, true);
}

enum advice channel_advice(struct channel *channel, uint64_t key)
{
    if (!load_relaxed(&channel->has_advice))
        return ADVICE_NORMAL;
    uint64_t difference = load_relaxed(advice_slot(channel, key)) ^ (key & ~ADVICE_BITS);
    return difference <= ADVICE_SEQUENTIAL ? (enum advice)difference : ADVICE_NORMAL;
}

uint64_t path_key(const char *path, size_t len)
{
    return max_u64(XXH3_64bits(path, len), FIRST_PATH_KEY);
}

bool has_backing_store(const struct statfs *filesystem)
{
    /* proc, sysfs, ramfs and their like have no blocks, but a FUSE server need not count its own.
     */
    return filesystem->f_type != TMPFS_MAGIC && filesystem->f_type != HUGETLBFS_MAGIC &&
           (filesystem->f_blocks || filesystem->f_type == FUSE_SUPER_MAGIC);
}
