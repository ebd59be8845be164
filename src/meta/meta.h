#pragma once
#include "file/api.h"
struct meta {
    struct files *files;
};
static inline void meta_init(struct meta *m, struct files *f)
{
    m->files = f;
}
static inline void meta_stop(struct meta *m)
{
}
static inline bool meta_evict(struct meta *m, uint32_t idle)
{
    return false;
}
