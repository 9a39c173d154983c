/* Reference resampling. */
#include "backends/reference/reference.h"

/* The blend for element i of y, with `left` as an element of x. */
static struct blend blend_at(const struct resample_args *args, int64_t i) {
    int64_t row = i / args->inner;
    struct blend blend = blend_of(&args->axis, row % args->axis.out);
    blend.left += row / args->axis.out * args->axis.in;
    blend.left = blend.left * args->inner + i % args->inner;
    return blend;
}

void reference_resample(struct device *device, const struct resample_args *args, void *scratch) {
    for (int64_t i = 0; i < args->outer * args->axis.out * args->inner; i++) {
        struct blend blend = blend_at(args, i);
        double value = (1 - blend.share) * load_real(args->dtype, args->x, blend.left);
        if (blend.share > 0)
            value += blend.share * load_real(args->dtype, args->x, blend.left + args->inner);
        store_real(args->dtype, args->y, i, value);
    }
}

void reference_resample_backward(struct device *device, const struct resample_args *args,
                                 void *scratch) {
    for (int64_t i = 0; i < args->outer * args->axis.in * args->inner; i++)
        store_real(args->dtype, args->dx, i, 0);
    for (int64_t i = 0; i < args->outer * args->axis.out * args->inner; i++) {
        struct blend blend = blend_at(args, i);
        double dy = load_real(args->dtype, args->dy, i);
        add_real(args->dtype, args->dx, blend.left, (1 - blend.share) * dy);
        if (blend.share > 0)
            add_real(args->dtype, args->dx, blend.left + args->inner, blend.share * dy);
    }
}
