/* Prints a tensor as NumPy would: nested, aligned, and without the middle if it is large. */
#include "backends/kernels/math/element.h"
#include "tensor/call.h"
#include "tensor/compute.h"
#include "tensor/values.h"
#include "tensor/view.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

enum { MOST_SHOWN_WHOLE = 1000, EDGE = 3, PER_LINE = 10, ELEMENT_TEXT_BYTES = 32 };

struct printer {
    FILE *stream;
    neap_dtype dtype;
    neap_shape shown;
    axis_set shortened;
    void *elements;
    int64_t next;
    int width;
};

/* Copies the first and last EDGE along each axis that `shown` shortens, from `axis` on. */
static void copy_edges(struct tensor *shown, const struct tensor *x, int axis) {
    if (!shown || !x)
        return;
    if (axis == x->shape.rank) {
        tensor_copy_into(shown, x);
    } else if (shown->shape.dims[axis] == x->shape.dims[axis]) {
        copy_edges(shown, x, axis + 1);
    } else {
        copy_edges(tensor_slice(shown, axis, 0, EDGE), tensor_slice(x, axis, 0, EDGE), axis + 1);
        copy_edges(tensor_slice(shown, axis, EDGE, EDGE),
                   tensor_slice(x, axis, x->shape.dims[axis] - EDGE, EDGE), axis + 1);
    }
}

static int print_element(const struct printer *printer, int64_t i, char text[ELEMENT_TEXT_BYTES]) {
    if (is_float(printer->dtype)) {
        double value = load_real(printer->dtype, printer->elements, i);
        return snprintf(text, ELEMENT_TEXT_BYTES, "%.6g", isnan(value) ? fabs(value) : value);
    }
    int64_t value = load_integer(printer->dtype, printer->elements, i);
    if (printer->dtype == NEAP_BOOL)
        return snprintf(text, ELEMENT_TEXT_BYTES, "%s", value ? "true" : "false");
    return snprintf(text, ELEMENT_TEXT_BYTES, "%" PRId64, value);
}

static void print_separator(const struct printer *printer, int axis, int64_t position) {
    int axes_below = printer->shown.rank - 1 - axis;
    if (axes_below == 0 && position % PER_LINE != 0)
        (void)fputs(", ", printer->stream);
    else
        (void)fprintf(printer->stream, ",\n%s%*s", axes_below > 1 ? "\n" : "", axis + 1, "");
}

static void print_axis(struct printer *printer, int axis) {
    if (axis == printer->shown.rank) {
        char text[ELEMENT_TEXT_BYTES];
        print_element(printer, printer->next++, text);
        (void)fprintf(printer->stream, "%*s", printer->width, text);
        return;
    }
    (void)fputc('[', printer->stream);
    for (int64_t i = 0; i < printer->shown.dims[axis]; i++) {
        if (i > 0)
            print_separator(printer, axis, i);
        if (i == EDGE && printer->shortened >> axis & 1) {
            (void)fputs("...", printer->stream);
            print_separator(printer, axis, i);
        }
        print_axis(printer, axis + 1);
    }
    (void)fputc(']', printer->stream);
}

static void print_fetched(struct printer *printer, neap_shape shape) {
    int64_t count = shape_count(printer->shown);
    for (int64_t i = 0; i < count; i++) {
        char text[ELEMENT_TEXT_BYTES];
        int width = print_element(printer, i, text);
        printer->width = width > printer->width ? width : printer->width;
    }
    (void)fprintf(printer->stream, "%s %s\n", neap_dtype_name(printer->dtype), SHAPE_TEXT(shape));
    if (count > 0)
        print_axis(printer, 0);
    else
        (void)fputs("[]", printer->stream);
    (void)fputc('\n', printer->stream);
}

static void print(const struct tensor *x, FILE *stream) {
    struct printer printer = {.stream = stream, .dtype = x->dtype, .shown = x->shape};
    for (int axis = 0; x->count > MOST_SHOWN_WHOLE && axis < x->shape.rank; axis++) {
        if (x->shape.dims[axis] > (int64_t)2 * EDGE) {
            printer.shown.dims[axis] = (int64_t)2 * EDGE;
            printer.shortened |= 1U << axis;
        }
    }
    struct tensor *shown = tensor_new(x->ctx, x->dtype, printer.shown);
    if (!shown)
        return;
    copy_edges(shown, x, 0);
    printer.elements = host_allocate(x->ctx, (size_t)shown->count, neap_dtype_size(x->dtype));
    if (printer.elements && tensor_to_host(shown, x->dtype, printer.elements)) {
        print_fetched(&printer, x->shape);
        if (fflush(stream) != 0 || ferror(stream))
            fail_op(x->ctx, NEAP_ERROR_FILE, "cannot write to its stream: %s", strerror(errno));
    }
    free(printer.elements);
}

neap_status neap_print(neap_tensor x, FILE *stream) {
    struct call call = {.op = "print"};
    const struct tensor *tensor = call_operand(&call, x);
    if (call_begin(&call) &&
        (stream || fail_op(call.ctx, NEAP_ERROR_ARGUMENT, "got a NULL stream")))
        print(tensor, stream);
    return call_end_status(&call);
}
