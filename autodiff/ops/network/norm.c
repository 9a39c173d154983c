/* Layer norm and RMS norm. */
#include "autodiff/ops/network/norm.h"
#include "autodiff/in_ops.h"
#include "autodiff/ops/network/plain_forms.h"
#include "neap/nn.h"
#include "tensor/call.h"
#include "tensor/storage/narrow.h"
#include "tensor/view.h"

#include <stdlib.h>

enum { X, SCALE, SHIFT };
enum { STATISTICS = SCALE + 1, SAVED_COUNT };

/* The kernel overwrites both gradients or adds to both. */
static void bind_accumulators(struct node *node, struct norm_args *args) {
    struct tensor *gradients[SHIFT + 1];
    bool is_blank[SHIFT + 1];
    args->accumulate = args->rows == 0;
    for (int input = SCALE; input <= SHIFT; input++) {
        gradients[input] = accumulator_or_blank(node, input, &is_blank[input]);
        args->accumulate |= gradients[input] && !is_blank[input];
    }
    for (int input = SCALE; input <= SHIFT; input++)
        if (args->accumulate && is_blank[input])
            tensor_fill(gradients[input], 0);
    args->dscale = tensor_data(gradients[SCALE]);
    args->dshift = tensor_data(gradients[SHIFT]);
}

static void norm_backward(struct node *node) {
    struct norm_args args = *(const struct norm_args *)node->data;
    const struct tensor *x = saved(node, X), *dy = tensor_packed(output_gradient(node, 0)),
                        *dx = NULL;
    args.y_is_narrow = is_narrow(dy);
    args.adds_to_dx = multiplies_narrow(node->ctx, x->dtype) && !args.x_is_narrow &&
                      has_gradient_waiting(node, X);
    if (wants(node, X))
        dx = args.adds_to_dx ? accumulator(node, X)
                             : tensor_new_stored(node->ctx, x->dtype, x->shape, args.x_is_narrow);
    args.x = tensor_data(x);
    args.scale = tensor_data(saved(node, SCALE));
    args.statistics = tensor_data(saved(node, STATISTICS));
    args.dy = tensor_data(dy);
    args.dx = tensor_data(dx);
    bind_accumulators(node, &args);
    /* One tensor may be both scale and shift, but the kernel's outputs may not overlap. */
    const struct tensor *apart = NULL;
    if (args.dshift && args.dshift == args.dscale) {
        apart = tensor_full(node->ctx, x->dtype, NEAP_SHAPE(args.width), 0);
        args.dshift = tensor_data(apart);
    }
    if (x->count > 0)
        launch_norm_backward(node->ctx, &args);
    give(node, SHIFT, apart);
    give(node, X, args.adds_to_dx ? NULL : dx);
}

static void norm_in_ops(struct node *node) {
    const struct norm_args *sizes = node->data;
    neap_tensor y = plain_norm(saved_input(node, X, X), NEAP_AXES(-1), sizes->centered, sizes->eps);
    splice(node, 0, saved(node, SCALE) ? neap_mul(y, saved_input(node, SCALE, SCALE)) : y);
    give(node, SHIFT, output_gradient(node, 0));
}

static const struct node_type layer_norm_type = {.name = "layer_norm",
                                                 .saved_count = SAVED_COUNT,
                                                 .data_bytes = sizeof(struct norm_args),
                                                 .backward = norm_backward,
                                                 .in_ops = norm_in_ops};
static const struct node_type rms_norm_type = {.name = "rms_norm",
                                               .saved_count = SAVED_COUNT,
                                               .data_bytes = sizeof(struct norm_args),
                                               .backward = norm_backward,
                                               .in_ops = norm_in_ops};

static bool check_weight(const struct tensor *x, const struct tensor *weight) {
    if (!weight)
        return true;
    if (weight->shape.rank != 1)
        return fail_op(x->ctx, NEAP_ERROR_SHAPE, "wants a scale and shift [width], got %s",
                       SHAPE_TEXT(weight->shape));
    return require_same_dtype(x, weight) && require_width(x, weight->count);
}

static bool check(const struct tensor *x, const struct tensor *scale, const struct tensor *shift,
                  double eps) {
    if (!(eps >= 0 && isfinite(eps)))
        return fail_op(x->ctx, NEAP_ERROR_ARGUMENT, "wants a finite eps of 0 or more, got %g", eps);
    if (x->shape.rank == 0)
        return fail_op(x->ctx, NEAP_ERROR_SHAPE, "wants [.., width], got a scalar");
    return require_float(x) && check_weight(x, scale) && check_weight(x, shift);
}

static struct norm_args sizes_of(const struct tensor *x, struct norm_form form, bool y_is_narrow) {
    return (struct norm_args){.dtype = x->dtype,
                              .centered = form.centered,
                              .x_is_narrow = is_narrow(x),
                              .y_is_narrow = y_is_narrow,
                              .rows = shape_span(x->shape, 0, x->shape.rank - 1),
                              .width = shape_last(x->shape),
                              .eps = form.eps};
}

static void make_room(struct early_norm *norm, bool y_is_narrow) {
    const struct tensor *x = norm->x;
    norm->statistics =
        tensor_new(x->ctx, x->dtype, NEAP_SHAPE(shape_span(x->shape, 0, x->shape.rank - 1), 2));
    norm->y = tensor_new_stored(x->ctx, x->dtype, x->shape, y_is_narrow);
}

void early_norm_prepare(struct early_norm *early, const struct tensor *scale,
                        const struct tensor *shift, struct norm_form form) {
    make_room(early, true);
    *early = (struct early_norm){
        early->x,           tensor_adopt(early->y), tensor_adopt(early->statistics),
        tensor_hold(scale), tensor_hold(shift),     form};
}

struct norm_args early_norm_arguments(const struct early_norm *early) {
    struct norm_args args = sizes_of(early->x, early->form, is_narrow(early->y));
    args.x = tensor_data(early->x);
    args.scale = tensor_data(early->scale);
    args.shift = tensor_data(early->shift);
    args.y = tensor_data(early->y);
    args.statistics = tensor_data(early->statistics);
    return args;
}

void early_norm_free(struct early_norm *early) {
    if (!early)
        return;
    struct tensor *held[] = {early->x, early->y, early->statistics, early->scale, early->shift};
    for (int i = 0; i < COUNT_OF(held); i++)
        tensor_release(held[i]);
    free(early);
}

static struct tensor *norm(const struct node_type *type, const struct tensor *x,
                           const struct tensor *scale, const struct tensor *shift,
                           struct norm_form form) {
    if (!check(x, scale, shift, form.eps))
        return NULL;
    bool narrow = (form.feeds_products || is_narrow(x)) && gives_narrow(x->ctx, x->dtype);
    const struct norm_args sizes = sizes_of(x, form, narrow);
    const struct early_norm *early = x->ctx->frame->early_norm;
    struct early_norm own = {.x = tensor_packed(x),
                             .scale = tensor_dense(scale),
                             .shift = tensor_dense(shift),
                             .form = form};
    if (early && early->y && early->x->buffer == x->buffer && early->x->count == x->count) {
        own.y = tensor_view(early->y);
        own.statistics = early->statistics;
    } else if (own.x) {
        make_room(&own, narrow);
        struct norm_args args = early_norm_arguments(&own);
        if (x->count > 0)
            launch_norm(x->ctx, &args);
    }

    struct node *node = RECORD(type, own.y, x, scale, shift);
    save_data(node, &sizes);
    save(node, X, own.x);
    save(node, SCALE, own.scale);
    save(node, STATISTICS, own.statistics);
    return own.y;
}

neap_tensor apply_norm(neap_tensor x, neap_tensor scale, neap_tensor shift, struct norm_form form) {
    const struct node_type *type = form.centered ? &layer_norm_type : &rms_norm_type;
    struct call call = {.op = type->name, .takes_narrow = true};
    const struct tensor *input = call_operand(&call, x);
    const struct tensor *gain = call_optional(&call, scale), *offset = call_optional(&call, shift);
    return call_end(&call, call_begin(&call) ? norm(type, input, gain, offset, form) : NULL);
}

neap_tensor neap_apply_layer_norm(neap_tensor x, neap_tensor scale, neap_tensor shift, double eps) {
    return apply_norm(x, scale, shift, (struct norm_form){.eps = eps, .centered = true});
}

neap_tensor neap_apply_rms_norm(neap_tensor x, neap_tensor scale, double eps) {
    return apply_norm(x, scale, NEAP_NONE, (struct norm_form){.eps = eps});
}
