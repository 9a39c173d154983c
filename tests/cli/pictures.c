/* neap train images on a folder of pictures, and neap predict and neap evaluate with its model. */
#include "tests/support/pictures.h"

#include "tests/cli/budgets.h"
#include "tests/cli/capture.h"
#include "tests/cli/resume.h"

FOLDER_SUITE(folders);

#define PETS "neap train images --data pets --depth 1 --batch 8 --threads 2 "
#define ODD_NAME "l\"ight\\ é"

static void write_pets(neap_ctx *ctx) {
    write_class(ctx, "pets/dark", 11, 10);
    write_class(ctx, "pets/" ODD_NAME, 9, 200);
}

TEST(folders, a_saved_model_names_its_classes_and_fits_pictures_to_its_size) {
    write_pets(ctx);
    write_picture(ctx, "pets/dark/wide.png", NEAP_SHAPE(3, 30, 90), 12);
    EXPECT_HAS(output_of(PETS "--steps 0"), "2 classes, on 18 images of 64 by 64 with 3 channels");
    output_of(PETS "--size 6 --steps 40 --save net");
    write_picture(ctx, "new/b.png", NEAP_SHAPE(1, 50, 3), 205);
    write_picture(ctx, "new/a.png", NEAP_SHAPE(3, 2, 2), 15);
    const char *json = output_of("neap predict --model net new pets/dark/0.png --json");
    EXPECT_HAS(json, "{\"path\": \"new/a.png\", \"label\": \"dark\"");
    EXPECT_HAS(json, "{\"path\": \"new/b.png\", \"label\": \"l\\\"ight\\\\ é\"");
    cr_expect(count_lines(json) == 3 && moments_of(field(json, "probability")).low > 0.7);
    EXPECT_HAS(output_of("neap predict --model net new/a.png"), "new/a.png\tdark\t0.");
    EXPECT_EXIT(1, "neap predict --model net absent", "absent: cannot open");
    EXPECT_EXIT(1, "neap predict --model net text", "text: is no PNG or JPEG");
    EXPECT_EXIT(2, "neap predict --model net", "at least one PATH");
}

TEST(folders, evaluate_counts_by_class_and_agrees_with_training) {
    write_pets(ctx);
    write_class(ctx, "other/dark", 3, 90);
    write_class(ctx, "other/" ODD_NAME, 2, 20);
    const char *trained = output_of(PETS "--steps 30 --val-data other --save net --json");
    const char *json = output_of("neap evaluate --model net --data other --json");
    EXPECT_SAME_BITS(field(json, "count"), LIST(3, 2, 5));
    cr_expect_eq(field(json, "correct").at[1], 0, "those are dark");
    EXPECT_SAME_BITS(field(json, "val_accuracy"), field(trained, "val_accuracy"));
    expect_close(HERE, field(json, "val_loss"), field(trained, "val_loss"), 1e-5, 0);
    write_class(ctx, "other/fish", 1, 0);
    EXPECT_EXIT(1, "neap evaluate --model net --data other", "'fish', which the model lacks");
}

TEST(folders, other_classes_need_a_new_last_layer) {
    write_pets(ctx);
    output_of(PETS "--steps 1 --save net");
    write_class(ctx, "pets/fish", 3, 100);
    EXPECT_EXIT(1, PETS "--init net", "has 2 classes", "--ignore-weights 12");
    EXPECT_HAS(output_of(PETS "--init net --ignore-weights 12 --steps 1"), "3 classes");
}

TEST(folders, bad_folders_are_refused_before_training) {
    write_class(ctx, "pets/dark", 3, 0);
    EXPECT_EXIT(1, PETS, "only the class 'dark'");
    EXPECT_EXIT(1, PETS "--data pets/dark", "a subfolder for each class");
    write_pets(ctx);
    EXPECT_EXIT(2, PETS "--crop 8", "--crop 8 is too much");
    EXPECT_EXIT(2, PETS "--size 100000", "--size");
    write_bytes("pets/dark/5.png", (struct bytes){read_bytes(path_of("pets/dark/5.png")).at, 50});
    EXPECT_EXIT(1, PETS, "pets/dark/5.png: is cut off");
}

TEST(folders, flips_and_crops_change_training_alone_and_the_seed_decides_them) {
    write_pets(ctx);
#define LOSSES(options, name) field(output_of(PETS "--json --steps 2 " options), name)
    cr_expect(!same_bits(LOSSES("--crop 2 --flip", "loss"), LOSSES("", "loss")));
    EXPECT_SAME_BITS(LOSSES("--crop 2 --flip", "loss"),
                     LOSSES("--crop 2 --flip --memory store", "loss"));
    EXPECT_SAME_BITS(LOSSES("--crop 2 --flip --steps 0", "val_loss"),
                     LOSSES("--steps 0", "val_loss"));
    expect_capture_to_change_nothing(
        "images --data pets --depth 1 --batch 10 --crop 2 --flip --threads 2", 2);
}

TEST(folders, it_keeps_to_every_budget) {
    write_pets(ctx);
    expect_budgets_to_hold("images --data pets --depth 1 --batch 10 --steps 2 --crop 1 --threads 2",
                           2);
}

TEST(folders, a_run_resumes_only_on_its_own_pictures) {
    write_pets(ctx);
    expect_resuming_to_change_nothing(
        (struct resumption){"neap train images --data pets",
                            "--depth 1 --batch 7 --size 4 --crop 1 --schedule constant --threads 1",
                            "--memory store", .half = 2});
    write_class(ctx, "pets/dark", 1, 11);
    EXPECT_EXIT(1, "neap train images --data pets --resume parts", "other data");
}

#define FLOW "flow --data pets --depth 2 --hidden 4 --batch 7 --threads 2 "

TEST(folders, a_flow_saves_the_same_bits_under_every_policy_and_keeps_to_every_budget) {
    write_pets(ctx);
    output_of("neap train " FLOW "--steps 4 --dropout 0.1 --save reversed");
    output_of("neap train " FLOW "--steps 4 --dropout 0.1 --memory store --save stored");
    cr_expect(same_files("reversed", "stored"));
    expect_budgets_to_hold(FLOW "--steps 3", 2);
    expect_capture_to_change_nothing(FLOW "--steps 4", 2);
    expect_resuming_to_change_nothing(
        (struct resumption){"neap train flow --data pets",
                            "--depth 1 --hidden 4 --batch 7 --schedule constant --threads 1",
                            "--memory store", .half = 2});
    EXPECT_EXIT(2, "neap train " FLOW "--size 5", "even sides");
}

TEST(folders, a_flow_learns_unlabelled_pictures_and_draws_their_like) {
    write_class(ctx, "pets", 10, 100);
    const char *json = output_of("neap train " FLOW "--steps 100 --lr 0.01 --save glow --json");
    cr_expect_lt(field(json, "loss").at[99], field(json, "loss").at[0] - 1);
    cr_expect_eq(field(json, "val_accuracy").count, 0);
    cr_expect_lt(
        field(output_of("neap evaluate --model glow --data pets --json"), "val_loss").at[0], 4);
    output_of("neap sample --model glow --count 6");
    const char *path = path_of("samples.png");
    neap_batcher *batcher = neap_examples(ctx, 1, 1);
    neap_next_batch(batcher);
    neap_tensor samples = neap_batch_pictures(batcher, neap_list_pictures(ctx, &path, 1), 0);
    EXPECT_SHAPE(samples, 1, 1, 16, 24);
    cr_expect_float_eq(moments_of(values_of(samples)).mean, 104, 5);
    EXPECT_EXIT(1, "neap sample --model glow", "already exists");
}
