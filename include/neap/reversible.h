/* Reversible layers, whose activation memory does not grow with depth.
 *
 * Each takes n streams and gives m. In a stack (neap_reversible or neap_series) streams are fixed
 * point, and backward rebuilds each block's input from its output. Anywhere else these are ordinary
 * layers on floats. An ordinary layer in a stack takes every stream, and keeps its input. */
#ifndef NEAP_REVERSIBLE_H
#define NEAP_REVERSIBLE_H

#include "blocks.h"
#include "layers.h"

NEAP_BEGIN_DECLARATIONS

#define NEAP_MAX_FRACTION_BITS 30

typedef struct neap_reversible_options {
    size_t size;
    /* Rows per chunk of a branch, or 0 for the device's default. It changes the order of sums, so
     * results are bit-identical only at the same value. */
    int64_t chunk_rows;
    /* The narrowest range of the streams, which hold int64 multiples of 2^-(bits + 32), up to
     * 2^(31 - bits). The stack gives up bits as values grow, and takes them back as they shrink. */
    int fraction_bits;
    bool pinned; /* never changes the bits: a value out of their range is an error */
} neap_reversible_options;
#define NEAP_REVERSIBLE_OPTIONS(...) \
    NEAP_OPTIONS_(neap_reversible_options, .fraction_bits = 20, __VA_ARGS__)
NEAP_API void neap_reversible_defaults(neap_reversible_options *options, size_t size);

/* neap_reversible(parent, name, options...): a stack of one input and one output. It copies its
 * input to as many streams as its first child takes, runs its children in order, and returns the
 * mean of the last one's streams. */
#define neap_reversible(...) \
    NEAP_CALL2_(neap_reversible_with, NEAP_REVERSIBLE_OPTIONS, __VA_ARGS__, )
NEAP_API neap_layer *neap_reversible_with(neap_layer *parent, const char *name,
                                          const neap_reversible_options *options);

/* neap_series(parent, name, options...): a stack that takes its first child's inputs and gives its
 * last one's outputs. It is itself reversible. Inside another stack it joins that one, whose range
 * it then shares. */
#define neap_series(...) NEAP_CALL2_(neap_series_with, NEAP_REVERSIBLE_OPTIONS, __VA_ARGS__, )
NEAP_API neap_layer *neap_series_with(neap_layer *parent, const char *name,
                                      const neap_reversible_options *options);

/* The bits that a stack's next pass starts with, which are saved with its weights. Only a training
 * step changes them. -1 on error. */
NEAP_API int neap_fraction_bits(const neap_layer *stack);
NEAP_API void neap_set_fraction_bits(neap_layer *stack, int bits);

/* Runs a reversible layer backwards: from its outputs, followed by any side inputs, to its inputs.
 * Side outputs take no part. Gradients flow through this as through a call. */
NEAP_API neap_status neap_invert(neap_layer *layer, const neap_tensor *outputs, int output_count,
                                 neap_tensor *inputs, int input_count);

typedef struct neap_half_residual_options {
    size_t size;
    int streams; /* 0 for one more than the branch takes; any others pass through */
} neap_half_residual_options;
#define NEAP_HALF_RESIDUAL_OPTIONS(...) NEAP_OPTIONS_(neap_half_residual_options, __VA_ARGS__)
NEAP_API void neap_half_residual_defaults(neap_half_residual_options *options, size_t size);

/* neap_half_residual(parent, name, options...): (a, b, ..) to (a + f(b, ..), b, ..). Give it one
 * child, the branch f, which returns a's shape. */
#define neap_half_residual(...) \
    NEAP_CALL2_(neap_half_residual_with, NEAP_HALF_RESIDUAL_OPTIONS, __VA_ARGS__, )
NEAP_API neap_layer *neap_half_residual_with(neap_layer *parent, const char *name,
                                             const neap_half_residual_options *options);

#define NEAP_NO_AXIS INT32_MIN

typedef struct neap_coupling_options {
    size_t size;
    int split_axis; /* if set, there is one stream, and a and b are its halves along this axis */
} neap_coupling_options;
#define NEAP_COUPLING_OPTIONS(...) \
    NEAP_OPTIONS_(neap_coupling_options, .split_axis = NEAP_NO_AXIS, __VA_ARGS__)
NEAP_API void neap_coupling_defaults(neap_coupling_options *options, size_t size);

/* neap_coupling(parent, name, options...): a += f(b), then b += g(a). Give it two children, f and g
 * in that order. */
#define neap_coupling(...) NEAP_CALL2_(neap_coupling_with, NEAP_COUPLING_OPTIONS, __VA_ARGS__, )
NEAP_API neap_layer *neap_coupling_with(neap_layer *parent, const char *name,
                                        const neap_coupling_options *options);

typedef struct neap_scaled_residual_options {
    size_t size;
    /* With a size, the factor is a parameter [width] for the last axis, which starts as given. */
    int64_t width;
    double least_factor;  /* of that parameter; 0 for a quarter of where it starts */
    int streams;          /* as for neap_half_residual */
    bool log_determinant; /* adds it to the first side output, as [batch] */
} neap_scaled_residual_options;

#define NEAP_SCALED_RESIDUAL_OPTIONS(...) \
    NEAP_OPTIONS_(neap_scaled_residual_options, .log_determinant = true, __VA_ARGS__)
NEAP_API void neap_scaled_residual_defaults(neap_scaled_residual_options *options, size_t size);

/* neap_scaled_residual(parent, name, factor, options...): (a, b, ..) to (factor * a + f(b, ..), b,
 * ..), as in momentum networks and RevCol. Give it one child, the branch f. */
#define neap_scaled_residual(...) \
    NEAP_CALL3_(neap_scaled_residual_with, NEAP_SCALED_RESIDUAL_OPTIONS, __VA_ARGS__, )
NEAP_API neap_layer *neap_scaled_residual_with(neap_layer *parent, const char *name, double factor,
                                               const neap_scaled_residual_options *options);

typedef struct neap_affine_coupling_options {
    size_t size;
    double tolerance;    /* has no effect, since the inverse is exact */
    double least_factor; /* of exp(s) */
    double clamp;   /* if above 0, s becomes clamp * tanh(s / clamp), which bounds the factor */
    int split_axis; /* as for neap_coupling */
} neap_affine_coupling_options;

#define NEAP_AFFINE_COUPLING_OPTIONS(...)                                    \
    NEAP_OPTIONS_(neap_affine_coupling_options, .least_factor = 1.0 / 65536, \
                  .split_axis = NEAP_NO_AXIS, __VA_ARGS__)
NEAP_API void neap_affine_coupling_defaults(neap_affine_coupling_options *options, size_t size);

/* neap_affine_coupling(parent, name, options...): (a, b) to (a * exp(s(b)) + t(b), b). Give it two
 * children, s and t in that order, or one trunk. That has two outputs, or one with s and then t
 * along the split axis or else the last. Its side output is the log-determinant, [batch]. */
#define neap_affine_coupling(...) \
    NEAP_CALL2_(neap_affine_coupling_with, NEAP_AFFINE_COUPLING_OPTIONS, __VA_ARGS__, )
NEAP_API neap_layer *neap_affine_coupling_with(neap_layer *parent, const char *name,
                                               const neap_affine_coupling_options *options);

typedef struct neap_loop_options {
    size_t size;
    int64_t steps;    /* unless a call says otherwise, or has step inputs */
    int step_inputs;  /* this many side inputs, the first, are [steps, ..], and a step gets its own
                       */
    int step_outputs; /* this many streams, the first, are also given after each step, as [steps,
                         ..] */
    int64_t chunk_rows; /* these three are as for neap_reversible */
    int fraction_bits;
    bool pinned;
} neap_loop_options;

#define NEAP_LOOP_OPTIONS(...) \
    NEAP_OPTIONS_(neap_loop_options, .steps = 1, .fraction_bits = 20, __VA_ARGS__)
NEAP_API void neap_loop_defaults(neap_loop_options *options, size_t size);

#define NEAP_MAX_LOOP_STEPS 1000000

/* neap_loop(parent, name, options...): a series whose children are one step, which it repeats with
 * the same weights. Its outputs are the last streams and then the step outputs, and its side
 * outputs add up over the steps. Without step inputs or outputs it is itself reversible. */
#define neap_loop(...) NEAP_CALL2_(neap_loop_with, NEAP_LOOP_OPTIONS, __VA_ARGS__, )
NEAP_API neap_layer *neap_loop_with(neap_layer *parent, const char *name,
                                    const neap_loop_options *options);

/* neap_call_many and neap_invert, for that many steps. */
NEAP_API neap_status neap_call_loop(neap_layer *loop, int64_t steps, const neap_tensor *inputs,
                                    int input_count, neap_tensor *outputs, int output_count);
NEAP_API neap_status neap_invert_loop(neap_layer *loop, int64_t steps, const neap_tensor *outputs,
                                      int output_count, neap_tensor *inputs, int input_count);

/* Of `inputs` streams, gives those that the `count` indices name. It may reorder and copy, and the
 * copies' gradients add. A selection that drops a stream is refused. */
NEAP_API neap_layer *neap_select(neap_layer *parent, const char *name, int inputs,
                                 const int *indices, int count);

/* (a, b) to (b, a). */
NEAP_API neap_layer *neap_swap(neap_layer *parent, const char *name);

/* A skip connection: runs its children in order, and carries `streams` more around them, which come
 * last among its inputs and its outputs. Between a split and a merge it is a level of a U-Net. */
NEAP_API neap_layer *neap_skip(neap_layer *parent, const char *name, int streams);

/* One stream to `count` along an axis, and back. The sizes are equal if that is NULL. */
NEAP_API neap_layer *neap_reversible_split(neap_layer *parent, const char *name, int axis,
                                           const int64_t *sizes, int count);
NEAP_API neap_layer *neap_reversible_merge(neap_layer *parent, const char *name, int axis,
                                           const int64_t *sizes, int count);

/* These rearrange each of `streams` streams. Reshape turns [.., from] into [.., to]. Space-to-depth
 * turns [batch, channels, spatial..] into [batch, channels * factor^d, spatial / factor..] for d
 * spatial axes, 1 to 3, in the order of PyTorch's pixel_unshuffle. Depth-to-space is its inverse,
 * pixel_shuffle. The two are invertible downsampling and upsampling. */
NEAP_API neap_layer *neap_reversible_reshape(neap_layer *parent, const char *name, int streams,
                                             neap_shape from, neap_shape to);
NEAP_API neap_layer *neap_reversible_permute(neap_layer *parent, const char *name, int streams,
                                             neap_axes order);
NEAP_API neap_layer *neap_space_to_depth(neap_layer *parent, const char *name, int streams,
                                         int64_t factor);
NEAP_API neap_layer *neap_depth_to_space(neap_layer *parent, const char *name, int streams,
                                         int64_t factor);

/* x * factor and x / factor, which on a stream give a stream. The factor broadcasts to x. When a
 * layer's inverse divides by the same factors in the opposite order, it is exact: the stack keeps
 * the bits that were lost, about log2(1 / least) for each element. A factor whose size is below
 * `least`, which is at least 2^-24, is an error. On plain floats these are neap_mul and neap_div.
 */
NEAP_API neap_tensor neap_exact_mul(neap_tensor x, neap_tensor factor, double least);
NEAP_API neap_tensor neap_exact_div(neap_tensor x, neap_tensor factor, double least);

/* Does the inverse and the backward pass with one evaluation of each branch. `outputs` is as for
 * the inverse, and `output_gradients` covers the outputs and then the side outputs. It fills
 * `inputs`, and `input_gradients` for the inputs and then the side inputs, where NEAP_NONE means
 * zero. */
typedef void neap_one_pass(neap_layer *self, const neap_tensor *outputs,
                           const neap_tensor *output_gradients, neap_tensor *inputs,
                           neap_tensor *input_gradients, void *user);

/* For a neap_one_pass: calls the layer, and at once runs it backward from `output_gradients`. Its
 * parameters collect theirs, and `input_gradients` gets one per input, NEAP_NONE if not a float. */
NEAP_API neap_status neap_call_and_backward(neap_layer *layer, const neap_tensor *inputs,
                                            neap_tensor *input_gradients, int input_count,
                                            neap_tensor *outputs,
                                            const neap_tensor *output_gradients, int output_count);

typedef struct neap_reversible_callback_options {
    size_t size;
    void *user;
    neap_one_pass *one_pass; /* optional; every policy then uses it, so that their bits agree */
    /* 0 if the inverse is exact. Otherwise how far off a rebuilt element x may be, as a multiple of
     * 1 + |x|. Such a layer is inverted only under an explicit NEAP_POLICY_REVERSE. */
    double tolerance;
    int inputs, outputs; /* streams */
    int side_inputs, side_outputs;
} neap_reversible_callback_options;
#define NEAP_REVERSIBLE_CALLBACK_OPTIONS(...) \
    NEAP_OPTIONS_(neap_reversible_callback_options, .inputs = 2, .outputs = 2, __VA_ARGS__)
NEAP_API void neap_reversible_callback_defaults(neap_reversible_callback_options *options,
                                                size_t size);

/* neap_reversible_callback(parent, name, forward, inverse, options...): your own reversible layer.
 * Add children and parameters. `inverse` gets the outputs and then the side inputs, and fills the
 * inputs. Both see streams, for which the obvious code is exact: a stream plus or minus a tensor is
 * a stream; neap_exact_mul and negating, slicing, splitting, joining, reshaping and permuting keep
 * them; and any other op, or an ordinary layer, reads a stream as floats. A child that `forward`
 * calls several times must be called in the opposite order by `inverse`, to see the same random
 * keys. */
#define neap_reversible_callback(...) \
    NEAP_CALL4_(neap_reversible_callback_with, NEAP_REVERSIBLE_CALLBACK_OPTIONS, __VA_ARGS__, )
NEAP_API neap_layer *neap_reversible_callback_with(neap_layer *parent, const char *name,
                                                   neap_forward *forward, neap_forward *inverse,
                                                   const neap_reversible_callback_options *options);

NEAP_END_DECLARATIONS
#endif
