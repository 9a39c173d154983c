/* Files of sentence pairs as people save them, and tables of symbols. */
#include "tests/support/folder.h"

FOLDER_SUITE(pairs);

#define FIRST "Go.\tVa !"
#define SECOND "Wow\t\u00C7a \U0001F600"
#define MARK "\uFEFF"

static const neap_pairs *read_file(neap_ctx *ctx, struct bytes bytes) {
    return neap_read_pairs(ctx, write_bytes("pairs.txt", bytes));
}

static struct bytes utf16(const uint16_t *units, bool is_big_endian) {
    size_t count = 0;
    while (units[count])
        count++;
    char *bytes = scratch(2 * count);
    for (size_t i = 0; i < count; i++) {
        bytes[2 * i + is_big_endian] = (char)(units[i] & 0xFF);
        bytes[2 * i + !is_big_endian] = (char)(units[i] >> 8);
    }
    return (struct bytes){bytes, 2 * count};
}

static const char *joined(const neap_pairs *pairs) {
    const char *all = "";
    for (int64_t i = 0; i < pairs->count; i++)
        all = text("%s%s\t%s\n", all, pairs->sources[i], pairs->targets[i]);
    return all;
}

TEST(pairs, a_file_reads_the_same_however_it_was_saved) {
    const uint16_t *wide = u"\uFEFFGo.\tVa !\r\nWow\t\u00C7a \U0001F600\r\n";
    const struct {
        struct bytes bytes;
        int second_line;
    } files[] = {
        {LITERAL(FIRST "\n" SECOND "\n"), 2},
        {LITERAL(FIRST "\n" SECOND), 2},
        {LITERAL(MARK FIRST "\r\n" SECOND "\r\n"), 2},
        {LITERAL(MARK FIRST "\r" MARK SECOND "\r"), 2},
        {LITERAL("\n" FIRST "\r\n\r\n  \n" SECOND "\n\n\n"), 5},
        {LITERAL(FIRST "\n\t\n \t\t\n" SECOND "\n\t\t"), 4},
        {LITERAL(FIRST "\tCC-BY 2.0\tmore\n" SECOND "\t\n"), 2},
        {utf16(wide, false), 2},
        {utf16(wide, true), 2},
        {LITERAL("Go.,Va !\r\n,\r\n\"Wow\",\u00C7a \U0001F600"), 3},
        {LITERAL(MARK "\"Go.\";\"Va !\";x\nWow;\u00C7a \U0001F600;\"y\n;z\"\n"), 2},
    };
    for (int i = 0; i < LENGTH(files); i++) {
        const neap_pairs *pairs = read_file(ctx, files[i].bytes);
        cr_assert_str_eq(joined(pairs), FIRST "\n" SECOND "\n", "%d: %s", i, neap_message(ctx));
        cr_expect(pairs->lines[1] == files[i].second_line && pairs->longest_source == 3 &&
                      pairs->longest_target == 4,
                  "file %d", i);
    }
}

TEST(pairs, quotes_are_text_unless_the_whole_file_shows_that_they_are_a_spreadsheets) {
    const char *const files[][2] = {
        {"\"a\"\t\"b\"\n", "a\tb\n"},
        {"\"\"\"a\"\" b\"\tc\n\"d, e\"\tf\n", "\"a\" b\tc\nd, e\tf\n"},
        {"\"\"\t\"\"\t\"\"\n\"a\"\t\"b\"\n\"\"\n", "a\tb\n"},
        {"\"a, b\"\tc\nd\te\n", "a, b\tc\nd\te\n"},
        {"\"a, b\"\tc\nd, e\tf\n", NULL},
        {"\"a\"\tb\n", NULL},
        {"\"a\"\"b\"\tc\nd\t\"e\" f\n", NULL},
        {"\"\t\"\"\"\n", NULL},
    };
    for (int i = 0; i < LENGTH(files); i++) {
        const neap_pairs *pairs = read_file(ctx, (struct bytes){files[i][0], strlen(files[i][0])});
        cr_expect_str_eq(joined(pairs), files[i][files[i][1] != NULL], "file %d", i);
        cr_expect(i > 0 || pairs->longest_source == 1);
    }
}

#define EXPECT_BAD(bytes, ...) \
    EXPECT_REFUSED(read_file(ctx, bytes), FILE, "pairs.txt: ", __VA_ARGS__)

TEST(pairs, characters_and_line_ends_may_straddle_buffers_and_errors_keep_their_line) {
    enum { LINES = 20000, UNITS = 7 };
    const char *line = "\u20AC\ta\r\n";
    char *narrow = scratch(LINES * UNITS + 1);
    uint16_t *wide = scratch((LINES * UNITS + 2) * sizeof *wide);
    wide[0] = u'\uFEFF';
    for (int i = 0; i < LINES * UNITS; i++) {
        narrow[i] = line[i % UNITS];
        wide[i + 1] = u"a\t\U0001F600b\r\n"[i % UNITS];
    }
    const struct bytes files[] = {{narrow, (size_t)LINES * UNITS}, utf16(wide, false)};
    for (int i = 0; i < LENGTH(files); i++) {
        const neap_pairs *pairs = read_file(ctx, files[i]);
        cr_assert(pairs->count == LINES && pairs->lines[LINES - 1] == LINES);
        cr_expect(pairs->longest_source == 1 && pairs->longest_target == 1 + i);
    }
    narrow[(size_t)8000 * UNITS + 1] = 'x';
    EXPECT_BAD(files[0], "line 8001 ", "not UTF-8");
}

TEST(pairs, a_bad_line_is_refused_by_its_number) {
    EXPECT_BAD(LITERAL(FIRST "\r\n\r\nGo. Va !\n"), "line 3 has no tab");
    EXPECT_BAD(LITERAL(FIRST "\nWow\t\xC7x\n"), "line 2 ", "not UTF-8");
    EXPECT_BAD(LITERAL(FIRST "\r\n\xFF"), "line 2 ", "not UTF-8");
    EXPECT_BAD(LITERAL(FIRST "\nWow\t\xC3"), "line 2 ", "not UTF-8");
    EXPECT_BAD(LITERAL("a\t\xED\xA0\x80\n"), "line 1 ", "not UTF-8");
    EXPECT_BAD(LITERAL("a\t\xF4\x90\x80\x80\n"), "line 1 ", "not UTF-8");
    EXPECT_BAD(LITERAL("a\t\xC0\x80\n"), "line 1 ", "not UTF-8");
    EXPECT_BAD(LITERAL(FIRST "\na\tb\0c\n"), "line 2 is not text", "0x00");
    EXPECT_BAD(utf16(u"\uFEFFa\tb\nc\t\xD800x\n", false), "line 2 ", "not UTF-16LE");
    EXPECT_BAD(utf16(u"Go.\tVa !\n", false), "UTF-16 without a byte-order mark");
    EXPECT_BAD(LITERAL("a,b\nc, d,e\n"), "line 2 has 3 cells", "quotes");
    EXPECT_BAD(LITERAL("a,b\n\"c,d\ne,f\n"), "line 2 ", "quote out of place");
    EXPECT_BAD(LITERAL("a,b\n\"c\nd\",e\n"), "line 2 ", "line break in its source");
    EXPECT_BAD(LITERAL(""), "has no pairs");
    EXPECT_BAD(LITERAL(MARK "\n\t\n"), "has no pairs");
    EXPECT_REFUSED(neap_read_pairs(ctx, path_of("absent")), FILE, "absent: cannot open");
    cr_expect_eq(neap_read_pairs(ctx, NULL)->count, 0);
    EXPECT_ERROR(ctx, NEAP_ERROR_ARGUMENT, "wants a path");
}

TEST(pairs, a_title_and_a_header_are_skipped_when_asked) {
    const char *path = write_bytes("pairs.txt", LITERAL("Title\n\nen\tfr\n" FIRST));
    const neap_pairs *pairs = neap_read_pairs(ctx, path, .skip_lines = 3, .max_pairs = 1);
    cr_assert_str_eq(joined(pairs), FIRST "\n");
    cr_expect_eq(pairs->lines[0], 4);
    EXPECT_REFUSED(neap_read_pairs(ctx, path, .skip_lines = 4), FILE, "has no pairs");
    EXPECT_REFUSED(neap_read_pairs(ctx, path, .skip_lines = -1), ARGUMENT, ".skip_lines");
}

TEST(pairs, csv_keeps_commas_quotes_and_spaces_in_their_cells) {
    const neap_pairs *pairs = read_file(ctx, LITERAL("\"a, b\",\"\"\"c\"\"\"\n d ,e; f\n"));
    cr_expect_str_eq(joined(pairs), "a, b\t\"c\"\n d \te; f\n");
}

TEST(pairs, columns_of_ids_or_codes_are_refused_until_the_columns_are_chosen) {
    static const char *const files[][3] = {
        {"1276\tGo.\t1115\tVa !\n1277\tHi\t373908\tSalut\n", "column 1 holds numbers", "2,4"},
        {"0,Go.,Va !\n1,Hi,Salut\n", "column 1 holds numbers", "2,3"},
        {"eng\tfra\tGo.\tVa !\neng\tfr-CA\tHi\tSalut\n", "column 1 holds codes", "3,4"},
        {"Go.\tex_1\tVa !\nHi\tex_2\tSalut\n", "column 2 holds numbers or ids", "1,3"},
    };
    for (int i = 0; i < LENGTH(files); i++) {
        struct bytes file = {files[i][0], strlen(files[i][0])};
        EXPECT_BAD(file, files[i][1], text(".columns, as in %s", files[i][2]));
        cr_expect_str_eq(joined(neap_read_pairs(ctx, path_of("pairs.txt"), .columns = files[i][2])),
                         FIRST "\nHi\tSalut\n");
    }
    cr_expect_str_eq(joined(read_file(ctx, LITERAL("1\tun\n2\tdeux\n"))), "1\tun\n2\tdeux\n");
}

TEST(pairs, columns_may_be_named_by_a_header) {
    const char *path = write_bytes("pairs.txt", LITERAL(",Klingon,Vulcan\n0,Va !,Go.\n"));
    cr_expect_str_eq(joined(neap_read_pairs(ctx, path, .columns = "vulcan,Klingon")), FIRST "\n");
    EXPECT_REFUSED(neap_read_pairs(ctx, path, .columns = "Vulcan,Elvish"), FILE,
                   "no cell 'Elvish'");
    EXPECT_REFUSED(neap_read_pairs(ctx, path, .columns = "2,4"), FILE, "has 3 columns");
    EXPECT_REFUSED(neap_read_pairs(ctx, path, .columns = "0,1"), ARGUMENT, "counts from 1");
    EXPECT_REFUSED(neap_read_pairs(ctx, path, .columns = "2"), ARGUMENT, "two numbers or names");
}

TEST(pairs, a_header_or_a_title_is_refused_unless_it_is_said_to_be_a_pair) {
    static const char *const rows[] = {"English\tFrench", "Anglais\tFran\u00E7ais", "en\tfr",
                                       "source_text\tKlingon", "My sentences\t"};
    for (int i = 0; i < LENGTH(rows); i++) {
        const char *file = text("%s\n" FIRST "\n", rows[i]);
        EXPECT_BAD(((struct bytes){file, strlen(file)}), "line 1, with", ".skip_lines 1");
        cr_expect_str_eq(joined(neap_read_pairs(ctx, path_of("pairs.txt"), .no_header = true)),
                         file);
    }
    cr_expect_eq(read_file(ctx, LITERAL("Answer.\tR\u00E9ponds.\n"))->count, 1);
}

static const char *text_of(neap_ctx *ctx, struct bytes file) {
    const neap_array *array = neap_read_text(ctx, write_bytes("text", file));
    return array ? text("%.*s", (int)array->shape.dims[0], (const char *)array->elements) : "";
}

#define GZIPPED_HI "\x1F\x8B\x08\0\0\0\0\0\0\x03\xCB\xC8\x04\0\xAC\x2A\x93\xD8\x02\0\0\0"

TEST(pairs, a_whole_text_is_decoded_as_its_mark_or_gzip_declares) {
    cr_expect_str_eq(text_of(ctx, LITERAL("any \xC7 bytes\r\n")), "any \xC7 bytes\r\n");
    cr_expect_str_eq(text_of(ctx, LITERAL(MARK "\u00C7a")), "\u00C7a");
    cr_expect_str_eq(text_of(ctx, utf16(u"\uFEFF\u00C7a", true)), "\u00C7a");
    cr_expect_str_eq(text_of(ctx, LITERAL("\xFF\xFE\0\0\xC7\0\0\0")), "\u00C7");
    EXPECT_REFUSED(text_of(ctx, LITERAL("\xFD"
                                        "7zXZ\0\0")),
                   FILE, "text: is compressed with xz");
    EXPECT_REFUSED(text_of(ctx, LITERAL("BZh61AY&SY")), FILE, "bzip2");
    EXPECT_REFUSED(text_of(ctx, LITERAL("PK\3\4")), FILE, "zip archive");
    cr_expect_str_eq(text_of(ctx, LITERAL(GZIPPED_HI)), "hi");
    cr_expect_str_eq(text_of(ctx, LITERAL(GZIPPED_HI GZIPPED_HI "\0\0\0\0\0")), "hihi");
    EXPECT_REFUSED(text_of(ctx, LITERAL(GZIPPED_HI "\0junk")), FILE, "damaged");
}

TEST(pairs, limits_stop_the_reading) {
    const char *path = write_bytes("pairs.txt", LITERAL(FIRST "\n\tx\nno tab\n"));
    cr_expect_str_eq(joined(neap_read_pairs(ctx, path, .max_pairs = 2)), FIRST "\n\tx\n");
    EXPECT_REFUSED(neap_read_pairs(ctx, path, .max_length = 3), FILE, "line 1 has a target of 4");
    EXPECT_REFUSED(neap_read_pairs(ctx, path, .max_bytes = 137), FILE, "137 bytes", "line 2");
    path = write_bytes("pairs.txt", LITERAL("a\tb\tignored\n\n\n"));
    cr_expect_eq(neap_read_pairs(ctx, path, .max_bytes = 11 + 3 * 64)->count, 1);
    EXPECT_REFUSED(neap_read_pairs(ctx, path, .max_bytes = 10 + 3 * 64), FILE, "at line 3");
    size_t length = (1 << 20) + 1;
    struct bytes endless = {memset(scratch(length), 'a', length), length};
    EXPECT_BAD(endless, "line 1 is longer");
}

static const char *const words[] = {"b\u00E9", "", "\U0001F600ab"};

TEST(symbols, characters_are_numbered_in_order_after_the_marks) {
    neap_symbols *symbols = neap_symbols_of(ctx, words, 3, .extra = "\u20AC");
    cr_expect_str_eq(neap_symbol_characters(symbols), "ab\u00E9\u20AC\U0001F600");
    cr_expect(neap_symbol_count(symbols) == 9 && neap_symbol(symbols, 0x20AC) == 7);
    neap_tensor tokens = neap_from_text(symbols, words, 3, .start = NEAP_START, .end = NEAP_STOP);
    EXPECT_VALUES(tokens, 1, 5, 6, 2, 0, 1, 2, 0, 0, 0, 1, 8, 4, 5, 2);
    for (int i = 0; i < LENGTH(words); i++)
        cr_expect_str_eq(neap_to_text(symbols, tokens, i), words[i]);
    neap_tensor odd = TENSOR(ctx, NEAP_I64, NEAP_SHAPE(1, 4), 4, NEAP_UNKNOWN, NEAP_STOP, 5);
    cr_expect_str_eq(neap_to_text(symbols, odd, 0), "a\uFFFD");
}

TEST(symbols, a_character_without_one_is_marked_substituted_or_refused) {
    const char *const text[] = {"a?"};
    neap_symbols *plain = neap_symbols_of(ctx, words, 3, .marks = false);
    cr_expect(neap_first_unknown(plain, text[0]) == '?' && neap_first_unknown(plain, "ab") == 0);
    EXPECT_VALUES(neap_from_text(neap_symbols_of(ctx, words, 3), text, 1), 4, NEAP_UNKNOWN);
    neap_symbols *lenient = neap_symbols_of(ctx, words, 3, .marks = false, .substitute = 'b');
    EXPECT_VALUES(neap_from_text(lenient, text, 1, .length = 3, .padding = 2), 0, 1, 2);
    EXPECT_REFUSED(neap_from_text(plain, text, 1), INDEX, "from_text", "U+003F");
}

TEST(symbols, a_batch_has_the_batchers_texts_and_pads_to_its_own_longest) {
    neap_symbols *symbols = neap_symbols_of(ctx, words, 3);
    neap_batcher *batcher = neap_examples(ctx, 3, 2, .shuffle = false);
    EXPECT_REFUSED(neap_batch_text(batcher, symbols, words), ARGUMENT, "no current batch");
    neap_next_batch(batcher);
    EXPECT_VALUES(neap_batch_text(batcher, symbols, words), 5, 6, NEAP_PAD, NEAP_PAD);
    neap_next_batch(batcher);
    EXPECT_VALUES(neap_batch_text(batcher, symbols, words), 7, 4, 5);
    EXPECT_REFUSED(neap_batch_text(batcher, symbols, words, .length = 2), SHAPE,
                   "3 symbols for text 2");
}

TEST(symbols, mistakes_are_named) {
    const char *const broken[] = {"a", "\x80"};
    neap_symbols *symbols = neap_symbols_of(ctx, words, 3);
    neap_tensor tokens = TENSOR(ctx, NEAP_I32, NEAP_SHAPE(1, 1), 8);
    EXPECT_REFUSED(neap_symbols_of(ctx, broken, 2), ARGUMENT, "text 1");
    EXPECT_REFUSED(neap_symbols_of(ctx, words, 3, .substitute = ' '), ARGUMENT, "U+0020");
    EXPECT_REFUSED(neap_from_text(symbols, broken, 2), ARGUMENT, "text 1");
    EXPECT_REFUSED(neap_from_text(symbols, words, 3, .end = 8), INDEX, ".end of 8");
    EXPECT_REFUSED(neap_to_text(symbols, tokens, 0), INDEX, "token 8");
    EXPECT_REFUSED(neap_to_text(symbols, tokens, 1), SHAPE, "row 1");
}

TEST(text, bytes_of_unknown_origin_are_printed_as_text) {
    static const char bytes[] = "\"a\\\n\r\0\x1B\xC3\xA9\xC3\xE2\x80\xA8";
    char *printed = scratch(BUFSIZ);
    FILE *stream = fmemopen(printed, BUFSIZ, "w");
    neap_print_json_string(stream, bytes, sizeof bytes - 1);
    neap_print_text(stream, bytes, sizeof bytes - 1);
    (void)fclose(stream);
    cr_expect_str_eq(printed, "\"\\\"a\\\\\\n\\u000d\\u0000\\u001b\u00E9\uFFFD\\u2028\""
                              "\"a\\\n\uFFFD\uFFFD\u00E9\uFFFD\u2028");
}
