/* GPT-2 folders, token files and the options of fine-tuning. tests/torch has the arithmetic. */
#include "tests/cli/resume.h"

#include <signal.h>
#include <sys/stat.h>

FOLDER_SUITE(gpt2);
FOLDER_SUITE(fine_tuning);

#define SIZES "'vocab_size': 300, 'n_positions': 8, 'n_embd': 4, 'n_head': 2, 'n_layer': 2"
#define SHARED " lm --data ids.npy --batch 3 --steps 2 --threads 1 --chunk-rows 8 "
#define TUNE "neap train" SHARED "--init gpt2 "

/* Turns ' into ". */
static void write_config(const char *json) {
    char *copy = (char *)text("%s", json);
    for (char *quote = strchr(copy, '\''); quote; quote = strchr(quote, '\''))
        *quote = '"';
    write_bytes("gpt2/config.json", (struct bytes){copy, strlen(copy)});
}

/* The ids 0 to 199, and a folder that has no weights yet. */
static void write_files(neap_ctx *ctx) {
    cr_assert(mkdir(path_of("gpt2"), S_IRWXU) == 0);
    write_config("{'model_type': 'gpt2', " SIZES "}");
    write_safetensors("gpt2/model.safetensors", "{}", LITERAL(""));
    neap_write_npy(counting(ctx, NEAP_I32, NEAP_SHAPE(200)), path_of("ids.npy"));
}

static void write_model(neap_ctx *ctx) {
    write_files(ctx);
    cr_assert(run(TUNE "--steps 0 --allow-missing --overwrite --save gpt2").status == 0);
}

TEST(gpt2, a_folder_resumes_with_its_adapters_apart_and_a_file_needs_its_folder) {
    write_model(ctx);
    expect_resuming_to_change_nothing((struct resumption){
        "neap train lm --data ids.npy", "--init gpt2 --batch 3 --threads 1 --lora 2 --dropout 0.1",
        "--save-every 1", 2, "/checkpoint.neap"});
    cr_expect(same_files("whole/model.safetensors", "parts/model.safetensors"));
    output_of(TUNE "--save one.safetensors && " TUNE "--resume one.safetensors --steps 3");
    EXPECT_EXIT(1, "neap train" SHARED "--resume one.safetensors", "pretrained", "--init");
    write_config("{'activation_function': 'relu', " SIZES "}");
    EXPECT_EXIT(1, TUNE "--resume one.safetensors --steps 3", "config_fingerprint");
}

TEST(gpt2, the_least_budget_is_planned_exactly_and_saves_the_stored_runs_bits) {
    write_model(ctx);
    static const char *const recipes[] = {"--update-in-backward --optimizer-state int8",
                                          "--lora 2 --lora-dropout 0.5 --dropout 0.1"};
    for (int i = 0; i < LENGTH(recipes); i++) {
        const char *plan = output_of(text("neap plan" SHARED "--init gpt2 --json %s", recipes[i]));
        double least = field(plan, "min_budget_bytes").at[0];
        const char *line = text(TUNE "--json %s --budget %.0f", recipes[i], least);
        cr_expect(field(output_of(text("%s --overwrite --save least", line)), "peak_bytes").at[0] ==
                  least);
        output_of(text(TUNE "%s --memory store --overwrite --save stored", recipes[i]));
        cr_expect(same_files("least/model.safetensors", "stored/model.safetensors"));
        cr_expect_not(same_files("least/model.safetensors", "gpt2/model.safetensors"));
    }
    output_of("rm gpt2/model.safetensors && neap plan lm --init gpt2");
}

TEST(gpt2, a_plan_needs_no_data_whatever_the_type_of_the_ids) {
    write_model(ctx);
    const char *plan = output_of("neap plan lm --init gpt2 --json --batch 3 --threads 1");
    struct values losses = field(output_of(TUNE "--json"), "loss");
    static const neap_dtype dtypes[] = {NEAP_U8, NEAP_I64};
    for (int i = 0; i < LENGTH(dtypes); i++) {
        neap_write_npy(counting(ctx, dtypes[i], NEAP_SHAPE(200)), path_of("ids.npy"));
        EXPECT_SAME_BITS(field(output_of(TUNE "--json"), "loss"), losses);
        const char *json = output_of("neap train lm --init gpt2 --json --batch 3 --threads 1 "
                                     "--data ids.npy --steps 1");
        EXPECT_SAME_BITS(field(json, "working_bytes"), field(plan, "working_bytes"));
    }
}

TEST(gpt2, a_folder_of_links_into_a_cache_is_never_written_through) {
    write_model(ctx);
    output_of(
        "echo '{{ x }}' >gpt2/chat_template.jinja; mv gpt2 cache; cp -r cache kept; mkdir gpt2;"
        "ln -s \"$PWD\"/cache/* gpt2");
    EXPECT_EXIT(1, TUNE "--save gpt2", "already exists", "--overwrite");
    output_of(TUNE "--save tuned && " TUNE "--save gpt2 --overwrite && diff -r cache kept");
    cr_expect(same_files("gpt2/model.safetensors", "tuned/model.safetensors"));
    cr_expect(same_files("tuned/chat_template.jinja", "kept/chat_template.jinja"));
}

TEST(gpt2, another_config_is_replaced_only_when_asked_and_a_resumed_folder_is_saved_again) {
    write_model(ctx);
    EXPECT_EXIT(1, "mkdir tuned; echo mine >tuned/config.json; " TUNE "--save tuned",
                "tuned/config.json");
    output_of(TUNE
              "--save tuned --overwrite && neap train lm --data ids.npy --resume tuned --steps 3");
    cr_expect_eq(neap_checkpoint_step(neap_file_open(ctx, path_of("tuned/checkpoint.neap"))), 3);
}

TEST(gpt2, a_second_run_on_one_folder_names_the_first) {
    write_model(ctx);
    struct process first =
        launch("train" SHARED "--init gpt2 --json --steps 1000000000 --save tuned");
    next_line(first);
    EXPECT_EXIT(1, TUNE "--save tuned/", text("another run, process %d,", first.id));
    kill(first.id, SIGKILL);
    fatal_signal(first);
}

TEST(gpt2, a_bad_config_is_refused_with_the_cause) {
    write_files(ctx);
    static const char *const cases[][2] = {
        {"{'model_type': 'mamba', 'architectures': ['MambaForCausalLM']}", "'mamba' (MambaFor"},
        {"{'hidden_size': 4}", "no model_type"},
        {"{'n_embd': 4, 'n_head': 3}", "n_head, 3, does not divide"},
        {"{'n_embd': '4'}", "n_embd must be a whole number"},
        {"{" SIZES ", 'num_hidden_layers': 0}", "num_hidden_layers must be"},
        {"{" SIZES ", 'activation_function': 'mish'}", "'mish'"},
        {"{" SIZES ", 'tie_word_embeddings': 1}", "true or false"},
        {"{" SIZES ", 'add_cross_attention': true}", "add_cross_attention"},
        {"{" SIZES ",\n}", "not JSON at line 2"},
        {"\xFF\xFE{", "UTF-16"},
        {"", "is empty"},
    };
    for (int i = 0; i < LENGTH(cases); i++) {
        write_config(cases[i][0]);
        EXPECT_EXIT(1, TUNE, "gpt2/config.json: ", cases[i][1]);
    }
    write_config("\xEF\xBB\xBF{" SIZES "}\r\n");
    EXPECT_EXIT(1, TUNE, "lacks transformer.wte.weight and 27 more", "--allow-missing");
    EXPECT_EXIT(2, TUNE "--context 9", "--context 9", "8 positions");
    EXPECT_EXIT(1, TUNE "--width 8", "width 4", "--width is 8");
    EXPECT_EXIT(1, TUNE "--save text", "--save text", "folder");
    EXPECT_EXIT(2, TUNE "--save out --trace out", "--trace and --save");
    EXPECT_EXIT(2, TUNE "--trace gpt2/config.json", "--trace would overwrite", "--init");
    EXPECT_EXIT(1, TUNE "--save no/such/", "--save no/such");
    EXPECT_EXIT(1, "mv gpt2/model.safetensors gpt2/pytorch_model.bin; " TUNE, "pytorch_model.bin");
    EXPECT_EXIT(1, "rm gpt2/config.json; " TUNE, "gpt2/config.json: cannot open");
}

TEST(gpt2, tokens_that_are_not_a_vector_of_its_ids_are_refused) {
    write_files(ctx);
    const struct {
        neap_tensor ids;
        const char *cause;
    } cases[] = {
        {VECTOR(ctx, NEAP_I32, 299, 300), "token id 300 at position 1 is out of range"},
        {VECTOR(ctx, NEAP_I64, -100), "token id -100 at position 0"},
        {VECTOR(ctx, NEAP_F32, 1), "holds floats"},
        {counting(ctx, NEAP_I32, NEAP_SHAPE(2, 50)), "has 2 dimensions"},
        {counting(ctx, NEAP_U8, NEAP_SHAPE(8)), "has 8 tokens, too short"},
        {counting(ctx, NEAP_U8, NEAP_SHAPE(0)), "holds no tokens"},
    };
    for (int i = 0; i < LENGTH(cases); i++) {
        neap_write_npy(cases[i].ids, path_of("ids.npy"));
        EXPECT_EXIT(1, TUNE, "ids.npy: ", cases[i].cause);
    }
    EXPECT_EXIT(1, TUNE "--data text", "gpt2: has no tokenizer.json");
}

TEST(gpt2, the_byte_model_takes_ids_too) {
    struct values losses = field(output_of(TINY "--json"), "loss");
    struct bytes bytes = read_bytes(path_of("text"));
    neap_tensor ids = neap_from_array(ctx, NEAP_U8, NEAP_SHAPE((int64_t)bytes.length), bytes.at);
    neap_write_npy(neap_cast(ids, NEAP_I64), path_of("ids.npy"));
    EXPECT_SAME_BITS(field(output_of(TINY "--json --data ids.npy"), "loss"), losses);
    EXPECT_SAME_BITS(field(output_of("gzip -k ids.npy; " TINY "--json --data ids.npy.gz"), "loss"),
                     losses);
    neap_write_npy(VECTOR(ctx, NEAP_I32, 256), path_of("ids.npy"));
    EXPECT_EXIT(1, TINY "--data ids.npy", "token id 256", "256 tokens");
}

TEST(fine_tuning, what_is_missing_or_left_over_is_named_once) {
    output_of(TINY "--save two");
    struct outcome deeper = run(TRAIN "--init two --depth 3 --allow-missing --budget 1MiB");
    cr_expect(deeper.status == 0 && count_lines(deeper.err) == 12, "%s", deeper.err);
    EXPECT_HAS(deeper.err, "two: lacks blocks.2.mlp.up.weight");
    struct outcome shallower = run(TRAIN "--init two --depth 1 --allow-extra");
    cr_expect(shallower.status == 0 && count_lines(shallower.err) == 12, "%s", shallower.err);
    EXPECT_HAS(shallower.err, "two: holds blocks.1.attn.qkv.bias");
}

TEST(fine_tuning, lora_saves_a_file_that_loads_without_it) {
    const char *tuned = output_of(TINY "--json --lora 2 --lr 0.1 --warmup 0 --save merged");
    const char *loaded = output_of(TRAIN "--json --init merged --steps 0");
    expect_close(HERE, field(loaded, "val_loss"), field(tuned, "val_loss"), 0, 1e-4);
    double untrained = field(output_of(TINY "--json --steps 0"), "val_loss").at[0];
    cr_expect(field(tuned, "val_loss").at[0] < untrained - 0.01);
}

TEST(fine_tuning, senseless_options_are_refused) {
    EXPECT_EXIT(2, TINY "--freeze tokens,encoder", "--freeze", "'encoder'", "like 'blocks.");
    EXPECT_EXIT(2, TINY "--freeze '*'", "nothing to train");
    EXPECT_EXIT(2, TINY "--freeze tokens --freeze head", "--freeze", "commas");
    EXPECT_EXIT(2, TINY "--lora 2 --lora-targets head", "--lora-targets", "'head'");
    EXPECT_EXIT(2, TINY "--lora-alpha 2", "--lora RANK");
    EXPECT_EXIT(2, TINY "--allow-extra", "--init");
}
