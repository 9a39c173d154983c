/* From a window's options to its geometry. */
#include "autodiff/ops/window.h"

#include "tensor/error.h"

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
    const struct complaint complaints[] = {check_values("window", request->window, axes, 1),
                                           check_values("stride", request->stride, axes, 1),
                                           check_values("padding", request->padding, axes, 0),
                                           check_values("dilation", request->dilation, axes, 1)};
    for (size_t i = 0; i < sizeof complaints / sizeof *complaints; i++)
        if (complaints[i].text[0])
            return complaints[i];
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
                                        options->padding, options->dilation, options->ceil_mode};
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

bool fit_sliding(const struct tensor *x, const struct sliding_request *request,
                 struct sliding *sliding, neap_shape *out) {
    static const char *const axis_names[] = {"length", "height, width", "depth, height, width"};
    int axes = request->window.rank, unused = SPATIAL_AXES - axes;
    if (x->shape.rank != FIRST_SPATIAL_AXIS + axes)
        return fail_op(x->ctx, NEAP_ERROR_SHAPE,
                       "wants [batch, channels, %s] for its window %s, got %s",
                       axis_names[axes - 1], SHAPE_TEXT(request->window), SHAPE_TEXT(x->shape));
    *out = x->shape;
    for (int axis = 0; axis < unused; axis++)
        sliding->axes[axis] =
            (struct slide){.in = 1, .out = 1, .taps = 1, .stride = 1, .dilation = 1};
    for (int axis = 0; axis < axes; axis++) {
        struct slide *slide = &sliding->axes[unused + axis];
        *slide = (struct slide){.in = x->shape.dims[FIRST_SPATIAL_AXIS + axis],
                                .taps = request->window.dims[axis],
                                .stride = value_along(request->stride, axis, 1),
                                .padding = value_along(request->padding, axis, 0),
                                .dilation = value_along(request->dilation, axis, 1)};
        slide->out = out->dims[FIRST_SPATIAL_AXIS + axis] =
            count_outputs(slide, request->ceil_mode);
        if (slide->out == 0)
            return fail_op(x->ctx, NEAP_ERROR_SHAPE,
                           "got %s, whose axis %d is too short for a window that spans %" PRId64
                           " with a padding of %" PRId64,
                           SHAPE_TEXT(x->shape), FIRST_SPATIAL_AXIS + axis,
                           slide->dilation * (slide->taps - 1) + 1, slide->padding);
    }
    return true;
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
