/* reader WAY FILE: reads all of a file by one kind of call, and prints the number of bytes. */
#undef _FORTIFY_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/uio.h>
#include <unistd.h>

#define STEP 50000 /* no multiple of a page */

/* What _FORTIFY_SOURCE makes of the calls. */
int __open_2(const char *name, int flags);
ssize_t __read_chk(int fd, void *bytes, size_t len, size_t room);
ssize_t __pread_chk(int fd, void *bytes, size_t len, off_t offset, size_t room);
size_t __fread_chk(void *bytes, size_t room, size_t size, size_t count, FILE *stream);

static const char *way;
static char buffer[STEP];
static int fd, sink, ends[2];
static FILE *stream;

static bool is(const char *name)
{
    return strcmp(way, name) == 0;
}

static ssize_t step_descriptor(off_t offset)
{
    struct iovec iov[] = {{buffer, 10}, {buffer + 10, STEP - 10}};

    if (is("pread"))
        return pread(fd, buffer, STEP, offset);
    if (is("fortified"))
        return offset / STEP % 2
                   ? __pread_chk(fd, buffer, STEP, offset, STEP)
                   : lseek(fd, offset, SEEK_SET) - offset + __read_chk(fd, buffer, STEP, STEP);
    if (is("readv"))
        return readv(fd, iov, 2);
    if (is("preadv"))
        return preadv(fd, iov, 2, offset);
    if (is("preadv2"))
        return preadv2(fd, iov, 2, -1, 0);
    if (is("sendfile"))
        return sendfile(sink, fd, &offset, STEP);
    if (is("copy_file_range"))
        return copy_file_range(fd, NULL, sink, &(off_t){0}, STEP, 0);
    if (is("splice"))
        return splice(ends[0], NULL, sink, &(off_t){0},
                      (size_t)splice(fd, NULL, ends[1], NULL, STEP, 0), 0);
    return read(fd, buffer, STEP);
}

static ssize_t step_stream(off_t offset)
{
    static char *line;
    static size_t room;

    if (is("fread"))
        return (ssize_t)(offset % 2 ? fread(buffer, 1, 777, stream)
                                    : __fread_chk(buffer, STEP, 1, STEP - 1, stream));
    if (is("fgets"))
        return fgets(buffer, STEP, stream) ? (ssize_t)strlen(buffer) : 0;
    if (is("getline"))
        return getline(&line, &room, stream);
    if (is("fscanf"))
        return fscanf(stream, "%99[^\n]%*c", buffer) == 1 ? (ssize_t)strlen(buffer) + 1 : 0;
    return (is("fgetc") ? fgetc(stream) : getc_unlocked(stream)) != EOF;
}

static int open_descriptor(const char *name)
{
    if (is("inherited"))
        return STDIN_FILENO;
    if (is("openat"))
        return openat(open(".", O_PATH), name, O_RDONLY);
    if (is("dup"))
        return dup(open(name, O_RDWR));
    return is("fortified") ? __open_2(name, O_RDONLY) : open(name, O_RDONLY);
}

int main(int argc, char **argv)
{
    off_t total = 0;

    way = argv[1];
    if (strstr("fread fgets getline fscanf fgetc getc_unlocked", way) && !is("read"))
        stream = fopen(argv[2], "r");
    else
        fd = open_descriptor(argv[2]);
    sink = open("copy", O_WRONLY | O_CREAT, S_IRUSR | S_IWUSR);
    if (argc != 3 || fd < 0 || sink < 0 || pipe(ends))
        return EXIT_FAILURE;

    errno = EDOM; /* a call that succeeds leaves it alone */
    for (ssize_t len; (len = stream ? step_stream(total) : step_descriptor(total)) > 0;)
        total += len;
    if (errno != EDOM && !is("fscanf"))
        return EXIT_FAILURE;
    if (stream)
        fclose(stream);
    printf("%ld\n", (long)total);
    return EXIT_SUCCESS;
}
