/* Jacobians and Hessians, and their products with vectors, from neap_gradients. */
#include "neap/arrange.h"
#include "neap/autodiff.h"
#include "neap/ops.h"
#include "runtime/options.h"
#include "tensor/call.h"

#include <stdlib.h>

DEFINE_OPTIONS(jacobian, NEAP_JACOBIAN_OPTIONS)

static bool begin(struct call *call, neap_tensor output, const neap_jacobian_options *given,
                  neap_jacobian_options *options) {
    const struct tensor *y = call_sparse_operand(call, output);
    return call_begin(call) && read_jacobian_options(call->ctx, given, options) && require_float(y);
}

/* The recorded gradients of the output, for the caller to free. NULL on failure. */
static neap_tensor *first_gradients(neap_tensor output, neap_tensor seed, const neap_tensor *inputs,
                                    const neap_tensor *vectors, int count) {
    if (count < 1 || !inputs || !vectors) {
        fail_op(output.ctx, NEAP_ERROR_ARGUMENT, "wants at least one input, and a vector for each");
        return NULL;
    }
    for (int i = 0; i < count; i++)
        if (neap_is_none(vectors[i]))
            fail_op(output.ctx, NEAP_ERROR_HANDLE, "got NEAP_NONE as vector %d", i);
    neap_tensor *gradients = host_allocate(output.ctx, (size_t)count, sizeof *gradients);
    neap_gradients(&output, 1, inputs, count, gradients, .output_gradients = &seed, .record = true);
    return gradients;
}

/* The gradient is linear in its seed, so its own gradient by that undoes the transpose. */
neap_tensor neap_jvp_with(neap_tensor output, const neap_tensor *inputs, const neap_tensor *vectors,
                          int count, const neap_jacobian_options *given) {
    struct call call = {.op = "jvp"};
    neap_jacobian_options options;
    if (!begin(&call, output, given, &options))
        return call_end(&call, NULL);
    neap_tensor product = NEAP_NONE;
    neap_tensor seed =
        neap_variable(neap_zeros(call.ctx, neap_dtype_of(output), neap_shape_of(output)));
    neap_tensor *gradients = first_gradients(output, seed, inputs, vectors, count);
    if (gradients)
        neap_gradients(gradients, count, &seed, 1, &product, .output_gradients = vectors,
                       .keep_tape = true, .record = options.record);
    free(gradients);
    return call_end_handle(&call, product);
}

neap_status neap_hvp_with(neap_tensor output, const neap_tensor *inputs, const neap_tensor *vectors,
                          int count, neap_tensor *products, const neap_jacobian_options *given) {
    struct call call = {.op = "hvp"};
    neap_jacobian_options options = {0};
    neap_tensor *slopes = begin(&call, output, given, &options)
                              ? first_gradients(output, NEAP_NONE, inputs, vectors, count)
                              : NULL;
    if (!products)
        fail_op(call.ctx, NEAP_ERROR_ARGUMENT, "wants room for its products");
    count = products && count > 0 ? count : 0;
    struct tensor **results =
        slopes ? host_allocate(call.ctx, (size_t)count, sizeof(struct tensor *)) : NULL;
    if (results)
        neap_gradients(slopes, count, inputs, count, products, .output_gradients = vectors,
                       .keep_tape = true, .record = options.record);
    for (int i = 0; results && i < count; i++)
        results[i] = resolve(products[i], call.op);
    neap_status status = call_end_many(&call, results, count, products);
    free(slopes);
    free(results);
    return status;
}

static neap_tensor row_of(neap_tensor output, neap_tensor input, int64_t row, bool record) {
    neap_scope scope = neap_scope_open(output.ctx);
    neap_tensor places = neap_range(output.ctx, NEAP_I64, 0, (double)neap_count(output), 1);
    neap_tensor seed = neap_reshape(
        neap_cast(neap_equal(places, neap_scalar_like(places, (double)row)), neap_dtype_of(output)),
        neap_shape_of(output));
    neap_tensor gradient = neap_gradient(output, input, .output_gradients = &seed,
                                         .keep_tape = true, .record = record);
    return neap_scope_return(scope, neap_reshape(gradient, NEAP_SHAPE(neap_count(input))));
}

static neap_tensor jacobian(neap_tensor output, neap_tensor input, bool record) {
    neap_ctx *ctx = output.ctx;
    neap_shape shape = neap_shape_of(output), across = neap_shape_of(input);
    int64_t count = neap_count(output);
    if (shape.rank + across.rank > NEAP_MAX_RANK || count > NEAP_MAX_JACOBIAN_ROWS) {
        fail_op(ctx, NEAP_ERROR_SHAPE,
                "has at most %d axes and %d rows, but got an output %s and an input %s",
                NEAP_MAX_RANK, NEAP_MAX_JACOBIAN_ROWS, SHAPE_TEXT(shape), SHAPE_TEXT(across));
        return NEAP_NONE;
    }
    for (int axis = 0; axis < across.rank; axis++)
        shape.dims[shape.rank++] = across.dims[axis];
    if (count == 0)
        return neap_zeros(ctx, neap_dtype_of(input), shape);
    neap_tensor *rows = host_allocate(ctx, (size_t)count, sizeof *rows);
    for (int64_t row = 0; row < count && is_healthy(ctx); row++)
        rows[row] = row_of(output, input, row, record);
    neap_tensor all = neap_reshape(neap_concatenate(rows, (int)count, 0), shape);
    free(rows);
    return all;
}

neap_tensor neap_jacobian_with(neap_tensor output, neap_tensor input,
                               const neap_jacobian_options *given) {
    struct call call = {.op = "jacobian"};
    neap_jacobian_options options;
    call_sparse_operand(&call, input);
    return call_end_handle(&call, begin(&call, output, given, &options)
                                      ? jacobian(output, input, options.record)
                                      : NEAP_NONE);
}
