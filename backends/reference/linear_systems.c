/* Reference kernels for sparse products and dense systems. */
#include "backends/reference/reference.h"

void reference_sparse_product(struct device *device, const struct sparse_product_args *args,
                              void *scratch) {
    for (int64_t i = 0; i < args->rows * args->width; i++) {
        struct entry_range range = entries_of(args, i / args->width);
        double sum = 0;
        for (int64_t entry = range.first; entry < range.end; entry++)
            if (is_good_entry(args, entry))
                sum +=
                    (args->values ? load_real(args->dtype, args->values, args->places[entry]) : 1) *
                    load_real(args->dtype, args->x,
                              args->columns[entry] * args->width + i % args->width);
        store_real(args->dtype, args->out, i, sum);
    }
}

static void subtract_multiple(double *restrict row, const double *restrict other, double factor,
                              int64_t count) {
    for (int64_t i = 0; factor != 0 && i < count; i++)
        row[i] -= factor * other[i];
}

/* Negating one of them keeps the determinant. */
static void swap_rows(double *row, double *other, int64_t count) {
    for (int64_t i = 0; row != other && i < count; i++) {
        double held = row[i];
        row[i] = other[i];
        other[i] = -held;
    }
}

bool reference_eliminate_one(const struct eliminate_args *args, int64_t index) {
    int64_t size = args->size, width = size + args->solutions, stride = system_stride(width);
    double *system = args->systems + index * size * stride;
    bool is_singular = false;
    for (int64_t column = 0; column < size; column++) {
        double *own = system + column * stride + column;
        swap_rows(own, system + find_pivot(args, system, column) * stride + column, width - column);
        is_singular |= *own == 0;
        for (int64_t below = 1; *own != 0 && below < size - column; below++)
            subtract_multiple(own + below * stride + 1, own + 1, own[below * stride] / *own,
                              width - column - 1);
    }
    for (int64_t row = size - 1; row >= 0; row--) {
        double *own = system + row * stride;
        for (int64_t later = row + 1; later < size; later++)
            subtract_multiple(own + size, system + later * stride + size, own[later],
                              args->solutions);
        for (int64_t i = size; i < size + args->solutions; i++)
            own[i] /= own[row];
    }
    return !is_singular || args->solutions == 0;
}

void reference_eliminate(struct device *device, const struct eliminate_args *args, void *scratch) {
    for (int64_t i = 0; i < args->count; i++)
        if (!reference_eliminate_one(args, i))
            fault_raise(args->fault, FAULT_ARGUMENT, 0, 0);
}

void reference_substitute(struct device *device, const struct substitute_args *args,
                          void *scratch) {
    for (int64_t i = 0; i < args->count * args->solutions; i++)
        if (!substitute_side(args, i))
            fault_raise(args->fault, FAULT_ARGUMENT, 0, 0);
}
