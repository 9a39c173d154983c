/* The half-residual that also multiplies its stream. */
#include "neap/ops.h"
#include "reversible/layers/scaling.h"
#include "runtime/options.h"
#include "tensor/call.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

DEFINE_OPTIONS(scaled_residual, NEAP_SCALED_RESIDUAL_OPTIONS)

struct scaled_residual {
    struct scaler scaler;
    double factor;
    neap_tensor parameter; /* in its place, or NEAP_NONE */
    int streams;
};

static struct signature derive_signature(const neap_layer *layer) {
    const struct scaled_residual *self = layer->data;
    return scaler_signature(layer, around_branch(layer, self->streams));
}

static bool check(const neap_layer *layer) {
    return check_branches(layer, 1, "one branch", derive_signature(layer).inputs - 1);
}

static void find_terms(neap_layer *layer, neap_tensor a, const neap_tensor *others,
                       struct sides *sides, neap_tensor *terms) {
    const struct scaled_residual *self = layer->data;
    terms[TERM_SHIFT] = call_branch(layer->children[0], others, a, sides);
    terms[TERM_FACTOR] = self->parameter;
    if (neap_is_none(self->parameter))
        terms[TERM_FACTOR] = neap_scalar(layer->ctx, neap_dtype_of(a), self->factor);
    else
        check_channels(layer, a, -1, self->parameter);
    if (self->scaler.scaling.has_log_determinant)
        terms[TERM_LOG_FACTOR] = neap_log(neap_abs(terms[TERM_FACTOR]));
}

static void run(neap_layer *layer, bool is_inverse, const neap_tensor *inputs, int count,
                neap_tensor *outputs) {
    if (!check(layer))
        return;
    int streams = derive_signature(layer).inputs;
    struct sides sides = sides_of(inputs, count, streams);
    memcpy(outputs, inputs, (size_t)streams * sizeof *outputs);
    run_scaler(layer, is_inverse, outputs, &sides);
    if (!is_inverse)
        sides_finish(&sides, outputs, streams);
}

DEFINE_DIRECTIONS(run)

static void list_blocks(struct block_list *list, neap_layer *layer,
                        const struct placement *caller) {
    if (check(layer))
        list_scaler(list, layer, caller, layer_signature(layer->children[0]).inputs);
}

static const struct reversible_type type = {{.name = "scaled_residual",
                                             .data_bytes = sizeof(struct scaled_residual),
                                             .forward = run_forward,
                                             .derive_signature = derive_signature,
                                             .inverse = run_inverse},
                                            list_blocks};

neap_layer *neap_scaled_residual_with(neap_layer *parent, const char *name, double factor,
                                      const neap_scaled_residual_options *given) {
    neap_scaled_residual_options options;
    read_scaled_residual_options(neap_layer_context(parent), given, &options);
    if (!is_least_factor(fabs(factor)) || fabs(factor) < options.least_factor)
        return layer_refuse(parent, name, "the factor's size must be from %g to below 2^24, got %g",
                            fmax(options.least_factor, LEAST_FACTOR), factor);
    if (options.width < 0)
        return layer_refuse(parent, name, "the width cannot be negative, got %" PRId64,
                            options.width);
    double least = !options.width              ? fabs(factor)
                   : options.least_factor != 0 ? options.least_factor
                                               : fmax(fabs(factor) / 4, LEAST_FACTOR);
    if (!check_least_factor(parent, name, least) || !check_streams(parent, name, options.streams))
        return NULL;
    neap_layer *layer = layer_new(parent, name, &type.base);
    if (!layer)
        return NULL;
    *(struct scaled_residual *)layer->data = (struct scaled_residual){
        {find_terms, {.least = least, .has_log_determinant = options.log_determinant}},
        factor,
        options.width
            ? neap_parameter(layer, "factor", NEAP_SHAPE(options.width), NEAP_CONSTANT(factor))
            : NEAP_NONE,
        options.streams};
    return layer_finish(layer);
}
