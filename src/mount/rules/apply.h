/* Keeps the rules in force as files are opened, made and renamed, and as the rules change. */
#pragma once

#include "mount/mount.h"
#include "rules/rules.h"

/* Loads, or reloads, the rules; "" means none. On failure the old ones stay. */
int load_rules(struct mount *mount, const char *path);

/* Its two halves. The second takes the rules over, which may be NULL. */
int read_rules(struct mount *mount, const char *path, struct rules **rules);
void install_rules(struct mount *mount, struct rules *rules);

/* Starts the thread that applies rules to files that nobody opens. */
int apply_rules_start(struct mount *mount, const char *state_path);

struct path_settings settings_for_node(struct mount *mount, const struct node *node);

void apply_rules_to_open_file(struct mount *mount, struct open_file *file);

/* A name has appeared. If it was renamed, old_directory and old_name say from where. */
void apply_rules_to_name(struct mount *mount, const struct node *directory, const char *name,
                         const struct node *old_directory, const char *old_name);
