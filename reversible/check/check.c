/* Checks a reversible layer: its inverse, and then its gradients under each way of finding them. */
#include "autodiff/check/difference.h"
#include "layers/check/replica.h"
#include "layers/tree/tree.h"
#include "reversible/check/inverse.h"
#include "reversible/layers/stack.h"
#include "tensor/values.h"

#include <inttypes.h>
#include <stdlib.h>

struct trial {
    struct check *check;
    neap_layer *layer;
    struct stack_call stack;
    bool is_stack; /* or a single layer, which gets a range of its own */
    struct stream_range range;
    struct setting bits;
};

/* A first pass as in training, where state changes, except that neap_is_rerun holds. */
static neap_tensor run_stack(const neap_tensor *inputs, void *user) {
    const struct trial *trial = user;
    neap_ctx *ctx = trial->layer->ctx;
    struct signature signature = layer_signature(trial->layer);
    neap_tensor outputs[NEAP_MAX_PORTS] = {0};
    ctx->frame->path = trial->layer->path;
    ctx->frame->recomputing = false;
    ctx->frame->retrying = true;
    pass_run(&trial->stack, inputs, trial->check->input_count, outputs);
    return join_outputs(ctx, outputs, signature.outputs + signature.side_outputs);
}

/* The targets' gradients end to end, for the caller to free. NULL on failure. */
static double *read_gradients(const struct check *check) {
    size_t total = 0;
    for (int i = 0; i < check->target_count; i++)
        total += check->targets[i].gradient ? (size_t)check->targets[i].gradient->count : 0;
    double *values = host_allocate(check->call.ctx, total, sizeof *values), *next = values;
    for (int i = 0; values && i < check->target_count; i++) {
        struct tensor *gradient = check->targets[i].gradient;
        if (gradient && tensor_to_host(gradient, NEAP_F64, next))
            next += tensor_fill(gradient, 0)->count;
    }
    return values;
}

static double *find_gradients(struct trial *trial, neap_policy policy, bool ignores_one_pass) {
    neap_ctx *ctx = trial->layer->ctx;
    struct subject subject = {.ctx = ctx,
                              .function = run_stack,
                              .inputs = trial->check->inputs,
                              .user = trial,
                              .may_give_f32 = true};
    trial->stack.ignores_one_pass = ignores_one_pass;
    tree_of(ctx)->forced_policy = policy;
    size_t mark = undo_begin(ctx);
    subject_open(&subject);
    undo_end(ctx, mark, false);
    tree_of(ctx)->forced_policy = NEAP_POLICY_INHERIT;
    subject_close(&subject);
    return read_gradients(trial->check);
}

static double largest_of(const double *values, int64_t count) {
    double largest = 0;
    for (int64_t i = 0; i < count; i++)
        largest = fmax(largest, fabs(values[i]));
    return largest;
}

/* `relative` is a fraction of each tensor's largest gradient, or 0 to demand the same bits. */
static void compare_gradients(struct check *check, const double *actual, const double *expected,
                              double relative, struct wording wording) {
    if (!actual || !expected || !is_healthy(check->call.ctx))
        return;
    struct tally tally = {0};
    for (int i = 0; i < check->target_count; i++) {
        int64_t count = check->targets[i].gradient ? check->targets[i].gradient->count : 0;
        double allowed = relative * largest_of(expected, count) +
                         (relative > 0 ? check->report.absolute_tolerance : 0);
        tally_add(&tally, i, finding_between(actual, expected, count, 0, allowed));
        actual += count;
        expected += count;
    }
    if (check->verdict == NEAP_CHECK_PASSED && tally.worst.error > check->report.error)
        check_conclude(check, &tally, wording);
    else
        check->report.comparisons += tally.worst.comparisons;
}

static void check_gradients_agree(struct trial *trial) {
    struct check *check = trial->check;
    double *plain = find_gradients(trial, NEAP_POLICY_STORE, true);
    double *stored = find_gradients(trial, NEAP_POLICY_STORE, false);
    double *reversed = find_gradients(trial, NEAP_POLICY_REVERSE, false);

    check_choose_settings(check, check_precision(check));
    double rounding = check->report.relative_tolerance, declared = declared_tolerance(trial->layer);
    bool is_exact = declared == 0 && check->report.dtype == NEAP_F32;
    compare_gradients(check, stored, plain, rounding,
                      (struct wording){.fault = "wrong one-pass form",
                                       .actual = "the one-pass gradient is",
                                       .expected = "the plain forward's is"});
    compare_gradients(check, reversed, stored, is_exact ? 0 : fmax(rounding, declared),
                      (struct wording){.fault = "wrong when reversed",
                                       .actual = "the reversed gradient is",
                                       .expected = "the stored one is"});
    free(plain);
    free(stored);
    free(reversed);
}

/* A recomputation that the stack itself refuses is a finding, and no failure of the check. */
static void judge_failed_recompute(struct check *check) {
    neap_ctx *ctx = check->call.ctx;
    if (ctx->status != NEAP_ERROR_REPLAY)
        return;
    check->report = (neap_check_report){.size = sizeof check->report,
                                        .tensor = -1,
                                        .dtype = check->report.dtype,
                                        .element = -1,
                                        .error = INFINITY};
    report_append(&check->report, "%s", ctx->message);
    check->verdict = NEAP_CHECK_WRONG;
    neap_recover(ctx);
}

static bool check_subject(struct trial *trial) {
    const struct check *check = trial->check;
    neap_ctx *ctx = check->call.ctx;
    neap_layer *layer = trial->layer;
    if (!layer || layer->ctx != ctx)
        return fail_op(ctx, NEAP_ERROR_ARGUMENT, "wants a layer of this context");
    trial->is_stack = stack_call_of(layer, &trial->stack);
    if (!trial->is_stack && !layer->type->inverse)
        return fail_at(ctx, layer->path, NEAP_ERROR_ARGUMENT,
                       "%s wants a reversible layer or a stack, and this is a %s", check->call.op,
                       layer->type->name);
    struct signature signature = layer_signature(layer);
    int most = signature.inputs + signature.side_inputs;
    most = most < NEAP_MAX_PORTS ? most : NEAP_MAX_PORTS;
    if (check->input_count < signature.inputs || check->input_count > most ||
        signature.outputs + signature.side_outputs > NEAP_MAX_PORTS)
        return fail_at(ctx, layer->path, NEAP_ERROR_SHAPE,
                       "%s wants %d to %d inputs and at most %d outputs, got %d and %d",
                       check->call.op, signature.inputs, most, NEAP_MAX_PORTS, check->input_count,
                       signature.outputs + signature.side_outputs);
    for (int i = 0; i < signature.inputs; i++)
        if (neap_is_none(check->given[i]))
            return fail_op(ctx, NEAP_ERROR_HANDLE, "got NEAP_NONE as input %d", i);
    return true;
}

static void run(struct trial *trial) {
    struct check *check = trial->check;
    neap_ctx *ctx = check->call.ctx;
    if (!trial->is_stack) {
        range_open(&trial->range, ctx, &trial->bits, NEAP_REVERSIBLE_OPTIONS()->fraction_bits,
                   false);
        if (!is_healthy(ctx))
            return;
        trial->stack = (struct stack_call){.layers = &trial->layer,
                                           .layer_count = 1,
                                           .range = &trial->range,
                                           .chunk_rows = ctx->device->chunk_rows};
    }
    check_choose_settings(check, check_precision(check));
    check_inverses(check, &trial->stack);
    if (is_healthy(ctx) && check->verdict == NEAP_CHECK_PASSED)
        check_gradients_agree(trial);
    if (!trial->is_stack)
        range_close(&trial->range);
    judge_failed_recompute(check);
    if (check->verdict == NEAP_CHECK_PASSED && check->report.error == 0) {
        check->report.text[0] = '\0';
        report_append(&check->report, "%.255s: passed; all %" PRId64 " values compared are equal",
                      check->subject, check->report.comparisons);
    }
}

neap_verdict neap_check_reversible_with(neap_ctx *ctx, neap_layer *layer, const neap_tensor *inputs,
                                        int count, const neap_check_options *options) {
    struct check check = {.call = {.op = "check_reversible", .ctx = ctx},
                          .subject = neap_layer_path(layer),
                          .given = inputs,
                          .input_count = count};
    struct trial trial = {.check = &check, .layer = layer};
    struct replica replica = {0};
    bool can_go_on = check_begin(&check, options) && check_subject(&trial);
    check.options.keep_dtypes = true;
    if (!check.options.model)
        check.options.model = layer;
    if (can_go_on && replica_open(&replica, &check))
        run(&trial);
    replica_close(&replica);
    return check_end(&check);
}
