/* --budget, neap plan and --trace. */
#include "tests/cli/budgets.h"
#include "tests/cli/offloading.h"

#include <stdlib.h>

FOLDER_SUITE(planning);

#define SIZES " --depth 3 --width 16 --heads 2 --context 12 --batch 8 --chunk-rows 48 --threads 2 "
#define LM "lm --data text --steps 2 --dropout 0.1" SIZES

static double planned(const char *options, const char *name) {
    return field(output_of(text("neap plan lm --json" SIZES "%s", options)), name).at[0];
}

TEST(planning, lm_keeps_to_every_budget) {
    expect_budgets_to_hold(LM, heavy(10, 3));
}

TEST(planning, plans_stay_exact_with_the_options_that_save_memory) {
    expect_budgets_to_hold(LM "--update-in-backward --optimizer-state int8", 2);
    expect_budgets_to_hold(LM "--accumulate 3 --optimizer adafactor", 2);
    expect_budgets_to_hold(LM "--capture --lora 2", 2);
}

TEST(planning, working_memory_counts_the_loading_of_weights) {
    output_of(TINY "--width 64 --steps 0 --save model");
#define LOADED " lm --json --data text --init model --steps 0 --val-fraction 0 --threads 1"
    EXPECT_SAME_BITS(field(output_of("neap plan" LOADED), "working_bytes"),
                     field(output_of("neap train" LOADED), "working_bytes"));
}

TEST(planning, any_number_of_epochs_is_planned_like_a_step) {
    cr_expect_eq(planned("--epochs 1000000000", "flops"), planned("--steps 1", "flops"));
}

TEST(planning, evaluation_follows_the_micro_batches_and_adds_nothing_to_the_peak) {
#define WIDE "neap train " LM "--json --steps 1 --batch 64 --val-fraction 0.5 "
    const char *json = output_of(WIDE "--accumulate 64");
    EXPECT_SAME_BITS(field(json, "peak_bytes"),
                     field(output_of(WIDE "--accumulate 64 --val-fraction 0"), "peak_bytes"));
    expect_close(HERE, field(json, "val_loss"), field(output_of(WIDE), "val_loss"), 1e-4, 0);
}

TEST(planning, the_default_lm_works_in_20_mib_at_its_least_budget) {
    for (int depth = 12; depth <= heavy(96, 12); depth *= 8) {
        const char *least = output_of(
            text("neap plan lm --json --depth %d --threads 2 --budget 4k --val-fraction 0", depth));
        cr_expect_leq(field(least, "working_bytes").at[0], NEAP_MIB(20), "%s", least);
    }
}

TEST(planning, lms_working_memory_grows_no_faster_than_its_context) {
    const char *line = "neap plan lm --json --depth 2 --batch 1 --threads 2 --context";
    double least = field(output_of(text("%s 1024", line)), "working_bytes").at[0];
    double most = field(output_of(text("%s 16384", line)), "working_bytes").at[0];
    cr_expect(most > least && most <= 16 * least, "%.0f and %.0f bytes", least, most);
}

TEST(planning, the_refusal_measures_what_each_option_would_save) {
    struct outcome refusal = run("neap train " LM "--budget 10KiB");
    double least = planned("--dropout 0.1", "min_budget_bytes");
    double saving = least - planned("--dropout 0.1 --optimizer-state int8", "min_budget_bytes");
    cr_expect_eq(refusal.status, 1);
    EXPECT_HAS(refusal.err,
               text("--budget is 10.0 KiB, and the least budget for this run is %.0f", least));
    EXPECT_HAS(strstr(refusal.err, "--optimizer-state int8"),
               text(" %.1f KiB, for", saving / 1024));
    static const char *const others[] = {"--update-in-backward", "--optimizer adafactor",
                                         "--accumulate 2", "--batch 4"};
    for (int i = 0; i < LENGTH(others); i++)
        EXPECT_HAS(refusal.err, others[i]);
    EXPECT_EXIT(1, text("neap train " LM "--memory store --budget %.0f", least),
                text("with --memory auto the least budget is %.0f", least));
}

TEST(planning, the_largest_batch_fits_and_the_next_does_not) {
    double batch = planned("--budget 1MB", "largest_batch");
    cr_expect_leq(planned(text("--batch %.0f --budget 4k", batch), "min_budget_bytes"), 1e6);
    cr_expect_gt(planned(text("--batch %.0f --budget 4k", batch + 1), "min_budget_bytes"), 1e6);
}

TEST(planning, a_plan_names_its_blocks_and_says_where_it_is_a_bound) {
    const char *plan = output_of("neap plan lm --depth 8 --width 8192 --heads 32 --context 2048 "
                                 "--device cuda:99 --budget 120GiB");
    EXPECT_HAS(plan, "optimizer state   48.2 GiB");
    EXPECT_HAS(plan, "reverse    blocks/0-7/attn");
    EXPECT_HAS(plan, "-7/mlp");
    EXPECT_HAS(plan, "upper bounds");
}

TEST(planning, sizes_have_their_usual_spellings) {
    static const char *const spellings[][2] = {
        {"5000", "4.9 KiB"},     {"5kB", "4.9 KiB"},     {"5k", "5.0 KiB"},
        {"'5 KiB'", "5.0 KiB"},  {"0.02MB", "19.5 KiB"}, {".02m", "20.5 KiB"},
        {"2e-5GiB", "21.0 KiB"},
    };
    for (int i = 0; i < LENGTH(spellings); i++)
        EXPECT_HAS(run(text(TINY "--budget %s", spellings[i][0])).err,
                   text("--budget is %s,", spellings[i][1]));
}

TEST(planning, a_senseless_budget_is_named) {
    static const char *const budgets[] = {"0",      "64",     "-1g",    "lots", "nan",
                                          "inf",    "0x4000", "5000.5", "1e30", "2PiB",
                                          "64MiBs", "1,5GB",  "50%"};
    for (int i = 0; i < LENGTH(budgets); i++)
        EXPECT_EXIT(2, text(TINY "--budget=%s", budgets[i]), "--budget", text("'%s'", budgets[i]));
}

TEST(planning, a_trace_shows_the_phases_and_reaches_the_peak) {
    const char *json = output_of(TINY "--json --steps 5 --val-fraction 0 --trace trace");
    const char *trace = read_bytes(path_of("trace")).at;
    static const char *const fragments[] = {"\"cat\":\"forward\"", "\"cat\":\"replay\"",
                                            "\"cat\":\"backward\"", "\"cat\":\"update\"",
                                            "\"layer\":\"blocks/1/mlp/up\""};
    for (int i = 0; i < LENGTH(fragments); i++)
        cr_expect(strstr(trace, fragments[i]), "no %s", fragments[i]);
    cr_expect(strstr(trace, text("\"bytes\":%.0f}", field(json, "peak_bytes").at[0])));
    EXPECT_EXIT(1, TINY "--trace missing/trace", "--trace", "missing/trace");
    EXPECT_EXIT(2, TINY "--trace text", "--trace would overwrite");
    EXPECT_EXIT(2, TINY "--trace same --save same", "--trace and --save");
}

static void expect_least_budget_to_hold(const char *options) {
    const char *plan = output_of(text("neap plan lm --data text --json --threads 1 %s", options));
    double least =
        field(plan, strstr(options, "--memory") ? "peak_bytes" : "min_budget_bytes").at[0];
    struct outcome outcome =
        run(text("neap train lm --data text --json --threads 1 %s --budget %.0f", options, least));
    bool has_diverged = strstr(outcome.err, "diverged") || strstr(outcome.err, "would swamp");
    cr_expect(outcome.status == 0 ? field(outcome.out, "peak_bytes").at[0] <= least : has_diverged,
              "%s: %s", outcome.line, outcome.err);
}

TEST(planning, a_step_that_overflows_while_updating_in_backward_keeps_to_the_least_budget) {
    expect_least_budget_to_hold("--depth 5 --width 48 --context 16 --batch 1 --warmup 0 --lr 0.1 "
                                "--steps 7 --optimizer rmsprop --update-in-backward");
}

/* NEAP_TEST_SWEEP asks for more runs. */
TEST(planning, no_mix_of_options_passes_its_budget_at_rates_that_overflow) {
    const char *asked = getenv("NEAP_TEST_SWEEP");
    uint64_t random = 16;
    for (long i = asked ? strtol(asked, NULL, 10) : heavy(24, 3); i > 0; i--) {
        const char *choices[] = {
            PICK("--depth 2 --width 16", "--depth 5 --width 48", "--depth 3 --width 32"),
            PICK("--batch 2", "--batch 3 --chunk-rows 16", "--batch 5 --dropout 0.1"),
            PICK("--lr 0.1", "--lr 1", "--lr 30"),
            PICK("--optimizer rmsprop", "--optimizer sgd --momentum 0.9", "--optimizer adafactor",
                 "--optimizer-state int8", ""),
            PICK("--update-in-backward", "--update-in-backward", "--accumulate 2", "--clip 1"),
            PICK("", "", "--lora 2", "--freeze blocks.0"),
            PICK("", "--capture"),
            PICK("", "--offload ."),
            PICK("", "--memory reverse", "--memory recompute", "--precision bf16")};
        const char *options = "--context 16 --warmup 0 --steps 7";
        for (int j = 0; j < LENGTH(choices); j++)
            options = text("%s %s", options, choices[j]);
        expect_least_budget_to_hold(options);
    }
}

TEST(planning, no_mix_of_options_changes_a_bit_by_offloading_and_resuming) {
    const char *asked = getenv("NEAP_TEST_SWEEP");
    uint64_t random = 19;
    for (long i = asked ? strtol(asked, NULL, 10) : heavy(16, 2); i > 0; i--)
        expect_offloading_to_change_nothing("neap", &random);
}

TEST(planning, shows_what_lies_outside_the_arena) {
    const char *options =
        text("--offload . --budget %.0f", planned("--offload .", "min_budget_bytes"));
    double state = 3 * sizeof(float) * planned("", "parameters");
    cr_expect_geq(planned(options, "disk_bytes"), state);
    cr_expect_geq(planned(options, "written_bytes"), 0.9 * state);
    cr_expect_geq(planned(options, "read_bytes"), planned(options, "written_bytes"));
    EXPECT_HAS(output_of(text("neap plan lm" SIZES "%s", options)), "on disk");
    EXPECT_HAS(output_of("neap plan lm --device cuda:99 --budget 100MiB"), "on the host");
    EXPECT_EXIT(1, "neap train " LM "--offload absent", "--offload absent");
    EXPECT_EXIT(1, text("ulimit -f 16; neap train " LM "%s", options), "offloading takes");
}
