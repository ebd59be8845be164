/*
 * Lazy handles: opened for reading from what is cached, without a word to the source. One connects,
 * and so gets its descriptor, when it first needs something that the cache lacks.
 */
#include <fcntl.h>
#include <stdlib.h>

#include "file/files.h"

static uint64_t wall_ns(const struct cache *cache)
{
    struct timespec now = cache->system->wall_time();

    return (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
}

bool file_is_current(const struct file *file, const struct known_file *known)
{
    uint64_t stamp = stamp_of(&known->st);

    if (file->is_suspect || file->is_reported || file->lacks_pins)
        return false;
    if (file->stamp)
        return file->stamp == stamp;
    return file->seen_stamp == stamp &&
           excess(wall_ns(cache_of(file)), file->seen_ns) < known->recent_ns;
}

void files_free_number(struct files *files, const struct stat *st)
{
    const struct file *file = file_find(files, st);

    if (file && file->handles && !files_backing(files, st))
        files_supersede(files, st);
}

/* Its number may have passed from another file. */
static bool is_record_of(const struct file *file, const struct known_file *known)
{
    return known->owner ? file->owner == known->owner : file->birth == (uint64_t)known->birth_ns;
}

static struct file *add_record(const struct known_file *known)
{
    struct files *files = known->device->files;
    struct file *file = file_add_known(known->device, known->st.st_ino, known->birth_ns);
    if (!file)
        return NULL;

    file->owner = known->owner;
    if (file->owner)
        files->retain_owner(file->owner);
    file_adopt(file, &known->st, files->cache->system->wall_time());
    return file;
}

/* Returns the record with a reference, or NULL. */
static struct file *find_record(const struct known_file *known)
{
    struct file *file = file_find(known->device->files, &known->st);

    /* Its first read would open it anyway, and could then no longer follow a change. */
    if (known->st.st_size && !known->is_held_elsewhere && !(file && file->page_count))
        return NULL;
    if (!file)
        return add_record(known);
    if (file->writes || !is_record_of(file, known) || !file_is_current(file, known))
        return NULL;
    file->refs++;
    return file;
}

struct vmio_file *handle_open_lazy(const struct known_file *known, uid_t user,
                                   struct lazy_open *lazy)
{
    struct files *files = known->device->files;
    struct vmio_file *handle = malloc(sizeof *handle);
    struct file *file = handle ? find_record(known) : NULL;
    if (!file) {
        free(handle);
        return NULL;
    }

    *handle = (struct vmio_file){
        .file = file,
        .cache = files->cache,
        .lazy = lazy,
        .flags = O_RDONLY,
        .user = user,
        .readable = true,
        .is_exclusive =
            known->is_exclusive || options_value(&files->cache->options, OPTION_WRITE_EXCLUSIVE, 0),
    };
    list_init(&handle->link);
    list_init(&handle->stream_link);
    list_move_back(&files->handles, &handle->link);
    file->handles++;
    return handle;
}

int handle_connect(struct vmio_file *handle, enum on_change on_change)
{
    return handle->backing ? 0 : handle->lazy->connect(handle->lazy, on_change);
}
