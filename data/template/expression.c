/* Parses expressions, by recursive descent with Jinja's precedence. */
#include "data/template/syntax.h"

struct syntax *new_syntax(struct parser *parser, enum syntax_kind kind, struct syntax *first,
                          struct syntax *second) {
    struct syntax *node = take(parser->machine, 1, sizeof *node);
    *node = (struct syntax){kind, parser->next->line, .parts = {first, second}};
    return node;
}

static struct syntax *literal(struct parser *parser, struct value value) {
    struct syntax *node = new_syntax(parser, SYNTAX_LITERAL, NULL, NULL);
    node->value = value;
    return node;
}

static const struct token *advance(struct parser *parser) {
    const struct token *token = parser->next;
    parser->next = token->next;
    parser->machine->line = token->next->line;
    return token;
}

static bool is_symbol(const struct token *token, const char *symbol) {
    return (token->kind == TOKEN_NAME || token->kind == TOKEN_SIGN) &&
           string_is(token->text, symbol);
}

bool is_next(const struct parser *parser, const char *symbol) {
    return is_symbol(parser->next, symbol);
}

bool accept(struct parser *parser, const char *symbol) {
    return is_next(parser, symbol) && advance(parser);
}

static _Noreturn void refuse_next(const struct parser *parser, const char *wanted) {
    if (parser->next->kind == TOKEN_END)
        stop(parser->machine, "ends where it needs %s", wanted);
    stop(parser->machine, "has '%.*s' where it needs %s", SHOWN(parser->next->text), wanted);
}

void expect(struct parser *parser, const char *symbol) {
    if (!accept(parser, symbol))
        refuse_next(parser, symbol);
}

struct syntax *parse_name(struct parser *parser, enum syntax_kind kind) {
    if (parser->next->kind != TOKEN_NAME)
        refuse_next(parser, "a name");
    struct syntax *node = literal(parser, string(advance(parser)->text));
    node->kind = kind;
    return node;
}

/* Up to the closing bracket, where a last comma may stand. A dict's is "}", and a call's ")". */
static struct syntax *parse_items(struct parser *parser, const char *closing) {
    struct syntax *first = NULL, **last = &first;
    while (!accept(parser, closing)) {
        struct string keyword = {0};
        if (*closing == ')' && parser->next->kind == TOKEN_NAME &&
            is_symbol(parser->next->next, "=")) {
            keyword = advance(parser)->text;
            advance(parser);
        }
        *last = parse_expression(parser);
        (*last)->keyword = keyword;
        last = &(*last)->next;
        if (*closing == '}') {
            expect(parser, ":");
            *last = parse_expression(parser);
            last = &(*last)->next;
        }
        if (!is_next(parser, closing))
            expect(parser, ",");
    }
    return first;
}

struct syntax *parse_tuple(struct parser *parser, struct syntax *(*parse)(struct parser *)) {
    struct syntax *first = parse(parser), *last = first;
    if (!is_next(parser, ","))
        return first;
    while (accept(parser, ",") && !is_next(parser, ")"))
        last = last->next = parse(parser);
    return new_syntax(parser, SYNTAX_LIST, first, NULL);
}

/* Strings that stand side by side are one. */
static struct syntax *parse_literal(struct parser *parser) {
    if (parser->next->literal.kind != STRING)
        return literal(parser, advance(parser)->literal);
    struct text text = {0};
    while (parser->next->literal.kind == STRING)
        put(parser->machine, &text, advance(parser)->literal.string);
    return literal(parser, string(text_so_far(&text)));
}

static struct syntax *parse_primary(struct parser *parser) {
    if (parser->next->kind == TOKEN_LITERAL)
        return parse_literal(parser);
    if (accept(parser, "true") || accept(parser, "True"))
        return literal(parser, boolean(true));
    if (accept(parser, "false") || accept(parser, "False"))
        return literal(parser, boolean(false));
    if (accept(parser, "none") || accept(parser, "None"))
        return literal(parser, (struct value){.kind = NOTHING});
    if (accept(parser, "["))
        return new_syntax(parser, SYNTAX_LIST, parse_items(parser, "]"), NULL);
    if (accept(parser, "{"))
        return new_syntax(parser, SYNTAX_DICT, parse_items(parser, "}"), NULL);
    if (parser->next->kind == TOKEN_NAME)
        return parse_name(parser, SYNTAX_VARIABLE);
    if (!accept(parser, "("))
        refuse_next(parser, "a value");
    struct syntax *inner = is_next(parser, ")") ? literal(parser, list((struct list){0}))
                                                : parse_tuple(parser, parse_expression);
    expect(parser, ")");
    return inner;
}

static struct syntax *parse_subscript(struct parser *parser, struct syntax *container) {
    struct syntax *node = new_syntax(parser, SYNTAX_ITEM, container, NULL);
    if (!is_next(parser, ":"))
        node->parts[1] = parse_expression(parser);
    for (int part = 2; part <= 3 && accept(parser, ":"); part++) {
        node->kind = SYNTAX_SLICE;
        if (!is_next(parser, ":") && !is_next(parser, "]"))
            node->parts[part] = parse_expression(parser);
    }
    expect(parser, "]");
    return node;
}

static struct syntax *parse_postfix(struct parser *parser) {
    for (struct syntax *node = parse_primary(parser);;) {
        if (accept(parser, "."))
            node = new_syntax(parser, SYNTAX_ITEM, node,
                              parser->next->literal.kind == INTEGER
                                  ? parse_literal(parser)
                                  : parse_name(parser, SYNTAX_LITERAL));
        else if (accept(parser, "["))
            node = parse_subscript(parser, node);
        else if (accept(parser, "("))
            node = new_syntax(parser, SYNTAX_CALL, node, parse_items(parser, ")"));
        else
            return node;
    }
}

static bool starts_argument(const struct parser *parser) {
    if (parser->next->kind == TOKEN_NAME)
        return !is_next(parser, "else") && !is_next(parser, "or") && !is_next(parser, "and");
    return parser->next->kind == TOKEN_LITERAL || is_next(parser, "[") || is_next(parser, "{");
}

struct syntax *parse_filters(struct parser *parser, struct syntax *subject) {
    for (;;) {
        bool is_test = accept(parser, "is"), is_negated = is_test && accept(parser, "not");
        if (!is_test && !accept(parser, "|"))
            return subject;
        struct syntax *node = parse_name(parser, is_test ? SYNTAX_TEST : SYNTAX_FILTER);
        node->parts[0] = subject;
        if (accept(parser, "("))
            node->parts[1] = parse_items(parser, ")");
        else if (is_test && starts_argument(parser))
            node->parts[1] = parse_postfix(parser);
        subject = is_negated ? new_syntax(parser, SYNTAX_NOT, node, NULL) : node;
    }
}

static struct syntax *operation(struct parser *parser, const char *sign, struct syntax *left,
                                struct syntax *right) {
    struct syntax *node = new_syntax(parser, SYNTAX_OPERATION, left, right);
    node->value = string(string_of(sign));
    return node;
}

static struct syntax *parse_signed(struct parser *parser) {
    if (!is_next(parser, "-") && !is_next(parser, "+"))
        return parse_postfix(parser);
    struct syntax *factor = literal(parser, integer(*advance(parser)->text.at == '-' ? -1 : 1));
    return operation(parser, "*", factor, parse_postfix(parser));
}

/* From the loosest to the tightest. */
enum { LEVELS = 3 };
static const char *const operators[LEVELS][5] = {{"+", "-"}, {"~"}, {"*", "/", "//", "%"}};

static const char *accept_any(struct parser *parser, const char *const *signs) {
    while (*signs && !accept(parser, *signs))
        signs++;
    return *signs;
}

static struct syntax *parse_arithmetic(struct parser *parser, int level) {
    if (level == LEVELS)
        return parse_filters(parser, parse_signed(parser));
    struct syntax *left = parse_arithmetic(parser, level + 1);
    for (const char *sign; (sign = accept_any(parser, operators[level]));)
        left = operation(parser, sign, left, parse_arithmetic(parser, level + 1));
    return left;
}

/* a < b < c is a < b and b < c. */
static struct syntax *parse_comparison(struct parser *parser) {
    static const char *const signs[] = {"==", "!=", "<", "<=", ">", ">=", "in", NULL};
    struct syntax *left = parse_arithmetic(parser, 0), *all = NULL;
    for (;;) {
        bool is_negated = is_symbol(parser->next->next, "in") && accept(parser, "not");
        const char *sign = accept_any(parser, signs);
        if (!sign)
            return all ? all : left;
        struct syntax *right = parse_arithmetic(parser, 0);
        struct syntax *test = operation(parser, sign, left, right);
        test = is_negated ? new_syntax(parser, SYNTAX_NOT, test, NULL) : test;
        all = all ? new_syntax(parser, SYNTAX_AND, all, test) : test;
        left = right;
    }
}

static struct syntax *parse_negation(struct parser *parser) {
    descend(parser->machine);
    struct syntax *node = accept(parser, "not")
                              ? new_syntax(parser, SYNTAX_NOT, parse_negation(parser), NULL)
                              : parse_comparison(parser);
    parser->machine->depth--;
    return node;
}

static struct syntax *parse_conjunction(struct parser *parser) {
    struct syntax *left = parse_negation(parser);
    while (accept(parser, "and"))
        left = new_syntax(parser, SYNTAX_AND, left, parse_negation(parser));
    return left;
}

struct syntax *parse_unconditional(struct parser *parser) {
    struct syntax *left = parse_conjunction(parser);
    while (accept(parser, "or"))
        left = new_syntax(parser, SYNTAX_OR, left, parse_conjunction(parser));
    return left;
}

struct syntax *parse_expression(struct parser *parser) {
    descend(parser->machine);
    struct syntax *node = parse_unconditional(parser);
    while (accept(parser, "if")) {
        node = new_syntax(parser, SYNTAX_CHOICE, parse_unconditional(parser), node);
        if (accept(parser, "else"))
            node->parts[2] = parse_expression(parser);
    }
    parser->machine->depth--;
    return node;
}
