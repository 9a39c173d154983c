/* Multiplying streams by factors and by triangles, so that it can be undone. Each call works in
 * place on a dense stream, and does nothing for NULL. */
#ifndef NEAP_TENSOR_EXACT_H
#define NEAP_TENSOR_EXACT_H

#include "tensor/stream.h"

/* The factor broadcasts to the stream, and its size is at least `least`. If `keeps_lost`, this
 * returns the bits that the product lost, or NULL where it can lose none. */
struct tensor *stream_multiply(const struct tensor *stream, const struct tensor *factor,
                               double least, bool keeps_lost);

/* Exact given those bits. With NULL it may be off by 1 / factor of the stream's units. */
void stream_divide(const struct tensor *stream, const struct tensor *factor, double least,
                   const struct tensor *lost);

/* Along an axis, multiplies by one triangle of a matrix with ones for its diagonal, or undoes that.
 */
void stream_shear(const struct tensor *stream, int axis, const struct tensor *matrix, bool lower,
                  bool undoes);

/* What the multiplications of one block have lost, in their order. A zeroed one is empty. */
struct lost_bits {
    struct tensor **at;
    size_t count;
    bool is_filling; /* so that products keep theirs, and nothing takes any */
};

/* Takes over the tensor, which may be NULL. */
void lost_bits_add(neap_ctx *ctx, struct lost_bits *lost, struct tensor *bits);
void lost_bits_clear(struct lost_bits *lost);

/* The first two with the current frame's lost bits, if it has any: the last in are the first out.
 */
void stream_multiply_in_frame(const struct tensor *stream, const struct tensor *factor,
                              double least);
void stream_divide_in_frame(const struct tensor *stream, const struct tensor *factor, double least);

/* Whether that can be a least factor. */
bool is_least_factor(double least);

#endif
