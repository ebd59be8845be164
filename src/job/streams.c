#include "job/streams.h"

#define KEPT_GAP_PAGES 1024 /* that a stream may pass without a miss */
#define RECENT_MISSES 16
#define SCATTER_MAX 16
#define SCATTERED_FROM 8
#define LONG_RUN_CREDIT 4

static struct job_file *file_of(const struct streams *streams, uint32_t file)
{
    return &streams->drops->chunks->catalog->files[file];
}

static uint64_t kernel_readahead(const struct streams *streams, uint32_t file)
{
    return streams->drops->chunks->catalog->volumes[file_of(streams, file)->volume].readahead_pages;
}

/* Where the kernel may have read for it. Its windows grow with a run, and two can be open. */
static struct page_range surroundings(const struct streams *streams, const struct stream *stream)
{
    uint64_t window = kernel_readahead(streams, stream->file);
    uint64_t around = stream->flags & USE_MAPPED ? window : 0;
    uint64_t ahead =
        clamp_u64(8 * stream->missed_pages, 2 * around, max_u64(4 * window, page_of(4 * MIB)));

    if (stream->flags & USE_EXACT)
        return stream->range;
    return (struct page_range){excess(stream->range.first, around), stream->range.end + ahead};
}

/* What another stream is about to use is left for that one's end. */
static void trim(struct streams *streams, const struct stream *stream, struct page_range range)
{
    for (const struct stream *other = streams->list; other < streams->list + MAX_STREAMS; other++) {
        if (other->file != stream->file || other == stream || (other->flags & USE_EXACT))
            continue;
        if (other->range.end > range.first)
            range.end = min_u64(range.end, other->range.end);
        else
            range.first = max_u64(range.first, surroundings(streams, other).end);
    }
    range.end = min_u64(range.end, file_of(streams, stream->file)->pages);
    drops_add(streams->drops, stream->file, range);
}

static void end_stream(struct streams *streams, struct stream *stream)
{
    if (stream->file && streams->trims) {
        struct page_range all = surroundings(streams, stream);
        trim(streams, stream, (struct page_range){all.first, stream->range.first});
        trim(streams, stream, (struct page_range){stream->range.end, all.end});
    }
    *stream = (struct stream){NO_FILE};
}

void streams_end_idle(struct streams *streams, uint64_t idle_pages)
{
    for (struct stream *stream = streams->list; stream < streams->list + MAX_STREAMS; stream++)
        if (streams->loaded_pages - stream->last_load >= idle_pages)
            end_stream(streams, stream);
}

static bool is_all_kept(const struct chunks *chunks, uint32_t file, uint64_t first, uint64_t end)
{
    for (uint64_t page = first; page < end; page += CHUNK_PAGES)
        if (!chunks_kept(chunks, file, page))
            return false;
    return true;
}

/* A hit may be unseen, so a busy stream can also go on beyond pages that are kept. */
static bool continues(const struct streams *streams, const struct stream *stream, uint32_t file,
                      uint64_t first)
{
    if (stream->file != file || first + 1 < stream->range.end)
        return false;
    return first <= stream->range.end ||
           (streams->misses - stream->last_miss < RECENT_MISSES &&
            first - stream->range.end < KEPT_GAP_PAGES &&
            is_all_kept(streams->drops->chunks, file, stream->range.end, first));
}

/* Two thresholds, so that the advice does not flap. */
static void add_scatter(struct job_file *file, int change)
{
    int scatter = file->scatter + change;

    file->scatter = (int8_t)min_u64(scatter < 0 ? 0 : (uint64_t)scatter, SCATTER_MAX);
    if (file->scatter >= SCATTERED_FROM)
        file->flags |= FILE_SCATTERED;
    else if (file->scatter == 0)
        file->flags &= ~FILE_SCATTERED & UINT8_MAX;
}

static struct stream *find_or_start(struct streams *streams, uint32_t file, uint64_t first)
{
    struct stream *oldest = streams->list;

    for (struct stream *stream = streams->list; stream < streams->list + MAX_STREAMS; stream++) {
        if (continues(streams, stream, file, first))
            return stream;
        oldest = stream->last_miss < oldest->last_miss ? stream : oldest;
    }
    end_stream(streams, oldest);
    *oldest = (struct stream){file, USE_EXACT, {first, first}};
    add_scatter(file_of(streams, file), first ? 1 : -1);
    return oldest;
}

void streams_note_miss(struct streams *streams, uint32_t file, struct page_range range,
                       uint64_t missed_pages, unsigned flags)
{
    uint64_t long_run =
        clamp_u64(kernel_readahead(streams, file), page_of(128 * KIB), page_of(MIB));

    streams->loaded_pages += missed_pages;
    if (range.first == 0 && range.end >= file_of(streams, file)->pages)
        return;
    struct stream *stream = find_or_start(streams, file, range.first);
    stream->flags = (uint8_t)(((stream->flags | flags) & ~(unsigned)USE_EXACT) |
                              (stream->flags & flags & USE_EXACT));
    stream->range.end = max_u64(stream->range.end, range.end);
    stream->missed_pages += missed_pages;
    stream->last_miss = ++streams->misses;
    stream->last_load = streams->loaded_pages;
    if (stream->missed_pages > long_run)
        add_scatter(file_of(streams, file), -LONG_RUN_CREDIT);
}
