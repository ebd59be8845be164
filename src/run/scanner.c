#include "run/scanner.h"

#include <link.h>
#include <linux/close_range.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "run/attach.h"
#include "run/audit.h"
#include "run/page_tables.h"

#define STACK_BYTES (256 * KIB)
#define STEP_NS UINT64_C(1000000) /* longest that it keeps the lock for a scan */
#define MAX_PAUSE_MS 100
#define LAST_LOOK_NS UINT64_C(20000000)
#define RESTS_PER_CHORE 16 /* after a last look or an audit, in time */
#define RESTS_PER_SCAN 50  /* in time, unless the process reads much from the device */
#define ORDERS_AT_ONCE 128
#define INODE_BITS 4096

void __tsan_init(void) __attribute__((weak, visibility("default")));

/* Only whoever has moved the state to CHANGING changes the other fields. */
static struct {
    _Atomic enum {
        STOPPED,
        CHANGING,
        RUNNING,
        ENDED
    } state;
    pthread_t thread;
    _Atomic pid_t tid;
    sem_t wake;
    _Atomic bool is_stopping;
    uint64_t first_order;
    char *stack;
    size_t stack_bytes;
    pthread_key_t leader_key;
} scanner = {ENDED};

/* Whoever has the turn asks, and the thread answers. */
static struct {
    sem_t turn, done;
    _Atomic uintptr_t start, end;    /* end is 0 if nothing is asked */
    _Atomic uint64_t spent_until_ns; /* until when the last looks so far have used up their share */
} last_look;

/* The thread's own. */
struct scan {
    struct channel *channel;
    int pagemap;
    uint64_t next_order;
    uintptr_t cursor;    /* 0 between two passes */
    struct rusage usage; /* when the last pass began */
    uint64_t rest_until_ns, audit_ns;
    bool is_urgent; /* the process has read so much that this pass may find it over the budget */
};

/* ---- Orders ---- */

static void obey(const struct scan *scan, struct mapping *mapping, const struct order *order)
{
    uint64_t first = max_u64(order->first * PAGE_BYTES, mapping->offset);
    uint64_t end =
        min_u64(order->end * PAGE_BYTES, mapping->offset + (mapping->end - mapping->start));

    if (first < end)
        unmap_pages(scan->pagemap, mapping, mapping->start + (first - mapping->offset),
                    mapping->start + (end - mapping->offset));
}

static void obey_batch(const struct scan *scan, const struct order *orders, size_t count)
{
    bool is_named[INODE_BITS] = {0};     /* so that thousands of other mappings cost little */
    uint64_t keys[ORDERS_AT_ONCE] = {0}; /* of the orders that concern us */

    for (size_t i = 0; i < count; i++)
        is_named[(orders[i].inode_key >> 32) % INODE_BITS] = true;
    mappings_lock();
    for (struct mapping *mapping = mapping_after(0); mapping; mapping = mapping_next(mapping)) {
        for (size_t i = 0; i < count && is_named[(mapping->inode_key >> 32) % INODE_BITS]; i++) {
            if (orders[i].inode_key != mapping->inode_key)
                continue;
            obey(scan, mapping, &orders[i]);
            keys[i] = mapping->key;
        }
    }
    mappings_unlock();
    for (size_t i = 0; i < count && scan->next_order + i < scan->channel->dropped; i++)
        if (keys[i])
            post_unmapped(keys[i], orders[i].first, orders[i].end);
}

/* With orders lost, everything is unmapped, and what is in use comes back from memory. */
static void unmap_everything(const struct scan *scan)
{
    mappings_lock();
    for (struct mapping *mapping = mapping_after(0); mapping; mapping = mapping_next(mapping)) {
        if (mapping->flags & USE_PRIVATE)
            continue;
        uintptr_t cursor = mapping->start; /* first hear of the uses that would leave no trace */
        while (cursor < mapping->end && scan_some(scan->pagemap, mapping, &cursor, mapping->end))
            ;
        unmap_pages(scan->pagemap, mapping, mapping->start, mapping->end);
        post_unmapped(mapping->key, 0, UINT32_MAX);
    }
    mappings_unlock();
}

static void audit_if_due(struct scan *scan)
{
    uint64_t began_ns = scan_clock_ns();

    if (began_ns < scan->audit_ns)
        return;
    audit_mappings();
    scan->audit_ns = began_ns + min_u64(scan_clock_ns() - began_ns, 4 * STEP_NS) * RESTS_PER_CHORE;
}

static void obey_orders(struct scan *scan)
{
    struct order orders[ORDERS_AT_ONCE];

    if (scan->next_order < scan->channel->ordered)
        audit_if_due(scan);
    for (uint64_t last = scan->channel->ordered; scan->next_order < last;) {
        size_t count = min_u64(last - scan->next_order, ORDERS_AT_ONCE);
        for (size_t i = 0; i < count; i++)
            orders[i] = scan->channel->orders[(scan->next_order + i) % ORDER_SLOTS];
        atomic_thread_fence(memory_order_acquire);
        if (scan->channel->ordered - scan->next_order >= ORDER_SLOTS) {
            scan->next_order = scan->channel->ordered;
            unmap_everything(scan);
            return;
        }
        obey_batch(scan, orders, count);
        scan->next_order += count;
    }
}

/* ---- Scanning ---- */

/* Returns whether a pass is under way. */
static bool plan_pass(struct scan *scan)
{
    struct rusage usage = {0};

    KERNEL(getrusage, RUSAGE_SELF, &usage);
    uint64_t waits = (uint64_t)(usage.ru_majflt - scan->usage.ru_majflt);
    uint64_t read_bytes =
        max_u64((uint64_t)(usage.ru_inblock - scan->usage.ru_inblock) * RUSAGE_BLOCK_BYTES,
                waits * PAGE_BYTES);
    bool has_read_much = read_bytes >= scan->channel->scan_bytes;
    if (scan->cursor) {
        scan->is_urgent |= has_read_much;
        return true;
    }

    uint64_t now_ns = scan_clock_ns();
    if (!waits && usage.ru_minflt == scan->usage.ru_minflt)
        return false;
    if (!has_read_much && now_ns < scan->rest_until_ns)
        return false;
    scan->usage = usage;
    scan->rest_until_ns = now_ns;
    scan->is_urgent = has_read_much;
    return true;
}

static void scan_a_while(struct scan *scan)
{
    uint64_t began_ns = scan_clock_ns();

    mappings_lock();
    struct mapping *mapping = mapping_after(scan->cursor);
    while (mapping && scan_clock_ns() < began_ns + STEP_NS) {
        follow_mapping_advice(mapping);
        scan->cursor = max_u64(scan->cursor, mapping->start);
        if (!scan_some(scan->pagemap, mapping, &scan->cursor, mapping->end))
            break;
        if (scan->cursor == mapping->end)
            mapping = mapping_next(mapping);
    }
    if (!mapping)
        scan->cursor = 0;
    mappings_unlock();
    count_device_reads();
    scan->rest_until_ns += min_u64(scan_clock_ns() - began_ns, 2 * STEP_NS) * RESTS_PER_SCAN;
}

static void take_last_look(const struct scan *scan)
{
    uintptr_t end = atomic_exchange(&last_look.end, 0);
    uint64_t began_ns = scan_clock_ns();
    if (!end)
        return;

    uintptr_t cursor = last_look.start;
    mappings_lock();
    for_each_overlap (mapping, cursor, end) {
        cursor = max_u64(cursor, mapping->start);
        while (cursor < min_u64(end, mapping->end) && scan_clock_ns() < began_ns + LAST_LOOK_NS &&
               scan_some(scan->pagemap, mapping, &cursor, min_u64(end, mapping->end)))
            ;
    }
    mappings_unlock();
    last_look.spent_until_ns = max_u64(last_look.spent_until_ns, began_ns) +
                               (scan_clock_ns() - began_ns) * RESTS_PER_CHORE;
    sem_post(&last_look.done);
}

static bool wait_until(sem_t *semaphore, uint64_t deadline_ns)
{
    struct timespec deadline = {(time_t)(deadline_ns / 1000000000),
                                (long)(deadline_ns % 1000000000)};

    return sem_clockwait(semaphore, CLOCK_MONOTONIC, &deadline) == 0;
}

/* Not on the program's own thread, where a descriptor of ours could collide with one of its. */
void scanner_take_last_look(uintptr_t start, uintptr_t end)
{
    uint64_t now_ns = scan_clock_ns();
    int saved_errno = errno;
    int cancel_state;

    if (!scanner_is_running() || last_look.spent_until_ns > now_ns + LAST_LOOK_NS * RESTS_PER_CHORE)
        return;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    if (wait_until(&last_look.turn, now_ns + LAST_LOOK_NS)) {
        while (sem_trywait(&last_look.done) == 0)
            ;
        last_look.start = start;
        last_look.end = end;
        sem_post(&scanner.wake);
        if (!wait_until(&last_look.done, now_ns + 2 * LAST_LOOK_NS)) /* then it is too busy */
            last_look.spent_until_ns += LAST_LOOK_NS * RESTS_PER_CHORE / 2;
        sem_post(&last_look.turn);
    }
    pthread_setcancelstate(cancel_state, NULL);
    errno = saved_errno;
}

/* Returns false if the thread is to stop. */
static bool pause_for(uint64_t pause_ns)
{
    wait_until(&scanner.wake, scan_clock_ns() + pause_ns);
    return !scanner.is_stopping;
}

static void report_failure(void)
{
    mappings_lock();
    for (struct mapping *mapping = mapping_after(0); mapping; mapping = mapping_next(mapping))
        post_obstacle_of(mapping->key, OBSTACLE_NO_SCANNER);
    mappings_unlock();
}

static void *run_scanner(void *channel)
{
    struct scan scan = {channel, -1, scanner.first_order};
    uint64_t pause_ns;

    scanner.tid = gettid();
    pthread_setname_np(pthread_self(), "vmio-scanner");
    /* With a table of its own, the program can neither see nor close its descriptor. */
    if (KERNEL(close_range, 0, ~0U, CLOSE_RANGE_UNSHARE) || (scan.pagemap = pagemap_open()) < 0) {
        report_failure();
        last_look.spent_until_ns = UINT64_MAX / 2;
        return NULL;
    }
    do {
        obey_orders(&scan);
        take_last_look(&scan);
        bool listens = governor_listens();
        if (listens && plan_pass(&scan))
            scan_a_while(&scan);
        pause_ns = clamp_u64(scan.channel->scan_pause_ms, 1, MAX_PAUSE_MS) * 1000000;
        if (scan.cursor && listens) /* a long pass goes on in steps, with shorter pauses */
            pause_ns = min_u64(pause_ns / 4, scan.is_urgent ? STEP_NS : pause_ns);
    } while (pause_for(pause_ns));
    return NULL;
}

/* ---- Starting and stopping ---- */

static bool create_thread(struct channel *channel)
{
    pthread_attr_t attributes;
    sigset_t all;
    sigset_t blocked;

    if (KERNEL(mprotect, scanner.stack + PAGE_BYTES, scanner.stack_bytes, PROT_READ | PROT_WRITE))
        return false;
    scanner.first_order = channel->ordered;
    scanner.is_stopping = false;
    sigfillset(&all);
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, scanner.stack + PAGE_BYTES, scanner.stack_bytes);
    pthread_sigmask(SIG_BLOCK, &all, &blocked);
    int error = pthread_create(&scanner.thread, &attributes, run_scanner, channel);
    pthread_sigmask(SIG_SETMASK, &blocked, NULL);
    pthread_attr_destroy(&attributes);
    return error == 0;
}

bool scanner_start(void)
{
    struct channel *channel = job_channel;
    __typeof__(+scanner.state) state = STOPPED;
    int saved_errno = errno;

    if (!channel || !atomic_compare_exchange_strong(&scanner.state, &state, CHANGING))
        return state == RUNNING || state == CHANGING;
    bool is_running = create_thread(channel);
    scanner.state = is_running ? RUNNING : STOPPED;
    errno = saved_errno;
    return is_running;
}

bool scanner_is_running(void)
{
    return scanner.state == RUNNING;
}

void scanner_resume(void)
{
    if (mappings_exist() && is_attached_process())
        scanner_start();
}

static void join_thread(void)
{
    int cancel_state;

    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    scanner.is_stopping = true;
    sem_post(&scanner.wake);
    pthread_join(scanner.thread, NULL);
    pthread_setcancelstate(cancel_state, NULL);
    /* The kernel counts it as a thread for a moment longer; until its tracer has looked, if any. */
    for (int tries = 0; tries < 1000 && KERNEL(tgkill, getpid(), scanner.tid, 0) == 0; tries++)
        KERNEL(nanosleep, (&(struct timespec){0, 50000}), NULL);
}

static void stop_thread(bool is_final)
{
    __typeof__(+scanner.state) state;

    while ((state = scanner.state) != ENDED) {
        if (state == CHANGING ||
            !atomic_compare_exchange_strong(&scanner.state, &state, CHANGING)) {
            KERNEL(sched_yield, 0);
            continue;
        }
        if (state == RUNNING)
            join_thread();
        scanner.state = is_final ? ENDED : STOPPED;
        return;
    }
}

void scanner_stop(void)
{
    if (is_attached_process())
        stop_thread(false);
}

void scanner_end(void)
{
    if (!is_attached_process())
        return;
    stop_thread(true);
    mappings_end();
}

/* A process ends with its last thread, which must never be ours. */
static void end_with_leader(void *unused)
{
    scanner_end();
}

/* The C library takes the program's thread-local data out of a thread's stack. */
static int add_thread_local_bytes(struct dl_phdr_info *object, size_t size, void *bytes)
{
    for (int i = 0; i < object->dlpi_phnum; i++)
        if (object->dlpi_phdr[i].p_type == PT_TLS)
            *(size_t *)bytes +=
                round_up(object->dlpi_phdr[i].p_memsz + object->dlpi_phdr[i].p_align, PAGE_BYTES);
    return 0;
}

static void reset(void)
{
    sem_init(&scanner.wake, false, 0);
    sem_init(&last_look.turn, false, 1);
    sem_init(&last_look.done, false, 0);
    last_look.end = 0;
    last_look.spent_until_ns = 0;
    pthread_setspecific(scanner.leader_key, &scanner);
    scanner.state = STOPPED;
}

void scanner_init(void)
{
    scanner.stack_bytes = STACK_BYTES;
    dl_iterate_phdr(add_thread_local_bytes, &scanner.stack_bytes);
    long stack = KERNEL(mmap, NULL, PAGE_BYTES + scanner.stack_bytes, PROT_NONE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);

    if (stack < 0 || (uint64_t)getpagesize() != PAGE_BYTES ||
        pthread_key_create(&scanner.leader_key, end_with_leader))
        return;
    page_tables_reserve();
    scanner.stack = pointer_of(stack);
    reset();
}

void scanner_forget_in_child(void)
{
    /* ThreadSanitizer ends a child that starts a thread, if its parent had several. */
    if (__tsan_init)
        scanner.state = ENDED;
    if (scanner.state != ENDED)
        reset();
}
