/* neap train images, on IDX files whose class decides which pixels are bright. */
#include "tests/cli/budgets.h"
#include "tests/cli/capture.h"
#include "tests/cli/resume.h"

FOLDER_SUITE(images);

#define IMAGES "neap train images --data . --depth 1 --batch 10 --threads 2 "
#define TRAIN_IMAGES "train-images-idx3-ubyte"
#define TRAIN_LABELS "train-labels-idx1-ubyte"

enum { SIDE = 8, TRAINING_COUNT = 45, TEST_COUNT = 23, CLASSES = 10, HEADER_BYTES = 16 };

/* An image of class c has c + 1 bright columns in every ten. */
static void write_split(const char *split, int count, int side) {
    int area = side * side;
    uint8_t *pixels = scratch((size_t)count * (size_t)area + 1),
            *labels = scratch((size_t)count + 1);
    uint64_t state = (uint64_t)count;
    for (int i = 0; i < count * area; i++) {
        labels[i / area] = (uint8_t)(i / area % CLASSES);
        pixels[i] =
            (uint8_t)(next_below(&state, 20) + (i % area % CLASSES <= labels[i / area] ? 200 : 0));
    }
    write_idx(text("%s-images-idx3-ubyte", split), NEAP_SHAPE(count, side, side), pixels);
    write_idx(text("%s-labels-idx1-ubyte", split), NEAP_SHAPE(count), labels);
}

static void write_data(void) {
    write_split("train", TRAINING_COUNT, SIDE);
    write_split("t10k", TEST_COUNT, SIDE);
}

static struct values run_for(const char *options, const char *name) {
    return field(output_of(text(IMAGES "--json %s", options)), name);
}

TEST(images, two_epochs_keep_their_short_batches_and_pytorchs_parameters_are_counted) {
    write_data();
    const char *json = output_of(IMAGES "--json --depth 3");
    cr_expect_eq(field(json, "loss").count, 10, "45 images make 5 batches");
    EXPECT_SAME_BITS(field(json, "parameters"), LIST(595594));
    cr_expect_eq(field(json, "val_accuracy").count, 1);
    EXPECT_HAS(output_of(IMAGES "--steps 1"), "45 images of 8 by 8");
}

TEST(images, it_keeps_to_every_budget_through_a_short_batch) {
    write_split("train", 7, SIDE);
    write_split("t10k", 5, SIDE);
    expect_budgets_to_hold("images --data . --depth 1 --batch 4 --steps 2 --threads 2",
                           heavy(4, 2));
}

TEST(images, patterns_are_learnt) {
    write_data();
    cr_expect_gt(run_for("--steps 60 --batch 45", "val_accuracy").at[0], 0.9);
}

TEST(images, every_policy_saves_the_same_bytes_and_each_step_is_tracked_once) {
    write_data();
    static const char *const policies[] = {"store", "recompute", "reverse"};
    for (int i = 0; i < LENGTH(policies); i++) {
        output_of(text(IMAGES "--depth 2 --steps 6 --dropout 0.1 --memory %s --save %s",
                       policies[i], policies[i]));
        cr_expect(same_files(policies[i], "store"), "%s differs", policies[i]);
    }
    neap_file *file = neap_file_open(ctx, path_of("reverse"));
    EXPECT_VALUES(neap_file_read(file, "1.f.0.num_batches_tracked"), 6);
    cr_expect_gt(largest_magnitude(values_of(neap_file_read(file, "2.g.3.running_mean"))), 0);
}

TEST(images, a_saved_file_gives_its_depth_and_scores_the_same) {
    write_data();
    struct values loss = run_for("--depth 2 --steps 2 --save net", "val_loss");
    const char *json =
        output_of("neap train images --data ./ --init net --steps 0 --batch 10 --threads 2 --json");
    EXPECT_SAME_BITS(field(json, "val_loss"), loss);
    EXPECT_EXIT(1, IMAGES "--init net", "net: has depth 2", "--depth is 1");
    output_of(TINY "--save lm");
    EXPECT_EXIT(1, IMAGES "--init lm", "lm: has 0 couplings");
}

TEST(images, working_memory_is_flat_in_depth_and_evaluation_adds_nothing) {
    write_split("train", 10, 28);
    write_split("t10k", 25, 28);
#define ONE_STEP "--steps 1 "
    const char *json = output_of(IMAGES ONE_STEP "--json --depth 3 --val-fraction 0");
    double shallow = field(json, "working_bytes").at[0];
    cr_expect_lt(run_for(ONE_STEP "--val-fraction 0 --depth 30", "working_bytes").at[0],
                 1.1 * shallow);
    cr_expect_gt(
        run_for(ONE_STEP "--val-fraction 0 --depth 3 --memory store", "working_bytes").at[0],
        2 * shallow);
    const char *evaluated = output_of(IMAGES ONE_STEP "--json --depth 3");
    EXPECT_SAME_BITS(field(evaluated, "working_bytes"), LIST(shallow));
    EXPECT_SAME_BITS(field(evaluated, "peak_bytes"), field(json, "peak_bytes"));
}

TEST(images, a_val_fraction_takes_the_place_of_the_test_files) {
    write_split("train", TRAINING_COUNT, SIDE);
    EXPECT_EXIT(1, IMAGES, "t10k-images-idx3-ubyte: is missing", "--val-fraction 0");
    cr_expect_eq(run_for("--steps 1 --val-fraction 0", "val_loss").count, 0);
    const char *json = output_of(IMAGES "--json --epochs 1 --val-fraction 0.4");
    cr_expect(field(json, "loss").count == 3 && field(json, "val_loss").count == 1);
    EXPECT_EXIT(1, IMAGES "--val-fraction 0.99", TRAIN_IMAGES, "none to train on");
}

TEST(images, gzipped_and_dotted_names_read_like_plain_ones) {
    write_data();
    struct values plain = run_for("--steps 2", "val_loss");
    output_of("gzip train-* && mv t10k-images-idx3-ubyte t10k-images.idx3-ubyte");
    EXPECT_SAME_BITS(run_for("--steps 2", "val_loss"), plain);
}

TEST(images, bad_data_is_refused_with_the_files_name) {
    EXPECT_EXIT(1, IMAGES "--data absent", "absent: cannot open");
    EXPECT_EXIT(1, IMAGES "--data text", "text: is not a folder");
    EXPECT_EXIT(1, IMAGES, "no array such as " TRAIN_IMAGES);
    write_data();
    uint8_t labels[TRAINING_COUNT] = {[TEST_COUNT - 1] = CLASSES};
    write_idx("t10k-labels-idx1-ubyte", NEAP_SHAPE(TEST_COUNT), labels);
    EXPECT_EXIT(1, IMAGES, "t10k-labels-idx1-ubyte: has the label 10 at index 22");
    write_idx(TRAIN_LABELS, NEAP_SHAPE(7), labels);
    EXPECT_EXIT(1, IMAGES, TRAIN_LABELS ": has 7 labels", TRAIN_IMAGES " has 45 images");
    write_bytes(TRAIN_IMAGES,
                (struct bytes){read_bytes(path_of(TRAIN_IMAGES)).at, HEADER_BYTES + 9});
    EXPECT_EXIT(1, IMAGES, TRAIN_IMAGES ": is cut off");
    write_idx(TRAIN_IMAGES, NEAP_SHAPE(7), labels);
    EXPECT_EXIT(1, IMAGES, TRAIN_IMAGES ": holds", "rank 1");
    write_split("train", 0, SIDE);
    EXPECT_EXIT(1, IMAGES, TRAIN_IMAGES ": has no images");
    write_split("train", 2, 3);
    EXPECT_EXIT(1, IMAGES, TRAIN_IMAGES ": has images of 3 by 3");
}

TEST(images, saving_never_overwrites_the_data) {
    write_data();
    EXPECT_EXIT(2, IMAGES "--overwrite --save t10k-labels-idx1-ubyte", "would overwrite");
}

TEST(images, a_captured_run_records_its_short_batch_apart) {
    write_split("train", 7, SIDE);
    write_split("t10k", 5, SIDE);
    expect_capture_to_change_nothing(
        "images --data . --depth 1 --batch 4 --dropout 0.1 --threads 2", 2);
}

TEST(images, a_run_resumes_across_epochs_with_the_same_bits_and_only_on_its_own_images) {
    write_split("train", 5, 4);
    write_split("t10k", 2, 4);
    expect_resuming_to_change_nothing(
        (struct resumption){"neap train images --data .",
                            "--depth 1 --batch 3 --dropout 0.1 --schedule constant --threads 1",
                            "--memory store", .half = heavy(5, 1)});
    EXPECT_EXIT(1, "neap train images --data . --resume parts --val-fraction 0.5",
                "without --val-fraction");
    write_split("train", 6, 4);
    EXPECT_EXIT(1, "neap train images --data . --resume parts", "other data");
}
