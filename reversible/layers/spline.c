/* The coupling of neural spline flows (Durkan and others, 2019), in ordinary ops. */
#include "neap/flows.h"

#include "neap/arrange.h"
#include "neap/nn.h"
#include "neap/ops.h"
#include "reversible/layers/scaling.h"
#include "runtime/options.h"
#include "tensor/shape.h"

#include <inttypes.h>
#include <math.h>

DEFINE_OPTIONS(spline_coupling, NEAP_SPLINE_COUPLING_OPTIONS)

enum { MOST_BINS = 256 };

/* Of a bin's share of an axis, and of a slope. */
#define LEAST_SIZE 1e-3

/* The bin that each element is in, as [elements, 1]. */
struct bin {
    neap_tensor x, y, width, height;
    neap_tensor slope, first_slope, last_slope;
    neap_tensor bend; /* first_slope + last_slope - 2 * slope */
};

/* [elements, bins] gives the [elements, bins + 1] edges of the bins. */
static neap_tensor knots_of(neap_tensor logits, const neap_spline_coupling_options *options) {
    neap_tensor shares = neap_add_scalar(
        neap_mul_scalar(neap_softmax(logits, 1), 1 - LEAST_SIZE * (double)options->bins),
        LEAST_SIZE);
    neap_tensor ends = neap_pad(neap_pad(neap_slice(neap_cumsum(shares, 1), 1, 0, -1), 1, 1, 0), 1,
                                0, 1, .value = 1);
    return neap_add_scalar(neap_mul_scalar(ends, 2 * options->bound), -options->bound);
}

static struct bin find_bins(neap_tensor values, neap_tensor numbers, bool is_inverse,
                            const neap_spline_coupling_options *options) {
    neap_tensor parts[3];
    neap_split(numbers, 1, (int64_t[]){options->bins, options->bins, options->bins - 1}, 3, parts);
    neap_tensor xs = knots_of(parts[0], options), ys = knots_of(parts[1], options);
    neap_tensor inner = neap_softplus(neap_add_scalar(parts[2], log(expm1(1 - LEAST_SIZE))));
    neap_tensor slopes = neap_pad(neap_add_scalar(inner, LEAST_SIZE), 1, 1, 1, .value = 1);
    neap_tensor first =
        neap_sum(neap_less_equal(neap_slice(is_inverse ? ys : xs, 1, 1, -1), values),
                 .axes = NEAP_AXES(1), .keep_dims = true);
    neap_tensor last = neap_add_scalar(first, 1);
    struct bin bin = {.x = neap_gather(xs, 1, first)};
    bin.y = neap_gather(ys, 1, first);
    bin.width = neap_sub(neap_gather(xs, 1, last), bin.x);
    bin.height = neap_sub(neap_gather(ys, 1, last), bin.y);
    bin.slope = neap_div(bin.height, bin.width);
    bin.first_slope = neap_gather(slopes, 1, first);
    bin.last_slope = neap_gather(slopes, 1, last);
    neap_tensor twice = neap_mul_scalar(bin.slope, 2);
    bin.bend = neap_sub(neap_add(bin.first_slope, bin.last_slope), twice);
    return bin;
}

/* With t for the place in the bin, y rises by height * (slope t^2 + first_slope t (1 - t)) / under,
 * where under = slope + bend t (1 - t). */
static neap_tensor evaluate(struct bin bin, neap_tensor x, neap_tensor *log_slope) {
    neap_tensor t = neap_div(neap_sub(x, bin.x), bin.width), t_squared = neap_square(t);
    neap_tensor both = neap_sub(t, t_squared);
    neap_tensor under = neap_add(bin.slope, neap_mul(bin.bend, both));
    neap_tensor over = neap_mul(bin.slope, t_squared);
    over = neap_add(over, neap_mul(bin.first_slope, both));
    neap_tensor growth = neap_mul(bin.last_slope, t_squared);
    growth = neap_add(growth, neap_mul(neap_mul_scalar(bin.slope, 2), both));
    growth = neap_add(growth, neap_mul(bin.first_slope, neap_square(neap_add_scalar(t, -1))));
    *log_slope = neap_log(neap_mul(growth, neap_square(neap_div(bin.slope, under))));
    return neap_add(bin.y, neap_mul(bin.height, neap_div(over, under)));
}

/* The root of a t^2 + b t - c, in the form that keeps its digits as a nears 0. */
static neap_tensor invert(struct bin bin, neap_tensor y) {
    neap_tensor rise = neap_sub(y, bin.y), bent = neap_mul(rise, bin.bend);
    neap_tensor b = neap_sub(neap_mul(bin.height, bin.first_slope), bent);
    neap_tensor a = neap_sub(neap_mul(bin.height, bin.slope), b), c = neap_mul(bin.slope, rise);
    neap_tensor square = neap_square(b);
    square = neap_add(square, neap_mul_scalar(neap_mul(a, c), 4));
    neap_tensor t = neap_div(c, neap_add(b, neap_sqrt(neap_clamp(square, 0, INFINITY))));
    return neap_add(bin.x, neap_mul(neap_mul_scalar(t, 2), bin.width));
}

/* The branch's output as [elements, 3 * bins - 1]. */
static neap_tensor numbers_by_element(const neap_layer *layer, neap_tensor numbers,
                                      neap_shape shape) {
    const neap_spline_coupling_options *options = layer->data;
    int axis = options->axis;
    int64_t each = 3 * options->bins - 1;
    neap_shape wanted = shape;
    if (!shape_axis(layer->ctx, shape, &axis))
        return failed_handle(layer->ctx);
    wanted.dims[axis] *= each;
    if (!shape_equal(neap_shape_of(numbers), wanted))
        fail_at(layer->ctx, layer->children[0]->path, NEAP_ERROR_SHAPE,
                "the branch of a spline of %" PRId64 " bins must give %s, but gave %s",
                options->bins, SHAPE_TEXT(wanted), SHAPE_TEXT(neap_shape_of(numbers)));
    neap_shape cut =
        NEAP_SHAPE(shape_span(shape, 0, axis + 1), each, shape_span(shape, axis + 1, shape.rank));
    return neap_reshape(neap_transpose(neap_reshape(numbers, cut), 1, 2),
                        NEAP_SHAPE(shape_count(shape), each));
}

static void run(neap_layer *layer, bool is_inverse, const neap_tensor *inputs, int count,
                neap_tensor *outputs) {
    const neap_spline_coupling_options *options = layer->data;
    if (!check_branches(layer, 1, "one branch", 1))
        return;
    struct sides sides = sides_of(inputs, count, PAIR);
    neap_shape shape = neap_shape_of(inputs[A]);
    neap_tensor numbers, log_slope = NEAP_NONE;
    call_on_floats(layer->children[0], inputs + B, &sides, &numbers);
    neap_tensor a = neap_reshape(neap_cast(inputs[A], neap_dtype_of(inputs[A])),
                                 NEAP_SHAPE(shape_count(shape), 1));
    neap_tensor within = neap_clamp(a, -options->bound, options->bound);
    neap_tensor is_inside = neap_equal(a, within);
    struct bin bin =
        find_bins(within, numbers_by_element(layer, numbers, shape), is_inverse, options);
    neap_tensor moved = is_inverse ? invert(bin, within) : evaluate(bin, within, &log_slope);
    outputs[A] = neap_reshape(neap_where(is_inside, moved, a), shape);
    outputs[B] = inputs[B];
    if (is_inverse)
        return;
    log_slope = neap_reshape(neap_where(is_inside, log_slope, neap_scalar_like(a, 0)), shape);
    sides_add_output(&sides, 0, sum_per_example(log_slope, inputs[A]));
    sides_finish(&sides, outputs, PAIR);
}

DEFINE_DIRECTIONS(run)

static struct signature derive_signature(const neap_layer *layer) {
    struct signature signature = around_branches(layer, PAIR);
    signature.side_outputs = signature.side_outputs > 0 ? signature.side_outputs : 1;
    signature.independent = NEAP_INDEPENDENT_NOTHING;
    return signature;
}

static void list_blocks(struct block_list *list, neap_layer *layer,
                        const struct placement *caller) {
    const neap_spline_coupling_options *options = layer->data;
    block_list_add_custom(list, layer, caller, options->tolerance, NULL);
}

static const struct reversible_type type = {{.name = "spline_coupling",
                                             .data_bytes = sizeof(neap_spline_coupling_options),
                                             .forward = run_forward,
                                             .derive_signature = derive_signature,
                                             .inverse = run_inverse},
                                            list_blocks};

neap_layer *neap_spline_coupling_with(neap_layer *parent, const char *name,
                                      const neap_spline_coupling_options *given) {
    neap_spline_coupling_options options;
    read_spline_coupling_options(neap_layer_context(parent), given, &options);
    if (options.bins < 2 || options.bins > MOST_BINS)
        return layer_refuse(parent, name, "a spline has 2 to %d bins, got %" PRId64, MOST_BINS,
                            options.bins);
    if (!(options.bound > 0 && options.tolerance > 0 &&
          isfinite(options.bound + options.tolerance)))
        return layer_refuse(
            parent, name,
            "a spline's bound and tolerance must be finite and above 0, got %g and %g",
            options.bound, options.tolerance);
    neap_layer *layer = layer_new(parent, name, &type.base);
    if (layer)
        *(neap_spline_coupling_options *)layer->data = options;
    return layer;
}
