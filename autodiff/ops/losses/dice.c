/* The Dice loss, from sums over each plane. */
#include "autodiff/ops/losses/loss.h"
#include "autodiff/ops/vision/window.h"
#include "neap/ops.h"
#include "runtime/options.h"
#include "tensor/call.h"

DEFINE_OPTIONS(dice_loss, NEAP_DICE_LOSS_OPTIONS)

static bool check_dice(const struct tensor *prediction, const struct tensor *target,
                       const neap_dice_loss_options *options) {
    if (!(options->smoothing > 0 && isfinite(options->smoothing)))
        return fail_op(prediction->ctx, NEAP_ERROR_ARGUMENT,
                       "wants a finite smoothing above 0, got %g", options->smoothing);
    return check_reduction(prediction->ctx, options->reduction) && require_float(prediction) &&
           require_channels(prediction, ANY_CHANNELS) &&
           require_shape(target, prediction->shape, "a target");
}

/* [batch, channels], or [channels] for the whole batch. */
static neap_tensor sum_regions(neap_tensor x, bool whole_batch) {
    neap_axes axes = {.count = whole_batch, .at = {BATCH_AXIS}};
    for (int axis = FIRST_SPATIAL_AXIS; axis < neap_rank(x); axis++)
        axes.at[axes.count++] = axis;
    return axes.count > 0 ? neap_sum(x, .axes = axes) : x;
}

static neap_tensor dice_loss(neap_tensor prediction, neap_tensor target,
                             const neap_dice_loss_options *options) {
    if (neap_dtype_of(target) != neap_dtype_of(prediction))
        target = neap_cast(target, neap_dtype_of(prediction));
    neap_tensor shared = sum_regions(neap_mul(prediction, target), options->whole_batch);
    neap_tensor total = neap_add(sum_regions(prediction, options->whole_batch),
                                 sum_regions(target, options->whole_batch));
    neap_tensor losses = neap_div(neap_sub(total, neap_mul_scalar(shared, 2)),
                                  neap_add_scalar(total, options->smoothing));
    if (options->reduction == NEAP_REDUCE_NONE)
        return losses;
    bool divides = options->reduction == NEAP_REDUCE_MEAN && neap_count(losses) > 0;
    return divides ? neap_mean(losses) : neap_sum(losses);
}

neap_tensor neap_dice_loss_with(neap_tensor prediction, neap_tensor target,
                                const neap_dice_loss_options *given) {
    struct call call = {.op = "dice_loss"};
    const struct tensor *x = call_operand(&call, prediction), *y = call_operand(&call, target);
    neap_dice_loss_options options;
    read_dice_loss_options(call.ctx, given, &options);
    if (!call_begin(&call) || !check_dice(x, y, &options))
        return call_end(&call, NULL);
    return call_end_handle(&call, dice_loss(handle_of(x), handle_of(y), &options));
}
