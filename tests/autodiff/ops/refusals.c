/* What ops refuse, and that the message names the op and the cause. */
#include "tests/support/support.h"

#define ZEROS(...) neap_zeros(ctx, NEAP_F32, NEAP_SHAPE(__VA_ARGS__))
#define INDICES(...) neap_zeros(ctx, NEAP_I32, NEAP_SHAPE(__VA_ARGS__))
#define FLAGS(...) neap_zeros(ctx, NEAP_BOOL, NEAP_SHAPE(__VA_ARGS__))

TEST(refusals, operands_must_broadcast) {
    EXPECT_REFUSED(neap_add(ZEROS(2, 3), ZEROS(4)), SHAPE, "add", "[2, 3]", "[4]");
    EXPECT_REFUSED(neap_less(ZEROS(2), ZEROS(0)), SHAPE, "less", "[2]", "[0]");
    EXPECT_REFUSED(neap_where(FLAGS(3), ZEROS(1), ZEROS(2)), SHAPE, "where", "[3]", "[2]");
    EXPECT_REFUSED(neap_broadcast(ZEROS(2, 3), NEAP_SHAPE(3)), SHAPE, "[2, 3]", "[3]");
    EXPECT_REFUSED(neap_broadcast(ZEROS(2), NEAP_SHAPE(2, 1)), SHAPE, "[2]", "[2, 1]");
}

TEST(refusals, dtypes_are_never_promoted) {
    neap_tensor doubles = neap_zeros(ctx, NEAP_F64, NEAP_SHAPE(2));
    EXPECT_REFUSED(neap_mul(ZEROS(2), doubles), DTYPE, "mul", "f32", "f64");
    EXPECT_REFUSED(neap_equal(ZEROS(2), INDICES(2)), DTYPE, "equal", "f32", "32");
    EXPECT_REFUSED(neap_where(FLAGS(2), ZEROS(2), doubles), DTYPE, "where", "f64");
    EXPECT_REFUSED(neap_matmul(ZEROS(2), doubles), DTYPE, "matmul", "f64");
    EXPECT_REFUSED(neap_apply_linear(ZEROS(2), ZEROS(2, 2), doubles), DTYPE, "linear", "f64");
    EXPECT_REFUSED(neap_apply_rms_norm(ZEROS(2), doubles, 1), DTYPE, "rms", "f64");
    EXPECT_REFUSED(neap_concatenate((neap_tensor[]){ZEROS(2), doubles}, 2, 0), DTYPE, "f64");
    EXPECT_REFUSED(neap_squared_error(ZEROS(2), ZEROS(2), .weights = doubles), DTYPE, "f64");
}

TEST(refusals, each_op_takes_only_its_dtypes) {
    EXPECT_REFUSED(neap_exp(INDICES(2)), DTYPE, "exp");
    EXPECT_REFUSED(neap_div(INDICES(2), INDICES(2)), DTYPE, "div");
    EXPECT_REFUSED(neap_add(FLAGS(2), FLAGS(2)), DTYPE, "add", "bool");
    EXPECT_REFUSED(neap_logical_not(ZEROS(2)), DTYPE, "bool", "f32");
    EXPECT_REFUSED(neap_where(ZEROS(2), ZEROS(2), ZEROS(2)), DTYPE, "where", "bool");
    EXPECT_REFUSED(neap_mean(INDICES(2)), DTYPE, "mean");
    EXPECT_REFUSED(neap_matmul(INDICES(2), INDICES(2)), DTYPE, "matmul");
    EXPECT_REFUSED(neap_softmax(INDICES(2), 0), DTYPE, "softmax");
    EXPECT_REFUSED(neap_gather(ZEROS(2), 0, ZEROS(2)), DTYPE, "gather", "f32");
    EXPECT_REFUSED(neap_apply_embedding(FLAGS(2), ZEROS(2, 2)), DTYPE, "embedding", "bool");
    EXPECT_REFUSED(neap_cross_entropy(ZEROS(2, 3), ZEROS(2)), DTYPE, "entropy", "f32");
    EXPECT_REFUSED(neap_random_normal(ctx, NEAP_I32, NEAP_SCALAR, neap_make_key(0)), DTYPE,
                   "normal");
    EXPECT_REFUSED(neap_cast(ZEROS(2), (neap_dtype)77), DTYPE, "77");
}

TEST(refusals, axes_must_exist_and_differ) {
    neap_tensor x = ZEROS(2, 3), parts[2];
    EXPECT_REFUSED(neap_sum(x, .axes = NEAP_AXES(2)), SHAPE, "sum", "axis 2", "[2, 3]");
    EXPECT_REFUSED(neap_max(x, .axes = NEAP_AXES(1, -1)), SHAPE, "max", "twice");
    EXPECT_REFUSED(neap_sum(x, .axes = {.count = 99}), SHAPE, "99");
    EXPECT_REFUSED(neap_softmax(x, -3), SHAPE, "softmax", "-3");
    EXPECT_REFUSED(neap_transpose(x, 0, INT32_MIN), SHAPE, "transpose", "-2147483648");
    EXPECT_REFUSED(neap_permute(x, NEAP_AXES(0, 0)), SHAPE, "permute");
    EXPECT_REFUSED(neap_permute(x, NEAP_AXES(0)), SHAPE, "permute", "[2, 3]");
    EXPECT_REFUSED(neap_split(x, 5, NULL, 2, parts), SHAPE, "split", "5");
    EXPECT_REFUSED(neap_slice(neap_sum(x), 0, 0, 1), SHAPE, "slice", "[]");
}

TEST(refusals, rearranging_must_keep_the_elements) {
    neap_tensor x = ZEROS(2, 3), parts[2];
    EXPECT_REFUSED(neap_reshape(x, NEAP_SHAPE(5)), SHAPE, "reshape", "[2, 3]", "[5]");
    EXPECT_REFUSED(neap_reshape(x, NEAP_SHAPE(4, -1)), SHAPE, "reshape", "[2, 3]");
    EXPECT_REFUSED(neap_reshape(x, NEAP_SHAPE(-1, -1)), SHAPE, "reshape", "-1");
    EXPECT_REFUSED(neap_reshape(x, NEAP_SHAPE(-2, -3)), SHAPE, "reshape", "-2");
    EXPECT_REFUSED(neap_reshape(ZEROS(0, 3), NEAP_SHAPE(0, -1)), SHAPE, "reshape");
    EXPECT_REFUSED(neap_split(x, 1, NULL, 2, parts), SHAPE, "split", "2", "3");
    EXPECT_REFUSED(neap_split(x, 1, (const int64_t[]){1, 1}, 2, parts), SHAPE, "split", "3");
    EXPECT_REFUSED(neap_split(x, 1, (const int64_t[]){4, -1}, 2, parts), SHAPE, "split");
    EXPECT_REFUSED(neap_split(x, 1, (const int64_t[]){INT64_MAX, INT64_MAX}, 2, parts), SHAPE,
                   "split");
    EXPECT_REFUSED(neap_split(x, 1, NULL, 0, parts), ARGUMENT, "split");
    EXPECT_REFUSED(neap_concatenate((neap_tensor[]){x, ZEROS(3, 3)}, 2, 1), SHAPE, "[2, 3]",
                   "[3, 3]");
    EXPECT_REFUSED(neap_concatenate((neap_tensor[]){x, ZEROS(2)}, 2, 0), SHAPE, "[2, 3]", "[2]");
}

TEST(refusals, slices_stay_inside_the_axis) {
    neap_tensor x = ZEROS(5);
    EXPECT_REFUSED(neap_slice(x, 0, 0, 6), INDEX, "slice", "6", "5");
    EXPECT_REFUSED(neap_slice(x, 0, -6, 2), INDEX, "slice", "-6", "5");
    EXPECT_REFUSED(neap_slice(x, 0, INT64_MIN, 2), INDEX, "slice");
    EXPECT_REFUSED(neap_slice(x, 0, 3, 2), INDEX, "slice", "3", "2");
    EXPECT_REFUSED(neap_slice_step(x, 0, 0, 5, 0), ARGUMENT, "step", "0");
    EXPECT_REFUSED(neap_slice_step(x, 0, 0, 5, -1), ARGUMENT, "step", "-1");
}

TEST(refusals, an_index_out_of_range_is_named_with_the_size) {
    neap_tensor table = ZEROS(4, 3);
    EXPECT_REFUSED(neap_apply_embedding(VECTOR(ctx, NEAP_U8, 0, 4), table), INDEX, "embedding",
                   "4");
    EXPECT_REFUSED(neap_apply_embedding(VECTOR(ctx, NEAP_I32, -1), table), INDEX, "-1", "4");
    EXPECT_REFUSED(neap_apply_embedding(VECTOR(ctx, NEAP_I64, 0x1p32), table), INDEX, "4294967296");
    EXPECT_REFUSED(neap_apply_embedding(INDICES(1), ZEROS(0, 3)), INDEX, "embedding", "0");
    EXPECT_REFUSED(neap_gather(ZEROS(3), 0, VECTOR(ctx, NEAP_I64, 1, 7)), INDEX, "gather", "7",
                   "3");
    EXPECT_REFUSED(neap_cross_entropy(table, VECTOR(ctx, NEAP_I32, 0, 9, 0, 0)), INDEX, "9", "3");
    EXPECT_REFUSED(neap_cross_entropy(table, VECTOR(ctx, NEAP_I32, 0, 0, 0, -1)), INDEX, "-1", "3");
}

TEST(refusals, network_ops_name_both_shapes) {
    neap_tensor x = ZEROS(8, 128), heads = ZEROS(2, 3, 5, 4);
    EXPECT_REFUSED(neap_matmul(x, x), SHAPE, "matmul", "[8, 128]");
    EXPECT_REFUSED(neap_matmul(ZEROS(2, 1, 1), ZEROS(3, 1, 1)), SHAPE, "[2]", "[3]");
    EXPECT_REFUSED(neap_matmul(neap_sum(x), x), SHAPE, "matmul", "[]");
    EXPECT_REFUSED(neap_apply_linear(x, ZEROS(4, 256), NEAP_NONE), SHAPE,
                   "linear wants [.., 256], got [8, 128]");
    EXPECT_REFUSED(neap_apply_linear(x, ZEROS(4, 128), ZEROS(5)), SHAPE, "[4]", "[5]");
    EXPECT_REFUSED(neap_apply_linear(x, ZEROS(128), NEAP_NONE), SHAPE, "linear", "[128]");
    EXPECT_REFUSED(neap_apply_embedding(INDICES(2), ZEROS(4)), SHAPE, "embedding", "[4]");
    EXPECT_REFUSED(neap_gather(x, 1, INDICES(7, 1)), SHAPE, "gather", "[7, 1]");
    EXPECT_REFUSED(neap_apply_layer_norm(x, NEAP_NONE, ZEROS(64), 1), SHAPE, "64", "128");
    EXPECT_REFUSED(neap_apply_rms_norm(neap_sum(x), NEAP_NONE, 1), SHAPE, "rms", "scalar");
    EXPECT_REFUSED(neap_cross_entropy(x, INDICES(7)), SHAPE, "[7]", "8");
    EXPECT_REFUSED(neap_squared_error(x, ZEROS(8, 1)), SHAPE, "[8, 128]", "[8, 1]");
    EXPECT_REFUSED(neap_squared_error(x, x, .weights = ZEROS(128)), SHAPE, "[8]", "[128]");
    EXPECT_REFUSED(neap_apply_attention(x, x, x), SHAPE, "attention", "[8, 128]");
    EXPECT_REFUSED(neap_apply_attention(heads, heads, ZEROS(2, 3, 6, 4)), SHAPE, "[2, 3, 6, 4]");
    EXPECT_REFUSED(neap_apply_attention(ZEROS(2, 1, 5, 4), heads, heads), SHAPE, "[2, 1, 5, 4]");
    EXPECT_REFUSED(neap_apply_attention(heads, heads, heads, .key_mask = FLAGS(2, 4)), SHAPE,
                   "[2, 4]");
    EXPECT_REFUSED(neap_apply_attention(heads, heads, heads, .key_mask = ZEROS(2, 5)), DTYPE,
                   "bool");
    EXPECT_REFUSED(neap_random_categorical(ZEROS(2, 0), neap_make_key(0)), SHAPE, "[2, 0]");
}

TEST(refusals, senseless_numbers_are_named) {
    neap_tensor x = ZEROS(1, 1, 1, 2);
    neap_key key = neap_make_key(0);
    EXPECT_REFUSED(neap_clamp(x, 2, 1), ARGUMENT, "clamp", "2", "1");
    EXPECT_REFUSED(neap_clamp(x, NAN, 1), ARGUMENT, "clamp", "nan");
    EXPECT_REFUSED(neap_add_scalar(INDICES(2), 0.5), DTYPE, "0.5");
    EXPECT_REFUSED(neap_mul_scalar(INDICES(2), INFINITY), DTYPE, "inf");
    EXPECT_REFUSED(neap_apply_dropout(x, 1.5, key), ARGUMENT, "dropout", "1.5");
    EXPECT_REFUSED(neap_apply_dropout(x, -0.5, key), ARGUMENT, "dropout", "-0.5");
    EXPECT_REFUSED(neap_apply_dropout(x, NAN, key), ARGUMENT, "dropout", "nan");
    EXPECT_REFUSED(neap_apply_layer_norm(x, NEAP_NONE, NEAP_NONE, -1), ARGUMENT, "eps", "-1");
    EXPECT_REFUSED(neap_apply_attention(x, x, x, .scale = NAN), ARGUMENT, "scale");
    EXPECT_REFUSED(neap_squared_error(x, x, .reduction = (neap_reduction)7), ARGUMENT, "reduction");
    EXPECT_REFUSED(neap_random_integers(ctx, NEAP_I32, NEAP_SCALAR, 3, 3, key), ARGUMENT, "3");
    EXPECT_REFUSED(neap_random_integers(ctx, NEAP_U8, NEAP_SCALAR, 0, 300, key), ARGUMENT, "300");
}
