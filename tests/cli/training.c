/* neap train lm: what it learns from, what it reports and saves, and how it fails. */
#include "tests/cli/capture.h"

#include <regex.h>
#include <unistd.h>

FOLDER_SUITE(training);

static bool matches(const char *text, const char *pattern) {
    regex_t regex;
    cr_assert(regcomp(&regex, pattern, REG_EXTENDED | REG_NOSUB) == 0);
    bool found = regexec(&regex, text, 0, NULL, 0) == 0;
    regfree(&regex);
    return found;
}

static struct values losses_of(const char *options) {
    return field(output_of(text(TINY "--json %s", options)), "loss");
}

TEST(training, json_has_a_line_for_each_step_and_a_summary) {
    const char *json = output_of(TINY "--json");
    cr_expect(matches(json,
                      "^(\\{\"step\": [123], \"loss\": [0-9]\\.[0-9]{8}, \"ms\": [0-9]+\\.[0-9]+"
                      "\\}\n){3}\\{\"done\": true(, \"[a-z_]+\": [0-9]+(\\.[0-9]+)?)+\\}\n$"),
              "%s", json);
    cr_expect_float_eq(field(json, "loss").at[0], log(256), 0.1);
    struct moments ms = moments_of(field(json, "ms"));
    cr_expect_float_eq(field(json, "step_ms").at[0], 3 * ms.mean - ms.low - ms.high, 2e-3);
    /* Embeddings, two blocks of 12 w^2 + 13 w, the norm and the head. */
    double parameters = (256 + 8) * 16 + 2 * (12 * 16 * 16 + 13 * 16) + 2 * 16 + 17 * 256;
    EXPECT_SAME_BITS(field(json, "parameters"), LIST(parameters));
    double working = field(json, "working_bytes").at[0];
    cr_expect(working > 0 && field(json, "peak_bytes").at[0] >= working + 16 * parameters);
    cr_expect_eq(field(json, "val_loss").count + field(json, "val_accuracy").count, 2);
    cr_expect_null(strstr(output_of(TINY "--json --val-fraction 0"), "val_"));
}

TEST(training, a_repeated_sentence_is_learnt) {
    const char *json = output_of(TINY "--json --steps 200 --batch 8 --lr 0.01");
    cr_expect_lt(field(json, "val_loss").at[0], 0.5);
    cr_expect_gt(field(json, "val_accuracy").at[0], 0.85);
}

TEST(training, each_option_changes_the_run_and_nothing_else_does) {
    static const char *const options[] = {
        "--seed 1",
        "--lr 0.1",
        "--warmup 5",
        "--dropout 0.5",
        "--clip 1e-9",
        "--weight-decay 10",
        "--optimizer adam",
        "--optimizer sgd",
        "--no-shuffle",
        "--schedule cosine",
        "--optimizer rmsprop",
        "--heads 4",
        "--val-fraction 0.5",
        "--optimizer sgd --momentum 0.9",
    };
    struct values runs[LENGTH(options) + 1] = {losses_of("--warmup 0 --lr 0.05")};
    EXPECT_SAME_BITS(losses_of("--warmup 0 --lr 0.05"), runs[0]);
    for (int i = 0; i < LENGTH(options); i++) {
        runs[i + 1] = losses_of(text("--warmup 0 --lr 0.05 %s", options[i]));
        for (int earlier = 0; earlier <= i; earlier++)
            cr_expect_not(same_bits(runs[i + 1], runs[earlier]), "%s", options[i]);
    }
}

/* At a rate of 0 the model stays the same, so a loss tells which windows a step saw. */
TEST(training, unshuffled_windows_follow_the_file_and_wrap_round) {
    write_bytes("three", LITERAL("abcdefghIJKLMNOP01234567!?"));
    write_bytes("second", LITERAL("IJKLMNOP0"));
    const char *fixed = "--lr 0 --no-shuffle --val-fraction 0";
    const double *one = losses_of(text("%s --data three --batch 1", fixed)).at;
    cr_expect(losses_of(text("%s --data second --batch 1", fixed)).at[0] == one[1]);
    expect_close(HERE, losses_of(text("%s --data three --batch 2", fixed)),
                 LIST((one[0] + one[1]) / 2, (one[2] + one[0]) / 2, (one[1] + one[2]) / 2), 1e-6,
                 0);
    cr_expect_eq(losses_of("--data second --batch 1 --val-fraction 0").count, 3);
}

TEST(training, validation_scores_the_end_of_the_file_without_dropout) {
    write_bytes("both", LITERAL("..........................abcdefghIJKLMNOP01234567!?"));
    write_bytes("end", LITERAL("abcdefghIJKLMNOP01234567!?"));
    const char *json =
        output_of(TINY "--json --data both --val-fraction 0.5 --steps 0 --batch 2 --dropout 0.5");
    expect_close(HERE, field(json, "val_loss"),
                 losses_of("--data end --val-fraction 0 --no-shuffle --steps 1 --batch 3"), 1e-6,
                 0);
    cr_expect_eq(count_lines(json), 1);
}

TEST(training, epochs_count_the_windows_that_do_not_overlap) {
    const char *json =
        output_of("neap train lm --data text --json --epochs 2 --batch 100" TINY_SIZES);
    cr_expect_eq(field(json, "step").count, 5); /* twice 224 windows */
}

TEST(training, a_pipe_trains_like_a_file) {
    const char *line = TINY "--json --val-fraction 0 --data";
    struct values from_file = field(output_of(text("seq 500000 >long; %s long", line)), "loss");
    EXPECT_SAME_BITS(field(output_of(text("seq 500000 | %s /dev/stdin", line)), "loss"), from_file);
    EXPECT_SAME_BITS(field(output_of("cat text | " TINY "--json --data -"), "loss"), losses_of(""));
}

TEST(training, working_memory_is_flat_in_depth_and_evaluation_adds_nothing) {
    const char *line = TINY "--json --steps 1 --width 64 --context 32 --batch 8";
    struct values shallow = field(output_of(text("%s --val-fraction 0", line)), "working_bytes");
    double deep = field(output_of(text("%s --depth 24", line)), "working_bytes").at[0];
    double stored =
        field(output_of(text("%s --depth 24 --memory store", line)), "working_bytes").at[0];
    EXPECT_SAME_BITS(field(output_of(text("%s --val-fraction 0.5", line)), "working_bytes"),
                     shallow);
    cr_expect_lt(deep, 1.01 * shallow.at[0]);
    cr_expect_gt(stored, 5 * deep);
}

TEST(training, the_three_policies_save_the_same_file) {
    output_of("for policy in store recompute reverse; do " TINY
              "--dropout 0.2 --chunk-rows 16 --memory $policy --save $policy || exit; done");
    output_of(TINY "--steps 0 --save untrained");
    cr_expect(same_files("store", "recompute") && same_files("store", "reverse"));
    cr_expect_not(same_files("store", "untrained"));
}

TEST(training, any_number_of_threads_saves_the_same_file) {
    output_of("for threads in 1 3 32; do " TINY
              "--width 64 --batch 64 --steps 2 --threads $threads --save $threads || exit; done");
    cr_expect(same_files("1", "3") && same_files("1", "32"));
}

TEST(training, init_takes_its_sizes_and_weights_from_the_file) {
    const char *first = output_of(TINY "--json --save first");
    const char *again = output_of(TRAIN "--json --init first --steps 0 --seed 9 --save again");
    EXPECT_SAME_BITS(field(again, "val_loss"), field(first, "val_loss"));
    output_of(TRAIN "--init again --steps 0 --seed 9 --save third");
    cr_expect(same_files("again", "third"));
    cr_expect_lt(read_bytes(path_of("again")).length, read_bytes(path_of("first")).length / 2,
                 "without steps there is no optimizer to save");
    EXPECT_EXIT(1, TRAIN "--init first --width 32", "first", "width 16", "--width is 32");
    EXPECT_EXIT(1, TRAIN "--init first --depth 3", "depth 2", "--depth is 3");
    EXPECT_EXIT(1, TRAIN "--init first --context 4", "context 8", "--context is 4");
    EXPECT_EXIT(1, TRAIN "--init first --heads 4", "heads 2", "--heads is 4");
}

TEST(training, an_init_file_that_is_no_lm_is_named) {
    write_safetensors("other", "{}", LITERAL(""));
    EXPECT_EXIT(1, TRAIN "--init other", "other", "tokens.weight");
    EXPECT_EXIT(1, TRAIN "--init text", "text", "not a safetensors file");
    EXPECT_EXIT(1, TRAIN "--init absent", "absent", "No such file");
}

TEST(training, a_save_path_that_cannot_be_used_fails_before_training) {
    EXPECT_EXIT(1, TINY "--save absent/model", "--save absent/model");
    EXPECT_EXIT(1, TINY "--save .", "--save");
    EXPECT_EXIT(2, TINY "--save ./text", "--save", "--data");
}

TEST(training, a_run_that_diverges_says_so_and_keeps_the_old_file) {
    const char *path = write_bytes("model", LITERAL("old"));
    struct outcome outcome = run(TINY "--json --lr 1e30 --overwrite --save model --steps 20");
    cr_expect_eq(outcome.status, 1);
    EXPECT_HAS(outcome.err, "diverged at step");
    cr_expect_not(matches(outcome.out, "done|nan|inf"), "%s", outcome.out);
    cr_expect(same_bytes(read_bytes(path), LITERAL("old")));
    EXPECT_HAS(run(TINY "--lr 1e30 --update-in-backward").err, "--lr or a longer --warmup\n");
}

TEST(training, a_model_too_large_for_the_device_is_refused_at_once) {
    EXPECT_EXIT(1, TINY "--width 1048576 --depth 10000", "469 PiB", "--width");
    EXPECT_EXIT(1, TINY "--batch 1000000000 --context 128", "TiB", "--batch");
}

TEST(training, a_text_that_is_too_short_is_told_the_length_that_would_do) {
    EXPECT_EXIT(1, TINY "--context 2000 --val-fraction 0", "2000 bytes", "needs 2001 bytes",
                "--context");
    EXPECT_EXIT(1, "head -c 80 text >short; " TINY "--data short", "short", "needs 81 bytes",
                "--val-fraction 0");
    output_of("head -c 81 text >short; " TINY "--data short");
}

TEST(training, data_that_cannot_be_read_is_named) {
    EXPECT_EXIT(1, TINY "--data absent", "absent", "No such file");
    EXPECT_EXIT(1, ": >nothing; " TINY "--data nothing", "nothing: is empty");
    EXPECT_EXIT(1, "mkdir books; " TINY "--data books", "books: is a directory");
    EXPECT_EXIT(1, TINY "--data /dev/null", "device");
    cr_assert(truncate(write_bytes("huge", LITERAL("")), NEAP_GIB(4) + 1) == 0);
    EXPECT_EXIT(1, TINY "--data huge", "huge", "limit of 4294967296 bytes");
}

TEST(training, a_text_with_a_mark_or_in_gzip_trains_as_the_clean_one) {
    struct values clean = field(output_of(TINY "--json"), "loss");
    static const char *const forms[] = {"iconv -t UTF-16 text",
                                        "printf '\\357\\273\\277' | cat - text", "gzip <text",
                                        "iconv -t UTF-16 text | gzip"};
    for (int i = 0; i < LENGTH(forms); i++) {
        const char *json = output_of(text("%s >form; " TINY "--json --data form", forms[i]));
        expect_same_bits(forms[i], field(json, "loss"), clean);
    }
    EXPECT_SAME_BITS(field(output_of("gzip <text | " TINY "--json --data -"), "loss"), clean);
    EXPECT_EXIT(1, "printf '\\3757zXZ\\0' | cat - text >form; " TINY "--data form", "form: is",
                "xz");
    EXPECT_EXIT(1, "iconv -t UTF-16LE text >form; " TINY "--data form", "form: is", "UTF-16");
}

TEST(training, tasks_that_srun_started_without_pmi_are_refused) {
    EXPECT_EXIT(1, "export SLURM_PROCID=0 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=2; " TINY,
                "srun started 2 tasks without PMI", "--mpi=pmix");
    output_of("export SLURM_PROCID=0 SLURM_NTASKS=2; " TINY); /* a batch script, which is alone */
}

TEST(training, a_captured_run_saves_the_same_file_within_its_least_budget) {
    const char *lm = "lm --data text --batch 5 --steps 4 --threads 2 --dropout 0.2 --schedule "
                     "cosine --warmup 1" TINY_SIZES;
    expect_capture_to_change_nothing(lm, 3);
    expect_capture_to_change_nothing(text("%s --accumulate 2 --clip 1", lm), 6);
    expect_capture_to_change_nothing(text("%s --update-in-backward --lora 2", lm), 3);
}

TEST(training, a_larger_vocabulary_takes_token_ids_and_is_read_from_the_weights) {
    output_of(
        "{ printf '\\223NUMPY\\1\\0\\166\\0%-117s\\n' \"{'descr': '<i4', 'fortran_order': False, "
        "'shape': (200,)}\"; for i in $(seq 200); do printf '\\53\\1\\0\\0'; done; } > ids");
    const char *json = output_of(TINY "--data ids --vocabulary 300 --save model --json");
    expect_close(HERE, (struct values){field(json, "loss").at, 1}, LIST(log(300)), 0, 0.3);
    output_of("neap train lm --data ids --init model --steps 1");
    output_of("neap train lm --data ids --resume model --steps 4");
    EXPECT_EXIT(1, TINY "--data ids --vocabulary 299", "token id 299", "has 299 tokens");
    EXPECT_EXIT(1, TINY "--vocabulary 300", "wants token ids");
    EXPECT_EXIT(1, "neap sample --model model", "vocabulary of 300");
}
