/* The CPU gives the reference's results, with the same bits on any number of threads. */
#include "tests/support/support.h"

/* Of up to three variables of those shapes. */
struct work {
    const char *name;
    neap_tensor (*run)(const neap_tensor *x);
    neap_shape shapes[3];
};

static neap_tensor convolve(const neap_tensor *x) {
    return neap_apply_convolution(x[0], x[1], x[2], .padding = NEAP_SHAPE(1));
}

static neap_tensor convolve_with_gaps(const neap_tensor *x) {
    return neap_apply_convolution(x[0], x[1], x[2], .stride = NEAP_SHAPE(2),
                                  .padding = NEAP_SHAPE(2), .dilation = NEAP_SHAPE(2, 1));
}

static neap_tensor multiply(const neap_tensor *x) {
    return neap_apply_linear(x[0], x[1], x[2]);
}

static neap_tensor normalise(const neap_tensor *x) {
    return neap_apply_layer_norm(x[0], x[1], x[2], 1e-5);
}

static neap_tensor normalise_batch(const neap_tensor *x) {
    return neap_apply_batch_norm(x[0], x[1], x[2]);
}

static neap_tensor attend(const neap_tensor *x) {
    return neap_apply_attention(x[0], x[1], x[2], .causal = true);
}

/* Two sequences lie end to end. */
static neap_tensor attend_with_options(const neap_tensor *x) {
    neap_tensor steps = neap_range(x->ctx, NEAP_I32, 0, 150, 1);
    neap_tensor positions =
        neap_concatenate((neap_tensor[]){neap_slice(steps, 0, 0, 83), steps}, 2, 0);
    return neap_apply_attention(x[0], x[1], x[2], .causal = true, .sliding_window = 101,
                                .dropout = 0.2,
                                .positions = neap_reshape(positions, NEAP_SHAPE(1, -1)),
                                .bias = noise(x->ctx, NEAP_F32, NEAP_SHAPE(233, 233), 4));
}

static neap_tensor stretch(const neap_tensor *x) {
    return neap_add(neap_mul(x[0], x[1]), neap_mul(x[2], neap_mean(x[0])));
}

static struct values results_on(const char *device, int threads, neap_precision precision,
                                const struct work *work) {
    neap_ctx *ctx =
        OPEN_ON(device, .threads = threads, .precision = precision, .guard_memory = true);
    neap_tensor x[3];
    for (int i = 0; i < LENGTH(x); i++)
        x[i] = neap_variable(noise(ctx, NEAP_F32, work->shapes[i], (uint64_t)i));
    neap_tensor y = work->run(x);
    neap_backward_from(y, noise(ctx, NEAP_F32, neap_shape_of(y), 9));
    struct values results = values_of(y);
    for (int i = 0; i < LENGTH(x); i++)
        results = join_values(results, values_of(neap_grad(x[i])));
    close_context(ctx);
    return results;
}

static void expect_the_same_bits(const struct work *work, neap_precision precision) {
    struct values alone = results_on("cpu", 1, precision, work);
    const int counts[] = {3, 2, 8, 32};
    for (int i = 0; i < heavy(LENGTH(counts), 1); i++)
        expect_same_bits(
            text("%s in precision %d on %d threads", work->name, (int)precision, counts[i]),
            results_on("cpu", counts[i], precision, work), alone);
    if (precision == NEAP_PRECISION_F32)
        expect_close(work->name, alone, results_on("reference", 1, precision, work), 0,
                     1e-5 * largest_magnitude(alone));
    free_scratch();
}

#define S NEAP_SHAPE

TEST(thread_counts, change_no_bit_of_an_op_or_its_gradients) {
    if (!test_device_is_host())
        skip_test("this runs on the CPU, whatever the device");
    const struct work works[] = {
        {"few inputs", convolve, {S(13, 3, 19, 21), S(9, 3, 3, 3), S(9)}},
        {"few outputs", convolve, {S(12, 17, 7, 7), S(2, 17, 3, 3), S(2)}},
        {"Winograd", convolve, {S(9, 16, 24, 20), S(16, 16, 3, 3), S(16)}},
        {"a wide window", convolve, {S(16, 10, 9, 9), S(12, 10, 5, 5), S(12)}},
        {"one volume", convolve, {S(1, 12, 8, 9, 10), S(20, 12, 3, 3, 3), S(20)}},
        {"one image through one tap", convolve, {S(1, 90, 20, 20), S(57, 90, 1, 1), S(57)}},
        {"bands with a stride", convolve_with_gaps, {S(2, 24, 45, 31), S(33, 24, 3, 4), S(33)}},
        {"bands of one line", convolve_with_gaps, {S(3, 24, 2, 901), S(33, 24, 3, 4), S(33)}},
        {"a product", multiply, {S(301, 530), S(70, 530), S(70)}},
        {"a thin product", multiply, {S(9000, 3), S(70, 3), S(70)}},
        {"a narrow product", multiply, {S(2000, 300), S(8, 300), S(8)}},
        {"one row", multiply, {S(1, 700), S(900, 700), S(900)}},
        {"layer norm", normalise, {S(3000, 50), S(50), S(50)}},
        {"batch norm", normalise_batch, {S(30, 5, 1000), S(5), S(5)}},
        {"batch norm of rows", normalise_batch, {S(3000, 70), S(70), S(70)}},
        {"attention", attend, {S(2, 4, 100, 16), S(2, 2, 100, 16), S(2, 2, 100, 16)}},
        {"three heads of keys",
         attend_with_options,
         {S(1, 6, 233, 20), S(1, 3, 233, 20), S(1, 3, 233, 20)}},
        {"sums", stretch, {S(9000, 3, 11), S(3, 1), S(11)}}};
    for (int i = 0; i < LENGTH(works); i++) {
        expect_the_same_bits(&works[i], NEAP_PRECISION_F32);
        expect_the_same_bits(&works[i], NEAP_PRECISION_BF16);
    }
}
