/* An op of our own: softplus(x) = log(1 + exp(x)), as a pair of kernels over raw buffers. */
#ifndef SOFTPLUS_H
#define SOFTPLUS_H

#include <neap.h>

/* Registers the op, for neap_apply_op. The context owns it. */
neap_op *softplus_op(neap_ctx *ctx);

#endif
