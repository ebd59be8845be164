/* Recounts the engine's pages, and compares every count, list and flag. No lock may be held. */
#pragma once

#include "engine/layers.h"

void check_invariants(struct vmio_cache *engine);
