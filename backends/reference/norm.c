/* Reference layer norm and RMS norm. */
#include "backends/reference/reference.h"

static double scale_at(const struct norm_args *args, int64_t column) {
    return args->scale ? load_real(args->dtype, args->scale, column) : 1;
}

void reference_norm(struct device *device, const struct norm_args *args, void *scratch) {
    neap_dtype dtype = args->dtype;
    for (int64_t row = 0; row < args->rows; row++) {
        int64_t first = row * args->width;
        double sum = 0, squares = 0;
        for (int64_t j = 0; j < args->width; j++)
            sum += load_real(dtype, args->x, first + j);
        double mean = args->centered ? sum / (double)args->width : 0;
        for (int64_t j = 0; j < args->width; j++)
            squares += pow(load_real(dtype, args->x, first + j) - mean, 2);
        double rstd = 1 / sqrt(squares / (double)args->width + args->eps);

        for (int64_t j = 0; j < args->width; j++) {
            double normal = (load_real(dtype, args->x, first + j) - mean) * rstd;
            double shift = args->shift ? load_real(dtype, args->shift, j) : 0;
            store_real(dtype, args->y, first + j, normal * scale_at(args, j) + shift);
        }
        store_real(dtype, args->statistics, 2 * row, mean);
        store_real(dtype, args->statistics, 2 * row + 1, rstd);
    }
}

static double rstd_of(const struct norm_args *args, int64_t row) {
    return load_real(args->dtype, args->statistics, 2 * row + 1);
}

static double normal_at(const struct norm_args *args, int64_t row, int64_t column) {
    double mean = load_real(args->dtype, args->statistics, 2 * row);
    return (load_real(args->dtype, args->x, row * args->width + column) - mean) *
           rstd_of(args, row);
}

static double dy_at(const struct norm_args *args, int64_t row, int64_t column) {
    return load_real(args->dtype, args->dy, row * args->width + column);
}

static void input_gradient(const struct norm_args *args, int64_t row) {
    double through_mean = 0, through_rstd = 0;
    for (int64_t j = 0; j < args->width; j++) {
        double dnormal = dy_at(args, row, j) * scale_at(args, j);
        through_mean += args->centered ? dnormal : 0;
        through_rstd += dnormal * normal_at(args, row, j);
    }
    for (int64_t j = 0; j < args->width; j++) {
        double direct = dy_at(args, row, j) * scale_at(args, j);
        double shared =
            (through_mean + normal_at(args, row, j) * through_rstd) / (double)args->width;
        store_real(args->dtype, args->dx, row * args->width + j,
                   rstd_of(args, row) * (direct - shared));
    }
}

void reference_norm_backward(struct device *device, const struct norm_args *args, void *scratch) {
    for (int64_t row = 0; args->dx && row < args->rows; row++)
        input_gradient(args, row);
    for (int64_t j = 0; j < args->width; j++) {
        double dscale = 0, dshift = 0;
        for (int64_t row = 0; row < args->rows; row++) {
            dscale += dy_at(args, row, j) * normal_at(args, row, j);
            dshift += dy_at(args, row, j);
        }
        if (args->dscale)
            (args->accumulate ? add_real : store_real)(args->dtype, args->dscale, j, dscale);
        if (args->dshift)
            (args->accumulate ? add_real : store_real)(args->dtype, args->dshift, j, dshift);
    }
}
