/*
 * Each "vmio run" leaves one process beside its program. That prints the report, since the program
 * may close its output. It is the governor too, unless the job has joined another by name.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <syslog.h>
#include <unistd.h>

#include "cli/cli.h"
#include "cli/run.h"
#include "cli/sample.h"
#include "control/server.h"
#include "util/error.h"

#define JOIN_TRIES 200
#define JOIN_PAUSE_US 10000
#define FORK_STACK_BYTES (256 * KIB)

static struct membership {
    struct governor *governor; /* NULL if it is another job's */
    struct client client;      /* to that one */
    char path[64];             /* of the channel */
    uint64_t token;
    struct member *member;
    struct report_request report;
    int channel_fd, listener, program_fd;
    pid_t program;
    uint64_t earlier_device_bytes;
} own = {.client.socket = -1, .channel_fd = -1, .listener = -1};

/* ---- The process on the side ---- */

/* With that of the children that it has waited for. */
static uint64_t program_device_bytes(void)
{
    return excess(process_device_bytes(own.program), own.earlier_device_bytes);
}

static void print_line(void *unused, const char *line)
{
    log_line(LOG_NOTICE, "%s", line);
}

static void print_answer(void *unused, const char *const *words)
{
    print_line(NULL, words[0] ?: "");
}

static void print_plain_answer(void)
{
    static struct sample sample;

    for (enum name_id id = 0; own.governor && id < NAME_COUNT; id++)
        sample.values[id].is_known =
            !governor_get(own.governor, id, &sample.values[id].number, sample.values[id].text);
    if ((!own.governor && sample_take(&own.client, &sample)) ||
        sampled(&sample, RECENT_MEMORY_BYTES) + sampled(&sample, RECENT_SOURCE_BYTES) == 0)
        return;
    struct answer answer = plain_answer(&sample);
    for (size_t i = 0; i < answer.count; i++)
        print_line(NULL, answer.lines[i]);
}

static void print_report(void)
{
    const struct report_request *report = &own.report;

    own.report.all_device_bytes = own.member->wants_stats ? program_device_bytes() : 0;
    if (own.member->wants_stats && report->has_data)
        print_plain_answer();
    if (own.governor)
        write_report(own.governor, report, print_line, NULL);
    else if (ASK(&own.client, print_answer, NULL, "report", DECIMAL(report->member),
                 DECIMAL(report->has_data), DECIMAL(report->is_warned),
                 DECIMAL(report->all_device_bytes)))
        log_line(LOG_NOTICE, "%s, so the program went on without vmio", last_error());
}

static void await_program(void)
{
    TEMP_FAILURE_RETRY(poll(&(struct pollfd){own.program_fd, POLLIN}, 1, -1));
}

static void *notice_sudden_end(void *unused)
{
    await_program();
    sem_post(&own.member->ending);
    return NULL;
}

/* Those that were inherited may be pipes, whose readers wait for the program to close them. */
static void close_inherited(void)
{
    const int kept[] = {STDERR_FILENO, own.channel_fd, own.listener, own.client.socket,
                        own.program_fd};

    for (unsigned first = 0;;) {
        unsigned next = ~0U;
        for (size_t i = 0; i < COUNT_OF(kept); i++)
            if (kept[i] >= 0 && (unsigned)kept[i] >= first && (unsigned)kept[i] < next)
                next = (unsigned)kept[i];
        if (next > first)
            close_range(first, next - 1, 0);
        if (next == ~0U)
            return;
        first = next + 1;
    }
}

/* In its own session, so that no signal for the job's terminal or group reaches it. */
__attribute__((noreturn)) static void serve(void)
{
    setsid();
    signal(SIGPIPE, SIG_IGN);
    close_inherited();
    if (chdir("/") || start_job_thread("vmio-reporter", notice_sudden_end, NULL))
        _exit(EXIT_FAILURE);
    if (own.governor && governor_start(own.governor, own.listener)) {
        log_line(LOG_NOTICE, "%s, so the program runs without vmio", last_error());
        _exit(EXIT_FAILURE);
    }
    TEMP_FAILURE_RETRY(sem_wait(&own.member->ending));
    if (!own.member->is_quiet)
        print_report();
    sem_post(&own.member->reported);
    await_program();
    close(STDERR_FILENO);
    if (own.governor)
        governor_finish(own.governor);
    _exit(EXIT_SUCCESS);
}

static int fork_and_exit(void *unused)
{
    pid_t grandchild = fork();

    if (grandchild == 0)
        serve();
    own.member->reporter = grandchild;
    return 0;
}

/*
 * The program must find no child to wait for. So the process is a grandchild, whose parent borrows
 * our memory for a moment. Process 1 would adopt that, and gets a child that sends no SIGCHLD,
 * which wait(2) passes over.
 */
static int start_process(void)
{
    static char stack[FORK_STACK_BYTES] __attribute__((aligned(64)));
    int is_subreaper = 0;
    pid_t child;

    prctl(PR_GET_CHILD_SUBREAPER, &is_subreaper);
    if (own.program == 1 || is_subreaper) {
        child = (pid_t)syscall(SYS_clone, 0, 0, 0, 0, 0);
        if (child == 0)
            serve();
        own.member->reporter = child;
    } else if ((child = clone(fork_and_exit, stack + sizeof stack, CLONE_VM | CLONE_VFORK, NULL)) >
               0) {
        TEMP_FAILURE_RETRY(waitpid(child, NULL, __WALL));
    }
    return own.member->reporter > 0 ? 0 : fail_errno(-errno, "cannot start a process");
}

/* ---- Finding a governor ---- */

static int create_governor(const struct run_request *request)
{
    int error = governor_create(&request->options, &own.governor);

    for (unsigned i = 0; i < request->tree_count && !error; i++)
        error = governor_add_tree(own.governor, request->trees[i].spelling,
                                  request->trees[i].canonical);
    if (error)
        return error;
    own.channel_fd = own.governor->channel_fd;
    own.token = own.governor->token;
    own.report.member = governor_add_member(own.governor);
    own.member = &own.governor->channel->members[own.report.member];
    return 0;
}

static void note_welcome(void *unused, const char *const *words)
{
    if (!words[2])
        return;
    snprintf(own.path, sizeof own.path, "%s", words[0]);
    own.token = strtoull(words[1], NULL, 10);
    own.report.member = (uint8_t)strtoul(words[2], NULL, 10);
}

/* The lock keeps the governor alive until the program has its own. */
static int map_channel(void)
{
    own.channel_fd = open(own.path, O_RDWR | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (own.channel_fd < 0 || fcntl(own.channel_fd, F_GET_SEALS) <= 0)
        return fail(-EXDEV, "its processes cannot be seen from here");
    if (flock(own.channel_fd, LOCK_SH | LOCK_NB))
        return fail(-ENOTCONN, "it is ending");
    struct channel *channel =
        mmap(NULL, sizeof *channel, PROT_READ | PROT_WRITE, MAP_SHARED, own.channel_fd, 0);
    if (channel == MAP_FAILED)
        return fail_errno(-errno, "cannot map its memory");
    own.member = &channel->members[own.report.member];
    return 0;
}

/* Only the options that were given, so that the others stay as the first job has them. */
static int send_options(const struct run_request *request)
{
    static const enum name_id shared[] = {OPTION_MEMORY, OPTION_MEMORY_MIN, OPTION_MEMORY_MAX,
                                          OPTION_READAHEAD_MAX, OPTION_CONFIG};
    const struct options *options = &request->options;
    char text[PATH_MAX];
    int error = 0;

    for (size_t i = 0; i < COUNT_OF(shared) && !error; i++) {
        enum name_id id = shared[i];
        if (options->values[id].is_given)
            error = value_format(options, id, options_value(options, id, machine_usable_bytes()),
                                 text, sizeof text)
                        ?: ASK(&own.client, NULL, NULL, "set", names[id].text, text);
    }
    return error;
}

static int join_governor(const struct run_request *request)
{
    int error = client_open_job(&own.client, request->name, true);
    if (error)
        return error;

    error = ASK(&own.client, note_welcome, NULL, "join") ?: map_channel() ?: send_options(request);
    for (unsigned i = 0; i < request->tree_count && !error; i++)
        error = ASK(&own.client, NULL, NULL, "tree", request->trees[i].spelling,
                    request->trees[i].canonical);
    if (error) {
        client_close(&own.client);
        close(own.channel_fd);
        own.channel_fd = -1;
    }
    return error;
}

/* Binding the name decides which of two jobs that start together is the first. */
static int find_governor(const struct run_request *request)
{
    char socket_name[JOB_SOCKET_BYTES];
    int error = -ENOTCONN;

    job_socket_name(geteuid(), request->name ?: DECIMAL((uint64_t)own.program), socket_name);
    for (int tries = 0;
         tries < JOIN_TRIES && (error == -ENOTCONN || error == -ECONNRESET || error == -EPIPE);
         tries++) {
        if (tries)
            usleep(JOIN_PAUSE_US);
        own.listener = server_listen(socket_name);
        if (own.listener != -EADDRINUSE || !request->name)
            return create_governor(request);
        error = join_governor(request);
    }
    if (!error)
        return 0;
    log_line(LOG_NOTICE, "cannot join @%s (%s), so this job has a budget of its own", request->name,
             last_error());
    own.client.socket = -1;
    return create_governor(request);
}

/* Or one of our descriptors could become the standard error of the process on the side. */
static void occupy_standard_streams(void)
{
    int fd;

    while ((fd = open("/", O_PATH | O_CLOEXEC)) >= 0 && fd <= STDERR_FILENO)
        ;
    close(fd);
}

int become_member(const struct run_request *request)
{
    char description[128];

    occupy_standard_streams();
    own.program = getpid();
    own.program_fd = pidfd_open(own.program, 0);
    own.earlier_device_bytes = request->wants_stats ? process_device_bytes(own.program) : 0;
    own.report.has_data = request->tree_count;
    own.report.is_warned = request->is_warned;
    int error =
        own.program_fd < 0 ? fail_errno(-errno, "cannot watch a process") : find_governor(request);
    if (error)
        return error;

    own.member->program = own.program;
    own.member->wants_stats = request->wants_stats;
    if ((error = start_process()))
        return error;
    if (own.governor)
        snprintf(own.path, sizeof own.path, "/proc/%d/fd/%d", own.member->reporter, own.channel_fd);
    snprintf(description, sizeof description, "%" PRIx64 " %d %s", own.token, own.report.member,
             own.path);
    return setenv(RUN_CHANNEL, description, true) ? fail_errno(-errno, "cannot set " RUN_CHANNEL)
                                                  : 0;
}

void cancel_report(void)
{
    if (own.member)
        own.member->is_quiet = true;
}
