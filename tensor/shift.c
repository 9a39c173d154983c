/* Turns tensors into the arguments of the shift kernel. */
#include "tensor/shift.h"

#include "runtime/launch.h"
#include "tensor/shape.h"
#include "tensor/view.h"

struct tensor *tensor_shift(const struct tensor *x, const struct tensor *starts, struct cut cut,
                            neap_shape shape, bool backwards) {
    if (!x || x->count == 0)
        return x ? tensor_full(x->ctx, x->dtype, shape, 0) : NULL;
    struct tensor *out = tensor_new(x->ctx, x->dtype, shape);
    int first = starts ? 1 : 0;
    struct shift_args args = {.dtype = x->dtype,
                              .backwards = backwards,
                              .batch = shape_span(shape, 0, first),
                              .outer = shape_span(shape, first, cut.axis),
                              .length = x->shape.dims[cut.axis],
                              .out_length = shape.dims[cut.axis],
                              .inner = shape_span(shape, cut.axis + 1, shape.rank),
                              .padding = cut.padding,
                              .starts = tensor_data(starts),
                              .x = tensor_data(tensor_dense(x)),
                              .out = tensor_data(out)};
    if (args.out)
        launch_shift(x->ctx, &args);
    return out;
}
