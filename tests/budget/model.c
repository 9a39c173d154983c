/* The model that the budget's tests train. */
#include "tests/budget/model.h"

enum { SYMBOLS = 7, STEPS = 5, WIDTH = 8, HIDDEN = 48 };

struct model build_model(neap_ctx *ctx, const neap_optim_options *options) {
    neap_layer *net = neap_sequential(neap_root(ctx), "net");
    neap_embedding(net, "in", SYMBOLS, WIDTH);
    for (int i = 0; i < 2; i++)
        neap_mlp(neap_mark_block(neap_residual(net, i ? "second" : "first"), .chunk_rows = 15), "f",
                 WIDTH, HIDDEN, .dropout = 0.2);
    neap_layer *block = neap_coupling(neap_reversible(net, "stack", .chunk_rows = 15), NULL);
    neap_attention(block, "attn", WIDTH, 2);
    neap_mlp(block, "mlp", WIDTH, HIDDEN);
    neap_batch_norm(net, "norm", STEPS);
    neap_gru(net, "gru", WIDTH, 3);
    return (struct model){ctx, net, neap_optim_with(net, options), .batch = 6};
}

neap_tensor model_loss(void *user) {
    struct model *model = user;
    ++*(neap_is_dry(model->ctx) ? &model->dry_calls : &model->real_calls);
    int32_t *symbols = scratch((size_t)model->batch * STEPS * sizeof *symbols);
    for (int i = 0; i < model->batch * STEPS; i++)
        symbols[i] = i * i % SYMBOLS;
    neap_tensor y =
        neap_call(model->net,
                  neap_from_array(model->ctx, NEAP_I32, NEAP_SHAPE(model->batch, STEPS), symbols));
    return neap_mean(neap_cos(y));
}

neap_ctx *open_with_room(int64_t room) {
    neap_ctx *ctx = OPEN(.budget = GRANULE_BUDGET, .threads = 1, .host_budget = 1);
    neap_zeros(ctx, NEAP_U8, NEAP_SHAPE(GRANULE_BUDGET - room));
    return ctx;
}
