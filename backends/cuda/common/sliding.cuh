/* One thread's loops over a sliding window, from an output or from an input. Each thread gathers
 * its own result, so nothing needs an atomic. */
#ifndef NEAP_BACKENDS_CUDA_COMMON_SLIDING_CUH
#define NEAP_BACKENDS_CUDA_COMMON_SLIDING_CUH

#include "backends/cuda/common/kernel.cuh"

namespace neap_cuda {

/* Calls body(tap, source) for each tap that falls inside the image. */
template <typename Body>
DEVICE_INLINE void for_each_tap(const slide &slide, int64_t out, Body body) {
#pragma unroll 1
    for (int tap = 0; tap < slide.taps; tap++) {
        int64_t source = slide_source(&slide, out, tap);
        if (source >= 0 && source < slide.in)
            body(tap, source);
    }
}

/* Calls body(tap, out) for each output that reads the input, with the tap by which it does. */
template <typename Body>
DEVICE_INLINE void for_each_reader(const slide &slide, int64_t in, Body body) {
    int64_t place = in + slide.padding, span = (slide.taps - 1) * slide.dilation;
#pragma unroll 1
    for (int64_t out = smaller(slide.out - 1, place / slide.stride); out >= 0; out--) {
        int64_t distance = place - out * slide.stride;
        if (distance > span)
            break;
        if (distance % slide.dilation == 0)
            body(int(distance / slide.dilation), out);
    }
}

/* The same two over whole planes, in which `along` is one of them and `from` and `to` name the
 * extents of the plane that it starts in and of the other. */
template <typename Along, typename Body>
DEVICE_INLINE void across_axes(const sliding &sliding, int64_t slide::*from, int64_t slide::*to,
                               int64_t index, Along along, Body body) {
    const slide &depth = sliding.axes[SLIDE_DEPTH], &height = sliding.axes[SLIDE_HEIGHT];
    const slide &width = sliding.axes[SLIDE_WIDTH];
    int64_t line = index / width.*from;
    along(depth, line / height.*from, [&](int depth_tap, int64_t d) {
        along(height, line % height.*from, [&](int height_tap, int64_t h) {
            along(width, index % width.*from, [&](int width_tap, int64_t w) {
                body((depth_tap * int(height.taps) + height_tap) * int(width.taps) + width_tap,
                     (d * height.*to + h) * width.*to + w);
            });
        });
    });
}

template <typename Body>
DEVICE_INLINE void for_each_tap(const sliding &sliding, int64_t out, Body body) {
    auto along = [](const slide &slide, int64_t at, auto visit) { for_each_tap(slide, at, visit); };
    across_axes(sliding, &slide::out, &slide::in, out, along, body);
}

template <typename Body>
DEVICE_INLINE void for_each_reader(const sliding &sliding, int64_t in, Body body) {
    auto along = [](const slide &slide, int64_t at, auto visit) {
        for_each_reader(slide, at, visit);
    };
    across_axes(sliding, &slide::in, &slide::out, in, along, body);
}

} // namespace neap_cuda

#endif
