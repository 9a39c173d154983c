/* The reference kernel for Adafactor. */
#include "backends/reference/reference.h"

static double mean_square(neap_dtype dtype, const void *x, int64_t first, int64_t count,
                          int64_t stride) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += pow(load_real(dtype, x, first + i * stride), 2);
    return sum / (double)count;
}

static void approach(neap_dtype dtype, void *moment, int64_t i, const struct update_rates *rates,
                     double unclipped) {
    double target = rates->clip * rates->clip * unclipped;
    add_real(dtype, moment, i, rates->fresh_share * (target - load_real(dtype, moment, i)));
}

static void advance_moments(const struct adafactor_args *args, const struct update_rates *rates) {
    neap_dtype dtype = args->settings.dtype;
    const struct update_item *item = &args->item;
    int64_t rows = args->rows, columns = args->columns;
    for (int64_t line = 0; item->first_moment && line < args->batches * rows; line++)
        approach(dtype, item->first_moment, line, rates,
                 mean_square(dtype, item->gradient, line * columns, columns, 1));
    for (int64_t i = 0; i < args->batches * columns; i++)
        approach(dtype, item->second_moment, i, rates,
                 mean_square(dtype, item->gradient, i / columns * rows * columns + i % columns,
                             rows, columns));
}

static double mean_of_rows(const struct adafactor_args *args, int64_t batch) {
    double sum = 0;
    for (int64_t row = 0; args->item.first_moment && row < args->rows; row++)
        sum += load_real(args->settings.dtype, args->item.first_moment, batch * args->rows + row);
    return fmax(sum / (double)args->rows, args->settings.eps);
}

/* Returns the sum of the squares of u. Given a scale, it also moves the weight. */
static double sweep(const struct adafactor_args *args, const struct update_rates *rates,
                    const double *scale) {
    neap_dtype dtype = args->settings.dtype;
    const struct update_item *item = &args->item;
    int64_t columns = args->columns, each = args->rows * columns;
    double sum = 0, eps = args->settings.eps;
    for (int64_t batch = 0; batch < args->batches; batch++) {
        double mean = mean_of_rows(args, batch);
        for (int64_t i = batch * each; i < (batch + 1) * each; i++) {
            double v = load_real(dtype, item->second_moment, batch * columns + i % columns);
            if (item->first_moment)
                v *= load_real(dtype, item->first_moment, i / columns) / mean;
            double u = rates->clip * load_real(dtype, item->gradient, i) / sqrt(fmax(v, eps * eps));
            sum += u * u;
            if (scale)
                store_real(dtype, item->weight, i,
                           load_real(dtype, item->weight, i) * rates->keep -
                               rates->lr * *scale * u);
        }
    }
    return sum;
}

void reference_adafactor(struct device *device, const struct adafactor_args *args, void *scratch) {
    if (!may_update(&args->settings))
        return;
    const struct update_item *item = &args->item;
    struct update_rates rates = take_rates(&args->settings, item);
    advance_moments(args, &rates);
    double of_weight =
        (double)item->count * mean_square(args->settings.dtype, item->weight, 0, item->count, 1);
    double scale = adafactor_scale(args, of_weight, sweep(args, &rates, NULL));
    sweep(args, &rates, &scale);
    args->settings.tally->applied++;
}
