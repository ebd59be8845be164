/* Keeps the rules in force as files are opened, made and renamed, and as the rules change. */
#pragma once

#include "mount/mount.h"
#include "rules/rules.h"

/* Loads, or reloads, the rules; "" means none. On failure the old ones stay. */
int steer_load(struct mount *mount, const char *path);

/* Its two halves. The second takes the rules over, which may be NULL. */
int steer_read(struct mount *mount, const char *path, struct rules **rules);
void steer_install(struct mount *mount, struct rules *rules);

/* Starts the thread that applies rules to files that nobody opens. */
int steer_start(struct mount *mount, const char *state_path);

struct verdict steer_verdict(struct mount *mount, const struct node *node);

void steer_open(struct mount *mount, struct open_file *file);

/* A name has appeared. If it was renamed, old_directory and old_name say from where. */
void steer_name(struct mount *mount, const struct node *directory, const char *name,
                const struct node *old_directory, const char *old_name);
