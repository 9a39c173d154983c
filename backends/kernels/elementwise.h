/* The kernels that treat each element by itself. */
#ifndef NEAP_BACKENDS_KERNELS_ELEMENTWISE_H
#define NEAP_BACKENDS_KERNELS_ELEMENTWISE_H

#include "backends/kernels/fault.h"
#include "backends/kernels/math/pointwise.h"
#include "backends/kernels/row.h"

/* The index space of a strided kernel, of rank 1 or more, with axes merged wherever every operand
 * allows. A dense or scalar operand thus has rank 1 and a stride of 1 or 0. */
struct walk {
    int rank;
    int64_t count;
    int64_t dims[NEAP_MAX_RANK];
};

struct strided {
    void *data;
    int64_t strides[NEAP_MAX_RANK];
    bool is_narrow; /* only for map, find_nan, and a copy of f32 to f32 */
};

/* An element that is broadcast counts once. */
HOST_INLINE double strided_bytes(neap_dtype dtype, const struct walk *walk,
                                 const struct strided *operand) {
    int64_t count = 1;
    for (int axis = 0; axis < walk->rank; axis++)
        count *= operand->strides[axis] ? walk->dims[axis] : 1;
    return stored_bytes(dtype, operand->is_narrow, count);
}

/* out = value, converted as by store_real. Any dtype. */
struct fill_args {
    neap_dtype dtype;
    int64_t count;
    double value;
    void *out;
};

HOST_INLINE struct cost fill_cost(const struct fill_args *args) {
    return cost_of(0, array_bytes(args->dtype, args->count));
}

/* out = x, converted as by convert_element. Any two dtypes. x's strides may be negative. Needs no
 * scratch. */
struct copy_args {
    neap_dtype out_dtype, x_dtype;
    struct walk walk;
    struct strided out, x;
};

HOST_INLINE struct cost copy_cost(const struct copy_args *args) {
    return cost_of(0, strided_bytes(args->out_dtype, &args->walk, &args->out) +
                          strided_bytes(args->x_dtype, &args->walk, &args->x));
}

/* Each narrow `to` = its `from`, of f32. A count may be 0. */
enum { ROUNDED_AT_ONCE = 4 };
struct round_args {
    struct rounded_array {
        int64_t count;
        const void *from;
        void *to;
    } arrays[ROUNDED_AT_ONCE];
};

HOST_INLINE struct cost round_cost(const struct round_args *args) {
    double bytes = 0;
    for (int i = 0; i < ROUNDED_AT_ONCE; i++)
        bytes += 1.5 * array_bytes(NEAP_F32, args->arrays[i].count);
    return cost_of(0, bytes);
}

enum map_part { MAP_VALUE, MAP_DX, MAP_DY };

/* out = one expression of a row in pointwise.h. An operand that the expression does not read is a
 * duplicate of one that it does. `out` may be the very same elements as an input. The values of the
 * arithmetic rows also take int32, int64 and uint8, computed in int64 and wrapped. */
struct map_args {
    neap_dtype dtype;
    enum pointwise_op op;
    enum map_part part;
    double p, q;
    struct walk walk;
    struct strided out, x, y, z, g;
    struct strided dy; /* fused, with MAP_DX of mul or swiglu: gets MAP_DY, unless it is NULL */
};

HOST_INLINE struct cost map_cost(const struct map_args *args) {
    const struct strided *inputs[] = {&args->x, &args->y, &args->z, &args->g};
    double bytes = strided_bytes(args->dtype, &args->walk, &args->out);
    for (size_t i = 0; i < sizeof inputs / sizeof *inputs; i++) {
        size_t first = 0;
        while (inputs[first]->data != inputs[i]->data)
            first++;
        bytes += first == i ? strided_bytes(args->dtype, &args->walk, inputs[i]) : 0;
    }
    bytes += args->dy.data ? strided_bytes(args->dtype, &args->walk, &args->dy) : 0;
    return cost_of((double)args->walk.count, bytes);
}

enum relation { RELATION_EQUAL, RELATION_NOT_EQUAL, RELATION_LESS, RELATION_LESS_EQUAL };

/* bool out = x `relation` y. Any dtype. */
struct compare_args {
    neap_dtype dtype;
    enum relation relation;
    struct walk walk;
    struct strided out, x, y;
};

HOST_INLINE struct cost compare_cost(const struct compare_args *args) {
    return cost_of(0, strided_bytes(NEAP_BOOL, &args->walk, &args->out) +
                          strided_bytes(args->dtype, &args->walk, &args->x) +
                          strided_bytes(args->dtype, &args->walk, &args->y));
}

/* out = condition ? x : y, with a bool condition. Any dtype. */
struct where_args {
    neap_dtype dtype;
    struct walk walk;
    struct strided out, condition, x, y;
};

HOST_INLINE struct cost where_cost(const struct where_args *args) {
    return cost_of(0, strided_bytes(args->dtype, &args->walk, &args->out) +
                          strided_bytes(NEAP_BOOL, &args->walk, &args->condition) +
                          strided_bytes(args->dtype, &args->walk, &args->x) +
                          strided_bytes(args->dtype, &args->walk, &args->y));
}

/* Raises FAULT_NAN, with `in_derivative` as its value, if x has a NaN. */
struct find_nan_args {
    neap_dtype dtype;
    bool in_derivative;
    struct walk walk;
    struct strided x;
    struct fault_target fault;
};

HOST_INLINE struct cost find_nan_cost(const struct find_nan_args *args) {
    return cost_of(0, strided_bytes(args->dtype, &args->walk, &args->x));
}

#define FOR_EACH_ELEMENTWISE_KERNEL(KERNEL)                                    \
    KERNEL(fill, fill_args, fill_cost, NO_SCRATCH, NO_SCRATCH, PLAIN)          \
    KERNEL(copy, copy_args, copy_cost, NO_SCRATCH, NO_SCRATCH, PLAIN)          \
    KERNEL(round, round_args, round_cost, NO_SCRATCH, NO_SCRATCH, PLAIN)       \
    KERNEL(map, map_args, map_cost, NO_SCRATCH, NO_SCRATCH, PLAIN)             \
    KERNEL(compare, compare_args, compare_cost, NO_SCRATCH, NO_SCRATCH, PLAIN) \
    KERNEL(where, where_args, where_cost, NO_SCRATCH, NO_SCRATCH, PLAIN)       \
    KERNEL(find_nan, find_nan_args, find_nan_cost, NO_SCRATCH, NO_SCRATCH, PLAIN)

#endif
