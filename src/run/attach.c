#include "run/attach.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "run/descriptors.h"
#include "run/mappings.h"
#include "run/scanner.h"
#include "run/selection.h"

#define COUNT_EVERY_BYTES (8 * MIB)
#define EVENT_COST_BYTES (8 * KIB)
#define REPORT_WAIT_SECONDS 1

struct channel *_Atomic job_channel;

/* Constant, but for a fork. */
static struct member *member;
static uint8_t member_number;
static pid_t
    *attached_pid; /* a child's is wiped, as it may have the same id in another namespace */

static _Atomic uint64_t counted_blocks;

EXPORTED const char *__asan_default_options(void);
const char *__asan_default_options(void)
{
    return RUN_ASAN_OPTIONS;
}

bool is_attached_process(void)
{
    return job_channel && getpid() == *attached_pid;
}

/* ---- Reporting ---- */

bool governor_listens(void)
{
    struct channel *channel = load_relaxed(&job_channel);

    return channel && channel->posted + PATH_MAX / sizeof(struct event) + 2 <=
                          channel->taken + channel->slot_count;
}

static bool post(struct event event, const char *path)
{
    struct channel *channel = load_relaxed(&job_channel);

    event.member = member_number;
    if (!channel)
        return false;
    if (channel_post(channel, event, path))
        return true;
    member->lost_events++;
    return false;
}

bool post_name(uint64_t key, const char *path, size_t len, uint64_t inode)
{
    return post((struct event){EVENT_NAME, .len = (uint32_t)len, .key = key, .offset = inode},
                path);
}

bool post_use(uint64_t key, uint64_t offset, uint64_t len, unsigned flags)
{
    static THREAD_LOCAL uint64_t uncounted_bytes;

    uncounted_bytes += len + EVENT_COST_BYTES;
    if (uncounted_bytes >= COUNT_EVERY_BYTES) {
        uncounted_bytes = 0;
        count_device_reads();
    }
    for (uint64_t part; len; offset += part, len -= part) {
        part = min_u64(len, EVENT_MAX_BYTES);
        if (!post((struct event){EVENT_USE, 0, (uint16_t)flags, (uint32_t)part, key, offset}, NULL))
            return false;
    }
    return true;
}

bool post_unmapped(uint64_t key, uint32_t first_page, uint32_t end_page)
{
    return post((struct event){EVENT_UNMAPPED, .len = end_page - first_page, .key = key,
                               .offset = first_page},
                NULL);
}

void post_obstacle(const char *path, enum obstacle obstacle)
{
    post((struct event){EVENT_OBSTACLE, .flags = (uint16_t)obstacle, .len = (uint32_t)strlen(path)},
         path);
}

void post_obstacle_of(uint64_t key, enum obstacle obstacle)
{
    post((struct event){EVENT_OBSTACLE, .flags = (uint16_t)obstacle, .key = key}, "");
}

void count_mapping(void)
{
    member->mappings++;
}

static uint64_t blocks_read(void)
{
    struct rusage usage = {0};

    KERNEL(getrusage, RUSAGE_SELF, &usage);
    return (uint64_t)usage.ru_inblock;
}

void count_device_reads(void)
{
    if (!job_channel)
        return;
    uint64_t blocks = blocks_read();
    uint64_t counted = counted_blocks;
    if (blocks > counted && atomic_compare_exchange_strong(&counted_blocks, &counted, blocks))
        member->device_bytes += (blocks - counted) * RUSAGE_BLOCK_BYTES;
}

/* ---- The end ---- */

/* The reporter also notices a sudden end, but would then print after the shell's next prompt. */
static void await_report(void)
{
    struct timespec deadline;
    pid_t program = *attached_pid;
    int cancel_state;

    if (member->is_quiet || !atomic_compare_exchange_strong(&member->program, &program, 0) ||
        KERNEL(kill, member->reporter, 0))
        return;
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    deadline.tv_sec += REPORT_WAIT_SECONDS;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    sem_post(&member->ending);
    TEMP_FAILURE_RETRY(sem_clockwait(&member->reported, CLOCK_MONOTONIC, &deadline));
    pthread_setcancelstate(cancel_state, NULL);
}

__attribute__((destructor)) void prepare_exit(void)
{
    if (!is_attached_process())
        return;
    descriptors_flush();
    mappings_forget(0, UINTPTR_MAX);
    count_device_reads();
    await_report();
}

void leave_job(void)
{
    char *description = getenv(RUN_CHANNEL);

    if (!is_attached_process())
        return;
    descriptors_flush();
    scanner_end();
    count_device_reads();
    job_channel = NULL;
    if (description) /* for the programs that it starts */
        *description = '\0';
}

/* ---- The start ---- */

static void attach_child(void)
{
    *attached_pid = getpid();
    counted_blocks = 0;
    descriptors_forget_in_child();
    mappings_inherit();
    scanner_forget_in_child();
}

/*
 * The governor may be gone, and its number another process's. The lock lasts as long as the mapping
 * does, in us or in a child, and tells the governor that it is still needed.
 */
static struct channel *map_channel(int fd, uint64_t token)
{
    struct stat st;

    if (KERNEL(fcntl, fd, F_GET_SEALS) != (F_SEAL_SHRINK | F_SEAL_GROW) || KERNEL(fstat, fd, &st) ||
        st.st_uid != geteuid() || (size_t)st.st_size < sizeof(struct channel))
        return NULL;
    long address = KERNEL(mmap, NULL, st.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (address < 0)
        return NULL;
    struct channel *channel = pointer_of(address);
    if (channel->token != token || channel_bytes(channel->slot_count) != (size_t)st.st_size) {
        KERNEL(munmap, address, st.st_size);
        return NULL;
    }
    KERNEL(flock, fd, LOCK_SH | LOCK_NB);
    return channel;
}

static bool reserve_pid(void)
{
    long page =
        KERNEL(mmap, NULL, PAGE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    attached_pid = pointer_of(page);
    return page >= 0 && KERNEL(madvise, page, PAGE_BYTES, MADV_WIPEONFORK) == 0;
}

static void attach_to(const char *description)
{
    char *rest;
    uint64_t token = strtoull(description, &rest, 16);

    member_number = (uint8_t)strtoul(rest, &rest, 10);
    long fd = KERNEL(openat, AT_FDCWD, rest + strspn(rest, " "),
                     O_RDWR | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (fd < 0)
        return;
    struct channel *channel = map_channel((int)fd, token);
    KERNEL(close, fd);
    if (!channel || !selection_init() || !reserve_pid() ||
        pthread_atfork(NULL, descriptors_share, attach_child))
        return;
    member = &channel->members[member_number];
    *attached_pid = getpid();
    counted_blocks = blocks_read();
    scanner_init();
    job_channel = channel;
}

__attribute__((constructor)) static void attach(void)
{
    const char *description = getenv(RUN_CHANNEL);
    int saved_errno = errno;

    if (description && *description)
        attach_to(description);
    errno = saved_errno;
}
