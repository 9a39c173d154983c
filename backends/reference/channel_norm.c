/* Reference batch norm and group norm. */
#include "backends/reference/reference.h"

static int64_t set_size(const struct channel_norm_args *args) {
    return plane_sets_of(args).members * args->plane;
}

/* Where the j-th element of a set lies in x. */
static int64_t element_of(const struct channel_norm_args *args, int64_t set, int64_t j) {
    return member_plane(plane_sets_of(args), set, j / args->plane) * args->plane + j % args->plane;
}

static double weight_at(const struct channel_norm_args *args, const void *weight, int64_t i,
                        double absent) {
    return weight ? load_real(args->dtype, weight, i / args->plane % args->channels) : absent;
}

static double rstd_of(const struct channel_norm_args *args, int64_t set) {
    return 1 / sqrt(load_real(args->dtype, args->variance, set) + args->eps);
}

static double normal_at(const struct channel_norm_args *args, int64_t set, int64_t i) {
    return (load_real(args->dtype, args->x, i) - load_real(args->dtype, args->mean, set)) *
           rstd_of(args, set);
}

static double affine_at(const struct channel_norm_args *args, int64_t set, int64_t i) {
    return normal_at(args, set, i) * weight_at(args, args->scale, i, 1) +
           weight_at(args, args->shift, i, 0);
}

static void measure(const struct channel_norm_args *args, int64_t set) {
    double sum = 0, squares = 0;
    for (int64_t j = 0; j < set_size(args); j++)
        sum += load_real(args->dtype, args->x, element_of(args, set, j));
    double mean = sum / (double)set_size(args);
    for (int64_t j = 0; j < set_size(args); j++)
        squares += pow(load_real(args->dtype, args->x, element_of(args, set, j)) - mean, 2);
    store_real(args->dtype, args->mean, set, mean);
    store_real(args->dtype, args->variance, set, squares / (double)set_size(args));
}

void reference_channel_norm(struct device *device, const struct channel_norm_args *args,
                            void *scratch) {
    for (int64_t set = 0; set < plane_sets_of(args).count; set++) {
        if (!args->fixed)
            measure(args, set);
        for (int64_t j = 0; j < set_size(args); j++) {
            int64_t i = element_of(args, set, j);
            double y = affine_at(args, set, i);
            store_real(args->dtype, args->y, i, args->relu && y < 0 ? 0 : y);
        }
    }
}

static double daffine_at(const struct channel_norm_args *args, int64_t set, int64_t i) {
    return !args->relu || affine_at(args, set, i) > 0 ? load_real(args->dtype, args->dy, i) : 0;
}

static double dnormal_at(const struct channel_norm_args *args, int64_t set, int64_t i) {
    return daffine_at(args, set, i) * weight_at(args, args->scale, i, 1);
}

static void input_gradient(const struct channel_norm_args *args, int64_t set) {
    double through_mean = 0, through_variance = 0;
    for (int64_t j = 0; j < set_size(args); j++) {
        int64_t i = element_of(args, set, j);
        through_mean += dnormal_at(args, set, i);
        through_variance += dnormal_at(args, set, i) * normal_at(args, set, i);
    }
    for (int64_t j = 0; j < set_size(args); j++) {
        int64_t i = element_of(args, set, j);
        double shared =
            (through_mean + normal_at(args, set, i) * through_variance) / (double)set_size(args);
        store_real(args->dtype, args->dx, i,
                   rstd_of(args, set) * (dnormal_at(args, set, i) - (args->fixed ? 0 : shared)));
    }
}

static void add_weight_gradients(const struct channel_norm_args *args, int64_t channel) {
    double dscale = 0, dshift = 0;
    for (int64_t example = 0; example < args->batch; example++) {
        int64_t plane = example * args->channels + channel;
        int64_t set = args->groups ? plane / plane_sets_of(args).members : channel;
        for (int64_t i = plane * args->plane; i < (plane + 1) * args->plane; i++) {
            dscale += daffine_at(args, set, i) * normal_at(args, set, i);
            dshift += daffine_at(args, set, i);
        }
    }
    if (args->dscale)
        add_real(args->dtype, args->dscale, channel, dscale);
    if (args->dshift)
        add_real(args->dtype, args->dshift, channel, dshift);
}

void reference_channel_norm_backward(struct device *device, const struct channel_norm_args *args,
                                     void *scratch) {
    for (int64_t set = 0; args->dx && set < plane_sets_of(args).count; set++)
        input_gradient(args, set);
    for (int64_t channel = 0; channel < args->channels; channel++)
        add_weight_gradients(args, channel);
}
