/* The work around a recurrence, as arguments for a back end's other kernels. None of it depends on
 * the step before, so each product covers a whole segment. */
#ifndef NEAP_BACKENDS_KERNELS_MATH_RECURRENT_PRODUCTS_H
#define NEAP_BACKENDS_KERNELS_MATH_RECURRENT_PRODUCTS_H

#include "backends/kernels/kernels.h"

static inline int64_t gate_width(const struct recurrent_args *args) {
    return gate_count(args->cell) * args->hidden;
}

static inline void *reserve_at(const struct recurrent_args *args, int64_t element) {
    return (char *)args->reserve + element * (args->dtype == NEAP_F64 ? 8 : 4);
}

/* A step's rows of the three arrays of a cell_reserve. */
static inline void *gates_at(const struct recurrent_args *args, int64_t step) {
    return reserve_at(args, cell_reserve_of(args).gates + step * args->batch * gate_width(args));
}

static inline void *before_at(const struct recurrent_args *args, int64_t step) {
    return reserve_at(args, cell_reserve_of(args).before + step * args->batch * args->hidden);
}

static inline void *extra_at(const struct recurrent_args *args, int64_t step) {
    return reserve_at(args, cell_reserve_of(args).extra + step * args->batch * args->hidden);
}

/* out [m, n] = a [m, k] times b [k, n]. A step's product is too small to pay for a copy of the
 * weights in bf16, so TF32 stands in for that. */
static inline struct matmul_args product_for(const struct recurrent_args *args, int64_t m,
                                             int64_t n, int64_t k, struct matrix a, struct matrix b,
                                             void *out) {
    /* C and C++ share no way to name fields in an initialiser. */
    struct matmul_args product;
    memset(&product, 0, sizeof product);
    product.dtype = args->dtype;
    product.precision =
        args->precision == NEAP_PRECISION_F32 ? NEAP_PRECISION_F32 : NEAP_PRECISION_TF32;
    product.batches = 1;
    product.m = m;
    product.n = n;
    product.k = k;
    product.a = a;
    product.b = b;
    product.out = out;
    return product;
}

/* out [rows, gate_width] = from [rows, width] times the weight's transpose, plus the bias. */
static inline struct matmul_args into_gates(const struct recurrent_args *args, int64_t rows,
                                            const void *from, int64_t width, const void *weight,
                                            const void *bias, void *out) {
    struct matrix a = {from, width, 0, false, false}, b = {weight, width, 0, true, false};
    struct matmul_args product = product_for(args, rows, gate_width(args), width, a, b, out);
    product.bias = bias;
    return product;
}

/* out [rows, width] = dgates [rows, gate_width] times the weight. */
static inline struct matmul_args out_of_gates(const struct recurrent_args *args, int64_t rows,
                                              const void *dgates, const void *weight, int64_t width,
                                              void *out) {
    struct matrix a = {dgates, gate_width(args), 0, false, false},
                  b = {weight, width, 0, false, false};
    return product_for(args, rows, width, gate_width(args), a, b, out);
}

/* Puts `a` in the place of the gates. */
static inline struct matmul_args input_product(const struct recurrent_args *args) {
    return into_gates(args, args->steps * args->batch, args->x, args->in, args->input_weight,
                      args->input_bias, gates_at(args, 0));
}

/* The gradients that one side, a or b, gives once its own lie in the place of the gates. Those
 * whose `out` is NULL are not wanted. */
struct side_gradients {
    struct matmul_args weight, source;
    struct reduce_args bias;
};

static inline struct side_gradients side_gradients_of(const struct recurrent_args *args,
                                                      bool is_input) {
    int64_t rows = args->steps * args->batch, width = is_input ? args->in : args->hidden;
    const void *dgates = gates_at(args, 0);
    struct matrix a = {dgates, gate_width(args), 0, true, false};
    struct matrix b = {is_input ? args->x : before_at(args, 0), width, 0, false, false};
    struct side_gradients side = {
        product_for(args, gate_width(args), width, rows, a, b,
                    is_input ? args->dinput_weight : args->drecurrent_weight),
        out_of_gates(args, rows, dgates, args->input_weight, args->in, is_input ? args->dx : NULL),
        {args->dtype, REDUCE_SUM, true, false, 1, rows, gate_width(args), dgates,
         is_input ? args->dinput_bias : args->drecurrent_bias, NULL, 0}};
    side.weight.accumulate = true;
    return side;
}

/* Turns a GRU's gradient of b into that of a. */
static inline struct copy_args candidate_copy(const struct recurrent_args *args) {
    int64_t rows = args->steps * args->batch;
    struct copy_args copy = {args->dtype,
                             args->dtype,
                             {2, rows * args->hidden, {rows, args->hidden}},
                             {reserve_at(args, cell_reserve_of(args).gates + GRU_N * args->hidden),
                              {gate_width(args), 1},
                              false},
                             {extra_at(args, 0), {args->hidden, 1}, false}};
    return copy;
}

#endif
