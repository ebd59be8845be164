/*
 * Adopts what the kernel has cached of the job's files already, and loads what the rules pin or
 * warm. A file can have cached pages only if the kernel knows its name, so the search for them
 * looks up no name on the device.
 */
#include <dirent.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "io/system.h"
#include "job/governor.h"

#define STEP_PAGES 16384
#define LOAD_PAGES 256
#define CACHESTAT 451 /* a call of Linux 6.5, with this number on every architecture */

struct surveyed {
    struct governor *governor;
    const char *path;
    int fd;
    struct stat st;
    bool is_ahead; /* the job has yet to come to it, and may keep it */
    uint32_t file; /* NO_FILE until it has pages to show */
};

/* Takes the lock, unless the file cannot be governed. */
static bool lock_file(struct surveyed *surveyed)
{
    governor_lock(surveyed->governor);
    if (!surveyed->file)
        surveyed->file = enter_file(surveyed->governor, surveyed->path, &surveyed->st);
    if (!surveyed->file)
        governor_unlock(surveyed->governor);
    return surveyed->file;
}

/* ---- Adoption ---- */

/* Negative if the kernel cannot tell. */
static int64_t count_cached(int fd, struct page_range range)
{
    uint64_t bytes[2] = {range.first * PAGE_BYTES, (range.end - range.first) * PAGE_BYTES};
    uint64_t counts[5];

    return syscall(CACHESTAT, fd, bytes, counts, 0) ? -1 : (int64_t)counts[0];
}

static bool read_residency(int fd, struct page_range range, unsigned char *states)
{
    size_t len = (range.end - range.first) * PAGE_BYTES;
    void *address = mmap(NULL, len, PROT_NONE, MAP_SHARED, fd, (off_t)(range.first * PAGE_BYTES));
    if (address == MAP_FAILED)
        return false;

    bool is_read = mincore(address, len, states) == 0;
    munmap(address, len);
    return is_read;
}

/* Of a file that we may not write, mincore calls every page resident, even beyond its end. */
static bool tells_residency(int fd, uint64_t pages)
{
    uint64_t beyond = round_up(pages, STEP_PAGES) + STEP_PAGES;
    unsigned char state;

    return read_residency(fd, (struct page_range){beyond, beyond + 1}, &state) && !(state & 1);
}

/* Drops what has no room. The outcome is to be as if the walk had come before the job. */
static void adopt_run(const struct surveyed *surveyed, struct page_range run)
{
    struct chunks *chunks = &surveyed->governor->chunks;

    run.first = chunks_adopt(chunks, surveyed->file, run);
    if (run.first == run.end)
        return;
    governor_catch_up(surveyed->governor); /* the job may have just used them */
    if (surveyed->is_ahead) {
        chunks_evict_used_once(chunks, run.end - run.first);
        run.first = chunks_adopt(chunks, surveyed->file, run);
    }
    drops_add(&surveyed->governor->drops, surveyed->file, run);
}

static void drop_and_unlock(struct governor *governor)
{
    drops_run(&governor->drops, linux_system.monotonic_ns(), NS_PER_MS);
    governor_unlock(governor);
}

/* Most small files are, which spares mapping them. */
static void adopt_whole(struct surveyed *surveyed, struct page_range all)
{
    if (!lock_file(surveyed))
        return;
    adopt_run(surveyed, all);
    drop_and_unlock(surveyed->governor);
}

static void adopt_step(struct surveyed *surveyed, struct page_range range)
{
    unsigned char states[STEP_PAGES];
    size_t count = range.end - range.first;

    if (!read_residency(surveyed->fd, range, states) || !memchr(states, 1, count) ||
        !lock_file(surveyed))
        return;
    for (size_t first = 0, end; first < count; first = end + 1) {
        for (end = first; end < count && (states[end] & 1);)
            end++;
        if (end > first)
            adopt_run(surveyed, (struct page_range){range.first + first, range.first + end});
    }
    drop_and_unlock(surveyed->governor);
}

/* By halves, since a huge file is mostly absent. */
static void adopt(struct surveyed *surveyed, struct page_range range)
{
    uint64_t middle = range.first + round_up((range.end - range.first) / 2, STEP_PAGES);

    if (range.first >= range.end || count_cached(surveyed->fd, range) == 0)
        return;
    if (range.end - range.first <= STEP_PAGES) {
        adopt_step(surveyed, range);
        return;
    }
    adopt(surveyed, (struct page_range){range.first, middle});
    adopt(surveyed, (struct page_range){middle, range.end});
}

static void adopt_if_visible(struct surveyed *surveyed, struct page_range all)
{
    struct governor *governor = surveyed->governor;

    if (surveyed->st.st_uid == geteuid() || tells_residency(surveyed->fd, all.end)) {
        adopt(surveyed, all);
        return;
    }
    governor_lock(governor);
    if (governor->chunks.evicted_pages == 0)
        chunks_keep_first(&governor->chunks);
    governor_unlock(governor);
}

/* ---- Rules ---- */

/* Returns false if there is no more room. */
static bool load(struct surveyed *surveyed, struct page_range range, bool pins, int sink)
{
    struct governor *governor = surveyed->governor;

    for (; range.first < range.end; range.first += LOAD_PAGES) {
        struct page_range step = {range.first, min_u64(range.first + LOAD_PAGES, range.end)};
        if (!lock_file(surveyed))
            return false;
        uint64_t end = (pins ? chunks_pin : chunks_adopt)(&governor->chunks, surveyed->file, step);
        governor->rule_errors += pins && end < step.end;
        governor->catalog.files[surveyed->file].flags &= ~FILE_TO_SURVEY & UINT8_MAX;
        drop_and_unlock(governor);

        off_t offset = (off_t)(step.first * PAGE_BYTES);
        while (offset < (off_t)(end * PAGE_BYTES) &&
               sendfile(sink, surveyed->fd, &offset, end * PAGE_BYTES - (uint64_t)offset) > 0)
            ;
        if (end < step.end)
            return false;
    }
    return true;
}

static void load_ends(struct surveyed *surveyed, struct file_ends ends, bool pins)
{
    uint64_t size = (uint64_t)surveyed->st.st_size;
    uint64_t head = ends.head_bytes || ends.tail_bytes ? min_u64(ends.head_bytes, size) : size;
    int sink = open("/dev/null", O_WRONLY | O_CLOEXEC);

    posix_fadvise(surveyed->fd, 0, 0, POSIX_FADV_RANDOM); /* nothing beyond what has room */
    if (load(surveyed, (struct page_range){0, pages_for(head)}, pins, sink) && ends.tail_bytes)
        load(surveyed, (struct page_range){page_of(excess(size, ends.tail_bytes)), pages_for(size)},
             pins, sink);
    close(sink);
}

/* ---- Walking ---- */

static void survey_file(struct governor *governor, int directory, const char *name,
                        const char *path)
{
    struct surveyed surveyed = {governor, path};
    const char *rest;

    governor_lock(governor);
    const struct rules *rules = rules_at(governor, path, &rest);
    struct path_settings settings = rules_for(rules, rest);
    surveyed.is_ahead = !(settings.flags & RULE_NOREUSE) &&
                        !catalog_find(&governor->catalog, path_key(path, strlen(path)));
    governor_unlock(governor);
    bool loads = settings.flags & (RULE_PIN | RULE_WARM);
    surveyed.fd = open_regular(directory, name, loads || directory == AT_FDCWD ? 0 : RESOLVE_CACHED,
                               &surveyed.st);
    if (surveyed.fd < 0)
        return;

    struct page_range all = {0, min_u64(pages_for((uint64_t)surveyed.st.st_size), UINT32_MAX)};
    if (settings.flags & RULE_PIN)
        load_ends(&surveyed, settings.pin_ends, true);
    int64_t cached = all.end ? count_cached(surveyed.fd, all) : 0;
    if (cached && cached == (int64_t)all.end && all.end <= STEP_PAGES)
        adopt_whole(&surveyed, all);
    else if (cached)
        adopt_if_visible(&surveyed, all);
    if (settings.flags & RULE_WARM)
        load_ends(&surveyed, settings.warm_ends, false);
    close(surveyed.fd);
}

static DIR *open_directory(struct governor *governor, int parent, const char *name,
                           const char *path)
{
    struct open_how how = {.flags = O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC,
                           .resolve = RESOLVE_CACHED};
    const char *rest;

    governor_lock(governor);
    const struct rules *rules = rules_at(governor, path, &rest);
    bool loads = rules_within(rules, rest) & (RULE_PIN | RULE_WARM);
    governor_unlock(governor);
    /* The way to a tree may lead through a file system that never answers from its cache alone. */
    int fd = loads || parent == AT_FDCWD
                 ? openat(parent, name, (int)how.flags)
                 : (int)syscall(SYS_openat2, parent, name, &how, sizeof how);
    /* In proc and sysfs, an open can have effects. */
    struct statfs filesystem;
    DIR *directory = fd >= 0 && fstatfs(fd, &filesystem) == 0 && has_backing_store(&filesystem)
                         ? fdopendir(fd)
                         : NULL;
    if (fd >= 0 && !directory)
        close(fd);
    return directory;
}

static void survey_directory(struct governor *governor, int parent, const char *name,
                             char path[PATH_MAX])
{
    DIR *directory = open_directory(governor, parent, name, path);
    size_t len = path[1] ? strlen(path) : 0;
    if (!directory)
        return;

    for (const struct dirent *entry; (entry = readdir(directory));) {
        if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0 ||
            (size_t)snprintf(path + len, PATH_MAX - len, "/%s", entry->d_name) >= PATH_MAX - len)
            continue;
        if (entry->d_type != DT_DIR)
            survey_file(governor, dirfd(directory), entry->d_name, path);
        if (entry->d_type == DT_DIR || entry->d_type == DT_UNKNOWN)
            survey_directory(governor, dirfd(directory), entry->d_name, path);
    }
    closedir(directory);
}

/* With the lock. Files come first, since the job is using them. */
static bool take_next(struct governor *governor, char path[PATH_MAX], bool *is_directory)
{
    struct survey *survey = &governor->survey;

    *is_directory = false;
    for (survey->next_file += !survey->next_file; survey->next_file <= governor->catalog.count;
         survey->next_file++) {
        struct job_file *file = &governor->catalog.files[survey->next_file];
        if (file->flags & FILE_TO_SURVEY) {
            file->flags &= ~FILE_TO_SURVEY & UINT8_MAX;
            catalog_path(&governor->catalog, survey->next_file, path);
            return true;
        }
    }
    if (survey->next_tree == governor->tree_count)
        return false;
    const struct job_tree *tree = &governor->trees[survey->next_tree++];
    snprintf(path, PATH_MAX, "%s", tree->canonical);
    *is_directory = tree->is_directory;
    return true;
}

static void *run_survey(void *argument)
{
    struct governor *governor = argument;
    char path[PATH_MAX];
    bool is_directory;

    governor_lock(governor);
    while (take_next(governor, path, &is_directory)) {
        governor_unlock(governor);
        if (is_directory)
            survey_directory(governor, AT_FDCWD, path, path);
        else
            survey_file(governor, AT_FDCWD, path, path);
        governor_lock(governor);
    }
    governor->survey.is_running = false;
    governor_unlock(governor);
    return NULL;
}

void survey_start(struct governor *governor)
{
    if (!governor->survey.is_running)
        governor->survey.is_running = start_job_thread("vmio-survey", run_survey, governor) == 0;
}
