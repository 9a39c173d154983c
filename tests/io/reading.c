/* Reading files that other programs wrote, sound and damaged. */
#include "tests/support/folder.h"

#include <sys/stat.h>
#include <unistd.h>

FOLDER_SUITE(reading);

#define ENTRY(name, dtype, shape, offsets) \
    "'" name "':{'dtype':'" dtype "','shape':[" shape "],'data_offsets':[" offsets "]}"

static neap_file *open_made(neap_ctx *ctx, const char *header, struct bytes data) {
    return neap_file_open(ctx, write_safetensors("made.safetensors", header, data));
}

static neap_tensor read_vector(neap_ctx *ctx, const char *dtype, int count, struct bytes data) {
    const char *header = text("{" ENTRY("x", "%s", "%d", "0,%zu") "}", dtype, count, data.length);
    return neap_file_read(open_made(ctx, header, data), "x");
}

TEST(reading, tensors_and_metadata_are_listed) {
    neap_file *file =
        open_made(ctx,
                  "{" ENTRY("b", "BF16", "1,2", "0,4") ",'__metadata__':{'k':'v'}," ENTRY(
                      "a", "F8_E4M3", "4", "4,8") "}",
                  LITERAL("12345678"));
    neap_file_entry entry = {.size = sizeof entry};
    cr_assert(neap_file_list(file, 1, &entry));
    cr_expect_str_eq(entry.name, "b");
    cr_expect_str_eq(entry.dtype, "BF16");
    cr_expect(entry.shape.rank == 2 && entry.shape.dims[1] == 2 && entry.bytes == 4);
    cr_expect_not(neap_file_list(file, 2, &entry));
    cr_expect(neap_file_find(file, "a", &entry) && entry.shape.dims[0] == 4);
    cr_expect_not(neap_file_find(file, "c", &entry));
    cr_expect_str_eq(neap_file_metadata(file, "k"), "v");
    cr_expect_null(neap_file_metadata(file, "v"));
    neap_metadata item;
    cr_expect(neap_file_list_metadata(file, 0, &item) && strcmp(item.key, "k") == 0);
    cr_expect_not(neap_file_list_metadata(file, 1, &item));

    EXPECT_REFUSED(neap_file_read(file, "a"), DTYPE, "a is F8_E4M3");
    EXPECT_REFUSED(neap_file_read(file, "c"), FILE, "no tensor c");
    EXPECT_REFUSED(neap_file_list(file, 0, &(neap_file_entry){0}), ARGUMENT, ".size");
    neap_file_close(file);
    neap_file_close(file);
    cr_expect_not(neap_file_list(file, 0, &entry));
    EXPECT_REFUSED(neap_file_read(file, "b"), ARGUMENT, "closed");
}

TEST(reading, data_that_starts_off_alignment_loads) {
    for (int spaces = 0; spaces < 8; spaces++) {
        const char *header = text("{" ENTRY("x", "F64", "2", "0,16") "}%*s", spaces, "");
        EXPECT_VALUES(neap_file_read(open_made(ctx, header, ARRAY(double, 1.5, -2)), "x"), 1.5, -2);
    }
}

TEST(reading, a_file_of_metadata_alone_loads) {
    neap_file *file = open_made(ctx, "{'__metadata__':{'k':'v'}}", LITERAL(""));
    cr_expect_str_eq(neap_file_metadata(file, "k"), "v");
    cr_expect_not(neap_file_list(file, 0, NULL));
    cr_expect_not_null(open_made(ctx, "{'__metadata__':null}", LITERAL("")));
}

TEST(reading, scalars_and_empty_tensors_load) {
    neap_file *file = open_made(
        ctx, "{" ENTRY("scalar", "F32", "", "0,4") "," ENTRY("empty", "I64", "3,0", "0,0") "}",
        ARRAY(float, 42));
    cr_expect_eq(neap_rank(neap_file_read(file, "scalar")), 0);
    EXPECT_VALUES(neap_file_read(file, "scalar"), 42);
    EXPECT_SHAPE(neap_file_read(file, "empty"), 3, 0);
}

TEST(reading, half_floats_become_the_values_that_ieee_754_gives_them) {
    EXPECT_VALUES(read_vector(ctx, "F16", 8,
                              ARRAY(uint16_t, 0x3C00, 0xC000, 0x7BFF, 0x0001, 0x03FF, 0x0400,
                                    0xFC00, 0x7E00)),
                  1, -2, 65504, 0x1p-24, 0x3FFp-24, 0x1p-14, -INFINITY, NAN);
    EXPECT_VALUES(read_vector(ctx, "BF16", 3, ARRAY(uint16_t, 0x3F80, 0xC049, 0x7F80)), 1,
                  -3.140625, INFINITY);
}

TEST(reading, narrow_integers_keep_their_values) {
    EXPECT_VALUES(read_vector(ctx, "I8", 3, ARRAY(int8_t, -128, -1, 127)), -128, -1, 127);
    EXPECT_VALUES(read_vector(ctx, "I16", 2, ARRAY(int16_t, -32768, 7)), -32768, 7);
    EXPECT_VALUES(read_vector(ctx, "U16", 2, ARRAY(uint16_t, 65535, 7)), 65535, 7);
    EXPECT_VALUES(read_vector(ctx, "U32", 2, ARRAY(uint32_t, UINT32_MAX, 7)), UINT32_MAX, 7);
    EXPECT_VALUES(read_vector(ctx, "BOOL", 3, ARRAY(uint8_t, 0, 1, 200)), 0, 1, 1);
}

TEST(reading, files_from_other_libraries_have_their_documented_values) {
    if (access(SAMPLE_FOLDER, R_OK) != 0)
        skip_test("../shared/data/formats is absent");
    neap_file *file = neap_file_open(ctx, SAMPLE_FOLDER "/two_f64.safetensors");
    EXPECT_SHAPE(neap_file_read(file, "weight1"), 8, 8);
    EXPECT_SHAPE(neap_file_read(file, "weight2"), 16, 16);
    cr_expect(values_of(neap_file_read(file, "weight1")).at[0] == 0.08001627472781947);

    file = neap_file_open(ctx, SAMPLE_FOLDER "/codes_i64.safetensors");
    neap_file_entry entry = {.size = sizeof entry};
    cr_assert(neap_file_list(file, 0, &entry));
    neap_tensor codes = neap_file_read(file, entry.name);
    EXPECT_SHAPE(codes, 1, 2, 828);
    EXPECT_VALUES(neap_slice(neap_reshape(codes, NEAP_SHAPE(-1)), 0, 0, 3), 865, 62, 408);
}

TEST(reading, a_damaged_header_is_refused_with_its_cause) {
    static const char *const cases[][2] = {
        {"{" ENTRY("x", "F32", "3", "0,12") "}", "cut short: its header describes 12 bytes"},
        {"{" ENTRY("x", "F32", "1", "0,4") "}", "4 bytes of data, and it has 8"},
        {"{" ENTRY("x", "F32", "2", "0,8") "," ENTRY("y", "F32", "1", "4,8") "}", "overlaps"},
        {"{" ENTRY("x", "U8", "2", "0,2") "," ENTRY("y", "F32", "1", "4,8") "}", "hole"},
        {"{" ENTRY("x", "F32", "3", "0,8") "}", "takes 12 bytes, but has 8"},
        {"{" ENTRY("x", "F32", "4611686018427387906", "0,8") "}", "overflows"},
        {"{" ENTRY("x", "F32", "99999999999999999999", "0,8") "}", "too big"},
        {"{" ENTRY("x", "F32", "-2", "0,8") "}", "shape of x"},
        {"{" ENTRY("x", "F32", "2.0", "0,8") "}", "shape of x"},
        {"{" ENTRY("x", "F32", "1,1,1,1,1,1,1,1,2", "0,8") "}", "9 axes, and the limit is 8"},
        {"{" ENTRY("x", "F32", "2", "8,0") "}", "data_offsets of x"},
        {"{" ENTRY("x", "F32", "2", "0,8,8") "}", "data_offsets of x"},
        {"{" ENTRY("x", "F128", "2", "0,8") "}", "unknown dtype F128"},
        {"{" ENTRY("x", "F32", "1", "0,4") "," ENTRY("x", "F32", "1", "4,8") "}", "duplicate"},
        {"{'x':7}", "x has no dtype"},
        {"{'x':{'dtype':'F64','data_offsets':[0,8]}}", "shape of x"},
        {"{'__metadata__':{'k':1}}", "under k is not a string"},
        {"{'__metadata__':[]}", "not an object"},
        {"{'__metadata__':{'neap.format_version':'3'}}", "format version 3"},
        {"{'__metadata__':{'neap.format_version':'one'}}", "senseless"},
        {"{'\xFF':1}", "damaged at byte"},
        {"{'x' 1}", "damaged at byte 14: ':' expected"},
        {"{'x':", "damaged at byte 13: unexpected token near end of file"},
        {"{},{}", "damaged at byte 11: end of file expected"},
        {"{}]", "damaged"},
        {"[]", "not a JSON object"},
        {"", "damaged"},
    };
    for (int i = 0; i < LENGTH(cases); i++)
        EXPECT_REFUSED(open_made(ctx, cases[i][0], LITERAL("12345678")), FILE, "made.safetensors",
                       cases[i][1]);
}

TEST(reading, a_header_of_too_many_values_is_refused_before_it_is_parsed) {
    enum { COMMAS = 5000000 };
    char *header = memset(scratch(COMMAS + 2), ',', COMMAS + 1);
    header[0] = '[';
    EXPECT_REFUSED(open_made(ctx, header, LITERAL("")), FILE, "5000001 values", "limit is 5000000");
}

TEST(reading, a_header_past_the_limit_or_the_end_is_refused_with_the_sizes) {
    const char *path = write_bytes("huge", ARRAY(uint64_t, 100000001, '{'));
    cr_assert(truncate(path, 200000000) == 0);
    EXPECT_REFUSED(neap_file_open(ctx, path), FILE, "100000001", "100000000");
    path = write_bytes("endless", ARRAY(uint64_t, UINT64_MAX, '{'));
    EXPECT_REFUSED(neap_file_open(ctx, path), FILE, "18446744073709551615");
    path = write_bytes("short", ARRAY(uint64_t, 9, '{'));
    EXPECT_REFUSED(neap_file_open(ctx, path), FILE, "cut short", "16 bytes");
}

TEST(reading, what_is_not_a_safetensors_file_is_named_for_what_it_is) {
    const struct {
        struct bytes bytes;
        const char *cause;
    } cases[] = {
        {LITERAL(""), "is empty"},
        {LITERAL("1234"), "only 4 bytes"},
        {LITERAL("version https://git-lfs.github.com/spec/v1\noid sha256:0\n"), "Git LFS"},
        {LITERAL("PK\3\4\0\0\b\b\0\0\0\0"), "torch.save"},
        {LITERAL("\x80\2\x8A\nl\xFC\x9C\x46\xF9 j"), "pickle"},
        {LITERAL("To be, or not to be"), "not a safetensors file"},
    };
    for (int i = 0; i < LENGTH(cases); i++)
        EXPECT_REFUSED(neap_file_open(ctx, write_bytes("other", cases[i].bytes)), FILE,
                       cases[i].cause);
    EXPECT_REFUSED(neap_file_open(ctx, path_of("absent")), FILE, "absent", "No such file");
    EXPECT_REFUSED(neap_file_open(ctx, path_of("")), FILE, "directory");
    cr_assert(mkfifo(path_of("fifo"), 0600) == 0);
    EXPECT_REFUSED(neap_file_open(ctx, path_of("fifo")), FILE, "pipe");
    EXPECT_REFUSED(neap_file_open(ctx, NULL), ARGUMENT, "NULL");
}

TEST(reading, a_file_cut_at_any_length_is_refused) {
    struct bytes whole = read_bytes(
        write_safetensors("whole", "{" ENTRY("x", "F32", "2", "0,8") "}", LITERAL("12345678")));
    for (size_t length = 0; length < whole.length; length++)
        EXPECT_REFUSED(neap_file_open(ctx, write_bytes("cut", (struct bytes){whole.at, length})),
                       FILE, "cut");
}

TEST(reading, a_file_that_shrinks_while_open_is_an_error) {
    neap_file *file = open_made(ctx, "{" ENTRY("x", "F32", "2", "0,8") "}", LITERAL("12345678"));
    cr_assert(truncate(path_of("made.safetensors"), 10) == 0);
    EXPECT_REFUSED(neap_file_read(file, "x"), FILE, "cut short");
}
