/* The lexer, with Jinja's trim_blocks and lstrip_blocks, as transformers sets them. */
#include "data/template/lexer.h"

#include "data/template/builtins.h"
#include "io/text/utf8.h"

#include <stdlib.h>

#define DIGITS "0123456789"
#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_" DIGITS

struct lexer {
    struct machine *machine;
    const char *start, *at, *end; /* a zero stands at the end */
    struct token **last;
};

static void skip(struct lexer *lexer, size_t count) {
    for (; count > 0; count--)
        lexer->machine->line += *lexer->at++ == '\n';
}

static struct string rest_of(const struct lexer *lexer) {
    return (struct string){lexer->at, (size_t)(lexer->end - lexer->at)};
}

static void skip_space(struct lexer *lexer) {
    struct string rest = rest_of(lexer);
    skip(lexer, (size_t)(stripped(rest, (struct string){0}, LEFT_END).at - rest.at));
}

static struct token *add(struct lexer *lexer, enum token_kind kind, size_t length) {
    struct token *token = take(lexer->machine, 1, sizeof *token);
    *token = (struct token){kind, lexer->machine->line, {lexer->at, length}, .next = token};
    *lexer->last = token;
    lexer->last = &token->next;
    skip(lexer, length);
    return token;
}

/* Moves past what follows a backslash. As in Python, an unknown escape stays as it is. */
static void read_escape(struct lexer *lexer, const char **at, struct text *text) {
    static const char letters[] = "\\'\"abfnrtv0", meanings[] = "\\'\"\a\b\f\n\r\t\v";
    char letter = *(*at)++, piece[12] = "";
    size_t digits = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
    if (digits > 0) {
        if (strspn(*at, DIGITS "abcdefABCDEF") < digits)
            stop(lexer->machine, "has a damaged \\%c", letter);
        unsigned long code = strtoul(memcpy(piece, *at, digits), NULL, 16);
        if (code >= CODE_POINT_COUNT || code >> 11 == 0xD800 >> 11)
            stop(lexer->machine, "has \\%c%s, which is no character", letter, piece);
        *at += digits;
        put(lexer->machine, text,
            (struct string){piece, (size_t)(utf8_put(piece, (uint32_t)code) - piece)});
    } else if (letter && strchr(letters, letter)) {
        put(lexer->machine, text,
            (struct string){meanings + (strchr(letters, letter) - letters), 1});
    } else if (letter != '\n') {
        put(lexer->machine, text, (struct string){*at - 2, 2});
    }
}

static void read_string(struct lexer *lexer) {
    struct text text = {0};
    const char *at = lexer->at + 1;
    while (*at != *lexer->at) {
        if (at + 1 >= lexer->end)
            stop(lexer->machine, "has a string without an end");
        if (*at++ == '\\')
            read_escape(lexer, &at, &text);
        else
            put(lexer->machine, &text, (struct string){at - 1, 1});
    }
    add(lexer, TOKEN_LITERAL, (size_t)(at + 1 - lexer->at))->literal = string(text_so_far(&text));
}

static void read_number(struct lexer *lexer) {
    const char *end = lexer->at + strspn(lexer->at, DIGITS);
    if (lexer->at[-1] != '.' && *end == '.' && strspn(end + 1, DIGITS) > 0)
        end += 1 + strspn(end + 1, DIGITS);
    if (*end == 'e' || *end == 'E')
        end += 1 + strspn(end + 1, "+-" DIGITS);
    struct token *token = add(lexer, TOKEN_LITERAL, (size_t)(end - lexer->at));
    token->literal = number_in(lexer->machine, token->text);
    if (token->literal.kind == UNDEFINED)
        stop(lexer->machine, "has the damaged number %.*s", SHOWN(token->text));
}

static void read_word(struct lexer *lexer, int *open_brackets) {
    static const char *const pairs[] = {"==", "!=", "<=", ">=", "//", "**"};
    char first = *lexer->at;
    if (first == '"' || first == '\'') {
        read_string(lexer);
    } else if (first >= '0' && first <= '9') {
        read_number(lexer);
    } else if (strspn(lexer->at, NAME_LETTERS) > 0) {
        add(lexer, TOKEN_NAME, strspn(lexer->at, NAME_LETTERS));
    } else {
        size_t length = character_length(rest_of(lexer), 0);
        for (size_t i = 0; i < sizeof pairs / sizeof *pairs; i++)
            length += starts_with(rest_of(lexer), string_of(pairs[i]));
        *open_brackets += (first == '{') - (first == '}');
        add(lexer, TOKEN_SIGN, length);
    }
}

/* `control` is the sign, if any, just inside the tag's end. */
static void trim_after(struct lexer *lexer, char control, bool is_block) {
    if (control == '-')
        skip_space(lexer);
    else if (control != '+' && is_block && *lexer->at == '\n')
        skip(lexer, 1);
}

static void read_tag(struct lexer *lexer) {
    bool is_block = lexer->at[1] == '%';
    add(lexer, TOKEN_SIGN, 2);
    skip(lexer, *lexer->at == '-' || *lexer->at == '+');
    for (int open_brackets = 0;; read_word(lexer, &open_brackets)) {
        skip_space(lexer);
        if (lexer->at == lexer->end)
            stop(lexer->machine, "ends inside a tag");
        char control = *lexer->at;
        size_t signs = control == '-' || (control == '+' && is_block);
        if (open_brackets > 0 || strncmp(lexer->at + signs, is_block ? "%}" : "}}", 2) != 0)
            continue;
        skip(lexer, signs);
        add(lexer, TOKEN_SIGN, 2);
        trim_after(lexer, control, is_block);
        return;
    }
}

static void skip_comment(struct lexer *lexer) {
    size_t end = string_find(rest_of(lexer), 2, string_of("#}"));
    if (end == rest_of(lexer).length)
        stop(lexer->machine, "has a comment without an end");
    skip(lexer, end + 2);
    trim_after(lexer, lexer->at[-3], true);
}

static void read_text(struct lexer *lexer) {
    const char *tag = lexer->at;
    while (tag < lexer->end &&
           !(tag[0] == '{' && (tag[1] == '{' || tag[1] == '%' || tag[1] == '#')))
        tag++;
    struct token *token = add(lexer, TOKEN_TEXT, (size_t)(tag - lexer->at));
    if (tag == lexer->end || tag[2] == '+' || (tag[2] != '-' && tag[1] == '{'))
        return;
    struct string bare = stripped(token->text, (struct string){0}, RIGHT_END);
    const char *line = tag;
    while (line > bare.at + bare.length && line[-1] != '\n')
        line--;
    if (tag[2] == '-')
        token->text = bare;
    else if (line == lexer->start || line[-1] == '\n')
        token->text.length = (size_t)(line - token->text.at);
}

/* Every line ends with LF, but for the last. */
static struct string with_plain_lines(struct machine *machine, struct string source) {
    char *copy = take(machine, source.length + 1, 1), *to = copy;
    for (size_t i = 0; i < source.length; i++)
        if (source.at[i] != '\n' || i == 0 || source.at[i - 1] != '\r')
            *to++ = (char)(source.at[i] == '\r' ? '\n' : source.at[i]);
    if (to > copy && to[-1] == '\n')
        *--to = '\0';
    return (struct string){copy, (size_t)(to - copy)};
}

const struct token *read_tokens(struct machine *machine, struct string source) {
    struct token *first = NULL;
    source = with_plain_lines(machine, source);
    struct lexer lexer = {machine, source.at, source.at, source.at + source.length, &first};
    for (read_text(&lexer); lexer.at < lexer.end; read_text(&lexer))
        (lexer.at[1] == '#' ? skip_comment : read_tag)(&lexer);
    add(&lexer, TOKEN_END, 0);
    return first;
}
