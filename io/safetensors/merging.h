/* Adds a LoRA adapter to the pieces of its weight on their way to a file. That happens on the host,
 * so that the model stays as it is and the arena gives nothing. */
#ifndef NEAP_IO_SAFETENSORS_MERGING_H
#define NEAP_IO_SAFETENSORS_MERGING_H

#include "layers/linear.h"

/* The weight gains left [rows, rank] times right [rank, columns]. */
struct merging {
    double *left, *right;
    double *sums; /* for one row */
    int64_t rank, columns;
};

/* For a layer that has an adapter, and for its weight or that weight's transpose. Free it also
 * after a failure. */
bool merging_begin(struct merging *merging, const struct linear *linear, bool is_turned);

/* The same from the factors, for a weight [out, in], or [in, out] if it transposes. */
bool merging_from(struct merging *merging, neap_tensor down, neap_tensor up, double scale,
                  bool transposes);

void merging_free(struct merging *merging);

/* `piece` holds `count` elements of the weight, from `first`. */
void merging_apply(const struct merging *merging, neap_dtype dtype, void *piece, int64_t first,
                   int64_t count);

#endif
