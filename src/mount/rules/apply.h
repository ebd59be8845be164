/* Keeps the rules in force as files are opened, made and renamed, and as the rules change. */
#pragma once

#include "mount/open_file/open_file.h"
#include "rules/rules.h"

/* ---- apply.c ---- */

/* A path of "" means none. The second takes the rules over, which may be NULL. */
int read_rules(struct mount *mount, const char *path, struct rules **rules);
void install_rules(struct mount *mount, struct rules *rules);

/* Starts the thread that applies rules to files that nobody opens. */
int apply_rules_start(struct mount *mount, const char *state_path);

struct path_settings settings_for_node(const struct node *node);

void apply_rules_to_open_file(struct mount *mount, struct open_file *file);

/* A name has appeared. If it was renamed, old_directory and old_name say from where. */
void apply_rules_to_name(struct mount *mount, const struct node *directory, const char *name,
                         const struct node *old_directory, const char *old_name);

/* Has warm_by_rules run once more. */
void apply_warming_again(struct mount *mount);

/* Whether these have not been replaced. */
bool rules_are_in_force(const struct rules *rules);

/* The flags that are for the engine's pages: a fastmap file is pinned and nosync by itself. */
unsigned flags_for_pages(unsigned flags);

/* Counts and logs the last error. */
void rules_complain(struct mount *mount, const char *path);

/* ---- conflicts.c ---- */

/* Logs the options and rules that defeat each other. */
void warn_of_conflicts(struct mount *mount, const struct rules *rules);

/* ---- ends.c ---- */

struct end_pages {
    struct page_range head, tail; /* they do not overlap, and either may be empty */
};

bool has_ends(struct file_ends ends);

/* Without ends, the head is all of the file. */
struct end_pages end_pages_of(struct file_ends ends, uint64_t size);

/* ---- new_files.c ---- */

void new_files_add(struct mount *mount, struct node *node, bool is_kept);

/* Has those enter that are ready. Returns whether another call has work. */
bool new_files_try(struct mount *mount);

/* ---- walk.c ---- */

#define WALK_SKIP 1 /* from visit: not into this directory */

struct walk {
    struct mount *mount;
    /* Sees directories and regular files. A negative result ends the walk. */
    int (*visit)(struct walk *walk, struct node *node);
    bool loads_links; /* the targets of the symbolic links that it passes */
    bool has_left_out;
    char path[PATH_MAX]; /* of the node that is visited */
};

/* Takes a path as a command gives it. */
int walk_set_path(struct walk *walk, const char *path);

/* Starts at walk->path. It visits all whose path fits there, and then fails if any did not. */
int walk_tree(struct walk *walk);

/* Opens a file for a moment, and gives act's result. A file that has gone gives 0. */
int with_file(struct mount *mount, struct node *node,
              int (*act)(struct vmio_file *handle, void *context), void *context);

/* ---- warm.c ---- */

struct warming {
    struct mount *mount;
    bool is_gentle; /* it takes only free memory, and gives way to the mount's users */
    int (*progress)(void *context, uint64_t bytes); /* may be NULL; an error ends it */
    void *context;
    _Atomic uint64_t pages; /* so far, by all the threads that share this */
};

/* Gives -ENOBUFS when there is no more room. */
int warm_range(struct warming *warming, struct vmio_file *handle, struct page_range range);

/* Gently warms the files whose rule says so, unless the rules are replaced meanwhile. */
void warm_by_rules(struct mount *mount, const struct rules *rules);

/* ends is a struct file_ends. */
int keep_in_tier(struct vmio_file *handle, void *ends);
