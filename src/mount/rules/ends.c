/* Which pages the rules head and tail mean. */
#include "mount/rules/apply.h"

bool has_ends(struct file_ends ends)
{
    return ends.head_bytes || ends.tail_bytes;
}

struct end_pages end_pages_of(struct file_ends ends, uint64_t size)
{
    uint64_t head_end =
        has_ends(ends) ? pages_for(min_u64(ends.head_bytes, INT64_MAX)) : END_OF_PAGES;
    uint64_t end = max_u64(pages_for(size), head_end);
    uint64_t tail_first = ends.tail_bytes ? page_of(excess(size, ends.tail_bytes)) : end;

    return (struct end_pages){{0, head_end}, {max_u64(tail_first, head_end), end}};
}
