/* Too few images to go round the threads are cut into bands along their first spatial axis, and
 * each band is convolved as an image of its own. oneDNN could divide them too, but not with the
 * same bits on any number of threads. */
#ifndef NEAP_BACKENDS_CPU_ONEDNN_BANDS_H
#define NEAP_BACKENDS_CPU_ONEDNN_BANDS_H

#include "backends/cpu/vision/convolution.h"

/* A band of x has all the rows that its band of y reads, padding included. It overlaps at most its
 * two neighbours. */
struct bands {
    struct convolution_shape shape; /* of one */
    int axis;
    int64_t per_image; /* 1 if images stay whole */
};

/* Each has about that many floats in x and y together, or fewer. */
struct bands plan_bands(const struct convolution_shape *whole, int64_t floats);

/* Between x or y and the dense band with that number, counted through the batch. What lies outside
 * the image is read as 0, and is not written. A band of x is added, and one of y is stored. */
void read_band(const struct convolution *job, const struct bands *bands, enum operand operand,
               int64_t number, float *band);
void write_band(const struct convolution *job, const struct bands *bands, enum operand operand,
                int64_t number, const float *band);

#endif
