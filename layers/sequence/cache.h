/* What the library's own layers use of a cache besides its public calls. */
#ifndef NEAP_LAYERS_SEQUENCE_CACHE_H
#define NEAP_LAYERS_SEQUENCE_CACHE_H

#include "layers/tree/layer.h"
#include "neap/cache.h"

bool is_cached_call(const neap_ctx *ctx);

/* Fails for a layer that slides a window along a cached call's new steps, and so misses the old. */
void cache_check_window(const neap_layer *layer, neap_tensor x, neap_shape window);

/* neap_cache_append for a layer that needs only the latest `reach` of the earlier steps. */
neap_tensor cache_append(neap_layer *layer, int slot, neap_tensor x, int axis, int64_t reach);

/* What earlier cached calls have appended, or NEAP_NONE. */
neap_tensor cache_recall(neap_layer *layer, int slot);

#endif
