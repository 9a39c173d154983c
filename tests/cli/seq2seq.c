/* neap train seq2seq and neap translate, on a few pairs that a small model learns by heart. */
#include "tests/cli/budgets.h"
#include "tests/cli/capture.h"
#include "tests/cli/resume.h"

FOLDER_SUITE(seq2seq);

#define SEQ2SEQ "neap train seq2seq --data pairs --hidden 19 --batch 4 --threads 1 "
#define LEARN \
    SEQ2SEQ "--val-fraction 0 --steps 200 --lr 2e-2 --schedule cosine --overwrite --save model "
#define TRANSLATE "neap translate --model model --threads 1 "

static void write_pairs(void) {
    write_bytes("pairs", LITERAL("Go.\tVa !\nHi\tSalut\n-No\t\"Non\"\nWow\t\u00C7a\nHo\tOh\n"));
}

static struct values run_for(const char *options, const char *name) {
    return field(output_of(text(SEQ2SEQ "--json %s", options)), name);
}

TEST(seq2seq, the_defaults_are_ten_epochs_with_short_batches_and_a_fifth_held_out) {
    write_pairs();
    cr_expect_eq(run_for("--batch 3", "loss").count, 20, "4 pairs make 2 batches");
    cr_expect_eq(run_for("--batch 1 --pairs 3 --epochs 1", "loss").count, 2);
    EXPECT_HAS(output_of(SEQ2SEQ "--steps 1"), "from 10 symbols to 17, on 4 pairs");
}

TEST(seq2seq, a_saved_file_translates_with_no_further_option) {
    write_pairs();
    const char *const cells[] = {"lstm", "gru"}, *expected = "Va !\n\u00C7a\n\"Non\"\n";
    for (int i = 0; i < LENGTH(cells); i++) {
        output_of(text(LEARN "--cell %s", cells[i]));
        cr_expect_str_eq(output_of(TRANSLATE "Go. Wow -- -No"), expected);
        cr_expect_str_eq(output_of(TRANSLATE "Go. --device reference Wow --beams 3 -- -No"),
                         expected);
    }
    EXPECT_HAS(output_of(TRANSLATE "--json -- -No"), "\"translation\": \"\\\"Non\\\"\"");
    cr_expect_str_eq(output_of(TRANSLATE "--max-length 3 Hi"), "Sal\n");
    EXPECT_HAS(output_of(TRANSLATE "--json --max-length 3 Hi"), "\"cut_off\": true");
    const char *drawn = output_of(TRANSLATE "--temperature 99 Hi");
    cr_expect_str_eq(drawn, output_of(TRANSLATE "--temperature 99 Hi"));
    cr_expect_str_neq(drawn, output_of(TRANSLATE "--temperature 99 --seed 1 Hi"));

    struct outcome odd = run(TRANSLATE "'Hi\u20AC' '' 'Hi, and far longer than any that it saw'");
    cr_expect(odd.status == 0 && count_lines(odd.out) == 3 && strncmp(odd.out, "Salut\n", 6) == 0);
    EXPECT_HAS(odd.err, "U+20AC");
    EXPECT_HAS(output_of(TRANSLATE "--json 'Hi\u20AC'"), "\"unknown\": \"U+20AC\"");
    EXPECT_EXIT(1, TRANSLATE "--json Hi '\u4F60 \u597D.'", "text 2 has no letter", "U+4F60");
}

static struct values saved(neap_ctx *ctx, const char *name) {
    return values_of(neap_file_read(neap_file_open(ctx, path_of("model")), name));
}

TEST(seq2seq, weights_start_as_in_keras_and_all_train_but_an_lstms_second_bias) {
    write_pairs();
    output_of(SEQ2SEQ "--hidden 2 --steps 0 --save model && cp model start");
    EXPECT_SAME_BITS(saved(ctx, "decoder.bias_ih_l0"), LIST(0, 0, 1, 1, 0, 0, 0, 0));
    neap_file *start = neap_file_open(ctx, path_of("start"));
    neap_tensor recurrent = neap_file_read(start, "encoder.weight_hh_l0");
    EXPECT_NEAR(neap_matmul(neap_transpose(recurrent, 0, 1), recurrent), 1e-6, 1, 0, 0, 1);

    output_of(SEQ2SEQ "--hidden 2 --steps 3 --overwrite --save model");
    neap_file_entry entry = {.size = sizeof entry};
    int count = 0;
    for (; neap_file_list(start, count, &entry); count++) {
        bool stayed =
            same_bits(saved(ctx, entry.name), values_of(neap_file_read(start, entry.name)));
        cr_expect_eq(stayed, strstr(entry.name, "bias_hh") != NULL, "%s", entry.name);
    }
    cr_expect_eq(count, 10);
}

TEST(seq2seq, every_policy_saves_the_same_file) {
    output_of("printf 'a\\t%070d\\nb\\tc\\n' 1 >pairs"); /* two segments of time */
    output_of(SEQ2SEQ "--steps 2 --dropout 0.2 --save store");
    output_of(SEQ2SEQ "--steps 2 --dropout 0.2 --save recompute --memory recompute");
    cr_expect(same_files("store", "recompute"));
}

TEST(seq2seq, micro_batches_drop_out_what_the_whole_batch_would) {
    write_pairs();
    struct values whole = run_for("--steps 1 --dropout 0.5", "loss");
    struct values parts = run_for("--steps 1 --dropout 0.5 --accumulate 3", "loss");
    cr_expect_float_eq(parts.at[0], whole.at[0], 1e-5);
}

TEST(seq2seq, it_keeps_to_every_budget) {
    output_of("printf 'a\\t%0200d\\nb\\tc\\nc\\ta\\nb\\tb\\n' 1 >pairs");
    expect_budgets_to_hold("seq2seq --data pairs --hidden 19 --batch 2 --steps 2 --threads 1",
                           heavy(4, 2));
}

TEST(seq2seq, chosen_columns_give_the_clean_files_run_and_are_resumed) {
    write_pairs();
    output_of("awk -F '\\t' '{ print NR FS $1 FS NR + 9 FS $2 }' pairs >export");
    EXPECT_EXIT(1, SEQ2SEQ "--data export", "export: has 4 columns", "--columns, as in 2,4");
    EXPECT_EXIT(2, SEQ2SEQ "--data export --columns 2", "--columns wants two");
    struct values first = run_for("--data export --columns 2,4 --steps 2 --save run", "loss");
    struct values rest = run_for("--data export --resume run --steps 4", "loss");
    EXPECT_SAME_BITS(join_values(first, rest), run_for("--steps 4", "loss"));
}

TEST(seq2seq, bad_pairs_and_options_are_named) {
    write_pairs();
    EXPECT_EXIT(1, SEQ2SEQ "--pairs 1", "pairs: gives 1 pair,", "none to train on");
    EXPECT_EXIT(1, SEQ2SEQ "--data text", "text: line 1 has no tab");
    EXPECT_EXIT(1, "printf 'Title\\t\\na\\tb\\n' >titled; " SEQ2SEQ "--data titled",
                "titled: line 1", "looks like a title");
    EXPECT_EXIT(1, "printf 'Source\\tTarget\\na\\tb\\n' >headed; " SEQ2SEQ "--data headed",
                "looks like a header", "--skip-lines 1", "--no-header");
    output_of(SEQ2SEQ "--data headed --no-header --steps 1");
    EXPECT_EXIT(1, SEQ2SEQ "--data headed --skip-lines 1", "headed: gives 1 pair,");
    EXPECT_EXIT(2, SEQ2SEQ "--cell rnn", "--cell", "lstm or gru");
    EXPECT_EXIT(2, SEQ2SEQ "--save pairs", "would overwrite");
    EXPECT_EXIT(2, TRANSLATE, "at least one TEXT");
    EXPECT_EXIT(2, TRANSLATE "--beams 2 --temperature 1 Hi", "--beams", "--temperature");
    EXPECT_EXIT(1, TRANSLATE "Hi '\xFF'", "text 2 is not UTF-8");
    EXPECT_EXIT(1, TRANSLATE "$(printf %05000d 1)", "5000 characters", "4096");
}

/* The tensors of "model" again, with only these symbols as metadata, or with none. */
static void save_again(neap_ctx *ctx, const char *source_symbols) {
    struct named_tensors all = read_tensors(ctx, "model");
    neap_metadata symbols = {"source_symbols", source_symbols};
    neap_save_tensors(ctx, path_of("model"), all.at, all.count,
                      .metadata = source_symbols ? &symbols : NULL,
                      .metadata_count = source_symbols != NULL);
    REQUIRE_OK(ctx);
}

TEST(seq2seq, a_file_that_does_not_fit_is_named) {
    write_pairs();
    output_of(SEQ2SEQ "--steps 0 --save model && " TINY "--steps 0 --save lm");
    EXPECT_EXIT(1, SEQ2SEQ "--init model --cell gru", "model: holds an LSTM", "--cell");
    EXPECT_EXIT(1, SEQ2SEQ "--init model --hidden 3", "has hidden 19", "--hidden is 3");
    EXPECT_EXIT(1,
                "printf 'Go\\tVa\\n\\nHi\\tSalve\\n' >other; " SEQ2SEQ "--init model --data other",
                "other: line 3 has U+0076 in its target");
    EXPECT_EXIT(1, TRANSLATE "--model lm Hi", "lm: lacks encoder.weight_hh_l0");
    save_again(ctx, " ab");
    EXPECT_EXIT(1, TRANSLATE "Hi", "model: is damaged", "10 source_symbols");
    save_again(ctx, " -.GHNWiow");
    EXPECT_EXIT(1, TRANSLATE "Hi", "model: is damaged", "longest_source");
    save_again(ctx, NULL);
    EXPECT_EXIT(1, TRANSLATE "Hi", "model: does not record its symbols", "--steps 0");
    EXPECT_EXIT(1, SEQ2SEQ "--init model --pairs 2", "model: has 10 source symbols", "have 6");
    output_of(SEQ2SEQ "--init model --steps 0 --overwrite --save model && " TRANSLATE "Hi");
}

TEST(seq2seq, a_captured_run_saves_the_same_file_with_either_cell) {
    write_pairs();
    const char *model = "seq2seq --data pairs --hidden 19 --batch 3 --steps 5 --threads 1";
    expect_capture_to_change_nothing(model, 3);
    expect_capture_to_change_nothing(text("%s --cell gru --depth 2 --dropout 0.2", model), 3);
}

TEST(seq2seq, a_run_resumes_across_epochs_with_the_same_bits_and_only_on_its_own_pairs) {
    write_pairs();
    expect_resuming_to_change_nothing((struct resumption){
        "neap train seq2seq --data pairs",
        "--hidden 7 --cell gru --batch 3 --dropout 0.2 --threads 1", "--capture", .half = 5});
    output_of(SEQ2SEQ "--epochs 2 --save two && " SEQ2SEQ "--epochs 1 --save one");
    output_of("sed 's/$/\\r/' pairs >crlf; " SEQ2SEQ
              "--data crlf --resume one --epochs 2 --save one");
    cr_expect(same_files("one", "two"));
    EXPECT_EXIT(1, "tr G X <pairs >other; " SEQ2SEQ "--data other --resume one", "other data");
}
