/* Layers for normalizing flows, besides neap_affine_coupling. Each is reversible, and has the
 * log-determinant of each example, [batch], as its side output. A .least_factor bounds how far a
 * layer may shrink a value, as for neap_exact_mul. */
#ifndef NEAP_FLOWS_H
#define NEAP_FLOWS_H

#include "reversible.h"

NEAP_BEGIN_DECLARATIONS

typedef struct neap_actnorm_options {
    size_t size;
    double least_factor;
    int axis; /* of the channels */
} neap_actnorm_options;

#define NEAP_ACTNORM_OPTIONS(...) \
    NEAP_OPTIONS_(neap_actnorm_options, .least_factor = 1.0 / 256, .axis = 1, __VA_ARGS__)
NEAP_API void neap_actnorm_defaults(neap_actnorm_options *options, size_t size);

/* neap_actnorm(parent, name, channels, options...) scales and shifts each channel of one stream.
 * The first batch that it sees in train mode gets a mean of 0 and a deviation of 1. */
#define neap_actnorm(...) NEAP_CALL3_(neap_actnorm_with, NEAP_ACTNORM_OPTIONS, __VA_ARGS__, )
NEAP_API neap_layer *neap_actnorm_with(neap_layer *parent, const char *name, int64_t channels,
                                       const neap_actnorm_options *options);

typedef struct neap_invertible_linear_options {
    size_t size;
    double least_factor; /* of the diagonal */
    neap_init shear_init;
} neap_invertible_linear_options;

#define NEAP_INVERTIBLE_LINEAR_OPTIONS(...) \
    NEAP_OPTIONS_(neap_invertible_linear_options, .least_factor = 1.0 / 256, __VA_ARGS__)
NEAP_API void neap_invertible_linear_defaults(neap_invertible_linear_options *options, size_t size);

/* neap_invertible_linear(parent, name, width, options...) multiplies the last axis of one stream by
 * L D U P. P swaps the halves, L and U are the triangles of the parameter `shears` with ones on
 * their diagonals, and D is exp(log_scale). neap_invertible_convolution does that to axis 1, as a 1
 * by 1 convolution does. */
#define neap_invertible_linear(...) \
    NEAP_CALL3_(neap_invertible_linear_with, NEAP_INVERTIBLE_LINEAR_OPTIONS, __VA_ARGS__, )
#define neap_invertible_convolution(...) \
    NEAP_CALL3_(neap_invertible_convolution_with, NEAP_INVERTIBLE_LINEAR_OPTIONS, __VA_ARGS__, )
NEAP_API neap_layer *neap_invertible_linear_with(neap_layer *parent, const char *name,
                                                 int64_t width,
                                                 const neap_invertible_linear_options *options);
NEAP_API neap_layer *
neap_invertible_convolution_with(neap_layer *parent, const char *name, int64_t channels,
                                 const neap_invertible_linear_options *options);

/* Halves each of 1 to 3 spatial axes of one stream by the orthonormal Haar wavelet. Channels come
 * in the order of neap_space_to_depth, with (a + b) / sqrt(2) for a and (b - a) / sqrt(2) for b
 * along each axis. Its log-determinant is 0. */
NEAP_API neap_layer *neap_haar_downsample(neap_layer *parent, const char *name);

typedef struct neap_spline_coupling_options {
    size_t size;
    int64_t bins;
    double bound;     /* outside of which the layer changes nothing */
    double tolerance; /* as for neap_reversible_callback, and above 0 */
    int axis;
} neap_spline_coupling_options;

#define NEAP_SPLINE_COUPLING_OPTIONS(...)                                                 \
    NEAP_OPTIONS_(neap_spline_coupling_options, .bins = 8, .bound = 3, .tolerance = 1e-3, \
                  .axis = -1, __VA_ARGS__)
NEAP_API void neap_spline_coupling_defaults(neap_spline_coupling_options *options, size_t size);

/* neap_spline_coupling(parent, name, options...): (a, b) to (spline(a), b), with a rising
 * rational-quadratic spline for each element. Its one child gives 3 * bins - 1 numbers in a row for
 * each of a's along the axis: widths, heights and inner slopes, where zeros change nothing. Its
 * inverse is not exact, so it is recomputed. */
#define neap_spline_coupling(...) \
    NEAP_CALL2_(neap_spline_coupling_with, NEAP_SPLINE_COUPLING_OPTIONS, __VA_ARGS__, )
NEAP_API neap_layer *neap_spline_coupling_with(neap_layer *parent, const char *name,
                                               const neap_spline_coupling_options *options);

NEAP_END_DECLARATIONS

#endif
