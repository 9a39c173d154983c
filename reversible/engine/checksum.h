/* A witness: a trace of some tensors taken in the first pass, and compared with one taken in
 * backward. It catches a wrong inverse, an impure callback and a kernel that is not deterministic.
 * The trace is a checksum where the two must be equal, and otherwise a few sampled elements. */
#ifndef NEAP_REVERSIBLE_ENGINE_CHECKSUM_H
#define NEAP_REVERSIBLE_ENGINE_CHECKSUM_H

#include "runtime/context.h"

enum witness_time { WITNESS_FORWARD, WITNESS_BACKWARD };

/* A zeroed one sees nothing. */
struct witness {
    struct tensor *traces; /* [2, ..] */
    double tolerance;
};

/* `checksums` is zeroed int32 [.., 2], of which the witness takes one row if the tolerance is 0. */
struct witness witness_open(const struct tensor *checksums, int64_t row, double tolerance,
                            int tensor_count);
void witness_close(struct witness *witness);

/* For a kernel that takes the checksum on its way. NULL unless the witness takes one. */
uint32_t *witness_checksum(const struct witness *witness, enum witness_time time);

void witness_take(const struct witness *witness, enum witness_time time,
                  const struct tensor *const *tensors, int count);

/* Raises a fault, with `complaint` as its message, if the two traces differ. */
void witness_verify(const struct witness *witness, const char *path, const char *complaint);

#endif
