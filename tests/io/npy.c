/* NPY files: every type, order and version, each way of being damaged, and writing. */
#include "tests/support/folder.h"

#include <unistd.h>

FOLDER_SUITE(npy);

static struct bytes npy_file(int version, const char *header, struct bytes data) {
    size_t length = strlen(header), before = version == 1 ? 10 : 12;
    char *file = scratch(before + length + data.length + 1);
    memcpy(file, (char[]){'\x93', 'N', 'U', 'M', 'P', 'Y', (char)version, 0, (char)length}, 9);
    memcpy(file + before, header, length + 1);
    memcpy(file + before + length, data.at, data.length);
    return (struct bytes){file, before + length + data.length};
}

static struct bytes plain_file(const char *type, const char *shape, struct bytes data) {
    return npy_file(1, text("{'descr': %s, 'fortran_order': False, 'shape': %s, }\n", type, shape),
                    data);
}

static neap_tensor tensor_in(neap_ctx *ctx, const char *path) {
    const neap_array *array = neap_read_npy(ctx, path);
    cr_assert_not_null(array, "%s", neap_message(ctx));
    return neap_from_array(ctx, array->dtype, array->shape, array->elements);
}

static neap_tensor tensor_from(neap_ctx *ctx, struct bytes bytes) {
    return tensor_in(ctx, write_bytes("data.npy", bytes));
}

static void expect_refused(neap_ctx *ctx, struct bytes bytes, neap_status status,
                           const char *cause) {
    cr_expect_null(neap_read_npy(ctx, write_bytes("data.npy", bytes)));
    EXPECT_ERROR(ctx, status, "data.npy: ", cause);
}

TEST(npy, every_type_is_read_in_both_orders_of_bytes) {
    const struct {
        const char *code;
        neap_dtype dtype;
        struct bytes little;
        double first, second;
    } cases[] = {
        {"b1", NEAP_BOOL, ARRAY(uint8_t, 0, 2), 0, 1},
        {"u1", NEAP_U8, ARRAY(uint8_t, 1, 255), 1, 255},
        {"i1", NEAP_I32, ARRAY(int8_t, 1, -128), 1, -128},
        {"i2", NEAP_I32, ARRAY(int16_t, 258, -2), 258, -2},
        {"u2", NEAP_I32, ARRAY(uint16_t, 258, 50256), 258, 50256},
        {"i4", NEAP_I32, ARRAY(int32_t, 65538, -3), 65538, -3},
        {"u4", NEAP_I64, ARRAY(uint32_t, 5, UINT32_MAX), 5, UINT32_MAX},
        {"i8", NEAP_I64, ARRAY(int64_t, -7, 1LL << 40), -7, 0x1p40},
        {"u8", NEAP_I64, ARRAY(uint64_t, 255, 1ULL << 62), 255, 0x1p62},
        {"f2", NEAP_F32, ARRAY(uint16_t, 0x3C00, 0xC100), 1, -2.5},
        {"f4", NEAP_F32, ARRAY(float, -1.5F, INFINITY), -1.5, INFINITY},
        {"f8", NEAP_F64, ARRAY(double, M_PI, -1), M_PI, -1},
    };
    for (int i = 0; i < LENGTH(cases); i++) {
        struct bytes little = cases[i].little;
        char *big = scratch(little.length);
        for (size_t byte = 0; byte < little.length; byte++)
            big[byte] = little.at[byte ^ (little.length / 2 - 1)];
        const struct bytes data[] = {little, {big, little.length}};
        for (int order = 0; order < 2; order++) {
            const char *type = text("'%c%s'", "<>"[order], cases[i].code);
            neap_tensor x = tensor_from(ctx, plain_file(type, "(2,)", data[order]));
            cr_expect(neap_dtype_of(x) == cases[i].dtype, "%s", type);
            EXPECT_VALUES(x, cases[i].first, cases[i].second);
        }
    }
}

TEST(npy, fortran_order_gives_the_logical_values_in_every_version) {
    for (int version = 1; version <= 3; version++) {
        neap_tensor x = tensor_from(
            ctx, npy_file(version, "{\"shape\":(2L,3L,2L),'fortran_order':True,'descr':'|u1'}",
                          ARRAY(uint8_t, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11)));
        EXPECT_SHAPE(x, 2, 3, 2);
        EXPECT_VALUES(x, 0, 6, 2, 8, 4, 10, 1, 7, 3, 9, 5, 11);
    }
}

TEST(npy, other_writers_files_are_read) {
    if (access(SAMPLE_FOLDER, R_OK) != 0)
        skip_test("the sample files are absent");
    EXPECT_VALUES(tensor_in(ctx, SAMPLE_FOLDER "/data_float32_2x3_corder.npy"), 0, 1, 2, 3, 4, 5);
    EXPECT_VALUES(tensor_in(ctx, SAMPLE_FOLDER "/data_float32_2x3_forder.npy"), 0, 2, 4, 1, 3, 5);
    EXPECT_VALUES(tensor_in(ctx, SAMPLE_FOLDER "/data_float32_scalar_corder.npy"), 42);
    EXPECT_VALUES(tensor_in(ctx, SAMPLE_FOLDER "/candle_test.npy"), 0, 1, 2, 3, 4, 5, 6, 7, 8, 9);
    EXPECT_VALUES(tensor_in(ctx, SAMPLE_FOLDER "/data_uint8_2x3_corder.npy"), 0, 1, 2, 3, 4, 5);
    EXPECT_VALUES(tensor_in(ctx, SAMPLE_FOLDER "/data_int64_6x1_corder.npy"), 0, 1, 2, 3, 4, 5);
    EXPECT_CLOSE(tensor_in(ctx, SAMPLE_FOLDER "/data_float64_2x3x4_corder.npy"),
                 counting(ctx, NEAP_F64, NEAP_SHAPE(2, 3, 4)), 0);
    EXPECT_VALUES(tensor_in(ctx, SAMPLE_FOLDER "/nans_inf.npy"), NAN, -INFINITY, 0, INFINITY);
}

TEST(npy, what_is_not_plain_numbers_is_refused_by_name) {
    static const char *const cases[][2] = {
        {"'|O'", "object array"}, {"'<U5'", "strings"},  {"'<c8'", "complex"},
        {"'<f16'", "'<f16'"},     {"'<V2'", "bfloat16"}, {"[('a', '<i4')]", "structured"}};
    for (int i = 0; i < LENGTH(cases); i++)
        expect_refused(ctx, plain_file(cases[i][0], "(1,)", LITERAL("")), NEAP_ERROR_DTYPE,
                       cases[i][1]);
    expect_refused(ctx, plain_file("'<u8'", "(2,)", ARRAY(uint64_t, 1, 1ULL << 63)),
                   NEAP_ERROR_DTYPE, "element 1 is 9223372036854775808");
}

TEST(npy, a_damaged_file_is_refused_with_the_cause) {
    struct bytes whole = plain_file("'<i2'", "(2,)", ARRAY(int16_t, 1, 2));
    for (size_t length = 1; length < whole.length; length++)
        expect_refused(ctx, (struct bytes){whole.at, length}, NEAP_ERROR_FILE, "cut off");
    const struct {
        struct bytes file;
        const char *cause;
    } cases[] = {
        {{whole.at, whole.length + 1}, "goes on past the 4 bytes"},
        {LITERAL("PK\3\4 and more"), "NPZ"},
        {LITERAL("1 2 3 4 5 6"), "not an NPY file"},
        {npy_file(4, "{}", LITERAL("")), "version 4.0"},
        {LITERAL("\x93NUMPY\2\0\0\0\1\0"), "header of 65536 bytes"},
        {npy_file(1, "{'descr': '<i4', 'shape': ()}", LITERAL("")), "lacks 'fortran_order'"},
        {npy_file(1, "{'shape': (), 'shape': ()}", LITERAL("")), "a key"},
        {npy_file(1, "{'descr': '<i4", LITERAL("")), "'descr'"},
        {plain_file("'<i4'", "(-1,)", LITERAL("")), "'shape'"},
        {plain_file("'<i4'", "(1 2)", LITERAL("")), "'shape'"},
        {plain_file("'<i4'", "(1,1,1,1,1,1,1,1,1)", LITERAL("")), "limit of 8"},
        {plain_file("'<i4'", "(99999999999999999999,)", LITERAL("")), "overflows"},
        {plain_file("'<i4'", "(2000000000,)", LITERAL("")), "limit is 4294967296"},
    };
    for (int i = 0; i < LENGTH(cases); i++)
        expect_refused(ctx, cases[i].file, NEAP_ERROR_FILE, cases[i].cause);
}

TEST(npy, a_view_is_written_as_its_logical_values) {
    const char *path = path_of("out.npy");
    neap_write_npy(neap_transpose(counting(ctx, NEAP_I32, NEAP_SHAPE(2, 3)), 0, 1), path);
    const char *header =
        text("%-117s\n", "{'descr': '<i4', 'fortran_order': False, 'shape': (3, 2), }");
    cr_expect(same_bytes(read_bytes(path), npy_file(1, header, ARRAY(int32_t, 0, 3, 1, 4, 2, 5))));
}

TEST(npy, every_dtype_and_rank_is_read_back) {
    const neap_shape shapes[] = {NEAP_SCALAR,
                                 NEAP_SHAPE(3),
                                 NEAP_SHAPE(0, 2),
                                 NEAP_SHAPE(2, 1, 2),
                                 NEAP_SHAPE(3, heavy(30000, 3)),
                                 NEAP_SHAPE(2)};
    for (neap_dtype dtype = NEAP_F32; dtype <= NEAP_BOOL; dtype++) {
        neap_tensor x = counting(ctx, dtype, shapes[dtype]);
        neap_write_npy(x, path_of("out.npy"));
        neap_tensor y = tensor_in(ctx, path_of("out.npy"));
        cr_expect(neap_dtype_of(y) == dtype);
        expect_shape(HERE, y, shapes[dtype]);
        EXPECT_SAME_BITS(values_of(y), values_of(x));
    }
    EXPECT_REFUSED(neap_write_npy(neap_scalar(ctx, NEAP_F32, 1), path_of("no/folder.npy")), FILE,
                   "folder.npy: cannot write");
}
