/* What one more layer adds to a step of lm on the emulator, against a count by formula. A needless
 * launch, or a needless pass over an activation, fails here. */
#include "tests/backends/cuda/emulated.h"
#include "tests/support/run.h"

FOLDER_SUITE(counts);

enum { ROWS = 64, WIDTH = 16, HIDDEN = 4 * WIDTH };

/* A layer is two halves, each with a norm and two linear layers. */
enum {
    HALVES = 2,
    LINEARS = 4,
    LINEAR_INPUTS = 3 * WIDTH + HIDDEN,
    LINEAR_OUTPUTS = 5 * WIDTH + HIDDEN,
    MULTIPLIERS = 4 * WIDTH * WIDTH + 2 * WIDTH * HIDDEN + HALVES * WIDTH,
    PARAMETERS = MULTIPLIERS + LINEAR_OUTPUTS + HALVES * WIDTH
};

enum pass { FORWARD, BACKWARD, UPDATE };

/* With the floats that are read or written, for each row and for the whole batch. A stream's
 * element counts as two. */
static const struct work {
    const char *name;
    enum pass pass;
    int launches, products, per_row, per_batch;
} LAYER[] = {
    {"reading a stream", FORWARD, HALVES, .per_row = HALVES * 3 * WIDTH},
    {"norm", FORWARD, HALVES, .per_row = (2 * WIDTH + 2) * HALVES},
    {"linear", FORWARD, 0, LINEARS, LINEAR_INPUTS + LINEAR_OUTPUTS, PARAMETERS},
    {"attention", FORWARD, 1, .per_row = 4 * WIDTH + 2},
    {"GELU", FORWARD, 1, .per_row = 2 * HIDDEN},
    {"adding to a stream, and its check", FORWARD, 2 * HALVES, .per_row = HALVES * 5 * WIDTH},
    {"bias", BACKWARD, LINEARS, .per_row = LINEAR_OUTPUTS},
    {"linear", BACKWARD, 0, 2 * LINEARS, 2 * (LINEAR_INPUTS + LINEAR_OUTPUTS),
     MULTIPLIERS + PARAMETERS},
    {"GELU", BACKWARD, 1, .per_row = 3 * HIDDEN},
    {"attention", BACKWARD, 2, .per_row = 2 * (6 * WIDTH + 3)},
    {"norm", BACKWARD, 2 * HALVES, .per_row = (5 * WIDTH + 4) * HALVES},
    {"adding to a stream's gradient", BACKWARD, HALVES, .per_row = HALVES * 3 * WIDTH},
    {"the gradient's norm, and AdamW", UPDATE, .per_batch = 8 * PARAMETERS},
};

struct cost {
    double launches, products, bytes;
};

static struct cost by_formula(int forward_passes) {
    struct cost cost = {0};
    for (const struct work *work = LAYER; work < LAYER + LENGTH(LAYER); work++) {
        int times = work->pass == FORWARD ? forward_passes : 1;
        cost.launches += times * work->launches;
        cost.products += times * work->products;
        cost.bytes += (double)sizeof(float) * times * (ROWS * work->per_row + work->per_batch);
    }
    return cost;
}

/* The last line of the trace is from closing the context. */
static double in_last_step(const char *trace, const char *name) {
    struct values values = field(trace, name);
    cr_assert_geq(values.count, 2, "%s", trace);
    return values.at[values.count - 2];
}

static struct cost of_step(int depth, const char *options) {
    const char *trace = run(text("export NEAP_EMULATOR_TRACE=1; " TRAIN
                                 "--device cuda --val-fraction 0 --steps 2 --depth %d "
                                 "--width %d --heads 1 --context %d --batch 1 %s",
                                 depth, WIDTH, ROWS, options))
                            .err;
    return (struct cost){in_last_step(trace, "kernels"), in_last_step(trace, "library_calls"),
                         in_last_step(trace, "device_bytes")};
}

static struct cost of_second_layer(const char *options) {
    require_emulator();
    struct cost one = of_step(1, options), two = of_step(2, options);
    return (struct cost){two.launches - one.launches, two.products - one.products,
                         two.bytes - one.bytes};
}

/* The formula leaves out checksums and the like, which come to less than one activation. */
static void expect_cost(const char *options, int forward_passes) {
    struct cost actual = of_second_layer(options), expected = by_formula(forward_passes);
    expect_close(HERE, LIST(actual.launches, actual.products),
                 LIST(expected.launches, expected.products), 0, 0);
    double half = sizeof(float[ROWS][WIDTH]) / 2.0;
    if (read_counts().device_bytes >= 0)
        expect_close(HERE, LIST(actual.bytes), LIST(expected.bytes + half), 0, half);
}

TEST(counts, a_stored_layer_costs_one_forward_pass_and_one_backward) {
    expect_cost("--memory store", 1);
}

TEST(counts, a_reversed_layer_costs_one_more_forward_pass) {
    expect_cost("--memory reverse", 2);
}

/* In bf16 each linear layer rounds its weights once. The add to a stream also reads it and takes
 * the next norm, whose derivative adds straight to the stream's gradient. */
TEST(counts, bf16_rounds_once_fuses_and_moves_far_less) {
    for (int passes = 1; passes <= 2; passes++) {
        struct cost actual = of_second_layer(passes == 1 ? "--memory store --precision bf16"
                                                         : "--memory reverse --precision bf16");
        struct cost f32 = by_formula(passes);
        expect_close(HERE, LIST(actual.launches, actual.products),
                     LIST(f32.launches + LINEARS - 2 * HALVES * passes - HALVES, f32.products), 0,
                     0);
        cr_expect_lt(actual.bytes, 0.75 * f32.bytes);
    }
}
