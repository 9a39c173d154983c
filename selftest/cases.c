/* Compiles cases.def, with the shapes and the helpers that its rows name. */
#include "selftest/cases.h"

#include <math.h>

static const struct input_lists singles = {
    {"[]", "[1]", "[0]", "[3,0]", "[7]", "[2,3,5]", "[3,17]", "[2,1,2,1,2,1,2,3]"},
    {"[70001]", "[131,67]"},
};
static const struct input_lists pairs = {
    {"[] []", "[5] []", "[] [2,3]", "[2,1] [1,3]", "[3,17] [3,17]", "[2,3,4] [4]", "[3,1,4] [2,1]",
     "[0,3] [3]", "[1] [2,0]"},
    {"[70001] [70001]", "[131,67] [67]", "[67,1] [3,67,33]"},
};
static const struct input_lists choices = {
    {"?[] [] []", "?[3,5] [3,5] [3,5]", "?[3,1] [5] []", "?[5] [] [2,3,5]", "?[0] [1] [0]"},
    {"?[70001] [70001] [70001]", "?[131,1] [131,67] [67]"},
};
static const struct input_lists cubes = {
    {"[1,1,1]", "[2,3,5]", "[2,2,17]", "[0,3,2]", "[2,0,3]", "[2,3,0]"},
    {"[3,37,263]", "[2,3,8209]", "[8209,2,3]"},
};
static const struct input_lists filled_cubes = {
    {"[1,1,1]", "[2,3,5]", "[2,2,17]", "[4,1,3]"},
    {"[3,131,67]", "[2,3,8209]", "[8209,2,3]"},
};
static const struct input_lists lines = {
    {"[2,3,5]", "[2,35]", "[0,3]", "[2,0,3]", "[3,1]"},
    {"[31,67,19]", "[9,4099]"},
};
static const struct input_lists scatters = {
    {"[2,5] 5#[2,1] [2,1]", "[2,3,2] 3#[2,5,2] [2,5,2]", "[2,5] 5#[2,0] [2,0]"},
    {"[131,30] 30#[131,67] [131,67]"},
};
static const struct input_lists segments = {
    {"[1] 7#[1]", "[9,3] 5#[9]", "[4,2,3] 7#[4]", "[0,3] 7#[0]", "[3,0] 7#[3]"},
    {"[531,67] 6#[531]", "[2099,3] 7#[2099]"},
};
static const struct input_lists graphs = {
    {"[1] [1]", "[9] [4,3]", "[7] [5,2,9]", "[0] [3,2]", "[4] [3,0]"},
    {"[1031] [131,67]", "[4099] [531,32]", "[300] [40,109]"},
};
static const struct input_lists systems = {
    {"[1,1] [1]", "[3,3] [3,2]", "[2,4,4] [4]", "[2,1,3,3] [2,3,1]", "[0,0] [0,2]",
     "[0,2,2] [2,1]"},
    {"[3,35,35] [3,35,67]", "[131,5,5] [5,3]"},
};
static const struct input_lists lines_to_spread = {{"[1]", "[2,3]", "[0]", "[0,2]"}, {"[9,35]"}};
static const struct input_lists cubes_to_square = {{"[2,3,4]"}, {"[3,35,67]"}};
static const struct input_lists even_rows = {{"[2]", "[3,6]", "[0,4]", "[3,0]"}, {"[131,134]"}};
static const struct input_lists stretches = {
    {"[] []", "[] [2,3]", "[3] [2,3]", "[2,1,3] [2,2,4,3]", "[1] [0]"},
    {"[67] [531,67]", "[531,1] [531,67]"},
};
static const struct input_lists joins = {
    {"[2,1] [2,3] [2,2]", "[2,3,2] [2,0,2] [2,1,2]", "[0,2] [0,1] [0,3]"},
    {"[131,67] [131,1] [131,33]"},
};
static const struct input_lists products = {
    {"[3,4] [4,5]", "[4] [4]", "[4] [2,4,3]", "[2,3,4] [4]", "[2,1,3,2] [3,2,4]", "[2,3,4] [4,1]",
     "[0,4] [4,2]", "[3,0] [0,2]", "[0,2,3] [3,2]"},
    {"[131,67] [67,35]", "[5,33,17] [5,17,65]", "[3,4099] [4099,2]", "[1,259] [259,131]"},
};
static const struct input_lists linears = {
    {"[4] [3,4] [3]", "[5,4] [3,4] [3]", "[2,3,1] [17,1] [17]", "[2,2,5] [1,5] [1]",
     "[0,5] [3,5] [3]", "[2,0] [3,0] [3]", "[2,3] [0,3] [0]"},
    {"[3,87,35] [67,35] [67]", "[1,259] [131,259] [131]", "[4099,3] [5,3] [5]"},
};
static const struct input_lists gathers = {
    {"[2,5] 5#[2,1]", "[2,3,4] 3#[2,7,4]", "[2,5] 5#[2,0]", "[0,5] 5#[0,2]"},
    {"[131,300] 300#[131,67]", "[2,5,33] 5#[2,259,33]"},
};
static const struct input_lists lookups = {
    {"4#[] [4,3]", "4#[9] [4,3]", "5#[2,3] [5,17]", "4#[0] [4,3]", "4#[2] [4,0]"},
    {"65#[5,131] [65,67]", "1000#[4099] [1000,3]"},
};
static const struct input_lists norms = {
    {"[5] [5] [5]", "[3,17] [17] [17]", "[2,3,4] [4] [4]", "[0,4] [4] [4]", "[2,0] [0] [0]"},
    {"[531,67] [67] [67]", "[3,4099] [4099] [4099]"},
};
static const struct input_lists attentions = {
    {"[1,1,1,1] [1,1,1,1] [1,1,1,1] ?[1,1]", "[2,2,3,2] [2,2,3,2] [2,2,3,2] ?[2,3]",
     "[1,2,2,3] [1,2,5,3] [1,2,5,3] ?[1,5]", "[2,1,5,3] [2,1,2,3] [2,1,2,3] ?[2,2]",
     "[0,2,3,2] [0,2,3,2] [0,2,3,2] ?[0,3]", "[1,2,0,2] [1,2,3,2] [1,2,3,2] ?[1,3]",
     "[1,2,3,2] [1,2,0,2] [1,2,0,2] ?[1,0]"},
    {"[2,3,67,17] [2,3,67,17] [2,3,67,17] ?[2,67]",
     "[1,1,33,64] [1,1,259,64] [1,1,259,64] ?[1,259]",
     "[1,2,259,5] [1,2,131,5] [1,2,131,5] ?[1,131]",
     "[1,1,70,128] [1,1,70,128] [1,1,70,128] ?[1,70]",
     "[1,1,35,256] [1,1,67,256] [1,1,67,256] ?[1,67]"},
};
static const struct input_lists grouped_heads = {
    {"[2,4,3,2] [2,2,5,2] [2,2,5,2] [4,3,5]", "[2,2,4,3] [2,1,3,3] [2,1,3,3] [2,1,1,3]",
     "[1,2,3,1] [1,2,3,1] [1,2,3,1] [3,1]", "[1,2,3,2] [1,1,0,2] [1,1,0,2] [3,0]"},
    {"[2,2,70,9] [2,1,131,9] [2,1,131,9] [70,131]", "[2,2,131,5] [2,2,67,5] [2,2,67,5] [2,1,67]"},
};
static const struct input_lists even_steps = {
    {"[1,2]", "[3,6]", "[2,3,2,4]", "[2,1,2,3,2]", "[0,4]", "[3,0]"},
    {"[2,3,67,18]", "[2,67,262]"},
};
static const struct input_lists classes = {
    {"[5] 5#[]", "[4,17] 17#[4]", "[2,5,3] 3![2,5]", "[3,1] 1#[3]", "[0,4] 4#[0]"},
    {"[531,67] 67![531]", "[3,8209] 8209#[3]"},
};
static const struct input_lists heads = {
    {"[4] [3,4] [3] 3#[]", "[5,4] [17,4] [17] 17#[5]", "[2,3,2] [3,2] [3] 3![2,3]",
     "[0,2] [3,2] [3] 3#[0]", "[3,0] [2,0] [2] 2#[3]"},
    {"[7,19] [1031,19] [1031] 1031![7]"},
};
static const struct input_lists errors = {
    {"[] [] []", "[4] [4] [4]", "[4,3] [4,3] [4]", "[2,3,2] [2,3,2] [2,3]", "[0,3] [0,3] [0]"},
    {"[531,67] [531,67] [531]"},
};
static const struct input_lists lstms = {
    {"[1,1,1] [4,4] [2,1,1] 2#[1]", "[3,5,2] [12,7] [2,3,3] 6#[3]", "[0,2,1] [4,4] [2,0,1] 3#[0]",
     "[2,0,1] [8,5] [2,2,2] 1#[2]"},
    {"[7,4,5] [332,90] [2,7,83] 5#[7]"},
};
static const struct input_lists grus = {
    {"[1,1,1] [3,4] [1,1,1] 2#[1]", "[3,5,2] [9,7] [1,3,3] 6#[3]", "[2,0,1] [6,5] [1,2,2] 1#[2]"},
    {"[7,4,5] [249,90] [1,7,83] 5#[7]"},
};
static const struct input_lists filters = {
    {"[1,1,1,1] [1,1,1,1] [1]", "[2,2,5,4] [3,2,3,2] [3]", "[1,3,5,6] [2,3,1,3] [2]",
     "[0,2,5,5] [3,2,3,3] [3]"},
    {"[4,9,11,13] [17,9,3,3] [17]", "[6,16,7,7] [16,16,3,3] [16]", "[1,3,37,35] [8,3,5,2] [8]",
     "[6,16,9,9] [24,16,1,1] [24]"},
};
static const struct input_lists tiled_filters = {
    {NULL},
    {"[5,16,7,6] [32,16,3,3] [32]", "[1,32,14,13] [16,32,3,3] [16]",
     "[1,16,29,25] [16,16,3,3] [16]"},
};
static const struct input_lists grouped_filters = {
    {"[2,4,3,4] [6,2,2,3] [6]", "[1,3,4,4] [3,1,3,3] [3]", "[2,2,3,3] [4,1,2,2] [4]"},
    {"[4,16,9,11] [16,8,3,3] [16]", "[6,17,13,13] [17,1,3,3] [17]", "[5,15,9,9] [21,5,3,3] [21]"},
};
static const struct input_lists other_filters = {
    {"[2,2,7] [3,2,3] [3]", "[2,2,3,4,3] [2,2,2,3,2] [2]", "[1,1,1,3,3] [2,1,1,2,2] [2]"},
    {"[4,9,267] [17,9,3] [17]", "[4,8,7,9,9] [9,8,2,3,3] [9]"},
};
static const struct input_lists transposed_filters = {
    {"[1,1,1,2] [1,1,2,1] [1]", "[2,3,4] [3,2,3] [2]", "[2,2,3,2] [2,3,2,3] [3]",
     "[1,2,2,3,2] [2,2,2,1,2] [2]", "[0,2,3] [2,3,2] [3]"},
    {"[4,17,7,9] [17,9,3,3] [9]", "[2,8,3,5,4] [8,9,2,2,2] [9]"},
};
static const struct input_lists grouped_transposes = {{"[2,4,2,3] [4,3,2,2]"},
                                                      {"[3,16,7,9] [16,8,3,3]"}};
static const struct input_lists resized = {
    {"[1,1,1]", "[2,2,7]", "[1,2,3,5]", "[1,1,2,1,3]", "[0,2,3]"},
    {"[3,7,19,21]"},
};
static const struct input_lists signals = {{"[1,1,2]", "[2,3,7]"}, {"[3,5,1031]"}};
static const struct input_lists masks = {
    {"[2,3] [2,3]", "[2,2,5] [2,2,5]", "[1,2,2,3,2] ?[1,2,2,3,2]", "[0,2,3] [0,2,3]",
     "[2,1,0] [2,1,0]"},
    {NULL},
};
static const struct input_lists images = {
    {"[1,1,3,3]", "[2,2,4,6]", "[1,2,5,7]", "[1,1,3,19]", "[0,2,4,4]", "[2,0,4,4]"},
    {"[5,7,28,28]", "[1,2,67,131]"},
};
static const struct input_lists volumes = {{"[1,2,3,4,5]", "[2,1,2,2,2]"}, {"[3,5,9,11,13]"}};
static const struct input_lists channels = {
    {"[5,2] [2] [2]", "[2,4,3] [4] [4]", "[3,2,3,3] [2] [2]", "[1,6,17] [6] [6]", "[0,2,3] [2] [2]",
     "[2,2,0] [2] [2]"},
    {"[5,14,17,19] [14] [14]", "[331,70] [70] [70]", "[2,4,4099] [4] [4]"},
};

/* Unlike fmax, this keeps NaN. */
static double larger(double x, double y) {
    return isnan(x) || x > y ? x : y;
}

static double saturate(double x, double low, double high) {
    return isnan(x) ? 0 : fmin(fmax(trunc(x), low), high);
}

static const neap_key key = {.stream = 0x123456789ABCDEFU, .step = 5};

/* A statistic to normalise by, which takes no gradient and so may not depend on an input. */
static neap_tensor statistic(neap_tensor like, double offset) {
    return neap_add_scalar(noise(like.ctx, neap_dtype_of(like), neap_shape_of(like), 3), offset);
}

static neap_tensor class_weights(neap_tensor like, int axis) {
    neap_shape shape = NEAP_SHAPE(neap_dim(like, axis));
    return neap_add_scalar(noise(like.ctx, neap_dtype_of(like), shape, 4), 1.5);
}

struct packing {
    int64_t at, steps;
};

static double next_position(void *user) {
    struct packing *packing = user;
    int64_t step = packing->at++ % packing->steps + 1, start = 1;
    while (2 * start <= step)
        start *= 2;
    return (double)(step - start);
}

/* Of the queries in sequences of 1, 2, 4 and so on that lie end to end. */
static neap_tensor positions(neap_tensor queries) {
    struct packing packing = {.steps = neap_dim(queries, 2)};
    return sample_tensor(queries.ctx, NEAP_I32, NEAP_SHAPE(neap_dim(queries, 0), packing.steps),
                         next_position, &packing);
}

/* A row more than x has, with an entry for each value. */
static neap_sparse_matrix graph_for(neap_tensor values, neap_tensor x) {
    enum { MOST_ENTRIES = 4099 };
    int32_t rows[MOST_ENTRIES], columns[MOST_ENTRIES], size = (int32_t)neap_dim(x, 0);
    int64_t count = size > 0 ? neap_count(values) : 0;
    uint64_t state = 1;
    for (int64_t i = 0; i < count; i++) {
        rows[i] = next_below(&state, size + 1);
        columns[i] = next_below(&state, size);
    }
    return neap_make_sparse_matrix(x.ctx, size + 1, size, rows, columns, count);
}

/* Far from singular. */
static neap_tensor dominant(neap_tensor x) {
    int64_t n = neap_dim(x, -1);
    return neap_add(neap_mul_scalar(x, 0.25 / (double)(n + 1)),
                    neap_eye(x.ctx, neap_dtype_of(x), n));
}

/* For about half of the pairs. */
static neap_tensor frequencies(neap_tensor x) {
    return noise(x.ctx, NEAP_F64, NEAP_SHAPE((neap_dim(x, -1) / 2 + 1) / 2), 5);
}

/* `packed` has both weights and both biases side by side, and `states` has h and then any c. Gives
 * the sequence followed by the final state. */
static neap_tensor recur(__typeof__(neap_apply_lstm_with) *op, neap_tensor x, neap_tensor packed,
                         neap_tensor states, neap_apply_recurrent_options options) {
    int64_t batch = neap_dim(states, 1), hidden = neap_dim(states, 2);
    int parts = (int)neap_dim(states, 0);
    neap_tensor weights[4], first[2] = {0}, results[3];
    neap_split(neap_mul_scalar(packed, 1 / sqrt((double)hidden)), 1,
               (int64_t[]){neap_dim(x, 2), hidden, 1, 1}, 4, weights);
    for (int i = 0; i < parts; i++)
        first[i] = neap_reshape(neap_slice(states, 0, i, i + 1), NEAP_SHAPE(batch, hidden));
    neap_recurrent_state state = {first[0], first[1]};
    options.size = sizeof options;
    options.segment_steps = 3;
    options.sequences = true;
    results[0] = op(x,
                    (neap_recurrent_weights){weights[0], weights[1],
                                             neap_reshape(weights[2], NEAP_SHAPE(-1)),
                                             neap_reshape(weights[3], NEAP_SHAPE(-1))},
                    &state, &options);
    for (int i = 0; i < parts; i++)
        results[1 + i] = neap_reshape(i == 0 ? state.h : state.c, NEAP_SHAPE(batch, 1, hidden));
    return neap_concatenate(results, 1 + parts, 1);
}

#define RECURRENT(...) ((neap_apply_recurrent_options){__VA_ARGS__})
#define S(...) NEAP_SHAPE(__VA_ARGS__)

#define CASE(name, lists, dtypes, domain, ...)                                           \
    static neap_tensor call_##name(const neap_tensor *inputs) {                          \
        __attribute__((unused)) neap_tensor x = inputs[0], y = inputs[1], z = inputs[2], \
                                            w = inputs[3], parts[2] = {0};               \
        return __VA_ARGS__;                                                              \
    }
#define POINTWISE(name, lists, dtypes, domain, formula, ...)     \
    CASE(name, lists, dtypes, domain, __VA_ARGS__)               \
    static double formula_##name(double x, double y, double z) { \
        return formula;                                          \
    }
#include "selftest/cases.def"
#undef CASE
#undef POINTWISE

#define CASE(name, lists, dtypes, domain, ...) \
    {#name, #__VA_ARGS__, &(lists), dtypes, domain, call_##name, NULL},
#define POINTWISE(name, lists, dtypes, domain, formula, ...) \
    {#name, #__VA_ARGS__, &(lists), dtypes, domain, call_##name, formula_##name},
const struct op_case op_cases[] = {
#include "selftest/cases.def"
#include "selftest/samples.h"
};
const int op_case_count = (int)(sizeof op_cases / sizeof *op_cases);
