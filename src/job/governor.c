/* The governor's life, its rounds and its budget. */
#include "job/governor.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "engine/engine.h"
#include "util/error.h"

#define MIN_SLOTS 4096
#define MAX_SLOTS (1 << 16)
#define BUDGET_BYTES_PER_SLOT (16 * KIB)
#define EVENTS_PER_ROUND 512
#define REVIEW_NS (100 * NS_PER_MS)
#define IDLE_NS NS_PER_S
#define MAPPED_ONE_IN 20
#define EXEC_GAP_US 100000 /* a process is not attached while it turns into another program */
#define FASTEST_DEVICE_BYTES_PER_MS (8 * MIB)
#define MIN_PAUSE_MS 2
#define IDLE_PAUSE_MS 20
#define MAX_PAUSE_MS 100

/* ---- The budget ---- */

uint64_t governor_device_bytes(const struct governor *governor)
{
    uint64_t bytes = governor->total.device_bytes;

    for (uint64_t i = 0; i < min_u64(governor->joins, MAX_MEMBERS); i++)
        bytes += governor->channel->members[i].device_bytes;
    return max_u64(bytes, governor->total.remote_missed_bytes);
}

static uint64_t follow_machine(struct governor *governor, uint64_t now_ns)
{
    struct budget_view view = {
        .machine = machine_memory(),
        .now_ns = now_ns,
        .missed_bytes = governor->total.missed_bytes,
        .device_bytes = governor_device_bytes(governor),
        .refaulted_bytes = governor->total.used_bytes ? machine_refaulted_bytes() : 0,
    };

    /* The kernel gives up inodes only together with pages. A cgroup's figure leaves them out
     * already. */
    uint64_t available = machine_available_bytes();
    view.machine.available_bytes = min_u64(
        view.machine.available_bytes, available - min_u64(machine_metadata_bytes(), available / 4));
    view.min_bytes = options_value(&governor->options, OPTION_MEMORY_MIN, view.machine.total_bytes);
    view.max_bytes = options_value(&governor->options, OPTION_MEMORY_MAX, view.machine.total_bytes);
    return budget_follow(&governor->auto_budget, &view);
}

static struct curve_cache describe_cache(const struct governor *governor)
{
    const struct usage *total = &governor->total;

    return (struct curve_cache){
        .budget_bytes = governor->budget_bytes,
        .pages = (uint32_t)governor->chunks.capacity,
        .readahead_pages = governor->chunks.policy.readahead_pages,
        .memory_bytes = total->used_bytes - total->missed_bytes,
        .source_bytes = total->missed_bytes,
        .front_bytes = total->mapped_bytes,
    };
}

struct curve_report governor_estimate(const struct governor *governor)
{
    struct curve_cache cache = describe_cache(governor);
    struct curve_report report = curve_report(governor->curve, &cache);

    /* Of mappings we hear mostly the misses, which would make every budget look useless. */
    if (report.front_bytes > (report.memory_bytes + report.source_bytes) / MAPPED_ONE_IN) {
        report.repeated_bytes = 0;
        report.point_count = 0;
    }
    return report;
}

static void review_curve(struct governor *governor, uint64_t now_ns)
{
    struct curve_cache cache = describe_cache(governor);

    curve_review(governor->curve, &cache, now_ns);
}

static void repay_overdraft(struct governor *governor)
{
    uint64_t device_bytes = governor_device_bytes(governor);
    uint64_t loaded_bytes = excess(device_bytes, governor->reviewed_device_bytes);

    governor->reviewed_device_bytes = device_bytes;
    if (!governor->options.is_auto || !governor->survey.is_running || !loaded_bytes)
        return;
    struct machine_memory machine = machine_memory();
    chunks_evict_used_once(&governor->chunks, page_of(budget_overdraft(&machine, loaded_bytes)));
}

static void review_budget(struct governor *governor, uint64_t now_ns)
{
    governor->review_ns = now_ns + REVIEW_NS;
    governor->budget_bytes =
        governor->options.is_auto
            ? follow_machine(governor, now_ns)
            : options_value(&governor->options, OPTION_MEMORY, machine_usable_bytes());
    chunks_resize(&governor->chunks, page_of(governor->budget_bytes));
    repay_overdraft(governor);
    review_curve(governor, now_ns);
    for (struct busy_file *busy = governor->busy; busy < governor->busy + BUSY_FILES; busy++)
        busy->bytes -= round_up(busy->bytes, 64) / 64;
}

int governor_configure(struct governor *governor, const struct options *options, bool reloads_rules)
{
    uint64_t budget_bytes;
    int error = engine_check_options(options, &budget_bytes);

    if (error || (reloads_rules && (error = governor_load_rules(governor, options->config))))
        return error;
    governor->options = *options;
    review_budget(governor, linux_system.monotonic_ns());
    return 0;
}

/* ---- Rounds ---- */

/* Short enough that the job cannot read far beyond the budget in between. */
static uint32_t pause_ms(const struct governor *governor, uint64_t now_ns)
{
    uint64_t least = now_ns - governor->active_ns < IDLE_NS ? MIN_PAUSE_MS : IDLE_PAUSE_MS;
    uint64_t slack = chunks_room(&governor->chunks) * PAGE_BYTES + governor->budget_bytes / 256;

    return (uint32_t)clamp_u64(slack / FASTEST_DEVICE_BYTES_PER_MS, least, MAX_PAUSE_MS);
}

static void publish(struct governor *governor, uint64_t now_ns)
{
    uint64_t room_bytes = chunks_room(&governor->chunks) * PAGE_BYTES;

    store_release(&governor->channel->taken, governor->reader.position);
    governor->channel->scan_pause_ms = pause_ms(governor, now_ns);
    governor->channel->room_bytes = room_bytes;
    governor->channel->scan_bytes = room_bytes / 8 + governor->budget_bytes / 128;
}

/* Returns whether more events are waiting. */
static bool step(struct governor *governor)
{
    uint64_t now_ns = linux_system.monotonic_ns();
    const struct chunks *chunks = &governor->chunks;
    char path[PATH_MAX];
    struct event event;
    unsigned count = 0;

    if (now_ns >= governor->review_ns)
        review_budget(governor, now_ns);
    governor->streams.trims =
        is_short_of_memory(governor) &&
        (!governor->options.is_auto || chunks_room(chunks) < chunks->capacity / 8);
    for (; count < EVENTS_PER_ROUND && channel_take(&governor->reader, now_ns, &event, path);
         count++)
        handle_event(governor, &event, path);
    if (count) {
        governor->active_ns = now_ns;
        streams_end_idle(&governor->streams, max_u64(chunks->capacity / 16, page_of(MIB)));
    }
    publish(governor, now_ns);
    if (drops_run(&governor->drops, linux_system.monotonic_ns(),
                  pause_ms(governor, now_ns) * NS_PER_MS * 3 / 2))
        governor->active_ns = now_ns;
    return count == EVENTS_PER_ROUND;
}

void governor_catch_up(struct governor *governor)
{
    uint64_t end =
        min_u64(governor->channel->posted, governor->reader.position + governor->reader.slot_count);

    while (step(governor) && governor->reader.position < end)
        ;
}

/* While the job is busy we look by the clock, since waking us would cost it a system call. */
static void await_events(struct governor *governor)
{
    struct channel *channel = governor->channel;
    uint64_t now_ns = linux_system.monotonic_ns();
    bool is_idle = now_ns - governor->active_ns >= IDLE_NS;
    uint64_t wake_at = governor->reader.position + (is_idle ? 1 : governor->reader.slot_count / 4);
    uint64_t deadline_ns = now_ns + (is_idle ? IDLE_NS : pause_ms(governor, now_ns) * NS_PER_MS);

    channel->wake_at = wake_at;
    if (channel->posted >= wake_at)
        deadline_ns = now_ns + NS_PER_MS / 4;
    governor_unlock(governor);
    sem_clockwait(
        &channel->wake, CLOCK_MONOTONIC,
        &(struct timespec){(time_t)(deadline_ns / NS_PER_S), (long)(deadline_ns % NS_PER_S)});
    governor_lock(governor);
}

static void *govern(void *argument)
{
    struct governor *governor = argument;

    for (;;) {
        governor_lock(governor);
        if (!step(governor))
            await_events(governor);
        governor_unlock(governor);
    }
    return NULL;
}

/* ---- The start and the end ---- */

static bool is_taken(const struct member *member)
{
    pid_t reporter = member->reporter;

    return reporter > 0 && (kill(reporter, 0) == 0 || errno != ESRCH);
}

int governor_add_member(struct governor *governor, pid_t process)
{
    uint64_t last_try = governor->joins + MAX_MEMBERS;

    while (is_taken(&governor->channel->members[governor->joins % MAX_MEMBERS]))
        if (++governor->joins == last_try)
            return fail(-EUSERS, "%d jobs share it already", MAX_MEMBERS);
    int number = (int)(governor->joins++ % MAX_MEMBERS);
    struct member *member = &governor->channel->members[number];
    governor->total.device_bytes += member->device_bytes;
    governor->usage[number] = (struct usage){0};
    *member = (struct member){process, process};
    sem_init(&member->ending, true, 0);
    sem_init(&member->reported, true, 0);
    return number;
}

static int make_channel(struct governor *governor)
{
    uint32_t slot_count = MIN_SLOTS;

    while (slot_count < min_u64(governor->budget_bytes / BUDGET_BYTES_PER_SLOT / 2, MAX_SLOTS))
        slot_count *= 2;
    struct rlimit file_size;
    if (getrlimit(RLIMIT_FSIZE, &file_size) == 0 && file_size.rlim_cur < channel_bytes(slot_count))
        return fail(-EFBIG, "the limit on the size of files leaves no room for shared memory");
    int fd = memfd_create("vmio-run", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    struct channel *channel = MAP_FAILED;
    if (fd >= 0 && fchmod(fd, S_IRUSR | S_IWUSR) == 0 &&
        ftruncate(fd, (off_t)channel_bytes(slot_count)) == 0 &&
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) == 0 &&
        getrandom(&governor->token, sizeof governor->token, GRND_INSECURE) > 0)
        channel = mmap(NULL, channel_bytes(slot_count), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (channel == MAP_FAILED)
        return fail_errno(-errno, "cannot make shared memory for the job");

    channel->token = governor->token;
    channel->slot_count = slot_count;
    sem_init(&channel->wake, true, 0);
    governor->channel = governor->drops.channel = channel;
    governor->channel_fd = fd;
    governor->reader = (struct channel_reader){channel, slot_count};
    return 0;
}

static void note_unreachable(struct drops *drops, uint32_t file)
{
    note_obstacle(CONTAINER_OF(drops, struct governor, drops), file, OBSTACLE_UNREACHABLE);
}

int governor_create(const struct options *options, struct governor **result)
{
    static struct governor governor;

    pthread_mutex_init(&governor.lock, NULL);
    governor.drops.chunks = &governor.chunks;
    governor.drops.unreachable = note_unreachable;
    governor.streams.drops = &governor.drops;
    governor.options = *options;
    governor.active_ns = linux_system.monotonic_ns();
    governor.budget_bytes = options->is_auto
                                ? follow_machine(&governor, governor.active_ns)
                                : options_value(options, OPTION_MEMORY, machine_usable_bytes());
    governor.chunks.capacity = page_of(governor.budget_bytes);
    *result = &governor;
    int error = governor_load_rules(&governor, options->config) ?: make_channel(&governor);
    if (!error)
        publish(&governor, governor.active_ns);
    return error;
}

int start_job_thread(const char *name, void *(*run)(void *), void *argument)
{
    pthread_t thread;
    int error = linux_system.thread_start(&thread, name, run, argument);

    if (!error)
        pthread_detach(thread);
    return error;
}

int governor_start(struct governor *governor, int listener)
{
    struct chunk_observer observer = {&governor->drops, drops_note_eviction, drops_note_probe};
    governor->curve = curve_create();
    int error =
        governor->curve ? chunks_init(&governor->chunks, &governor->catalog, &observer) : -ENOMEM;

    if (!error) {
        chunks_resize(&governor->chunks, page_of(governor->budget_bytes));
        review_curve(governor, governor->active_ns);
        governor->review_ns = governor->active_ns + REVIEW_NS;
        error = start_job_thread("vmio-governor", govern, governor);
    }
    if (error)
        return fail_errno(error, "cannot start the governor");
    governor_lock(governor);
    survey_start(governor);
    governor_unlock(governor);
    return job_commands_start(governor, listener);
}

static void set_ending(struct governor *governor, bool is_ending)
{
    governor_lock(governor);
    governor->is_ending = is_ending;
    governor_unlock(governor);
}

static void drop_leftovers(struct governor *governor)
{
    governor_catch_up(governor);
    streams_end_idle(&governor->streams, 0);
    /* Or the next job would adopt them again, and what this one had to drop would never get in. */
    chunks_evict_unused(&governor->chunks, governor->chunks.evicted_pages);
    /* A process may have ended before it could obey an order, and a drop passes over the pages that
     * are still being read ahead. */
    for (uint32_t file = 1; governor->streams.trims && file <= governor->catalog.count; file++) {
        const struct job_file *entry = &governor->catalog.files[file];
        if ((entry->flags & FILE_MAPPED) || entry->pages >= LARGE_FILE_PAGES)
            drops_add(&governor->drops, file, (struct page_range){0, entry->pages});
    }
    while (drops_run(&governor->drops, linux_system.monotonic_ns(), 0))
        usleep(EXEC_GAP_US / 10);
}

void governor_finish(struct governor *governor)
{
    do {
        set_ending(governor, false);
        TEMP_FAILURE_RETRY(flock(governor->channel_fd, LOCK_EX));
        set_ending(governor, true);
        flock(governor->channel_fd, LOCK_UN);
        usleep(EXEC_GAP_US);
    } while (flock(governor->channel_fd, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK);
    governor_lock(governor);
    drop_leftovers(governor);
}
