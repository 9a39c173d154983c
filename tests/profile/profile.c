/* Profiles. tests/cli has those of the command. */
#include "tests/support/folder.h"

#include <time.h>

FOLDER_SUITE(profile);

/* The sum of the view's rows that have the pattern's texts. */
static neap_profile_row sum_of(neap_ctx *ctx, neap_profile_view view, neap_profile_row pattern) {
    neap_profile_row sum = {0};
    const neap_profile_row *row;
    for (int64_t i = 0; (row = neap_profile_row_at(ctx, view, i)); i++) {
        const char *wanted[] = {pattern.phase, pattern.layer, pattern.op, pattern.kernel};
        const char *found[] = {row->phase, row->layer, row->op, row->kernel};
        bool matches = true;
        for (int j = 0; j < LENGTH(wanted); j++)
            matches &= !wanted[j] || (found[j] && strcmp(wanted[j], found[j]) == 0);
        sum.calls += matches * row->calls;
        sum.seconds += matches * row->seconds;
        sum.host_seconds += matches * row->host_seconds;
        sum.flops += matches * row->flops;
        sum.bytes += matches * row->bytes;
    }
    return sum;
}

#define SUM(ctx, view, ...) sum_of(ctx, NEAP_PROFILE_##view, (neap_profile_row){__VA_ARGS__})
#define TOTAL(ctx, view) SUM(ctx, view, .phase = NULL)

static void expect_cost(const char *where, neap_profile_row row, double flops, double floats) {
    expect_same_bits(where, LIST(row.flops, row.bytes), LIST(flops, 4 * floats));
}

#define EXPECT_COST(phase_, kernel_, flops, floats) \
    expect_cost(HERE, SUM(ctx, BY_OP, .phase = (phase_), .kernel = (kernel_)), flops, floats)

static neap_tensor leaf(neap_ctx *ctx, neap_shape shape) {
    return neap_variable(noise(ctx, NEAP_F32, shape, 1));
}

#define LEAF(...) leaf(ctx, NEAP_SHAPE(__VA_ARGS__))

static void differentiate(neap_tensor y) {
    neap_backward(neap_sum(y));
}

TEST(profile, products_count_as_their_formulas) {
    neap_set_profiling(ctx, true);
    differentiate(neap_apply_linear(LEAF(3, 5), LEAF(7, 5), NEAP_NONE));
    EXPECT_COST("forward", "matmul", 2 * 3 * 5 * 7, 3 * 5 + 7 * 5 + 3 * 7);
    cr_expect_eq(SUM(ctx, BY_OP, .phase = "backward", .kernel = "matmul").flops, 4 * 3 * 5 * 7);

    neap_clear_profile(ctx);
    neap_matmul(LEAF(2, 3, 5), LEAF(2, 5, 7));
    EXPECT_COST("forward", "matmul", 2 * 2 * 3 * 5 * 7, 2 * (3 * 5 + 5 * 7 + 3 * 7));

    enum {
        X = 2 * 4 * 7 * 7,
        WEIGHT = 6 * 2 * 3 * 3,
        Y = 2 * 6 * 3 * 3,
        FLOPS = 2 * Y * 2 * 3 * 3
    };
    differentiate(neap_apply_convolution(LEAF(2, 4, 7, 7), LEAF(6, 2, 3, 3), NEAP_NONE, .groups = 2,
                                         .stride = NEAP_SHAPE(2)));
    EXPECT_COST("forward", "convolution", FLOPS, X + WEIGHT + Y);
    EXPECT_COST("backward", "convolution_backward_input", FLOPS, X + WEIGHT + Y);
    EXPECT_COST("backward", "convolution_backward_weight", FLOPS, X + 2 * WEIGHT + Y);
}

TEST(profile, attention_counts_the_scores_that_are_visible) {
    enum { HEADS = 2 * 3, STEPS = 10, WIDTH = 4, FLOATS = HEADS * STEPS * WIDTH };
    neap_tensor x = LEAF(2, 3, STEPS, WIDTH);
    neap_set_profiling(ctx, true);
    differentiate(neap_apply_attention(x, x, x));
    EXPECT_COST("forward", "attention", 2 * 2 * FLOATS * STEPS, 4 * FLOATS);
    EXPECT_COST("backward", "attention_backward", 5 * 2 * FLOATS * STEPS, 8 * FLOATS);

    neap_clear_profile(ctx);
    neap_apply_attention(x, x, x, .causal = true);
    EXPECT_COST("forward", "attention", 2 * 2 * HEADS * WIDTH * (STEPS * (STEPS + 1) >> 1),
                4 * FLOATS);
}

TEST(profile, an_lstm_counts_only_the_gradients_that_are_wanted) {
    enum { ROWS = 3 * 5, IN = 6, HIDDEN = 7, GATES = 4 * HIDDEN };
    neap_layer *lstm = neap_lstm(neap_root(ctx), "lstm", IN, HIDDEN);
    neap_set_profiling(ctx, true);
    differentiate(neap_call(lstm, noise(ctx, NEAP_F32, NEAP_SHAPE(3, 5, IN), 1)));
    expect_same_bits(HERE,
                     LIST(SUM(ctx, BY_OP, .kernel = "recurrent").flops,
                          SUM(ctx, BY_OP, .kernel = "recurrent_backward").flops),
                     LIST(2 * ROWS * GATES * (IN + HIDDEN), 2 * ROWS * GATES * (IN + 2 * HIDDEN)));
}

TEST(profile, an_operand_counts_once_however_it_is_broadcast_or_repeated) {
    neap_tensor x = LEAF(3, 5), row = LEAF(5);
    neap_set_profiling(ctx, true);
    neap_add(x, row);
    neap_mul(x, x);
    differentiate(neap_apply_layer_norm(x, row, row, 1e-5));
    expect_cost(HERE, SUM(ctx, BY_OP, .op = "add", .kernel = "map"), 15, 15 + 5 + 15);
    expect_cost(HERE, SUM(ctx, BY_OP, .op = "mul", .kernel = "map"), 15, 15 + 15);
    EXPECT_COST("forward", "norm", 15, 2 * 15);
    EXPECT_COST("backward", "norm_backward", 15, 3 * 15);
}

enum { DEPTH = 12, BATCH = 3, FEATURES = 4, INNER = 5 };

static neap_layer *build_stack(neap_ctx *ctx) {
    neap_layer *body = neap_reversible(neap_root(ctx), "body");
    for (int i = 0; i < DEPTH; i++) {
        neap_layer *block = neap_coupling(body, NULL);
        neap_mlp(block, "f", FEATURES, INNER);
        neap_mlp(block, "g", FEATURES, INNER);
    }
    neap_set_policy(body, NEAP_POLICY_REVERSE);
    return body;
}

static neap_tensor stack_loss(void *body) {
    neap_tensor x = neap_ones(neap_layer_context(body), NEAP_F32, NEAP_SHAPE(BATCH, FEATURES));
    return neap_mean(neap_square(neap_call(body, x)));
}

TEST(profile, a_step_has_its_phases_and_its_blocks_share_rows) {
    neap_layer *body = build_stack(ctx);
    neap_optim *adam = neap_adamw(body);
    neap_train_step(adam, stack_loss, body);
    neap_set_profiling(ctx, true);
    const neap_plan *plan = neap_plan_step(adam, stack_loss, body, .find_least = false);
    cr_expect_null(neap_profile_row_at(ctx, NEAP_PROFILE_TOTAL, 0), "a dry run takes no time");
    neap_train_step(adam, stack_loss, body);

    const double product = 2 * BATCH * FEATURES * INNER;
    static const char *const phases[] = {"forward", "replay"};
    for (int i = 0; i < LENGTH(phases); i++) {
        neap_profile_row all = SUM(ctx, BY_LAYER, .phase = phases[i], .layer = "body/0-11/g/up");
        neap_profile_row one = SUM(ctx, IN_FULL, .phase = phases[i], .layer = "body/10/g/up");
        expect_same_bits(phases[i], LIST(all.flops, one.flops), LIST(DEPTH * product, product));
    }
    cr_expect_eq(SUM(ctx, BY_OP, .phase = "backward", .kernel = "matmul").flops,
                 2 * 4 * DEPTH * product);
    /* Both kernels read the gradient. The update reads and writes the weight and two moments. */
    cr_expect_eq(SUM(ctx, BY_PHASE, .phase = "update").bytes, neap_parameter_count(body) * 8 * 4);

    for (neap_profile_view view = NEAP_PROFILE_TOTAL; view <= NEAP_PROFILE_IN_FULL; view++) {
        neap_profile_row sum = sum_of(ctx, view, (neap_profile_row){0}), total = TOTAL(ctx, TOTAL);
        expect_close(text("view %d", view),
                     LIST((double)sum.calls, sum.flops, sum.bytes, sum.seconds, sum.host_seconds),
                     LIST((double)plan->kernel_calls, plan->flops, total.bytes, total.seconds,
                          total.host_seconds),
                     1e-9, 0);
        const neap_profile_row *row;
        for (int64_t i = 1; (row = neap_profile_row_at(ctx, view, i)); i++)
            cr_assert_leq(row->seconds, neap_profile_row_at(ctx, view, i - 1)->seconds);
    }
}

TEST(profile, only_layers_with_equal_work_share_a_row) {
    static const struct {
        const char *name, *label;
        int64_t out, members;
    } layers[] = {{"0", "0", 2, 1},
                  {"1", "1", 3, 1},
                  {"s2b10", "s1-2b9-10", 2, 2},
                  {"s1b9", "s1-2b9-10", 2, 2},
                  {"s1c9", "s1c9", 2, 1},
                  {"n007", "n007", 2, 1},
                  {"n123456789012345678901", "n123456789012345678901", 2, 1}};
    neap_layer *built[LENGTH(layers)];
    for (int i = 0; i < LENGTH(layers); i++)
        built[i] = neap_linear(neap_root(ctx), layers[i].name, 2, layers[i].out);
    neap_set_profiling(ctx, true);
    for (int i = 0; i < LENGTH(layers); i++)
        neap_call(built[i], neap_ones(ctx, NEAP_F32, NEAP_SHAPE(1, 2)));
    for (int i = 0; i < LENGTH(layers); i++)
        expect_same_bits(layers[i].name, LIST(SUM(ctx, BY_LAYER, .layer = layers[i].label).flops),
                         LIST(2 * 2 * (double)(layers[i].out * layers[i].members)));
}

static neap_tensor captured_loss(const neap_tensor *inputs, void *body) {
    return stack_loss(body);
}

TEST(profile, a_replayed_step_shows_the_kernels_of_a_plain_one) {
    neap_layer *body = build_stack(ctx);
    neap_capture *capture = neap_capture_step(neap_adamw(body), captured_loss, body);
    struct values seen[2] = {0};
    neap_set_profiling(ctx, true);
    for (int step = 0; step < 3; step++) {
        neap_clear_profile(ctx);
        neap_replay_step(capture, NULL, 0);
        neap_profile_row row = SUM(ctx, IN_FULL, .phase = "replay", .layer = "body/3/f/down");
        struct values now = LIST(row.flops, row.bytes, TOTAL(ctx, TOTAL).flops);
        seen[step > 0] = join_values(now, new_values(0));
    }
    cr_expect(neap_replayed_calls(capture) > 0 && seen[0].at[0] > 0);
    EXPECT_SAME_BITS(seen[1], seen[0]);
}

#define NAP_SECONDS 0.002

static void nap(const neap_kernel_call *call) {
    nanosleep(&(struct timespec){.tv_nsec = (long)(1e9 * NAP_SECONDS)}, NULL);
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

/* The bounds follow from the order of events, and hold however slow the machine is. */
TEST(profile, time_goes_to_a_users_kernel_or_to_the_host_while_it_is_on) {
    neap_op *op = neap_raw_op(ctx, "nap", nap, NULL, .devices = NEAP_EVERY);
    neap_tensor x = neap_ones(ctx, NEAP_F32, NEAP_SCALAR);
    double seconds_on = 0;
    for (int i = 0; i < 2; i++) {
        double start = now();
        neap_set_profiling(ctx, true);
        nap(NULL);
        neap_apply_op(op, x);
        nap(NULL);
        neap_set_profiling(ctx, false);
        seconds_on += now() - start;
        neap_apply_op(op, x);
    }
    neap_profile_row row = SUM(ctx, BY_OP, .op = "nap", .kernel = "custom");
    neap_profile_row total = TOTAL(ctx, TOTAL);
    cr_expect(row.calls == 2 && row.flops == 0 && row.bytes == 0);
    cr_expect(row.seconds >= 2 * NAP_SECONDS && total.host_seconds >= 4 * NAP_SECONDS);
    cr_expect_leq(total.seconds + total.host_seconds, seconds_on);
}

static const char *printed(neap_ctx *ctx, int64_t steps, int64_t rows) {
    FILE *stream = fopen(path_of("tables"), "w");
    neap_print_profile(ctx, stream, .steps = steps, .rows = rows);
    (void)fclose(stream);
    return read_bytes(path_of("tables")).at;
}

TEST(profile, tables_are_per_step_and_keep_names_as_text) {
    cr_expect_str_eq(printed(ctx, 1, 1), "the profile is empty\n");
    neap_layer *layer = neap_activation(neap_root(ctx), "%s \u00E9\xFF\xC2\x9B", neap_sin);
    neap_tensor x = neap_ones(ctx, NEAP_F32, NEAP_SHAPE(3));
    neap_set_profiling(ctx, true);
    for (int i = 0; i < 3; i++)
        neap_cos(neap_call(layer, x));
    const char *tables = printed(ctx, 2, 30);
    static const char *const fragments[] = {"forward   %s \u00E9\uFFFD\uFFFD\n", " 1.5 ",
                                            "forward   sin: map\n", "(no layer)\n", "100.0%"};
    for (int i = 0; i < LENGTH(fragments); i++)
        cr_expect(strstr(tables, fragments[i]), "no '%s' in:\n%s", fragments[i], tables);
    cr_expect(strstr(printed(ctx, 1, 1), "  1 more\n"));
}

TEST(profile, mistakes_are_refused) {
    neap_set_profiling(NULL, true);
    neap_clear_profile(NULL);
    cr_expect_null(neap_profile_row_at(NULL, NEAP_PROFILE_TOTAL, 0));
    neap_set_profiling(ctx, true);
    neap_ones(ctx, NEAP_F32, NEAP_SHAPE(2));
    cr_expect_null(neap_profile_row_at(ctx, NEAP_PROFILE_TOTAL, -1));
    EXPECT_REFUSED(neap_profile_row_at(ctx, (neap_profile_view)7, 0), ARGUMENT, "no view 7");
    EXPECT_REFUSED(neap_print_profile(ctx, NULL), ARGUMENT, "no stream");
    EXPECT_REFUSED(printed(ctx, 0, 1), ARGUMENT, "1 or more steps");
    FILE *full = fopen("/dev/full", "w");
    EXPECT_REFUSED(neap_print_profile(ctx, full), FILE, "could not be printed");
    (void)fclose(full);
}

TEST(profile, attention_has_tasks_for_every_thread_with_one_head_of_keys) {
    neap_ctx *own = OPEN_ON("cpu", .threads = 32);
    neap_tensor query = neap_variable(noise(own, NEAP_F32, NEAP_SHAPE(1, 3, 512, 32), 1));
    neap_tensor key = neap_slice(query, 1, 0, 1);
    neap_set_profiling(own, true);
    neap_backward(neap_sum(neap_apply_attention(query, key, key, .causal = true)));
    double fewest = INFINITY, backward = 0;
    const neap_profile_row *row;
    for (int64_t i = 0; (row = neap_profile_row_at(own, NEAP_PROFILE_BY_OP, i)); i++) {
        fewest = fmin(fewest, row->tasks);
        backward = strcmp(row->kernel, "attention_backward") == 0 ? row->tasks : backward;
    }
    cr_expect_geq(backward, 32);
    cr_expect_eq(fewest, 1, "the loss's own gradient is one number");
    close_context(own);
}
