/* The decoding loop: calls the user's step, extends the sequences, and reorders the state. */
#include "neap/decode.h"

#include "models/decode/beams.h"
#include "models/decode/choose.h"
#include "neap/nn.h"
#include "neap/ops.h"
#include "runtime/options.h"
#include "tensor/call.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

DEFINE_OPTIONS(decode, NEAP_DECODE_OPTIONS)

struct decoding {
    neap_ctx *ctx;
    neap_decode_step *step;
    neap_decode_options options;
    struct beams beams;
    int64_t position;
    neap_tensor tokens, *state; /* for the next step */
    struct tensor **held;       /* the state, between one step's scope and the next */
    int32_t *numbers;           /* room for one for each row */
};

static neap_choose_options choice_of(const neap_decode_options *options) {
    return *NEAP_CHOOSE_OPTIONS(.temperature = options->temperature, .top_k = options->top_k,
                                .key = options->key);
}

static bool check_options(neap_ctx *ctx, const neap_decode_options *options) {
    neap_choose_options choice = choice_of(options);
    if (!check_choice(ctx, &choice))
        return false;
    if (options->beams > NEAP_MAX_BEAMS || options->results < 1 ||
        options->results > options->beams)
        return fail_op(ctx, NEAP_ERROR_ARGUMENT,
                       "wants 1 <= .results <= .beams <= %d, got %d results and %d beams",
                       NEAP_MAX_BEAMS, options->results, options->beams);
    if (options->beams > 1 && options->temperature > 0)
        return fail_op(ctx, NEAP_ERROR_ARGUMENT, "takes .beams or .temperature, not both");
    if (!(options->length_penalty >= 0 && options->length_penalty <= NEAP_MAX_LENGTH_PENALTY))
        return fail_op(ctx, NEAP_ERROR_ARGUMENT, "wants a .length_penalty from 0 to %d, got %g",
                       NEAP_MAX_LENGTH_PENALTY, options->length_penalty);
    if (options->max_length < 0)
        return fail_op(ctx, NEAP_ERROR_ARGUMENT, "wants a .max_length of 0 or more, got %" PRId64,
                       options->max_length);
    if (options->state_count < 0 || options->state_count > NEAP_MAX_CARRIED ||
        (options->state_count > 0 && !options->state))
        return fail_op(ctx, NEAP_ERROR_ARGUMENT,
                       "wants a .state of .state_count tensors, from 0 to %d", NEAP_MAX_CARRIED);
    return true;
}

static bool check_prompts(const struct tensor *prompts, int beams) {
    if (!require_indices(prompts, "prompts"))
        return false;
    if (prompts->shape.rank != 2 || prompts->shape.dims[1] < 1)
        return fail_op(prompts->ctx, NEAP_ERROR_SHAPE,
                       "wants prompts [batch, steps] of 1 or more steps, got %s",
                       SHAPE_TEXT(prompts->shape));
    return prompts->shape.dims[0] <= INT32_MAX / beams ||
           fail_op(prompts->ctx, NEAP_ERROR_OVERFLOW, "takes at most %d prompts times beams",
                   INT32_MAX);
}

/* A tensor that the user handed over, or NULL. */
static const struct tensor *find_own(neap_ctx *ctx, neap_tensor x) {
    if (x.ctx == ctx)
        return resolve(x, "decode");
    fail(ctx, NEAP_ERROR_HANDLE, "decode got %s",
         x.ctx ? "a tensor from another context" : "NEAP_NONE from its step, which owes it logits");
    return NULL;
}

/* The last position's logits, as [rows, symbols]. */
static neap_tensor last_logits(const struct decoding *decoding, neap_tensor returned) {
    neap_ctx *ctx = decoding->ctx;
    const struct tensor *logits = find_own(ctx, returned);
    if (!logits || !is_healthy(ctx))
        return failed_handle(ctx);
    neap_shape shape = logits->shape;
    int64_t rows = beams_rows(&decoding->beams), symbols = shape_last(shape);
    if (shape.rank < 2 || shape.rank > 3 || shape.dims[0] != rows || logits->count == 0 ||
        symbols > INT32_MAX)
        fail(ctx, NEAP_ERROR_SHAPE,
             "decode wants logits [%" PRId64 ", symbols] or [%" PRId64
             ", steps, symbols] from its step, got %s",
             rows, rows, SHAPE_TEXT(shape));
    else if (decoding->options.end < NEAP_NO_SYMBOL || decoding->options.end >= symbols)
        fail(ctx, NEAP_ERROR_INDEX, "decode has an .end of %d, but logits for %" PRId64 " symbols",
             decoding->options.end, symbols);
    if (shape.rank == 3)
        returned = neap_slice(returned, 1, -1, NEAP_TO_END);
    return neap_reshape(returned, NEAP_SHAPE(rows, symbols));
}

/* On the host, for the caller to free. NULL on failure. */
static double *read_log_probabilities(const struct decoding *decoding, neap_tensor logits) {
    neap_ctx *ctx = decoding->ctx;
    int64_t count = neap_count(logits), symbols = neap_dim(logits, 1);
    double *values = host_allocate(ctx, (size_t)count, sizeof *values);
    neap_to_array(neap_log_softmax(neap_cast(logits, NEAP_F64), 1), NEAP_F64, values, count);
    for (int64_t i = 0; i < count && is_healthy(ctx); i++)
        if (isnan(values[i]) && !beams_newest(&decoding->beams, i / symbols).is_finished)
            fail(ctx, NEAP_ERROR_NOT_FINITE,
                 "decode got logits after %" PRId64
                 " tokens that are NaN or infinite, or that forbid every symbol",
                 decoding->position);
    if (is_healthy(ctx))
        return values;
    free(values);
    return NULL;
}

static bool extend_sequences(struct decoding *decoding, neap_tensor logits) {
    struct beams *beams = &decoding->beams;
    double *next = read_log_probabilities(decoding, logits);
    if (!next)
        return false;
    neap_choose_options choice = choice_of(&decoding->options);
    choice.key = neap_fold_key(choice.key, (uint64_t)beams->length);
    if (choice.temperature == 0)
        beams_search(beams, next, neap_dim(logits, 1));
    else if (neap_to_array(neap_choose_with(logits, &choice), NEAP_I32, decoding->numbers,
                           beams->prompts) == NEAP_OK)
        beams_follow(beams, next, neap_dim(logits, 1), decoding->numbers);
    free(next);
    return is_healthy(decoding->ctx);
}

static neap_tensor newest_tokens(const struct decoding *decoding) {
    int64_t rows = beams_rows(&decoding->beams);
    for (int64_t row = 0; row < rows; row++)
        decoding->numbers[row] = beams_newest(&decoding->beams, row).token;
    return neap_from_array(decoding->ctx, NEAP_I32, NEAP_SHAPE(rows, 1), decoding->numbers);
}

/* The row that each sequence continues, or NEAP_NONE if that is its own throughout. */
static neap_tensor newest_parents(const struct decoding *decoding) {
    int64_t rows = beams_rows(&decoding->beams);
    bool has_moved = false;
    for (int64_t row = 0; row < rows; row++) {
        decoding->numbers[row] = beams_newest(&decoding->beams, row).parent;
        has_moved |= decoding->numbers[row] != row;
    }
    return has_moved ? neap_from_array(decoding->ctx, NEAP_I32, NEAP_SHAPE(rows), decoding->numbers)
                     : NEAP_NONE;
}

static neap_tensor take_rows(const struct tensor *x, int axis, neap_tensor parents) {
    neap_shape along = x->shape, shape = x->shape;
    for (int i = 0; i < along.rank; i++)
        along.dims[i] = 1;
    along.dims[axis] = shape.dims[axis] = neap_count(parents);
    return neap_gather(handle_of(x), axis, neap_broadcast(neap_reshape(parents, along), shape));
}

/* A handle of our own for a carried tensor of `rows` rows, reordered unless `parents` is none. */
static neap_tensor carry(const struct decoding *decoding, int index, int64_t rows,
                         neap_tensor parents) {
    neap_ctx *ctx = decoding->ctx;
    if (neap_is_none(decoding->state[index]))
        return NEAP_NONE;
    const struct tensor *x = find_own(ctx, decoding->state[index]);
    if (!x)
        return failed_handle(ctx);
    int given = decoding->options.state[index].axis, axis = given + (given < 0 ? x->shape.rank : 0);
    if (axis < 0 || axis >= x->shape.rank || x->shape.dims[axis] != rows) {
        fail(ctx, NEAP_ERROR_SHAPE,
             "decode wants state %d to have %" PRId64 " rows along its .axis %d, got %s", index,
             rows, given, SHAPE_TEXT(x->shape));
        return failed_handle(ctx);
    }
    return neap_is_none(parents) ? handle_of(tensor_view(x)) : take_rows(x, axis, parents);
}

static void prepare_next_step(struct decoding *decoding, int64_t old_rows) {
    const neap_decode_options *options = &decoding->options;
    neap_tensor parents = newest_parents(decoding);
    for (int i = 0; i < options->state_count; i++)
        decoding->state[i] = carry(decoding, i, old_rows, parents);
    decoding->tokens = newest_tokens(decoding);
    if (options->reorder && !neap_is_none(parents) && is_healthy(decoding->ctx))
        options->reorder(parents, options->user);
}

/* Returns whether there is more to do. */
static bool advance(struct decoding *decoding) {
    const neap_decode_options *options = &decoding->options;
    int64_t rows = beams_rows(&decoding->beams), position = decoding->position;
    decoding->position += neap_dim(decoding->tokens, 1);
    neap_tensor returned =
        decoding->step(decoding->tokens, position, decoding->state, options->user);
    if (!extend_sequences(decoding, last_logits(decoding, returned)) ||
        decoding->beams.length == options->max_length ||
        beams_are_settled(&decoding->beams, options->results))
        return false;
    prepare_next_step(decoding, rows);
    return is_healthy(decoding->ctx);
}

/* NULL for NEAP_NONE. */
static struct tensor *hold(neap_tensor x) {
    return tensor_adopt(resolve(x, "decode"));
}

static neap_tensor put_in_scope(struct tensor *held) {
    neap_tensor x = handle_of(tensor_view(held));
    tensor_release(held);
    return x;
}

/* What a step is handed lies in its own scope, so it ends with that unless it is carried on. */
static void run_steps(struct decoding *decoding, neap_tensor prompts) {
    neap_ctx *ctx = decoding->ctx;
    int count = decoding->options.state_count;
    int scope = scope_open(ctx, false);
    decoding->tokens = neap_cast(prompts, NEAP_I32);
    for (int i = 0; i < count; i++) {
        decoding->state[i] = decoding->options.state[i].tensor;
        decoding->state[i] = carry(decoding, i, decoding->beams.prompts, NEAP_NONE);
    }
    while (is_healthy(ctx) && advance(decoding)) {
        for (int i = 0; i < count; i++)
            decoding->held[i] = hold(decoding->state[i]);
        struct tensor *tokens = hold(decoding->tokens);
        scope_close(ctx, scope);
        scope = scope_open(ctx, false);
        for (int i = 0; i < count; i++)
            decoding->state[i] = put_in_scope(decoding->held[i]);
        decoding->tokens = put_in_scope(tokens);
    }
    scope_close(ctx, scope);
}

static neap_tensor decode(struct decoding *decoding, neap_tensor prompts) {
    neap_ctx *ctx = decoding->ctx;
    const neap_decode_options *options = &decoding->options;
    struct beams *beams = &decoding->beams;
    *beams = (struct beams){
        ctx, neap_dim(prompts, 0), options->beams, options->end, options->length_penalty, NULL, 0};
    size_t count = (size_t)options->state_count, rows = (size_t)(beams->prompts * beams->width);
    decoding->state = host_allocate(ctx, count, sizeof *decoding->state);
    decoding->held = host_allocate(ctx, count, sizeof *decoding->held);
    decoding->numbers = host_allocate(ctx, rows, sizeof *decoding->numbers);
    if (is_healthy(ctx) && rows > 0 && options->max_length > 0) {
        struct frame frame;
        frame_enter(ctx, &frame, ctx->frame);
        frame.training = false;
        run_steps(decoding, prompts);
        frame_leave(ctx);
    }
    neap_tensor tokens = beams_tokens(beams, options->results);
    if (options->log_probabilities)
        *options->log_probabilities = beams_log_probabilities(beams, options->results);
    beams_free(beams);
    free(decoding->state);
    free(decoding->held);
    free(decoding->numbers);
    return tokens;
}

neap_tensor neap_decode_with(neap_decode_step *step, neap_tensor prompts,
                             const neap_decode_options *given) {
    struct call call = {.op = "decode"};
    const struct tensor *x = call_operand(&call, prompts);
    struct decoding decoding = {.ctx = call.ctx, .step = step};
    if (call_begin(&call) && read_decode_options(call.ctx, given, &decoding.options) &&
        check_options(call.ctx, &decoding.options) && check_prompts(x, decoding.options.beams) &&
        !step)
        fail_op(call.ctx, NEAP_ERROR_ARGUMENT, "got NULL for its step");
    /* The call ends with the checks, because the step's own ops must fail in their own names. */
    return call_end_status(&call) == NEAP_OK ? decode(&decoding, prompts) : failed_handle(call.ctx);
}
