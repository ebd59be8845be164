/* One request for neighbouring pages, with short gaps in it, is cheaper than several. */
#pragma once

#include "util/base.h"

enum run_page {
    RUN_WANTED,
    RUN_GAP, /* not wanted, but harmless */
    RUN_END,
};

/* Counts the pages from first, which is wanted, to the last wanted one that can be joined to it. */
static inline uint32_t run_length(uint64_t first, uint64_t max_pages, uint32_t max_gap,
                                  enum run_page (*classify)(const void *context, uint64_t number),
                                  const void *context)
{
    uint32_t length = 1;

    for (uint32_t next = 1; next < max_pages && next - length <= max_gap; next++) {
        enum run_page page = classify(context, first + next);
        if (page == RUN_END)
            break;
        if (page == RUN_WANTED)
            length = next + 1;
    }
    return length;
}
