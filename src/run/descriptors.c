#include "run/descriptors.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "run/attach.h"
#include "run/selection.h"

#define MAX_DESCRIPTORS 16384
#define SHORT_PATH_BYTES 512 /* a signal's stack may have no room for PATH_MAX */
#define GATHER_BYTES (64 * KIB)
#define LENGTH_BITS 17
#define CHECK_POSITION_BYTES (4 * MIB)
#define NOTABLE_BYTES (16 * MIB) /* of a file outside --data */

/* Besides the keys of paths. */
enum {
    KEY_UNKNOWN,
    KEY_IGNORED,
    KEY_OUTSIDE
};

static struct descriptor {
    _Atomic uint64_t key;
    _Atomic uint64_t position; /* plus one; 0 if we must ask the kernel */
    /* Reads in sequence that are not posted yet: their end, and below it their length. */
    _Atomic uint64_t gathered; /* under KEY_OUTSIDE, the bytes that were read */
    _Atomic uint32_t closes;
    _Atomic uint8_t advice;
    _Atomic bool has_own_advice, is_writable, was_read;
} table[MAX_DESCRIPTORS];

static _Atomic unsigned used; /* entries of the table, ever */
static _Atomic uint32_t directory_changes;

/* NULL where there is nothing to watch. */
static struct descriptor *entry_of(int fd)
{
    if ((unsigned)fd >= MAX_DESCRIPTORS || !load_acquire(&job_channel) || !selection_has_data())
        return NULL;
    if (unlikely((unsigned)fd >= load_relaxed(&used)))
        store_relaxed(&used, (unsigned)fd + 1);
    return &table[fd];
}

/* ---- Posting ---- */

static void follow_advice(struct descriptor *entry, uint64_t key)
{
    static const int kernel_advice[] = {POSIX_FADV_NORMAL, POSIX_FADV_RANDOM,
                                        POSIX_FADV_SEQUENTIAL};
    struct channel *channel = load_relaxed(&job_channel);
    enum advice advice = channel ? channel_advice(channel, key) : ADVICE_NORMAL;

    if (advice == load_relaxed(&entry->advice) || load_relaxed(&entry->has_own_advice))
        return;
    store_relaxed(&entry->advice, (uint8_t)advice);
    KERNEL(fadvise64, entry - table, 0, 0, kernel_advice[advice]);
}

static void post_range(struct descriptor *entry, uint64_t key, uint64_t end, uint64_t len)
{
    unsigned flags = (load_relaxed(&entry->is_writable) ? USE_WRITABLE : 0) |
                     (load_relaxed(&entry->advice) == ADVICE_RANDOM ? USE_EXACT : 0);

    if (len)
        post_use(key, end - len, len, flags);
}

static uint64_t gathered_length(uint64_t gathered)
{
    return gathered % (1 << LENGTH_BITS);
}

static void flush(struct descriptor *entry)
{
    uint64_t key = load_relaxed(&entry->key);
    uint64_t gathered = load_relaxed(&entry->gathered);

    store_relaxed(&entry->gathered, 0);
    if (key >= FIRST_PATH_KEY)
        post_range(entry, key, gathered >> LENGTH_BITS, gathered_length(gathered));
}

static void gather(struct descriptor *entry, uint64_t key, uint64_t offset, uint64_t len)
{
    uint64_t gathered = load_relaxed(&entry->gathered);
    uint64_t end = offset + len;

    if (gathered >> LENGTH_BITS == offset)
        len += gathered_length(gathered);
    else
        flush(entry);
    store_relaxed(&entry->gathered, len < GATHER_BYTES ? end << LENGTH_BITS | len : 0);
    if (len >= GATHER_BYTES)
        post_range(entry, key, end, len);
    follow_advice(entry, key);
}

void descriptors_flush(void)
{
    for (unsigned fd = 0; fd < used; fd++)
        flush(&table[fd]);
}

/* ---- Naming ---- */

size_t descriptor_path(int fd, char *path, size_t size)
{
    char digits[16] = "";
    char link[48];
    char *first = digits + sizeof digits - 1;

    for (unsigned rest = (unsigned)fd; rest || !*first;
         rest /= 10) /* snprintf is not for handlers */
        *--first = (char)('0' + rest % 10);
    join_path("/proc/thread-self/fd", first, link, sizeof link);
    long len = KERNEL(readlinkat, AT_FDCWD, fd == AT_FDCWD ? "/proc/thread-self/cwd" : link, path,
                      size - 1);
    if (len <= 0 || path[0] != '/')
        return 0;
    path[len] = '\0';
    return (size_t)len;
}

/* Returns the key that the descriptor gets. */
static uint64_t announce(struct descriptor *entry, const char *path, size_t len, long flags)
{
    uint64_t key = path_key(path, len);

    if (flags & O_DIRECT) {
        post_obstacle(path, OBSTACLE_DIRECT);
        return KEY_IGNORED;
    }
    store_relaxed(&entry->is_writable, (flags & O_ACCMODE) != O_RDONLY);
    return post_name(key, path, len, 0) ? key : KEY_UNKNOWN;
}

/* Gives KEY_UNKNOWN if the path may be longer than size. */
static uint64_t ask_kernel(struct descriptor *entry, char *path, size_t size)
{
    int fd = (int)(entry - table);
    size_t len = descriptor_path(fd, path, size);

    if (len == 0)
        return KEY_IGNORED;
    if (len == size - 1 && size < PATH_MAX)
        return KEY_UNKNOWN;
    len = select_data(path, len, size);
    return len ? announce(entry, path, len, KERNEL(fcntl, fd, F_GETFL)) : KEY_OUTSIDE;
}

__attribute__((noinline)) static uint64_t identify_long(struct descriptor *entry)
{
    char path[PATH_MAX];

    return ask_kernel(entry, path, sizeof path);
}

static uint64_t key_of(struct descriptor *entry)
{
    char path[SHORT_PATH_BYTES];
    uint64_t key = load_relaxed(&entry->key);

    if (likely(key != KEY_UNKNOWN) || !governor_listens())
        return key;
    key = ask_kernel(entry, path, sizeof path) ?: identify_long(entry);
    store_relaxed(&entry->key, key);
    return key;
}

uint64_t descriptor_key(int fd)
{
    struct descriptor *entry = entry_of(fd);
    uint64_t key = entry ? key_of(entry) : KEY_UNKNOWN;

    return key >= FIRST_PATH_KEY ? key : 0;
}

/* Programs open many names in one directory, so the last one is remembered. */
static const char *directory_path(int fd)
{
    static THREAD_LOCAL struct {
        int fd;
        uint64_t version; /* plus one */
        char path[SHORT_PATH_BYTES / 2];
    } last;
    struct descriptor *entry = entry_of(fd);
    if (!entry && fd != AT_FDCWD)
        return NULL;

    uint64_t version = (uint64_t)load_relaxed(entry ? &entry->closes : &directory_changes) + 1;
    if (last.fd != fd || last.version != version) {
        size_t len = descriptor_path(fd, last.path, sizeof last.path);
        last.path[len < sizeof last.path - 1 ? len : 0] = '\0';
        last.fd = fd;
        last.version = version;
    }
    return *last.path ? last.path : NULL;
}

void working_directory_changed(void)
{
    directory_changes++;
}

/* ---- What happens to descriptors ---- */

static void forget(struct descriptor *entry)
{
    flush(entry);
    store_relaxed(&entry->key, KEY_UNKNOWN);
    store_relaxed(&entry->position, 0);
    store_relaxed(&entry->closes, load_relaxed(&entry->closes) + 1);
    store_relaxed(&entry->advice, ADVICE_NORMAL);
    store_relaxed(&entry->has_own_advice, false);
    store_relaxed(&entry->was_read, false);
}

void descriptors_close(unsigned first, unsigned last)
{
    for (unsigned fd = first; fd <= last && fd < load_relaxed(&used); fd++)
        forget(&table[fd]);
}

int descriptor_opened(int fd, int directory, const char *name, int flags)
{
    struct descriptor *entry = entry_of(fd);
    char path[SHORT_PATH_BYTES];
    if (!entry)
        return fd;

    forget(entry);
    if ((flags & (O_DIRECTORY | O_PATH)) || (flags & O_ACCMODE) == O_WRONLY)
        return fd;
    if ((flags & O_ACCMODE) == O_RDONLY) /* or writes would move it */
        store_relaxed(&entry->position, 1);
    const char *start = *name == '/' ? "/" : directory_path(directory);
    size_t len = start ? join_path(start, name, path, sizeof path) : 0;
    /* Any other path may still lead there by a link, which the first read finds out. */
    if (len && (len = select_data(path, len, sizeof path)))
        store_relaxed(&entry->key, announce(entry, path, len, flags));
    return fd;
}

__attribute__((noinline)) static void report_outside(int fd)
{
    char path[SHORT_PATH_BYTES];
    struct stat st;

    if (KERNEL(fstat, fd, &st) == 0 && S_ISREG(st.st_mode) &&
        descriptor_path(fd, path, sizeof path))
        post_obstacle(path, OBSTACLE_OUTSIDE);
}

static void count_outside(struct descriptor *entry, uint64_t len)
{
    store_relaxed(&entry->gathered, load_relaxed(&entry->gathered) + len);
    if (load_relaxed(&entry->gathered) < NOTABLE_BYTES)
        return;
    store_relaxed(&entry->key, KEY_IGNORED);
    report_outside((int)(entry - table));
}

/* Returns where a read at the descriptor's position began, or a negative number. */
static off_t advance(struct descriptor *entry, uint64_t len)
{
    uint64_t known = load_relaxed(&entry->position);
    off_t end = (off_t)(known - 1 + len);

    if (!known || known / CHECK_POSITION_BYTES != (known + len) / CHECK_POSITION_BYTES)
        end = KERNEL(lseek, entry - table, 0, SEEK_CUR);
    if (known)
        store_relaxed(&entry->position, end < 0 ? 0 : (uint64_t)end + 1);
    return end - (off_t)len;
}

ssize_t descriptor_read(int fd, off_t offset, ssize_t result)
{
    struct descriptor *entry = result > 0 ? entry_of(fd) : NULL;
    if (!entry)
        return result;

    uint64_t key = key_of(entry);
    if (key == KEY_OUTSIDE)
        count_outside(entry, (uint64_t)result);
    if (key < FIRST_PATH_KEY) {
        store_relaxed(&entry->position, 0);
        return result;
    }
    store_relaxed(&entry->was_read, true);
    if (offset == AT_POSITION)
        offset = advance(entry, (uint64_t)result);
    if (offset >= 0)
        gather(entry, key, (uint64_t)offset, (uint64_t)result);
    return result;
}

bool descriptor_was_read(int fd)
{
    struct descriptor *entry = entry_of(fd);

    return entry && load_relaxed(&entry->was_read);
}

off_t descriptor_moved(int fd, off_t position)
{
    struct descriptor *entry = entry_of(fd);

    if (entry && position >= 0 && load_relaxed(&entry->position))
        store_relaxed(&entry->position, (uint64_t)position + 1);
    return position;
}

void descriptor_advised(int fd, int advice)
{
    struct descriptor *entry = entry_of(fd);

    if (!entry || (advice != POSIX_FADV_RANDOM && advice != POSIX_FADV_SEQUENTIAL))
        return;
    store_relaxed(&entry->has_own_advice, true);
    store_relaxed(&entry->advice, advice == POSIX_FADV_RANDOM ? ADVICE_RANDOM : ADVICE_SEQUENTIAL);
}

void descriptor_share(int fd)
{
    struct descriptor *entry = entry_of(fd);

    if (entry)
        store_relaxed(&entry->position, 0);
}

void descriptors_share(void)
{
    for (unsigned fd = 0; fd < used; fd++)
        store_relaxed(&table[fd].position, 0);
}

void descriptors_forget_in_child(void)
{
    descriptors_share();
    for (unsigned fd = 0; fd < used; fd++)
        store_relaxed(&table[fd].gathered, 0);
}
