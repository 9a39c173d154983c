/* An invertible matrix along one axis. On floats it is one product. On a stream it is a
 * permutation, two shears and a diagonal, each of which can be undone, and that product only
 * carries the gradient.
 */
#include "neap/flows.h"

#include "layers/tree/init.h"
#include "neap/arrange.h"
#include "neap/autodiff.h"
#include "neap/linear_algebra.h"
#include "neap/ops.h"
#include "reversible/layers/scaling.h"
#include "runtime/options.h"
#include "tensor/call.h"
#include "tensor/shape.h"
#include "tensor/view.h"

#include <math.h>

DEFINE_OPTIONS(invertible_linear, NEAP_INVERTIBLE_LINEAR_OPTIONS)

struct invertible {
    neap_tensor shears, log_scale;
    int64_t size;
    double least;
    int axis;
};

static neap_tensor whole_matrix(const struct invertible *self) {
    neap_tensor eye = neap_eye(self->shears.ctx, neap_dtype_of(self->shears), self->size);
    neap_tensor lower =
        neap_mul(neap_add(neap_tril(self->shears, -1), eye), neap_exp(self->log_scale));
    return neap_roll(neap_matmul(lower, neap_add(neap_triu(self->shears, 1), eye)), 1,
                     -(self->size / 2));
}

static neap_tensor apply_matrix(neap_tensor matrix, neap_tensor x, int axis) {
    neap_shape shape = neap_shape_of(x);
    if (axis == shape.rank - 1)
        return neap_matmul(x, neap_transpose(matrix, 0, 1));
    neap_shape columns =
        NEAP_SHAPE(shape.dims[0], shape.dims[1], shape_span(shape, axis + 1, shape.rank));
    return neap_reshape(neap_matmul(matrix, neap_reshape(x, columns)), shape);
}

/* Lower precision would make a flow's log-determinant untrue. */
static neap_tensor on_floats(const struct invertible *self, neap_tensor x, int axis,
                             bool is_inverse) {
    struct frame *frame = x.ctx->frame;
    neap_precision precision = frame->precision;
    frame->precision = NEAP_PRECISION_F32;
    neap_tensor matrix = whole_matrix(self);
    neap_tensor y = apply_matrix(is_inverse ? neap_inverse(matrix) : matrix, x, axis);
    frame->precision = precision;
    return y;
}

static neap_tensor on_stream(const struct invertible *self, neap_tensor x, int axis,
                             bool is_inverse) {
    struct call call = {.op = "invertible_linear"};
    const struct tensor *shears = call_operand(&call, self->shears);
    if (!call_begin(&call))
        return call_end(&call, NULL);
    neap_scope scope = neap_no_grad(x.ctx);
    neap_shape column = {neap_rank(x) - axis, {self->size, 1, 1, 1, 1, 1, 1, 1}};
    const struct tensor *factor = resolve(neap_reshape(neap_exp(self->log_scale), column), call.op);
    neap_tensor y = is_inverse ? neap_copy(x) : neap_roll(x, axis, self->size / 2);
    const struct tensor *stream = is_healthy(x.ctx) ? resolve(y, call.op) : NULL;
    stream_shear(stream, axis, shears, is_inverse, is_inverse);
    (is_inverse ? stream_divide_in_frame : stream_multiply_in_frame)(stream, factor, self->least);
    stream_shear(stream, axis, shears, !is_inverse, is_inverse);
    return call_end_handle(
        &call, neap_scope_return(scope, is_inverse ? neap_roll(y, axis, -(self->size / 2)) : y));
}

static void run(neap_layer *layer, bool is_inverse, const neap_tensor *inputs, int count,
                neap_tensor *outputs) {
    const struct invertible *self = layer->data;
    neap_tensor x = inputs[0];
    if (!check_channels(layer, x, self->axis, self->log_scale))
        return;
    int axis = self->axis < 0 ? neap_rank(x) - 1 : self->axis;
    bool takes_stream = is_stream(resolve(x, layer->type->name));
    if (takes_stream)
        outputs[0] = on_stream(self, x, axis, is_inverse);
    if (!takes_stream)
        outputs[0] = on_floats(self, x, axis, is_inverse);
    else if (is_recording(layer->ctx) && is_healthy(layer->ctx))
        with_gradient_of(resolve(outputs[0], layer->type->name),
                         on_floats(self, x, axis, is_inverse));
    if (!is_inverse)
        outputs[1] =
            neap_rank(x) > 1 ? sum_per_example(self->log_scale, x) : neap_sum(self->log_scale);
}

DEFINE_DIRECTIONS(run)

static const struct reversible_type linear_type = {
    {"invertible_linear", sizeof(struct invertible), run_forward, .inverse = run_inverse},
    list_exact_layer};
static const struct reversible_type convolution_type = {
    {"invertible_convolution", sizeof(struct invertible), run_forward, .inverse = run_inverse},
    list_exact_layer};

static neap_layer *build(const struct reversible_type *type, neap_layer *parent, const char *name,
                         int64_t size, const neap_invertible_linear_options *given) {
    neap_invertible_linear_options options;
    read_invertible_linear_options(neap_layer_context(parent), given, &options);
    layer_check_size(parent, name, "the size of the matrix", size);
    check_least_factor(parent, name, options.least_factor);
    neap_layer *layer = layer_new(parent, name, &type->base);
    if (!layer)
        return NULL;
    struct invertible *self = layer->data;
    *self = (struct invertible){
        .size = size, .least = options.least_factor, .axis = type == &linear_type ? -1 : 1};
    self->shears =
        neap_parameter(layer, "shears", NEAP_SHAPE(size, size),
                       init_or(options.shear_init, NEAP_UNIFORM(0.5 / sqrt((double)size))));
    self->log_scale = neap_parameter(layer, "log_scale", NEAP_SHAPE(size), NEAP_CONSTANT(0));
    layer->signature.side_outputs = 1;
    layer->is_builtin_part = true;
    return layer_finish(layer);
}

neap_layer *neap_invertible_linear_with(neap_layer *parent, const char *name, int64_t width,
                                        const neap_invertible_linear_options *options) {
    return build(&linear_type, parent, name, width, options);
}

neap_layer *neap_invertible_convolution_with(neap_layer *parent, const char *name, int64_t channels,
                                             const neap_invertible_linear_options *options) {
    return build(&convolution_type, parent, name, channels, options);
}
