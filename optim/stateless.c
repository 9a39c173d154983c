/* The update as a function: the usual kernels, on copies of what it is given. */
#include "optim/optim.h"

#include "autodiff/variable.h"
#include "runtime/options.h"
#include "tensor/call.h"
#include "tensor/compute.h"
#include "tensor/view.h"

#include <stdlib.h>

DEFINE_OPTIONS(update, NEAP_UPDATE_OPTIONS)

static const char *const part_names[STATE_PARTS] = {"count of updates", "first moment",
                                                    "second moment"};

/* The state's list starts with the steps that the schedule has taken. */
static int state_index(int parameter, int part) {
    return 1 + parameter * STATE_PARTS + part;
}

static int state_count(const neap_optim *optim) {
    return state_index(optim->parameter_count, 0);
}

static struct tensor *own_steps_done(const neap_optim *optim) {
    return tensor_full(optim->ctx, NEAP_I64, NEAP_SCALAR, (double)updates_done(optim));
}

int neap_list_optim_state(const neap_optim *optim, neap_tensor *into, int capacity) {
    if (!optim)
        return 0;
    if (into && capacity > 0) {
        struct call call = {.op = "list_optim_state", .ctx = optim->ctx};
        into[0] = call_end(&call, call_begin(&call) ? own_steps_done(optim) : NULL);
    }
    for (int i = 0; into && i < optim->parameter_count; i++) {
        for (int part = 0; part < STATE_PARTS && state_index(i, part) < capacity; part++) {
            const struct tensor *own = optim->parameters[i].state[part];
            into[state_index(i, part)] = own ? handle_of(tensor_view(own)) : NEAP_NONE;
        }
    }
    return state_count(optim);
}

struct stateless_update {
    struct call call;
    const neap_optim *optim;
    neap_update_options lists;
    struct parameter_state *copies, **due;
    struct tensor **results; /* the parameters, and then the state */
};

/* NULL for "the optimizer's own", and on failure. */
static struct tensor *given(struct stateless_update *update, const neap_tensor *list, int index,
                            struct state_part wanted, const char *role, const char *name) {
    if (!list || neap_is_none(list[index]))
        return NULL;
    struct tensor *x = list == update->lists.gradients
                           ? call_sparse_operand(&update->call, list[index])
                           : call_operand(&update->call, list[index]);
    if (!x || (wanted.exists && x->dtype == wanted.dtype && shape_equal(x->shape, wanted.shape)))
        return x;
    if (!wanted.exists)
        fail_op(x->ctx, NEAP_ERROR_ARGUMENT, "got a %s for %s, which has none", role, name);
    else
        fail_op(x->ctx, x->dtype == wanted.dtype ? NEAP_ERROR_SHAPE : NEAP_ERROR_DTYPE,
                "wants the %s of %s as %s %s, got %s %s", role, name, neap_dtype_name(wanted.dtype),
                SHAPE_TEXT(wanted.shape), neap_dtype_name(x->dtype), SHAPE_TEXT(x->shape));
    return NULL;
}

static struct tensor *copy_part(struct stateless_update *update, int index, int part) {
    const neap_optim *optim = update->optim;
    const struct parameter_state *own = &optim->parameters[index];
    struct state_part wanted = state_part_for(&optim->options, own->weight, part);
    const struct tensor *x = given(update, update->lists.state, state_index(index, part), wanted,
                                   part_names[part], own->name);
    if (x || own->state[part])
        return tensor_copy(x ? x : own->state[part]);
    bool is_needed = wanted.exists && update->copies[index].gradient;
    return is_needed ? tensor_full(optim->ctx, wanted.dtype, wanted.shape, 0) : NULL;
}

static void copy_parameter(struct stateless_update *update, int index) {
    const struct parameter_state *own = &update->optim->parameters[index];
    struct state_part like = {true, own->weight->dtype, own->weight->shape};
    const struct tensor *weight =
        given(update, update->lists.parameters, index, like, "value", own->name);
    const struct tensor *gradient =
        given(update, update->lists.gradients, index, like, "gradient", own->name);
    weight = weight ? weight : own->weight;
    if (!gradient && is_variable(node_of(weight)))
        gradient = variable_gradient(node_of(weight));

    struct parameter_state *copy = &update->copies[index];
    *copy = *own;
    copy->weight = update->results[index] = tensor_copy(weight);
    bool is_trained = weight->count > 0 && variable_is_trainable(node_of(own->weight));
    copy->gradient = is_trained ? gradient : NULL;
    struct tensor **state = update->results + update->optim->parameter_count;
    for (int part = 0; part < STATE_PARTS; part++)
        copy->state[part] = state[state_index(index, part)] = copy_part(update, index, part);
}

struct rate {
    const neap_optim *optim;
    double lr;
};

static bool is_still_the_rate(const neap_ctx *ctx, const void *data) {
    const struct rate *rate = data;
    return rate->optim->options.lr == rate->lr;
}

/* Zeros, but for the rate. */
static struct update_tally *new_tally(const neap_optim *optim) {
    _Static_assert(offsetof(struct update_tally, lr) == 0, "the rate is the first double");
    struct rate rate = {optim, optim->options.lr};
    depend_on(optim->ctx,
              (struct condition){.holds = is_still_the_rate, .data = &rate, .bytes = sizeof rate});
    struct tensor *tally = tensor_full(optim->ctx, NEAP_F64,
                                       NEAP_SHAPE(sizeof(struct update_tally) / sizeof(double)), 0);
    return tensor_data(tensor_fill(tensor_slice(tally, 0, 0, 1), optim->options.lr));
}

static void update_copies(struct stateless_update *update) {
    const neap_optim *optim = update->optim;
    const struct tensor *steps_done =
        given(update, update->lists.state, 0, (struct state_part){true, NEAP_I64, NEAP_SCALAR},
              "count of steps", "the schedule");
    steps_done = steps_done ? steps_done : own_steps_done(optim);
    int count = 0;
    for (int i = 0; i < optim->parameter_count && is_healthy(optim->ctx); i++) {
        copy_parameter(update, i);
        if (update->copies[i].gradient)
            update->due[count++] = &update->copies[i];
    }
    struct update_tally *tally = new_tally(optim);
    if (!is_healthy(optim->ctx))
        return;
    launch_updates(optim, tally, tensor_data(steps_done), update->due, count);
    update->results[optim->parameter_count] = tensor_combine(
        POINTWISE_add, steps_done, tensor_full(optim->ctx, NEAP_I64, NEAP_SCALAR, 1));
}

/* Only after every input has been read, since the arrays may be the same. */
static void hand_over(struct stateless_update *update) {
    neap_ctx *ctx = update->optim->ctx;
    int first_state = update->optim->parameter_count,
        total = first_state + state_count(update->optim);
    int kept = 0;
    for (int i = 0; i < total; i++) {
        neap_tensor *list =
            i < first_state ? update->lists.new_parameters : update->lists.new_state;
        struct tensor *result = list && is_healthy(ctx) ? update->results[i] : NULL;
        if (list)
            list[i < first_state ? i : i - first_state] = !is_healthy(ctx) ? failed_handle(ctx)
                                                          : result         ? handle_of(result)
                                                                           : NEAP_NONE;
        if (result)
            update->results[kept++] = result;
    }
    call_end_keeping(&update->call, update->results, kept);
}

static bool check_count(neap_ctx *ctx, const char *field, bool is_used, int count, int expected) {
    return !is_used || count == expected ||
           fail(ctx, NEAP_ERROR_ARGUMENT, "update_stateless wants .%s to be %d, got %d", field,
                expected, count);
}

static bool read_lists(const neap_optim *optim, const neap_update_options *given,
                       neap_update_options *lists) {
    return read_update_options(optim->ctx, given, lists) &&
           check_count(optim->ctx, "parameter_count",
                       lists->parameters || lists->gradients || lists->new_parameters,
                       lists->parameter_count, optim->parameter_count) &&
           check_count(optim->ctx, "state_count", lists->state || lists->new_state,
                       lists->state_count, state_count(optim));
}

neap_status neap_update_stateless_with(const neap_optim *optim,
                                       const neap_update_options *options) {
    if (!optim)
        return NEAP_ERROR_ARGUMENT;
    neap_ctx *ctx = optim->ctx;
    struct stateless_update update = {.call = {.op = "update_stateless", .ctx = ctx},
                                      .optim = optim};
    if (!read_lists(optim, options, &update.lists))
        return neap_error(ctx);
    size_t count = (size_t)optim->parameter_count;
    update.copies = host_allocate(ctx, count, sizeof *update.copies);
    update.due = host_allocate(ctx, count, sizeof(struct parameter_state *));
    update.results =
        host_allocate(ctx, count + (size_t)state_count(optim), sizeof(struct tensor *));
    if (call_begin(&update.call))
        update_copies(&update);
    hand_over(&update);
    free(update.copies);
    free(update.due);
    free(update.results);
    return neap_error(ctx);
}
