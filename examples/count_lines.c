/*
 * Counts a file's lines three times, without copying it, and shows what each pass read from disk.
 * Give it a budget somewhat smaller than the file:  count_lines memory=64M FILE
 */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include <vmio.h>

static int complain(void)
{
    fprintf(stderr, "count_lines: %s\n", vmio_last_error());
    return 1;
}

static int64_t count_lines(vmio_cache *cache, vmio_file *file)
{
    int64_t lines = 0;
    const void *data;
    ssize_t len;

    for (off_t offset = 0; (len = vmio_borrow(file, offset, 1 << 18, &data)) > 0; offset += len) {
        const char *end = (const char *)data + len;
        for (const char *at = data; (at = memchr(at, '\n', (size_t)(end - at))); at++)
            lines++;
        vmio_release(cache, data, (size_t)len);
    }
    return len < 0 ? len : lines;
}

int main(int argc, char **argv)
{
    vmio_cache *cache;
    vmio_file *file;
    uint64_t read_before = 0;

    if (argc != 3) {
        fprintf(stderr, "usage: count_lines OPTIONS FILE\n");
        return 2;
    }
    if (vmio_create(argv[1], &cache) || vmio_open(cache, argv[2], O_RDONLY, 0, &file))
        return complain();

    for (int pass = 1; pass <= 3; pass++) {
        uint64_t read_bytes;
        int64_t lines = count_lines(cache, file);
        if (lines < 0 || vmio_get(cache, "io.read_bytes", &read_bytes))
            return complain();
        printf("pass %d: %" PRId64 " lines, %" PRIu64 " bytes from disk\n", pass, lines,
               read_bytes - read_before);
        read_before = read_bytes;
    }
    return vmio_close(file) || vmio_destroy(cache) ? complain() : 0;
}
