/* A checksum: a trace of some tensors taken in the first pass, and compared with one taken in
 * backward. It catches a wrong inverse, an impure callback and a kernel that is not deterministic.
 * The trace is a checksum where the two must be equal, and otherwise a few sampled elements. */
#ifndef NEAP_REVERSIBLE_ENGINE_CHECKSUM_H
#define NEAP_REVERSIBLE_ENGINE_CHECKSUM_H

#include "tensor/context.h"

enum checksum_time { CHECKSUM_FORWARD, CHECKSUM_BACKWARD };

/* A zeroed one sees nothing. */
struct block_checksum {
    struct tensor *traces; /* [2, ..] */
    double tolerance;
};

/* `checksums` is zeroed int32 [.., 2], of which the checksum takes one row if the tolerance is
 * 0. */
struct block_checksum checksum_open(const struct tensor *checksums, int64_t row, double tolerance,
                                    int tensor_count);
void checksum_close(struct block_checksum *checksum);

/* For a kernel that takes the checksum on its way. NULL unless the checksum takes one. */
uint32_t *checksum_word(const struct block_checksum *checksum, enum checksum_time time);

void checksum_take(const struct block_checksum *checksum, enum checksum_time time,
                   const struct tensor *const *tensors, int count);

/* Raises a fault, with `complaint` as its message, if the two traces differ. */
void checksum_verify(const struct block_checksum *checksum, const char *path,
                     const char *complaint);

#endif
