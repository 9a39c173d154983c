/* Planted faults. */
#include "tests/autodiff/checks/planted.h"

static void wave(const neap_tensor *inputs, neap_tensor *outputs, void *factor) {
    outputs[0] = neap_sin(inputs[0]);
}

static void wave_backward(const neap_tensor *inputs, const neap_tensor *outputs,
                          const neap_tensor *output_gradients, neap_tensor *input_gradients,
                          void *factor) {
    neap_tensor slope = neap_mul_scalar(neap_cos(inputs[0]), *(const double *)factor);
    input_gradients[0] = neap_mul(output_gradients[0], slope);
}

neap_op *wave_op(neap_ctx *ctx, double factor, uint32_t dtypes) {
    double *kept = scratch(sizeof factor);
    *kept = factor;
    return neap_composite_op(ctx, "wave", wave, wave_backward, .user = kept, .dtypes = dtypes);
}

static void apply(neap_layer *self, const neap_tensor *inputs, neap_tensor *outputs, void *op) {
    outputs[0] = neap_apply_op(op, inputs[0]);
}

neap_layer *op_layer(neap_layer *parent, const char *name, neap_op *op) {
    return neap_callback(parent, name, apply, .user = op, .independent = NEAP_INDEPENDENT_ROWS);
}

void expect_report(const char *where, neap_verdict verdict, neap_verdict expected,
                   const neap_check_report *report, const char *const *fragments) {
    cr_expect_eq(verdict, expected, "%s: verdict %d: %s", where, verdict, report->text);
    for (; *fragments; fragments++)
        cr_expect(strstr(report->text, *fragments), "%s: no '%s' in: %s", where, *fragments,
                  report->text);
}
