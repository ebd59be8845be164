/* How streams share the part of the budget that is set aside for read-ahead. */
#pragma once

#include "file/record.h"

void streams_join(struct vmio_file *handle);
void streams_leave(struct vmio_file *handle);

/* The latency that read-ahead can hide: none, where requests go one by one. */
uint64_t streams_latency_ns(const struct device *device);

/* The most that a handle may read ahead now, while it holds or lags behind by so many pages. */
uint32_t streams_window_max(struct vmio_file *handle, uint32_t held_pages, uint32_t lag_pages);
