/* Runs each of the larger examples at a tiny size on the test device, as its user would. */
#include "tests/examples/output.h"

FOLDER_SUITE(models);

static void write_images(void) {
    enum { COUNT = 6, SIDE = 4 };
    uint8_t pixels[COUNT * SIDE * SIDE], labels[COUNT] = {0, 1, 2, 7, 8, 9};
    uint64_t state = 1;
    for (int i = 0; i < LENGTH(pixels); i++)
        pixels[i] = (uint8_t)next_below(&state, 256);
    for (int is_test = 0; is_test < 2; is_test++) {
        const char *split = is_test ? "t10k" : "train";
        write_idx(text("%s-images-idx3-ubyte", split), NEAP_SHAPE(COUNT, SIDE, SIDE), pixels);
        write_idx(text("%s-labels-idx1-ubyte", split), NEAP_SHAPE(COUNT), labels);
    }
}

static void write_volumes(void) {
    neap_ctx *ctx = OPEN_ON("reference", .seed = 1);
    neap_tensor images = noise(ctx, NEAP_F32, NEAP_SHAPE(5, 2, 4, 2), 1);
    neap_write_npy(images, path_of("images.npy"));
    neap_write_npy(neap_greater(images, neap_scalar_like(images, 0)), path_of("masks.npy"));
    close_context(ctx);
}

static void write_pairs(void) {
    write_bytes("pairs", LITERAL("a\tb\nab\tba\nb\tcab\nbc\ta\nca\tbb\nc\tac\n"
                                 "cab\tc\naa\tcc\nba\tb\ncb\tab\n"));
}

struct model {
    const char *name, *tiny_options;
    void (*write_data)(void); /* in the test's folder, where the example runs */
    const char *score;        /* the label of a held-out figure that it prints */
    bool is_reversible;
};

static const struct model models[] = {
    {"lstm_translator", "--data pairs --width 4", write_pairs, "held-out loss: ", false},
    {"transformer_translator", "--data pairs --width 8 --dropout 0.1", write_pairs,
     "held-out loss: ", true},
    {"unet", "--data . --levels 2 --width 4", write_volumes, "held-out Dice: ", true},
    {"vision_transformer", "--data . --patch 2 --width 4 --drop-path 0.3", write_images,
     "held-out accuracy: ", true},
};

/* Later options override earlier ones. */
static const char *line_for(const struct model *model, const char *options) {
    model->write_data();
    return text("'%s/%s' --device %s --threads 1 --depth 1 --batch 2 --steps 2 %s %s",
                EXAMPLE_FOLDER, model->name, test_device(), model->tiny_options, options);
}

#define FOR_EACH_MODEL(model) \
    for (const struct model *model = models; (model) < models + LENGTH(models); (model)++)

static void require_host(void) {
    if (!test_device_is_host())
        skip_test("it takes many passes, and shows nothing more on this device");
}

TEST(models, pass_the_gradient_checker) {
    require_host();
    FOR_EACH_MODEL(model) {
        const char *output = output_of(line_for(model, "--check"));
        EXPECT_HAS(output, "passed");
    }
}

TEST(models, train_within_a_budget_and_lose_what_they_do_on_the_reference_device) {
    FOR_EACH_MODEL(model) {
        const char *output = output_of(line_for(model, "--budget-mib 40"));
        const char *expected = output_of(line_for(model, "--device reference"));
        cr_expect_leq(number_after(output, "all memory: "), NEAP_MIB(40), "%s", model->name);
        cr_expect(isfinite(number_after(output, model->score)), "%s", output);
        cr_expect_float_eq(number_after(output, "step 2: loss "),
                           number_after(expected, "step 2: loss "), 1e-3, "%s", model->name);
    }
}

TEST(models, run_in_exactly_what_they_need_and_are_refused_too_little) {
    require_host();
    FOR_EACH_MODEL(model) {
        const char *ample = output_of(line_for(model, "--memory reverse"));
        double needed = number_after(ample, "all memory: ") / NEAP_MIB(1);
        cr_expect_str_eq(
            output_of(line_for(model, text("--memory reverse --budget-mib %.17g", needed))), ample);
        EXPECT_EXIT(1, line_for(model, "--budget-mib 0.004"), "budget");
    }
}

TEST(models, reversible_ones_save_the_same_bits_stored_and_reversed) {
    FOR_EACH_MODEL(model) {
        if (!model->is_reversible)
            continue;
        output_of(line_for(model, "--memory store --save stored"));
        output_of(line_for(model, "--memory reverse --save reversed"));
        cr_expect(same_bytes(read_bytes(path_of("stored")), read_bytes(path_of("reversed"))), "%s",
                  model->name);
    }
}

static double growth_in_depth(const struct model *model, const char *policy) {
    double bytes[2];
    for (int is_deep = 0; is_deep < 2; is_deep++) {
        const char *options = text("--steps 1 --memory %s --depth %d", policy, is_deep ? 6 : 2);
        bytes[is_deep] = number_after(output_of(line_for(model, options)), "working memory: ");
    }
    return bytes[1] - bytes[0];
}

/* All that grows is a checksum of 8 bytes for each branch. */
TEST(models, reversible_ones_have_working_memory_that_is_flat_in_depth) {
    require_host();
    FOR_EACH_MODEL(model) {
        if (model->is_reversible)
            cr_expect_lt(growth_in_depth(model, "reverse"), growth_in_depth(model, "store") / 20,
                         "%s", model->name);
    }
}

TEST(models, name_what_is_wrong_with_their_options_or_data) {
    require_host();
    FOR_EACH_MODEL(model) {
        EXPECT_HAS(output_of(line_for(model, "--help")), "--budget-mib");
        EXPECT_EXIT(2, line_for(model, "--steps many"), "--steps", "whole number");
        EXPECT_EXIT(2, line_for(model, "--stpes 1"), "--stpes");
        EXPECT_EXIT(2, line_for(model, "--depth 0"), "--depth", "at least 1");
        EXPECT_EXIT(2, line_for(model, "--memory inherit"), "--memory", "recompute");
        EXPECT_EXIT(1, line_for(model, "--data absent"), "absent");
    }
}

TEST(models, the_u_net_learns_volumes_that_no_threshold_can_segment) {
    require_host();
    const char *output = output_of(
        text("'%s/unet' --threads 1 --side 8 --levels 2 --steps 40 --volumes 100", EXAMPLE_FOLDER));
    cr_expect_gt(number_after(output, "held-out Dice: "),
                 number_after(output, "best plain threshold: ") + 0.1, "%s", output);
}

TEST(models, the_lstm_translator_learns_to_read_its_source) {
    require_host();
    char pairs[200][sizeof "ab\t10\n" - 1];
    uint64_t state = 1;
    for (int i = 0; i < LENGTH(pairs); i++) {
        int first = next_below(&state, 5), second = next_below(&state, 5);
        memcpy(pairs[i], text("%c%c\t%d%d\n", 'a' + first, 'a' + second, second, first),
               sizeof *pairs);
    }
    write_bytes("pairs", (struct bytes){(const char *)pairs, sizeof pairs});
    const char *output = output_of(text(
        "'%s/lstm_translator' --data pairs --threads 1 --width 16 --batch 16 --steps 80 --lr 0.03",
        EXAMPLE_FOLDER));
    cr_expect_lt(number_after(output, "held-out loss: "), number_after(output, "shuffled: ") / 10,
                 "%s", output);
}

TEST(models, the_lstm_translator_replays_its_steps_to_fit_a_budget_and_saves_the_same_bits) {
    require_host();
    const char *line = line_for(&models[0], "--width 16 --batch 9");
    double stored =
        number_after(output_of(text("%s --memory store --save stored", line)), "all memory: ");
    output_of(text("%s --budget-mib %g --save fitted", line, 0.9 * stored / NEAP_MIB(1)));
    cr_expect(same_bytes(read_bytes(path_of("stored")), read_bytes(path_of("fitted"))));
}
