/* The variables by which a job's processes find the preloaded library, and it their files. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/run.h"
#include "util/error.h"

#define PRELOAD_NAME "libvmio-run.so"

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

/* This may be a job within a job. */
void environment_reset(void)
{
    unsetenv(RUN_CHANNEL);
    unsetenv(RUN_DATA);
    unsetenv(RUN_GLOBS);
}

/* The program may use the path as it was typed, or as the kernel gives it. */
int environment_add_tree(const struct job_tree *tree)
{
    int error =
        append_to(RUN_DATA, "\n", tree->canonical) ?: append_to(RUN_DATA, "\n", tree->canonical);

    if (error || strcmp(tree->spelling, tree->canonical) == 0)
        return error;
    return append_to(RUN_DATA, "\n", tree->spelling) ?: append_to(RUN_DATA, "\n", tree->canonical);
}

/* The library sees canonical paths. */
int environment_add_glob(const char *glob)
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
int environment_preload(void)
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
