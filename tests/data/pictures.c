/* Sets of pictures: their layouts, their order and their batches. tests/torch checks the pixels. */
#include "tests/support/pictures.h"

#include <stdio.h>
#include <unistd.h>

FOLDER_SUITE(pictures);

#define OPEN_SET(...) OPEN_NAMED(__VA_ARGS__, .unchecked = false)
#define OPEN_NAMED(name, ...) neap_open_pictures(ctx, path_of(name), __VA_ARGS__)

/* The first pixel of each picture in the current batch. */
static struct values shades(neap_batcher *batcher, const neap_pictures *set, int64_t first) {
    neap_tensor batch = neap_batch_pictures(batcher, set, first);
    return values_of(
        neap_slice(neap_reshape(batch, NEAP_SHAPE(neap_batch_size(batcher), -1)), 1, 0, 1));
}

static struct values all_shades(neap_ctx *ctx, const neap_pictures *set) {
    REQUIRE_OK(ctx);
    neap_batcher *batcher = neap_examples(ctx, set->count, set->count, .shuffle = false);
    neap_next_batch(batcher);
    return shades(batcher, set, 0);
}

TEST(pictures, classes_are_in_natural_order_and_take_turns) {
    write_class(ctx, "set/10", 4, 100);
    write_class(ctx, "set/9/deeper", 2, 0);
    const neap_pictures *set = OPEN_SET("set");
    EXPECT_SAME_BITS(all_shades(ctx, set), LIST(100, 0, 101, 102, 1, 103));
    cr_expect(set->class_count == 2 && strcmp(set->classes[0], "9") == 0);
    cr_expect(neap_picture_label(set, 1) == 0 && neap_picture_label(set, 2) == 1);
    cr_expect_str_eq(neap_picture_path(set, 1), path_of("set/9/deeper/0.png"));
    cr_expect(!neap_picture_path(set, 6) && neap_picture_label(set, -1) == -1);
}

TEST(pictures, litter_and_links_that_loop_change_nothing) {
    write_class(ctx, "set/a", 2, 0);
    write_class(ctx, "set/b", 2, 9);
    uint64_t clean = OPEN_SET("set")->fingerprint;
    write_class(ctx, "set/.ipynb_checkpoints", 1, 0);
    write_class(ctx, "set/__MACOSX/a", 1, 0);
    write_picture(ctx, "set/preview.png", NEAP_SHAPE(3, 2, 2), 0);
    static const char *const litter[] = {"._0.png", "Thumbs.db", "notes.txt", "README", "0.png~"};
    for (int i = 0; i < LENGTH(litter); i++)
        write_bytes(text("set/a/%s", litter[i]), LITERAL("litter"));
    cr_assert(mkdir(path_of("set/empty"), S_IRWXU) == 0 && symlink("..", path_of("set/b/up")) == 0);
    cr_expect_eq(OPEN_SET("set")->fingerprint, clean);
    cr_assert(rename(path_of("set/b/1.png"), path_of("set/b/1")) == 0);
    cr_expect_eq(OPEN_SET("set")->fingerprint, clean);
    cr_expect_neq(OPEN_SET("set", .height = 4, .width = 4)->fingerprint, clean);
    write_bytes("set/a/2.HEIC", LITERAL("from a phone"));
    EXPECT_REFUSED(OPEN_SET("set"), FILE, "2.HEIC: is a picture", "only PNG and JPEG");
}

TEST(pictures, train_and_val_are_parts_unless_train_is_a_class) {
    write_class(ctx, "set/train/a", 1, 1);
    write_class(ctx, "set/train/b", 1, 2);
    write_class(ctx, "set/test", 1, 3);
    cr_expect(!neap_has_validation_part(ctx, path_of("set")), "those have no classes");
    write_class(ctx, "set/Valid/b", 1, 4);
    cr_expect(neap_has_validation_part(ctx, path_of("set")));
    const neap_pictures *training = OPEN_SET("set");
    EXPECT_SAME_BITS(all_shades(ctx, training), LIST(1, 2));
    const neap_pictures *validation =
        OPEN_SET("set", .validation = true, .classes = training->classes, .class_count = 2);
    EXPECT_SAME_BITS(all_shades(ctx, validation), LIST(4));
    cr_expect_eq(neap_picture_label(validation, 0), 1);
    EXPECT_REFUSED(OPEN_SET("set", .classes = training->classes, .class_count = 1), FILE,
                   "the class 'b', which the model lacks");
    cr_expect_eq(
        OPEN_SET("set", .classes = training->classes, .class_count = 1, .new_classes = true)
            ->class_count,
        2);

    write_class(ctx, "vehicles/train", 1, 0);
    write_class(ctx, "vehicles/bus", 1, 0);
    cr_expect_str_eq(OPEN_SET("vehicles")->classes[1], "train");
}

TEST(pictures, batches_hold_the_batchers_pictures_however_it_moves) {
    enum { COUNT = 40, FIRST = 3 };
    write_class(ctx, "set", COUNT, 0);
    const neap_pictures *set = OPEN_SET("set", .unlabelled = true);
    neap_batcher *batchers[] = {neap_examples(ctx, COUNT - FIRST, 8, .epochs = NEAP_ENDLESS),
                                neap_examples(ctx, COUNT - FIRST, 30, .epochs = 90, .seed = 1)};
    uint64_t state = 1;
    for (int i = 0; i < 100; i++) {
        neap_batcher *batcher = batchers[next_below(&state, 8) == 0];
        if (next_below(&state, 10) == 0)
            neap_seek_batch(batcher, next_below(&state, 9));
        cr_assert(neap_next_batch(batcher));
        if (next_below(&state, 4) == 0)
            neap_narrow_batch(batcher, 2, 3);
        struct values got = shades(batcher, set, FIRST);
        for (int j = 0; j < got.count; j++)
            cr_assert_eq(got.at[j], FIRST + neap_batch_indices(batcher)[j]);
    }
    EXPECT_REFUSED(neap_batch_labels(batchers[0], set, 0), ARGUMENT, "without labels");
    EXPECT_REFUSED(neap_batch_pictures(batchers[0], set, FIRST + 1), ARGUMENT, "the set has 40");
}

TEST(pictures, a_file_that_goes_missing_is_named_by_its_batch) {
    write_class(ctx, "set", 2, 0);
    const neap_pictures *set = OPEN_SET("set", .unlabelled = true);
    neap_batcher *batcher = neap_examples(ctx, 2, 2);
    cr_assert(neap_next_batch(batcher) && unlink(path_of("set/1.png")) == 0);
    EXPECT_REFUSED(neap_batch_pictures(batcher, set, 0), FILE, "1.png: cannot read");
}

TEST(pictures, arrays_are_found_by_their_names_with_any_channels_and_classes) {
    static const char *const names[][2] = {{"x_train.npy", "y_train.npy"},
                                           {"X_train.npy", "y_train.npy"},
                                           {"train-images.npy", "train-labels.npy"},
                                           {"images.npy", "labels.npy"}};
    for (int i = 0; i < LENGTH(names); i++) {
        neap_write_npy(counting(ctx, NEAP_U8, NEAP_SHAPE(2, 4, 4, 5)), path_of(names[i][0]));
        neap_write_npy(VECTOR(ctx, NEAP_I64, 300, 0), path_of(names[i][1]));
        const neap_pictures *set = OPEN_SET(i % 2 ? "." : names[i][0]);
        EXPECT_SAME_BITS(all_shades(ctx, set), LIST(0, 80));
        cr_expect(set->channels == 5 && set->width == 4 && set->class_count == 301);
        cr_assert(unlink(path_of(names[i][1])) == 0);
        EXPECT_REFUSED(OPEN_SET("."), FILE, "is missing");
        cr_assert(unlink(path_of(names[i][0])) == 0);
    }
    write_idx("train-images-idx4-ubyte", NEAP_SHAPE(1, 3, 4, 5), (uint8_t[60]){7});
    write_idx("train-labels-idx1-ubyte", NEAP_SHAPE(1), (uint8_t[]){2});
    const neap_pictures *set = OPEN_SET(".");
    cr_expect(set->channels == 3 && set->width == 5 && set->class_count == 3);
}

TEST(pictures, senseless_arrays_and_options_are_refused) {
    neap_write_npy(neap_full(ctx, NEAP_F32, NEAP_SHAPE(1, 4, 4), -0.5), path_of("x.npy"));
    EXPECT_REFUSED(OPEN_SET("x.npy"), FILE, "x.npy: has the value -0.5");
    neap_write_npy(neap_ones(ctx, NEAP_U8, NEAP_SHAPE(1, 4, 4, 2)), path_of("x.npy"));
    neap_write_npy(VECTOR(ctx, NEAP_F32, 0.5), path_of("y.npy"));
    EXPECT_REFUSED(OPEN_SET("x.npy"), FILE, "y.npy: has the label 0.5");
    EXPECT_REFUSED(OPEN_SET("x.npy", .channels = 3), FILE, "2 channels, which cannot become 3");
    EXPECT_REFUSED(OPEN_SET("x.npy", .height = 3), ARGUMENT, ".height and a .width");
    EXPECT_REFUSED(OPEN_SET("x.npy", .class_count = 3), ARGUMENT, ".classes");
    write_bytes("set.npz", LITERAL("PK"));
    EXPECT_REFUSED(OPEN_SET("set.npz"), FILE, "unpack it");
    EXPECT_REFUSED(neap_write_png(neap_ones(ctx, NEAP_U8, NEAP_SHAPE(2, 4, 4)), path_of("a.png")),
                   SHAPE, "[1 or 3, height, width]");
    neap_batcher *batcher = neap_examples(ctx, 2, 2);
    neap_next_batch(batcher);
    const neap_pictures *imagined =
        neap_imagine_pictures(ctx, 2, .height = 4, .width = 4, .channels = 1);
    EXPECT_REFUSED(neap_batch_pictures(batcher, imagined, 0), ARGUMENT, "only plans");
}

TEST(pictures, a_written_png_reads_back) {
    neap_tensor pixels = counting(ctx, NEAP_U8, NEAP_SHAPE(3, 5, 7));
    const char *path = path_of("a.png");
    neap_write_png(pixels, path);
    neap_batcher *batcher = neap_examples(ctx, 1, 1);
    neap_next_batch(batcher);
    EXPECT_SAME_BITS(values_of(neap_batch_pictures(batcher, neap_list_pictures(ctx, &path, 1), 0)),
                     values_of(pixels));
}
