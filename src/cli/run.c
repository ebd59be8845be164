/* vmio run. It becomes the program, whose process id, signals and exit status are therefore its
 * own. */
#include "cli/run.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <syslog.h>
#include <unistd.h>

#include "cli/cli.h"
#include "engine/engine.h"
#include "util/error.h"

#define EXIT_CANNOT_RUN 126
#define EXIT_NOT_FOUND 127

static int add_tree(struct run_request *request, const char *typed)
{
    struct job_tree *tree = &request->trees[request->tree_count];

    if (request->tree_count == MAX_TREES)
        return fail(-E2BIG, "a job can have at most %d paths in --data", MAX_TREES);
    tree->canonical = realpath(typed, NULL);
    if (!tree->canonical)
        return fail_errno(-errno, "--data %s", typed);
    tree->spelling = *typed == '/' ? strdup(typed) : tree->canonical;
    if (!tree->spelling)
        return fail(-ENOMEM, "out of memory");
    for (size_t len = strlen(tree->spelling); len > 1 && tree->spelling[len - 1] == '/';)
        tree->spelling[--len] = '\0';
    if (strchr(tree->spelling, '\n') || strchr(tree->canonical, '\n'))
        return fail(-EINVAL, "--data %s: the path has a line break; name the directory above it",
                    typed);
    request->tree_count++;
    return environment_add_tree(tree);
}

static int add_options(struct run_request *request, const char *text)
{
    char *old = request->options_text;

    if (asprintf(&request->options_text, "%s%s%s", old ?: "", old ? "," : "", text) < 0)
        return fail(-ENOMEM, "out of memory");
    free(old);
    return 0;
}

static int set_name(struct run_request *request, const char *name)
{
    request->name = name + (*name == '@');
    return check_job_name(request->name);
}

static int parse_options(struct run_request *request)
{
    struct options *options = &request->options;
    uint64_t budget_bytes;

    options_parse(options, NULL, SCOPE_CACHE);
    if (request->tree_count)
        options_assign(options, OPTION_MEMORY, "auto");
    return options_amend(options, request->options_text, SCOPE_CACHE | SCOPE_JOB)
               ?: rules_load_options(options) ?: engine_check_options(options, &budget_bytes);
}

static int parse_arguments(struct run_request *request, int argc, char **argv)
{
    static const struct option flags[] = {
        {"options", required_argument, NULL, 'o'}, {"data", required_argument, NULL, 'd'},
        {"map", required_argument, NULL, 'm'},     {"name", required_argument, NULL, 'n'},
        {"stats", no_argument, NULL, 's'},         {0}};
    int error = 0;

    for (int flag; !error && (flag = next_option(argc, argv, "+o:", flags)) != -1;) {
        if (flag == 'o')
            error = add_options(request, optarg);
        else if (flag == 'd')
            error = add_tree(request, optarg);
        else if (flag == 'm')
            error = environment_add_glob(optarg);
        else if (flag == 'n')
            error = set_name(request, optarg);
        else
            request->wants_stats = true;
    }
    return error ?: parse_options(request);
}

int command_run(int argc, char **argv)
{
    static struct run_request request;

    environment_reset();
    int error = parse_arguments(&request, argc, argv);
    if (error)
        return exit_status(error);
    expect_operands(argc, argv, 1, -1);

    request.is_warned = check_preloadable(argv[optind]) != 0;
    if (request.is_warned)
        log_line(LOG_NOTICE, "%s, so vmio can govern only the programs that it starts",
                 last_error());
    if (environment_preload() || become_member(&request))
        log_line(LOG_NOTICE, "%s, so the program runs without vmio", last_error());
    execvp(argv[optind], argv + optind);

    error = fail_errno(-errno, "cannot run %s", argv[optind]);
    cancel_report();
    exit_status(error);
    return error == -ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
}
