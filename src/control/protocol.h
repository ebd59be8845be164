/*
 * How the command talks to a mount's daemon.
 *
 * The daemon listens on an abstract socket named "vmio/MAJOR:MINOR/RANDOM", after the mount's
 * device. Each side checks who the other is, and the random part keeps anyone from taking the name
 * first. A job's governor listens on "vmio/job/UID/NAME". A message is a packet of words that each
 * end in NUL. A request begins with a command. Its answer is any number of messages that begin with
 * "+", and then one that begins with an errno, 0 for success.
 */
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include "util/base.h"

#define MESSAGE_MAX_BYTES 16384
#define MESSAGE_MAX_WORDS 128
#define MORE_FOLLOWS "+"
#define SOCKET_PREFIX_FORMAT "vmio/%u:%u/"

struct message {
    int count;
    const char *words[MESSAGE_MAX_WORDS + 1]; /* NULL from count on */
    char bytes[MESSAGE_MAX_BYTES];
};

/* words ends with NULL. */
int message_send(int socket, const char *const *words);
#define SEND(socket, ...) message_send(socket, (const char *const[]){__VA_ARGS__, NULL})

const char *decimal(uint64_t number, char text[24]);
#define DECIMAL(number) decimal(number, (char[24]){0})

/* Gives -ECONNRESET when the other side has gone, and -EBADMSG for a malformed packet. */
int message_receive(int socket, struct message *message);

/* Finds the words in the first len bytes. */
int message_split(struct message *message, size_t len);

socklen_t abstract_address(struct sockaddr_un *address, const char *name);

#define JOB_NAME_MAX_BYTES 64
#define JOB_SOCKET_BYTES (JOB_NAME_MAX_BYTES + 32)

int check_job_name(const char *name);
void job_socket_name(uid_t user, const char *name, char socket_name[JOB_SOCKET_BYTES]);

/* Whether the other side is root or this user. */
bool peer_is_trusted(int socket, uid_t user);
