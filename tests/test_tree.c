/* The library's calls on trees, and the packed entries beneath them. */
#include <stdio.h>
#include <stdlib.h>

#include "lib/fixture.h"
#include "meta/directory/entries.h"

#define MANY 3000

static vmio_tree *open_tree(const char *cache_options, const char *options)
{
    vmio_tree *tree;

    create_cache(cache_options);
    assert_ok(vmio_tree_open(cache, ".", options, &tree));
    return tree;
}

static struct stat stat_of(vmio_tree *tree, const char *path)
{
    struct stat st;

    assert_ok(vmio_stat(tree, path, &st));
    return st;
}

static void changes_of_names_show_at_once(void **state)
{
    vmio_tree *tree = open_tree("memory=4M", "coherence=exclusive");
    vmio_file *file;
    struct stat st;
    char target[8] = "";

    assert_fails(vmio_stat(tree, "d", &st), -ENOENT, "cannot find d");
    assert_ok(vmio_mkdir(tree, "d", 0755));
    assert_ok(vmio_open_in(tree, "d/f", O_CREAT | O_WRONLY, 0644, &file));
    put(file, 0, 5000, 1);
    assert_int_equal(stat_of(tree, "d/f").st_size, 5000);
    assert_ok(vmio_close(file));

    assert_ok(vmio_link(tree, "d/f", "g"));
    assert_int_equal(stat_of(tree, "d/f").st_nlink, 2);
    assert_ok(vmio_rename(tree, "d", "e", 0));
    assert_int_equal(vmio_stat(tree, "d/f", &st), -ENOENT);
    assert_int_equal(stat_of(tree, "e/../e//f").st_ino, stat_of(tree, "g").st_ino);
    assert_int_equal(vmio_rmdir(tree, "e"), -ENOTEMPTY);
    assert_ok(vmio_unlink(tree, "e/f"));
    assert_int_equal(stat_of(tree, "g").st_nlink, 1);
    assert_ok(vmio_rmdir(tree, "e/"));

    assert_ok(vmio_symlink(tree, "g", "l"));
    assert_int_equal(vmio_rename(tree, "l", "g", RENAME_NOREPLACE), -EEXIST);
    assert_ok(vmio_rename(tree, "l", "g", RENAME_EXCHANGE));
    assert_int_equal(vmio_readlink(tree, "g", target, sizeof target), 1);
    assert_string_equal(target, "g");
    assert_ok(vmio_tree_close(tree));
    assert_ok(vmio_sync(cache));
    expect_on_disk("l", 0, 5000, 1);
}

static void paths_stay_within_the_tree(void **state)
{
    vmio_tree *tree = open_tree("memory=4M", NULL);
    vmio_file *file;
    vmio_dir *dir;
    struct stat st;

    assert_ok(symlink("..", "up"));
    assert_int_equal(vmio_stat(tree, "..", &st), -EXDEV);
    assert_int_equal(vmio_stat(tree, "up/x", &st), -ELOOP);
    assert_int_equal(vmio_open_in(tree, "up", O_RDONLY, 0, &file), -ELOOP);
    assert_int_equal(vmio_opendir(tree, "up", &dir), -ENOTDIR);
    assert_int_equal(vmio_mkdir(tree, "../x", 0755), -EXDEV);
    assert_int_equal(vmio_stat(tree, NULL, &st), -EINVAL);
    assert_fails(vmio_tree_open(cache, "missing", NULL, &tree), -ENOENT, "missing");
}

static void a_trailing_slash_demands_a_directory(void **state)
{
    vmio_tree *tree = open_tree("memory=4M", NULL);
    vmio_file *file;
    struct stat st;

    make_file("f", 1, 1);
    assert_int_equal(vmio_stat(tree, "f/", &st), -ENOTDIR);
    assert_int_equal(vmio_unlink(tree, "f/"), -ENOTDIR);
    assert_int_equal(vmio_open_in(tree, "f/", O_RDONLY, 0, &file), -ENOTDIR);
    assert_int_equal(vmio_open_in(tree, "g/", O_CREAT | O_RDWR, 0644, &file), -EISDIR);
    assert_int_equal(vmio_rename(tree, "f/", "g", 0), -ENOTDIR);
    assert_int_equal(vmio_rename(tree, "f", "g/", 0), -ENOTDIR);
    assert_int_equal(vmio_symlink(tree, "f", "g/"), -ENOENT);
    assert_int_equal(vmio_link(tree, "f", "g/"), -ENOENT);
    assert_ok(vmio_mkdir(tree, "d/", 0755));
    assert_int_equal(vmio_unlink(tree, "d/"), -EISDIR);
    assert_ok(vmio_rename(tree, "d/", "e/", 0));
}

static void expect_each_name_once(vmio_tree *tree)
{
    bool seen[MANY] = {false};
    size_t count = 0;
    const char *name;
    struct stat st;
    vmio_dir *dir;
    int result;

    assert_ok(vmio_opendir(tree, "", &dir));
    for (; (result = vmio_readdir(dir, &name, &st)) == 1; count++) {
        size_t number = strtoul(name, NULL, 10);
        assert_false(seen[number]);
        seen[number] = true;
        assert_int_equal(st.st_nlink, MANY);
    }
    assert_ok(result);
    assert_int_equal(count, MANY);
    assert_ok(vmio_closedir(dir));
}

static void make_long_names(void)
{
    char name[NAME_MAX + 1];

    make_file("0", 1, 1);
    for (int number = 1; number < MANY; number++) {
        snprintf(name, sizeof name, "%0255d", number);
        assert_ok(link("0", name));
    }
}

static void a_second_walk_makes_no_backing_call(void **state)
{
    make_long_names();
    vmio_tree *tree = open_tree("memory=8M", "coherence=exclusive");
    struct stat st;

    expect_each_name_once(tree);
    assert_int_equal(vmio_getxattr(tree, "0", "user.none", NULL, 0), -ENODATA);
    /* On XFS, only a name with a letter can show that case matters, and so that absence is sure. */
    assert_ok(vmio_mkdir(tree, "letters", 0700) || vmio_stat(tree, "letters", &st) ||
              vmio_rmdir(tree, "letters"));
    expect_each_name_once(tree);
    uint64_t calls = counter("io.meta_calls");
    expect_each_name_once(tree);
    assert_int_equal(vmio_getxattr(tree, "0", "user.none", NULL, 0), -ENODATA);
    assert_int_equal(vmio_stat(tree, "absent", &st), -ENOENT);
    assert_int_equal(counter("io.meta_calls"), calls);
}

static void a_directory_larger_than_the_budget_is_listed(void **state)
{
    make_long_names();
    vmio_tree *tree = open_tree("memory=1M", NULL);

    expect_each_name_once(tree);
    expect_each_name_once(tree);
    assert_true(counter("memory.used") <= MIB);
}

static void await_file(vmio_tree *tree, const char *path, nlink_t links)
{
    struct stat st;

    for (int tries = 0; vmio_stat(tree, path, &st) || st.st_size != 7 || st.st_nlink != links;
         tries++) {
        assert_true(tries < 10000);
        usleep(1000);
    }
}

static void changes_in_the_source_are_noticed(void **state)
{
    static const char *const modes[] = {"coherence=watch", "coherence=ttl,ttl=20ms"};
    struct stat st;

    for (size_t i = 0; i < COUNT_OF(modes); i++) {
        vmio_tree *tree = open_tree("memory=4M", modes[i]);
        assert_int_equal(vmio_stat(tree, modes[i], &st), -ENOENT);
        make_file(modes[i], 7, 1);
        await_file(tree, modes[i], 1);
        usleep(50000); /* lets the file's own events pass, which would hide a fault */
        await_file(tree, modes[i], 1);
        assert_ok(link(modes[i], "second"));
        await_file(tree, modes[i], 2);
        assert_ok(unlink("second"));
        await_file(tree, modes[i], 1);
        destroy_cache();
    }
}

/* It tests something only on a file system that reuses numbers at once, as ext4 and XFS do. */
static void a_rename_does_not_revive_a_removed_directory(void **state)
{
    vmio_tree *tree = open_tree("memory=4M", "coherence=ttl,ttl=1h");
    char name[8];
    struct stat st;

    assert_ok(vmio_mkdir(tree, "old", 0755));
    assert_int_equal(vmio_stat(tree, "old/f", &st), -ENOENT);
    for (int number = 0; number < 60; number++) { /* takes its descriptor */
        snprintf(name, sizeof name, "%d", number);
        assert_ok(vmio_mkdir(tree, name, 0755));
        stat_of(tree, name);
    }
    assert_ok(rmdir("old"));
    assert_ok(mkdir("new", 0755));
    make_file("new/f", 1, 1);
    assert_ok(vmio_rename(tree, "new", "newer", 0));
    assert_int_equal(stat_of(tree, "newer/f").st_size, 1);
}

/* ---- Entries, against an array ---- */

#define KEYS 400

struct modelled {
    bool is_present, is_absent_entry;
    uint16_t extra_len;
    struct entry_key key;
    char name[NAME_MAX + 1];
};

static void expect_model(const struct entries *entries, const struct modelled *model)
{
    struct entry_cursor cursor;
    uint64_t last_hash = 0;
    long count = 0;

    for (const struct modelled *one = model; one < model + KEYS; one++) {
        const struct entry *entry = entries_find(entries, &one->key);
        assert_int_equal(entry != NULL, one->is_present);
        count += one->is_present;
        if (entry)
            assert_int_equal(entry->xattrs_len, one->extra_len);
        for (size_t i = 0; entry && i < one->extra_len; i += 7)
            assert_int_equal(entry->name[entry->name_len + i], one->name[0]);
    }
    for (const struct entry *entry = entries_seek(entries, 0, &cursor); entry;
         entry = entries_next(&cursor), count--) {
        assert_true(entry->hash >= last_hash);
        last_hash = entry->hash;
    }
    assert_int_equal(count, 0);
}

static void change_one(struct entries *entries, struct heap *heap, struct modelled *one,
                       uint64_t *seed)
{
    struct entry *entry = entries_add(entries, heap, &one->key);

    assert_non_null(entry);
    one->is_present = random_below(seed, 4) != 0;
    if (!one->is_present) {
        entries_remove(entries, heap, entry);
        return;
    }
    one->extra_len =
        (uint16_t)random_below(seed, random_below(seed, 4) ? 9 : ENTRY_MAX_EXTRA_BYTES);
    one->is_absent_entry = random_below(seed, 8) == 0;
    entry = entries_resize(entries, heap, &one->key, 0, one->extra_len);
    assert_non_null(entry);
    entry->flags = one->is_absent_entry ? ENTRY_ABSENT : 0;
    memset(entry->name + entry->name_len, one->name[0], one->extra_len);
}

static void entries_match_a_model(void **state)
{
    static struct modelled model[KEYS];
    struct entries entries = {0};
    uint64_t seed = 1;

    /* Names share their hashes in pairs. */
    for (int i = 0; i < KEYS; i++) {
        int len = snprintf(model[i].name, sizeof model[i].name, "%-*d",
                           (int)random_below(&seed, NAME_MAX + 1), i);
        model[i].key =
            (struct entry_key){mix64((uint64_t)i / 2 + 1) >> 2, model[i].name, (uint8_t)len};
    }
    create_cache("memory=8M");
    struct heap *heap = &cache->cache.meta;
    cache_lock(&cache->cache);
    for (int round = 0; round < 300; round++) {
        for (uint64_t left = random_below(&seed, 200); left; left--)
            change_one(&entries, heap, &model[random_below(&seed, KEYS)], &seed);
        bool repacks = round % 5 == 0;
        uint64_t end = round % 3 ? UINT64_MAX : entries_drop_last_block(&entries, heap);
        if (repacks)
            entries_repack(&entries, heap);
        for (struct modelled *one = model; one < model + KEYS; one++)
            one->is_present &= one->key.hash < end && !(repacks && one->is_absent_entry);
        expect_model(&entries, model);
    }
    entries_clear(&entries, heap);
    cache_unlock(&cache->cache);
    assert_int_equal(entries.bytes, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(changes_of_names_show_at_once),
        TEST(paths_stay_within_the_tree),
        TEST(a_trailing_slash_demands_a_directory),
        TEST(a_second_walk_makes_no_backing_call),
        TEST(a_directory_larger_than_the_budget_is_listed),
        TEST(changes_in_the_source_are_noticed),
        TEST(a_rename_does_not_revive_a_removed_directory),
        TEST(entries_match_a_model),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
