#include "control/protocol.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "io/system.h"
#include "util/error.h"

const char *decimal(uint64_t number, char text[24])
{
    snprintf(text, 24, "%" PRIu64, number);
    return text;
}

int message_send(int socket, const char *const *words)
{
    struct iovec iov[MESSAGE_MAX_WORDS];
    struct msghdr header = {.msg_iov = iov};
    size_t len = 0;

    for (; *words && header.msg_iovlen < MESSAGE_MAX_WORDS; words++) {
        iov[header.msg_iovlen++] = (struct iovec){(void *)*words, strlen(*words) + 1};
        len += strlen(*words) + 1;
    }
    if (*words || len > MESSAGE_MAX_BYTES)
        return -E2BIG;
    return TEMP_FAILURE_RETRY(sendmsg(socket, &header, MSG_NOSIGNAL)) < 0 ? -errno : 0;
}

int message_split(struct message *message, size_t len)
{
    memset(message->words, 0, sizeof message->words);
    message->count = 0;
    if (len == 0 || len > sizeof message->bytes || message->bytes[len - 1] != '\0')
        return -EBADMSG;
    for (const char *word = message->bytes; word < message->bytes + len; word += strlen(word) + 1) {
        if (message->count == MESSAGE_MAX_WORDS)
            return -EBADMSG;
        message->words[message->count++] = word;
    }
    return 0;
}

int message_receive(int socket, struct message *message)
{
    long len = errno_result(
        TEMP_FAILURE_RETRY(recv(socket, message->bytes, sizeof message->bytes, MSG_TRUNC)));

    if (len <= 0)
        return len ? (int)len : -ECONNRESET;
    return message_split(message, (size_t)len);
}

socklen_t abstract_address(struct sockaddr_un *address, const char *name)
{
    size_t len = strnlen(name, sizeof address->sun_path - 1);

    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    memcpy(address->sun_path + 1, name, len);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + len);
}

int check_job_name(const char *name)
{
    if (!*name || strlen(name) > JOB_NAME_MAX_BYTES || strpbrk(name, "/\n"))
        return fail(-EINVAL,
                    "bad name \"%.100s\": a job's has 1 to %d bytes, and no slash or line break",
                    name, JOB_NAME_MAX_BYTES);
    return 0;
}

void job_socket_name(uid_t user, const char *name, char socket_name[JOB_SOCKET_BYTES])
{
    snprintf(socket_name, JOB_SOCKET_BYTES, "vmio/job/%u/%s", user, name);
}

bool peer_is_trusted(int socket, uid_t user)
{
    struct ucred peer;
    socklen_t len = sizeof peer;

    return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &len) == 0 &&
           (peer.uid == 0 || peer.uid == user);
}
