/* Making tensors, getting their values in and out, and printing them. */
#include "tests/support/support.h"

#include <stdlib.h>

TEST(values, every_dtype_comes_back_as_it_went_in) {
    const char *names[] = {"f32", "f64", "int32", "int64", "uint8", "bool"};
    const size_t sizes[] = {4, 8, 4, 8, 1, 1};
    for (int i = 0; i < LENGTH(names); i++) {
        neap_dtype dtype = (neap_dtype)i;
        cr_expect_str_eq(neap_dtype_name(dtype), names[i]);
        cr_assert_eq(neap_dtype_size(dtype), sizes[i]);
        uint8_t in[6 * 8], out[sizeof in] = {0};
        for (size_t byte = 0; byte < sizeof in; byte++)
            in[byte] = (uint8_t)(dtype == NEAP_BOOL ? byte % 2 : 37 * byte + 1);
        neap_tensor x = neap_from_array(ctx, dtype, NEAP_SHAPE(2, 3), in);
        cr_expect_eq(neap_dtype_of(x), dtype);
        cr_assert_eq(neap_to_array(x, dtype, out, 6), NEAP_OK);
        cr_expect_arr_eq(in, out, 6 * sizes[i]);
    }
    cr_expect_str_eq(neap_dtype_name((neap_dtype)-1), "?");
    cr_expect_eq(neap_dtype_size((neap_dtype)99), 0);
}

TEST(values, the_callers_array_is_copied_at_once) {
    float array[] = {1, 2};
    neap_tensor x = neap_from_array(ctx, NEAP_F32, NEAP_SHAPE(2), array);
    array[0] = 9;
    EXPECT_VALUES(x, 1, 2);
}

TEST(values, reading_converts_and_follows_the_logical_order) {
    neap_tensor x = TENSOR(ctx, NEAP_F32, NEAP_SHAPE(2, 2), -1.9, 1e20, NAN, 2.5);
    int32_t out[4];
    cr_assert_eq(neap_to_array(neap_transpose(x, 0, 1), NEAP_I32, out, 4), NEAP_OK);
    cr_expect_arr_eq(out, ((int32_t[]){-1, 0, INT32_MAX, 2}), sizeof out);
}

TEST(values, scalars_and_empty_tensors_have_their_shapes) {
    neap_tensor scalar = neap_scalar_like(neap_ones(ctx, NEAP_I64, NEAP_SHAPE(3)), 7);
    cr_expect(neap_rank(scalar) == 0 && neap_count(scalar) == 1 &&
              neap_dtype_of(scalar) == NEAP_I64);
    cr_expect_eq(value_of(scalar), 7);
    neap_tensor empty = neap_from_array(ctx, NEAP_F32, NEAP_SHAPE(3, 0, 2), NULL);
    cr_expect(neap_count(empty) == 0 && neap_dim(empty, 0) == 3 && neap_dim(empty, -1) == 2);
    cr_expect_eq(neap_to_array(empty, NEAP_F32, NULL, 0), NEAP_OK);
    EXPECT_VALUES(neap_full(ctx, NEAP_U8, NEAP_SHAPE(2), 200), 200, 200);
}

TEST(values, assign_broadcasts_and_converts) {
    neap_tensor x = neap_zeros(ctx, NEAP_F32, NEAP_SHAPE(2, 2));
    cr_expect_eq(neap_assign(x, VECTOR(ctx, NEAP_I32, 1, 2)), NEAP_OK);
    EXPECT_VALUES(x, 1, 2, 1, 2);
    EXPECT_REFUSED(neap_assign(neap_slice(x, 0, 0, 1), x), SHAPE, "[1, 2]", "[2, 2]");
    EXPECT_REFUSED(neap_assign(neap_broadcast(neap_slice(x, 0, 0, 1), NEAP_SHAPE(2, 2)), x),
                   ARGUMENT, "broadcast");
}

TEST(values, assign_reads_the_old_values_where_source_and_target_overlap) {
    neap_tensor x = counting(ctx, NEAP_F32, NEAP_SHAPE(2, 2));
    neap_assign(x, neap_transpose(x, 0, 1));
    EXPECT_VALUES(x, 0, 2, 1, 3);
    neap_tensor row = counting(ctx, NEAP_F32, NEAP_SHAPE(4));
    neap_assign(neap_slice(row, 0, 1, 4), neap_slice(row, 0, 0, 3));
    EXPECT_VALUES(row, 0, 0, 1, 2);
}

TEST(values, senseless_shapes_and_arrays_are_named) {
    neap_tensor x = VECTOR(ctx, NEAP_F32, 1, 2);
    double out[3];
    EXPECT_REFUSED(neap_zeros(ctx, NEAP_F32, NEAP_SHAPE(2, -3)), SHAPE, "-3");
    EXPECT_REFUSED(neap_zeros(ctx, NEAP_F32, (neap_shape){.rank = 9}), SHAPE, "9");
    EXPECT_REFUSED(neap_zeros(ctx, NEAP_F32, (neap_shape){.rank = -1}), SHAPE, "-1");
    EXPECT_REFUSED(neap_zeros(ctx, (neap_dtype)42, NEAP_SCALAR), DTYPE, "42");
    EXPECT_REFUSED(neap_from_array(ctx, NEAP_F32, NEAP_SHAPE(2), NULL), ARGUMENT, "NULL");
    EXPECT_REFUSED(neap_to_array(x, NEAP_F64, NULL, 2), ARGUMENT, "NULL");
    EXPECT_REFUSED(neap_to_array(x, NEAP_F64, out, 3), SHAPE, "2", "3");
    EXPECT_REFUSED(neap_to_array(x, (neap_dtype)42, out, 2), DTYPE, "42");
    EXPECT_REFUSED(neap_item(x, out), SHAPE, "[2]");
    EXPECT_REFUSED(neap_dim(x, 1), SHAPE, "axis 1", "[2]");
}

TEST(values, a_size_that_overflows_is_named) {
    const int64_t big = (int64_t)1 << 32;
    neap_tensor one = neap_ones(ctx, NEAP_F32, NEAP_SHAPE(1, 1));
    neap_tensor row = neap_broadcast(one, NEAP_SHAPE(1, big)), column = neap_transpose(row, 0, 1);
    EXPECT_REFUSED(neap_zeros(ctx, NEAP_U8, NEAP_SHAPE(big, big)), OVERFLOW, "4294967296");
    EXPECT_REFUSED(neap_zeros(ctx, NEAP_F64, NEAP_SHAPE(INT64_MAX / 2)), OVERFLOW,
                   "4611686018427387903");
    EXPECT_REFUSED(neap_zeros(ctx, NEAP_U8, NEAP_SHAPE(0, big, big)), OVERFLOW, "4294967296");
    EXPECT_REFUSED(neap_broadcast(one, NEAP_SHAPE(big, big)), OVERFLOW, "4294967296");
    EXPECT_REFUSED(neap_reshape(one, NEAP_SHAPE(big, big, -1)), OVERFLOW, "4294967296");
    EXPECT_REFUSED(neap_add(row, column), OVERFLOW, "add", "4294967296");
    EXPECT_REFUSED(neap_matmul(column, row), OVERFLOW, "matmul", "4294967296");
    EXPECT_REFUSED(neap_linear(neap_root(ctx), "wide", big, big), OVERFLOW, "wide", "4294967296");
    EXPECT_REFUSED(neap_attention(neap_root(ctx), "wide", INT64_MAX, 1), OVERFLOW, "wide");
}

TEST(values, more_elements_than_an_int_holds_are_counted_and_addressed_or_refused) {
    const int64_t count = ((int64_t)1 << 31) + 4096;
    neap_ctx *small = OPEN(.budget = NEAP_MIB(64));
    neap_tensor pairs = neap_broadcast(VECTOR(small, NEAP_F32, 1, 2), NEAP_SHAPE(count / 2, 2));
    cr_expect_eq(neap_count(pairs), count);
    EXPECT_VALUES(neap_slice(pairs, 0, count / 2 - 1, NEAP_TO_END), 1, 2);
    neap_exp(pairs);
    EXPECT_ERROR(small, NEAP_ERROR_MEMORY, "exp", "budget");
    close_context(small);
}

static const char *printed(neap_tensor x) {
    char *buffer = NULL;
    size_t length = 0;
    FILE *stream = open_memstream(&buffer, &length);
    cr_assert_not_null(stream);
    cr_expect_eq(neap_print(x, stream), NEAP_OK);
    cr_assert_eq(fclose(stream), 0);
    const char *copy = memcpy(scratch(length + 1), buffer, length);
    free(buffer);
    return copy;
}

static void expect_in_order(const char *all, const char *const *fragments) {
    for (const char *rest = all; *fragments; fragments++) {
        rest = strstr(rest, *fragments);
        cr_assert_not_null(rest, "no \"%s\" in its place in:\n%s", *fragments, all);
        rest += strlen(*fragments);
    }
}

#define EXPECT_PRINTED(x, ...) expect_in_order(printed(x), (const char *const[]){__VA_ARGS__, NULL})

TEST(printing, shows_dtype_shape_and_logical_values) {
    neap_tensor x = TENSOR(ctx, NEAP_F32, NEAP_SHAPE(2, 2), 1.5, NAN, -INFINITY, 1e-8);
    EXPECT_PRINTED(neap_transpose(x, 0, 1), "f32", "[2, 2]", "1.5", "-inf", "\n", "nan", "1e-08",
                   "\n");
    EXPECT_PRINTED(VECTOR(ctx, NEAP_BOOL, 1, 0), "bool", "true", "false");
    EXPECT_PRINTED(neap_from_array(ctx, NEAP_I64, NEAP_SCALAR, &(int64_t){INT64_MAX}), "[]",
                   "9223372036854775807");
    EXPECT_PRINTED(neap_zeros(ctx, NEAP_U8, NEAP_SHAPE(2, 0)), "[2, 0]");
}

TEST(printing, leaves_out_the_middle_of_a_large_tensor) {
    neap_tensor x = counting(ctx, NEAP_I32, NEAP_SHAPE(100, 100));
    EXPECT_PRINTED(x, "[100, 100]", "..", "99", "..", "9900", "..", "9999");
    cr_expect_null(strstr(printed(x), "5050"));
    neap_tensor huge = neap_broadcast(x, NEAP_SHAPE(1000000, 1000000, 100, 100));
    cr_expect_lt(strlen(printed(huge)), 50000);
}

TEST(printing, to_a_stream_that_fails_is_an_error) {
    char buffer[4] = "abc";
    FILE *read_only = fmemopen(buffer, sizeof buffer, "r");
    cr_assert_not_null(read_only);
    EXPECT_REFUSED(neap_print(VECTOR(ctx, NEAP_F32, 1), read_only), FILE, "print");
    EXPECT_REFUSED(neap_print(VECTOR(ctx, NEAP_F32, 1), NULL), ARGUMENT, "NULL");
    (void)fclose(read_only);
}
