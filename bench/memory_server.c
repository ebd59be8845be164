/*
 * memory-server FILE MOUNTPOINT: the least that a FUSE server can do. It shows FILE under every
 * name, and answers each read straight from memory, with the kernel's cache out of the way.
 */
#define FUSE_USE_VERSION 35

#include <fcntl.h>
#include <fuse_lowlevel.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common.h"

#define FILE_INODE 2
#define TRUST_S 3600.0

static char *contents;
static size_t contents_bytes;

static struct stat attributes(fuse_ino_t inode)
{
    if (inode == FUSE_ROOT_ID)
        return (struct stat){.st_ino = inode, .st_mode = S_IFDIR | 0555, .st_nlink = 2};
    return (struct stat){.st_ino = inode,
                         .st_mode = S_IFREG | 0444,
                         .st_nlink = 1,
                         .st_size = (off_t)contents_bytes};
}

static void on_lookup(fuse_req_t request, fuse_ino_t parent, const char *name)
{
    fuse_reply_entry(request, &(struct fuse_entry_param){.ino = FILE_INODE,
                                                         .attr = attributes(FILE_INODE),
                                                         .attr_timeout = TRUST_S,
                                                         .entry_timeout = TRUST_S});
}

static void on_getattr(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *file)
{
    struct stat st = attributes(inode);

    fuse_reply_attr(request, &st, TRUST_S);
}

static void on_open(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *file)
{
    file->direct_io = 1;
    fuse_reply_open(request, file);
}

static void on_read(fuse_req_t request, fuse_ino_t inode, size_t len, off_t offset,
                    struct fuse_file_info *file)
{
    size_t start = (size_t)offset < contents_bytes ? (size_t)offset : contents_bytes;
    size_t left = contents_bytes - start;

    fuse_reply_buf(request, contents + start, len < left ? len : left);
}

/* On huge pages, as vmio's frames are. */
static void load(const char *path)
{
    int fd = (int)must(open(path, O_RDONLY), path);

    contents_bytes = (size_t)must(lseek(fd, 0, SEEK_END), path);
    contents =
        mmap(NULL, contents_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    must(contents == MAP_FAILED ? -1 : 0, "mmap");
    madvise(contents, contents_bytes, MADV_HUGEPAGE);
    if ((size_t)must(pread(fd, contents, contents_bytes, 0), path) != contents_bytes)
        die("%s is too large", path);
    close(fd);
}

int main(int argc, char **argv)
{
    static const struct fuse_lowlevel_ops operations = {
        .lookup = on_lookup, .getattr = on_getattr, .open = on_open, .read = on_read};
    struct fuse_args arguments = FUSE_ARGS_INIT(1, argv);

    if (argc != 3)
        die("give a file and a mount point");
    load(argv[1]);
    struct fuse_session *session =
        fuse_session_new(&arguments, &operations, sizeof operations, NULL);
    if (!session || fuse_set_signal_handlers(session) || fuse_session_mount(session, argv[2]))
        die("cannot mount %s", argv[2]);
    int result = fuse_session_loop(session);
    fuse_session_unmount(session);
    fuse_session_destroy(session);
    return result < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
