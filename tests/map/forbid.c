/*
 * forbid CALL[,CALL]... PROGRAM [ARG]...: runs a program for which these calls give EPERM.
 */
#include <errno.h>
#include <seccomp.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    int error = argc < 3 || !filter;

    for (char *name; !error && (name = strsep(&argv[1], ","));)
        error =
            seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), seccomp_syscall_resolve_name(name), 0);
    if (!error && seccomp_load(filter) == 0)
        execvp(argv[2], argv + 2);
    perror("forbid");
    return 2;
}
