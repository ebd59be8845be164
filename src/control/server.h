/* A daemon's end of the control socket. Each connection has a thread, so that a sync stalls no
 * other. */
#pragma once

#include "control/protocol.h"
#include "policy/curve.h"

#define PAIRS (-1) /* as a count of arguments */

struct connection {
    union { /* the server's daemon */
        void *daemon;
        struct mount *mount;
        struct governor *governor;
    };
    const struct server *server;
    int socket;
    uid_t user;
    bool is_guest; /* set by admit: it may make only public requests, and is rationed */
    struct message request;
};

/* Constant once it is started. */
struct server {
    void *daemon;
    int listener;
    int (*start_thread)(const char *name, void *(*run)(void *), void *argument);
    /* Refuses a peer, with the reason in last_error. */
    int (*admit)(struct connection *connection);
    /* Sends the "+" messages, and returns the errno for the last one, with its words in last_error.
     */
    int (*dispatch)(struct connection *connection);
};

/* Returns a socket that listens under an abstract name. */
int server_listen(const char *name);
int server_start(struct server *server);

struct request_handler {
    const char *name;
    int arguments;
    int (*perform)(struct connection *connection);
    bool is_public;
};

/* Finds the request's handler, and calls it. */
int server_dispatch(struct connection *connection, const struct request_handler *handlers,
                    size_t count);

/* The answer to "curve". Sends: a budget, its hits, all repeated reads, and "now", "all" or "". */
int server_send_curve(const struct connection *connection, const struct curve_report *report);
