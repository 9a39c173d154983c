/* Files of conversations and of text, as tokens. tests/torch has real pipelines and templates. */
#include "tests/support/folder.h"
#include "tests/support/tiny_decoder.h"

FOLDER_SUITE(conversations);
FOLDER_SUITE(templates);

static const char *write_text(const char *name, const char *contents) {
    return write_bytes(name, (struct bytes){contents, strlen(contents)});
}

static neap_tokenizer *open_tokenizer(neap_ctx *ctx, const char *template) {
    static const char *const files[][2] = {TINY_DECODER_FILES};
    for (int i = 0; i < LENGTH(files); i++)
        write_text(files[i][0], files[i][1]);
    return neap_open_tokenizer(ctx, path_of("."),
                               .chat_template = template ? write_text("own", template) : NULL);
}

/* Those that count in the loss are negative. */
static struct values marked(neap_tokens tokens) {
    struct values ids = new_values(tokens.count);
    for (int64_t i = 0; i < tokens.count; i++)
        ids.at[i] = tokens.counted && tokens.counted[i] ? -tokens.ids[i] : tokens.ids[i];
    return ids;
}

#define ANSWERED START, USER, COLON, A, END, SPACE, A, COLON, -AB, -SPACE, -B, -END

static void expect_answered(const neap_dataset *dataset, int64_t rows) {
    cr_assert(dataset && dataset->conversations == rows);
    struct values ids = marked(neap_read_conversation(dataset, rows - 1));
    ids.count -= ids.at[ids.count - 1] == SPACE;
    EXPECT_SAME_BITS(ids, LIST(ANSWERED));
}

TEST(conversations, every_form_counts_only_the_answer_and_its_end) {
    static const char *const forms[] = {
        TINY_CHAT,
        ("{\"conversations\": [{\"from\": \"human\", \"value\": \"a\"},"
         "{\"from\": \"gpt\", \"value\": \"ab b\"}], \"id\": 7}"),
        "{\"prompt\": \"a\", \"completion\": \"ab b\"}",
        "{\"instruction\": \"a\", \"input\": \"\", \"output\": \"ab b\"}",
    };
    neap_tokenizer *tokenizer = open_tokenizer(ctx, NULL);
    for (int i = 0; i < LENGTH(forms); i++)
        expect_answered(neap_open_dataset(tokenizer, write_text("rows", forms[i])), 1);
}

TEST(conversations, a_file_reads_the_same_however_it_was_saved) {
    static const char *const layouts[] = {
        TINY_CHAT "\n" TINY_CHAT "\n",
        "\xEF\xBB\xBF" TINY_CHAT "\r\n\r\n" TINY_CHAT,
        "[\n  " TINY_CHAT ",\n  " TINY_CHAT "\n]\n",
    };
    neap_tokenizer *tokenizer = open_tokenizer(ctx, NULL);
    uint64_t first = 0;
    for (int i = 0; i < LENGTH(layouts); i++) {
        const neap_dataset *dataset = neap_open_dataset(tokenizer, write_text("rows", layouts[i]));
        expect_answered(dataset, 2);
        first = i == 0 ? dataset->fingerprint : first;
        cr_expect_eq(dataset->fingerprint, first);
    }
}

TEST(conversations, a_special_tokens_spelling_stays_text) {
    neap_tokenizer *tokenizer = open_tokenizer(ctx, NULL);
    struct values ids = marked(neap_tokenize_chat(tokenizer, &(neap_turn){"user", "<s>"}, 1));
    EXPECT_SAME_BITS(ids,
                     LIST(START, USER, COLON, UNKNOWN, UNKNOWN, UNKNOWN, END, SPACE, A, COLON));
    EXPECT_SAME_BITS(marked(neap_tokenize(tokenizer, "<s>", 3)), LIST(UNKNOWN, UNKNOWN, UNKNOWN));
}

TEST(conversations, a_bad_row_is_refused_with_its_line) {
    static const char *const cases[][2] = {
        {"{\"messages\": [", "not JSON"},
        {"7", "not a JSON object"},
        {"{\"question\": \"a\"}", "has none of"},
        {"{\"prompt\": \"a\", \"completion\": 7}", "not a string"},
        {"{\"messages\": [{\"role\": \"judge\", \"content\": \"a\"}]}", "'judge'"},
        {"{\"messages\": [{\"role\": \"user\", \"content\": \"a\"}]}", "answer"},
        {"{\"prompt\": \"a a a a a a a\", \"completion\": \"b\"}", "context"},
    };
    neap_tokenizer *tokenizer = open_tokenizer(ctx, NULL);
    for (int i = 0; i < LENGTH(cases); i++) {
        const char *path = write_text("rows", text("%s\n\n%s", TINY_CHAT, cases[i][0]));
        EXPECT_REFUSED(neap_open_dataset(tokenizer, path, .context = 16), FILE, "line 3",
                       cases[i][1]);
    }
}

TEST(conversations, any_part_of_a_long_text_has_the_tokens_of_the_whole) {
    enum { BYTES = 300000 };
    char *prose = scratch(BYTES + 1);
    uint64_t state = 1;
    for (int i = 0; i < BYTES; i++)
        prose[i] = "aabb :\n"[next_below(&state, 7)];
    neap_tokenizer *tokenizer = open_tokenizer(ctx, NULL);
    struct values whole = marked(neap_tokenize(tokenizer, prose, BYTES));
    const neap_dataset *dataset = neap_open_dataset(tokenizer, write_text("prose", prose));
    cr_assert(dataset && dataset->tokens == whole.count);
    for (int64_t first = whole.count - 9001; first >= 0; first -= 9000)
        EXPECT_SAME_BITS(marked(neap_read_tokens(dataset, first, 9001)),
                         ((struct values){whole.at + first, 9001}));
}

TEST(templates, one_that_runs_away_or_that_neap_cannot_run_is_refused_with_the_cause) {
    static const char *const cases[][2] = {
        {"{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}", "limit"},
        {"{{ 'ab' * 999999999999 }}", "limit"},
        {"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "limit"},
        {"{% include 'other' %}", "include"},
        {"{{ messages | shuffle }}", "shuffle"},
        {"{{ raise_exception('No users, please') }}", "No users, please"},
        {"\n{% if true %}", "line 2"},
    };
    for (int i = 0; i < LENGTH(cases); i++)
        EXPECT_REFUSED(
            neap_tokenize_chat(open_tokenizer(ctx, cases[i][0]), &(neap_turn){"user", "a"}, 1),
            FILE, cases[i][1]);
}

TEST(templates, a_number_may_have_leading_zeros_as_in_a_date) {
    neap_tokenizer *tokenizer = open_tokenizer(ctx, "{{ messages[0].content * ('02' | int) }}");
    EXPECT_SAME_BITS(marked(neap_tokenize_chat(tokenizer, &(neap_turn){"user", "b"}, 1)),
                     LIST(B, B));
}
