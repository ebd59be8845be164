/* The state file: what is read can be written and read again, and any path survives that. */
#include "fuzz.h"

#include <limits.h>
#include <locale.h>

#include "cache/ranges.h"
#include "mount/restart/state_file.h"

#define HEADER "vmio-state 1\n"
#define TRAILER "end\n"

struct text {
    char *bytes;
    size_t len;
};

static int copy_line(void *out, const struct state_line *line)
{
    assert(line->number < END_OF_PAGES && line->count < END_OF_PAGES);
    assert(line->kind == 'r' ||
           ((line->kind == 'd' || line->kind == 'f') && strlen(line->path) < PATH_MAX));
    state_write_line(out, line);
    return 0;
}

static int read_text(struct text text, int (*take)(void *, const struct state_line *),
                     void *context)
{
    FILE *in = fmemopen(text.bytes, text.len, "r");
    int error = state_read(in, take, context);

    fclose(in);
    return error;
}

/* The copy has the lines before the first that is damaged. */
static int copy_text(struct text text, struct text *copy)
{
    FILE *out = open_memstream(&copy->bytes, &copy->len);

    fputs(HEADER, out);
    int error = read_text(text, copy_line, out);
    fputs(TRAILER, out);
    fclose(out);
    return error;
}

static void check_file(struct text text)
{
    struct text first;
    struct text second;
    int error = copy_text(text, &first);

    assert(error == 0 || error == -EBADMSG);
    assert(copy_text(first, &second) == 0 && strcmp(first.bytes, second.bytes) == 0);
    free(second.bytes);
    first.len = 1 + text.len % (first.len - 1);
    assert(copy_text(first, &second) == -EBADMSG); /* cut short */
    free(second.bytes);
    free(first.bytes);
}

static int expect_path(void *path, const struct state_line *line)
{
    assert(strcmp(line->path, path) == 0);
    return -ECANCELED;
}

static void check_path(char *path)
{
    struct text text;
    FILE *out = open_memstream(&text.bytes, &text.len);

    fputs(HEADER, out);
    state_write_line(out, &(struct state_line){'f', 1, .path = path});
    fclose(out);
    assert(read_text(text, expect_path, path) == -ECANCELED);
    free(text.bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *path = strndup((const char *)data, min_u64(size, PATH_MAX - 1));

    /* The daemon has its user's locale. */
    assert(setlocale(LC_CTYPE, size % 2 ? "C.UTF-8" : "C"));
    check_file((struct text){(char *)data, size});
    check_path(path);
    free(path);
    return 0;
}
