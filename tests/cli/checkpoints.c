/* --resume and --save-every. The other models' files have their own cases. */
#include "tests/cli/resume.h"

FOLDER_SUITE(checkpoints);

#define LM "neap train lm --data text "
#define SIZES TINY_SIZES "--batch 4 --threads 1 "

TEST(checkpoints, ten_steps_equal_five_a_save_a_new_process_and_five_more) {
    static const char *const runs[][2] = {
        {"--dropout 0.2 --seed 18446744073709551615 --lr 0.012345678901234568", "--memory store"},
        {"--dropout 0.1 --accumulate 2 --capture --clip 0.5 --warmup 7", "--budget 1MiB"},
        {"--optimizer-state int8 --no-shuffle --val-fraction 0.9",
         "--update-in-backward --capture"},
        {"--optimizer adafactor --freeze 'blocks.0,*.bias'",
         "--lr 1e-2 --weight-decay 0 --depth 2"},
        {"--lora 2 --lora-dropout 0.2 --unfreeze head --precision bf16", "--save-every 2"},
    };
    for (int i = 0; i < heavy(LENGTH(runs), 2); i++)
        expect_resuming_to_change_nothing(
            (struct resumption){LM, text(SIZES "%s", runs[i][0]), runs[i][1], .half = 5});
}

TEST(checkpoints, a_run_resumes_from_no_steps_and_within_its_least_budget) {
    output_of(LM SIZES "--lora 2 --steps 2 --save whole");
    output_of(LM SIZES "--lora 2 --steps 0 --save parts && " LM
                       "--resume parts --steps 1 --save parts");
    double least = field(output_of("neap plan lm --json --resume parts"), "min_budget_bytes").at[0];
    output_of(text(LM "--resume parts --steps 2 --save parts --budget %.0f", least));
    cr_expect(same_files("whole", "parts"));
    const char *advice = run(LM "--resume parts --budget 4KiB").err;
    cr_expect(strstr(advice, "--accumulate") && !strstr(advice, "--batch"), "%s", advice);
}

/* Gives the byte Z an embedding that no stream of 20 fraction bits can hold. */
static void enlarge_embedding(neap_ctx *ctx, const char *name) {
    struct named_tensors all = read_tensors(ctx, name);
    for (int i = 0; i < all.count; i++)
        if (strcmp(all.at[i].name, "tokens.weight") == 0)
            neap_assign(neap_slice(all.at[i].tensor, 0, 'Z', 'Z' + 1),
                        neap_scalar(ctx, NEAP_F32, 1e6));
    neap_save_tensors(ctx, path_of(name), all.at, all.count);
}

TEST(checkpoints, an_evaluation_that_outgrows_the_range_leaves_no_trace) {
    output_of(TINY "--steps 0 --save start && printf Z123456789 >>text");
    enlarge_embedding(ctx, "start");
    expect_resuming_to_change_nothing((struct resumption){LM, SIZES "--init start", .half = 1});
}

TEST(checkpoints, what_does_not_fit_is_refused_with_both_values) {
    output_of(TINY "--no-shuffle --save run && cp run kept");
    EXPECT_EXIT(1, LM "--resume run --batch 5", "run", "with --batch 4", "with --batch 5");
    EXPECT_EXIT(1, LM "--resume run --width 32", "with --width 16", "with --width 32");
    EXPECT_EXIT(1, LM "--resume run --optimizer sgd", "--optimizer adamw", "--optimizer sgd");
    EXPECT_EXIT(1, LM "--resume run --lora 2", "without --lora", "with --lora 2");
    EXPECT_EXIT(1, LM "--resume run --steps 2 --save run", "at step 3", "--steps", "at step 2");
    EXPECT_EXIT(1, "tr q Q <text >other; " LM "--resume run --data other", "--data other");
    EXPECT_EXIT(1, "neap train images --data . --resume run", "of lm, not of images");
    EXPECT_EXIT(1, LM "--resume absent", "--resume absent", "No such file");
    EXPECT_EXIT(2, LM "--resume run --trace run", "--trace and --resume");
    EXPECT_EXIT(2, TINY "--save-every 2", "--save-every needs --save");
    neap_save(neap_root(ctx), path_of("weights"));
    EXPECT_EXIT(1, LM "--resume weights", "only weights", "--init");
    neap_save_checkpoint(neap_root(ctx), path_of("foreign"));
    EXPECT_EXIT(1, LM "--resume foreign", "not saved by neap train");
    cr_expect(same_files("run", "kept"));
}

TEST(checkpoints, a_damaged_file_is_refused_by_every_command) {
    output_of(TINY "--save run");
    struct bytes file = read_bytes(path_of("run"));
    write_bytes("cut", (struct bytes){file.at, file.length - 1});
    ((char *)file.at)[file.length - 1] ^= 1; /* in a moment, which sampling does not read */
    write_bytes("flipped", file);
    const char *const commands[] = {LM "--resume", LM "--init", "neap sample --model"};
    for (int i = 0; i < LENGTH(commands); i++) {
        EXPECT_EXIT(1, text("%s cut", commands[i]), "cut: is cut short");
        EXPECT_EXIT(1, text("%s flipped", commands[i]), "flipped: is damaged", "checksum");
    }
}

TEST(checkpoints, changes_that_cost_the_unbroken_bits_get_a_warning) {
    output_of(TINY "--schedule cosine --warmup 0 --save run");
    struct outcome longer = run(LM "--resume run --steps 4 --accumulate 2");
    cr_expect(longer.status == 0 && count_lines(longer.err) == 2, "%s", longer.err);
    EXPECT_HAS(longer.err, "with --accumulate 1; with --accumulate 2");
    EXPECT_HAS(longer.err, "ends at step 3, and the rate now jumps to one that ends at step 4");
    EXPECT_HAS(longer.out, "resumed after step 3\nstep 4/4");
}

TEST(checkpoints, a_finished_run_is_only_evaluated_and_saved_again) {
    const char *first = output_of(TINY "--json --save run");
    struct outcome again = run(LM "--json --resume run --save again");
    cr_expect(again.status == 0 && count_lines(again.out) == 1, "%s", again.out);
    EXPECT_HAS(again.err, "has taken all its 3 steps");
    EXPECT_SAME_BITS(field(again.out, "val_loss"), field(first, "val_loss"));
    cr_expect(same_files("run", "again"));
}

/* fixtures/README.md says how it was made, and where these losses come from. */
TEST(checkpoints, the_fixture_of_format_1_opens_whole_and_resumes) {
    const char *path = write_bytes("old", read_bytes(FIXTURE_FOLDER "/format-1.safetensors"));
    const char *line = "seq 300 >numbers; neap train lm --data numbers --json --resume old";
    output_of(text("%s --save again", line));
    neap_file *old = neap_file_open(ctx, path), *again = neap_file_open(ctx, path_of("again"));
    cr_expect_eq(neap_checkpoint_step(old), 3);
    cr_expect_str_eq(neap_file_metadata(old, "neap.format_version"), "1");
    neap_file_entry entry = {.size = sizeof entry};
    int64_t count = 0;
    for (; neap_file_list(old, count, &entry); count++)
        expect_same_bits(entry.name, values_of(neap_file_read(again, entry.name)),
                         values_of(neap_file_read(old, entry.name)));
    cr_expect_eq(count, 57);
    expect_close(HERE, field(output_of(text("%s --steps 6", line)), "loss"),
                 LIST(5.28641653, 5.08375883, 4.88998652), 0, 1e-4);
}

TEST(checkpoints, the_fixtures_with_int8_state_resume_from_both_formats) {
    static const char *const names[] = {"format-1-int8", "format-2"};
    for (int i = 0; i < LENGTH(names); i++) {
        write_bytes("old", read_bytes(text(FIXTURE_FOLDER "/%s.safetensors", names[i])));
        const char *json = output_of("printf '\\357\\273\\277' >numbers; seq 300 >>numbers; "
                                     "neap train lm --data numbers --json --resume old --steps 5");
        const double losses[][2] = {{5.32220316, 5.11090231}, {5.3166647, 5.08387518}};
        expect_close(names[i], field(json, "loss"), LIST(losses[i][0], losses[i][1]), 0, 2e-3);
        cr_expect_str_eq(
            neap_file_metadata(neap_file_open(ctx, path_of("old")), "neap.format_version"), "2");
    }
}
