/* What the machine has to offer. */
#pragma once

#include "core/base.h"

uint64_t machine_ram_bytes(void);

/* The RAM, or the limit of the process's cgroup if that is lower. */
uint64_t machine_usable_bytes(void);
