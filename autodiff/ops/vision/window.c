/* From a window's options to its geometry. */
#include "autodiff/ops/vision/window.h"

#include "runtime/error.h"

#include <inttypes.h>
#include <stdarg.h>

#define MOST_PER_AXIS INT32_MAX

__attribute__((format(printf, 1, 2))) static struct complaint complain(const char *format, ...) {
    struct complaint complaint;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(complaint.text, sizeof complaint.text, format, arguments);
    va_end(arguments);
    return complaint;
}

static int64_t value_along(neap_shape values, int axis, int64_t absent) {
    return values.rank == 0 ? absent : values.dims[values.rank == 1 ? 0 : axis];
}

static struct complaint check_values(const char *name, neap_shape values, int axes, int least) {
    if (values.rank != 0 && values.rank != 1 && values.rank != axes)
        return complain("wants one %s, or one for each of its %d spatial axes, got %s", name, axes,
                        SHAPE_TEXT(values));
    for (int axis = 0; axis < values.rank; axis++)
        if (values.dims[axis] < least || values.dims[axis] > MOST_PER_AXIS)
            return complain("wants a %s from %d to %d, got %s", name, least, MOST_PER_AXIS,
                            SHAPE_TEXT(values));
    return (struct complaint){""};
}

struct complaint check_sliding(const struct sliding_request *request) {
    int axes = request->window.rank;
    if (axes < 1 || axes > SPATIAL_AXES)
        return complain("wants a window of 1 to %d axes, got %s", SPATIAL_AXES,
                        SHAPE_TEXT(request->window));
    const struct complaint complaints[] = {
        check_values("window", request->window, axes, 1),
        check_values("stride", request->stride, axes, 1),
        check_values("padding", request->padding, axes, 0),
        check_values("dilation", request->dilation, axes, 1),
        check_values("padding of the output", request->output_padding, axes, 0)};
    for (size_t i = 0; i < sizeof complaints / sizeof *complaints; i++)
        if (complaints[i].text[0])
            return complaints[i];
    for (int axis = 0; axis < axes; axis++)
        if (value_along(request->output_padding, axis, 0) >= value_along(request->stride, axis, 1))
            return complain("wants an output padding below its stride, got %s",
                            SHAPE_TEXT(request->output_padding));
    int64_t taps = 1;
    for (int axis = 0; axis < axes && taps <= INT32_MAX; axis++)
        taps *= request->window.dims[axis];
    if (taps > INT32_MAX)
        return complain("wants a window of at most %d elements, got %s", INT32_MAX,
                        SHAPE_TEXT(request->window));
    return (struct complaint){""};
}

struct complaint check_pool(neap_shape window, const neap_pool_options *options, bool is_max,
                            struct sliding_request *request) {
    *request = (struct sliding_request){window, options->stride.rank ? options->stride : window,
                                        options->padding, options->dilation,
                                        .ceil_mode = options->ceil_mode};
    struct complaint complaint = check_sliding(request);
    for (int axis = 0; !complaint.text[0] && axis < window.rank; axis++) {
        if (value_along(options->padding, axis, 0) > window.dims[axis] / 2)
            return complain("wants a padding of at most half its window %s, got %s",
                            SHAPE_TEXT(window), SHAPE_TEXT(options->padding));
        if (!is_max && value_along(options->dilation, axis, 1) != 1)
            return complain("takes no dilation, got %s", SHAPE_TEXT(options->dilation));
    }
    return complaint;
}

/* 0 if the window does not fit. */
static int64_t count_outputs(const struct slide *slide, bool ceil_mode) {
    int64_t room = slide->in + 2 * slide->padding - slide->dilation * (slide->taps - 1) - 1 +
                   (ceil_mode ? slide->stride - 1 : 0);
    if (slide->in == 0 || room < 0)
        return 0;
    int64_t last = room / slide->stride;
    return ceil_mode && slide_source(slide, last, 0) >= slide->in ? last : last + 1;
}

/* Fills in all but the sizes of the spatial axes that x has, and returns the first of those. */
static struct slide *begin_sliding(const struct tensor *x, const struct sliding_request *request,
                                   struct sliding *sliding) {
    static const char *const axis_names[] = {"length", "height, width", "depth, height, width"};
    int axes = request->window.rank, unused = SPATIAL_AXES - axes;
    if (x->shape.rank != FIRST_SPATIAL_AXIS + axes) {
        fail_op(x->ctx, NEAP_ERROR_SHAPE, "wants [batch, channels, %s] for its window %s, got %s",
                axis_names[axes - 1], SHAPE_TEXT(request->window), SHAPE_TEXT(x->shape));
        return NULL;
    }
    for (int axis = 0; axis < unused; axis++)
        sliding->axes[axis] =
            (struct slide){.in = 1, .out = 1, .taps = 1, .stride = 1, .dilation = 1};
    for (int axis = 0; axis < axes; axis++)
        sliding->axes[unused + axis] =
            (struct slide){.taps = request->window.dims[axis],
                           .stride = value_along(request->stride, axis, 1),
                           .padding = value_along(request->padding, axis, 0),
                           .dilation = value_along(request->dilation, axis, 1)};
    return &sliding->axes[unused];
}

static int64_t span_of(const struct slide *slide) {
    return slide->dilation * (slide->taps - 1) + 1;
}

static bool fail_too_short(const struct tensor *x, int axis, const struct slide *slide) {
    return fail_op(x->ctx, NEAP_ERROR_SHAPE,
                   "got %s, whose axis %d is too short for a window that spans %" PRId64
                   " with a padding of %" PRId64,
                   SHAPE_TEXT(x->shape), axis, span_of(slide), slide->padding);
}

bool fit_sliding(const struct tensor *x, const struct sliding_request *request,
                 struct sliding *sliding, neap_shape *out) {
    struct slide *slide = begin_sliding(x, request, sliding);
    *out = x->shape;
    for (int axis = FIRST_SPATIAL_AXIS; slide && axis < out->rank; axis++, slide++) {
        slide->in = x->shape.dims[axis];
        slide->out = out->dims[axis] = count_outputs(slide, request->ceil_mode);
        if (slide->out == 0)
            return fail_too_short(x, axis, slide);
    }
    return slide != NULL;
}

bool fit_transposed(const struct tensor *x, const struct sliding_request *request,
                    struct sliding *sliding, neap_shape *out) {
    struct slide *slide = begin_sliding(x, request, sliding);
    *out = x->shape;
    for (int axis = FIRST_SPATIAL_AXIS; slide && axis < out->rank; axis++, slide++) {
        slide->out = x->shape.dims[axis];
        int64_t last = span_of(slide) - 2 * slide->padding +
                       value_along(request->output_padding, axis - FIRST_SPATIAL_AXIS, 0);
        if (__builtin_mul_overflow(slide->out - 1, slide->stride, &slide->in) ||
            __builtin_add_overflow(slide->in, last, &slide->in))
            return fail_op(x->ctx, NEAP_ERROR_OVERFLOW, "would make axis %d of %s too long", axis,
                           SHAPE_TEXT(x->shape));
        if (slide->out == 0 || slide->in < 1)
            return fail_too_short(x, axis, slide);
        out->dims[axis] = slide->in;
    }
    return slide != NULL;
}

static struct complaint check_scaling(const neap_upsample_options *options, int axes) {
    if (options->mode != NEAP_UPSAMPLE_NEAREST && options->mode != NEAP_UPSAMPLE_LINEAR)
        return complain("got %d, which is not a neap_upsample_mode", (int)options->mode);
    if (options->align_corners && options->mode != NEAP_UPSAMPLE_LINEAR)
        return complain("aligns corners only in the linear mode");
    if (options->factor.rank != 0 && options->to.rank != 0)
        return complain("takes a factor or a size to go to, not both");
    return options->to.rank != 0 ? check_values("size", options->to, axes, 1)
                                 : check_values("factor", options->factor, axes, 1);
}

struct complaint check_upsampling(const neap_upsample_options *options) {
    int listed = options->to.rank != 0 ? options->to.rank : options->factor.rank;
    return check_scaling(options, listed >= 0 && listed < SPATIAL_AXES ? listed : SPATIAL_AXES);
}

bool fit_upsampling(const struct tensor *x, const neap_upsample_options *options, neap_shape *out) {
    int axes = x->shape.rank - FIRST_SPATIAL_AXIS;
    if (axes < 1 || axes > SPATIAL_AXES ||
        shape_span(x->shape, FIRST_SPATIAL_AXIS, x->shape.rank) == 0)
        return fail_op(x->ctx, NEAP_ERROR_SHAPE,
                       "wants [batch, channels] and 1 to %d spatial axes, none empty, got %s",
                       SPATIAL_AXES, SHAPE_TEXT(x->shape));
    struct complaint complaint = check_scaling(options, axes);
    if (complaint.text[0])
        return fail_op(x->ctx, NEAP_ERROR_ARGUMENT, "%s", complaint.text);
    *out = x->shape;
    for (int axis = 0; axis < axes; axis++) {
        int64_t *size = &out->dims[FIRST_SPATIAL_AXIS + axis];
        int64_t factor = options->to.rank != 0 ? 1 : value_along(options->factor, axis, 2);
        if (*size > MOST_PER_AXIS / factor)
            return fail_op(x->ctx, NEAP_ERROR_OVERFLOW,
                           "wants spatial axes of at most %d, before and after, got %s",
                           MOST_PER_AXIS, SHAPE_TEXT(x->shape));
        *size = value_along(options->to, axis, *size * factor);
    }
    return shape_check(x->ctx, *out);
}

bool require_channels(const struct tensor *x, int64_t channels) {
    if (x->shape.rank > CHANNEL_AXIS &&
        (channels == ANY_CHANNELS || channels == x->shape.dims[CHANNEL_AXIS]))
        return true;
    if (channels == ANY_CHANNELS)
        return fail_op(x->ctx, NEAP_ERROR_SHAPE, "wants [batch, channels, ..], got %s",
                       SHAPE_TEXT(x->shape));
    return fail_op(x->ctx, NEAP_ERROR_SHAPE, "wants [batch, %" PRId64 ", ..], got %s", channels,
                   SHAPE_TEXT(x->shape));
}
