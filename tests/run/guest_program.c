/*
 * guest_program FILE [overflow | lock]: prints the sum of a mapped file's bytes. The tests
 * build it with other C libraries and with sanitizers.
 */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#ifdef HAS_OWN_DEFAULTS
const char *__asan_default_options(void);
const char *__asan_default_options(void)
{
    return "exitcode=42";
}
#endif

static void overflow(size_t len)
{
    volatile char *block = malloc(len);

    block[len] = 0;
    free((void *)block);
}

int main(int argc, char **argv)
{
    const char *extra = argc > 2 ? argv[2] : "";
    int fd = open(argv[1], O_RDONLY);
    size_t len = (size_t)lseek(fd, 0, SEEK_END);
    const unsigned char *bytes = mmap(NULL, len, PROT_READ, MAP_SHARED, fd, 0);
    unsigned long sum = 0;

    if (bytes == MAP_FAILED || (strcmp(extra, "lock") == 0 && mlockall(MCL_CURRENT)))
        return EXIT_FAILURE;
    if (strcmp(extra, "overflow") == 0)
        overflow(strlen(extra));
    for (size_t i = 0; i < len; i++)
        sum += bytes[i];
    printf("%lu\n", sum);
    return EXIT_SUCCESS;
}
