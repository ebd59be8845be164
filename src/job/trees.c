/* The trees of --data, and their rules. A pattern is relative to the directory that holds a file,
 * or else to the root. */
#include <stdlib.h>
#include <string.h>

#include "job/governor.h"
#include "util/error.h"
#include "util/path.h"

static int read_rules(const char *config, const struct job_tree *tree, struct rules **rules)
{
    const char *roots[] = {tree ? tree->canonical : NULL, tree ? tree->spelling : NULL, NULL};

    *rules = NULL;
    return *config ? rules_load(config, roots, rules) : 0;
}

int governor_add_tree(struct governor *governor, const char *spelling, const char *canonical)
{
    struct stat st;

    for (unsigned i = 0; i < governor->tree_count; i++)
        if (strcmp(governor->trees[i].canonical, canonical) == 0)
            return 0;
    if (governor->tree_count == MAX_TREES)
        return fail(-E2BIG, "a job can have at most %d paths in --data", MAX_TREES);

    struct job_tree tree = {strdup(spelling), strdup(canonical)};
    int error = tree.spelling && tree.canonical
                    ? read_rules(governor->options.config, &tree, &tree.rules)
                    : fail(-ENOMEM, "out of memory");
    if (error) {
        free(tree.spelling);
        free(tree.canonical);
        return error;
    }
    tree.is_directory = stat(canonical, &st) == 0 && S_ISDIR(st.st_mode);
    governor->trees[governor->tree_count++] = tree;
    return 0;
}

struct rules *rules_at(const struct governor *governor, const char *path, const char **rest)
{
    for (const struct job_tree *tree = governor->trees;
         tree < governor->trees + governor->tree_count; tree++)
        if (tree->is_directory && (*rest = path_within(path, tree->canonical)))
            return tree->rules;
    *rest = path + 1;
    return governor->other_rules;
}

static void replace_rules(struct rules **place, struct rules *rules)
{
    rules_put(*place);
    *place = rules;
}

int governor_load_rules(struct governor *governor, const char *config)
{
    struct rules *rules[MAX_TREES + 1] = {NULL};
    unsigned count = governor->tree_count;
    int error = 0;

    for (unsigned i = 0; i <= count && !error; i++)
        error = read_rules(config, i < count ? &governor->trees[i] : NULL, &rules[i]);
    for (unsigned i = 0; i <= count; i++) {
        if (error)
            rules_put(rules[i]);
        else
            replace_rules(i < count ? &governor->trees[i].rules : &governor->other_rules, rules[i]);
    }
    if (error)
        return error;

    chunks_unpin_all(&governor->chunks);
    for (uint32_t file = 1; file <= governor->catalog.count; file++)
        if (governor->catalog.files[file].inode_key)
            apply_file_rules(governor, file);
    governor->survey.next_tree = governor->survey.next_file = 0;
    return 0;
}
