/* Sums the ranks' gradients.
 *
 * Dense gradients go from the tree's last parameter to its first. That is about the order in which
 * backward completes them, and it is the same on every rank, whatever each has computed. A rank
 * that has no gradient for a parameter adds zeros. Row-sparse gradients follow, one by one. */
#include "distributed/exchange.h"

#include "autodiff/variable.h"
#include "capture/graph.h"
#include "distributed/status.h"
#include "tensor/call.h"
#include "tensor/compute.h"
#include "tensor/sparse.h"
#include "tensor/view.h"

static bool is_dense(const struct trainee *trainee) {
    return trainee_is_trained(trainee) && !variable_prefers_rows(node_of(trainee->weight));
}

static void put_in_order(neap_optim *optim) {
    int front = 0, back = optim->trainee_count;
    for (int i = optim->trainee_count - 1; i >= 0; i--)
        optim->order[is_dense(&optim->trainees[i]) ? front++ : --back] = &optim->trainees[i];
    optim->exchange->dense_count = front;
}

static void expect_all(neap_ctx *ctx, void *data) {
    const neap_optim *optim = *(neap_optim **)data;
    memset(optim->exchange->has_gradient, true, (size_t)optim->trainee_count);
}

/* Where this rank has no gradient, whether there is an update is up to the others. So a dry run
 * takes it that there is, and a playback could not know. */
static void load_next(neap_optim *optim) {
    struct exchange *exchange = optim->exchange;
    int index = exchange->gradients.count;
    struct node *variable = node_of(optim->order[index]->weight);
    const struct tensor *gradient = variable_gradient(variable);
    if (!gradient) {
        exchange->has_gradient[index] = is_dry(optim->ctx);
        transcript_spoil(optim->ctx);
        gradient = variable_accumulator(variable);
    }
    conveyor_load(&exchange->gradients, gradient);
    if (optim->ctx->tape.listener)
        variable_seal(variable);
}

/* A parameter that no rank has used gets no update, as in one process. */
static void take_arrivals(neap_optim *optim) {
    struct exchange *exchange = optim->exchange;
    for (; exchange->arrived < exchange->gradients.received.parcel; exchange->arrived++)
        if (!exchange->has_gradient[exchange->arrived])
            variable_forget_gradient(node_of(optim->order[exchange->arrived]->weight));
    if (optim->options.update_in_backward && exchange->arrived > optim->settled)
        update_settle(optim, exchange->arrived);
}

/* Sends the gradients that are complete once backward is done with all from `time` on. */
static void send_behind(struct backward_listener *listener, uint64_t time) {
    neap_optim *optim = CONTAINER_OF(listener, neap_optim, listener);
    struct exchange *exchange = optim->exchange;
    struct call call = {.op = "exchange", .ctx = optim->ctx};
    for (bool can_go_on = call_begin(&call); can_go_on; can_go_on = is_healthy(optim->ctx)) {
        int next = exchange->gradients.count;
        if (conveyor_step(&exchange->gradients))
            take_arrivals(optim);
        else if (next < exchange->dense_count && !is_read_before(optim->order[next]->weight, time))
            load_next(optim);
        else
            break;
    }
    call_end_status(&call);
}

void exchange_start(neap_optim *optim, bool during_backward) {
    struct exchange *exchange = optim->exchange;
    if (!exchange)
        return;
    put_in_order(optim);
    expect_all(optim->ctx, &optim);
    transcribe_cue(optim->ctx, expect_all, &optim, sizeof(neap_optim *));
    exchange->arrived = 0;
    exchange->gradients = (struct conveyor){
        .bucket = &exchange->bucket, .dtype = optim->ctx->dtype, .marks = exchange->has_gradient};
    optim->listener.reached = send_behind;
    optim->ctx->tape.listener = during_backward ? &optim->listener : NULL;
}

void exchange_sum(struct exchange *exchange, const struct tensor *x) {
    if (!exchange || !x || x->count == 0)
        return;
    struct conveyor conveyor = {.bucket = &exchange->bucket, .dtype = x->dtype};
    conveyor_load(&conveyor, x);
    conveyor_finish(&conveyor);
}

/* Each rank writes its rows among zeros, so that the sum is all of them, in the ranks' order. */
static void gather_rows(struct exchange *exchange, const struct tensor *weight,
                        const struct tensor *own) {
    neap_ctx *ctx = weight->ctx;
    int64_t first = 0, total = 0, count = exchange->numbers[ctx->team->rank];
    for (int rank = 0; rank < ctx->team->size; rank++) {
        first += rank < ctx->team->rank ? exchange->numbers[rank] : 0;
        total += exchange->numbers[rank];
    }
    if (is_dry(ctx))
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
    int size = ctx->team->size;
    int64_t *row_counts = exchange->numbers, *kind = &exchange->numbers[size];
    const struct tensor *own = variable_gradient(node_of(weight));
    const struct tensor *indices = is_sparse(own) ? sparse_indices(own) : NULL;
    memset(row_counts, 0, (size_t)size * sizeof *row_counts);
    row_counts[ctx->team->rank] = indices ? indices->count : 0;
    *kind = ABSENT;
    if (own)
        *kind = is_sparse(own) ? ROWS : DENSE;
    transcript_spoil(ctx);
    if (!meet(ctx, &(struct agenda){.occasion = OCCASION_ROWS}) ||
        !combine_largest(ctx, exchange->numbers, size + 1))
        return;
    if (*kind == ROWS)
        gather_rows(exchange, weight, own);
    else if (*kind == DENSE)
        exchange_sum(exchange, variable_accumulator(node_of(weight)));
}

void exchange_finish(neap_optim *optim) {
    struct exchange *exchange = optim->exchange;
    if (!exchange)
        return;
    send_behind(&optim->listener, 0);
    struct call call = {.op = "exchange", .ctx = optim->ctx};
    call_begin(&call);
    conveyor_finish(&exchange->gradients);
    take_arrivals(optim);
    for (int i = exchange->dense_count; i < optim->trainee_count && is_healthy(optim->ctx); i++) {
        int scope = scope_open(optim->ctx, false);
        if (trainee_is_trained(optim->order[i]))
            sum_table(exchange, optim->order[i]->weight);
        scope_close(optim->ctx, scope);
    }
    call_end_status(&call);
}

const char *neap_exchange_route(const neap_optim *optim) {
    return optim && optim->exchange ? optim->exchange->bucket.route : "";
}
