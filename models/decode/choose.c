/* Chooses a symbol from logits, on the device. */
#include "models/decode/choose.h"

#include "neap/arrange.h"
#include "neap/autodiff.h"
#include "neap/ops.h"
#include "runtime/options.h"
#include "tensor/call.h"

#include <inttypes.h>
#include <math.h>

DEFINE_OPTIONS(choose, NEAP_CHOOSE_OPTIONS)

bool check_choice(neap_ctx *ctx, const neap_choose_options *options) {
    if (!isfinite(options->temperature) || options->temperature < 0 || options->top_k < 0)
        return fail_op(ctx, NEAP_ERROR_ARGUMENT,
                       "wants a finite .temperature and a .top_k of 0 or more, got %g and %" PRId64,
                       options->temperature, options->top_k);
    if (options->temperature > 0 && options->key.stream == 0 && options->key.step == 0)
        return fail_op(
            ctx, NEAP_ERROR_ARGUMENT,
            "draws at a .temperature above 0, and needs a .key such as neap_make_key(1)");
    return true;
}

/* With the best at 0 and in f64, no temperature is low enough to make an infinity of it. */
static neap_tensor draw(neap_tensor logits, const neap_choose_options *options) {
    neap_tensor x = neap_cast(logits, NEAP_F64);
    x = neap_sub(x, neap_max(x, .axes = NEAP_AXES(-1), .keep_dims = true));
    return neap_random_categorical(neap_div(x, neap_scalar_like(x, options->temperature)),
                                   options->key);
}

static neap_tensor choose(neap_tensor logits, const neap_choose_options *options) {
    if (options->temperature == 0)
        return neap_argmax(logits, .axes = NEAP_AXES(-1));
    if (options->top_k == 0 || options->top_k >= neap_dim(logits, -1))
        return draw(logits, options);
    neap_tensor symbols = NEAP_NONE;
    neap_tensor places = draw(neap_top_k(logits, options->top_k, .indices = &symbols), options);
    neap_shape rows = neap_shape_of(places), one_each = rows;
    one_each.dims[one_each.rank++] = 1;
    return neap_reshape(neap_gather(symbols, -1, neap_reshape(places, one_each)), rows);
}

static bool check_logits(const struct tensor *logits) {
    return require_float(logits) && (shape_last(logits->shape) >= 1 ||
                                     fail_op(logits->ctx, NEAP_ERROR_SHAPE,
                                             "wants [.., symbols] with at least one symbol, got %s",
                                             SHAPE_TEXT(logits->shape)));
}

neap_tensor neap_choose_with(neap_tensor logits, const neap_choose_options *given) {
    struct call call = {.op = "choose"};
    const struct tensor *x = call_operand(&call, logits);
    neap_choose_options options;
    if (!call_begin(&call) || !read_choose_options(call.ctx, given, &options) ||
        !check_choice(call.ctx, &options) || !check_logits(x))
        return call_end(&call, NULL);
    return call_end_handle(&call, choose(neap_detach(logits), &options));
}
