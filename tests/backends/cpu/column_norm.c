/* Batch norm of a matrix, against the reference. */
#include "tests/backends/cpu/contest.h"

static neap_tensor measured(const neap_tensor *x) {
    return neap_apply_batch_norm(x[0], x[1], x[2], .eps = 0.1);
}

/* The shift keeps every element clear of the ReLU's corner. */
static neap_tensor fixed_with_relu(const neap_tensor *x) {
    neap_tensor signs = neap_div(x[1], neap_abs(x[1])), known = neap_detach(x[2]);
    return neap_apply_batch_norm(x[0], x[1], neap_mul_scalar(neap_detach(signs), 4), .mean = known,
                                 .variance = neap_add_scalar(known, 2), .relu = true);
}

TEST_ON_EACH_SET(column_norm, matches_across_runs_of_rows_parts_and_strips) {
    struct contest contest = open_contest(device, 1e-4);
    const int sizes[][2] = {{2, 1}, {7, 1100}, {65, 17}, {1027, 35}, {4099, 19}};
    for (int i = 0; i < LENGTH(sizes); i++) {
        neap_shape shape = NEAP_SHAPE(sizes[i][0], sizes[i][1]), row = NEAP_SHAPE(sizes[i][1]);
        COMPARE(measured, shape, row, row);
        COMPARE(fixed_with_relu, shape, row, row);
    }
    close_contest(&contest);
}

/* Of columns that are far from 0, constant, sorted, and small but for their first element. */
static neap_tensor hard_variances(const neap_tensor *x) {
    neap_tensor small = neap_detach(x[0]), variance;
    int64_t rows = neap_dim(small, 0);
    neap_tensor places = neap_reshape(neap_range(x->ctx, neap_dtype_of(small), 0, (double)rows, 1),
                                      NEAP_SHAPE(rows, 1));
    neap_tensor outlier = neap_mul_scalar(neap_relu(neap_add_scalar(neap_neg(places), 1)), 0x1p14);
    neap_tensor columns[] = {neap_add_scalar(small, 0x1p14),
                             neap_add_scalar(neap_mul_scalar(small, 0), 1000.1),
                             neap_add(small, places), neap_add(small, outlier)};
    neap_apply_batch_norm(neap_concatenate(columns, LENGTH(columns), 1), NEAP_NONE, NEAP_NONE,
                          .used_variance = &variance);
    return variance;
}

TEST_ON_EACH_SET(column_norm, keeps_the_digits_of_a_variance) {
    struct contest contest = open_contest(device, 1e-5);
    COMPARE(hard_variances, NEAP_SHAPE(50, 5));
    COMPARE(hard_variances, NEAP_SHAPE(9000, 5));
    close_contest(&contest);
}
