/* Whether the dynamic loader will preload anything into a program. */
#include <fcntl.h>
#include <gelf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "cli/cli.h"
#include "util/error.h"

static bool find_program(const char *name, char path[PATH_MAX])
{
    const char *search_path = getenv("PATH") ?: "/bin:/usr/bin";
    const char *directories = strchr(name, '/') ? "" : search_path;

    for (size_t len;; directories += len + 1) {
        len = strcspn(directories, ":");
        snprintf(path, PATH_MAX, "%.*s%s%s", (int)len, directories, len ? "/" : "", name);
        bool found = access(path, X_OK) == 0;
        if (found || !directories[len])
            return found;
    }
}

static int check_loader_name(int fd, const GElf_Phdr *header, const char *program)
{
    char loader[PATH_MAX] = "";

    if (pread(fd, loader, min_u64(header->p_filesz, sizeof loader - 1), (off_t)header->p_offset) >
            0 &&
        strstr(loader, "/ld-musl-"))
        return fail(-ENOEXEC, "%s is linked with musl", program);
    return 0;
}

static int check_loader(int fd, const char *program)
{
    Elf *elf = elf_version(EV_CURRENT) == EV_NONE ? NULL : elf_begin(fd, ELF_C_READ, NULL);
    bool is_elf = elf && elf_kind(elf) == ELF_K_ELF;
    bool has_loader = false;
    GElf_Phdr header;

    for (int i = 0; is_elf && !has_loader && gelf_getphdr(elf, i, &header); i++)
        has_loader = header.p_type == PT_INTERP;
    elf_end(elf);
    if (has_loader)
        return check_loader_name(fd, &header, program);
    return is_elf ? fail(-ENOEXEC, "%s is statically linked", program) : 0;
}

int check_preloadable(const char *program)
{
    char path[PATH_MAX];
    struct stat st;

    /* If it cannot be run at all, exec will say why. */
    if (!find_program(program, path) || stat(path, &st) || !S_ISREG(st.st_mode))
        return 0;
    if (((st.st_mode & S_ISUID) && st.st_uid != getuid()) ||
        ((st.st_mode & S_ISGID) && st.st_gid != getgid()) ||
        (getuid() != 0 && getxattr(path, "security.capability", NULL, 0) > 0))
        return fail(-EPERM, "%s is setuid, setgid or has capabilities", program);

    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return 0;
    int error = check_loader(fd, program);
    close(fd);
    return error;
}
