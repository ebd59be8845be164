/* Options as people type them, and arguments that are wrong. */
#include <stdio.h>

#include "fixture.h"

#undef fail /* cmocka's */
#include "util/error.h"

static void options_as_people_type_them(void **state)
{
    static const struct {
        const char *text, *name;
        uint64_t value;
    } cases[] = {
        {"memory=64m", "memory", 64 * MIB},
        {"memory=64MB", "memory", 64 * MIB},
        {" Memory = 64 MiB ,", "memory.budget", 64 * MIB},
        {"memory='0.125G'", "memory", 128 * MIB},
        {"memory=1M,memory=2097152", "memory", 2 * MIB},
        {"memory=64M,dirty.max=25%", "dirty.max", 16 * MIB},
        {"dirty.age=90", "dirty.age", 90000},
        {"dirty.age=1.5m", "dirty.age", 90000},
        {"dirty.backlog=250ms", "dirty.backlog", 250},
        {"readahead.behind=off", "readahead.behind", 0},
        {"readahead.behind=no,readahead.behind", "readahead.behind", 1},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_ok(vmio_create(cases[i].text, &cache));
        assert_int_equal(counter(cases[i].name), cases[i].value);
        destroy_cache();
    }
    assert_ok(vmio_create(NULL, &cache));
    uint64_t quarter = counter("memory");
    assert_ok(vmio_set(cache, "memory", "12.5%"));
    assert_in_range(counter("memory"), quarter / 2 - KIB, quarter / 2 + KIB);
}

static void bad_options_name_their_cause(void **state)
{
    static const char *const cases[][2] = {
        {"memroy=1G", "did you mean \"memory\""},
        {"dirty_age=1s", "did you mean \"dirty.age\""},
        {"memory=100K", "too small"},
        {"memory=1000T", "too large"},
        {"memory=99999999999999999999", "takes a size"},
        {"memory=-1G", "takes a size"},
        {"memory=101%", "up to 100%"},
        {"memory", "takes a size"},
        {"dirty.max=1", "too small"},
        {"dirty.age=soon", "takes a duration"},
        {"io.engine=aio", "auto uring threads"},
        {"io.reads=0", "is a counter"},
        {"front=off", "option of a mount"},
    };
    vmio_cache *unborn = NULL;

    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_fails(vmio_create(cases[i][0], &unborn), -EINVAL, cases[i][1]);
    assert_null(unborn);
}

static void options_at_their_limits_and_past_them(void **state)
{
    static char text[OPTIONS_MAX_BYTES + 1];
    vmio_cache *unborn;

    snprintf(text, sizeof text, "%-*s", OPTIONS_MAX_BYTES, "memory=1M");
    assert_fails(vmio_create(text, &unborn), -E2BIG, "longer than 16383 bytes");
    text[OPTIONS_MAX_BYTES - 1] = '\0';
    assert_ok(vmio_create(text, &cache));

    snprintf(text, sizeof text, "%064d", 7);
    assert_fails(vmio_set(cache, "dirty.age", text), -EINVAL, "longer than 63 bytes");
    assert_ok(vmio_set(cache, "dirty.age", text + 1));
    assert_int_equal(counter("dirty.age"), 7000);
    assert_ok(vmio_set(cache, "dirty.age", "8760h"));
    assert_fails(vmio_set(cache, "dirty.age", "8761h"), -EINVAL, "up to a year");
    assert_ok(vmio_set(cache, "readahead.max", "9223372036854775807"));
    assert_fails(vmio_set(cache, "readahead.max", "9223372036854775808"), -EINVAL, "takes a size");
}

static void a_long_message_keeps_its_end(void **state)
{
    char path[PATH_MAX];

    snprintf(path, sizeof path, "/%0*d", PATH_MAX - 2, 0);
    fail_errno(-EIO, "cannot read %s here", path);
    assert_int_equal(strlen(vmio_last_error()), 511);
    expect_words("cannot read /000");
    expect_words("000 here: Input/output error");
}

static void vectors_and_loans_at_their_limits_and_past_them(void **state)
{
    static struct iovec iov[IOV_MAX + 1];
    const void *bytes = NULL;
    const void *lent;
    int loans = 0;
    ssize_t result;

    create_cache("memory=1M");
    make_file("a", 1, 1);
    vmio_file *file = open_file("a", O_RDONLY);
    assert_ok(vmio_preadv(file, iov, IOV_MAX, 0));
    assert_fails(vmio_preadv(file, iov, IOV_MAX + 1, 0), -EINVAL, "from 0 to 1024");

    while ((result = vmio_borrow(file, 0, 1, &lent)) == 1) {
        bytes = lent;
        loans++;
    }
    assert_fails(result, -EOVERFLOW, "more than 50000 times");
    assert_int_equal(loans, 50000);
    while (loans--)
        assert_ok(vmio_release(cache, bytes, 1));
}

static void every_option_reads_back_as_text_that_sets_it(void **state)
{
    char text[64];

    create_cache("memory=3M,dirty.age=1500ms,io.engine=threads");
    for (int id = 0; id < OPTION_COUNT; id++) {
        if (names[id].scope != SCOPE_CACHE || names[id].fixed)
            continue;
        uint64_t value = engine_get(cache, (enum name_id)id);
        assert_ok(vmio_get_text(cache, names[id].text, text, sizeof text));
        assert_ok(vmio_set(cache, names[id].text, text));
        assert_int_equal(engine_get(cache, (enum name_id)id), value);
    }
    assert_ok(vmio_get_text(cache, "io.engine", text, sizeof text));
    assert_string_equal(text, "threads");
    assert_int_equal(vmio_get_text(cache, "io.engine", text, 7), -ERANGE);
    assert_fails(vmio_set(cache, "io.engine", "uring"), -EINVAL, "cannot be changed");
    assert_fails(vmio_set(cache, "memory", "1"), -EINVAL, "too small");
    assert_int_equal(counter("memory"), 3 * MIB);
}

static void what_cannot_be_opened(void **state)
{
    vmio_file *file;

    create_cache("memory=1M");
    make_file("a", 1, 1);
    assert_ok(mkfifo("fifo", 0600));
    assert_fails(vmio_open(cache, "missing", O_RDONLY, 0, &file), -ENOENT, "missing");
    assert_fails(vmio_open(cache, ".", O_RDONLY, 0, &file), -EISDIR, "directory");
    assert_fails(vmio_open(cache, "fifo", O_RDONLY, 0, &file), -EINVAL, "neither a regular file");
    assert_fails(vmio_open(cache, "a", O_RDONLY | O_TRUNC, 0, &file), -EINVAL, "O_TRUNC");
    assert_int_equal(vmio_open(cache, "a", O_PATH, 0, &file), -EINVAL);
    assert_int_equal(vmio_open(cache, "a", O_RDWR | O_CREAT | O_EXCL, 0, &file), -EEXIST);
    assert_int_equal(vmio_fdopen(cache, -1, &file), -EBADF);
    assert_int_equal(size_on_disk("a"), 1);
}

static void null_pointers(void **state)
{
    vmio_file *file;
    uint64_t value;

    assert_int_equal(vmio_create("", NULL), -EINVAL);
    assert_fails(vmio_destroy(NULL), -EINVAL, "NULL");
    assert_int_equal(vmio_get(NULL, "memory", &value), -EINVAL);
    assert_int_equal(vmio_close(NULL), -EINVAL);
    assert_int_equal(vmio_pread(NULL, &value, 1, 0), -EINVAL);
    assert_int_equal(vmio_read_batch(NULL, 1), -EFAULT);

    create_cache("memory=1M");
    assert_int_equal(vmio_get(cache, NULL, &value), -EINVAL);
    assert_int_equal(vmio_set(cache, "memory", NULL), -EINVAL);
    assert_int_equal(vmio_open(cache, NULL, O_RDONLY, 0, &file), -EINVAL);
    assert_int_equal(vmio_release(cache, NULL, 1), -EINVAL);
    file = open_file("a", O_RDWR | O_CREAT);
    assert_int_equal(vmio_pwrite(file, NULL, 1, 0), -EFAULT);
    assert_int_equal(vmio_pwrite(file, NULL, 0, 0), 0);
    assert_int_equal(vmio_borrow(file, 0, 1, NULL), -EINVAL);
    assert_int_equal(vmio_fstat(file, NULL), -EINVAL);
    assert_int_equal(vmio_resident(file, 0, 1, NULL), -EFAULT);
}

static void bad_ranges_and_access(void **state)
{
    char byte = 0;

    create_cache("memory=1M");
    vmio_file *writer = open_file("a", O_WRONLY | O_CREAT);
    vmio_file *reader = open_file("a", O_RDONLY);
    assert_fails(vmio_pread(writer, &byte, 1, 0), -EBADF, "not open for reading");
    assert_fails(vmio_ftruncate(reader, 0), -EBADF, "not open for writing");
    assert_int_equal(vmio_discard(reader), -EBADF);
    assert_int_equal(vmio_pread(reader, &byte, 1, -1), -EINVAL);
    assert_int_equal(vmio_pread(reader, &byte, SIZE_MAX, 0), -EINVAL);
    assert_int_equal(vmio_preadv(reader, &(struct iovec){&byte, 1}, -1, 0), -EINVAL);
    assert_int_equal(vmio_pwrite(writer, &byte, 1, INT64_MAX), -EINVAL);
    assert_int_equal(vmio_ftruncate(writer, -1), -EINVAL);
    assert_int_equal(vmio_pin(reader, 0, -1), -EINVAL);
    assert_int_equal(vmio_advise(reader, 0, 0, (enum vmio_advice)99), -EINVAL);
    assert_int_equal(vmio_seek(reader, 0, SEEK_SET), -EINVAL);
    assert_int_equal(vmio_seek(reader, -1, SEEK_DATA), -ENXIO);
    assert_int_equal(vmio_futimens(writer, (struct timespec[]){{0, -5}, {0, -5}}), -EINVAL);
    assert_int_equal(size_of(writer), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(options_as_people_type_them),
        TEST(bad_options_name_their_cause),
        TEST(options_at_their_limits_and_past_them),
        TEST(a_long_message_keeps_its_end),
        TEST(vectors_and_loans_at_their_limits_and_past_them),
        TEST(every_option_reads_back_as_text_that_sets_it),
        TEST(what_cannot_be_opened),
        TEST(null_pointers),
        TEST(bad_ranges_and_access),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
