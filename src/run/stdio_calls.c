/*
 * Streams. The C library's own reads pass no hook, so they are worked out from what a call returns
 * and from the stream's buffer, whose pointers are part of the ABI since getc_unlocked is a macro.
 */
#include <fcntl.h>
#include <stdio.h>
#include <stdio_ext.h>
#include <string.h>

#include "run/descriptors.h"
#include "run/hook.h"

/* Not under the stream's lock, so in a race this is only a guess. */
static size_t buffered(const FILE *stream)
{
    return excess((uintptr_t)stream->_IO_read_end, (uintptr_t)stream->_IO_read_ptr);
}

static void took(const FILE *stream, size_t buffered_before, size_t len)
{
    if (len <= buffered_before)
        return;
    descriptor_share(stream->_fileno);
    descriptor_read(stream->_fileno, AT_POSITION,
                    (ssize_t)(len - buffered_before + buffered(stream)));
}

/* Makes a call that reads from stream. len is how many bytes its result stands for. */
#define WATCHED(call, len)                                                                         \
    ({                                                                                             \
        size_t before = buffered(stream);                                                          \
        __auto_type result = (call);                                                               \
        took(stream, before, len);                                                                 \
        result;                                                                                    \
    })
#define ITEMS(call) WATCHED(call, result *size)
#define LINE(call) WATCHED(call, result ? strlen(result) : 0)
#define COUNTED(call) WATCHED(call, result > 0 ? (size_t)result : 0)
#define CHARACTER(call) WATCHED(call, result != EOF)

HOOK(size_t, fread, void *buffer, size_t size, size_t count, FILE *stream)
{
    return size && count ? ITEMS(NEXT(fread)(buffer, size, count, stream)) : 0;
}

HOOK(size_t, fread_unlocked, void *buffer, size_t size, size_t count, FILE *stream)
{
    return size && count ? ITEMS(NEXT(fread_unlocked)(buffer, size, count, stream)) : 0;
}

HOOK(size_t, __fread_chk, void *buffer, size_t room, size_t size, size_t count, FILE *stream)
{
    return size && count ? ITEMS(NEXT(__fread_chk)(buffer, room, size, count, stream)) : 0;
}

HOOK(size_t, __fread_unlocked_chk, void *buffer, size_t room, size_t size, size_t count,
     FILE *stream)
{
    return size && count ? ITEMS(NEXT(__fread_unlocked_chk)(buffer, room, size, count, stream)) : 0;
}

HOOK(char *, fgets, char *line, int size, FILE *stream)
{
    return LINE(NEXT(fgets)(line, size, stream));
}

HOOK(char *, fgets_unlocked, char *line, int size, FILE *stream)
{
    return LINE(NEXT(fgets_unlocked)(line, size, stream));
}

HOOK(char *, __fgets_chk, char *line, size_t room, int size, FILE *stream)
{
    return LINE(NEXT(__fgets_chk)(line, room, size, stream));
}

HOOK(char *, __fgets_unlocked_chk, char *line, size_t room, int size, FILE *stream)
{
    return LINE(NEXT(__fgets_unlocked_chk)(line, room, size, stream));
}

HOOK(ssize_t, getline, char **line, size_t *room, FILE *stream)
{
    return COUNTED(NEXT(getline)(line, room, stream));
}

HOOK(ssize_t, getdelim, char **line, size_t *room, int delimiter, FILE *stream)
{
    return COUNTED(NEXT(getdelim)(line, room, delimiter, stream));
}
HOOK_ALIAS(__getdelim, getdelim);

HOOK(int, getc, FILE *stream)
{
    return CHARACTER(NEXT(getc)(stream));
}
HOOK_ALIAS(fgetc, getc);
HOOK_ALIAS(_IO_getc, getc);

/* What getc_unlocked calls when the buffer is empty. */
HOOK(int, __uflow, FILE *stream)
{
    return CHARACTER(NEXT(__uflow)(stream));
}

HOOK(FILE *, fopen, const char *name, const char *mode)
{
    FILE *stream = NEXT(fopen)(name, mode);

    if (stream) {
        int access = *mode == 'r' ? O_RDONLY : O_WRONLY;
        descriptor_opened(stream->_fileno, AT_FDCWD, name, strchr(mode, '+') ? O_RDWR : access);
        descriptor_share(stream->_fileno);
    }
    return stream;
}
HOOK_ALIAS(fopen64, fopen);

/* A stream that only fscanf or its like has read is taken to be read up to its position. */
static void end_stream(FILE *stream)
{
    int fd = stream->_fileno;

    if (stream->_IO_buf_base && __freading(stream) && !descriptor_was_read(fd) &&
        descriptor_key(fd))
        descriptor_read(fd, 0, KERNEL(lseek, fd, 0, SEEK_CUR));
    descriptors_close((unsigned)fd, (unsigned)fd);
}

HOOK(FILE *, freopen, const char *name, const char *mode, FILE *stream)
{
    end_stream(stream);
    return NEXT(freopen)(name, mode, stream);
}
HOOK_ALIAS(freopen64, freopen);

HOOK(int, fclose, FILE *stream)
{
    end_stream(stream);
    return NEXT(fclose)(stream);
}
