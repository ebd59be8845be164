#include "run/selection.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "run/channel.h"
#include "run/hook.h"

/* Lists of strings, which end with an empty one. */
static const char *trees = "", *globs = "";

static const char *next_string(const char *string)
{
    return string + strlen(string) + 1;
}

/* Not by malloc, which may be the program's, and not ready. */
static const char *copy_lines(const char *text)
{
    if (!text)
        return "";
    size_t len = strlen(text);
    long address =
        KERNEL(mmap, NULL, len + 2, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (address < 0)
        return NULL;
    char *copy = pointer_of(address);
    for (size_t i = 0; i < len; i++)
        if (text[i] != '\n')
            copy[i] = text[i];
    return copy;
}

bool selection_init(void)
{
    trees = copy_lines(getenv(RUN_DATA));
    globs = copy_lines(getenv(RUN_GLOBS));
    return trees && globs;
}

bool selection_has_data(void)
{
    return *trees;
}

bool selection_has_globs(void)
{
    return *globs;
}

size_t join_path(const char *directory, const char *name, char *path, size_t size)
{
    size_t len = strcmp(directory, "/") == 0 ? 0 : strlen(directory);

    if (len >= size)
        return 0;
    memcpy(path, directory, len);
    for (size_t part; *name; name += part + (name[part] == '/')) {
        part = (size_t)(strchrnul(name, '/') - name);
        if (part == 0 || (part == 1 && name[0] == '.'))
            continue;
        if ((part == 2 && name[0] == '.' && name[1] == '.') || len + 1 + part >= size)
            return 0;
        path[len] = '/';
        memcpy(path + len + 1, name, part);
        len += 1 + part;
    }
    path[len] = '\0';
    return len;
}

/* The root's name counts as empty, so that a slash follows each. */
static size_t prefix_length(const char *tree)
{
    return tree[1] ? strlen(tree) : 0;
}

size_t select_data(char *path, size_t len, size_t size)
{
    for (const char *spelling = trees; *spelling; spelling = next_string(next_string(spelling))) {
        const char *canonical = next_string(spelling);
        size_t old = prefix_length(spelling);
        if (!*canonical)
            break;
        if (old > len || (path[old] != '/' && path[old] != '\0') ||
            memcmp(path, spelling, old) != 0)
            continue;
        size_t new = prefix_length(canonical);
        if (len - old + new >= size)
            continue;
        memmove(path + new, path + old, len - old + 1);
        memcpy(path, canonical, new);
        return len - old + new;
    }
    return 0;
}

/* A pattern without a slash is matched against the file's own name. */
bool matches_glob(const char *path)
{
    for (const char *glob = globs; *glob; glob = next_string(glob))
        if (strcmp(glob, path) == 0 ||
            fnmatch(glob, strchr(glob, '/') ? path : basename(path), 0) == 0)
            return true;
    return false;
}
