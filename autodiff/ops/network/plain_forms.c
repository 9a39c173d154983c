/* Norms, attention and recurrent cells, in ops. */
#include "autodiff/ops/network/plain_forms.h"

#include "neap/arrange.h"
#include "neap/nn.h"
#include "neap/ops.h"
#include "runtime/launch.h"
#include "tensor/context.h"

#include <math.h>
#include <stdlib.h>

neap_tensor plain_norm(neap_tensor x, neap_axes axes, bool centered, double eps) {
    if (centered)
        x = neap_sub(x, neap_mean(x, .axes = axes, .keep_dims = true));
    neap_tensor variance = neap_mean(neap_square(x), .axes = axes, .keep_dims = true);
    return neap_div(x, neap_sqrt(neap_add_scalar(variance, eps)));
}

static neap_tensor at_least(neap_tensor x, int64_t least) {
    return neap_greater_equal(x, neap_scalar_like(x, (double)least));
}

/* Which keys each query sees. It broadcasts to the scores. */
static neap_tensor sight(const struct attention_args *sizes, struct attention_operands given) {
    neap_ctx *ctx = given.query.ctx;
    neap_tensor queries = neap_range(ctx, NEAP_I64, 0, (double)sizes->queries, 1);
    neap_tensor ahead = neap_sub(neap_range(ctx, NEAP_I64, 0, (double)sizes->keys, 1),
                                 neap_reshape(queries, NEAP_SHAPE(-1, 1)));
    neap_tensor sees = neap_logical_and(at_least(ahead, sizes->lowest),
                                        at_least(neap_neg(ahead), -sizes->highest));
    if (!neap_is_none(given.positions)) {
        neap_tensor positions =
            neap_reshape(neap_cast(given.positions, NEAP_I64), NEAP_SHAPE(sizes->batch, 1, -1, 1));
        sees = neap_logical_and(sees,
                                at_least(neap_add(ahead, positions), sizes->keys - sizes->queries));
    }
    if (!neap_is_none(given.key_mask))
        sees = neap_logical_and(sees,
                                neap_reshape(given.key_mask, NEAP_SHAPE(sizes->batch, 1, 1, -1)));
    if (!neap_is_none(given.bias))
        sees = neap_logical_and(
            sees, neap_not_equal(given.bias, neap_scalar_like(given.bias, -INFINITY)));
    return sees;
}

/* The kernel's own draws, which lie by key and then by query. */
static neap_tensor dropout_factors(neap_ctx *ctx, const struct attention_args *sizes) {
    neap_shape shape = NEAP_SHAPE(sizes->batch, sizes->heads, sizes->keys, sizes->queries);
    struct tensor *ones = tensor_full(ctx, sizes->dtype, shape, 1), *factors = tensor_like(ones);
    launch_dropout(ctx, &(struct dropout_args){.dtype = sizes->dtype,
                                               .count = shape_count(shape),
                                               .key = sizes->dropout.key,
                                               .first = sizes->dropout.first,
                                               .threshold = sizes->dropout.threshold,
                                               .scale = sizes->dropout.scale,
                                               .x = tensor_data(ones),
                                               .out = tensor_data(factors)});
    return neap_transpose(handle_of(factors), -2, -1);
}

neap_tensor plain_attention(const struct attention_args *sizes, struct attention_operands given) {
    int64_t group = sizes->heads / sizes->key_heads;
    neap_tensor key = group > 1 ? neap_repeat_interleave(given.key, 1, group) : given.key;
    neap_tensor value = group > 1 ? neap_repeat_interleave(given.value, 1, group) : given.value;
    neap_tensor scores =
        neap_matmul(neap_mul_scalar(given.query, sizes->scale), neap_transpose(key, -2, -1));
    if (!neap_is_none(given.bias))
        scores = neap_add(scores, given.bias);
    /* A query that sees nothing gets finite scores, and then weights of 0. */
    neap_tensor sees = sight(sizes, given), zero = neap_scalar_like(scores, 0);
    neap_tensor sees_any =
        neap_cast(neap_sum(sees, .axes = NEAP_AXES(-1), .keep_dims = true), NEAP_BOOL);
    neap_tensor unseen = neap_where(sees_any, neap_scalar_like(scores, -INFINITY), zero);
    neap_tensor weights =
        neap_where(sees, neap_softmax(neap_where(sees, scores, unseen), -1), zero);
    if (sizes->dropout.threshold > 0)
        weights = neap_mul(weights, dropout_factors(key.ctx, sizes));
    return neap_matmul(weights, value);
}

/* `a` is the step's input through its weight. */
static neap_recurrent_state next_state(enum cell cell, neap_tensor a,
                                       neap_recurrent_weights weights, neap_recurrent_state state) {
    neap_tensor b = neap_apply_linear(state.h, weights.recurrent, weights.recurrent_bias);
    neap_tensor gates[LSTM_GATES], others[GRU_GATES];
    neap_split(cell == CELL_LSTM ? neap_add(a, b) : a, -1, NULL, gate_count(cell), gates);
    if (cell == CELL_LSTM) {
        neap_tensor c = neap_add(neap_mul(neap_sigmoid(gates[LSTM_F]), state.c),
                                 neap_mul(neap_sigmoid(gates[LSTM_I]), neap_tanh(gates[LSTM_G])));
        return (neap_recurrent_state){neap_mul(neap_sigmoid(gates[LSTM_O]), neap_tanh(c)), c};
    }
    neap_split(b, -1, NULL, GRU_GATES, others);
    neap_tensor reset = neap_sigmoid(neap_add(gates[GRU_R], others[GRU_R]));
    neap_tensor keep = neap_sigmoid(neap_add(gates[GRU_Z], others[GRU_Z]));
    neap_tensor fresh = neap_tanh(neap_add(gates[GRU_N], neap_mul(reset, others[GRU_N])));
    return (neap_recurrent_state){.h = neap_add(fresh, neap_mul(keep, neap_sub(state.h, fresh)))};
}

neap_tensor plain_recurrence(enum cell cell, bool reverse, neap_tensor x, neap_tensor mask,
                             neap_recurrent_weights weights, neap_recurrent_state *state) {
    int count = (int)neap_dim(x, 0);
    bool is_masked = !neap_is_none(mask);
    neap_tensor zero = neap_scalar_like(x, 0);
    if (is_masked) {
        mask = neap_reshape(mask, NEAP_SHAPE(count, -1, 1));
        x = neap_where(mask, x, zero);
    }
    neap_tensor *steps = host_allocate(x.ctx, (size_t)count, sizeof *steps);
    neap_split(neap_apply_linear(x, weights.input, weights.input_bias), 0, NULL, count, steps);
    for (int done = 0; done < count && is_healthy(x.ctx); done++) {
        int step = reverse ? count - 1 - done : done;
        neap_recurrent_state next = next_state(cell, steps[step], weights, *state);
        steps[step] = next.h;
        neap_tensor is_real = is_masked ? neap_slice(mask, 0, step, step + 1) : NEAP_NONE;
        state->h = is_masked ? neap_where(is_real, next.h, state->h) : next.h;
        state->c = is_masked && cell == CELL_LSTM ? neap_where(is_real, next.c, state->c) : next.c;
    }
    neap_tensor y = neap_concatenate(steps, count, 0);
    free(steps);
    return is_masked ? neap_where(mask, y, zero) : y;
}
