/* neap's side of bench/ops.py, which loads it through ctypes. The timed loop is here, so that
 * Python's own time does not count against neap. */
#include "op_rig.h"

#include "program.h"

#include <string.h>

NEAP_API const char *rig_open(const char *device, int threads);
NEAP_API void rig_clear(void);
NEAP_API void rig_add(neap_dtype dtype, int rank, const int64_t *dims, const void *elements,
                      bool is_transposed, int step, bool has_gradient);
NEAP_API void rig_add_matrix(int64_t size, const int32_t *rows, const int32_t *columns,
                             int64_t entries);
NEAP_API const char *rig_result(op_call *call, double *elements, int64_t count);
NEAP_API double rig_time(op_call *call, int64_t repeats, bool backward);

static struct rig rig;
static neap_scope row;
static neap_tensor inputs[MOST_OPERANDS], output_gradient;
static int operand_count, input_count;

/* These two return why they failed, or "". */
const char *rig_open(const char *device, int threads) {
    rig.ctx = neap_open(.device = device, .threads = threads);
    rig.key = neap_make_key(1);
    row = neap_scope_open(rig.ctx);
    return neap_message(rig.ctx);
}

const char *rig_result(op_call *call, double *elements, int64_t count) {
    neap_tensor result = call(&rig);
    (void)neap_to_array(result, NEAP_F64, elements, count);
    output_gradient = neap_ones(rig.ctx, neap_dtype_of(result), neap_shape_of(result));
    neap_drop(result);
    return neap_message(rig.ctx);
}

void rig_clear(void) {
    neap_scope_close(row);
    row = neap_scope_open(rig.ctx);
    operand_count = input_count = 0;
}

/* The operand is a view of the elements. */
void rig_add(neap_dtype dtype, int rank, const int64_t *dims, const void *elements,
             bool is_transposed, int step, bool has_gradient) {
    neap_shape shape = {.rank = rank};
    memcpy(shape.dims, dims, (size_t)rank * sizeof *dims);
    neap_tensor x = neap_from_array(rig.ctx, dtype, shape, elements);
    x = has_gradient ? neap_variable(x) : x;
    if (is_transposed)
        x = neap_transpose(x, -2, -1);
    else if (step > 1)
        x = neap_slice_step(x, -1, 0, NEAP_TO_END, step);
    rig.operands[operand_count++] = x;
    if (has_gradient)
        inputs[input_count++] = x;
}

void rig_add_matrix(int64_t size, const int32_t *rows, const int32_t *columns, int64_t entries) {
    rig.matrix = neap_make_sparse_matrix(rig.ctx, size, size, rows, columns, entries);
}

/* The seconds of one call, or a negative number after an error. */
double rig_time(op_call *call, int64_t repeats, bool backward) {
    double start = now();
    for (int64_t i = 0; i < repeats; i++) {
        neap_scope scope = backward ? neap_scope_open(rig.ctx) : neap_no_grad(rig.ctx);
        neap_tensor result = call(&rig), gradients[MOST_OPERANDS];
        if (backward)
            (void)neap_gradients(&result, 1, inputs, input_count, gradients,
                                 .output_gradients = &output_gradient);
        neap_scope_close(scope);
    }
    return neap_synchronize(rig.ctx) == NEAP_OK ? (now() - start) / (double)repeats : -1;
}
