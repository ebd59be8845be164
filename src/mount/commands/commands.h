/* What the daemon does for the command. protocol.h has the framing. */
#pragma once

#include "control/server.h"
#include "mount/fuse/fuse.h"

#define MAX_SETTINGS_AT_ONCE (MESSAGE_MAX_WORDS / 2)

struct rules;

typedef void warning_sink(void *context, const char *text);

/* ---- server.c ---- */

int commands_start(struct mount *mount);

/* ---- dispatch.c ---- */

int dispatch_command(struct connection *connection);

warning_sink send_warning; /* its context is a connection */

/* ---- settings.c ---- */

/* Loads the rules. options are as the user gave them. */
int settings_start(struct mount *mount, const struct options *options);

/* Puts all of them in force, or none. Setting config loads that file's options and rules. */
int settings_change(struct mount *mount, const struct setting *settings, size_t count,
                    warning_sink *warn, void *context);

/* Loads the configuration file again, in the background, and logs the outcome. */
void settings_reload(struct mount *mount);

/* Gives a reference, or NULL. */
struct rules *settings_get_rules(void);

warning_sink log_warning;

/* ---- explain.c ---- */

int explain_sections(struct connection *connection);
int explain_path(struct connection *connection);

/* Warns of paths that match nothing, as far as a short walk can tell. rules may be NULL. */
void glance_at_rules(struct mount *mount, const struct rules *rules, warning_sink *warn,
                     void *context);

/* ---- estimate.c ---- */

int estimate_start(struct mount *mount);
void estimate_note_read(struct mount *mount, const struct request *request, uint64_t id,
                        uint64_t bytes, uint64_t now_ns);
void estimate_review(struct mount *mount); /* the budget may have changed */
void estimate_set_counters(struct mount *mount);
int estimate_send_curve(struct connection *connection);

/* ---- per_file.c ---- */

/* resident, pin, unpin and evict. */
int act_per_file(struct connection *connection);

int refresh_path(struct connection *connection);

/* ---- warm_files.c ---- */

int warm_path(struct connection *connection);
int warm_list(struct connection *connection);

/* ---- activity.c ---- */

void activity_start(void);

/* Serves one of the kernel's requests, and takes note of it. */
void activity_serve(struct mount *mount, const struct request *request);

int activity_send(struct connection *connection);
int activity_send_wakeups(struct connection *connection);
