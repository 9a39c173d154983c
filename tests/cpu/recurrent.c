/* LSTM and GRU at sizes that are shared among threads, cut into blocks, or too thin to pack. */
#include "tests/cpu/sets.h"

struct size {
    int64_t batch, steps, hidden;
};

static struct values run(neap_ctx *ctx, bool is_gru, struct size size) {
    neap_layer *layer =
        (is_gru ? neap_gru_with : neap_lstm_with)(neap_root(ctx), "cell", 3, size.hidden, NULL);
    neap_tensor x = neap_variable(noise(ctx, NEAP_F32, NEAP_SHAPE(size.batch, size.steps, 3), 1));
    neap_tensor h = neap_variable(noise(ctx, NEAP_F32, NEAP_SHAPE(1, size.batch, size.hidden), 2));
    neap_tensor y = neap_recur(layer, x, NEAP_NONE, &(neap_recurrent_state){.h = h});
    neap_backward_from(y, noise(ctx, NEAP_F32, neap_shape_of(y), 3));
    struct values all = join_values(values_of(neap_grad(x)), values_of(neap_grad(h)));
    all = join_values(join_values(all, values_of(y)), gradients_of(layer));
    close_context(ctx);
    return all;
}

TEST_ON_EACH_SET(recurrent, shares_and_blocks_match_the_reference) {
    static const struct size sizes[] = {{7, 2, 197}, {2, 1, 37}};
    for (int trial = 0; trial < 2 * LENGTH(sizes); trial++) {
        struct values expected =
            run(open_with_threads("reference", 1), trial % 2, sizes[trial / 2]);
        for (int threads = 1; threads <= 3; threads += 2)
            expect_close(HERE, run(open_with_threads(device, threads), trial % 2, sizes[trial / 2]),
                         expected, 1e-5, 1e-5);
    }
}
