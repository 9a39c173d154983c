/* A template as a tree. */
#ifndef NEAP_DATA_TEMPLATE_SYNTAX_H
#define NEAP_DATA_TEMPLATE_SYNTAX_H

#include "data/template/lexer.h"

/* Each comment lists the node's parts. A list of nodes is linked by `next`. */
enum syntax_kind {
    SYNTAX_LITERAL,
    SYNTAX_VARIABLE,
    SYNTAX_LIST,      /* items */
    SYNTAX_DICT,      /* each key and then its value */
    SYNTAX_ITEM,      /* container, key */
    SYNTAX_SLICE,     /* container, start, stop, step */
    SYNTAX_CALL,      /* function, arguments */
    SYNTAX_FILTER,    /* subject, arguments */
    SYNTAX_TEST,      /* subject, arguments */
    SYNTAX_NOT,       /* operand */
    SYNTAX_AND,       /* left, right */
    SYNTAX_OR,        /* left, right */
    SYNTAX_OPERATION, /* left, right */
    SYNTAX_CHOICE,    /* condition, if so, if not */
    SYNTAX_OUTPUT,    /* statements, whose output is its value */

    SYNTAX_PRINT, /* expression */
    SYNTAX_IF,    /* condition, statements if so, statements if not */
    SYNTAX_FOR,   /* target, items, condition, statements, statements if there is no item */
    SYNTAX_SET,   /* target, expression */
    SYNTAX_MACRO, /* parameters with any default for their part, statements */
    SYNTAX_BREAK,
    SYNTAX_CONTINUE
};

struct syntax {
    enum syntax_kind kind;
    int line;
    struct value value;    /* a literal's, or as a string a name or an operator */
    struct string keyword; /* of an argument that is given by name */
    struct syntax *parts[5], *next;
};

struct parser {
    struct machine *machine;
    const struct token *next;
};

/* expression.c. */
struct syntax *new_syntax(struct parser *parser, enum syntax_kind kind, struct syntax *first,
                          struct syntax *second);
bool is_next(const struct parser *parser, const char *symbol);
bool accept(struct parser *parser, const char *symbol);
void expect(struct parser *parser, const char *symbol);
struct syntax *parse_name(struct parser *parser, enum syntax_kind kind);
struct syntax *parse_expression(struct parser *parser);
struct syntax *parse_filters(struct parser *parser, struct syntax *subject);

/* One that stops before an `if`. */
struct syntax *parse_unconditional(struct parser *parser);

/* One of what `parse` reads, or a list if there are commas. */
struct syntax *parse_tuple(struct parser *parser, struct syntax *(*parse)(struct parser *));

/* statement.c. */
const struct syntax *parse_template(struct machine *machine, struct string source);

/* evaluate.c. */
struct string render(struct machine *machine, const struct syntax *statements,
                     struct value variables);

#endif
