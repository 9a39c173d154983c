/* LSTM and GRU at sizes that are shared among threads, cut into blocks, or too thin to pack, and on
 * one-hot inputs, which are looked up. */
#include "tests/backends/cpu/sets.h"

enum { INPUTS = 3 };

/* The last row decides whether the inputs count as symbols. */
enum inputs { NOISE, ONE_HOT, ONE_HOT_BUT_FOR_TWO_ONES, ONE_HOT_BUT_FOR_A_HALF };

struct trial {
    int64_t batch, steps, hidden;
    enum inputs inputs;
};

/* Every fourth row is zeros. */
static neap_tensor inputs_for(neap_ctx *ctx, struct trial trial) {
    neap_shape shape = NEAP_SHAPE(trial.batch, trial.steps, INPUTS);
    if (trial.inputs == NOISE)
        return noise(ctx, NEAP_F32, shape, 1);
    float rows[64][INPUTS] = {{0}};
    int64_t last = trial.batch * trial.steps - 1;
    for (int64_t row = 0; row < last; row++)
        rows[row][row % INPUTS] = row % 4 == 0 ? 0 : 1;
    rows[last][0] = trial.inputs == ONE_HOT_BUT_FOR_A_HALF ? 0.5F : 1;
    rows[last][1] = trial.inputs == ONE_HOT_BUT_FOR_TWO_ONES ? 1 : 0;
    return neap_from_array(ctx, NEAP_F32, shape, rows);
}

static struct values run(neap_ctx *ctx, bool is_gru, struct trial trial) {
    neap_layer *layer = (is_gru ? neap_gru_with : neap_lstm_with)(neap_root(ctx), "cell", INPUTS,
                                                                  trial.hidden, NULL);
    neap_tensor x = neap_variable(inputs_for(ctx, trial));
    neap_tensor h =
        neap_variable(noise(ctx, NEAP_F32, NEAP_SHAPE(1, trial.batch, trial.hidden), 2));
    neap_tensor y = neap_recur(layer, x, NEAP_NONE, &(neap_recurrent_state){.h = h});
    neap_backward_from(y, noise(ctx, NEAP_F32, neap_shape_of(y), 3));
    struct values all = join_values(values_of(neap_grad(x)), values_of(neap_grad(h)));
    all = join_values(join_values(all, values_of(y)), gradients_of(layer));
    close_context(ctx);
    return all;
}

static void compare(const char *device, struct trial trial) {
    for (int is_gru = 0; is_gru <= 1; is_gru++) {
        struct values expected = run(open_with_threads("reference", 1), is_gru, trial);
        struct values alone = run(open_with_threads(device, 1), is_gru, trial);
        expect_close(HERE, alone, expected, 1e-5, 1e-5);
        for (int threads = 2; threads <= 8; threads += 3)
            expect_same_bits(HERE, run(open_with_threads(device, threads), is_gru, trial), alone);
    }
}

TEST_ON_EACH_SET(recurrent, shares_and_blocks_match_the_reference) {
    compare(device, (struct trial){7, 2, 197, NOISE});
    compare(device, (struct trial){2, 1, 37, NOISE});
}

/* Two threads divide this batch, and five or more the units. */
TEST_ON_EACH_SET(recurrent, dividing_the_batch_or_the_units_gives_the_same_bits) {
    compare(device, (struct trial){35, 3, 150, NOISE});
}

TEST_ON_EACH_SET(recurrent, one_hot_inputs_and_their_lookalikes_match_the_reference) {
    compare(device, (struct trial){21, 3, 133, ONE_HOT});
    compare(device, (struct trial){4, 3, 5, ONE_HOT_BUT_FOR_TWO_ONES});
    compare(device, (struct trial){4, 3, 5, ONE_HOT_BUT_FOR_A_HALF});
}
