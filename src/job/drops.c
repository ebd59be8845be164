#include "job/drops.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "io/system.h"

#define LARGEST_FOLIO_PAGES 512
#define WRITEBACK_NS (250 * NS_PER_MS) /* the first drop of a dirty page only starts its write */

int open_regular(int directory, const char *name, uint64_t resolve, struct stat *st)
{
    struct open_how how = {.flags = O_PATH | O_CLOEXEC, .resolve = resolve};
    char path[FD_PATH_BYTES];
    int found = resolve ? (int)syscall(SYS_openat2, directory, name, &how, sizeof how)
                        : openat(directory, name, O_PATH | O_CLOEXEC);
    if (found < 0)
        return -errno;

    int fd = fstat(found, st) == 0 && S_ISREG(st->st_mode)
                 ? (int)errno_result(open(fd_path(found, path), O_RDONLY | O_NONBLOCK | O_CLOEXEC))
                 : -EINVAL;
    close(found);
    return fd;
}

/* ---- Dropping ---- */

/* No file stays open, where it would keep a mount busy, or its deletion from taking effect. */
static void close_file(struct drops *drops)
{
    if (drops->open_file && drops->fd >= 0)
        close(drops->fd);
    drops->open_file = NO_FILE;
}

static void drop_pages(struct drops *drops, uint32_t file, uint64_t first, uint64_t end)
{
    char path[PATH_MAX];
    struct stat st;

    if (first >= end)
        return;
    if (drops->open_file != file) {
        close_file(drops);
        drops->open_file = file;
        drops->fd =
            open_regular(AT_FDCWD, catalog_path(drops->chunks->catalog, file, path), 0, &st);
        if (drops->fd == -EACCES)
            drops->unreachable(drops, file);
    }
    /* The last folio may reach beyond the end of the file. */
    bool is_to_end = end >= drops->chunks->catalog->files[file].pages;
    if (is_to_end)
        end = round_up(end, LARGEST_FOLIO_PAGES);
    if (drops->fd >= 0)
        posix_fadvise(drops->fd, (off_t)(first * PAGE_BYTES), (off_t)((end - first) * PAGE_BYTES),
                      POSIX_FADV_DONTNEED);
}

/* The kernel drops a large folio only as a whole, so take in the neighbours that are gone already.
 */
static struct page_range widen_to_folios(const struct chunks *chunks, uint32_t file,
                                         struct page_range range)
{
    uint64_t file_pages = chunks->catalog->files[file].pages;

    range.first = round_down(range.first, CHUNK_PAGES);
    range.end = round_up(min_u64(range.end, file_pages), CHUNK_PAGES);
    while (range.first % LARGEST_FOLIO_PAGES && !chunks_kept(chunks, file, range.first - 1))
        range.first -= CHUNK_PAGES;
    while (range.end % LARGEST_FOLIO_PAGES && range.end < file_pages &&
           !chunks_kept(chunks, file, range.end))
        range.end += CHUNK_PAGES;
    range.end = min_u64(range.end, file_pages);
    return range;
}

static void drop_unkept(struct drops *drops, const struct drop *drop)
{
    struct page_range range = widen_to_folios(drops->chunks, drop->file, drop->range);
    uint64_t gap = range.first;

    for (uint64_t start = range.first; start < range.end; start += CHUNK_PAGES) {
        unsigned kept = chunks_kept(drops->chunks, drop->file, start);
        for (uint64_t page = start; kept; page++, kept >>= 1) {
            if (kept & 1) {
                drop_pages(drops, drop->file, gap, page);
                gap = page + 1;
            }
        }
    }
    drop_pages(drops, drop->file, gap, range.end);
}

/* ---- Queues ---- */

static struct drop *queued(struct drop_queue *queue, uint64_t position)
{
    return &queue->list[position % QUEUED_DROPS];
}

static void give_order(struct drops *drops, const struct drop *drop)
{
    drops->channel->orders[drops->orders % ORDER_SLOTS] =
        (struct order){drops->chunks->catalog->files[drop->file].inode_key,
                       (uint32_t)drop->range.first, (uint32_t)min_u64(drop->range.end, UINT32_MAX)};
    drops->channel->ordered = ++drops->orders;
}

static void set_times(struct drops *drops, struct drop_queue *queue, uint64_t due_ns)
{
    for (; queue->timed < queue->end; queue->timed++) {
        struct drop *drop = queued(queue, queue->timed);
        drop->due_ns = due_ns;
        if (queue == &drops->mapped) {
            give_order(drops, drop);
            drop->orders = drops->orders;
        }
    }
}

static void drop_first(struct drops *drops, struct drop_queue *queue)
{
    const struct drop *drop = queued(queue, queue->first++);

    /* First, so that a process either has unmapped the pages by now, or tells us when it has. */
    if (drop->orders)
        drops->channel->dropped = drop->orders;
    drop_unkept(drops, drop);
}

static bool merge(struct drop *drop, uint32_t file, struct page_range range)
{
    if (drop->file != file || range.first > drop->range.end || range.end < drop->range.first)
        return false;
    drop->range.first = min_u64(drop->range.first, range.first);
    drop->range.end = max_u64(drop->range.end, range.end);
    return true;
}

static void enqueue(struct drops *drops, struct drop_queue *queue, uint32_t file,
                    struct page_range range)
{
    if (queue->timed < queue->end && merge(queued(queue, queue->end - 1), file, range))
        return;
    if (queue->end - queue->first == QUEUED_DROPS) {
        set_times(drops, queue, 0);
        drop_first(drops, queue);
    }
    *queued(queue, queue->end++) = (struct drop){file, range};
}

void drops_add(struct drops *drops, uint32_t file, struct page_range range)
{
    if (range.first < range.end)
        enqueue(drops, &drops->unmapped, file, range);
}

void drops_note_eviction(void *context, const struct chunk *chunk)
{
    struct drops *drops = context;

    enqueue(drops, chunk->flags & USE_MAPPED ? &drops->mapped : &drops->unmapped, chunk->file,
            pages_of_chunk(chunk));
    if (chunk->flags & USE_WRITABLE)
        enqueue(drops, &drops->dirty, chunk->file, pages_of_chunk(chunk));
}

static void order_probe(struct drops *drops)
{
    if (drops->probe.file)
        give_order(drops, &drops->probe);
    drops->probe.file = NO_FILE;
}

void drops_note_probe(void *context, const struct chunk *chunk)
{
    struct drops *drops = context;

    if (merge(&drops->probe, chunk->file, pages_of_chunk(chunk)))
        return;
    order_probe(drops);
    drops->probe = (struct drop){chunk->file, pages_of_chunk(chunk)};
}

static bool run_queue(struct drops *drops, struct drop_queue *queue, uint64_t now_ns)
{
    while (queue->first < queue->end && queued(queue, queue->first)->due_ns <= now_ns)
        drop_first(drops, queue);
    return queue->first < queue->end;
}

bool drops_run(struct drops *drops, uint64_t now_ns, uint64_t unmap_ns)
{
    order_probe(drops);
    set_times(drops, &drops->mapped, now_ns + unmap_ns);
    set_times(drops, &drops->unmapped, now_ns);
    set_times(drops, &drops->dirty, now_ns + WRITEBACK_NS);

    bool are_left = run_queue(drops, &drops->unmapped, now_ns);
    are_left |= run_queue(drops, &drops->mapped, now_ns);
    are_left |= run_queue(drops, &drops->dirty, now_ns);
    close_file(drops);
    return are_left;
}
