/* Sums the ranks' gradients.
 *
 * Dense gradients go from the tree's last parameter to its first. That is about the order in which
 * backward completes them, and it is the same on every rank, whatever each has computed. A rank
 * that has no gradient for a parameter adds zeros. Row-sparse gradients follow, one by one. */
#include "distributed/exchange.h"

#include "autodiff/variable.h"
#include "distributed/status.h"
#include "tensor/call.h"
#include "tensor/compute.h"
#include "tensor/sparse.h"
#include "tensor/view.h"

static bool is_dense(const struct parameter_state *parameter) {
    return parameter_is_trained(parameter) && !variable_prefers_rows(node_of(parameter->weight));
}

static void put_in_order(struct exchange *exchange) {
    neap_optim *optim = exchange->optim;
    int front = 0, back = optim->parameter_count;
    for (int i = optim->parameter_count - 1; i >= 0; i--)
        optim->order[is_dense(&optim->parameters[i]) ? front++ : --back] = &optim->parameters[i];
    exchange->dense_count = front;
}

static void expect_all(neap_ctx *ctx, void *data) {
    const struct exchange *exchange = *(struct exchange **)data;
    memset(exchange->has_gradient, true, (size_t)exchange->optim->parameter_count);
}

/* Where this rank has no gradient, whether there is an update is up to the others. Without values
 * it must be taken that there is. */
static void load_next(struct exchange *exchange) {
    neap_optim *optim = exchange->optim;
    int index = exchange->gradients.count;
    struct node *variable = node_of(optim->order[index]->weight);
    const struct tensor *gradient = variable_gradient(variable);
    if (!gradient) {
        exchange->has_gradient[index] = lacks_values(optim->ctx);
        NOTIFY(optim->ctx, host_access, exchange->has_gradient);
        gradient = variable_accumulator(variable);
    }
    all_reduce_add(&exchange->gradients, gradient);
    if (optim->is_in_backward)
        variable_seal(variable);
}

/* A parameter that no rank has used gets no update, as in one process. */
static void take_arrivals(struct exchange *exchange) {
    neap_optim *optim = exchange->optim;
    for (; exchange->arrived < exchange->gradients.received.piece; exchange->arrived++)
        if (!exchange->has_gradient[exchange->arrived])
            variable_forget_gradient(node_of(optim->order[exchange->arrived]->weight));
    if (optim->options.update_in_backward && exchange->arrived > optim->settled)
        update_settle(optim, exchange->arrived);
}

/* Sends the gradients that are complete once backward is done with all from `time` on. */
static void send_behind(struct backward_listener *listener, uint64_t time) {
    struct exchange *exchange = CONTAINER_OF(listener, struct exchange, listener);
    neap_optim *optim = exchange->optim;
    struct call call = {.op = "exchange", .ctx = optim->ctx};
    for (bool can_go_on = call_begin(&call); can_go_on; can_go_on = is_healthy(optim->ctx)) {
        int next = exchange->gradients.count;
        if (all_reduce_step(&exchange->gradients))
            take_arrivals(exchange);
        else if (next < exchange->dense_count && !is_read_before(optim->order[next]->weight, time))
            load_next(exchange);
        else
            break;
    }
    call_end_status(&call);
}

void exchange_start(struct exchange *exchange, bool during_backward) {
    if (!exchange)
        return;
    neap_optim *optim = exchange->optim;
    put_in_order(exchange);
    run_effect(
        optim->ctx,
        (struct effect){.run = expect_all, .data = &exchange, .bytes = sizeof(struct exchange *)});
    exchange->arrived = 0;
    exchange->gradients = (struct all_reduce){
        .bucket = &exchange->bucket, .dtype = optim->ctx->dtype, .marks = exchange->has_gradient};
    exchange->listener.reached = send_behind;
    optim->is_in_backward = during_backward;
    if (during_backward)
        backward_add_listener(optim->ctx, &exchange->listener);
}

void exchange_sum(struct exchange *exchange, const struct tensor *x) {
    if (!exchange || !x || x->count == 0)
        return;
    struct all_reduce reduction = {.bucket = &exchange->bucket, .dtype = x->dtype};
    all_reduce_add(&reduction, x);
    all_reduce_finish(&reduction);
}

/* Each rank writes its rows among zeros, so that the sum is all of them, in the ranks' order. */
static void gather_rows(struct exchange *exchange, const struct tensor *weight,
                        const struct tensor *own) {
    neap_ctx *ctx = weight->ctx;
    int64_t first = 0, total = 0, count = exchange->numbers[team_of(ctx)->rank];
    for (int rank = 0; rank < team_of(ctx)->size; rank++) {
        first += rank < team_of(ctx)->rank ? exchange->numbers[rank] : 0;
        total += exchange->numbers[rank];
    }
    if (lacks_values(ctx))
        total = (int64_t)ceil((double)count * exchange->batch_ratio);
    struct tensor *indices = tensor_full(ctx, NEAP_I64, NEAP_SHAPE(total), 0);
    struct tensor *values =
        tensor_full(ctx, weight->dtype, NEAP_SHAPE(total, weight->shape.dims[1]), 0);
    tensor_copy_into(tensor_slice(indices, 0, first, count), sparse_indices(own));
    tensor_copy_into(tensor_slice(values, 0, first, count), sparse_values(own));
    exchange_sum(exchange, indices);
    exchange_sum(exchange, values);
    variable_forget_gradient(node_of(weight));
    variable_add_rows(node_of(weight), indices, values);
}

/* For a table that prefers rows. Its gradient is dense if it is on any rank. */
static void sum_table(struct exchange *exchange, const struct tensor *weight) {
    enum { ABSENT, ROWS, DENSE };
    neap_ctx *ctx = weight->ctx;
    int size = team_of(ctx)->size;
    int64_t *row_counts = exchange->numbers, *kind = &exchange->numbers[size];
    const struct tensor *own = variable_gradient(node_of(weight));
    const struct tensor *indices = is_sparse(own) ? sparse_indices(own) : NULL;
    memset(row_counts, 0, (size_t)size * sizeof *row_counts);
    row_counts[team_of(ctx)->rank] = indices ? indices->count : 0;
    *kind = ABSENT;
    if (own)
        *kind = is_sparse(own) ? ROWS : DENSE;
    if (!status_all_reduce(ctx, &(struct rank_status){.stage = STAGE_ROWS}) ||
        !combine_largest(ctx, exchange->numbers, size + 1))
        return;
    if (*kind == ROWS)
        gather_rows(exchange, weight, own);
    else if (*kind == DENSE)
        exchange_sum(exchange, variable_accumulator(node_of(weight)));
}

void exchange_finish(struct exchange *exchange) {
    if (!exchange)
        return;
    neap_optim *optim = exchange->optim;
    backward_remove_listener(optim->ctx, &exchange->listener);
    send_behind(&exchange->listener, 0);
    struct call call = {.op = "exchange", .ctx = optim->ctx};
    call_begin(&call);
    all_reduce_finish(&exchange->gradients);
    take_arrivals(exchange);
    for (int i = exchange->dense_count; i < optim->parameter_count && is_healthy(optim->ctx); i++) {
        int scope = scope_open(optim->ctx, false);
        if (parameter_is_trained(optim->order[i]))
            sum_table(exchange, optim->order[i]->weight);
        scope_close(optim->ctx, scope);
    }
    call_end_status(&call);
}
