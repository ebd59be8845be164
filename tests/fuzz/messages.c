/* Control messages: a packet is taken exactly if it is well formed, and is then sent on unchanged.
 */
#include "fuzz.h"

#include <unistd.h>

#include "control/protocol.h"

static bool is_well_formed(const uint8_t *data, size_t size)
{
    size_t words = 0;

    for (size_t i = 0; i < size; i++)
        words += data[i] == '\0';
    return size <= MESSAGE_MAX_BYTES && data[size - 1] == '\0' && words <= MESSAGE_MAX_WORDS;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct message message; /* with what the last input left in it */
    static char echo[MESSAGE_MAX_BYTES + 1];
    int ends[2];

    assert(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) == 0);
    assert(send(ends[0], data, size, 0) == (ssize_t)size);
    int error = message_receive(ends[1], &message);
    assert(error == (size == 0 ? -ECONNRESET : is_well_formed(data, size) ? 0 : -EBADMSG));
    if (!error) {
        for (int i = 0; i <= MESSAGE_MAX_WORDS; i++)
            assert((message.words[i] != NULL) == (i < message.count));
        assert(message_send(ends[1], message.words) == 0);
        assert(recv(ends[0], echo, sizeof echo, 0) == (ssize_t)size);
        assert(memcmp(echo, data, size) == 0);
    }
    close(ends[0]);
    close(ends[1]);
    return 0;
}
