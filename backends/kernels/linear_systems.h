/* Products with sparse matrices, and the solving of small dense systems. */
#ifndef NEAP_BACKENDS_KERNELS_LINEAR_SYSTEMS_H
#define NEAP_BACKENDS_KERNELS_LINEAR_SYSTEMS_H

#include "backends/kernels/fault.h"
#include "backends/kernels/math/element.h"
#include "backends/kernels/row.h"

/* out [rows, width] = a sparse matrix times x [size, width]. Row r has the entries from offsets[r]
 * to below offsets[r + 1], which add in that order. Entry e is in column columns[e], and has the
 * value values[places[e]], or 1 if there are no values. One whose numbers are out of range is
 * skipped. */
struct sparse_product_args {
    neap_dtype dtype;
    int64_t rows, size, width, entries;
    const int32_t *offsets, *columns, *places;
    const void *values, *x;
    void *out;
};

struct entry_range {
    int64_t first, end;
};

KERNEL_INLINE struct entry_range entries_of(const struct sparse_product_args *args, int64_t row) {
    int64_t first = (uint32_t)args->offsets[row], end = (uint32_t)args->offsets[row + 1];
    struct entry_range range = {first, end < args->entries ? end : args->entries};
    return range;
}

KERNEL_INLINE bool is_good_entry(const struct sparse_product_args *args, int64_t entry) {
    return (uint32_t)args->columns[entry] < args->size &&
           (uint32_t)args->places[entry] < args->entries;
}

HOST_INLINE struct cost sparse_product_cost(const struct sparse_product_args *args) {
    return cost_of(2 * (double)args->entries * (double)args->width,
                   array_bytes(args->dtype, (args->rows + args->size) * args->width) +
                       array_bytes(NEAP_I32, 3 * args->entries + args->rows));
}

/* Gaussian elimination in place, on f64 systems [count, size, size + solutions] that have their
 * right-hand sides beside them. Those become the solutions, and the diagonal's product becomes the
 * determinant. A column's pivot is the first of its largest elements. If there are solutions, a
 * pivot of 0 raises FAULT_ARGUMENT. */
struct eliminate_args {
    int64_t count, size, solutions;
    double *systems;
    struct fault_target fault;
};

/* From one row of a system to the next. A power of two would crowd a few sets of a cache. Nothing
 * reads the gap. */
KERNEL_INLINE int64_t system_stride(int64_t width) {
    enum { CROWDED_WIDTH = 64, GAP = 8 };
    return width + (width > 0 && width % CROWDED_WIDTH == 0 ? GAP : 0);
}

/* The row, from the column's own on. */
KERNEL_INLINE int64_t find_pivot(const struct eliminate_args *args, const double *system,
                                 int64_t column) {
    int64_t stride = system_stride(args->size + args->solutions), best = column;
    for (int64_t row = column + 1; row < args->size; row++)
        if (fabs(system[row * stride + column]) > fabs(system[best * stride + column]))
            best = row;
    return best;
}

HOST_INLINE struct cost eliminate_cost(const struct eliminate_args *args) {
    int64_t elements = args->count * args->size * (args->size + args->solutions);
    return cost_of((double)elements * (double)args->size, 2 * array_bytes(NEAP_F64, elements));
}

/* Solves in place for f64 sides [count, size, solutions], reading one triangle of matrices [count,
 * size, size]. A 0 on a diagonal that is read raises FAULT_ARGUMENT. */
struct substitute_args {
    neap_dtype dtype;
    bool lower, unit_diagonal;
    int64_t count, size, solutions;
    const void *matrices;
    double *sides;
    struct fault_target fault;
};

KERNEL_INLINE int64_t row_in_turn(const struct substitute_args *args, int64_t turn) {
    return args->lower ? turn : args->size - 1 - turn;
}

/* One side of one system, counted through all. False if it has no solution. */
KERNEL_INLINE bool substitute_side(const struct substitute_args *args, int64_t index) {
    int64_t first_row = index / args->solutions * args->size;
    double *side = args->sides + first_row * args->solutions + index % args->solutions;
    bool has_pivots = true;
    for (int64_t turn = 0; turn < args->size; turn++) {
        int64_t row = row_in_turn(args, turn), at = (first_row + row) * args->size;
        double rest = side[row * args->solutions];
        for (int64_t known = 0; known < turn; known++) {
            int64_t other = row_in_turn(args, known);
            rest -=
                load_real(args->dtype, args->matrices, at + other) * side[other * args->solutions];
        }
        double pivot = args->unit_diagonal ? 1 : load_real(args->dtype, args->matrices, at + row);
        side[row * args->solutions] = rest / pivot;
        has_pivots &= pivot != 0;
    }
    return has_pivots;
}

HOST_INLINE struct cost substitute_cost(const struct substitute_args *args) {
    int64_t sides = args->count * args->size * args->solutions;
    return cost_of((double)sides * (double)args->size,
                   2 * array_bytes(NEAP_F64, sides) +
                       array_bytes(args->dtype, args->count * args->size * args->size) / 2);
}

#define FOR_EACH_LINEAR_SYSTEM_KERNEL(KERNEL)                                                \
    KERNEL(sparse_product, sparse_product_args, sparse_product_cost, NO_SCRATCH, NO_SCRATCH, \
           PLAIN)                                                                            \
    KERNEL(substitute, substitute_args, substitute_cost, NO_SCRATCH, NO_SCRATCH, PLAIN)      \
    KERNEL(eliminate, eliminate_args, eliminate_cost, NO_SCRATCH, NO_SCRATCH, PLAIN)

#endif
