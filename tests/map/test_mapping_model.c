/* Random operations on a mapped file against a copy in memory, and stores that race with eviction.
 */
#include <stdio.h>
#include <stdlib.h>

#include "mapped.h"

#define SPAN (3 * MIB)
#define STEPS 600
#define THREADS 4
#define ROUNDS 3000

struct model {
    vmio_file *file;
    char *mapped;
    char bytes[SPAN];
    size_t size;
    uint64_t random;
};

static size_t below(struct model *model, size_t bound)
{
    return bound ? random_below(&model->random, bound) : 0;
}

static void resize(struct model *model, size_t size)
{
    if (size < model->size)
        memset(model->bytes + size, 0, model->size - size);
    model->size = size;
}

static void steer(struct model *model, size_t offset, size_t len)
{
    static const enum vmio_advice advice[] = {VMIO_DONTNEED, VMIO_WILLNEED, VMIO_NOSYNC,
                                              VMIO_AUTOSYNC, VMIO_RANDOM,   VMIO_NORMAL};

    switch (below(model, 5)) {
    case 0:
        assert_ok(vmio_unpin(model->file, 0, 0));
        assert_ok(vmio_pin(model->file, (off_t)offset, (off_t)min_u64(len + 1, 20 * PAGE)));
        break;
    case 1:
        assert_ok(vmio_munmap(cache, model->mapped, SPAN));
        model->mapped = map(model->file, 0, SPAN, READ_WRITE);
        break;
    case 2:
        assert_ok(vmio_set(cache, "memory",
                           rights == FORBIDDEN ? "8M"
                           : below(model, 2)   ? "1M"
                                               : "4M"));
        break;
    default:
        assert_ok(vmio_advise(model->file, (off_t)offset, (off_t)len,
                              advice[below(model, COUNT_OF(advice))]));
    }
}

static void step(struct model *model, unsigned version)
{
    static char buffer[SPAN];
    size_t offset = below(model, model->size);
    size_t len = below(model, min_u64(model->size - offset, below(model, 4) ? 3 * PAGE : MIB) + 1);

    switch (below(model, 12)) {
    case 0:
    case 1:
    case 2:
        fill(model->mapped + offset, len, offset, version);
        fill(model->bytes + offset, len, offset, version);
        break;
    case 3:
        offset = below(model, SPAN - len);
        put(model->file, offset, len, version);
        fill(model->bytes + offset, len, offset, version);
        resize(model, max_u64(model->size, len ? offset + len : 0));
        break;
    case 4:
        assert_int_equal(vmio_pread(model->file, buffer, len, (off_t)offset), len);
        assert_int_equal(memcmp(buffer, model->bytes + offset, len), 0);
        break;
    case 5:
        resize(model, SPAN / 2 + below(model, SPAN / 2));
        assert_ok(vmio_ftruncate(model->file, (off_t)model->size));
        break;
    case 6:
        if (vmio_fallocate(model->file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)offset,
                           (off_t)len) == 0)
            memset(model->bytes + offset, 0, len);
        break;
    case 7:
        assert_ok(vmio_msync(cache, model->mapped + offset, len + 1));
        int fd = open("a", O_RDONLY);
        memset(buffer, 0, len); /* the backing file may end in a hole that the range lies in */
        assert_true(pread(fd, buffer, len, (off_t)offset) >= 0);
        close(fd);
        assert_int_equal(memcmp(buffer, model->bytes + offset, len), 0);
        break;
    case 8:
        steer(model, offset, len);
        break;
    default:
        assert_int_equal(memcmp(model->mapped + offset, model->bytes + offset, len), 0);
    }
}

static void random_operations_match_the_model(void **state)
{
    static struct model model;
    const char *text = getenv("VMIO_SEEDS");

    for (uint64_t seed = 1; seed <= (text ? strtoull(text, NULL, 10) : 3); seed++) {
        print_message("seed %lu\n", seed);
        memset(&model, 0, sizeof model);
        model.random = seed;
        model.size = SPAN - 100;
        fill(model.bytes, model.size, 0, 1);
        make_file("a", model.size, 1);
        create_cache(rights == FORBIDDEN ? "memory=8M,dirty.age=20ms" : "memory=1M,dirty.age=20ms");
        model.file = open_file("a", O_RDWR);
        model.mapped = map(model.file, 0, SPAN, READ_WRITE);
        for (unsigned version = 2; version < STEPS; version++)
            step(&model, version);
        destroy_cache();

        static char on_disk[SPAN];
        int fd = open("a", O_RDONLY);
        assert_int_equal(read(fd, on_disk, SPAN), model.size);
        close(fd);
        assert_int_equal(memcmp(on_disk, model.bytes, model.size), 0);
    }
}

/* Each thread counts in its own word of every page, so a lost store leaves the sum short. */
struct counter_thread {
    pthread_t thread;
    char *words;
    uint64_t random;
};

static void *count_up(void *argument)
{
    struct counter_thread *own = argument;

    for (int round = 0; round < ROUNDS; round++) {
        volatile uint64_t *word =
            (void *)(own->words + random_below(&own->random, SPAN / PAGE) * PAGE);
        for (int i = 0; i < 100; i++)
            ++*word;
    }
    return NULL;
}

static void no_store_is_lost_to_eviction_or_write_back(void **state)
{
    struct counter_thread threads[THREADS];
    uint64_t words[PAGE / sizeof(uint64_t)];
    uint64_t sum = 0;

    make_file("a", SPAN, 0);
    create_cache(rights == FORBIDDEN ? "memory=8M" : "memory=2M,dirty.age=2ms");
    vmio_file *file = open_file("a", O_RDWR);
    char *bytes = map(file, 0, SPAN, READ_WRITE);
    for (size_t i = 0; i < THREADS; i++) {
        threads[i] = (struct counter_thread){.words = bytes + i * sizeof(uint64_t), .random = i};
        assert_ok(pthread_create(&threads[i].thread, NULL, count_up, &threads[i]));
    }
    for (int i = 0; i < 20; i++) {
        assert_ok(vmio_msync(cache, bytes, SPAN));
        assert_int_equal(vmio_pread(file, words, PAGE, i * (off_t)PAGE), PAGE);
    }
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i].thread, NULL);
    destroy_cache();

    int fd = open("a", O_RDONLY);
    while (read(fd, words, PAGE) == PAGE)
        for (size_t i = 0; i < THREADS; i++)
            sum += words[i];
    close(fd);
    assert_int_equal(sum, THREADS * ROUNDS * 100);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        TEST(random_operations_match_the_model),
        TEST(no_store_is_lost_to_eviction_or_write_back),
    };

    choose_rights(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
