/* The ready-made models, through the API. The command's tests and tests/torch have their
 * arithmetic. */
#include "tests/support/folder.h"

#include <sys/stat.h>

FOLDER_SUITE(ready_made);

#define TINY_LM .depth = 1, .width = 16, .heads = 2, .context = 8

static neap_array bytes_of(const char *string) {
    return (neap_array){NEAP_U8, NEAP_SHAPE((int64_t)strlen(string)), (void *)string};
}

static neap_score train_and_save(const neap_task *task, int64_t steps, double lr) {
    cr_assert_not_null(task);
    neap_run *run = neap_run_open(task, neap_adam(task->model, .lr = lr), .steps = steps,
                                  .checkpoint = path_of("model"));
    neap_train(run);
    return neap_evaluate(run);
}

static bool stop_at_d(int32_t id, const char *bytes, size_t count, void *user) {
    return id != 'd';
}

TEST(ready_made, an_lm_learns_a_cycle_and_is_rebuilt_from_its_file) {
    neap_array cycle = bytes_of("abcdeabcdeabcdeabcdeabcdeabcdeabcdeabcdeabcde");
    neap_lm *lm = neap_build_lm(neap_module(neap_root(ctx), "first"), TINY_LM);
    neap_score score =
        train_and_save(neap_lm_task(lm, &cycle, .held_out = 9, .batch = 4), 40, 0.02);
    cr_expect(score.count == 8 && score.correct == 8);

    neap_lm_options sizes = *NEAP_LM_OPTIONS();
    neap_read_lm_options(ctx, path_of("model"), &sizes);
    neap_layer *module = neap_module(neap_root(ctx), "second");
    lm = neap_build_lm_with(module, &sizes);
    neap_load(module, path_of("model"));
    cr_expect_eq(neap_lm_parameter_count(&sizes), (double)neap_parameter_count(module));
    const char *sample = neap_sample(lm, "ab", .length = 12, .temperature = 0);
    cr_expect_str_eq(sample, "cdeabcdeabcd");
    cr_expect_str_eq(neap_sample(lm, sample, .temperature = 0, .listener = stop_at_d), "eabcd");
}

TEST(ready_made, an_lm_refuses_what_does_not_fit_and_leaves_its_names_free) {
    neap_layer *root = neap_root(ctx);
    EXPECT_REFUSED(neap_build_lm(root, .depth = 0), ARGUMENT, ".depth from 1");
    EXPECT_REFUSED(neap_build_lm(root, .width = 10, .heads = 3), ARGUMENT, "heads");
    neap_lm *lm = neap_build_lm(root, TINY_LM);
    neap_array few = bytes_of("twelve bytes");
    EXPECT_REFUSED(neap_lm_task(lm, &few, .held_out = 4), ARGUMENT, "8 tokens to train on");
    EXPECT_REFUSED(neap_lm_task(lm, &few, .held_out = 2), ARGUMENT, "2 tokens held out");
    EXPECT_REFUSED(neap_lm_task(lm, &few, .context = 9), ARGUMENT, ".context from 1 to 8");
    EXPECT_REFUSED(neap_lm_task(lm, NULL), ARGUMENT, "vector of tokens");
    EXPECT_REFUSED(neap_sample(lm, "a", .slide = 9), ARGUMENT, ".slide");
    EXPECT_REFUSED(neap_sample(lm, "a", .temperature = NAN), ARGUMENT, ".temperature");
    EXPECT_REFUSED(neap_save_pretrained(lm, path_of("folder")), ARGUMENT, "pretrained");
    neap_tensor tokens = neap_zeros(ctx, NEAP_I32, NEAP_SHAPE(1, 9));
    EXPECT_REFUSED(neap_lm_loss(lm, tokens, tokens, NULL), SHAPE, "at most 8 steps");
    cr_expect(!*neap_sample(NULL, "a") && !*neap_translate(NULL, "a") && !neap_lm_task(NULL, &few));
}

TEST(ready_made, gpt2_is_saved_as_a_folder_that_opens_again) {
    cr_assert(mkdir(path_of("first"), S_IRWXU) == 0);
    write_bytes("first/config.json", LITERAL("{\"vocab_size\": 130, \"n_positions\": 8, "
                                             "\"n_embd\": 4, \"n_head\": 2, \"n_layer\": 1}"));
    write_bytes("first/merges.txt", LITERAL("a b\n"));
    neap_layer *first = neap_module(neap_root(ctx), "a"),
               *second = neap_module(neap_root(ctx), "b");
    neap_lm *lm = neap_build_pretrained(first, neap_open_pretrained(ctx, path_of("first")),
                                        .depth = 2, .frozen = NULL, .draw_weights = true);
    neap_array tokens = bytes_of("these stand for the ids of tokens");
    train_and_save(neap_lm_task(lm, &tokens, .held_out = 9, .batch = 2), 2, 0.01);
    neap_save_pretrained(lm, path_of("second"));
    EXPECT_REFUSED(neap_sample(lm, "a"), FILE, "tokenizer");

    const neap_pretrained *folder = neap_open_pretrained(ctx, path_of("second"));
    neap_load_pretrained(neap_build_pretrained(second, folder));
    REQUIRE_OK(ctx);
    cr_expect(folder->depth == 2 && same_files("first/merges.txt", "second/merges.txt"));
    EXPECT_SAME_BITS(weights_of(second), weights_of(first));
}

TEST(ready_made, a_translator_learns_its_pairs_and_is_rebuilt_from_its_file) {
    const neap_pairs *pairs = neap_read_pairs(
        ctx, write_bytes("pairs", LITERAL("Up.\tHaut.\nDown.\tBas.\nUp.\tHaut.\n")));
    neap_seq2seq *model = neap_build_seq2seq(
        neap_module(neap_root(ctx), "first"), .hidden = 16, .gru = true,
        .source = neap_source_language(ctx, pairs), .target = neap_target_language(ctx, pairs));
    neap_score score = train_and_save(neap_seq2seq_task(model, pairs, .held_out = 1), 60, 0.03);
    cr_expect(score.count == 7 && score.correct == 7);

    neap_seq2seq_options sizes = *NEAP_SEQ2SEQ_OPTIONS();
    neap_read_seq2seq_options(ctx, path_of("model"), &sizes);
    neap_layer *module = neap_module(neap_root(ctx), "second");
    model = neap_build_seq2seq_with(module, &sizes);
    neap_load(module, path_of("model"));
    bool is_cut_off = true;
    cr_expect_str_eq(neap_translate(model, "Down.", .beams = 2, .is_cut_off = &is_cut_off), "Bas.");
    cr_expect_not(is_cut_off);
    cr_expect_str_eq(neap_translate(model, "Up.", .max_length = 2, .is_cut_off = &is_cut_off),
                     "Ha");
    cr_expect(is_cut_off);
    EXPECT_REFUSED(neap_translate(model, "\xFF"), ARGUMENT, "UTF-8");
    EXPECT_REFUSED(neap_build_seq2seq(neap_root(ctx)), ARGUMENT, ".source and .target");
}

TEST(ready_made, a_task_of_images_scores_those_that_are_held_out) {
    enum { COUNT = 6, SIDE = 4 };
    uint8_t pixels[COUNT][SIDE * SIDE] = {0}, labels[COUNT] = {0, 1, 0, 1, 0, 2};
    for (int i = 0; i < COUNT; i++)
        pixels[i][i % 2] = UINT8_MAX;
    neap_images images = {&(neap_array){NEAP_U8, NEAP_SHAPE(COUNT, SIDE, SIDE), pixels},
                          &(neap_array){NEAP_U8, NEAP_SHAPE(COUNT), labels}};
    neap_layer *net = neap_sequential(neap_root(ctx), "net");
    neap_flatten(net, NULL);
    neap_linear(net, NULL, (int64_t)SIDE * SIDE, NEAP_REVNET_CLASSES);
    neap_score score = train_and_save(neap_images_task(net, &images, NULL, .held_out = 2), 20, 0.1);
    cr_expect(score.count == 2 && score.correct == 1);
    EXPECT_REFUSED(neap_images_task(net, &images, &images, .held_out = 1), ARGUMENT, "not on both");
    images.labels = images.pixels;
    EXPECT_REFUSED(neap_images_task(net, &images, NULL), ARGUMENT, "labels");
}

TEST(ready_made, a_revnet_gives_logits_and_its_file_tells_its_depth) {
    neap_layer *net = neap_revnet(neap_root(ctx), "net", .depth = 2);
    EXPECT_SHAPE(neap_call(net, neap_ones(ctx, NEAP_F32, NEAP_SHAPE(2, 1, 4, 5))), 2,
                 NEAP_REVNET_CLASSES);
    neap_save(net, path_of("model"));
    neap_revnet_options sizes = *NEAP_REVNET_OPTIONS();
    neap_read_revnet_options(ctx, path_of("model"), &sizes);
    cr_expect_eq(sizes.depth, 2);
    EXPECT_REFUSED(neap_read_lm_options(ctx, path_of("model"), NEAP_LM_OPTIONS()), FILE,
                   "lacks tokens.weight");
}
