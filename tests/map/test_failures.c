/*
 * Fails the Nth allocation or system call under a mapping, for every N. A call may then give an
 * error, and a touch a signal, but no load may see wrong bytes and no store may be lost.
 */
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "mapped.h"

#define STREAM_BYTES (3 * HUGE_PAGE_BYTES + 8 * PAGE)
#define STREAM_STRIDE (128 * PAGE)
#define STORED_PAGES 6
#define LEAST_CALLS 8

static _Atomic int calls_until_failure; /* negative once it has struck, or while none is due */

static bool fails_now(void)
{
    if (atomic_fetch_sub(&calls_until_failure, 1) != 0)
        return false;
    errno = ENOMEM;
    return true;
}

#define FAILABLE(type, function, parameters, arguments, can_fail, failure)                         \
    type __real_##function parameters;                                                             \
    type __wrap_##function parameters;                                                             \
    type __wrap_##function parameters                                                              \
    {                                                                                              \
        return (can_fail) && fails_now() ? (failure) : __real_##function arguments;                \
    }

/* Giving memory back and waking a thread need no memory, and so do not fail. */
FAILABLE(void *, malloc, (size_t len), (len), true, NULL)
FAILABLE(int, memfd_create, (const char *name, unsigned flags), (name, flags), true, -1)
FAILABLE(void *, mmap64, (void *at, size_t len, int prot, int flags, int fd, off_t offset),
         (at, len, prot, flags, fd, offset), true, MAP_FAILED)
FAILABLE(void *, mremap, (void *from, size_t len, size_t new_len, int flags, void *to),
         (from, len, new_len, flags, to), true, MAP_FAILED)
FAILABLE(int, mprotect, (void *at, size_t len, int prot), (at, len, prot), true, -1)
FAILABLE(int, madvise, (void *at, size_t len, int advice), (at, len, advice),
         advice != MADV_DONTNEED_LOCKED, -1)
FAILABLE(int, ioctl, (int fd, unsigned long request, void *argument), (fd, request, argument),
         _IOC_TYPE(request) == UFFDIO && request != UFFDIO_WAKE, -1)

/* Returns whether the failure struck. */
static bool end_failures(void)
{
    return atomic_exchange(&calls_until_failure, -1) < 0;
}

static char *try_to_map(vmio_file *file, size_t len, int prot)
{
    void *address;

    return vmio_mmap(file, 0, len, prot, 0, &address) ? NULL : address;
}

static void expect_or_signal(char *start, size_t offset, unsigned version)
{
    char wanted[PAGE]; /* expect_bytes would allocate */

    fill(wanted, PAGE, offset, version);
    if (signal_from_touch(start + offset, false) == 0)
        assert_ok(memcmp(start + offset, wanted, PAGE));
}

static bool stream(int nth)
{
    vmio_file *file = open_file("f", O_RDONLY);

    assert_ok(vmio_advise(file, 0, 0, VMIO_SEQUENTIAL));
    calls_until_failure = nth;
    char *start = try_to_map(file, STREAM_BYTES + PAGE, PROT_READ);
    for (size_t offset = 0; start && offset < STREAM_BYTES; offset += STREAM_STRIDE)
        expect_or_signal(start, offset, 1);
    if (start) {
        assert_int_not_equal(signal_from_touch(start + STREAM_BYTES, false), 0);
        vmio_munmap(cache, start + PAGE, PAGE);
        expect_or_signal(start, 2 * PAGE, 1);
    }
    bool has_struck = end_failures();
    for (size_t offset = 0; offset < STREAM_BYTES; offset += STREAM_STRIDE)
        expect(file, offset, PAGE, 1);
    destroy_cache();
    return has_struck;
}

static void store_pages(char *start, size_t first, unsigned version, unsigned *versions)
{
    for (size_t i = first; i < STORED_PAGES; i += 2) {
        expect_or_signal(start, i * PAGE, versions[i]);
        if (signal_from_touch(start + i * PAGE, true) == 0)
            fill(start + i * PAGE, PAGE, i * PAGE, versions[i] = version);
    }
}

static bool store(int nth)
{
    unsigned versions[STORED_PAGES];

    for (size_t i = 0; i < STORED_PAGES; i++)
        versions[i] = 1;
    make_file("g", STORED_PAGES * PAGE, 1);
    vmio_file *file = open_file("g", O_RDWR);
    calls_until_failure = nth;
    char *start = try_to_map(file, STORED_PAGES * PAGE, READ_WRITE);
    if (start) {
        store_pages(start, 0, 2, versions);
        vmio_msync(cache, start, STORED_PAGES * PAGE);
        store_pages(start, 0, 3, versions);
        store_pages(start, 1, 4, versions);
        vmio_munmap(cache, start + 2 * PAGE, PAGE);
        assert_ok(vmio_munmap(cache, start, STORED_PAGES * PAGE));
    }
    bool has_struck = end_failures();
    destroy_cache();
    for (size_t i = 0; i < STORED_PAGES; i++)
        expect_on_disk("g", i * PAGE, PAGE, versions[i]);
    return has_struck;
}

static void fail_each_call(bool (*work)(int nth))
{
    int nth = 0;

    do
        create_cache("memory=256M");
    while (work(nth++));
    assert_true(nth > LEAST_CALLS);
}

static void a_stream_shows_no_wrong_bytes(void **state)
{
    make_file("f", STREAM_BYTES, 1);
    fail_each_call(stream);
}

static void no_store_is_lost(void **state)
{
    fail_each_call(store);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        TEST(a_stream_shows_no_wrong_bytes),
        TEST(no_store_is_lost),
    };

    end_failures();
    choose_rights(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
