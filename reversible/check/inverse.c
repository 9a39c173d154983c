/* Compares every element that an inverse rebuilds, where training only compares a checksum. */
#include "reversible/check/inverse.h"

#include "backends/kernels/math/element.h"
#include "layers/sequential.h"
#include "reversible/engine/retry.h"
#include "reversible/layers/skip.h"
#include "tensor/values.h"

#include <stdlib.h>

static bool only_runs_children(const neap_layer *layer) {
    return layer->type->inverse == sequential_inverse || skipped_streams(layer) > 0;
}

static double own_tolerance(neap_layer *layer) {
    if (!layer->type->inverse || only_runs_children(layer))
        return 0;
    struct block_list list = {.ctx = layer->ctx, .width = layer_signature(layer).inputs};
    block_list_add_layers(&list, &layer, 1, &(struct placement){0});
    double tolerance = list.count > 0 ? list.blocks[0].own_tolerance : 0;
    free(list.blocks);
    return tolerance;
}

double declared_tolerance(neap_layer *layer) {
    double tolerance = own_tolerance(layer);
    for (int i = 0; i < layer->child_count; i++)
        tolerance += declared_tolerance(layer->children[i]);
    return tolerance;
}

struct tour {
    struct check *check;
    const struct stack_call *stack;
    struct stream_format format;
    struct flow values;
    struct lost_bits lost; /* by the layer that it is at */
    struct finding worst;
};

/* A container's side inputs, or one layer's share of them. */
struct side_list {
    int count;
    neap_tensor at[NEAP_MAX_PORTS];
};

static struct side_list share_of(const neap_layer *layer, const struct side_list *offered) {
    struct signature signature = layer_signature(layer);
    struct side_list own = {.count = signature.side_inputs};
    for (int i = 0; i < own.count; i++) {
        int source = layer_side_source(layer, signature, i);
        own.at[i] = source >= 0 && source < offered->count ? offered->at[source] : NEAP_NONE;
    }
    return own;
}

/* Moves `values` through the layer, either way. Every call sees the same keys, and changes no
 * state. */
static void go_through(struct tour *tour, neap_layer *layer, bool is_inverse,
                       const struct side_list *sides, struct flow *values) {
    neap_ctx *ctx = layer->ctx;
    struct signature signature = layer_signature(layer);
    int scope = scope_open(ctx, false), count = values->count;
    int width = is_inverse ? signature.inputs : signature.outputs;
    neap_tensor handles[NEAP_MAX_PORTS];
    for (int i = 0; i < count; i++)
        handles[i] = handle_of(tensor_view(values->at[i]));
    for (int i = 0; i < sides->count && count < NEAP_MAX_PORTS; i++)
        handles[count++] = sides->at[i];

    struct frame frame;
    frame_enter(ctx, &frame, ctx->frame);
    frame.recomputing = true;
    frame.lost_bits = &tour->lost;
    if (!is_inverse)
        lost_bits_clear(&tour->lost);
    tour->lost.is_filling = !is_inverse;
    (is_inverse ? layer_invert : neap_call_many)(layer, handles, count, handles, width);
    frame_leave(ctx);

    const struct tensor *results[NEAP_MAX_PORTS];
    for (int i = 0; i < width; i++)
        results[i] = resolve(handles[i], "the layer");
    flow_set(values, results, width);
    if (layer->type->inverse && is_healthy(ctx))
        flow_to_streams(values, tour->format, (struct fault_site){layer->path, "a result"});
    scope_close(ctx, scope);
}

/* Reading a stream as f32 would hide the very rounding that makes an inverse inexact. */
static bool read_exactly(const struct tensor *x, double *values) {
    const struct tensor *storage = stream_storage(x);
    if (!tensor_to_host(storage, NEAP_F64, values))
        return false;
    for (int64_t i = 0; storage->dtype != x->dtype && i < x->count; i++)
        values[i] = ldexp(values[i], -x->format.fraction_bits);
    return true;
}

static struct finding compare_tensors(const struct tensor *actual, const struct tensor *expected,
                                      double tolerance) {
    struct finding finding = {0};
    int64_t count = expected->count;
    double *values = host_allocate(expected->ctx, (size_t)count, 2 * sizeof(double));
    if (values && read_exactly(actual, values) && read_exactly(expected, values + count))
        finding = finding_between(values, values + count, count, tolerance, tolerance);
    free(values);
    return finding;
}

/* `wording.name` is "input" or "output", and gets each one's position. */
static void compare_flows(struct tour *tour, const struct flow *actual, const struct flow *expected,
                          double tolerance, struct wording wording) {
    neap_ctx *ctx = tour->check->call.ctx;
    const char *role = wording.name;
    for (int i = 0; i < expected->count && is_healthy(ctx); i++) {
        const struct tensor *x = actual->at[i], *y = expected->at[i];
        if (x->dtype != y->dtype || !shape_equal(x->shape, y->shape)) {
            fail_at(ctx, wording.subject, NEAP_ERROR_SHAPE, "%s %s %s as %s %d, not %s %s",
                    wording.actual, neap_dtype_name(x->dtype), SHAPE_TEXT(x->shape), role, i,
                    neap_dtype_name(y->dtype), SHAPE_TEXT(y->shape));
            return;
        }
        double allowed = y->dtype == NEAP_F64 ? fmax(tolerance, F64_TOLERANCE) : tolerance;
        if (tour->worst.verdict == NEAP_CHECK_WRONG ||
            !finding_merge(&tour->worst, compare_tensors(x, y, allowed)))
            continue;
        char name[32];
        (void)snprintf(name, sizeof name, "%s %d", role, i);
        wording.name = name;
        wording.tensor = wording.tensor < 0 ? -1 : i;
        wording.shape = y->shape;
        report_write(&tour->check->report, tour->worst, &wording);
    }
}

static void go_and_return(struct tour *tour, neap_layer *layer, const struct side_list *sides) {
    struct flow before = {0}, again = {0};
    if (layer->type->inverse)
        flow_to_streams(&tour->values, tour->format, (struct fault_site){layer->path, "an input"});
    if (!is_healthy(layer->ctx))
        return;
    flow_copy(&before, &tour->values);
    flow_copy(&again, &tour->values);
    go_through(tour, layer, false, sides, &tour->values);
    go_through(tour, layer, false, sides, &again);
    compare_flows(tour, &again, &tour->values, 0,
                  (struct wording){.subject = layer->path,
                                   .fault = "impure",
                                   .name = "output",
                                   .actual = "a second call gives",
                                   .expected = "the first gave",
                                   .tensor = -1});
    if (layer->type->inverse && is_healthy(layer->ctx)) {
        go_through(tour, layer, true, sides, &again);
        compare_flows(tour, &again, &before, own_tolerance(layer),
                      (struct wording){.subject = layer->path,
                                       .fault = "wrong inverse",
                                       .name = "input",
                                       .actual = "the inverse gives",
                                       .expected = "it was"});
    }
    lost_bits_clear(&tour->lost);
    flow_clear(&before);
    flow_clear(&again);
}

static void visit(struct tour *tour, neap_layer *layer, const struct side_list *sides) {
    if (!is_healthy(layer->ctx) || tour->worst.verdict == NEAP_CHECK_WRONG ||
        !child_check_width(layer, layer_signature(layer).inputs, tour->values.count))
        return;
    if (!only_runs_children(layer)) {
        go_and_return(tour, layer, sides);
        return;
    }
    int taken = tour->values.count - skipped_streams(layer);
    struct flow all = {0};
    flow_copy(&all, &tour->values);
    flow_set(&tour->values, flow_tensors(&all), taken);
    for (int i = 0; i < layer->child_count; i++) {
        struct side_list share = share_of(layer->children[i], sides);
        visit(tour, layer->children[i], &share);
    }
    if (tour->values.count + skipped_streams(layer) <= NEAP_MAX_PORTS) /* or the pass refuses */
        flow_splice(&all, taken, flow_tensors(&tour->values), tour->values.count);
    flow_copy(&tour->values, &all);
    flow_clear(&all);
}

static void try_tour(void *user) {
    struct tour *tour = user;
    struct check *check = tour->check;
    const struct stack_call *stack = tour->stack;
    int width = stack->layer_count > 0 ? layer_signature(stack->layers[0]).inputs : 1;
    int taken = stack->is_averaged ? 1 : width;
    const struct tensor *inputs[NEAP_MAX_PORTS];
    for (int i = 0; i < width; i++)
        inputs[i] = resolve(check->inputs[stack->is_averaged ? 0 : i], check->call.op);
    struct side_list sides = {.count = check->input_count - taken};
    memcpy(sides.at, check->inputs + taken, (size_t)sides.count * sizeof *sides.at);

    tour->format = range_begin_pass(stack->range);
    tour->worst = (struct finding){0};
    flow_set(&tour->values, inputs, width);
    for (int i = 0; i < stack->layer_count; i++) {
        struct side_list share = share_of(stack->layers[i], &sides);
        visit(tour, stack->layers[i], &share);
    }
    flow_clear(&tour->values);
}

void check_inverses(struct check *check, const struct stack_call *stack) {
    struct tour tour = {.check = check, .stack = stack};
    retry_on_overflow(check->call.ctx, try_tour, &tour);
    check->verdict = tour.worst.verdict;
    check->report.comparisons = tour.worst.comparisons;
}
