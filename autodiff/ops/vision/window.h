/* Checks the options of a sliding window, and fits it to an image. Ops and layers share this, so
 * that a layer refuses when it is built what its op would refuse later. */
#ifndef NEAP_AUTODIFF_OPS_VISION_WINDOW_H
#define NEAP_AUTODIFF_OPS_VISION_WINDOW_H

#include "backends/kernels/math/sliding.h"
#include "neap/vision.h"
#include "tensor/tensor.h"

/* The axes of an image before its spatial ones. */
enum { BATCH_AXIS, CHANNEL_AXIS, FIRST_SPATIAL_AXIS };

/* The options as the user gave them. */
struct sliding_request {
    neap_shape window, stride, padding, dilation;
    bool ceil_mode;
    neap_shape output_padding; /* of a transposed convolution */
};

/* What is wrong, as it reads after the op's name; or nothing. */
struct complaint {
    char text[384];
};

struct complaint check_sliding(const struct sliding_request *request);

/* Fills in the request, with the stride's default, and checks it. */
struct complaint check_pool(neap_shape window, const neap_pool_options *options, bool is_max,
                            struct sliding_request *request);

/* For a checked request. Gives the output's shape with x's channels, or fails the running op. */
bool fit_sliding(const struct tensor *x, const struct sliding_request *request,
                 struct sliding *sliding, neap_shape *out);

/* The same for a transposed convolution, whose x is what the sliding calls the output. */
bool fit_transposed(const struct tensor *x, const struct sliding_request *request,
                    struct sliding *sliding, neap_shape *out);

/* What can be checked without an image, and then all of it, which gives the output's shape. */
struct complaint check_upsampling(const neap_upsample_options *options);
bool fit_upsampling(const struct tensor *x, const neap_upsample_options *options, neap_shape *out);

/* Fails the running op unless x is [batch, channels, ..]. A count of ANY_CHANNELS takes any. */
enum { ANY_CHANNELS = -1 };
bool require_channels(const struct tensor *x, int64_t channels);

#endif
