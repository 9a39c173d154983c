/* neap sample: which bytes it chooses, and how it prints them. */
#include "tests/support/run.h"

FOLDER_SUITE(sampling);

#define SAMPLE "neap sample --threads 1 --model model "
#define REPLACEMENT "\xEF\xBF\xBD"

/* Writes "model", and "bare" as PyTorch would, without metadata. Whatever it has read, it predicts
 * each of `bytes` at half the probability of the one before, and nothing else. */
static void write_fixed_model(neap_ctx *ctx, const char *bytes) {
    output_of(TINY "--steps 0 --val-fraction 0 --save model");
    struct values bias = new_values(256);
    for (int i = 0; bytes[i]; i++)
        bias.at[(uint8_t)bytes[i]] = 100 - i * log(2);
    struct named_tensors all = read_tensors(ctx, "model");
    for (int i = 0; i < all.count; i++)
        neap_assign(all.at[i].tensor, strcmp(all.at[i].name, "head.bias") == 0
                                          ? vector_of(ctx, NEAP_F32, bias)
                                          : neap_scalar(ctx, NEAP_F32, 0));
    neap_save_tensors(ctx, path_of("bare"), all.at, all.count);
    neap_save_tensors(ctx, path_of("model"), all.at, all.count,
                      .metadata = &(neap_metadata){"heads", "2"}, .metadata_count = 1);
}

static double share_of(char byte, const char *options) {
    enum { DRAWS = 1000 };
    const char *sample = output_of(text(SAMPLE "--heads 2 --length %d %s", DRAWS, options));
    cr_assert_eq(strlen(sample), DRAWS + 1);
    int count = 0;
    for (; *sample; sample++)
        count += *sample == byte;
    return (double)count / DRAWS;
}

TEST(sampling, a_trained_model_continues_its_sentence_past_the_context) {
    output_of(TINY "--steps 300 --batch 8 --lr 0.01 --schedule cosine --save model");
    cr_expect_str_eq(output_of(SAMPLE "--prompt 'the quick br' --length 20 --temperature 0"),
                     "the quick brown fox jumps over a\n");
    cr_expect_str_eq(output_of(SAMPLE "--length 9 --top-k 1"), "the quick\n");
    EXPECT_EXIT(2, SAMPLE "--slide 1000", "--slide 1000", "context");
    EXPECT_EXIT(1, "neap sample --model .", "config.json: cannot open");
}

TEST(sampling, bytes_are_drawn_as_temperature_and_top_k_say) {
    write_fixed_model(ctx, "abc");
    cr_expect_float_eq(share_of('a', "--temperature 1"), 4.0 / 7, 0.05);
    cr_expect_float_eq(share_of('a', "--temperature 0.5"), 16.0 / 21, 0.05);
    cr_expect(share_of('a', "--temperature 1e-300") == 1);
    cr_expect(share_of('c', "--temperature 1 --top-k 2") == 0);
    cr_expect_float_eq(share_of('c', "--temperature 1e300 --top-k 3"), 1.0 / 3, 0.05);
}

TEST(sampling, the_seed_decides_the_sample) {
    write_fixed_model(ctx, "abc");
    const char *first = output_of(SAMPLE "--length 64 --seed 1");
    cr_expect_str_eq(output_of(SAMPLE "--length 64 --seed 1"), first);
    cr_expect_str_neq(output_of(SAMPLE "--length 64 --seed 2"), first);
}

TEST(sampling, a_file_without_its_heads_is_refused_unless_they_are_given) {
    write_fixed_model(ctx, "a");
    EXPECT_EXIT(2, SAMPLE "--model bare", "bare: does not record", "give --heads");
    EXPECT_EXIT(2, TRAIN "--init bare", "bare: does not record", "give --heads");
    cr_expect_str_empty(run(SAMPLE "--model bare --length 1 --heads 2").err);
    EXPECT_EXIT(2, SAMPLE "--model bare --heads 3", "--heads 3", "16");
}

TEST(sampling, json_is_valid_text_whatever_the_bytes) {
    write_fixed_model(ctx, "\xFF");
    const char *json =
        output_of(SAMPLE "--json --length 1 --prompt '\"\\\n\033\xC3\xA9\xC0\x80\xED\xA0\x80'");
    EXPECT_HAS(json,
               "{\"done\": true, \"prompt\": \"\\\"\\\\\\n\\u001b\xC3\xA9" REPLACEMENT REPLACEMENT
                   REPLACEMENT REPLACEMENT REPLACEMENT "\", \"text\": \"" REPLACEMENT
               "\", \"bytes\": 1, \"ids\": [255]");
}

TEST(sampling, a_terminal_gets_no_control_characters_and_a_pipe_gets_the_bytes) {
    write_fixed_model(ctx, "\033");
    const char *line = SAMPLE "--length 1 --prompt '\xC2\x9B'";
    cr_expect_str_eq(run_on_terminal(line, 80).out, REPLACEMENT REPLACEMENT "\r\n");
    cr_expect_str_eq(output_of(line), "\xC2\x9B\033\n");
}

TEST(sampling, a_character_drawn_byte_by_byte_reaches_the_terminal_whole) {
    write_fixed_model(ctx, "\x82");
    cr_expect_str_eq(run_on_terminal(SAMPLE "--length 3 --prompt '\xE2'", 80).out,
                     "\xE2\x82\x82" REPLACEMENT "\r\n");
}
