/* Takes the place of onednn_bf16.c in a build without oneDNN, where no device is fast in bf16. */
#include "backends/cpu/onednn/bf16.h"

bool onednn_is_fast_in_bf16(bool in_panels) {
    return false;
}

const struct bf16_primitive *onednn_prepare_bf16(const struct device *device,
                                                 struct bf16_block block) {
    return NULL;
}

size_t onednn_bf16_scratchpad(const struct bf16_primitive *primitive) {
    return 0;
}

const char *onednn_multiply_bf16(const struct bf16_primitive *primitive, const void *a,
                                 const void *b, float *out, void *scratchpad) {
    return "it was left out of this build";
}
