/* How streams share the part of the budget that is set aside for read-ahead. */
#pragma once

#include "file/record.h"

void streams_join(struct vmio_file *handle);
void streams_leave(struct vmio_file *handle);

/* The most that a handle may read ahead now, while it holds or lags behind by so many pages. */
uint32_t streams_window_max(struct vmio_file *handle, uint32_t held_pages, uint32_t lag_pages);
