/* Loading a layer's tree: all of it, or on any fault none of it. */
#include "tests/support/folder.h"

FOLDER_SUITE(loading);

static neap_layer *make_stack(neap_ctx *ctx) {
    neap_layer *stack = neap_reversible(neap_root(ctx), "body");
    neap_layer *block = neap_coupling(stack, NULL);
    neap_mlp(block, "f", 4, 8);
    neap_mlp(block, "g", 4, 8);
    return stack;
}

/* "weight" [1, 2], "bias" [1] and the int32 state "count" [1]. */
static neap_layer *make_small(neap_ctx *ctx) {
    neap_layer *layer = neap_linear(neap_root(ctx), NULL, 2, 1);
    neap_state(layer, "count", VECTOR(ctx, NEAP_I32, 3));
    return layer;
}

/* Leaves out what is NEAP_NONE. */
static const char *save_small(neap_tensor weight, neap_tensor bias, neap_tensor count,
                              neap_tensor extra) {
    neap_named_tensor all[] = {
        {"weight", weight}, {"bias", bias}, {"count", count}, {"extra", extra}};
    int kept = 0;
    for (int i = 0; i < LENGTH(all); i++)
        if (!neap_is_none(all[i].tensor))
            all[kept++] = all[i];
    neap_save_tensors(weight.ctx, path_of("small"), all, kept);
    return path_of("small");
}

TEST(loading, a_tree_comes_back_under_pytorchs_names) {
    neap_ctx *other = OPEN(.seed = 99);
    make_stack(ctx);
    make_stack(other);
    cr_assert_not(same_bits(weights_of(neap_root(other)), weights_of(neap_root(ctx))));
    neap_save(neap_root(ctx), path_of("tree"));
    cr_expect_eq(neap_load(neap_root(other), path_of("tree")), NEAP_OK);
    EXPECT_SAME_BITS(weights_of(neap_root(other)), weights_of(neap_root(ctx)));
    close_context(other);

    neap_file *file = neap_file_open(ctx, path_of("tree"));
    EXPECT_SHAPE(neap_file_read(file, "body.0.g.up.weight"), 8, 4);
    cr_expect(neap_file_list(file, 11, NULL) && !neap_file_list(file, 12, NULL));
}

TEST(loading, a_stacks_fraction_bits_travel_as_metadata) {
    neap_layer *stack = make_stack(ctx);
    neap_optim *sgd = neap_sgd(stack);
    neap_backward(neap_mean(neap_call(stack, neap_full(ctx, NEAP_F32, NEAP_SHAPE(1, 4), 1e6))));
    neap_update(sgd);
    int bits = neap_fraction_bits(stack);
    cr_assert(bits >= 0 && bits < 20);
    neap_save(neap_root(ctx), path_of("tree"));
    cr_expect_str_eq(
        neap_file_metadata(neap_file_open(ctx, path_of("tree")), "neap.setting.body.fraction_bits"),
        text("%d", bits));

    neap_ctx *other = OPEN();
    neap_layer *loaded = make_stack(other);
    neap_load(neap_root(other), path_of("tree"));
    cr_expect_eq(neap_fraction_bits(loaded), bits);
    close_context(other);
}

TEST(loading, a_setting_is_optional_but_must_make_sense) {
    neap_layer *stack = make_stack(ctx);
    neap_load(stack, write_safetensors("none", "{}", LITERAL("")), .allow_missing = true);
    cr_expect_eq(neap_fraction_bits(stack), 20);
    const char *path = write_safetensors(
        "bad", "{'__metadata__':{'neap.setting.fraction_bits':'64'}}", LITERAL(""));
    EXPECT_REFUSED(neap_load(stack, path, .allow_missing = true), FILE, "fraction_bits is 64");
    cr_expect_eq(neap_fraction_bits(stack), 20);
}

TEST(loading, floats_convert_and_integers_widen) {
    neap_layer *layer = make_small(ctx);
    const char *path =
        write_safetensors("mixed",
                          "{'weight':{'dtype':'F16','shape':[1,2],'data_offsets':[0,4]},"
                          "'bias':{'dtype':'BF16','shape':[1],'data_offsets':[4,6]},"
                          "'count':{'dtype':'U16','shape':[1],'data_offsets':[6,8]}}",
                          ARRAY(uint16_t, 0x3C00, 0xC000, 0x4040, 50000));
    neap_load(layer, path);
    EXPECT_SAME_BITS(weights_of(layer), LIST(1, -2, 3, 50000));
    neap_load(layer, save_small(TENSOR(ctx, NEAP_F64, NEAP_SHAPE(1, 2), 0.1, 4),
                                VECTOR(ctx, NEAP_F64, 5), VECTOR(ctx, NEAP_U8, 6), NEAP_NONE));
    EXPECT_SAME_BITS(weights_of(layer), LIST((float)0.1, 4, 5, 6));
}

TEST(loading, a_file_that_does_not_fit_changes_no_weight) {
    neap_layer *layer = make_small(ctx);
    struct values before = weights_of(layer);
    neap_tensor weight = neap_ones(ctx, NEAP_F32, NEAP_SHAPE(1, 2)), none = NEAP_NONE;
    neap_tensor bias = VECTOR(ctx, NEAP_F32, 1), count = VECTOR(ctx, NEAP_I32, 1);
    const struct {
        neap_tensor bias, count, extra;
        neap_status status;
        const char *cause;
    } cases[] = {
        {none, none, none, NEAP_ERROR_FILE, "lacks bias and 1 more"},
        {bias, count, bias, NEAP_ERROR_FILE, "holds extra"},
        {weight, count, none, NEAP_ERROR_SHAPE, "bias is [1, 2], but the model wants [1]"},
        {count, count, none, NEAP_ERROR_DTYPE, "bias is I32, but the model wants F32"},
        {bias, bias, none, NEAP_ERROR_DTYPE, "count is F32"},
        {bias, VECTOR(ctx, NEAP_I64, 1), none, NEAP_ERROR_DTYPE, "count is I64"},
        {VECTOR(ctx, NEAP_F32, NAN), count, none, NEAP_ERROR_NOT_FINITE, "element 0 of bias"},
        {VECTOR(ctx, NEAP_F64, 1e39), count, none, NEAP_ERROR_NOT_FINITE, "not finite in f32"},
    };
    for (int i = 0; i < LENGTH(cases); i++) {
        const char *path = save_small(weight, cases[i].bias, cases[i].count, cases[i].extra);
        cr_expect_eq(neap_load(layer, path), cases[i].status);
        EXPECT_ERROR(ctx, cases[i].status, path, cases[i].cause);
        EXPECT_SAME_BITS(weights_of(layer), before);
    }
    struct bytes cut = read_bytes(save_small(weight, bias, count, none));
    cut.length -= 4;
    EXPECT_REFUSED(neap_load(layer, write_bytes("cut", cut)), FILE, "16 bytes of data", "has 12");
    EXPECT_SAME_BITS(weights_of(layer), before);
}

TEST(loading, missing_and_extra_tensors_can_each_be_allowed) {
    neap_layer *layer = make_small(ctx);
    neap_tensor bias = VECTOR(ctx, NEAP_F32, 2);
    const char *path =
        save_small(neap_ones(ctx, NEAP_F32, NEAP_SHAPE(1, 2)), bias, NEAP_NONE, bias);
    EXPECT_REFUSED(neap_load(layer, path, .allow_missing = true), FILE, "holds extra");
    EXPECT_REFUSED(neap_load(layer, path, .allow_extra = true), FILE, "lacks count");
    neap_load(layer, path, .allow_missing = true, .allow_extra = true);
    EXPECT_SAME_BITS(weights_of(layer), LIST(1, 1, 2, 3));
}

TEST(loading, state_may_hold_infinities) {
    neap_tensor mask = neap_state(neap_root(ctx), "mask", VECTOR(ctx, NEAP_F32, 0, -INFINITY));
    neap_save(neap_root(ctx), path_of("mask"));
    neap_assign(mask, neap_scalar_like(mask, 1));
    neap_load(neap_root(ctx), path_of("mask"));
    EXPECT_VALUES(mask, 0, -INFINITY);
}

TEST(loading, a_large_weight_loads_in_a_small_part_of_its_size) {
    neap_layer *layer = neap_linear(neap_root(ctx), "wide", 700, 700);
    struct values saved = weights_of(layer);
    neap_save(layer, path_of("wide"));
    neap_assign(neap_weight(layer, "weight"), neap_scalar(ctx, NEAP_F32, 0));
    neap_reset_peaks(ctx);
    neap_load(layer, path_of("wide"));
    cr_expect_lt(neap_peak_bytes(ctx, NEAP_MEMORY_WORKING),
                 neap_live_bytes(ctx, NEAP_MEMORY_WEIGHTS) / 8);
    EXPECT_SAME_BITS(weights_of(layer), saved);
}

TEST(loading, converting_takes_no_room_in_the_budget) {
    neap_ctx *tight = OPEN(.seed = 5, .budget = NEAP_KIB(128));
    neap_ctx *wide = OPEN(.dtype = NEAP_F64), *both[] = {wide, tight};
    for (int i = 0; i < 2; i++) {
        neap_parameter(neap_root(both[i]), "small", NEAP_SHAPE(4), NEAP_CONSTANT(i));
        neap_parameter(neap_root(both[i]), "large", NEAP_SHAPE(25000), NEAP_CONSTANT(i));
    }
    neap_save(neap_root(wide), path_of("weights"));
    close_context(wide);
    neap_load(neap_root(tight), path_of("weights"));
    EXPECT_VALUES(neap_weight(neap_root(tight), "small"), 0, 0, 0, 0);
    EXPECT_VALUES(neap_slice(neap_weight(neap_root(tight), "large"), 0, 24999, 25000), 0);
    close_context(tight);
}

static void note_mismatch(const char *name, neap_mismatch mismatch, void *notes) {
    *(const char **)notes =
        text("%s%s%s ", *(const char **)notes, mismatch == NEAP_MISSING ? "-" : "+", name);
}

TEST(loading, a_report_names_all_that_is_missing_or_left_over) {
    neap_layer *layer = make_small(ctx);
    neap_tensor weight = TENSOR(ctx, NEAP_F32, NEAP_SHAPE(1, 2), 7, 8);
    const char *path = save_small(weight, NEAP_NONE, NEAP_NONE, weight), *notes = "";
    EXPECT_REFUSED(neap_load(layer, path, .report = note_mismatch, .user = &notes), FILE, "lacks");
    cr_expect_str_eq(notes, "-bias -count +extra ");
    notes = "";
    neap_load(layer, path, .report = note_mismatch, .user = &notes, .ignore = "count,ex*",
              .allow_missing = true);
    cr_expect_str_eq(notes, "-bias ");
    EXPECT_VALUES(neap_weight(layer, "weight"), 7, 8);
}

TEST(loading, an_ignored_weight_keeps_its_values_whatever_its_shape_in_the_file) {
    neap_layer *layer = make_small(ctx);
    struct values weight = values_of(neap_weight(layer, "weight"));
    neap_tensor seven = VECTOR(ctx, NEAP_F32, 7);
    neap_load(layer, save_small(seven, seven, NEAP_NONE, NEAP_NONE), .ignore = "weight,count");
    EXPECT_SAME_BITS(values_of(neap_weight(layer, "weight")), weight);
    EXPECT_VALUES(neap_weight(layer, "bias"), 7);
}

TEST(loading, either_side_may_have_the_optional_prefix) {
    neap_layer *layer = make_small(ctx), *root = neap_root(ctx);
    struct values saved = weights_of(layer);
    neap_layer *sides[] = {layer, root};
    for (int from = 0; from < 2; from++) {
        neap_save(sides[from], path_of("small"));
        neap_assign(neap_weight(layer, "bias"), VECTOR(ctx, NEAP_F32, 9));
        neap_load(sides[1 - from], path_of("small"), .optional_prefix = "0.");
        EXPECT_SAME_BITS(weights_of(layer), saved);
    }
}

TEST(loading, adapters_alone_can_be_saved_and_loaded) {
    neap_layer *layer = make_small(ctx);
    EXPECT_REFUSED(neap_save(layer, path_of("lora"), .only = "lora_*"), ARGUMENT, "'lora_*'");
    neap_add_lora(layer, 1);
    neap_save(layer, path_of("lora"), .only = "lora_*");
    const char *notes = "";
    neap_load(layer, path_of("lora"), .allow_missing = true, .report = note_mismatch,
              .user = &notes);
    cr_expect_str_eq(notes, "-weight -bias -count ");
}

TEST(loading, an_extra_tensor_of_a_narrow_type_is_passed_over) {
    neap_parameter(neap_root(ctx), "w", NEAP_SCALAR, NEAP_CONSTANT(0));
    static const char *const extras[] = {"'F8_E4M3FNUZ','shape':[3]", "'F8_E5M2FNUZ','shape':[3]",
                                         "'F4','shape':[2,3]", "'F6_E2M3','shape':[4]",
                                         "'F6_E3M2','shape':[4]"};
    for (int i = 0; i < LENGTH(extras); i++) {
        const char *header = text("{'w':{'dtype':'F32','shape':[],'data_offsets':[0,4]},"
                                  "'x':{'dtype':%s,'data_offsets':[4,7]}}",
                                  extras[i]);
        neap_assign(neap_weight(neap_root(ctx), "w"), neap_scalar(ctx, NEAP_F32, 0));
        neap_load(neap_root(ctx),
                  write_safetensors("file", header,
                                    LITERAL("\0\0\0\x40"
                                            "abc")),
                  .allow_extra = true);
        EXPECT_VALUES(neap_weight(neap_root(ctx), "w"), 2);
    }
}

TEST(loading, a_null_character_in_metadata_is_read_as_the_replacement_character) {
    const char *header = "{'__metadata__':{'a\\u0000':'b\\u0000c','d':'\\\\u0000'}}";
    neap_file *file = neap_file_open(ctx, write_safetensors("file", header, LITERAL("")));
    REQUIRE_OK(ctx);
    cr_expect_str_eq(neap_file_metadata(file, "a\uFFFD"), "b\uFFFD"
                                                          "c");
    cr_expect_str_eq(neap_file_metadata(file, "d"), "\\u0000");
}

static neap_layer *adapted(neap_ctx *ctx, const char *name, double alpha) {
    neap_layer *layer =
        neap_linear(neap_root(ctx), name, 3, 3, .weight_init = NEAP_CONSTANT(1), .bias = false);
    neap_add_lora(layer, 2, .alpha = alpha);
    return layer;
}

TEST(loading, adapters_bring_their_alpha_unless_the_model_was_given_another) {
    neap_layer *saved = adapted(ctx, "saved", 16), *fresh = adapted(ctx, "fresh", 0);
    neap_assign(neap_weight(saved, "lora_B.weight"), noise(ctx, NEAP_F32, NEAP_SHAPE(3, 2), 1));
    neap_tensor x = noise(ctx, NEAP_F32, NEAP_SHAPE(3), 2);
    neap_save(saved, path_of("adapters"), .only = "lora_*");
    neap_load(fresh, path_of("adapters"), .allow_missing = true);
    EXPECT_SAME_BITS(values_of(neap_call(fresh, x)), values_of(neap_call(saved, x)));
    EXPECT_REFUSED(neap_load(adapted(ctx, "other", 8), path_of("adapters"), .allow_missing = true),
                   FILE, "saved with alpha 16", "has 8");

    neap_layer *resumed = adapted(ctx, "resumed", 0);
    neap_save_checkpoint(saved, path_of("checkpoint"));
    neap_resume(resumed, path_of("checkpoint"));
    EXPECT_SAME_BITS(values_of(neap_call(resumed, x)), values_of(neap_call(saved, x)));
}
