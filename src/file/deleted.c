/* Files that have lost their last name, whose data need not be written. */
#include "file/files.h"
#include "file/writeback/sweep.h"

static void drop_unless_open(struct page *page, void *file)
{
    if (((struct file *)file)->handles == 0)
        pages_drop(page, DROP_ERASED);
}

static void drop_everything(struct file *file)
{
    file_freeze(file);
    if (file->handles == 0 && pages_are_many(file))
        pages_walk(file, ALL_PAGES, drop_unless_open, file);
    /* /proc can open even a deleted file again. */
    if (file->handles == 0) {
        if (file->writes) {
            file->writes->lost_error = 0;
            file->writes->unsynced = file->writes->has_mtime = false;
            file->writes->settled_changes = file->writes->changes;
        }
        pages_drop_rest(file, DROP_ERASED);
        file_clear_rules(file);
        file->stamp = 0;
    }
    file->may_be_deleted = false;
    file_thaw(file);
}

bool file_is_deleted(struct file *file, struct backing *backing)
{
    struct file_status status;

    backing_get(backing);
    bool has_no_name = !file->is_anonymous && file_status(file, backing->fd, &status) == 0 &&
                       status.st.st_nlink == 0;
    backing_put(cache_of(file), backing);
    return has_no_name;
}

/* A server's count of links may be old or made up, so what another name may show is written. */
static void write_for_other_names(struct writes *writes)
{
    writes_get(writes);
    if (!writes_error(writes))
        writeback_range(writes, ALL_PAGES, SWEEP_ALL);
    writes_put(writes);
}

void file_drop_if_deleted(struct file *file, struct backing *backing)
{
    if (file->is_unlinked && file->writes)
        write_for_other_names(file->writes);
    if (file->is_unlinked || file_is_deleted(file, backing))
        drop_everything(file);
}

void file_try_drop_if_deleted(struct file *file)
{
    if ((file->is_unlinked || file_is_deleted(file, file->writes->backing)) && !file->changing &&
        list_is_empty(&file->writes->in_flight))
        drop_everything(file);
}

void files_note_unlink(struct files *files, const struct stat *st)
{
    cache_lock(files->cache);
    struct file *file = file_find(files, st);

    if (file) {
        file->refs++;
        file->may_be_deleted = true;
        file->is_unlinked = !file->device->traits.local && st->st_nlink <= 1;
        if (file->handles == 0 && file->writes) {
            struct writes *writes = file->writes;
            writes_get(writes);
            file_drop_if_deleted(file, writes->backing);
            writes_put(writes);
        } else if (file->refs == 1 && st->st_nlink <= 1) {
            /* No descriptor keeps a new file from taking the number meanwhile. */
            if (pages_are_many(file))
                file_give_up_number(file);
            drop_everything(file);
        }
        file_put(file);
    }
    cache_unlock(files->cache);
}
