/* IDX files: every type, gzip, and each way of being damaged. */
#include "tests/support/folder.h"

FOLDER_SUITE(idx);

#define TWO_BY_THREE \
    "\0\0\x08\2"     \
    "\0\0\0\2"       \
    "\0\0\0\3"       \
    "\1\2\3\4\5\xFF"

/* The same as `gzip -n` packs it, and the last eight bytes are its checksum and its length. */
static const char packed[] = "\x1F\x8B\x08\x00\x00\x00\x00\x00\x00\x03\x63\x60\xE0\x60\x62\x60"
                             "\x60\x00\x61\x66\x46\x26\x66\x16\xD6\xFF\x00\xF0\xDE\x5F\x21\x12"
                             "\x00\x00\x00";
#define PACKED(length) ((struct bytes){packed, (length)})

static const neap_array *read_file(neap_ctx *ctx, struct bytes bytes) {
    return neap_read_idx(ctx, write_bytes("data.idx", bytes));
}

static neap_tensor tensor_from(neap_ctx *ctx, struct bytes bytes) {
    const neap_array *array = read_file(ctx, bytes);
    cr_assert_not_null(array, "%s", neap_message(ctx));
    return neap_from_array(ctx, array->dtype, array->shape, array->elements);
}

#define EXPECT_DAMAGED(bytes, ...) \
    EXPECT_REFUSED(read_file(ctx, bytes), FILE, "data.idx: ", __VA_ARGS__)

TEST(idx, every_type_is_read_big_endian) {
    EXPECT_SHAPE(tensor_from(ctx, LITERAL(TWO_BY_THREE)), 2, 3);
    EXPECT_VALUES(tensor_from(ctx, LITERAL(TWO_BY_THREE)), 1, 2, 3, 4, 5, 255);
    EXPECT_VALUES(tensor_from(ctx, LITERAL("\0\0\x09\1\0\0\0\3\x7F\x80\xFF")), 127, -128, -1);
    EXPECT_VALUES(tensor_from(ctx, LITERAL("\0\0\x0B\1\0\0\0\2\1\2\xFF\xFE")), 258, -2);
    EXPECT_VALUES(tensor_from(ctx, LITERAL("\0\0\x0C\1\0\0\0\2\0\1\0\2\x80\0\0\0")), 65538,
                  INT32_MIN);
    EXPECT_VALUES(tensor_from(ctx, LITERAL("\0\0\x0D\1\0\0\0\1\xBF\xC0\0\0")), -1.5);
    EXPECT_VALUES(tensor_from(ctx, LITERAL("\0\0\x0E\0\x40\x09\x21\xFB\x54\x44\x2D\x18")), M_PI);
    EXPECT_SHAPE(tensor_from(ctx, LITERAL("\0\0\x08\2\0\0\0\0\0\0\0\x1C")), 0, 28);
}

TEST(idx, a_file_of_many_pieces_keeps_its_order) {
    enum { COUNT = 0x50000, HEADER = 8 };
    char *file = memcpy(scratch(HEADER + 2 * COUNT), (char[]){0, 0, 0x0B, 1, 0, 5, 0, 0}, HEADER);
    struct values expected = new_values(COUNT);
    for (int i = 0; i < COUNT; i++) {
        expected.at[i] = i % 127 * 256 + i % 101;
        file[HEADER + 2 * i] = (char)(i % 127);
        file[HEADER + 2 * i + 1] = (char)(i % 101);
    }
    EXPECT_SAME_BITS(values_of(tensor_from(ctx, (struct bytes){file, HEADER + 2 * COUNT})),
                     expected);
}

TEST(idx, a_released_array_is_empty) {
    const neap_array *array = read_file(ctx, LITERAL(TWO_BY_THREE));
    neap_array_release(array);
    neap_array_release(array);
    neap_array_release(NULL);
    cr_expect(!array->elements && array->shape.rank == 1 && array->shape.dims[0] == 0);
}

TEST(idx, gzip_is_known_by_its_contents_and_may_have_several_members) {
    EXPECT_VALUES(tensor_from(ctx, LITERAL(packed)), 1, 2, 3, 4, 5, 255);
    EXPECT_VALUES(
        tensor_from(ctx, LITERAL("\x1F\x8B\x08\x00\x00\x00\x00\x00\x00\x03\x63\x60\xE0\x60\x62\x60"
                                 "\x60\x00\x61\x66\x46\x26\x00\xE5\x49\x17\xED\x0E\x00\x00\x00\x1F"
                                 "\x8B\x08\x00\x00\x00\x00\x00\x00\x03\x63\x66\x61\xFD\x0F\x00\xE6"
                                 "\xC3\x8D\x64\x04\x00\x00\x00")),
        1, 2, 3, 4, 5, 255);
}

TEST(idx, a_file_cut_anywhere_is_refused) {
    EXPECT_DAMAGED(LITERAL(""), "empty");
    for (size_t length = 1; length < sizeof TWO_BY_THREE - 1; length++)
        EXPECT_DAMAGED(((struct bytes){TWO_BY_THREE, length}), "cut off");
    EXPECT_DAMAGED(((struct bytes){TWO_BY_THREE, 16}), "[2, 3] needs 6 bytes", "has 4");
    EXPECT_DAMAGED(LITERAL(TWO_BY_THREE "\0"), "goes on past the 6 bytes");
}

TEST(idx, gzip_that_is_cut_or_changed_anywhere_is_refused) {
    enum { LENGTH = sizeof packed - 1, UNCHECKED_HEADER = 10 };
    for (size_t length = 1; length < LENGTH; length++)
        EXPECT_DAMAGED(PACKED(length), "cut off");
    for (size_t i = UNCHECKED_HEADER; i < LENGTH; i++) {
        char *changed = memcpy(scratch(LENGTH), packed, LENGTH);
        changed[i] ^= 1;
        EXPECT_DAMAGED(((struct bytes){changed, LENGTH}), ": ");
    }
}

TEST(idx, other_files_are_named_for_what_they_are) {
    EXPECT_DAMAGED(LITERAL("<html>"), "not an IDX file", "web page");
    EXPECT_DAMAGED(LITERAL("version https://git-lfs"), "Git LFS");
    EXPECT_DAMAGED(LITERAL("\0\0\x07\1\0\0\0\0"), "00 00 07 01");
    EXPECT_REFUSED(neap_read_idx(ctx, path_of("absent")), FILE, "absent: cannot open");
    EXPECT_REFUSED(neap_read_idx(ctx, path_of(".")), FILE, "directory");
    EXPECT_REFUSED(neap_read_idx(ctx, NULL), ARGUMENT, "path");
}

TEST(idx, a_header_past_the_limits_is_refused_and_one_that_lies_costs_nothing) {
#define MOST "\xFF\xFF\xFF\xFF"
    EXPECT_DAMAGED(LITERAL("\0\0\x08\x09"), "9 axes", "limit is 8");
    EXPECT_DAMAGED(LITERAL("\0\0\x08\3" MOST MOST MOST), "overflows");
    EXPECT_DAMAGED(LITERAL("\0\0\x0B\1" MOST), "17179869180 bytes", "limit is 4294967296");
    const char *path = write_bytes("small", LITERAL(TWO_BY_THREE));
    cr_expect_not_null(neap_read_idx(ctx, path, .max_bytes = 6));
    EXPECT_REFUSED(neap_read_idx(ctx, path, .max_bytes = 5), FILE, "limit is 5");
    /* Allocating these 2^56 bytes would be an error of memory. */
    path = write_bytes("huge", LITERAL("\0\0\x08\2" MOST "\1\0\0\0"));
    EXPECT_REFUSED(neap_read_idx(ctx, path, .max_bytes = INT64_MAX), FILE, "cut off");
}
