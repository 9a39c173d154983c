/* Reference optimizer kernels. */
#include "backends/reference/reference.h"

void reference_square_sum(struct device *device, const struct update_args *args, void *scratch) {
    for (int n = 0; n < args->item_count; n++)
        for (int64_t i = 0; i < args->items[n].count; i++)
            args->settings.tally->square_sum +=
                pow(load_real(args->settings.dtype, args->items[n].gradient, i), 2);
}

/* moment = decay * moment + addend */
static double advance(neap_dtype dtype, void *moment, int64_t i, double decay, double addend) {
    double value = decay * load_real(dtype, moment, i) + addend;
    store_real(dtype, moment, i, value);
    return value;
}

static double direction(const struct update_settings *settings, const struct update_rates *rates,
                        void *const moments[2], int64_t i, double g) {
    neap_dtype dtype = settings->dtype;
    double beta1 = settings->beta1, beta2 = settings->beta2, eps = settings->eps;
    void *first = moments[FIRST_MOMENT];
    if (!moments[SECOND_MOMENT]) { /* SGD */
        if (!first)
            return g;
        double m = advance(dtype, first, i, beta1, g);
        return settings->nesterov ? g + beta1 * m : m;
    }
    double v = advance(dtype, moments[SECOND_MOMENT], i, beta2, (1 - beta2) * g * g);
    if (first && settings->rule == UPDATE_ADAM) {
        double m = advance(dtype, first, i, beta1, (1 - beta1) * g);
        return m / rates->first_correction / (sqrt(v / rates->second_correction) + eps);
    }
    double d = g / (settings->eps_inside_root ? sqrt(v + eps) : sqrt(v) + eps);
    return first ? advance(dtype, first, i, beta1, d) : d;
}

/* The moments start at element `first`. */
static void update_range(const struct update_settings *settings, const struct update_item *item,
                         const struct update_rates *rates, void *const moments[2], int64_t first,
                         int64_t length) {
    neap_dtype dtype = settings->dtype;
    for (int64_t i = first; i < first + length && i < item->count; i++) {
        int64_t at = gradient_offset(item, i);
        if (at == UNTOUCHED && settings->skips_untouched_rows)
            continue;
        double weight = load_real(dtype, item->weight, i);
        double gradient = at == UNTOUCHED ? 0 : load_real(dtype, item->gradient, at);
        double g = gradient * rates->clip + rates->l2 * weight;
        store_real(dtype, item->weight, i,
                   weight * rates->keep -
                       rates->lr * direction(settings, rates, moments, i - first, g));
    }
}

static void update_packed(const struct update_settings *settings, const struct update_item *item,
                          const struct update_rates *rates, int64_t index) {
    const struct moment_block blocks[2] = {
        {settings->format, FIRST_MOMENT, item->first_moment, item->count, index},
        {settings->format, SECOND_MOMENT, item->second_moment, item->count, index}};
    float values[2][MOMENT_BLOCK];
    void *moments[2] = {NULL, NULL};
    for (int which = 0; which < 2; which++) {
        if (blocks[which].packed) {
            unpack_block(blocks[which], values[which]);
            moments[which] = values[which];
        }
    }
    update_range(settings, item, rates, moments, index * MOMENT_BLOCK, MOMENT_BLOCK);
    int shift = block_shift(settings->format, moments[SECOND_MOMENT]);
    for (int which = 0; which < 2; which++)
        if (moments[which])
            pack_block(blocks[which], values[which], rates->step, shift);
}

void reference_update(struct device *device, const struct update_args *args, void *scratch) {
    const struct update_settings *settings = &args->settings;
    if (!may_update(settings))
        return;
    for (int n = 0; n < args->item_count; n++) {
        const struct update_item *item = &args->items[n];
        struct update_rates rates = take_rates(settings, item);
        if (settings->format == MOMENTS_PLAIN)
            update_range(settings, item, &rates,
                         (void *const[]){item->first_moment, item->second_moment}, 0, item->count);
        else
            for (int64_t block = 0; block < moment_blocks(item->count); block++)
                update_packed(settings, item, &rates, block);
    }
    settings->tally->applied += args->item_count;
}

void reference_find_slots(struct device *device, const struct find_slots_args *args,
                          void *scratch) {
    for (int64_t i = args->count - 1; i >= 0; i--)
        if (args->indices[i] >= 0 && args->indices[i] < args->rows)
            args->slots[args->indices[i]] = (int32_t)i;
}
