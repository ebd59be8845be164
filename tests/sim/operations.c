/*
 * Users change a file one at a time, so that the model has one history. Reads, syncs and advice
 * overlap those changes freely.
 */
#include "operations.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static unsigned features;

static struct shared {
    bool is_changing;
    uint64_t discards;       /* odd during one */
    uint64_t settled_losses; /* those that have been made good */
    uint64_t least_mtime_ns, most_mtime_ns;
} shared[DISK_FILES];

struct user {
    vmio_file *handles[DISK_FILES];
    uint64_t positions[DISK_FILES];
    uint8_t buffer[FILE_BYTES];
    const void *borrowed;
    size_t borrowed_len;
    uint8_t borrowed_copy[8 * PAGE_BYTES];

    /* The present operation's. */
    int index;
    struct disk_file *file;
    vmio_file *handle;
    uint64_t offset;
    size_t len;
};

static uint64_t ns_of(struct timespec time)
{
    return (uint64_t)time.tv_sec * NS_PER_S + (uint64_t)time.tv_nsec;
}

/* Returns whether the call succeeded. A failure needs a cause that is present in this run. */
static bool succeeded(int64_t result)
{
    bool is_excused =
        (faults.struck && (result == -EIO || result == -ENOSPC || result == -ENOMEM)) ||
        ((features & FEATURE_FULL_DISK) && (result == -ENOSPC || result == -ENOMEM)) ||
        ((features & (FEATURE_PIN | FEATURE_HOLD)) && result == -ENOMEM) ||
        ((features & FEATURE_HOLD) && result == -EBUSY);

    if (result < 0 && !is_excused)
        sim_fail("a call gave %ld for no reason: %s", result, vmio_last_error());
    return result >= 0;
}

static vmio_file *open_file(int index, const char *suffix, int flags)
{
    const char path[] = {(char)('0' + index), *suffix, '\0'};
    vmio_file *handle;

    return succeeded(vmio_open(world_cache, path, flags, 0, &handle)) ? handle : NULL;
}

/* ---- Reading ---- */

struct moment {
    size_t position;
    struct shared shared;
};

static struct moment moment_of(const struct user *user)
{
    return (struct moment){user->file->model.now, shared[user->index]};
}

/* A discard goes back in time, and so may a failed fsync, but neither past the last good one. */
static void check_read(const struct user *user, struct moment start, const void *bytes, size_t got,
                       size_t least)
{
    const struct model *model = &user->file->model;
    struct size_bounds sizes = model_sizes(model, start.position);
    bool met_discard = shared[user->index].discards != (start.shared.discards & ~UINT64_C(1));

    if (met_discard || user->file->losses != start.shared.settled_losses) {
        if (model->synced_at[page_of(user->offset)] <= start.position)
            model_check_synced(model, bytes, user->offset,
                               min_u64(got, PAGE_BYTES - user->offset % PAGE_BYTES));
    } else {
        model_check(model, bytes, user->offset, got, start.position);
    }
    sim_check(got <= min_u64(user->len, excess(sizes.most, user->offset)));
    sim_check(met_discard || got >= min_u64(least, excess(sizes.least, user->offset)));
}

static void do_read(struct user *user)
{
    struct moment start = moment_of(user);
    struct vmio_read read = {user->handle, user->buffer, user->len, (off_t)user->offset};

    if (sim_random(4))
        read.result = vmio_pread(read.file, read.buf, read.len, read.offset);
    else
        vmio_read_batch(&read, 1);
    if (succeeded(read.result))
        check_read(user, start, user->buffer, (size_t)read.result, user->len);
}

static void give_back(struct user *user)
{
    if (user->borrowed_len == 0)
        return;
    if (memcmp(user->borrowed, user->borrowed_copy, user->borrowed_len) != 0)
        sim_fail("borrowed bytes changed");
    sim_check(vmio_release(world_cache, user->borrowed, user->borrowed_len) == 0);
    user->borrowed_len = 0;
}

static void do_borrow(struct user *user)
{
    give_back(user);
    user->len = min_u64(user->len, sizeof user->borrowed_copy);
    struct moment start = moment_of(user);
    ssize_t got = vmio_borrow(user->handle, (off_t)user->offset, user->len, &user->borrowed);

    if (!succeeded(got))
        return;
    user->borrowed_len = (size_t)got;
    if (got)
        memcpy(user->borrowed_copy, user->borrowed, (size_t)got);
    check_read(user, start, user->borrowed_copy, (size_t)got,
               min_u64(user->len, PAGE_BYTES - user->offset % PAGE_BYTES));
}

/* Holes hold only zeros, and the size and time are those of the last change. */
static void do_examine(struct user *user)
{
    const struct model *model = &user->file->model;
    const struct shared *known = &shared[user->index];
    off_t hole = vmio_seek(user->handle, (off_t)user->offset, SEEK_HOLE);
    struct stat st;

    if (user->offset >= model->size) {
        sim_check(hole == -ENXIO);
    } else if (succeeded(hole)) {
        off_t data = vmio_seek(user->handle, hole, SEEK_DATA);
        data = data == -ENXIO ? (off_t)model->size : data;
        sim_check(hole >= (off_t)user->offset && hole <= (off_t)model->size);
        if (succeeded(data) && user->file->losses == known->settled_losses)
            model_check(model, model_zeros, (uint64_t)hole, (size_t)(data - hole), model->now);
    }
    if (!succeeded(vmio_fstat(user->handle, &st)))
        return;
    sim_check(st.st_size == (off_t)model->size);
    sim_check(faults.struck || (ns_of(st.st_mtim) >= known->least_mtime_ns &&
                                ns_of(st.st_mtim) <= known->most_mtime_ns));
}

/* ---- Changing ---- */

static void note_time(const struct user *user, struct timespec start, bool is_certain)
{
    if (is_certain)
        shared[user->index].least_mtime_ns = ns_of(start);
    shared[user->index].most_mtime_ns = ns_of(sim_wall_time());
}

static void write_with(struct user *user, vmio_file *handle, bool append)
{
    struct timespec start = sim_wall_time();
    ssize_t written = world_write(user->file, handle, user->offset, user->len, append);

    note_time(user, start, succeeded(written));
    if (written != (ssize_t)user->len)
        sim_check(faults.struck || (features & (FEATURE_PIN | FEATURE_HOLD | FEATURE_FULL_DISK)));
}

static void do_write(struct user *user)
{
    bool append = sim_random(4) == 0 && user->file->model.size + user->len <= FILE_BYTES;

    user->offset = append ? user->file->model.size : user->offset;
    write_with(user, user->handle, append);
}

static void set_held(struct user *user, size_t held_at)
{
    for (uint64_t page = page_of(user->offset); page < pages_for(user->offset + user->len); page++)
        if (held_at == NOT_HELD || user->file->model.held_at[page] == NOT_HELD)
            user->file->model.held_at[page] = held_at;
}

static void do_write_through(struct user *user)
{
    vmio_file *handle = open_file(user->index, "w", O_WRONLY);

    if (!handle)
        return;
    set_held(user, NOT_HELD); /* such a handle cannot keep data back */
    uint64_t losses = user->file->losses;
    write_with(user, handle, false);
    /* A sync that overlapped the write has not made its loss good. */
    user->file->losses += user->file->losses != losses;
    succeeded(vmio_close(handle));
}

static void end_change(struct user *user, struct change *change, struct timespec start, int result)
{
    if (!succeeded(result))
        *change = (struct change){0, 0, model_zeros, user->file->model.size};
    model_commit(&user->file->model);
    note_time(user, start, result == 0);
}

static void do_truncate(struct user *user)
{
    struct timespec start = sim_wall_time();
    struct change *change = model_begin(
        &user->file->model, (struct change){user->offset, FILE_BYTES, model_zeros, user->offset});

    end_change(user, change, start, vmio_ftruncate(user->handle, (off_t)user->offset));
}

static void do_allocate(struct user *user)
{
    static const int modes[] = {0, FALLOC_FL_KEEP_SIZE, FALLOC_FL_ZERO_RANGE,
                                FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE};
    int mode = modes[sim_random(COUNT_OF(modes))];
    uint64_t end = user->offset + user->len;
    struct model *model = &user->file->model;
    struct timespec start = sim_wall_time();
    struct change *change = model_begin(
        model, (struct change){(mode & ~FALLOC_FL_KEEP_SIZE) ? user->offset : end, end, model_zeros,
                               max_u64(model->size, (mode & FALLOC_FL_KEEP_SIZE) ? 0 : end)});

    end_change(user, change, start,
               vmio_fallocate(user->handle, mode, (off_t)user->offset, (off_t)user->len));
}

static void do_set_time(struct user *user)
{
    struct timespec times[2] = {{.tv_nsec = UTIME_OMIT}, {(time_t)user->offset, (long)user->len}};

    if (succeeded(vmio_futimens(user->handle, times)))
        shared[user->index].least_mtime_ns = shared[user->index].most_mtime_ns = ns_of(times[1]);
}

static void do_discard(struct user *user)
{
    shared[user->index].discards++;
    world_discard(user->file, user->handle);
    shared[user->index].discards++;
    shared[user->index].settled_losses = user->file->losses;
    shared[user->index].least_mtime_ns = 0;
    note_time(user, sim_wall_time(), false);
}

static void do_hold(struct user *user)
{
    if (sim_random(2)) {
        if (succeeded(vmio_hold(user->handle, (off_t)user->offset, (off_t)user->len)))
            set_held(user, user->file->model.now);
        return;
    }
    if (sim_random(2)) {
        user->offset = 0;
        user->len = FILE_BYTES;
    }
    set_held(user, NOT_HELD);
    succeeded(vmio_unhold(user->handle, (off_t)user->offset, (off_t)user->len));
}

/* ---- Syncing and advice ---- */

static void do_sync(struct user *user)
{
    uint64_t losses = user->file->losses;
    size_t len = sim_random(2) ? user->len : 0;
    struct shared *known = &shared[user->index];

    if (succeeded(world_sync(user->file, user->handle, user->offset, len)) && len == 0)
        known->settled_losses = max_u64(known->settled_losses, losses);
}

static void do_sync_all(struct user *user)
{
    size_t since = user->file->model.now;

    if (succeeded(vmio_sync(world_cache)))
        disk_check_synced(user->file, 0, FILE_PAGES, since);
}

static void do_advise(struct user *user)
{
    succeeded(vmio_advise(user->handle, (off_t)user->offset, sim_random(4) ? (off_t)user->len : 0,
                          (enum vmio_advice)sim_random(VMIO_AUTOSYNC + 1)));
}

static void do_pin(struct user *user)
{
    off_t len = sim_random(4) ? (off_t)user->len : 0;

    succeeded((sim_random(2) ? vmio_pin : vmio_unpin)(user->handle, (off_t)user->offset, len));
}

static void do_set_option(struct user *user)
{
    static const char *const settings[][2] = {
        {"memory", "1M"},     {"memory", "1M"},       {"memory", "1200K"},     {"memory", "5M"},
        {"dirty.max", "4K"},  {"dirty.max", "64K"},   {"dirty.max", "75%"},    {"dirty.age", "0"},
        {"dirty.age", "30s"}, {"readahead.max", "0"}, {"readahead.max", "1M"},
    };
    const char *const *setting = settings[sim_random(COUNT_OF(settings))];

    succeeded(vmio_set(world_cache, setting[0], setting[1]));
}

static void do_close(struct user *user)
{
    succeeded(vmio_close(user->handle));
    user->handles[user->index] = NULL;
}

static void do_pause(struct user *user)
{
    sim_sleep(sim_random(NS_PER_MS << sim_random(16)));
}

static void do_fill_or_free_disk(struct user *user)
{
    user->file->device->is_full = sim_random(3) == 0;
}

static const struct operation {
    const char *name;
    void (*run)(struct user *);
    unsigned weight, feature;
    bool is_exclusive;
} operations[] = {
    {"read", do_read, 20},
    {"borrow", do_borrow, 5},
    {"pause", do_pause, 2},
    {"write", do_write, 20, 0, true},
    {"examine", do_examine, 3, 0, true},
    {"set_time", do_set_time, 1, 0, true},
    {"truncate", do_truncate, 2, FEATURE_RESIZE, true},
    {"allocate", do_allocate, 3, FEATURE_RESIZE, true},
    {"write_through", do_write_through, 3, FEATURE_WRITE_THROUGH, true},
    {"discard", do_discard, 1, FEATURE_DISCARD, true},
    {"hold", do_hold, 3, FEATURE_HOLD, true},
    {"sync", do_sync, 5, FEATURE_SYNC},
    {"sync_all", do_sync_all, 1, FEATURE_SYNC},
    {"advise", do_advise, 5, FEATURE_ADVICE},
    {"pin", do_pin, 3, FEATURE_PIN},
    {"set_option", do_set_option, 2, FEATURE_OPTIONS},
    {"close", do_close, 8, FEATURE_REOPEN},
    {"fill_or_free_disk", do_fill_or_free_disk, 2, FEATURE_FULL_DISK},
};

static const struct operation *choose_operation(void)
{
    for (;;) {
        const struct operation *operation = &operations[sim_random(COUNT_OF(operations))];
        if (!(operation->feature & ~features) && sim_random(20) < operation->weight)
            return operation;
    }
}

static void choose_range(struct user *user)
{
    static const uint64_t units[] = {1, 512, PAGE_BYTES};
    static const uint64_t lengths[] = {100, PAGE_BYTES, 4 * PAGE_BYTES, 16 * PAGE_BYTES,
                                       FILE_BYTES / 2};
    uint64_t unit = units[sim_random(COUNT_OF(units))];
    uint64_t *position = &user->positions[user->index];
    uint64_t places[] = {*position, sim_random(FILE_BYTES), sim_random(8 * PAGE_BYTES),
                         excess(user->file->model.size, sim_random(2 * PAGE_BYTES))};

    user->offset = round_down(places[sim_random(COUNT_OF(places))] % FILE_BYTES, unit);
    uint64_t longest = lengths[sim_random(COUNT_OF(lengths))];
    user->len = min_u64(round_up(1 + sim_random(longest), unit), FILE_BYTES - user->offset);
    *position = user->offset + user->len;
}

static bool choose_file(struct user *user, int index)
{
    if (!user->handles[index])
        user->handles[index] = open_file(index, "", O_RDWR | (sim_random(2) ? O_CREAT : 0));
    user->index = index;
    user->file = &disk.files[index];
    user->handle = user->handles[index];
    return user->handle != NULL;
}

static void operate(struct user *user, const struct operation *operation)
{
    bool *is_changing = &shared[user->index].is_changing;

    while (operation->is_exclusive && *is_changing)
        sim_await(is_changing);
    *is_changing |= operation->is_exclusive;
    choose_range(user);
    sim_log("file %d: %s %lu+%zu", user->index, operation->name, user->offset, user->len);
    operation->run(user);
    sim_log("file %d: %s is over", user->index, operation->name);
    if (operation->is_exclusive) {
        *is_changing = false;
        sim_wake(is_changing);
    }
    world_check();
}

void operations_begin(unsigned chosen_features)
{
    features = chosen_features;
    for (int i = 0; i < DISK_FILES; i++)
        shared[i] = (struct shared){.most_mtime_ns = ns_of(sim_wall_time())};
}

void *operations_run(void *count)
{
    struct user *user = calloc(1, sizeof *user);

    sim_check(user);
    for (unsigned i = 0; i < *(unsigned *)count; i++)
        if (choose_file(user, sim_random(2) ? user->index : (int)sim_random(DISK_FILES)))
            operate(user, choose_operation());
    give_back(user);
    for (int i = 0; i < DISK_FILES; i++)
        if (user->handles[i] && sim_random(2))
            succeeded(vmio_close(user->handles[i]));
    free(user);
    return NULL;
}

void operations_finish(void)
{
    struct user *user = calloc(1, sizeof *user);

    sim_check(user);
    faults.kinds = 0;
    disk.devices[0].is_full = disk.devices[1].is_full = false;
    sim_check(vmio_set(world_cache, "memory", "8M") == 0);
    for (int i = 0; i < DISK_FILES; i++) {
        sim_check(choose_file(user, i));
        user->offset = 0;
        user->len = FILE_BYTES;
        set_held(user, NOT_HELD);
        sim_check(vmio_unhold(user->handle, 0, 0) == 0);
        if (user->file->losses && world_sync(user->file, user->handle, 0, 0))
            do_discard(user);
        do_read(user);
    }
    sim_check(world_destroy_cache() == 0);
    for (int i = 0; i < DISK_FILES && !faults.struck; i++)
        sim_check(ns_of(disk.files[i].mtime) >= shared[i].least_mtime_ns &&
                  ns_of(disk.files[i].mtime) <= shared[i].most_mtime_ns);
    free(user);
}
