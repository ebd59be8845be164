/* Each test runs in a new directory below VMIO_TEST_DIRECTORY or the present one, with a cache that
 * it creates itself. */
#pragma once

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "../testing.h"
#include "engine/layers.h"

#define SKIPPED 77 /* an exit status */
#define TEST(name) cmocka_unit_test_setup_teardown(name, enter_directory, leave_directory)

#define assert_ok(call) assert_int_equal(call, 0)

/* The call must give this error, and say these words. */
#define assert_fails(call, error, words)                                                           \
    do {                                                                                           \
        assert_int_equal(call, error);                                                             \
        expect_words(words);                                                                       \
    } while (0)

extern vmio_cache *cache;

int enter_directory(void **state);
int leave_directory(void **state);

/* Takes io.engine from the first argument. Exits as skipped if this machine lacks it. */
void choose_engine(int argc, char **argv);

void create_cache(const char *options);
void create_cache_on(const struct system *system, const char *options);
void destroy_cache(void);
uint64_t counter(const char *name);
void expect_words(const char *words);

/* Runs body in a process of its own. There must be no cache yet. It may exit with SKIPPED. */
void run_in_child(void (*body)(void), const char *reason_to_skip);

/* Each version of a file has other bytes at each offset. Version 0 is zeros. */
void fill(void *buf, size_t len, uint64_t offset, unsigned version);
void expect_bytes(const void *buf, size_t len, uint64_t offset, unsigned version);

/* These two go around the cache. */
void make_file(const char *path, size_t size, unsigned version);
void expect_on_disk(const char *path, uint64_t offset, size_t len, unsigned version);
uint64_t size_on_disk(const char *path);

vmio_file *open_file(const char *path, int flags);
void put(vmio_file *file, uint64_t offset, size_t len, unsigned version);
void expect(vmio_file *file, uint64_t offset, size_t len, unsigned version);
uint64_t size_of(vmio_file *file);
size_t resident_pages(vmio_file *file);
