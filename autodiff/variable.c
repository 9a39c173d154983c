/* Variables and their gradients. */
#include "autodiff/variable.h"

#include "neap/autodiff.h"
#include "neap/sparse.h"
#include "tensor/call.h"
#include "tensor/compute.h"
#include "tensor/sparse.h"
#include "tensor/storage/formats.h"

#include <stdlib.h>

/* The gradient's memory stays from step to step, and is zeroed or overwritten at its next use. */
struct variable {
    struct tensor *gradient, *probe;
    neap_memory_kind gradient_kind;
    struct variable_settings settings;
    bool is_zeroed, is_sealed;
    uint64_t zeroed_epoch, zeroed_version;
    struct tensor **rows; /* sparse parts of the gradient, until a dense one arrives */
    size_t row_parts;
    uint64_t rows_epoch;
    uint64_t *switches; /* when it was frozen or thawed, as far back as a recomputation may ask */
    size_t switch_count, switch_room;
    const void *trainer; /* that of the tape when the gradient began to arrive */
    bool has_optimizer;
};

static struct variable *state_of(const struct node *node) {
    return node->data;
}

static void release_variable(struct node *node) {
    variable_free_gradient(node);
    free(state_of(node)->switches);
}

static const struct node_type variable_type = {
    .name = "variable", .data_bytes = sizeof(struct variable), .release = release_variable};

struct tensor *variable_make(struct tensor *x, neap_memory_kind gradient_kind) {
    struct node *node = x ? node_new(x->ctx, &variable_type, NULL, 0, 1) : NULL;
    if (!node)
        return NULL;
    *state_of(node) =
        (struct variable){.gradient_kind = gradient_kind, .settings.is_trainable = true};
    node_attach(node, 0, x);
    node_release(node);
    return x;
}

bool is_variable(const struct node *node) {
    return node && node->type == &variable_type;
}

struct variable_settings variable_settings_of(const struct tensor *x) {
    return is_variable(node_of(x)) ? state_of(node_of(x))->settings : (struct variable_settings){0};
}

bool require_variable(const struct tensor *x) {
    return is_variable(node_of(x)) ||
           fail_op(x->ctx, NEAP_ERROR_ARGUMENT,
                   "wants a variable: a layer's parameter, or the result of neap_variable");
}

static bool was_trainable(const struct variable *state, uint64_t time) {
    bool trainable = state->settings.is_trainable;
    for (size_t i = state->switch_count; i > 0 && state->switches[i - 1] >= time; i--)
        trainable = !trainable;
    return trainable;
}

bool variable_is_trainable(const struct node *variable) {
    return state_of(variable)->settings.is_trainable;
}

/* One that the checked function makes for itself is left alone. */
static bool is_probed(const struct node *variable) {
    const struct tape *tape = tape_of(variable->ctx);
    return tape->probing && (state_of(variable)->probe || variable->time <= tape->probing_since);
}

bool variable_collects(const struct node *variable) {
    const struct variable *state = state_of(variable);
    if (is_probed(variable))
        return state->probe != NULL;
    /* One that was frozen for the first pass stays so for the recomputation, as on a stored
     * tape. */
    return state->settings.is_trainable &&
           (variable->ctx->horizon == 0 || was_trainable(state, variable->ctx->horizon));
}

bool variable_reserve_switch(struct node *variable) {
    struct variable *state = state_of(variable);
    const struct tape *tape = tape_of(variable->ctx);
    size_t count = state->switch_count;
    if (count > 0 && (tape->live_passes == 0 || state->switches[count - 1] < tape->passes_since))
        count = state->switch_count = 0;
    if (count < state->switch_room)
        return true;
    uint64_t *switches = host_grow(variable->ctx, state->switches, count, sizeof *switches);
    if (!switches)
        return false;
    state->switches = switches;
    state->switch_room = count > 0 ? 2 * count : 1;
    return true;
}

void variable_set_trainable(struct node *variable, bool trainable) {
    struct variable *state = state_of(variable);
    if (trainable == state->settings.is_trainable || !variable_reserve_switch(variable))
        return;
    state->switches[state->switch_count++] = variable->ctx->clock;
    state->settings.is_trainable = trainable;
}

static bool has_rows(const struct node *variable) {
    const struct variable *state = state_of(variable);
    return state->row_parts > 0 && state->rows_epoch == tape_of(variable->ctx)->epoch;
}

static void forget_rows(struct node *variable) {
    struct variable *state = state_of(variable);
    tape_of(variable->ctx)->gradients_held -= has_rows(variable);
    while (state->row_parts > 0)
        tensor_release(state->rows[--state->row_parts]);
    free(state->rows);
    state->rows = NULL;
}

static void free_sandboxed_gradient(neap_ctx *ctx, const struct undo *undo) {
    struct node *variable = undo->subject;
    const struct tensor *gradient = state_of(variable)->gradient;
    (gradient && gradient->is_sandboxed ? variable_free_gradient : forget_rows)(variable);
}

/* For memory that a sandbox gives to a variable that will outlast it. */
static void take_back_later(struct node *variable) {
    neap_ctx *ctx = variable->ctx;
    if (ctx->sandbox && variable->time <= ctx->sandbox->since)
        sandbox_add(ctx, (struct undo){.revert = free_sandboxed_gradient, .subject = variable});
}

static bool allocate_gradient(struct node *variable) {
    struct variable *state = state_of(variable);
    const struct port *value = &variable->outputs[0];
    if (state->gradient)
        return true;
    take_back_later(variable);
    state->gradient =
        tensor_adopt(state->gradient_kind == NEAP_MEMORY_GRADIENTS
                         ? tensor_new_lasting(variable->ctx, value->dtype, value->shape,
                                              (struct lasting){.kind = NEAP_MEMORY_GRADIENTS})
                         : tensor_new(variable->ctx, value->dtype, value->shape));
    return state->gradient != NULL;
}

bool variable_reserve_gradient(struct node *variable) {
    return state_of(variable)->settings.prefers_rows || allocate_gradient(variable);
}

static bool is_current(const struct node *variable) {
    const struct variable *state = state_of(variable);
    return state->is_zeroed && state->zeroed_epoch == tape_of(variable->ctx)->epoch;
}

/* What the dense gradient holds. */
enum contents { STALE, ZEROS, ARRIVALS };

static enum contents contents_of(const struct node *variable) {
    const struct variable *state = state_of(variable);
    if (!is_current(variable))
        return STALE;
    return state->gradient->buffer->version == state->zeroed_version ? ZEROS : ARRIVALS;
}

struct mark {
    struct node *variable;
    enum contents contents;
};

static bool has_mark(const neap_ctx *ctx, const void *data) {
    const struct mark *mark = data;
    (void)ctx;
    return contents_of(mark->variable) == mark->contents;
}

static void set_mark(neap_ctx *ctx, void *data) {
    const struct mark *mark = data;
    struct variable *state = state_of(mark->variable);
    if (contents_of(mark->variable) != ARRIVALS && !has_rows(mark->variable))
        state->trainer = tape_of(ctx)->trainer;
    tape_of(ctx)->gradients_held += (mark->contents != STALE) - is_current(mark->variable);
    state->is_zeroed = mark->contents != STALE;
    state->zeroed_epoch = tape_of(ctx)->epoch;
    struct buffer *buffer = state->gradient ? state->gradient->buffer : NULL;
    if (!buffer)
        return;
    if (mark->contents != STALE)
        buffer_overwrite(ctx, buffer);
    else if (buffer->references == 1)
        buffer_forget(ctx, buffer);
    if (mark->contents == ZEROS)
        state->zeroed_version = buffer->version;
}

/* What is launched depends on the answer. The gradient keeps its variable alive. */
static enum contents ask_contents(struct node *variable) {
    const struct tensor *gradient = state_of(variable)->gradient;
    struct mark mark = {variable, contents_of(variable)};
    if (gradient && variable->ctx->observers)
        depend_on(variable->ctx,
                  (struct condition){has_mark, &mark, sizeof mark, handle_of(gradient)});
    return mark.contents;
}

static void mark_contents(struct node *variable, enum contents contents) {
    const struct tensor *gradient = state_of(variable)->gradient;
    struct mark mark = {variable, contents};
    if (contents != STALE) /* an effect may not move it */
        buffer_will_change(variable->ctx, gradient->buffer);
    if (ask_contents(variable) != contents && gradient)
        run_effect(variable->ctx,
                   (struct effect){set_mark, &mark, sizeof mark, handle_of(gradient), false});
    else
        set_mark(variable->ctx, &mark);
}

static struct tensor *current_gradient(struct node *variable) {
    struct variable *state = state_of(variable);
    if (!is_healthy(variable->ctx) || !allocate_gradient(variable))
        return NULL;
    if (ask_contents(variable) == STALE) {
        tensor_fill(state->gradient, 0);
        mark_contents(variable, ZEROS);
    }
    for (size_t i = 0; has_rows(variable) && i < state->row_parts; i++) {
        sparse_add_into(state->gradient, state->rows[i]);
        mark_contents(variable, ARRIVALS);
    }
    forget_rows(variable);
    return state->gradient;
}

static bool require_open(const struct node *variable) {
    return !state_of(variable)->is_sealed ||
           fail_op(
               variable->ctx, NEAP_ERROR_ARGUMENT,
               "has a gradient for a parameter %s that is already updated or sent: with "
               "update_in_backward or in a team, the loss must do all of its forward pass itself",
               SHAPE_TEXT(variable->outputs[0].shape));
}

struct tensor *variable_accumulator(struct node *variable) {
    if (is_probed(variable))
        return state_of(variable)->probe;
    struct tensor *gradient = require_open(variable) ? current_gradient(variable) : NULL;
    if (gradient)
        mark_contents(variable, ARRIVALS);
    return gradient;
}

struct tensor *variable_claim_blank(struct node *variable) {
    neap_ctx *ctx = variable->ctx;
    if (is_probed(variable) || has_rows(variable) || !is_healthy(ctx) || !require_open(variable) ||
        !allocate_gradient(variable) || ask_contents(variable) != STALE)
        return NULL;
    forget_rows(variable); /* of an earlier step */
    mark_contents(variable, ARRIVALS);
    return state_of(variable)->gradient;
}

void variable_inherit_sparsity(struct node *variable, const struct node *original) {
    state_of(variable)->settings.prefers_rows =
        is_variable(original) && state_of(original)->settings.prefers_rows;
}

bool variable_prefers_rows(const struct node *variable) {
    return state_of(variable)->settings.prefers_rows;
}

bool variable_takes_rows(const struct node *variable) {
    return state_of(variable)->settings.prefers_rows && !is_current(variable) &&
           !is_probed(variable) && !tape_of(variable->ctx)->query;
}

void variable_add_rows(struct node *variable, const struct tensor *indices,
                       const struct tensor *values) {
    neap_ctx *ctx = variable->ctx;
    struct variable *state = state_of(variable);
    if (!has_rows(variable))
        forget_rows(variable); /* those of an epoch that was discarded */
    take_back_later(variable);
    struct tensor *part =
        sparse_new(indices, values, variable->outputs[0].shape, state->gradient_kind);
    struct tensor **rows = part && require_open(variable)
                               ? host_grow(ctx, state->rows, state->row_parts, sizeof part)
                               : NULL;
    if (!rows)
        return;
    if (state->row_parts == 0)
        state->trainer = tape_of(ctx)->trainer;
    tape_of(ctx)->gradients_held += state->row_parts == 0;
    state->rows = rows;
    state->rows_epoch = tape_of(ctx)->epoch;
    rows[state->row_parts++] = tensor_adopt(part);
}

/* Joined for good, so that what is written to its values stays. */
static struct tensor *joined_rows(struct node *variable) {
    struct variable *state = state_of(variable);
    const struct port *value = &variable->outputs[0];
    size_t count = has_rows(variable) ? state->row_parts : 0;
    struct tensor *joined =
        sparse_join(variable->ctx, value->dtype, value->shape, state->rows, count);
    struct tensor *held = count > 1 && is_healthy(variable->ctx) ? tensor_hold(joined) : NULL;
    if (held) {
        while (state->row_parts > 0)
            tensor_release(state->rows[--state->row_parts]);
        state->rows[state->row_parts++] = held;
    }
    return joined;
}

struct tensor *variable_gradient(struct node *variable) {
    const struct variable *state = state_of(variable);
    if (has_rows(variable))
        return joined_rows(variable);
    return ask_contents(variable) == ARRIVALS ? state->gradient : NULL;
}

bool variable_has_gradient(const struct node *variable) {
    return has_rows(variable) || contents_of(variable) == ARRIVALS;
}

const void *variable_trainer(const struct node *variable) {
    return state_of(variable)->trainer;
}

static void scale_in_place(struct tensor *x, const struct tensor *factor) {
    if (x)
        buffer_will_change(x->ctx, x->buffer);
    tensor_evaluate(x, (struct expression){.op = POINTWISE_mul, .x = x, .y = factor});
}

void variable_scale_gradient(struct node *variable, const struct tensor *factor) {
    struct variable *state = state_of(variable);
    for (size_t i = 0; has_rows(variable) && i < state->row_parts; i++)
        scale_in_place(sparse_values(state->rows[i]), factor);
    if (ask_contents(variable) == ARRIVALS)
        scale_in_place(state->gradient, factor);
}

void variable_set_optimized(struct node *variable) {
    state_of(variable)->has_optimizer = true;
}

bool variable_is_optimized(const struct node *variable) {
    return state_of(variable)->has_optimizer;
}

void variable_forget_gradient(struct node *variable) {
    mark_contents(variable, STALE);
    forget_rows(variable);
}

void variable_free_gradient(struct node *variable) {
    variable_forget_gradient(variable);
    tensor_release(state_of(variable)->gradient);
    state_of(variable)->gradient = NULL;
}

void variable_free_unreserved(struct node *variable) {
    if (state_of(variable)->settings.prefers_rows)
        variable_free_gradient(variable);
    else
        forget_rows(variable);
}

void variable_seal(struct node *variable) {
    state_of(variable)->is_sealed = true;
}

void variable_close(struct node *variable) {
    variable_free_gradient(variable);
    variable_seal(variable);
}

void variable_reopen(struct node *variable) {
    state_of(variable)->is_sealed = false;
}

void variable_set_probe(struct node *variable, struct tensor *probe) {
    state_of(variable)->probe = probe;
}

neap_tensor neap_variable(neap_tensor x) {
    struct call call = {.op = "variable"};
    const struct tensor *value = call_operand(&call, x);
    bool can_go_on = call_begin(&call) && require_float(value);
    call.reads_gradient = false;
    return call_end(&call,
                    can_go_on ? variable_make(tensor_copy(value), NEAP_MEMORY_ACTIVATIONS) : NULL);
}

/* Begins a call whose operand must be a variable. */
static struct node *begin_on_variable(struct call *call, neap_tensor variable) {
    const struct tensor *x = call_weight_operand(call, variable);
    return call_begin(call) && require_variable(x) ? node_of(x) : NULL;
}

void neap_set_trainable(neap_tensor variable, bool trainable) {
    struct call call = {.op = "set_trainable"};
    struct node *node = begin_on_variable(&call, variable);
    if (node && (!trainable || tensor_set_format(resolve(variable, call.op), NEAP_FORMAT_PLAIN)))
        variable_set_trainable(node, trainable);
    call_end_status(&call);
}

neap_status neap_set_format(neap_tensor x, neap_format format) {
    struct call call = {.op = "set_format"};
    struct tensor *tensor = call_sparse_operand(&call, x);
    struct node *node = call_begin(&call) ? node_of(tensor) : NULL;
    if (format && node && !is_variable(node))
        fail_op(call.ctx, NEAP_ERROR_ARGUMENT,
                "wants a variable, or a tensor that needs no gradient");
    bool freezes = format && is_variable(node) && variable_reserve_switch(node);
    if (is_healthy(call.ctx) && tensor_set_format(tensor, format) && freezes)
        variable_set_trainable(node, false);
    return call_end_status(&call);
}

neap_tensor neap_grad(neap_tensor variable) {
    struct call call = {.op = "grad"};
    struct node *node = begin_on_variable(&call, variable);
    call.reads_gradient = true;
    if (node && variable_takes_rows(node))
        return call_end(&call, joined_rows(node));
    return call_end(&call, node ? tensor_view(current_gradient(node)) : NULL);
}

void neap_set_sparse_grad(neap_tensor variable, bool sparse) {
    struct call call = {.op = "set_sparse_grad"};
    struct node *node = begin_on_variable(&call, variable);
    if (node && node->outputs[0].shape.rank != 2) {
        fail_op(call.ctx, NEAP_ERROR_SHAPE, "wants a table [rows, width], got %s",
                SHAPE_TEXT(node->outputs[0].shape));
    } else if (node) {
        state_of(node)->settings.prefers_rows = sparse;
        if (sparse && !is_current(node) && !has_rows(node))
            variable_free_gradient(node);
    }
    call_end_status(&call);
}

void neap_zero_grad(neap_tensor variable) {
    struct call call = {.op = "zero_grad"};
    struct node *node = begin_on_variable(&call, variable);
    if (node)
        variable_forget_gradient(node);
    call_end_status(&call);
}
