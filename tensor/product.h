/* Matrix products of whole tensors, which are already checked. NULL gives NULL. */
#ifndef NEAP_TENSOR_PRODUCT_H
#define NEAP_TENSOR_PRODUCT_H

#include "tensor/tensor.h"

/* a [.., m, k] times b [.., k, n], whose leading axes are equal, plus bias [n] unless NULL. */
struct tensor *tensor_product(const struct tensor *a, const struct tensor *b,
                              const struct tensor *bias);

/* Adds a times b to the dense out [.., m, n], or overwrites that with it. */
void tensor_product_into(struct tensor *out, const struct tensor *a, const struct tensor *b,
                         bool adds);

/* The same for a weight [k, n]. It is read as it is stored, and its format changes no bit. */
struct tensor *weight_product(const struct tensor *a, const struct tensor *weight,
                              const struct tensor *bias);
void weight_product_into(struct tensor *out, const struct tensor *a, const struct tensor *weight,
                         bool adds);

/* weight_product, whose result is narrow if it may be and its rows suit that. */
struct tensor *weight_product_stored(const struct tensor *a, const struct tensor *weight,
                                     const struct tensor *bias, bool may_be_narrow);

#endif
