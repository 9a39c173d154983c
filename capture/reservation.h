/* Claims: a footprint's memory, taken from the arena for the length of one playback. */
#ifndef NEAP_CAPTURE_RESERVATION_H
#define NEAP_CAPTURE_RESERVATION_H

#include "capture/footprint.h"

struct claim {
    struct extent **extents;
    size_t count;
};

/* Moves the user's tensors out of the spans and the inputs into their berths, and takes the rest.
 * Returns false, which need not be an error, if something in the way cannot be moved. A claim is to
 * be released either way. */
bool claim_footprint(neap_ctx *ctx, struct claim *claim, const struct footprint *footprint,
                     struct tensor *const *inputs);
void claim_release(neap_ctx *ctx, struct claim *claim);

/* After a playback and the claim's release: new tensors for what the calls left in the berths. */
void claim_outputs(neap_ctx *ctx, const struct footprint *footprint, struct tensor **outputs);

#endif
