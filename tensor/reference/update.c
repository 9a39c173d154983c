/* Reference optimizer kernels. */
#include "tensor/reference/reference.h"

void reference_square_sum(struct device *device, const struct update_args *args, void *scratch) {
    double sum = 0;
    for (int64_t n = 0; n < args->item_count; n++)
        for (int64_t i = 0; i < args->items[n].count; i++)
            sum += pow(load_real(args->dtype, args->items[n].gradient, i), 2);
    *args->square_sum = sum;
}

/* moment = decay * moment + addend */
static double advance(neap_dtype dtype, void *moment, int64_t i, double decay, double addend) {
    double value = decay * load_real(dtype, moment, i) + addend;
    store_real(dtype, moment, i, value);
    return value;
}

static double direction(const struct update_args *args, const struct update_item *item, int64_t i,
                        double g) {
    if (args->rule == UPDATE_SGD) {
        if (!item->first_moment)
            return g;
        double m = advance(args->dtype, item->first_moment, i, args->beta1, g);
        return args->nesterov ? g + args->beta1 * m : m;
    }
    double v = advance(args->dtype, item->second_moment, i, args->beta2, (1 - args->beta2) * g * g);
    if (args->rule == UPDATE_ADAM) {
        double m = advance(args->dtype, item->first_moment, i, args->beta1, (1 - args->beta1) * g);
        return m / item->first_correction / (sqrt(v / item->second_correction) + args->eps);
    }
    double d = g / (args->eps_inside_root ? sqrt(v + args->eps) : sqrt(v) + args->eps);
    return item->first_moment ? advance(args->dtype, item->first_moment, i, args->beta1, d) : d;
}

void reference_update(struct device *device, const struct update_args *args, void *scratch) {
    if (args->fault->code != FAULT_NONE || !isfinite(*args->square_sum))
        return;
    double clip = clip_factor(args->clip_norm, *args->square_sum);
    for (int64_t n = 0; n < args->item_count; n++) {
        const struct update_item *item = &args->items[n];
        for (int64_t i = 0; i < item->count; i++) {
            double weight = load_real(args->dtype, item->weight, i);
            double g = load_real(args->dtype, item->gradient, i) * clip + item->l2 * weight;
            store_real(args->dtype, item->weight, i,
                       weight * item->keep - item->lr * direction(args, item, i, g));
        }
    }
}
