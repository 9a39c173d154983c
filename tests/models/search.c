/* Decoding, against searches that score each whole sequence afresh in plain C. */
#include "tests/support/support.h"

#include <stdlib.h>

enum { SYMBOLS = 3, END = 2, LONGEST = 4, PROMPTS = 2, MOST_SEQUENCES = 100 };

/* A recurrent model whose state is one number: s = sin(3 s + token + 1), logit j = 2 cos(j + 5 j
 * s). The state that is carried is [2, rows]: that number and its negative. */
static const double first_states[PROMPTS] = {0.2, -0.4};

static neap_tensor next_state(neap_tensor s, neap_tensor tokens) {
    neap_tensor token = neap_reshape(neap_cast(tokens, NEAP_F64), NEAP_SHAPE(1, -1));
    return neap_sin(neap_add(neap_mul_scalar(s, 3), neap_add_scalar(token, 1)));
}

static neap_tensor logits_of(neap_tensor s) {
    neap_tensor j = counting(s.ctx, NEAP_F64, NEAP_SHAPE(SYMBOLS));
    neap_tensor scaled =
        neap_mul_scalar(neap_mul(neap_transpose(s, 0, 1), neap_add_scalar(j, 1)), 5);
    return neap_mul_scalar(neap_cos(neap_add(j, scaled)), 2);
}

static neap_tensor carried_step(neap_tensor tokens, int64_t position, neap_tensor *state,
                                void *user) {
    neap_tensor s = next_state(neap_neg(neap_slice(state[0], 0, 1, 2)), tokens);
    state[0] = neap_concatenate((neap_tensor[]){s, neap_neg(s)}, 2, 0);
    return logits_of(s);
}

static neap_tensor zeros_for(neap_ctx *ctx, int rows) {
    return neap_zeros(ctx, NEAP_I32, NEAP_SHAPE(rows, 1));
}

static neap_tensor decode_carried(neap_ctx *ctx, neap_decode_options *options) {
    neap_tensor s = neap_from_array(ctx, NEAP_F64, NEAP_SHAPE(1, PROMPTS), first_states);
    neap_carried state[] = {{neap_concatenate((neap_tensor[]){s, neap_neg(s)}, 2, 0), .axis = -1},
                            {NEAP_NONE, 0}};
    options->state = state;
    options->state_count = LENGTH(state);
    return neap_decode_with(carried_step, zeros_for(ctx, PROMPTS), options);
}

/* The same model, with a state that the library never sees. */
static void replace(neap_tensor *kept, neap_tensor value) {
    neap_drop(*kept);
    *kept = neap_keep(value);
}

static neap_tensor own_step(neap_tensor tokens, int64_t position, neap_tensor *state, void *s) {
    replace(s, next_state(*(neap_tensor *)s, tokens));
    return logits_of(*(neap_tensor *)s);
}

static void own_reorder(neap_tensor rows, void *s) {
    replace(s, neap_gather(*(neap_tensor *)s, 1, neap_reshape(rows, NEAP_SHAPE(1, -1))));
}

static neap_tensor decode_own(neap_ctx *ctx, neap_decode_options *options) {
    neap_tensor s = neap_from_array(ctx, NEAP_F64, NEAP_SHAPE(1, PROMPTS), first_states);
    options->user = &s;
    options->reorder = own_reorder;
    return neap_decode_with(own_step, zeros_for(ctx, PROMPTS), options);
}

struct sequence {
    int tokens[LONGEST], length;
    double log_probability, rank;
};

static void score(struct sequence *sequence, int prompt, double penalty) {
    double s = first_states[prompt];
    sequence->log_probability = 0;
    for (int i = 0; i < sequence->length; i++) {
        s = sin(3 * s + (i ? sequence->tokens[i - 1] : 0) + 1);
        double total = 0, token = sequence->tokens[i];
        for (int j = 0; j < SYMBOLS; j++)
            total += exp(2 * cos(j + 5 * (j + 1) * s));
        sequence->log_probability += 2 * cos(token + 5 * (token + 1) * s) - log(total);
    }
    sequence->rank = sequence->log_probability / pow(sequence->length, penalty);
}

static int by_rank(const void *a, const void *b) {
    return ((const struct sequence *)a)->rank < ((const struct sequence *)b)->rank ? 1 : -1;
}

struct list {
    struct sequence at[MOST_SEQUENCES];
    int count;
};

static bool is_finished(struct sequence sequence) {
    return sequence.length > 0 && sequence.tokens[sequence.length - 1] == END;
}

/* Adds every way to go on from `start` until it ends or has `length` tokens. */
static void add_all(struct list *list, struct sequence start, int length) {
    if (is_finished(start) || start.length == length) {
        list->at[list->count++] = start;
        return;
    }
    start.length++;
    for (int token = 0; token < SYMBOLS; token++) {
        start.tokens[start.length - 1] = token;
        add_all(list, start, length);
    }
}

/* Keeps the best `width` after every `stride` tokens, so a stride of LONGEST is exhaustive. */
static struct list search(int prompt, double penalty, int width, int stride) {
    struct list list = {.count = 1};
    for (int length = stride; length <= LONGEST; length += stride) {
        struct list longer = {0};
        for (int i = 0; i < list.count; i++)
            add_all(&longer, list.at[i], length);
        for (int i = 0; i < longer.count; i++)
            score(&longer.at[i], prompt, penalty);
        qsort(longer.at, (size_t)longer.count, sizeof *longer.at, by_rank);
        list = longer;
        list.count = longer.count < width ? longer.count : width;
    }
    return list;
}

typedef neap_tensor decoder(neap_ctx *ctx, neap_decode_options *options);

static void expect_search(neap_ctx *ctx, decoder *decode, int beams, int results, double penalty,
                          int stride) {
    neap_tensor log_probabilities = NEAP_NONE;
    neap_decode_options options;
    neap_decode_defaults(&options, sizeof options);
    options.end = END, options.max_length = LONGEST, options.length_penalty = penalty;
    options.beams = beams, options.results = results;
    options.log_probabilities = &log_probabilities;
    neap_tensor tokens = decode(ctx, &options);
    int64_t rows = (int64_t)PROMPTS * results, length = neap_dim(tokens, 1), longest = 0;
    struct values expected = new_values(neap_count(tokens)), sums = new_values(rows);
    for (int row = 0; row < rows; row++) {
        struct sequence wanted = search(row / results, penalty, beams, stride).at[row % results];
        for (int i = 0; i < length; i++)
            expected.at[row * length + i] = i < wanted.length ? wanted.tokens[i] : END;
        sums.at[row] = wanted.log_probability;
        longest = wanted.length > longest ? wanted.length : longest;
    }
    const char *where = text("%d of %d beams, penalty %g", results, beams, penalty);
    expect_shape(where, tokens, NEAP_SHAPE(rows, longest));
    expect_same_bits(where, values_of(tokens), expected);
    expect_close(where, values_of(log_probabilities), sums, 0, 1e-9);
}

TEST(decode, a_beam_with_room_for_every_sequence_is_exhaustive_search) {
    enum { ALL = 31 }; /* 1 + 2 + 4 + 8 that end, and 16 that are cut off */
    cr_assert_eq(search(0, 0, MOST_SEQUENCES, LONGEST).count, ALL);
    expect_search(ctx, decode_carried, ALL, ALL, 0, LONGEST);
    expect_search(ctx, decode_carried, ALL, 1, 0, LONGEST);
    expect_search(ctx, decode_carried, ALL + 3, 1, 1, LONGEST);
    expect_search(ctx, decode_own, ALL, ALL, 0.7, LONGEST);
}

TEST(decode, a_narrow_beam_keeps_the_best_of_each_step_and_one_beam_is_greedy) {
    cr_assert_lt(search(0, 1, 1, 1).at[0].rank + search(1, 1, 1, 1).at[0].rank,
                 search(0, 1, 1, LONGEST).at[0].rank + search(1, 1, 1, LONGEST).at[0].rank,
                 "the model is too easy to tell searches apart");
    for (int beams = 1; beams <= 4; beams++) {
        expect_search(ctx, decode_carried, beams, beams, beams % 2, 1);
        expect_search(ctx, decode_own, beams, 1, 1 - beams % 2, 1);
    }
}

/* Gives each row these logits at every step, and notes what it was called with. */
struct fixed {
    struct values logits;
    int64_t calls, position, steps;
    bool was_training, was_recording;
};

static neap_tensor fixed_step(neap_tensor tokens, int64_t position, neap_tensor *state,
                              void *user) {
    struct fixed *fixed = user;
    neap_tensor logits = neap_variable(vector_of(tokens.ctx, NEAP_F32, fixed->logits));
    fixed->calls++;
    fixed->position = position;
    fixed->steps += neap_dim(tokens, 1);
    fixed->was_training |= neap_is_training(tokens.ctx);
    fixed->was_recording |= neap_needs_grad(neap_neg(logits));
    return neap_broadcast(
        logits, NEAP_SHAPE(neap_dim(tokens, 0), neap_dim(tokens, 1), fixed->logits.count));
}

#define DECODE_FIXED(fixed, rows, ...) \
    neap_decode(fixed_step, zeros_for(ctx, rows), .user = (fixed), __VA_ARGS__)

TEST(decode, the_step_gets_the_prompt_whole_in_eval_mode_and_leaves_nothing_behind) {
    struct fixed fixed = {.logits = LIST(0, 1, 1)};
    neap_tensor prompts = neap_zeros(ctx, NEAP_U8, NEAP_SHAPE(1, 5));
    int64_t before = neap_live_bytes(ctx, NEAP_MEMORY_ACTIVATIONS);
    neap_tensor tokens = neap_decode(fixed_step, prompts, .user = &fixed, .max_length = 3);
    EXPECT_VALUES(tokens, 1, 1, 1);
    neap_drop(tokens);
    cr_expect(fixed.calls == 3 && fixed.position == 6 && fixed.steps == 7);
    cr_expect(!fixed.was_training && !fixed.was_recording && neap_is_training(ctx));
    cr_expect_eq(neap_live_bytes(ctx, NEAP_MEMORY_ACTIVATIONS), before);
}

TEST(decode, it_stops_once_the_results_have_ended) {
    struct fixed fixed = {.logits = LIST(0, 1, 3)};
    EXPECT_VALUES(DECODE_FIXED(&fixed, 2, .end = END, .beams = 3), END, END);
    cr_expect_eq(fixed.calls, 1);
    EXPECT_SHAPE(DECODE_FIXED(&fixed, 2, .max_length = 0), 2, 0);
    EXPECT_SHAPE(DECODE_FIXED(&fixed, 0, .beams = 2), 0, 0);
    cr_expect_eq(fixed.calls, 1);
}

TEST(decode, a_forbidden_symbol_is_never_taken_even_to_fill_the_beam) {
    struct fixed fixed = {.logits = LIST(-INFINITY, -INFINITY, 1)};
    neap_tensor sums = NEAP_NONE;
    EXPECT_VALUES(
        DECODE_FIXED(&fixed, 1, .end = END, .beams = 2, .results = 2, .log_probabilities = &sums),
        END, END);
    EXPECT_VALUES(sums, 0, -INFINITY);
}

static double share_of(struct values values, double symbol) {
    double count = 0;
    for (int64_t i = 0; i < values.count; i++)
        count += values.at[i] == symbol;
    return count / (double)values.count;
}

TEST(decode, draws_follow_the_softmax_of_the_top_k_at_the_temperature) {
    enum { ROWS = 500, STEPS = 4 }; /* a share's deviation is at most 0.011 */
    struct fixed fixed = {.logits = LIST(0, 2, -INFINITY, 1, 0)};
    struct values tokens = values_of(DECODE_FIXED(&fixed, ROWS, .max_length = STEPS, .top_k = 3,
                                                  .temperature = 2, .key = neap_make_key(7)));
    double total = 1 + exp(1) + exp(0.5), repeats = 0;
    const double expected[] = {1 / total, exp(1) / total, 0, exp(0.5) / total, 0};
    for (int symbol = 0; symbol < LENGTH(expected); symbol++)
        cr_expect_float_eq(share_of(tokens, symbol), expected[symbol], expected[symbol] ? 0.04 : 0);
    for (int64_t row = 0; row < ROWS; row++)
        repeats += tokens.at[row * STEPS] == tokens.at[row * STEPS + 1];
    cr_expect_lt(repeats / ROWS, 0.5, "the steps share their random numbers");
}

TEST(decode, the_key_alone_decides_a_draw_and_an_ended_row_stays_ended) {
    struct fixed fixed = {.logits = LIST(0, 0, 0)};
    struct values draws[3];
    for (int i = 0; i < LENGTH(draws); i++)
        draws[i] = values_of(DECODE_FIXED(&fixed, 20, .max_length = LONGEST, .end = END,
                                          .temperature = 1, .key = neap_make_key(i / 2)));
    cr_expect(same_bits(draws[0], draws[1]) && !same_bits(draws[0], draws[2]));
    for (int i = 0; i < draws[0].count; i++)
        cr_expect(i % LONGEST == 0 || draws[0].at[i - 1] != END || draws[0].at[i] == END);
}

TEST(decode, choosing_without_heat_or_from_the_top_one_takes_the_first_of_the_likeliest) {
    neap_tensor logits = TENSOR(ctx, NEAP_F32, NEAP_SHAPE(2, 3), 1, 3e38, -3e38, 5, 4, 5);
    neap_key key = neap_make_key(1);
    EXPECT_VALUES(neap_choose(logits), 1, 0);
    EXPECT_VALUES(neap_choose(logits, .temperature = 9, .top_k = 1, .key = key), 1, 0);
    EXPECT_VALUES(neap_choose(neap_slice(logits, 1, 0, 2), .temperature = 1e-300, .key = key), 1,
                  0);
    EXPECT_REFUSED(neap_choose(logits, .temperature = 1), ARGUMENT, "choose", ".key");
    EXPECT_REFUSED(neap_choose(neap_slice(logits, 1, 0, 0)), SHAPE, "choose", "[2, 0]");
}

static neap_tensor bad_step(neap_tensor tokens, int64_t position, neap_tensor *state,
                            void *result) {
    return *(neap_tensor *)result;
}

TEST(decode, mistakes_are_named) {
    struct fixed good = {.logits = LIST(0, 1)}, nan = {.logits = LIST(0, NAN)};
    neap_key key = neap_make_key(1);
    neap_tensor start = zeros_for(ctx, 2), wrong = neap_zeros(ctx, NEAP_F32, NEAP_SHAPE(3, 4));
    neap_tensor none = NEAP_NONE;
    neap_carried state = {wrong, 0};
    EXPECT_REFUSED(DECODE_FIXED(&nan, 1, .beams = 2), NOT_FINITE, "after 1 tokens", "NaN");
    EXPECT_REFUSED(DECODE_FIXED(&good, 1, .end = 2), INDEX, ".end of 2", "2 symbols");
    EXPECT_REFUSED(DECODE_FIXED(&good, 1, .results = 2), ARGUMENT, "2 results and 1 beams");
    EXPECT_REFUSED(DECODE_FIXED(&good, 1, .temperature = 1), ARGUMENT, "decode", ".key");
    EXPECT_REFUSED(DECODE_FIXED(&good, 1, .beams = 2, .temperature = 1, .key = key), ARGUMENT,
                   "not both");
    EXPECT_REFUSED(DECODE_FIXED(&good, 1, .length_penalty = NAN), ARGUMENT, ".length_penalty");
    EXPECT_REFUSED(DECODE_FIXED(&good, 2, .state = &state, .state_count = 1), SHAPE,
                   "state 0 to have 2 rows", "[3, 4]");
    EXPECT_REFUSED(neap_decode(bad_step, start, .user = &wrong), SHAPE, "[2, symbols]", "[3, 4]");
    EXPECT_REFUSED(neap_decode(bad_step, start, .user = &none), HANDLE, "NEAP_NONE");
    EXPECT_REFUSED(neap_decode(bad_step, wrong), DTYPE, "prompts");
    EXPECT_REFUSED(neap_decode(NULL, start), ARGUMENT, "NULL");
}
