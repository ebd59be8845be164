/* A kernel before 5.18, which does not know MADV_DONTNEED_LOCKED. */
#include <seccomp.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "../lib/fixture.h"

static int forget_the_advice(void **state)
{
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    int error = seccomp_rule_add(filter, SCMP_ACT_ERRNO(EINVAL), SCMP_SYS(madvise), 1,
                                 SCMP_A2(SCMP_CMP_EQ, MADV_DONTNEED_LOCKED)) ||
                seccomp_load(filter);

    seccomp_release(filter);
    return error;
}

static void a_mapping_is_refused(void **state)
{
    void *address;

    make_file("f", MIB, 1);
    create_cache("memory=8M");
    vmio_file *file = open_file("f", O_RDONLY);
    assert_fails(vmio_mmap(file, 0, MIB, PROT_READ, 0, &address), -EOPNOTSUPP, "Linux 5.18");
    expect(file, 0, MIB, 1);
}

/* The index of pages relies on the zeros, and the budget on the memory's return. */
static void expect_release(bool is_locked)
{
    struct region region;
    unsigned char is_resident;

    assert_ok(region_reserve(&region, PAGE_BYTES));
    region.base[0] = 1;
    if (is_locked) /* the sanitizers ignore mlock */
        assert_ok(syscall(SYS_mlock, region.base, PAGE_BYTES));
    region_release(&region, 0, region.reserved_bytes);
    assert_ok(mincore(region.base, PAGE_BYTES, &is_resident));
    assert_false(is_resident & 1);
    assert_int_equal(region.base[0], 0);
    region_free(&region);
}

static void released_memory_is_returned_and_reads_as_zeros(void **state)
{
    expect_release(false);
    expect_release(true);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_mapping_is_refused),
        TEST(released_memory_is_returned_and_reads_as_zeros),
    };

    return cmocka_run_group_tests(tests, forget_the_advice, NULL);
}
