/* One pass through a layer, as numbers. */
#include "tests/stacks/results.h"

struct values results_of(neap_layer *layer, const neap_tensor *inputs, int input_count,
                         int output_count) {
    neap_ctx *ctx = neap_layer_context(layer);
    neap_scope scope = neap_scope_open(ctx);
    neap_set_step(ctx, 0);
    neap_tensor outputs[NEAP_MAX_PORTS];
    neap_call_many(layer, inputs, input_count, outputs, output_count);

    struct values results = new_values(0);
    neap_tensor loss = neap_scalar_like(inputs[0], 0);
    for (int i = 0; i < output_count; i++) {
        results = join_values(results, values_of(outputs[i]));
        neap_tensor weights =
            noise(ctx, neap_dtype_of(loss), neap_shape_of(outputs[i]), 100 + (uint64_t)i);
        loss = neap_add(loss, neap_sum(neap_mul(outputs[i], weights)));
    }
    neap_backward(loss);
    for (int i = 0; i < input_count; i++) {
        if (!neap_needs_grad(inputs[i]))
            continue;
        results = join_values(results, values_of(neap_grad(inputs[i])));
        neap_zero_grad(inputs[i]);
    }
    results = join_values(results, gradients_of(neap_root(ctx)));
    neap_zero_grads(neap_root(ctx));
    neap_scope_close(scope);
    return results;
}
