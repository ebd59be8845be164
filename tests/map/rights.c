#include "rights.h"

#include <errno.h>
#include <linux/userfaultfd.h>
#include <seccomp.h>
#include <sys/ioctl.h>

int restrict_userfaultfd(bool allows_user_mode)
{
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    uint32_t refuse = SCMP_ACT_ERRNO(EPERM);
    scmp_datum_t mask = allows_user_mode ? UFFD_USER_MODE_ONLY : 0;
    int error = seccomp_rule_add(filter, refuse, SCMP_SYS(userfaultfd), 1,
                                 SCMP_A0(SCMP_CMP_MASKED_EQ, mask, 0UL)) ||
                seccomp_rule_add(filter, refuse, SCMP_SYS(ioctl), 1,
                                 SCMP_A1(SCMP_CMP_EQ, USERFAULTFD_IOC_NEW)) ||
                seccomp_load(filter);

    seccomp_release(filter);
    return error;
}
