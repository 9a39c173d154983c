/* Your own ops, over raw buffers or in terms of other ops. They are recorded, replayed and checked
 * like the built-in ones, so their callbacks must be pure: the same inputs give the same bits.
 *
 * A callback reports trouble with neap_fail, whose text then follows the op's name. */
#ifndef NEAP_CUSTOM_OP_H
#define NEAP_CUSTOM_OP_H

#include "tensor.h"

NEAP_BEGIN_DECLARATIONS

#define NEAP_MAX_OPERANDS 16 /* inputs of one op; and its outputs */

/* The context owns it. A builder that fails returns NULL, which every call takes. */
typedef struct neap_op neap_op;

/* Sets of dtypes, devices, inputs or outputs, besides those that NEAP_BIT makes. */
#define NEAP_EVERY UINT32_MAX
#define NEAP_FLOATS (NEAP_BIT(NEAP_F32) | NEAP_BIT(NEAP_F64))

typedef enum neap_device_kind {
    NEAP_DEVICE_HOST, /* "cpu" and "reference" */
    NEAP_DEVICE_CUDA
} neap_device_kind;

/* A tensor's elements, dense and row-major in the device's memory, for the length of one call. */
typedef struct neap_buffer {
    void *data; /* NULL if there are no elements */
    int64_t count;
    neap_shape shape;
    neap_dtype dtype;
} neap_buffer;

/* What a raw op's callbacks see. The library makes it, and may add fields at the end. */
typedef struct neap_kernel_call {
    neap_ctx *ctx;
    void *user;
    /* On a GPU, the cudaStream_t to queue all work on; that GPU is current. NULL on the host. */
    void *stream;
    /* Never write to an input. Forward fills the outputs. In backward, what is not saved has no
     * data, except under the checker, which looks for reads of it. */
    const neap_buffer *inputs;
    neap_buffer *outputs;
    /* In backward, one for each output and each input, without data unless that is a float. The
     * inputs' start as zeros, and those outside the set `wanted` may stay so. */
    const neap_buffer *output_gradients, *input_gradients;
    void *scratch; /* uninitialised, from the arena */
    int64_t scratch_bytes;
    uint32_t wanted;
} neap_kernel_call;

typedef void neap_kernel(const neap_kernel_call *call);

/* Checks the inputs, which have no data yet, and sets each output's shape and dtype, which start as
 * the first input's. It may also set scratch_bytes, for forward and backward alike. */
typedef void neap_shape_rule(neap_kernel_call *call);

typedef void neap_op_forward(const neap_tensor *inputs, neap_tensor *outputs, void *user);

/* What is not saved is NEAP_NONE, as is the gradient of an output that is not a float. An input's
 * gradient has its shape and dtype, or is left as NEAP_NONE for zero. */
typedef void neap_op_backward(const neap_tensor *inputs, const neap_tensor *outputs,
                              const neap_tensor *output_gradients, neap_tensor *input_gradients,
                              void *user);

typedef struct neap_op_options {
    size_t size;
    void *user;
    neap_shape_rule *shape_rule; /* for a raw op; without one, all inputs must have one shape */
    int inputs, outputs;
    uint32_t dtypes;  /* that an input may have; the floats of one call must agree */
    uint32_t devices; /* of neap_device_kind */
    uint32_t saved_inputs, saved_outputs; /* what backward reads, and the tape therefore keeps */
    /* A raw op's backward in terms of other ops, without which it has no second derivative. */
    neap_op_backward *backward_in_ops;
} neap_op_options;
#define NEAP_OP_OPTIONS_(...)                                                             \
    NEAP_OPTIONS_(neap_op_options, .inputs = 1, .outputs = 1, .saved_inputs = NEAP_EVERY, \
                  .saved_outputs = NEAP_EVERY, __VA_ARGS__)
#define NEAP_RAW_OP_OPTIONS(...)                                                          \
    NEAP_OP_OPTIONS_(.dtypes = NEAP_BIT(NEAP_F32), .devices = NEAP_BIT(NEAP_DEVICE_HOST), \
                     __VA_ARGS__)
#define NEAP_COMPOSITE_OP_OPTIONS(...) \
    NEAP_OP_OPTIONS_(.dtypes = NEAP_EVERY, .devices = NEAP_EVERY, __VA_ARGS__)
NEAP_API void neap_raw_op_defaults(neap_op_options *options, size_t size);
NEAP_API void neap_composite_op_defaults(neap_op_options *options, size_t size);

/* neap_raw_op(ctx, name, forward, backward, options...): an op over buffers, by default of f32 on
 * the host. If `backward` is NULL, a backward pass that reaches the op is an error. */
#define neap_raw_op(...) NEAP_CALL4_(neap_raw_op_with, NEAP_RAW_OP_OPTIONS, __VA_ARGS__, )
NEAP_API neap_op *neap_raw_op_with(neap_ctx *ctx, const char *name, neap_kernel *forward,
                                   neap_kernel *backward, const neap_op_options *options);

/* neap_composite_op(ctx, name, forward, backward, options...): an op made of others, by default of
 * any dtype on any device. If `backward` is NULL the tape differentiates `forward`. Otherwise
 * nothing in `forward` is recorded, so whatever needs a gradient must be an input. */
#define neap_composite_op(...) \
    NEAP_CALL4_(neap_composite_op_with, NEAP_COMPOSITE_OP_OPTIONS, __VA_ARGS__, )
NEAP_API neap_op *neap_composite_op_with(neap_ctx *ctx, const char *name, neap_op_forward *forward,
                                         neap_op_backward *backward,
                                         const neap_op_options *options);

/* Apply an op of one input and one output, or any op. The results are new handles in the current
 * scope. A dtype or a device that the op did not declare is an error that names it. */
NEAP_API neap_tensor neap_apply_op(const neap_op *op, neap_tensor x);
NEAP_API neap_status neap_apply_op_many(const neap_op *op, const neap_tensor *inputs,
                                        int input_count, neap_tensor *outputs, int output_count);

NEAP_END_DECLARATIONS
#endif
