/* The adapter for oneDNN's products in bf16. */
#ifndef NEAP_BACKENDS_CPU_ONEDNN_BF16_H
#define NEAP_BACKENDS_CPU_ONEDNN_BF16_H

#include "backends/backend.h"

/* Sides come in the units of AMX's tiles and of oneDNN's panels. */
enum { BF16_ROW_UNIT = 16, BF16_PANEL = 64, BF16_DEPTH_UNIT = 32 };

/* f32 out [m, n] = bf16 a [m, k] times bf16 b, all dense. b is [n, k], or a series of panels
 * [k / 2, BF16_PANEL, 2], which oneDNN's kernels for AVX-512 and AMX read where they lie. */
struct bf16_block {
    int64_t m, n, k;
    bool in_panels;
};

struct bf16_primitive;

/* Whether the CPU has instructions for bf16, and oneDNN has a kernel for them. */
bool onednn_is_fast_in_bf16(bool in_panels);

/* Made once, and valid until the device closes. Not from a task. A failure gives NULL, and is left
 * on the device. */
const struct bf16_primitive *onednn_prepare_bf16(const struct device *device,
                                                 struct bf16_block block);

size_t onednn_bf16_scratchpad(const struct bf16_primitive *primitive);

/* On the calling thread alone. Returns NULL, or the cause of a failure. */
const char *onednn_multiply_bf16(const struct bf16_primitive *primitive, const void *a,
                                 const void *b, float *out, void *scratchpad);

#endif
