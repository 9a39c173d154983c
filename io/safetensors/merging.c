/* Multiplies an adapter's two factors, a row at a time. */
#include "io/safetensors/merging.h"

#include "backends/kernels/math/element.h"

#include <stdlib.h>

/* The weight times `scale`, as doubles on the host, or NULL. */
static double *read_factor(neap_tensor weight, double scale, bool transposes) {
    neap_dtype dtype = neap_dtype_of(weight);
    int64_t rows = neap_dim(weight, 0), columns = neap_dim(weight, 1), count = rows * columns;
    void *stored = host_allocate(weight.ctx, (size_t)count, neap_dtype_size(dtype));
    bool is_read = stored && neap_to_array(weight, dtype, stored, count) == NEAP_OK;
    double *factor = is_read ? host_allocate(weight.ctx, (size_t)count, sizeof *factor) : NULL;
    for (int64_t i = 0; factor && i < count; i++)
        factor[transposes ? i % columns * rows + i / columns : i] =
            scale * load_real(dtype, stored, i);
    free(stored);
    return factor;
}

bool merging_from(struct merging *merging, neap_tensor down, neap_tensor up, double scale,
                  bool transposes) {
    double *scaled = read_factor(up, scale, transposes), *plain = read_factor(down, 1, transposes);
    *merging = (struct merging){.left = transposes ? plain : scaled,
                                .right = transposes ? scaled : plain,
                                .rank = neap_dim(down, 0),
                                .columns = transposes ? neap_dim(up, 0) : neap_dim(down, 1)};
    merging->sums = host_allocate(up.ctx, (size_t)merging->columns, sizeof(double));
    return scaled && plain && merging->sums;
}

bool merging_begin(struct merging *merging, const struct linear *linear, bool is_turned) {
    const struct adapter *adapter = &linear->adapter;
    return merging_from(merging, linear_of(adapter->down)->weight, linear_of(adapter->up)->weight,
                        adapter->scale, linear->is_transposed != is_turned);
}

void merging_free(struct merging *merging) {
    free(merging->left);
    free(merging->right);
    free(merging->sums);
    *merging = (struct merging){0};
}

static void sum_products(const struct merging *merging, int64_t row, int64_t column,
                         int64_t length) {
    double *restrict sums = merging->sums;
    memset(sums, 0, (size_t)length * sizeof *sums);
    for (int64_t k = 0; k < merging->rank; k++) {
        double left = merging->left[row * merging->rank + k];
        const double *right = merging->right + k * merging->columns + column;
        for (int64_t i = 0; i < length; i++)
            sums[i] += left * right[i];
    }
}

void merging_apply(const struct merging *merging, neap_dtype dtype, void *piece, int64_t first,
                   int64_t count) {
    int64_t columns = merging->columns;
    for (int64_t done = 0, length; done < count; done += length) {
        int64_t column = (first + done) % columns;
        length = count - done < columns - column ? count - done : columns - column;
        sum_products(merging, (first + done) / columns, column, length);
        for (int64_t i = 0; i < length; i++)
            store_real(dtype, piece, done + i,
                       load_real(dtype, piece, done + i) + merging->sums[i]);
    }
}
