/* Reference max and average pooling. */
#include "backends/reference/reference.h"

/* The element of x that a tap of element i of y reads, or IN_PADDING. */
static int64_t source_of(const struct pool_args *args, int64_t i, int64_t tap) {
    int64_t plane = out_plane(&args->sliding);
    int64_t source = sliding_source(&args->sliding, i % plane, tap);
    return source == IN_PADDING ? source : i / plane * in_plane(&args->sliding) + source;
}

static double terms_of(const struct pool_args *args, int64_t i) {
    return (double)window_terms(&args->sliding, i % out_plane(&args->sliding),
                                args->pooling == POOL_AVERAGE_WITH_PADDING);
}

static double window_max(const struct pool_args *args, int64_t i) {
    double best = -INFINITY;
    args->winners[i] = NO_WINNER;
    for (int32_t tap = 0; tap < tap_count(&args->sliding) && !isnan(best); tap++) {
        int64_t source = source_of(args, i, tap);
        if (source == IN_PADDING)
            continue;
        double value = load_real(args->dtype, args->x, source);
        if (args->winners[i] == NO_WINNER || value > best || isnan(value)) {
            best = value;
            args->winners[i] = tap;
        }
    }
    return best;
}

static double window_average(const struct pool_args *args, int64_t i) {
    double sum = 0;
    for (int64_t tap = 0; tap < tap_count(&args->sliding); tap++) {
        int64_t source = source_of(args, i, tap);
        sum += source == IN_PADDING ? 0 : load_real(args->dtype, args->x, source);
    }
    return sum / terms_of(args, i);
}

void reference_pool(struct device *device, const struct pool_args *args, void *scratch) {
    for (int64_t i = 0; i < args->planes * out_plane(&args->sliding); i++)
        store_real(args->dtype, args->y, i,
                   args->pooling == POOL_MAX ? window_max(args, i) : window_average(args, i));
}

void reference_pool_backward(struct device *device, const struct pool_args *args, void *scratch) {
    for (int64_t i = 0; i < args->planes * in_plane(&args->sliding); i++)
        store_real(args->dtype, args->dx, i, 0);
    for (int64_t i = 0; i < args->planes * out_plane(&args->sliding); i++) {
        double dy = load_real(args->dtype, args->dy, i);
        for (int64_t tap = 0; tap < tap_count(&args->sliding); tap++) {
            int64_t source = source_of(args, i, tap);
            if (source != IN_PADDING && args->pooling != POOL_MAX)
                add_real(args->dtype, args->dx, source, dy / terms_of(args, i));
            else if (source != IN_PADDING && args->winners[i] == tap)
                add_real(args->dtype, args->dx, source, dy);
        }
    }
}
