/* Passes through a layer, as numbers. */
#include "tests/reversible/stacks/results.h"

struct run {
    neap_layer *layer;
    const neap_tensor *inputs;
    int input_count, output_count;
    uint32_t used;
    neap_tensor loss;
    struct values results;
};

static void go_forward(struct run *run) {
    neap_tensor outputs[NEAP_MAX_PORTS];
    neap_call_many(run->layer, run->inputs, run->input_count, outputs, run->output_count);
    for (int i = 0; i < run->output_count; i++) {
        run->results = join_values(run->results, values_of(outputs[i]));
        neap_tensor weights = noise(outputs[i].ctx, neap_dtype_of(outputs[i]),
                                    neap_shape_of(outputs[i]), (uint64_t)run->results.count);
        if (run->used & NEAP_BIT(i))
            run->loss = neap_add(run->loss, neap_sum(neap_mul(outputs[i], weights)));
    }
}

static struct values finish(struct run run, int calls) {
    neap_ctx *ctx = neap_layer_context(run.layer);
    neap_scope scope = neap_scope_open(ctx);
    neap_set_step(ctx, 0);
    run.results = new_values(0);
    run.loss = neap_variable(neap_scalar_like(run.inputs[0], 0)); /* even if all else is frozen */
    for (int i = 0; i < calls; i++)
        go_forward(&run);
    neap_set_training(ctx, calls == 1);
    neap_backward(run.loss);
    neap_set_training(ctx, true);

    for (int i = 0; i < run.input_count; i++) {
        if (!neap_needs_grad(run.inputs[i]))
            continue;
        run.results = join_values(run.results, values_of(neap_grad(run.inputs[i])));
        neap_zero_grad(run.inputs[i]);
    }
    run.results = join_values(run.results, gradients_of(neap_root(ctx)));
    neap_zero_grads(neap_root(ctx));
    neap_scope_close(scope);
    return run.results;
}

struct values results_of(neap_layer *layer, const neap_tensor *inputs, int input_count,
                         int output_count) {
    return finish((struct run){layer, inputs, input_count, output_count, .used = NEAP_EVERY}, 1);
}

struct values partial_results_of(neap_layer *layer, const neap_tensor *inputs, int input_count,
                                 int output_count, uint32_t used) {
    return finish((struct run){layer, inputs, input_count, output_count, .used = used}, 2);
}
