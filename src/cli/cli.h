/* The vmio command. A subcommand gets its own name as argv[0], and returns the exit status. */
#pragma once

#include <getopt.h>

#include "control/mount_table.h"
#include "control/protocol.h"
#include "util/log.h"

#define EXIT_USAGE 2

int command_mount(int argc, char **argv);
int command_umount(int argc, char **argv);
int command_sync(int argc, char **argv);
int command_run(int argc, char **argv);
int command_stat(int argc, char **argv);
int command_ctl(int argc, char **argv);
int command_top(int argc, char **argv);
int command_rules(int argc, char **argv);
int command_resident(int argc, char **argv);
int command_on_paths(int argc, char **argv);
int command_warm(int argc, char **argv);

/* What umount(8) runs, under this name, for a mount of our type. */
#define UMOUNT_HELPER_NAME "umount.fuse.vmio"
int umount_helper(int argc, char **argv);

/* ---- main.c ---- */

/* getopt_long, with --help handled and mistakes reported; both exit. options may be NULL. */
int next_option(int argc, char **argv, const char *short_options, const struct option *options);

/* Exits unless so many operands are left. A max of -1 is no limit. */
void expect_operands(int argc, char **argv, int min, int max);

/* Prints last_error if error is not 0, and returns the exit status. */
int exit_status(int error);

/* Returns whether a message of an answer was a warning. */
bool print_if_warning(const char *const *words);

/* ---- program.c ---- */

/* Runs a program to its end. Returns its exit status, or an error. */
int run_program(const char *const *words);

/* Fails, with the reason, if the loader would ignore LD_PRELOAD for this program. */
int check_preloadable(const char *program);

/* ---- client.c ---- */

struct client {
    int socket;
    struct mount_entry mount;
    char path[2 * PATH_MAX]; /* what the user named, from the root of the source */
};

/* Both give -ENOTCONN if the daemon is dead or out of reach; client->mount is valid then. */
int client_open_mount(struct client *client, const char *mountpoint);
int client_open_path(struct client *client, const char *path);

/* For stat, top and ctl: a mount point, or "@NAME" for a job. */
int client_open_daemon(struct client *client, const char *operand);

/* If it is impatient, each answer must come within seconds. */
int client_open_job(struct client *client, const char *name, bool is_impatient);
void client_close(struct client *client);

/* Receives each "+" message of an answer; words[0] is the first after the "+". */
typedef void answer_reader(void *context, const char *const *words);

int client_ask(struct client *client, answer_reader *reader, void *context,
               const char *const *words);
#define ASK(client, reader, context, ...)                                                          \
    client_ask(client, reader, context, (const char *const[]){__VA_ARGS__, NULL})

/* The two halves of client_ask, for a caller that does something else meanwhile. */
int client_read_answer(struct client *client, answer_reader *reader, void *context);

/* Prints the files whose data cannot be written, or is still waiting too, to standard error. */
void client_report_failures(struct client *client, bool with_waiting);

/* ---- umount.c ---- */

/* Has everything written, and prints what could not be. With force, a failure is accepted. */
int write_before_unmount(struct client *client, bool force);

/* After the unmount, waits for the rest of the data and for the daemon's exit. */
int await_daemon(struct client *client, bool force);
