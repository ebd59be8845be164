#include "mount/fuse/request.h"

#include <fcntl.h>

/* Places are in the bytes after the header, plus one; 0 for none. */
#define FIRST 1
#define AT(type, member) (offsetof(struct type, member) + 1)
#define AFTER(type) (sizeof(struct type) + 1)

static const struct layout {
    const char *word;
    enum effect effect;
    uint8_t file_at, other_file_at, other_inode_at, name_at, new_name_at, xattr_at;
} layouts[] = {
    [FUSE_LOOKUP] = {"lookup", QUESTION, .name_at = FIRST},
    [FUSE_GETATTR] = {"stat", QUESTION},
    [FUSE_READLINK] = {"readlink", QUESTION},
    [FUSE_STATFS] = {"statfs", QUESTION},
    [FUSE_GETXATTR] = {"getxattr", QUESTION, .xattr_at = AFTER(fuse_getxattr_in)},
    [FUSE_LISTXATTR] = {"getxattr", QUESTION},
    [FUSE_READDIR] = {"list", QUESTION},
    [FUSE_READDIRPLUS] = {"list", QUESTION},
    [FUSE_OPEN] = {"open", QUESTION},
    [FUSE_READ] = {"read", QUESTION, AT(fuse_read_in, fh)},
    [FUSE_LSEEK] = {NULL, QUESTION, AT(fuse_lseek_in, fh)},
    [FUSE_FLUSH] = {NULL, WAIT, AT(fuse_flush_in, fh)},
    [FUSE_FSYNC] = {"fsync", WAIT, AT(fuse_fsync_in, fh)},
    [FUSE_FSYNCDIR] = {"fsync", WAIT},
    [FUSE_WRITE] = {"write", CHANGE, AT(fuse_write_in, fh)},
    /* The kernel leaves a 0 in a change of attributes that is not made through a file. */
    [FUSE_SETATTR] = {"setattr", CHANGE, AT(fuse_setattr_in, fh)},
    [FUSE_FALLOCATE] = {"allocate", CHANGE, AT(fuse_fallocate_in, fh)},
    [FUSE_COPY_FILE_RANGE] = {"copy", CHANGE, AT(fuse_copy_file_range_in, fh_in),
                              AT(fuse_copy_file_range_in, fh_out),
                              AT(fuse_copy_file_range_in, nodeid_out)},
    [FUSE_IOCTL] = {NULL, CHANGE},
    [FUSE_SETXATTR] = {"setxattr", CHANGE},
    [FUSE_REMOVEXATTR] = {"setxattr", CHANGE},
    [FUSE_UNLINK] = {"unlink", CHANGE, .name_at = FIRST},
    [FUSE_RMDIR] = {"rmdir", CHANGE, .name_at = FIRST},
    [FUSE_RENAME] = {"rename", CHANGE, .other_inode_at = AT(fuse_rename_in, newdir)},
    [FUSE_RENAME2] = {"rename", CHANGE, .other_inode_at = AT(fuse_rename2_in, newdir)},
    [FUSE_LINK] = {"link", CHANGE, .other_inode_at = AT(fuse_link_in, oldnodeid),
                   .new_name_at = AFTER(fuse_link_in)},
    [FUSE_SYMLINK] = {"symlink", CHANGE, .new_name_at = FIRST},
    [FUSE_MKNOD] = {"mknod", CHANGE, .new_name_at = AFTER(fuse_mknod_in)},
    [FUSE_MKDIR] = {"mkdir", CHANGE, .new_name_at = AFTER(fuse_mkdir_in)},
    [FUSE_CREATE] = {"create", CHANGE, .new_name_at = AFTER(fuse_create_in)},
};

static const void *argument_at(const struct fuse_in_header *header, uint8_t place)
{
    return place ? (const char *)(header + 1) + place - 1 : NULL;
}

static uint64_t number_at(const struct fuse_in_header *header, uint8_t place)
{
    return place ? *(const uint64_t *)argument_at(header, place) : 0;
}

static void decode_transfer(struct request *request)
{
    const struct fuse_read_in *in = argument_at(request->header, FIRST); /* a write's is alike */

    request->flags = (int)in->flags;
    request->offset = in->offset;
    request->size = in->size;
    if (request->kernel_opcode == FUSE_WRITE)
        request->is_for_pages = (in->read_flags & FUSE_WRITE_CACHE) != 0;
    else if ((request->is_for_pages = !(in->read_flags & FUSE_READ_LOCKOWNER)))
        request->effect = WAIT;
}

struct request request_decode(const struct fuse_in_header *header, uint32_t kernel_opcode)
{
    const struct layout *layout = &layouts[header->opcode < COUNT_OF(layouts) ? header->opcode : 0];
    struct request request = {
        .header = header,
        .kernel_opcode = kernel_opcode,
        .effect = layout->effect,
        .word = layout->word,
        .inodes = {header->nodeid, number_at(header, layout->other_inode_at)},
        .files = {number_at(header, layout->file_at), number_at(header, layout->other_file_at)},
        .may_have_file = layout->file_at != 0,
        .name = argument_at(header, layout->name_at),
        .xattr = argument_at(header, layout->xattr_at),
    };

    if (kernel_opcode != OPCODE_TMPFILE)
        request.new_name = argument_at(header, layout->new_name_at);
    if (kernel_opcode == FUSE_READ || kernel_opcode == FUSE_WRITE)
        decode_transfer(&request);
    if (kernel_opcode == FUSE_OPEN) {
        request.flags = (int)((const struct fuse_open_in *)argument_at(header, FIRST))->flags;
        request.effect = request.flags & O_TRUNC ? CHANGE : QUESTION;
    }
    return request;
}
