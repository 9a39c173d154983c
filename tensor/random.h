/* Random keys and draws inside the library. */
#ifndef NEAP_TENSOR_RANDOM_H
#define NEAP_TENSOR_RANDOM_H

#include "backends/kernels/kernels.h"
#include "runtime/hash.h"
#include "tensor/tensor.h"

/* Fills a dense tensor, and returns it. The dtype, count and output of `draw` come from `out`. */
struct tensor *tensor_draw(struct tensor *out, struct random_args draw);

/* Dropout at a rate from 0 to 1 drops an element whose random word is below the threshold, and
 * multiplies the others by the scale. */
uint32_t dropout_threshold(double rate);
double dropout_scale(double rate);

#endif
