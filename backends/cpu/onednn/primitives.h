/* oneDNN's primitives for one convolution, made once for each device. Hides how versions 2 and 3
 * differ. */
#ifndef NEAP_BACKENDS_CPU_ONEDNN_PRIMITIVES_H
#define NEAP_BACKENDS_CPU_ONEDNN_PRIMITIVES_H

#include "backends/cpu/onednn/library.h"
#include "backends/cpu/vision/convolution.h"

/* Without padding bytes, for memcmp. */
struct problem {
    struct convolution_shape shape;
    int32_t result; /* an enum operand */
    int32_t has_bias;
};

/* The convolution works on operands in layouts of oneDNN's choosing. A reorder packs an input into
 * its layout, or unpacks the result. */
struct primitives {
    struct problem problem;
    dnnl_engine_t engine;
    dnnl_primitive_t convolution, reorders[OPERAND_COUNT];
    size_t packed_bytes[OPERAND_COUNT];
    size_t scratchpad_bytes; /* enough for any one of them */
};

/* Both return NULL on failure. The result is valid until the next primitives_prepare. */
const struct primitives *primitives_prepare(const struct device *device,
                                            const struct problem *problem);
const struct primitives *primitives_find(const struct device *device, const struct problem *problem,
                                         dnnl_status_t *why_not);

/* The DNNL_ARG_ name of an operand of the convolution. */
int argument_of(const struct problem *problem, enum operand operand);

#endif
