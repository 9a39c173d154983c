/* The self-test of storage formats: each op that reads a weight as it is stored, and its gradient.
 */
#include "selftest/samples.h"
#include "selftest/self_test.h"

enum { CLASSES = 67, WIDTH = 512 };

static struct numbers read_weight(struct self_test *run, enum test_context where,
                                  neap_format format, int64_t rows, struct verdict *verdict) {
    neap_ctx *ctx = self_test_open(run, where, NEAP_F32);
    neap_tensor weight = noise(ctx, NEAP_F32, NEAP_SHAPE(CLASSES, WIDTH), 1);
    neap_set_format(weight, format);
    neap_tensor x = neap_variable(noise(ctx, NEAP_F32, NEAP_SHAPE(rows, WIDTH), 2));
    neap_tensor targets = random_indices(ctx, NEAP_SHAPE(rows), CLASSES, 3);
    neap_tensor y = neap_apply_linear(x, weight, (neap_tensor){0});
    neap_tensor loss = neap_linear_cross_entropy(x, weight, (neap_tensor){0}, targets);
    struct numbers results = {0};
    numbers_append(&results, neap_apply_embedding(targets, weight));
    numbers_append(&results, y);
    numbers_append(&results, loss);
    neap_backward(neap_add(loss, neap_sum(y)));
    numbers_append(&results, neap_grad(x));
    expect_healthy(verdict, "the products", ctx);
    self_test_close(run, ctx);
    return results;
}

static bool compare(struct self_test *run, neap_format format, int64_t rows) {
    struct verdict verdict = {0};
    struct numbers expected = read_weight(run, ON_REFERENCE, format, rows, &verdict);
    struct numbers actual = read_weight(run, ON_DEVICE_WATCHED, format, rows, &verdict);
    expect_agreement(&verdict, rows == 1 ? "one row" : "many rows", actual, expected, 1e-5);
    numbers_free(&expected);
    numbers_free(&actual);
    return self_test_record(run, &verdict);
}

void test_formats(struct self_test *run) {
    for (neap_format format = NEAP_FORMAT_F16; format <= NEAP_FORMAT_Q6_K; format++) {
        if (!self_test_begin(run, "format", neap_format_name(format)))
            continue;
        if (compare(run, format, 1))
            compare(run, format, 19);
        self_test_end(run);
    }
}
