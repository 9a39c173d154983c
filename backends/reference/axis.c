/* Reference kernels that work along one axis. */
#include "backends/reference/reference.h"

/* Where the step-th element of a line lies, counting from either end. */
static int64_t locate(const struct axis_args *args, int64_t line, int64_t step) {
    int64_t position = args->backwards ? args->length - 1 - step : step;
    return (line / args->inner * args->length + position) * args->inner + line % args->inner;
}

void reference_cumsum(struct device *device, const struct axis_args *args, void *scratch) {
    for (int64_t line = 0; line < args->outer * args->inner; line++) {
        double real = 0;
        int64_t integer = 0;
        for (int64_t step = 0; step < args->length; step++) {
            int64_t i = locate(args, line, step);
            if (is_float(args->dtype))
                store_real(args->dtype, args->out, i, real += load_real(args->dtype, args->x, i));
            else
                store_integer(NEAP_I64, args->out, i,
                              integer += load_integer(NEAP_I64, args->x, i));
        }
    }
}

void reference_shift(struct device *device, const struct shift_args *args, void *scratch) {
    for (int64_t i = 0; i < args->batch * args->outer * args->out_length * args->inner; i++) {
        int64_t slab = i / args->inner / args->out_length;
        int64_t from = i / args->inner % args->out_length + shift_of(args, slab / args->outer);
        if (from >= 0 && from < args->length)
            convert_element(args->dtype, args->out, i, args->dtype, args->x,
                            (slab * args->length + from) * args->inner + i % args->inner);
        else
            store_integer(args->dtype, args->out, i, 0);
    }
}

void reference_triangle(struct device *device, const struct triangle_args *args, void *scratch) {
    for (int64_t i = 0; i < args->matrices * args->rows * args->columns; i++) {
        if (args->x && is_in_triangle(args, i))
            convert_element(args->dtype, args->out, i, args->dtype, args->x, i);
        else
            store_integer(args->dtype, args->out, i, is_in_triangle(args, i));
    }
}

void reference_top_k(struct device *device, const struct top_k_args *args, void *scratch) {
    for (int64_t row = 0; row < args->rows; row++) {
        struct ranked last = {INT64_MAX, -1};
        for (int64_t place = 0; place < args->k; place++) {
            struct ranked best = {INT64_MIN, INT64_MAX};
            for (int64_t i = 0; i < args->width; i++) {
                struct ranked element = {rank_of(args, row * args->width + i), i};
                if (outranks(last, element) && outranks(element, best))
                    best = element;
            }
            args->positions[row * args->k + place] = best.position;
            last = best;
        }
    }
}

void reference_range(struct device *device, const struct range_args *args, void *scratch) {
    for (int64_t i = 0; i < args->count; i++)
        store_real(args->dtype, args->out, i, args->start + (double)i * args->step);
}
