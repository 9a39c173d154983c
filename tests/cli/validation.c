/* --eval-every, --patience and --keep-best. */
#include "tests/support/run.h"

#include <signal.h>

FOLDER_SUITE(validation);

#define LM "neap train lm --data text --json "
#define OPTIONS TINY_SIZES "--batch 4 --threads 1 --dropout 0.1 "
/* Learning the sentence makes its end, which is in capitals, less and less likely. */
#define MAKE_SKEWED "{ cat text; head -c 40 text; head -c 185 text | tr a-z A-Z; } >skewed"
#define OVERFITS " --data skewed --lr 0.01 --steps 400 --eval-every 5 --patience 3 "

static void expect_same_tensors(neap_ctx *ctx, const char *name, const char *other_name) {
    struct named_tensors all = read_tensors(ctx, name), others = read_tensors(ctx, other_name);
    cr_assert(all.count > 0 && all.count == others.count);
    for (int i = 0; i < all.count; i++)
        expect_same_bits(all.at[i].name, values_of(all.at[i].tensor),
                         values_of(others.at[i].tensor));
}

TEST(validation, it_changes_no_bit_of_the_training_and_keeps_to_the_least_budget) {
    static const char *const ways[] = {"", "--capture", "--offload . --update-in-backward"};
    const char *plain = output_of(LM OPTIONS "--steps 7 --save plain");
    for (int i = 0; i < LENGTH(ways); i++) {
        const char *options = text(OPTIONS "--steps 7 --eval-every 2 --keep-best best %s", ways[i]);
        double least = field(output_of(text("neap plan lm --data text --json %s", options)),
                             "min_budget_bytes")
                           .at[0];
        const char *json =
            output_of(text(LM "%s --budget %.0f --overwrite --save watched", options, least));
        EXPECT_SAME_BITS(field(json, "step"), LIST(1, 2, 2, 3, 4, 4, 5, 6, 6, 7));
        EXPECT_SAME_BITS(field(json, "loss"), field(plain, "loss"));
        cr_expect_leq(field(json, "peak_bytes").at[0], least);
        cr_expect_eq(field(json, "val_loss").at[3], field(plain, "val_loss").at[0]);
        expect_same_tensors(ctx, "watched", "plain");
        expect_same_tensors(ctx, "best", "plain");
    }
}

TEST(validation, patience_ends_a_run_that_overfits_and_the_best_state_is_kept) {
    const char *json = output_of(MAKE_SKEWED "; " LM OPTIONS OVERFITS "--keep-best best");
    struct values losses = field(json, "val_loss");
    int64_t best = 0;
    for (int64_t i = 1; i < losses.count; i++)
        best = losses.at[i] < losses.at[best] ? i : best;
    EXPECT_SAME_BITS(field(json, "best_step"), LIST(5.0 * (double)(best + 1)));
    EXPECT_SAME_BITS(field(json, "steps"), LIST(5.0 * (double)(best + 4)));
    cr_expect_lt(field(json, "steps").at[0], 400);
    EXPECT_SAME_BITS(field(output_of(LM OPTIONS "--data skewed --init best --steps 0"), "val_loss"),
                     LIST(losses.at[best]));
}

TEST(validation, a_run_in_parts_ends_where_an_unbroken_one_does_with_the_same_best) {
    const char *whole = output_of(MAKE_SKEWED "; " LM OPTIONS OVERFITS
                                              "--keep-best best --save whole && mv best kept");
    int steps = (int)field(whole, "steps").at[0];
    output_of(text(LM OPTIONS OVERFITS "--keep-best best --save parts --steps %d", steps - 7));
    output_of(LM "--data skewed --resume parts --steps 400");
    cr_expect(same_files("parts", "whole"));
    expect_same_tensors(ctx, "best", "kept");
}

TEST(validation, a_killed_run_makes_up_the_evaluation_that_its_checkpoint_lacks) {
    struct process process = launch("train lm --data text --json" OPTIONS
                                    "--steps 99999 --eval-every 2 --save-every 2 --save run");
    next_line(process);
    next_line(process);
    kill(process.id, SIGKILL);
    cr_assert_eq(fatal_signal(process), SIGKILL);
    long long step = neap_checkpoint_step(neap_file_open(ctx, path_of("run")));
    const char *rest = output_of(text(LM "--resume run --steps %lld", step + 1));
    EXPECT_SAME_BITS(field(rest, "step"), LIST((double)step, (double)step + 1));
    output_of(text(LM OPTIONS "--eval-every 2 --save whole --steps %lld", step + 1));
    cr_expect(same_files("run", "whole"));
}

#define WATCHED TINY "--eval-every 1 "

TEST(validation, the_best_state_replaces_no_other_work) {
    output_of(WATCHED "--keep-best best --save run && cp best kept");
    EXPECT_EXIT(1, WATCHED "--keep-best best", "--keep-best best", "--overwrite");
    EXPECT_EXIT(2, WATCHED "--keep-best text --overwrite", "which is the --data");
    EXPECT_EXIT(2, WATCHED "--keep-best ./new --save new", "--keep-best and --save");
    EXPECT_EXIT(2, WATCHED "--keep-best best --init best --overwrite", "--keep-best and --init");
    EXPECT_EXIT(1, WATCHED "--keep-best no/folder", "--keep-best", "no/folder");
    cr_expect(same_files("best", "kept"));
    EXPECT_EXIT(1, "cp text best; " LM "--resume run --steps 5 --overwrite", "already exists");
    cr_expect(same_files("best", "text"));
    EXPECT_HAS(run("rm best; " LM "--resume run --steps 5").err, "does not hold the best state");
}

TEST(validation, options_that_would_do_nothing_are_refused) {
    EXPECT_EXIT(2, TINY "--patience 2", "--patience needs --eval-every");
    EXPECT_EXIT(2, TINY "--keep-best best", "--keep-best needs --eval-every");
    EXPECT_EXIT(2, WATCHED "--val-fraction 0", "nothing to score");
}

static void expect_val_data_to_be_scored(const char *train, const char *data) {
    output_of(text("%s --val-fraction 0 --save plain", train));
    const char *json =
        output_of(text("%s --val-data %s --eval-every 2 --save net --json", train, data));
    EXPECT_SAME_BITS(field(json, "loss"),
                     field(output_of(text("%s --val-fraction 0 --json", train)), "loss"));
    struct values losses = field(json, "val_loss");
    const char *scored = output_of(text("neap evaluate --model plain --data %s --json", data));
    expect_close(HERE, field(scored, "val_loss"), LIST(losses.at[losses.count - 1]), 1e-5, 0);
    EXPECT_EXIT(2, text("%s --val-data %s --val-fraction 0.5", train, data), "give one");
    EXPECT_EXIT(2, text("%s --val-data %s --save %s --overwrite", train, data, data),
                "would overwrite");
}

TEST(validation, val_data_is_what_evaluate_scores_and_a_resumed_run_remembers_it) {
    write_bytes("other", LITERAL("Quite another text, of several windows."));
    expect_val_data_to_be_scored(TINY, "other");
    struct values whole = field(output_of(TINY "--steps 4 --val-data other --json"), "val_loss");
    struct values resumed =
        field(output_of("neap train lm --data text --resume net --steps 4 --json"), "val_loss");
    cr_expect_eq(resumed.at[resumed.count - 1], whole.at[0]);
    write_bytes("other", LITERAL("Short."));
    EXPECT_EXIT(1, "neap train lm --data text --resume net --steps 5", "other data",
                "--val-data other");
    EXPECT_SAME_BITS(field(output_of("neap evaluate --model net --data other --json"), "count"),
                     LIST(5));
}

TEST(validation, pairs_that_only_validate_may_be_longer_and_have_new_characters) {
    write_bytes("pairs", LITERAL("Go.\tVa !\nHi.\tSalut.\nNo.\tNon.\n"));
    write_bytes("other", LITERAL("Go on, Zoe.\tContinue, Zoé.\n"));
    expect_val_data_to_be_scored("neap train seq2seq --data pairs --hidden 8 --steps 3 --threads 1",
                                 "other");
}
