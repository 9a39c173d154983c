/* Fine-tuning a decoder on conversations, and using the result. tests/torch has the arithmetic. */
#include "tests/cli/resume.h"
#include "tests/support/tiny_decoder.h"

#include <sys/stat.h>

FOLDER_SUITE(pretrained);

#define SHARED " lm --init base --data chats --batch 5 --threads 1 --chunk-rows 48 "
#define TUNE "neap train" SHARED "--steps 4 "

/* Each answer is its question twice. The longest comes last. */
static void write_model(void) {
    static const char *const files[][2] = {TINY_DECODER_FILES};
    cr_assert(mkdir(path_of("base"), S_IRWXU) == 0);
    for (int i = 0; i < LENGTH(files); i++)
        write_bytes(text("base/%s", files[i][0]), (struct bytes){files[i][1], strlen(files[i][1])});
    write_safetensors("base/model.safetensors", "{}", LITERAL(""));
    FILE *rows = fopen(path_of("chats"), "we");
    cr_assert(rows);
    for (int i = 0; i < 20; i++) {
        const char *question = i == 19 ? "a b a b a b a b a" : i % 2 ? "a" : "b";
        (void)fprintf(rows, "{\"prompt\": \"%s\", \"completion\": \"%s %s\"}\n", question, question,
                      question);
    }
    cr_assert(fclose(rows) == 0);
    struct outcome drawn = run(TUNE "--steps 0 --allow-missing --overwrite --save base");
    cr_assert(drawn.status == 0, "%s", drawn.err);
}

TEST(pretrained, a_tuned_model_answers_and_stops_from_each_of_its_files) {
    write_model();
    output_of(TUNE "--lora 8 --steps 150 --lr 0.01 --val-fraction 0 --save tuned");
    output_of("neap export --model tuned --out tuned.gguf --type q8_0");
    static const char *const models[] = {"tuned", "tuned/checkpoint.neap", "tuned.gguf",
                                         "base --adapter tuned/adapter"};
    for (int i = 0; i < LENGTH(models); i++) {
        const char *chat = text("neap chat --temperature 0 --model %s", models[i]);
        cr_expect_str_eq(output_of(text("printf 'a\\n/new\\nb\\n' | %s", chat)), "a a\nb b\n");
    }
    EXPECT_EXIT(1, "neap export --model base --out tuned.gguf", "already exists");
}

TEST(pretrained, every_budget_holds_and_saves_the_same_bits) {
    write_model();
    static const char *const recipes[] = {"", "--lora 2 --quantize q4_0 --dropout 0.1", "--lora 2",
                                          "--offload . --chunk-rows 8",
                                          "--offload . --lora 2 --quantize q8_0"};
    for (int i = 0; i < LENGTH(recipes); i++) {
        const char *plan = output_of(text("neap plan" SHARED "--json %s", recipes[i]));
        double least = field(plan, "min_budget_bytes").at[0];
        output_of(text(TUNE "%s --memory store --overwrite --save stored", recipes[i]));
        for (int more = 0; more < 4; more++) {
            double budget = least + more * 20000;
            const char *json = output_of(
                text(TUNE "--json %s --budget %.0f --overwrite --save capped", recipes[i], budget));
            cr_expect(field(json, "peak_bytes").at[0] <= budget);
            cr_expect(same_files("capped/model.safetensors", "stored/model.safetensors"));
        }
    }
}

TEST(pretrained, a_lora_checkpoint_resumes_and_holds_no_base_but_knows_its_own) {
    write_model();
    expect_resuming_to_change_nothing((struct resumption){
        "neap train lm --data chats",
        "--init base --batch 3 --threads 1 --lora 1 --quantize q8_0 --schedule constant",
        "--save-every 1", 2, "/checkpoint.neap"});
    cr_expect(read_bytes(path_of("whole/checkpoint.neap")).length <
              read_bytes(path_of("base/model.safetensors")).length / 2);
    output_of(TUNE "--overwrite --save base");
    EXPECT_EXIT(1, "neap train lm --data chats --resume whole --steps 9", "base");
}

TEST(pretrained, the_best_state_is_a_whole_folder_and_keeping_it_changes_no_bit) {
    write_model();
    output_of(TUNE "--lora 2 --steps 4 --lr 0.01 --save plain");
    const char *json = output_of(
        TUNE "--json --lora 2 --steps 4 --lr 0.01 --save watched --eval-every 1 --keep-best best");
    cr_expect(same_files("watched/model.safetensors", "plain/model.safetensors"));
    const char *kept = output_of(TUNE "--json --init best --steps 0");
    expect_close(HERE, field(kept, "val_loss"), field(json, "best_loss"), 1e-4, 0);
    output_of("neap train lm --data chats --resume watched --steps 6");
}

TEST(pretrained, val_data_may_be_conversations_or_text_and_keeps_to_the_least_budget) {
    write_model();
    output_of("head -n 6 chats >few && echo 'a b a a b b a' >prose");
    static const char *const sets[] = {"chats", "prose"};
    for (int i = 0; i < LENGTH(sets); i++) {
        const char *options = text(SHARED "--data few --lora 2 --json --val-data %s", sets[i]);
        double least = field(output_of(text("neap plan %s", options)), "min_budget_bytes").at[0];
        const char *json = output_of(
            text("neap train %s --lr 0.01 --budget %.0f --overwrite --save tuned", options, least));
        const char *scored =
            output_of(text("neap evaluate --model tuned --json --data %s", sets[i]));
        expect_close(HERE, field(scored, "val_loss"), field(json, "val_loss"), 1e-4, 0);
    }
}

TEST(pretrained, generating_and_merging_keep_to_a_budget_below_the_weights) {
    write_model();
    output_of(TUNE "--lora 2 --lr 0.1 --warmup 0 --save tuned");
    const char *sample = "neap sample --model base --adapter tuned/adapter --prompt ab --length 9 "
                         "--device reference";
    cr_expect_gt(read_bytes(path_of("base/model.safetensors")).length, 60 << 10);
    cr_expect_str_eq(output_of(text("%s --budget 60KiB", sample)), output_of(sample));
    const char *merge = "neap export --model base --adapter tuned/adapter --merge";
    output_of(text("%s --out held && %s --out capped --budget 60KiB --offload .", merge, merge));
    cr_expect(same_files("capped", "held"));
}

TEST(pretrained, a_conversation_is_never_cut) {
    write_model();
    EXPECT_EXIT(1, TUNE "--context 30", "chats: line 20", "context");
}

TEST(pretrained, a_small_adapter_survives_a_merge_into_4_bits) {
    write_model();
    output_of("neap export --model base --out base.gguf --type q4_0");
    const char *score = "neap train lm --data chats --json --steps 0 --lora 1 --init";
    double before = field(output_of(text("%s base.gguf", score)), "val_loss").at[0];
    double tuned =
        field(output_of(TUNE "--json --init base.gguf --lora 2 --lr 1e-3 --save tuned"), "val_loss")
            .at[0];
    cr_assert(run("neap export --model base.gguf --adapter tuned/adapter --merge --type q4_0 "
                  "--out merged.gguf")
                  .status == 0);
    double merged = field(output_of(text("%s merged.gguf", score)), "val_loss").at[0];
    cr_expect(fabs(merged - tuned) < (before - tuned) / 4, "%g, %g, %g", before, tuned, merged);
}
