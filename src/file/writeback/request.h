/* Backing writes: gathers the next run of a sweep into one request, and accounts for its end. */
#pragma once

#include "file/write/state.h"

enum request_step {
    REQUEST_SUBMITTED,
    REQUEST_BLOCKED, /* until a copy, a write in flight or a pause ends; whoever ends it pumps */
    REQUEST_NONE_LEFT,
};

enum request_step request_next(struct sweep *sweep);

/* Whether any of the file's first so many requests is still in flight. */
bool request_is_in_flight(const struct writes *writes, uint64_t requests);

/* One past the highest page that is in flight, or 0. */
uint64_t request_flight_end(const struct writes *writes);
