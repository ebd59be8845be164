/* Makes a process a member of a job, and starts those beside it: its reporter, and a governor. */
#include <fcntl.h>
#include <inttypes.h>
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
#include "control/server.h"
#include "io/system.h"
#include "util/error.h"

#define JOIN_TRIES 200
#define JOIN_PAUSE_US 10000
#define FORK_STACK_BYTES (256 * KIB)

static struct membership own;

static struct {
    struct governor *governor; /* NULL if it is another job's */
    int listener;
    int channel_fd; /* locked, which keeps that governor alive until the program has ended */
    char path[64];  /* of the channel */
    uint64_t token;
} job = {.listener = -1, .channel_fd = -1};

/* ---- The processes on the side ---- */

/* Those that were inherited may be pipes, whose readers wait for the program to close them. */
static void close_all_but(int a, int b, int c)
{
    const int kept[] = {a, b, c};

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

__attribute__((noreturn)) static void be_reporter(void)
{
    close_all_but(STDERR_FILENO, job.channel_fd, own.program_fd);
    run_reporter(&own);
    _exit(EXIT_SUCCESS);
}

__attribute__((noreturn)) static void be_governor(void)
{
    signal(SIGCHLD, SIG_IGN);
    if (fork() == 0)
        be_reporter();
    close_all_but(job.governor->channel_fd, job.listener, own.program_fd);
    if (governor_start(job.governor, job.listener) == 0) {
        await_program(&own);
        governor_finish(job.governor);
    }
    _exit(EXIT_SUCCESS);
}

/* In its own session, so that no signal for the job's terminal or group reaches it. */
__attribute__((noreturn)) static void serve(void)
{
    setsid();
    signal(SIGPIPE, SIG_IGN);
    if (chdir("/"))
        _exit(EXIT_FAILURE);
    if (job.governor)
        be_governor();
    be_reporter();
}

static int fork_and_exit(void *started)
{
    pid_t grandchild = fork();

    if (grandchild == 0)
        serve();
    *(pid_t *)started = grandchild;
    return 0;
}

/*
 * The program must find no child to wait for. So the process is a grandchild, whose parent borrows
 * our memory for a moment. Process 1 would adopt that, and gets a child that sends no SIGCHLD,
 * which wait(2) passes over.
 */
static pid_t start_process(void)
{
    static char stack[FORK_STACK_BYTES] __attribute__((aligned(64)));
    int is_subreaper = 0;
    pid_t started = -1;

    prctl(PR_GET_CHILD_SUBREAPER, &is_subreaper);
    if (own.program == 1 || is_subreaper) {
        started = (pid_t)syscall(SYS_clone, 0, 0, 0, 0, 0);
        if (started == 0)
            serve();
    } else {
        pid_t child = clone(fork_and_exit, stack + sizeof stack, CLONE_VM | CLONE_VFORK, &started);
        if (child > 0)
            TEMP_FAILURE_RETRY(waitpid(child, NULL, __WALL));
    }
    return started > 0 ? started : fail_errno(-errno, "cannot start a process");
}

/* ---- Finding a governor ---- */

static int create_governor(const struct run_request *request)
{
    int error = governor_create(&request->options, &job.governor);

    for (unsigned i = 0; i < request->tree_count && !error; i++)
        error = governor_add_tree(job.governor, request->trees[i].spelling,
                                  request->trees[i].canonical);
    if (error)
        return error;
    job.token = job.governor->token;
    own.report.member = (uint8_t)governor_add_member(job.governor, own.program);
    own.member = &job.governor->channel->members[own.report.member];
    return 0;
}

static void note_welcome(void *unused, const char *const *words)
{
    if (!words[2])
        return;
    snprintf(job.path, sizeof job.path, "%s", words[0]);
    job.token = strtoull(words[1], NULL, 10);
    own.report.member = (uint8_t)strtoul(words[2], NULL, 10);
}

static int map_channel(void)
{
    job.channel_fd = open(job.path, O_RDWR | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (job.channel_fd < 0 || fcntl(job.channel_fd, F_GET_SEALS) <= 0)
        return fail(-EXDEV, "its processes cannot be seen from here");
    if (flock(job.channel_fd, LOCK_SH | LOCK_NB))
        return fail(-ENOTCONN, "it is ending");
    struct channel *channel =
        mmap(NULL, sizeof *channel, PROT_READ | PROT_WRITE, MAP_SHARED, job.channel_fd, 0);
    if (channel == MAP_FAILED)
        return fail_errno(-errno, "cannot map its memory");
    own.member = &channel->members[own.report.member];
    return 0;
}

/* Only the options that were given, so that the others stay as the first job has them. */
static int send_options(struct client *client, const struct run_request *request)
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
                        ?: ASK(client, NULL, NULL, "set", names[id].text, text);
    }
    return error;
}

static int join_governor(const struct run_request *request)
{
    struct client client;
    int error = client_open_job(&client, request->name, true);
    if (error)
        return error;

    error = ASK(&client, note_welcome, NULL, "join", DECIMAL((uint64_t)own.program)) ?: map_channel() ?: send_options(&client, request);
    for (unsigned i = 0; i < request->tree_count && !error; i++)
        error = ASK(&client, NULL, NULL, "tree", request->trees[i].spelling,
                    request->trees[i].canonical);
    client_close(&client);
    if (error) {
        close(job.channel_fd);
        job.channel_fd = -1;
    }
    return error;
}

static int take_name(const char *name)
{
    char socket_name[JOB_SOCKET_BYTES];

    snprintf(own.name, sizeof own.name, "%s", name);
    job_socket_name(geteuid(), name, socket_name);
    job.listener = server_listen(socket_name);
    return job.listener < 0 ? job.listener : 0;
}

static bool may_be_ending(int error)
{
    return error == -ENOTCONN || error == -ECONNRESET || error == -EPIPE;
}

/* Binding the name decides which of two jobs that start together is the first. */
static int find_governor(const struct run_request *request)
{
    int error = -ENOTCONN;

    for (int tries = 0; request->name && tries < JOIN_TRIES && may_be_ending(error); tries++) {
        if (tries)
            usleep(JOIN_PAUSE_US);
        if (take_name(request->name) == 0)
            return create_governor(request);
        if ((error = join_governor(request)) == 0)
            return 0;
    }
    if (request->name)
        log_line(LOG_NOTICE, "cannot join @%s (%s), so this job has a budget of its own",
                 request->name, last_error());
    /* A job within a job, or in another namespace, may have the same process id. */
    error = take_name(DECIMAL((uint64_t)own.program))
                ? take_name(DECIMAL(linux_system.monotonic_ns()))
                : 0;
    return error ?: create_governor(request);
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

    own.member->wants_stats = request->wants_stats;
    pid_t started = start_process();
    if (started < 0)
        return started;
    own.member->reporter = started;
    if (job.governor)
        snprintf(job.path, sizeof job.path, "/proc/%d/fd/%d", started, job.governor->channel_fd);
    snprintf(description, sizeof description, "%" PRIx64 " %d %s", job.token, own.report.member,
             job.path);
    return setenv(RUN_CHANNEL, description, true) ? fail_errno(-errno, "cannot set " RUN_CHANNEL)
                                                  : 0;
}

void cancel_report(void)
{
    if (own.member)
        own.member->is_quiet = true;
}
