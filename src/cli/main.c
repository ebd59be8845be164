/* Finds the subcommand, and holds the help. */
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <syslog.h>

#include "cli/cli.h"
#include "options/table.h"
#include "util/error.h"

#define MAX_LONG_OPTIONS 8

struct command {
    const char *name, *operands;
    int (*run)(int argc, char **argv);
    const char *summary, *example;
};

/* clang-format off */
static const struct command commands[] = {
    {"mount", "SOURCE MOUNTPOINT [-o OPTION,...] [-f]", command_mount,
     "Show SOURCE at MOUNTPOINT, through the cache. -f stays in the foreground.",
     "vmio mount /srv/data /mnt/data -o memory=4G"},
    {"umount", "MOUNTPOINT [--force]", command_umount,
     "Write everything, and unmount. --force gives up what cannot be written.",
     "vmio umount /mnt/data"},
    {"sync", "MOUNTPOINT", command_sync,
     "Put everything on stable storage; sync(1) does not reach a FUSE mount.",
     "vmio sync /mnt/data"},
    {"run", "[--data PATH]... [--map GLOB]... [--name NAME] [-o OPTION,...] [--stats] -- PROGRAM [ARG...]",
     command_run,
     "Run a job, and decide what the kernel's cache keeps of the files at or below PATH, and of the\n"
     "mapped files that match GLOB. With neither, it takes mappings of 64M or more that are not\n"
     "code. Jobs with the same NAME share a budget, and stat, top and ctl reach them as @NAME.\n"
     "--stats reports at the end.",
     "vmio run --data /data/set --stats -- python3 train.py"},
    {"stat", "MOUNTPOINT [--json | --openmetrics | --prometheus | --curve | --wakeups[=IDLE]] [INTERVAL]",
     command_stat,
     "Say whether vmio helps, and show the counters, once or at every interval. --curve shows what\n"
     "more memory would buy. --wakeups lists the calls that reached the source after it had been\n"
     "idle for IDLE, by default a minute. --openmetrics names the counters as Prometheus wants;\n"
     "--prometheus has the older names. In place of MOUNTPOINT, @NAME is a job of vmio run.",
     "vmio stat /mnt/data 1"},
    {"ctl", "MOUNTPOINT [NAME[=VALUE]...]", command_ctl,
     "Show or change options, and show counters.",
     "vmio ctl /mnt/data memory=8G dirty.age"},
    {"top", "MOUNTPOINT", command_top,
     "Watch the budget, the rates, the busiest files, and who has reached the source.",
     "vmio top /mnt/data"},
    {"rules", "MOUNTPOINT [PATH...]", command_rules,
     "Count the files that each section of the rules matches, and warn of paths that match nothing.\n"
     "With PATH, show which settings it gets, and from which line.",
     "vmio rules /mnt/data movies/a.nfo"},
    {"resident", "PATH...", command_resident,
     "Draw a map of what is cached, dirty and pinned, of files or trees.",
     "vmio resident /mnt/data/model.gguf"},
    {"warm", "[--list FILE] [PATH...]", command_warm,
     "Load files or trees, as far as the budget goes. --list takes paths from FILE, one on each\n"
     "line, or from standard input for \"-\".",
     "vmio warm /mnt/data/index"},
    {"evict", "PATH...", command_on_paths,
     "Write files or trees back and drop them, but for what is pinned or nosync.",
     "vmio evict /mnt/data/old"},
    {"pin", "PATH...", command_on_paths,
     "Load files or trees, and keep them until they are unpinned or deleted.",
     "vmio pin /mnt/data/index"},
    {"unpin", "PATH...", command_on_paths,
     "Let files or trees be evicted again.",
     "vmio unpin /mnt/data/index"},
    {"refresh", "PATH...", command_on_paths,
     "Ask the source again about files or trees, and drop what has changed.",
     "vmio refresh /mnt/data/new"},
    {"discard", "PATH...", command_on_paths,
     "Give up the unwritten data of files, and their errors.",
     "vmio discard /mnt/data/failed.log"},
};
/* clang-format on */

static const struct command *current;

static void print_names(bool options)
{
    printf("\n%s:\n", options ? "Options" : "Counters");
    for (const struct name *name = names; name < names + NAME_COUNT; name++) {
        if (options != (name->scope != 0))
            continue;
        printf("  %-24s %s", name->text, name->help);
        for (const char *const *choice = name->choices; *choice; choice++)
            printf("%s%s", choice == name->choices ? ": " : ", ", *choice);
        if (options && *name->default_text)
            printf(" (default %s)", name->default_text);
        if (name->fixed)
            printf(" [fixed while mounted]");
        printf("\n");
    }
}

/* From the parser's own tables. The completion and scripts/compatibility read this line. */
static void print_flags(const char *letters, const struct option *options)
{
    printf("Flags:");
    for (const struct option *option = options; option->name; option++) {
        printf("%s", option == options ? " " : ", ");
        if (strchr(letters, option->val))
            printf("-%c ", option->val);
        printf("--%s", option->name);
    }
    printf("\n");
}

static void print_command_help(const struct command *command, const char *letters,
                               const struct option *options)
{
    printf("usage: vmio %s %s\n\n%s\n\n", command->name, command->operands, command->summary);
    print_flags(letters, options);
    printf("\nExample:\n  %s\n", command->example);
    if (command->run == command_mount || command->run == command_ctl)
        print_names(true);
    if (command->run == command_stat || command->run == command_ctl)
        print_names(false);
}

static void print_overview(FILE *out)
{
    fprintf(out, "vmio is a page cache that you control.\n\n");
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        fprintf(out, "  vmio %s %s\n", commands[i].name, commands[i].operands);
    fprintf(out, "  vmio --help | --version\n\n\"vmio COMMAND --help\" says more.\n");
}

__attribute__((noreturn)) static void refuse_usage(void)
{
    fprintf(stderr, "usage: vmio %s %s\n", current->name, current->operands);
    exit(EXIT_USAGE);
}

int next_option(int argc, char **argv, const char *short_options, const struct option *options)
{
    struct option all[MAX_LONG_OPTIONS + 2] = {{"help", no_argument, NULL, 'h'}};
    char letters[32];

    for (int i = 0; options && options[i].name && i < MAX_LONG_OPTIONS; i++)
        all[i + 1] = options[i];
    snprintf(letters, sizeof letters, "%sh", short_options);
    int option = getopt_long(argc, argv, letters, all, NULL);
    if (option == '?')
        refuse_usage();
    if (option == 'h') {
        print_command_help(current, letters, all);
        exit(EXIT_SUCCESS);
    }
    return option;
}

void expect_operands(int argc, char **argv, int min, int max)
{
    if (max >= 0 && argc - optind > max)
        log_line(LOG_ERR, "unexpected \"%s\"", argv[optind + max]);
    if (argc - optind < min || (max >= 0 && argc - optind > max))
        refuse_usage();
}

int exit_status(int error)
{
    if (error)
        log_line(LOG_ERR, "%s", last_error());
    return error ? EXIT_FAILURE : EXIT_SUCCESS;
}

bool print_if_warning(const char *const *words)
{
    bool is_warning = words[0] && words[1] && strcmp(words[0], "warning") == 0;

    if (is_warning)
        log_line(LOG_WARNING, "%s", words[1]);
    return is_warning;
}

static const struct command *find_command(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (strcmp(name, commands[i].name) == 0)
            return &commands[i];
    return NULL;
}

static int run(int argc, char **argv)
{
    const char *first = argc > 1 ? argv[1] : "";

    if (strcmp(program_invocation_short_name, UMOUNT_HELPER_NAME) == 0)
        return umount_helper(argc, argv);
    if ((current = find_command(first)))
        return current->run(argc - 1, argv + 1);
    /* mount(8) runs the helper of type fuse.vmio as "vmio SOURCE MOUNTPOINT -o OPTIONS". */
    if (argc > 2 && first[0] == '/') {
        current = find_command("mount");
        return current->run(argc, argv);
    }
    if (strcmp(first, "--version") == 0 || strcmp(first, "-V") == 0) {
        printf("vmio %s\n", VMIO_VERSION);
        return EXIT_SUCCESS;
    }
    if (strcmp(first, "--help") == 0 || strcmp(first, "-h") == 0 || strcmp(first, "help") == 0) {
        if (argc > 2 && (current = find_command(argv[2])))
            return current->run(2, (char *[]){argv[2], "--help", NULL});
        print_overview(stdout);
        return EXIT_SUCCESS;
    }
    if (argc > 1)
        log_line(LOG_ERR, "unknown command \"%s\"", first);
    print_overview(stderr);
    return EXIT_USAGE;
}

int main(int argc, char **argv)
{
    /* Which bytes of a name are printable. Numbers keep their point. */
    setlocale(LC_CTYPE, "");
    int status = run(argc, argv);

    return fflush(stdout) || ferror(stdout)
               ? exit_status(fail_errno(-errno, "cannot write the output"))
               : status;
}
