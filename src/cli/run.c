/*
 * vmio run. It becomes the program, whose process id, signals and exit status are therefore its
 * own. A small process on the side prints the report, since the program may close its output.
 */
#include "run/run.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/pidfd.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <syslog.h>
#include <unistd.h>

#include "cli/cli.h"
#include "engine/engine.h"
#include "io/userfault.h"
#include "util/error.h"
#include "util/units.h"

#define PRELOAD_NAME "libvmio-run.so"
#define EXIT_CANNOT_RUN 126
#define EXIT_NOT_FOUND 127

/* ---- The reporter ---- */

static void print_report(const struct run_report *report, bool wants_stats)
{
    if (report->served == 0 && report->has_refusal)
        log_line(LOG_NOTICE, "no mapping was served: %.*s", (int)sizeof report->refusal,
                 report->refusal);
    else if (report->served == 0)
        log_line(LOG_NOTICE,
                 "no mapping matched, so the program ran as it would have without vmio");
    else if (wants_stats)
        log_line(LOG_INFO,
                 "served %" PRIu64 " mappings (%" PRIu64
                 " handed back): hits %s, misses %s, read %s (%" PRIu64 " bytes), peak memory %s",
                 report->served, report->handed_back, ROUGH_SIZE(report->hit_bytes),
                 ROUGH_SIZE(report->miss_bytes), ROUGH_SIZE(report->read_bytes), report->read_bytes,
                 ROUGH_SIZE(report->peak_bytes));
}

__attribute__((noreturn)) static void be_reporter(struct run_report *report, int report_fd,
                                                  int program_fd, bool wants_stats)
{
    sigset_t signals;

    /* Those that were inherited may be pipes, whose readers wait for the program to close them. */
    for (int fd = 0; fd < program_fd; fd++)
        if (fd != report_fd && fd != STDERR_FILENO)
            close(fd);
    close_range((unsigned)max_u64((uint64_t)program_fd, STDERR_FILENO) + 1, ~0U, 0);
    sigemptyset(&signals);
    sigaddset(&signals, RUN_REPORT_NOW);
    struct pollfd ends[] = {{program_fd, POLLIN}, {signalfd(-1, &signals, 0), POLLIN}};
    if (chdir("/") == 0 && poll(ends, COUNT_OF(ends), -1) > 0 && report->reporter)
        print_report(report, wants_stats);
    sem_post(&report->printed);
    _exit(EXIT_SUCCESS);
}

/* A grandchild in its own session: the program finds no child, and no signal reaches it. */
static void fork_reporter(struct run_report *report, int report_fd, int program_fd,
                          bool wants_stats)
{
    sigset_t all;

    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    setsid();
    pid_t reporter = fork();
    if (reporter == 0)
        be_reporter(report, report_fd, program_fd, wants_stats);
    report->reporter = reporter > 0 ? reporter : 0;
    _exit(EXIT_SUCCESS);
}

/* Returns the report, or NULL; the program runs either way. */
static struct run_report *start_reporter(bool wants_stats)
{
    char path[64];
    int report_fd = memfd_create("vmio-run", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    int program_fd = pidfd_open(getpid(), 0);
    struct run_report *report = MAP_FAILED;

    if (program_fd >= 0 && ftruncate(report_fd, sizeof *report) == 0 &&
        fcntl(report_fd, F_ADD_SEALS, F_SEAL_SHRINK) == 0)
        report = mmap(NULL, sizeof *report, PROT_READ | PROT_WRITE, MAP_SHARED, report_fd, 0);
    pid_t child = report == MAP_FAILED || sem_init(&report->printed, true, 0) ? -1 : fork();
    if (child == 0)
        fork_reporter(report, report_fd, program_fd, wants_stats);
    if (child > 0)
        TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
    if (child < 0 || !report->reporter)
        return NULL;
    report->program = getpid();
    snprintf(path, sizeof path, "/proc/%d/fd/%d", report->reporter, report_fd);
    setenv(RUN_REPORT, path, true);
    return report;
}

/* ---- The environment ---- */

static int append_to(const char *variable, const char *separator, const char *text)
{
    const char *old = getenv(variable);
    char *joined;

    if (asprintf(&joined, "%s%s%s", old ?: "", old && *old ? separator : "", text) < 0)
        return fail(-ENOMEM, "out of memory");
    int error = setenv(variable, joined, true) ? fail_errno(-errno, "cannot set %s", variable) : 0;
    free(joined);
    return error;
}

/* The library sees canonical paths. */
static int add_glob(const char *glob)
{
    char path[2 * PATH_MAX];
    char directory[PATH_MAX];

    if (!*glob || strchr(glob, '\n') || strlen(glob) >= PATH_MAX)
        return fail(-EINVAL, "bad pattern \"%.100s\" for --map", glob);
    int error = realpath(glob, path) ? append_to(RUN_GLOBS, "\n", path) : 0;
    bool is_relative =
        strchr(glob, '/') && *glob != '/' && *glob != '*' && getcwd(directory, sizeof directory);
    snprintf(path, sizeof path, "%s%s%s", is_relative ? directory : "", is_relative ? "/" : "",
             strncmp(glob, "./", 2) == 0 ? glob + 2 : glob);
    return error ?: append_to(RUN_GLOBS, "\n", path);
}

/*
 * A descendant that is linked with musl would die of our library. So the path takes a detour by
 * $LIB, which glibc's loader expands. musl's does not, finds no such file, and goes on in silence.
 */
static int preload_for_glibc(const char *library)
{
    char detour[2 * PATH_MAX];

    snprintf(detour, sizeof detour, "/$LIB/../../../..%s", library);
    /* This loads nothing, and leaves an error only where the detour leads nowhere. */
    bool is_found = dlopen(detour, RTLD_LAZY | RTLD_NOLOAD) || !dlerror();
    return append_to("LD_PRELOAD", ":", is_found ? detour : library);
}

/* Beside the command in a build directory, and otherwise where it is installed. */
static int preload(void)
{
    char path[PATH_MAX + sizeof PRELOAD_NAME];
    char *slash = realpath("/proc/self/exe", path) ? strrchr(path, '/') : NULL;

    if (slash)
        memcpy(slash + 1, PRELOAD_NAME, sizeof PRELOAD_NAME);
    const char *library =
        slash && access(path, R_OK) == 0 ? path : VMIO_PRELOAD_DIRECTORY "/" PRELOAD_NAME;
    if (access(library, R_OK))
        return fail_errno(-errno, "cannot read %s", library);
    if (strpbrk(library, " :"))
        return fail(-EINVAL, "LD_PRELOAD cannot take the path %s", library);
    return append_to("ASAN_OPTIONS", ":", RUN_ASAN_OPTIONS) ?: preload_for_glibc(library);
}

static int check_userfaultfd(void)
{
    bool covers_system_calls;
    int fd = userfault_open(&covers_system_calls);

    return fd < 0 ? fail_errno(fd, "userfaultfd is forbidden here") : close(fd);
}

static int check_options(void)
{
    struct options options;
    uint64_t budget_bytes;

    return options_parse(&options, getenv(RUN_OPTIONS), SCOPE_CACHE)
               ?: engine_check_options(&options, &budget_bytes);
}

int command_run(int argc, char **argv)
{
    static const struct option options[] = {{"options", required_argument, NULL, 'o'},
                                            {"map", required_argument, NULL, 'm'},
                                            {"stats", no_argument, NULL, 's'},
                                            {0}};
    struct run_report *report = NULL;
    bool wants_stats = false;
    int error = 0;

    setenv(RUN_OPTIONS, "", true);
    unsetenv(RUN_GLOBS);
    for (int option; !error && (option = next_option(argc, argv, "+o:", options)) != -1;) {
        wants_stats |= option == 's';
        if (option == 'o')
            error = append_to(RUN_OPTIONS, ",", optarg);
        else if (option == 'm')
            error = add_glob(optarg);
    }
    if (error || (error = check_options()))
        return exit_status(error);
    expect_operands(argc, argv, 1, -1);

    if (check_preloadable(argv[optind]) || check_userfaultfd() || preload())
        log_line(LOG_NOTICE, "%s, so the program runs without vmio", last_error());
    else if (getpid() != 1) /* process 1 would adopt the reporter, and might wait for it */
        report = start_reporter(wants_stats);
    execvp(argv[optind], argv + optind);

    error = fail_errno(-errno, "cannot run %s", argv[optind]);
    if (report)
        report->reporter = 0;
    exit_status(error);
    return error == -ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
}
