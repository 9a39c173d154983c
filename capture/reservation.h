/* Reservations: a footprint's memory, taken from the arena for the length of one launch. */
#ifndef NEAP_CAPTURE_RESERVATION_H
#define NEAP_CAPTURE_RESERVATION_H

#include "capture/footprint.h"

struct reservation {
    struct extent **extents;
    size_t count;
};

/* Moves the user's tensors out of the spans and the inputs into their placements, and takes the
 * rest. Returns false, which need not be an error, if something in the way cannot be moved. A
 * reservation is to be released either way. */
bool reserve_footprint(neap_ctx *ctx, struct reservation *reservation,
                       const struct footprint *footprint, struct tensor *const *inputs);
void reservation_release(neap_ctx *ctx, struct reservation *reservation);

/* After a launch and the reservation's release: new tensors for what the calls left in the
 * placements. */
void take_outputs(neap_ctx *ctx, const struct footprint *footprint, struct tensor **outputs);

#endif
