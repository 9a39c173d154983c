/* The geometry of a window that slides over an image, shared by convolution and pooling on every
 * back end. The places in a window are its taps. */
#ifndef NEAP_BACKENDS_KERNELS_MATH_SLIDING_H
#define NEAP_BACKENDS_KERNELS_MATH_SLIDING_H

#include "backends/kernels/math/portable.h"

enum { SLIDE_DEPTH, SLIDE_HEIGHT, SLIDE_WIDTH, SPATIAL_AXES };

/* Along one axis, tap t of output o reads input o * stride - padding + t * dilation. */
struct slide {
    int64_t in, out, taps, stride, padding, dilation;
};

/* An image with fewer axes has leading ones of size 1. A window has under 2^31 taps. */
struct sliding {
    struct slide axes[SPATIAL_AXES];
};

KERNEL_INLINE int64_t in_plane(const struct sliding *sliding) {
    return sliding->axes[0].in * sliding->axes[1].in * sliding->axes[2].in;
}

KERNEL_INLINE int64_t out_plane(const struct sliding *sliding) {
    return sliding->axes[0].out * sliding->axes[1].out * sliding->axes[2].out;
}

KERNEL_INLINE int64_t tap_count(const struct sliding *sliding) {
    return sliding->axes[0].taps * sliding->axes[1].taps * sliding->axes[2].taps;
}

/* For libraries, whose best code is for two axes: the depth is left out if it does nothing. */
KERNEL_INLINE int first_library_axis(const struct sliding *sliding) {
    const struct slide *depth = &sliding->axes[SLIDE_DEPTH];
    return depth->in == 1 && depth->padding == 0 ? SLIDE_HEIGHT : SLIDE_DEPTH;
}

KERNEL_INLINE int64_t slide_source(const struct slide *slide, int64_t out, int64_t tap) {
    return out * slide->stride - slide->padding + tap * slide->dilation;
}

enum { IN_PADDING = -1 };

/* Which element of the in plane a tap of an element of the out plane reads, or IN_PADDING. */
KERNEL_INLINE int64_t sliding_source(const struct sliding *sliding, int64_t out, int64_t tap) {
    int64_t source = 0, step = 1;
    for (int axis = SLIDE_WIDTH; axis >= 0; axis--) {
        const struct slide *slide = &sliding->axes[axis];
        int64_t along = slide_source(slide, out % slide->out, tap % slide->taps);
        if (along < 0 || along >= slide->in)
            return IN_PADDING;
        source += along * step;
        step *= slide->in;
        out /= slide->out;
        tap /= slide->taps;
    }
    return source;
}

/* The taps along one axis that an average counts, for windows whose dilation is 1. A last window
 * may reach past the padding, and that part never counts. */
KERNEL_INLINE int64_t slide_terms(const struct slide *slide, int64_t out, bool with_padding) {
    int64_t margin = with_padding ? slide->padding : 0;
    int64_t first = slide_source(slide, out, 0), end = first + slide->taps;
    return (end < slide->in + margin ? end : slide->in + margin) -
           (first > -margin ? first : -margin);
}

KERNEL_INLINE int64_t window_terms(const struct sliding *sliding, int64_t out, bool with_padding) {
    int64_t terms = 1;
    for (int axis = SLIDE_WIDTH; axis >= 0; axis--) {
        terms *= slide_terms(&sliding->axes[axis], out % sliding->axes[axis].out, with_padding);
        out /= sliding->axes[axis].out;
    }
    return terms;
}

#endif
