/* What a call of an op is given when bench/ops.py times it. That script writes the calls in C, and
 * compiles them against this header. */
#ifndef NEAP_BENCH_OP_RIG_H
#define NEAP_BENCH_OP_RIG_H

#include <neap.h>

enum { MOST_OPERANDS = 8 };

struct rig {
    neap_ctx *ctx;
    neap_key key;
    neap_sparse_matrix matrix;
    neap_tensor operands[MOST_OPERANDS], results[MOST_OPERANDS];
};

typedef neap_tensor op_call(struct rig *rig);

#endif
