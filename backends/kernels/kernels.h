/* Every kernel's arguments and contract. backends/reference/ is the same contract as code.
 *
 * Arguments are checked before they get here, and no extent is zero. Pointers are the device's,
 * aligned only to their element. Arrays are dense and row-major unless they come with strides,
 * which count elements and are not negative. `dtype` is f32 or f64 unless the contract says more.
 * `precision` is NEAP_PRECISION_F32 with f64. Any other lets a kernel round its products' operands
 * that far. Outputs start uninitialised and overlap no input, unless the contract says otherwise.
 *
 * An f32 array that is *narrow* is stored in bf16, and is rounded by nearest_bf16 as it is written.
 * An argument that is *fused* adds a neighbouring kernel's work. Only a device that keeps_bf16 is
 * given either.
 *
 * A kernel's bits must depend on its sizes, strides and values alone: not on addresses, threads,
 * timing, or which optional outputs are wanted. Exact reversal rests on this. */
#ifndef NEAP_BACKENDS_KERNELS_KERNELS_H
#define NEAP_BACKENDS_KERNELS_KERNELS_H

#include "backends/kernels/attention.h"
#include "backends/kernels/axis.h"
#include "backends/kernels/elementwise.h"
#include "backends/kernels/gather.h"
#include "backends/kernels/linear_systems.h"
#include "backends/kernels/matmul.h"
#include "backends/kernels/random.h"
#include "backends/kernels/recurrent.h"
#include "backends/kernels/rows.h"
#include "backends/kernels/stream.h"
#include "backends/kernels/update.h"
#include "backends/kernels/vision.h"

/* row.h says what the columns of a row are. */
#define FOR_EACH_KERNEL(KERNEL)           \
    FOR_EACH_ELEMENTWISE_KERNEL(KERNEL)   \
    FOR_EACH_ROW_KERNEL(KERNEL)           \
    FOR_EACH_MATMUL_KERNEL(KERNEL)        \
    FOR_EACH_GATHER_KERNEL(KERNEL)        \
    FOR_EACH_RANDOM_KERNEL(KERNEL)        \
    FOR_EACH_ATTENTION_KERNEL(KERNEL)     \
    FOR_EACH_STREAM_KERNEL(KERNEL)        \
    FOR_EACH_UPDATE_KERNEL(KERNEL)        \
    FOR_EACH_RECURRENT_KERNEL(KERNEL)     \
    FOR_EACH_LINEAR_SYSTEM_KERNEL(KERNEL) \
    FOR_EACH_AXIS_KERNEL(KERNEL)          \
    FOR_EACH_VISION_KERNEL(KERNEL)

#endif
