/* Running another program. */
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/cli.h"
#include "util/error.h"

int run_program(const char *const *words)
{
    pid_t child;
    int status;
    int error = -posix_spawnp(&child, words[0], NULL, NULL, (char *const *)words, environ);

    if (error || TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0)
        return fail_errno(error ?: -errno, "cannot run %s", words[0]);
    return WIFEXITED(status) ? WEXITSTATUS(status) : fail(-EINTR, "%s was killed", words[0]);
}
