/* What the governor makes of the job's events. */
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "job/governor.h"

bool is_short_of_memory(const struct governor *governor)
{
    return governor->governed_pages > governor->chunks.capacity;
}

/* ---- Files ---- */

void note_obstacle(struct governor *governor, uint32_t file, enum obstacle obstacle)
{
    uint64_t *count = &governor->obstacles[obstacle].count;

    if (file && (governor->catalog.files[file].flags & FILE_REPORTED))
        return;
    if (file)
        governor->catalog.files[file].flags |= FILE_REPORTED;
    if (*count < EXAMPLES)
        governor->obstacles[obstacle].examples[*count] = file;
    ++*count;
}

static enum advice advice_for(const struct governor *governor, const struct job_file *file)
{
    if (file->flags & FILE_SEQUENTIAL)
        return ADVICE_SEQUENTIAL;
    if ((file->flags & FILE_RANDOM) ||
        options_value(&governor->options, OPTION_READAHEAD_MAX, 0) == 0)
        return ADVICE_RANDOM;
    /* What is read around a fault is no waste if everything fits. */
    return (file->flags & FILE_SCATTERED) && is_short_of_memory(governor) ? ADVICE_RANDOM
                                                                          : ADVICE_NORMAL;
}

static void publish_advice(struct governor *governor, uint32_t file)
{
    const struct job_file *entry = &governor->catalog.files[file];
    enum advice advice = advice_for(governor, entry);

    if (advice != channel_advice(governor->channel, entry->key))
        channel_advise(governor->channel, entry->key, advice);
}

void apply_file_rules(struct governor *governor, uint32_t file)
{
    struct job_file *entry = &governor->catalog.files[file];
    char path[PATH_MAX];
    const char *rest;
    const struct rules *rules =
        rules_at(governor, catalog_path(&governor->catalog, file, path), &rest);
    unsigned flags = rules_for(rules, rest).flags;

    entry->flags &= ~(FILE_NOREUSE | FILE_RANDOM | FILE_SEQUENTIAL) & UINT8_MAX;
    entry->flags |= (flags & RULE_NOREUSE ? FILE_NOREUSE : 0) |
                    (flags & RULE_RANDOM ? FILE_RANDOM : 0) |
                    (flags & RULE_SEQUENTIAL ? FILE_SEQUENTIAL : 0) |
                    (flags & (RULE_PIN | RULE_WARM) ? FILE_TO_SURVEY : 0);
    publish_advice(governor, file);
}

static void grow_file(struct governor *governor, struct job_file *file, uint64_t pages)
{
    pages = clamp_u64(pages, file->pages, UINT32_MAX);
    governor->governed_pages += pages - file->pages;
    file->pages = (uint32_t)pages;
}

static enum obstacle describe(struct governor *governor, uint32_t file, const char *path,
                              const struct stat *st)
{
    struct job_file *entry = &governor->catalog.files[file];
    int volume = catalog_volume(&governor->catalog, path, st->st_dev);

    if (volume < 0)
        return volume == -ENOSPC ? OBSTACLE_TOO_MANY : OBSTACLE_UNREACHABLE;
    if (!governor->catalog.volumes[volume].has_backing_store)
        return OBSTACLE_IN_MEMORY;
    entry->volume = (uint8_t)volume;
    entry->inode_key = inode_key(st->st_dev, st->st_ino);
    grow_file(governor, entry, pages_for((uint64_t)st->st_size));
    apply_file_rules(governor, file);
    return OBSTACLE_NONE;
}

uint32_t enter_file(struct governor *governor, const char *path, const struct stat *st)
{
    uint32_t file = catalog_find(&governor->catalog, path_key(path, strlen(path)));
    uint64_t known = file ? governor->catalog.files[file].inode_key : 0;

    if (known && known == inode_key(st->st_dev, st->st_ino))
        return file;
    /* Another file has taken the name. The old entry stays, for the sake of its chunks. */
    if (!file || known)
        file = catalog_add(&governor->catalog, path);
    enum obstacle obstacle = file ? describe(governor, file, path, st) : OBSTACLE_TOO_MANY;
    if (obstacle)
        note_obstacle(governor, file, obstacle);
    return obstacle ? NO_FILE : file;
}

static void on_obstacle(struct governor *governor, uint64_t key, const char *path,
                        enum obstacle obstacle)
{
    uint32_t file = catalog_find(&governor->catalog, *path ? path_key(path, strlen(path)) : key);

    if (!file && *path)
        file = catalog_add(&governor->catalog, path);
    note_obstacle(governor, file, obstacle);
}

/* A mapping of a file that was named before comes without the path. */
static void on_name(struct governor *governor, const struct event *event, const char *path)
{
    uint32_t file = catalog_find(&governor->catalog, event->key);
    uint64_t known = file ? governor->catalog.files[file].inode_key : 0;
    char known_path[PATH_MAX];
    struct stat st;

    if (known && (!event->offset || event->offset == known)) {
        publish_advice(governor, file); /* another file may have taken its slot */
        return;
    }
    if (file)
        path = catalog_path(&governor->catalog, file, known_path);
    if (*path != '/' || path_key(path, strlen(path)) != event->key)
        return;
    if (stat(path, &st)) {
        on_obstacle(governor, 0, path, OBSTACLE_UNREACHABLE);
        return;
    }
    file = S_ISREG(st.st_mode) ? enter_file(governor, path, &st) : NO_FILE;
    if (!file)
        return;
    struct job_file *entry = &governor->catalog.files[file];
    if (entry->pages >= LARGE_FILE_PAGES)
        entry->flags |= FILE_TO_SURVEY;
    if (entry->flags & FILE_TO_SURVEY) {
        governor->survey.next_file = (uint32_t)min_u64(governor->survey.next_file, file);
        survey_start(governor);
    }
}

/* ---- Uses ---- */

/* The kernel's condition for MADV_PAGEOUT. */
static bool may_page_out(const struct governor *governor, uint32_t file)
{
    char path[PATH_MAX];
    struct stat st;

    catalog_path(&governor->catalog, file, path);
    return geteuid() == 0 || (stat(path, &st) == 0 && st.st_uid == geteuid()) ||
           faccessat(AT_FDCWD, path, W_OK, AT_EACCESS) == 0;
}

static bool can_govern(struct governor *governor, uint32_t file, unsigned flags)
{
    struct job_file *entry = &governor->catalog.files[file];

    if (!(flags & USE_PRIVATE) || (entry->flags & FILE_PAGES_OUT))
        return true;
    if (!(entry->flags & FILE_REPORTED) && may_page_out(governor, file))
        entry->flags |= FILE_PAGES_OUT;
    else
        note_obstacle(governor, file, OBSTACLE_PRIVATE);
    return entry->flags & FILE_PAGES_OUT;
}

static void count_use(struct usage *usage, const struct usage *use)
{
    usage->used_bytes += use->used_bytes;
    usage->mapped_bytes += use->mapped_bytes;
    usage->missed_bytes += use->missed_bytes;
    usage->remote_missed_bytes += use->remote_missed_bytes;
    usage->peak_bytes = max_u64(usage->peak_bytes, use->peak_bytes);
}

/* The busier of two files keeps their slot. */
static void note_busy(struct governor *governor, uint32_t file, uint64_t bytes)
{
    struct busy_file *busy = &governor->busy[file % BUSY_FILES];

    if (busy->file == file)
        busy->bytes += bytes;
    else if (busy->bytes > bytes)
        busy->bytes -= bytes;
    else
        *busy = (struct busy_file){file, bytes};
}

static void on_use(struct governor *governor, uint32_t file, const struct event *event)
{
    struct job_file *entry = &governor->catalog.files[file];
    struct member *member = &governor->channel->members[event->member];
    struct page_range range = pages_of_bytes(event->offset, event->len);

    if (event->len == 0 || event->len > EVENT_MAX_BYTES || range.first >= range.end ||
        range.end > UINT32_MAX || !can_govern(governor, file, event->flags))
        return;
    grow_file(governor, entry, range.end);
    entry->flags |= event->flags & USE_MAPPED ? FILE_MAPPED : 0;
    uint64_t missed_pages = chunks_use(&governor->chunks, file, range, event->flags);
    if (missed_pages) {
        streams_note_miss(&governor->streams, file, range, missed_pages, event->flags);
        publish_advice(governor, file);
    }

    uint64_t missed_bytes = min_u64(missed_pages * PAGE_BYTES, event->len);
    struct usage use = {event->len, event->flags & USE_MAPPED ? event->len : 0, missed_bytes,
                        governor->catalog.volumes[entry->volume].is_remote ? missed_bytes : 0,
                        governor->chunks.pages * PAGE_BYTES};
    if (governor->usage[event->member].used_bytes == 0)
        member->is_quiet = !member->wants_stats;
    count_use(&governor->usage[event->member], &use);
    count_use(&governor->total, &use);
    note_busy(governor, file, event->len);
    curve_read(governor->curve, entry->inode_key, event->offset, event->len);
}

void handle_event(struct governor *governor, const struct event *event, const char *path)
{
    if (event->kind == EVENT_NAME) {
        on_name(governor, event, path);
        return;
    }
    if (event->kind == EVENT_OBSTACLE) {
        if (event->flags < OBSTACLE_COUNT)
            on_obstacle(governor, event->key, path, event->flags);
        return;
    }
    uint32_t file = catalog_find(&governor->catalog, event->key);
    if (!file || !governor->catalog.files[file].inode_key)
        return;
    if (event->kind == EVENT_USE)
        on_use(governor, file, event);
    else if (event->kind == EVENT_UNMAPPED && event->offset < UINT32_MAX)
        drops_add(&governor->drops, file,
                  (struct page_range){event->offset, event->offset + event->len});
}
