#pragma once

#include <stdbool.h>

/* From now on the kernel answers as to an ordinary user, or as to anyone in a container. */
int restrict_userfaultfd(bool allows_user_mode);
