/*
 * Stats a whole tree, with one cache for all its walks or with the kernel's calls. It takes
 * commands as the driver does: "walk" or "get name=COUNTER".
 */
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <vmio.h>

#include "common.h"

struct walk {
    uint64_t entries;
    uint64_t checksum; /* both ways of walking must arrive at the same */
};

static void note_entry(struct walk *walk, const struct stat *st)
{
    walk->entries++;
    walk->checksum += st->st_ino + (uint64_t)st->st_mtim.tv_nsec;
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the tree */
static void walk_kernel(struct walk *walk, int parent, const char *name)
{
    DIR *dir = fdopendir((int)must(openat(parent, name, O_RDONLY | O_DIRECTORY), name));
    struct stat st;

    if (!dir)
        die("cannot list %s", name);
    for (const struct dirent *found; (found = readdir(dir));) {
        if (strcmp(found->d_name, ".") == 0 || strcmp(found->d_name, "..") == 0)
            continue;
        must(fstatat(dirfd(dir), found->d_name, &st, AT_SYMLINK_NOFOLLOW), found->d_name);
        note_entry(walk, &st);
        if (S_ISDIR(st.st_mode))
            walk_kernel(walk, dirfd(dir), found->d_name);
    }
    closedir(dir);
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the tree */
static void walk_vmio(struct walk *walk, vmio_tree *tree, const char *path)
{
    char child[PATH_MAX];
    const char *name;
    struct stat st;
    vmio_dir *dir;

    must_vmio(vmio_opendir(tree, path, &dir));
    while (must_vmio(vmio_readdir(dir, &name, &st))) {
        note_entry(walk, &st);
        if (!S_ISDIR(st.st_mode))
            continue;
        if (snprintf(child, sizeof child, "%s/%s", path, name) >= PATH_MAX)
            die("the tree is too deep");
        walk_vmio(walk, tree, child);
    }
    must_vmio(vmio_closedir(dir));
}

static void report_walk(vmio_tree *tree, const char *root)
{
    struct walk walk = {0};
    double start = now_s();

    if (tree)
        walk_vmio(&walk, tree, ".");
    else
        walk_kernel(&walk, AT_FDCWD, root);
    printf("seconds=%.9f calls=%.0f checksum=%u\n", now_s() - start, (double)walk.entries,
           (uint32_t)walk.checksum);
}

int main(int argc, char **argv)
{
    vmio_cache *cache = NULL;
    vmio_tree *tree = NULL;
    char line[128];
    char counter[64];
    uint64_t value;

    if (argc != 3)
        die("give \"kernel\" or the options of a cache, and a directory");
    setlinebuf(stdout);
    double start = now_s();
    if (strcmp(argv[1], "kernel") != 0) {
        must_vmio(vmio_create(argv[1], &cache));
        must_vmio(vmio_tree_open(cache, argv[2], NULL, &tree));
    }
    printf("seconds=%.9f\n", now_s() - start);

    while (fgets(line, sizeof line, stdin)) {
        if (sscanf(line, "get name=%63s", counter) == 1) {
            must_vmio(vmio_get(cache, counter, &value));
            printf("value=%.0f\n", (double)value);
        } else {
            report_walk(tree, argv[2]);
        }
    }
    if (cache)
        must_vmio(vmio_destroy(cache));
    return EXIT_SUCCESS;
}
