/* Talking to the kernel: the session, the threads that serve it, and on whose behalf they act. */
#pragma once

#include "mount/fuse/request.h"
#include "mount/mount.h"

#define MAX_WRITE_BYTES MIB
#define REQUEST_BYTES (MAX_WRITE_BYTES + 4 * KIB)

/* ---- session.c ---- */

/* fuse_options are libfuse's. */
int session_mount(struct mount *mount, const char *fuse_options);
void session_unmount(struct mount *mount);

/* Reads the next request into room for REQUEST_BYTES. Gives an error once the mount has ended. */
int session_receive(const struct mount *mount, void *buffer, struct request *request);

/* Has libfuse call the handler. */
void session_serve(struct mount *mount, const struct request *request);

/* Answers a request behind libfuse's back. */
int session_reply(const struct mount *mount, uint64_t unique, int error, const void *bytes,
                  size_t len);

/* The same for this thread's own request, with the bytes that it asks for. */
void session_reply_pieces(void *mount, const struct iovec *pieces, int count);

/* Has this thread's next reply, which is to an open, pass the file through; 0 for none. */
void session_pass_through(int backing_id);

/* ---- workers.c ---- */

/* When the session ends, the process gets SIGUSR1. */
int workers_start(struct mount *mount);

void workers_note_reply(const struct iovec *iov, int count); /* this thread answers its request */
uint32_t workers_replied_bytes(void);                        /* without the header */

bool workers_have_ended(void);
bool workers_are_serving(void); /* neither ended nor halted */

/* Starts the thread that could not be started before. Returns whether it is still lacking. */
bool workers_replenish(struct mount *mount);

/* Waits a moment for the requests that the kernel has queued to be served. */
void workers_drain(struct mount *mount);

/* Lets the requests in progress finish, and serves no more. */
void workers_halt(void);

/* ---- retry.c ---- */

void serve_with_retries(struct mount *mount, const struct request *request);
const struct request *request_in_service(void); /* by this thread */

/* Answers with a negative errno, or else with success. The request may be tried again instead. */
void reply_status(fuse_req_t request, long result);

/* ---- credentials.c ---- */

/* Called before any thread starts. */
int prepare_to_act_for_others(void);

/* A new thread would inherit the ids of the caller that this one is acting for. */
int start_thread_as_self(pthread_t *thread, const char *name, void *(*run)(void *), void *argument);
int start_detached_thread(const char *name, void *(*run)(void *), void *argument);

/* What this thread creates between these two gets the caller's owner, group and umask. */
void become_caller(fuse_req_t request);
void become_self(const struct mount *mount);

/* Between these the thread has all the caller's ids, for a server that does not trust root. */
void impersonate_caller(fuse_req_t request);
void end_impersonation(const struct mount *mount);

/* Whose quota pays for the caller's writes. */
uid_t paying_user(fuse_req_t request);

bool caller_is_in_group(fuse_req_t request, gid_t group);

/* Takes setuid and setgid off a file that the caller is changing, as the kernel would. */
void drop_setid_bits(fuse_req_t request, struct inode *inode);

/* ---- signals.c ---- */

enum signal_state {
    SIGNAL_NONE,
    SIGNAL_CAUGHT_STOP, /* by SIGINT, SIGTERM or SIGQUIT, which it catches */
    SIGNAL_FATAL,
};

enum signal_state signal_state_of(pid_t thread);
