/* Narrow tensors: f32 ones that the library stores in bf16, to halve their traffic. They arise only
 * in bf16 precision, on a device that keeps_bf16. An op gets a widened copy unless its call says
 * .takes_narrow, and tensor_evaluate and tensor_copy_into take them in any place. */
#ifndef NEAP_TENSOR_STORAGE_NARROW_H
#define NEAP_TENSOR_STORAGE_NARROW_H

#include "backends/kernels/matmul.h"
#include "tensor/tensor.h"

/* Whether products now take narrow operands as they are, and kernels do fused work. */
bool multiplies_narrow(const neap_ctx *ctx, neap_dtype dtype);

/* Whether results may be narrow too, as they may inside a block. */
bool gives_narrow(const neap_ctx *ctx, neap_dtype dtype);

/* Whether lines of this length start where tensor cores want them to. */
static inline bool suits_narrow(int64_t length) {
    return length > 0 && length % GPU_ROUNDED_LINE == 0;
}

/* Dense and uninitialised. */
struct tensor *tensor_new_stored(neap_ctx *ctx, neap_dtype dtype, neap_shape shape, bool is_narrow);

/* As tensor_dense, but what is narrow stays so. */
struct tensor *tensor_packed(const struct tensor *x);

/* A plain copy of a narrow tensor, with the same gradient. Any other is returned as it is. */
const struct tensor *read_if_narrow(const struct tensor *x);

/* Replaces each f32 tensor that is not NULL with a dense narrow one, in one launch if they are
 * dense. There are at most ROUNDED_AT_ONCE. */
void tensors_narrow(const struct tensor **tensors, int count);
const struct tensor *tensor_narrow(const struct tensor *x);

/* Copies of weights as products want them. A step's cache has the rounded ones, unless the arena is
 * too small for all weights. A block's has the rest, for its chunks to share. A zeroed cache is
 * empty, and of each kind only the outermost counts. */
struct weight_cache {
    struct prepared_weight *list;
    size_t count;
};
void weight_cache_open_for_step(neap_ctx *ctx, struct weight_cache *cache);
void weight_cache_open_for_block(neap_ctx *ctx, struct weight_cache *cache);
void weight_cache_close(neap_ctx *ctx, struct weight_cache *cache);

/* The cache's copy of a weight, if it has one. It decodes a weight that has a format. */
const struct tensor *weight_recall(const struct tensor *weight);
void weight_remember(const struct tensor *weight, const struct tensor *copy);

#endif
